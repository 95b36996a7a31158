"""Times models as C libraries beside `ferrule bench`, for the same processor, and checks their results.

    ./dev run python benchmarks/c_libraries.py FOLDER [FILTER] [--cpu avx2|avx512]

Each is built with the system's cmake and compiler. The two sides take turns, and a time is the least median.
"""

import argparse
import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ferrule
import language_models
import torch_models

ROUNDS = 7
SYSTEM = {"PATH": "/usr/bin:/bin"}


def run(*command: object, **options: Any) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def write_kalman(path: Path) -> None:
    motion, sensor = np.eye(6) + 0.1 * np.eye(6, k=3), np.eye(3, 6)

    def step(carry: Any, measured: jax.Array) -> Any:
        mean, spread = motion @ carry[0], motion @ carry[1] @ motion.T + 0.01 * jnp.eye(6)
        gain = jnp.linalg.solve(sensor @ spread @ sensor.T + jnp.eye(3), sensor @ spread).T
        mean = mean + gain @ (measured - sensor @ mean)
        return (mean, spread - gain @ sensor @ spread), mean

    function = jax.jit(lambda x: jax.lax.scan(step, (jnp.zeros(6), jnp.eye(6)), x)[1])
    path.write_bytes(jax.export.export(function, platforms=["cpu"])(jnp.zeros((1000, 3))).serialize())


def write_resnet(path: Path) -> None:
    torch.export.save(
        torch.export.export(torch_models.load("resnet18"), torch_models.inputs("resnet18")), path
    )


def write_minilm(path: Path) -> None:
    sizes = {0: torch.export.Dim("batch", max=32), 1: torch.export.Dim("length", max=512)}
    example = torch_models.inputs("minilm", 2)
    torch.export.save(
        torch.export.export(torch_models.load("minilm"), example, dynamic_shapes=[sizes] * 2), path
    )


def write_smollm2(path: Path) -> None:
    torch.export.save(language_models.export(language_models.load(language_models.SMOLLM2, "int8")), path)


def tokens(*shape: int) -> Any:
    return np.random.default_rng(0).integers(1000, 30000, shape)


def floats(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


MODELS: dict[str, tuple[Callable[[Path], None], list[list[Any]]]] = {
    "kalman": (write_kalman, [[floats(1000, 3)]]),
    "resnet18": (write_resnet, [[floats(1, 3, 224, 224)]]),
    "minilm": (write_minilm, [[tokens(*s), np.ones(s, int)] for s in ((1, 32), (1, 128), (8, 100))]),
    "smollm2": (write_smollm2, [[tokens(1, n), np.arange(n)] for n in (1, 128)]),
}


def build(model: Path, folder: Path, cpu: str) -> str:
    start = time.perf_counter()
    run("ferrule", "compile", model, "--emit", "c", "-o", folder, "--cpu", cpu)
    seconds = time.perf_counter() - start
    run("cmake", "-S", folder, "-B", folder / "b", env=SYSTEM)
    run("cmake", "--build", folder / "b", env=SYSTEM)
    run("strip", folder / "b" / "example", env=SYSTEM)
    return f"written in {seconds:.1f} s, {(folder / 'b' / 'example').stat().st_size / 1e6:.2f} MB stripped"


def compare(model: Path, folder: Path, arrays: list[Any]) -> str:
    names = ferrule.load(model).signature.parameters[0].shape or ()
    sizes = {name: size for name, size in zip(names, arrays[0].shape, strict=True) if isinstance(name, str)}
    for i, array in enumerate(arrays):
        np.save(folder / f"{i}.npy", array)
        array.tofile(folder / f"{i}.bin")
    inputs = [folder / f"{i}.npy" for i in range(len(arrays))]
    files = [
        *(f"{name}={size}" for name, size in sizes.items()),
        *(f"{i}.bin" for i in range(len(arrays))),
        "out.bin",
    ]
    example = ["b/example", "--threads", len(os.sched_getaffinity(0))]
    run("ferrule", "run", model, *inputs, "-o", folder / "out.npy")
    whole, own, peer = [], [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        run(*example, *files, cwd=folder, env={})
        whole.append(time.perf_counter() - start)
        answer = json.loads(run("ferrule", "bench", model, *inputs, "--json"))
        peer.append(answer["median_seconds"])
        output = run(*example, "--repeat", answer["calls"], *files, cwd=folder, env={})
        own.append(float(re.findall(r"median: (\S+) us", output)[0]) * 1e-6)
    expected = np.load(folder / "out.npy").ravel()
    difference = (
        np.abs(np.fromfile(folder / "out.bin", expected.dtype) - expected).max() / np.abs(expected).max()
    )
    if not difference < 1e-4:
        raise ValueError(f"the results differ by {difference}")
    return (
        f"C {min(own) * 1e3:.3f} ms, bench {min(peer) * 1e3:.3f} ms, ratio {min(own) / min(peer):.3f};"
        f" whole process {min(whole) * 1e3:.1f} ms; difference {difference:.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("filter", nargs="?", default="")
    parser.add_argument("--cpu", default="avx2", choices=["avx2", "avx512"])
    options = parser.parse_args()
    os.environ["FERRULE_CPU"] = options.cpu
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, (write, calls) in MODELS.items():
        if options.filter not in name:
            continue
        model, folder = (
            options.folder / f"{name}.{'jax' if name == 'kalman' else 'pt2'}",
            options.folder / name,
        )
        if not model.exists():
            write(model)
        print(f"{name}: {build(model, folder, options.cpu)}", flush=True)
        for arrays in calls:
            print(f"  {arrays[0].shape}: {compare(model, folder, arrays)}", flush=True)


if __name__ == "__main__":
    main()
