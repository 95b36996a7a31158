"""Times collectives and data-parallel training on Ferrule and on XLA:CPU, with as many devices each.

Both run in this process, in turns, and their results are compared. Each figure is the median time of a call,
waited for, in the platform's best round.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from measure import agree, timed

PLATFORMS = ("ferrule", "cpu")
ROUND_SECONDS = 0.2

Program = tuple[Callable[..., Any], tuple[Any, ...]]


def noise(mesh: Mesh, spec: P, *shape: int, scale: float = 1) -> jax.Array:
    values = np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)
    return jax.device_put(values, NamedSharding(mesh, spec))


def all_reduce(mesh: Mesh, size: int) -> Program:
    """Each device contributes `size` bytes."""
    total = jax.shard_map(lambda x: jax.lax.psum(x, "data"), mesh=mesh, in_specs=P("data"), out_specs=P())
    return jax.jit(total), (noise(mesh, P("data"), mesh.size * size // 4),)


def training_step(mesh: Mesh) -> Program:
    """A perceptron of 670,000 weights, with 64 examples on each device."""

    def loss(layers: list[tuple[jax.Array, jax.Array]], x: jax.Array, targets: jax.Array) -> jax.Array:
        for weight, bias in layers[:-1]:
            x = jnp.tanh(x @ weight + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        return -jnp.mean(jax.nn.softmax(targets) * jax.nn.log_softmax(logits))

    def step(layers: Any, inputs: jax.Array, targets: jax.Array) -> Any:
        value, gradients = jax.value_and_grad(loss)(layers, inputs, targets)
        return value, jax.tree.map(lambda w, g: w - 10 * g, layers, gradients)

    shapes = [(784, 512), (512, 512), (512, 10)]
    layers = [(noise(mesh, P(), m, n, scale=m**-0.5), noise(mesh, P(), n, scale=1e-3)) for m, n in shapes]
    batch = [noise(mesh, P("data"), 64 * mesh.size, width) for width in (784, 10)]
    return jax.jit(step), (layers, *batch)


CASES: dict[str, Callable[[Mesh], Program]] = {
    "all-reduce, 1 KB": lambda mesh: all_reduce(mesh, 1 << 10),
    "all-reduce, 16 MB": lambda mesh: all_reduce(mesh, 16 << 20),
    "data-parallel step": training_step,
}


def time_round(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    time.sleep(0.02)  # Lets the other platform's threads stop spinning.
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        begin = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - begin)
    return statistics.median(times)


def compare(name: str, devices: int, rounds: int) -> bool:
    programs = [CASES[name](Mesh(jax.devices(platform)[:devices], ["data"])) for platform in PLATFORMS]
    is_right = agree(*(timed(*program)[1] for program in programs))
    times = [[time_round(*program) for program in programs] for _ in range(rounds)]
    ours, theirs = map(min, zip(*times, strict=True))
    verdict = f"{theirs / ours:.2f}x" if is_right else "results differ"
    print(f"| {name} | {devices} | {ours * 1e3:.3f} ms | {theirs * 1e3:.3f} ms | {verdict} |", flush=True)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    jax.config.update("jax_platforms", ",".join(PLATFORMS))
    jax.config.update("jax_num_cpu_devices", max(options.devices))
    jax.config.update("jax_default_matmul_precision", "highest")
    print("| Case | Devices | Ferrule | XLA:CPU | Speed-up |\n|---|---|---|---|---|")
    verdicts = [compare(name, devices, options.rounds) for name in CASES for devices in options.devices]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
