"""Times PyTorch models at batch 1 in eager mode, on Inductor and on Ferrule, and checks their results.

A ratio above 1 means that Ferrule is faster. Both compilers are reached through torch.compile, with their
default options; "export" is Ferrule through torch.export. Warm calls take turns in one process. Each first
call has a new process and empty caches, and is timed from torch.compile to the first result.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import torch._dynamo  # Both compilers need it, so neither is charged for importing it.

import torch_models

ROUNDS = 10
CALLS_PER_ROUND = 5
TOLERANCE = 1e-3


def in_new_process(cache: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Inductor keeps its precompiled headers in the temporary folder, and the rest in its own."""
    environment = {"TMPDIR": cache, "TORCHINDUCTOR_CACHE_DIR": os.path.join(cache, "inductor")}
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), set_environment, (environment,)
    ) as process:
        return process.submit(function, *arguments).result()


def set_environment(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    tempfile.tempdir = None


def seconds(function: Callable[[], Any]) -> float:
    begin = time.perf_counter()
    function()
    return time.perf_counter() - begin


@torch.no_grad()
def time_first_call(name: str, backend: str) -> float:
    model, inputs = torch_models.load(name), torch_models.inputs(name)
    model(*inputs)  # Reads the weights from the disk.
    return seconds(lambda: torch.compile(model, backend=backend)(*inputs))


@torch.no_grad()
def time_warm_calls(name: str) -> dict[str, float]:
    """The median time of each contender."""
    import ferrule.torch

    model, inputs = torch_models.load(name), torch_models.inputs(name)
    exported = ferrule.torch.compile(torch.export.export(model, inputs))
    contenders = {
        "eager": model,
        "inductor": torch.compile(model, backend="inductor"),
        "ferrule": torch.compile(model, backend="ferrule"),
        "export": exported,
    }
    expected = model(*inputs)
    for call in contenders.values():
        torch.testing.assert_close(call(*inputs), expected, atol=TOLERANCE, rtol=TOLERANCE)
    for report in (*ferrule.torch.reports(), exported.report()):
        if report.fallback_ops:
            raise RuntimeError(f"part of {name} ran in PyTorch:\n{report}")

    times: dict[str, list[float]] = {contender: [] for contender in contenders}
    for _ in range(ROUNDS):
        for contender, call in contenders.items():
            call(*inputs)  # Brings its own weights into the processor's caches.
            times[contender] += (seconds(functools.partial(call, *inputs)) for _ in range(CALLS_PER_ROUND))
    return {contender: statistics.median(samples) for contender, samples in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the models whose name contains one of these")
    filters = parser.parse_args().filters
    names = [name for name in torch_models.MODELS if any(part in name for part in filters or [""])]
    if not names:
        parser.error(f"no model matches; they are {', '.join(torch_models.MODELS)}")

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Model | Eager | Inductor | Ferrule | Export | Ratio | First call: Inductor | Ferrule | Ratio |")
    print("|---|" + "--:|" * 8)
    warm_ratios, cold_ratios = [], []
    for name in names:
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as other_cache:
            theirs = in_new_process(cache, time_first_call, name, "inductor")
            ours = in_new_process(other_cache, time_first_call, name, "ferrule")
            warm = in_new_process(cache, time_warm_calls, name)
        warm_ratios.append(min(warm["eager"], warm["inductor"]) / warm["ferrule"])
        cold_ratios.append(theirs / ours)
        cells = [name, *(f"{duration * 1e3:.2f} ms" for duration in warm.values()), f"{warm_ratios[-1]:.2f}"]
        cells += f"{theirs:.1f} s", f"{ours:.1f} s", f"{cold_ratios[-1]:.1f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
    for title, ratios in (
        ("Against the faster of eager and Inductor", warm_ratios),
        ("First call", cold_ratios),
    ):
        print(f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
