"""Measures how Ferrule and XLA:CPU scale: compiling with the size of a program, and running with the cores.

Each program is compiled at two sizes, the second ten times the first, so a growth of 10 is linear. Memory is
the peak during the compile, above what the process held before it.
"""

import argparse
import ctypes
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from functools import cache
from pathlib import Path
from signal import alarm
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from measure import ROUNDS, Worker, load, time_loaded

PLATFORMS = ("ferrule", "cpu")
PATIENCE_SECONDS = 60
PARALLEL_WORKLOADS = (
    "arrays/black_scholes",
    "arrays/heat_stencil",
    "nets/matmul",
    "nets/transformer_training",
)

Program = tuple[Callable[..., Any], tuple[Any, ...]]

workers = cache(Worker)


def ones(*shape: int) -> np.ndarray:
    return np.ones(shape, np.float32)


def in_loop(program: Program) -> Program:
    step, state = program
    return lambda state, count: lax.fori_loop(0, count, lambda _, s: step(s), state), (*state, 100)


def chain(ops: int, *shape: int) -> Program:
    def run(x: Any) -> Any:
        y = x
        for i in range(ops // 4):
            x, y = lax.add(lax.mul(x, y), np.float32(i)), lax.div(lax.sub(y, x), np.float32(i + 3))
        return lax.add(x, y)

    return run, (ones(*shape),)


def small_arrays(ops: int) -> Program:
    """Products, reductions and slices of tiny arrays, as in a physics engine."""

    def run(state: Any) -> Any:
        m, v = state
        for i in range(ops // 16):
            w = m @ v + np.float32(i)
            v = jnp.concatenate([w[1:], w[:1]]) / lax.sqrt((w * w).sum())
            m = m * np.float32(0.5) + v[:, None] * w
        return m, v

    return run, ((ones(3, 3), ones(3)),)


def updates(count: int) -> Program:
    """A Python loop that fills an array."""

    def run(x: Any) -> Any:
        for i in range(1, count):
            x = lax.dynamic_update_slice(x, lax.slice(x, (i - 1, 0), (i, 8)) * np.float32(i), (i, 0))
        return x

    return run, (ones(count, 8),)


def stacked(count: int) -> Program:
    """A Python loop that collects its steps."""

    def run(x: Any) -> Any:
        return jnp.stack([x := lax.add(lax.mul(x, x), np.float32(i)) for i in range(count)])

    return run, (ones(16),)


def leaves(count: int) -> Program:
    """A step over a large tree of parameters, clipped by their common norm."""

    def run(xs: Any) -> Any:
        scale = lax.rsqrt(sum((x * x).sum() for x in xs))
        return [x - x * scale for x in xs]

    return run, ([ones(4 + i % 13) for i in range(count)],)


def scalars(count: int) -> Program:
    return lambda xs: [lax.add(lax.mul(xs[i - 1], x), x) for i, x in enumerate(xs)], ([ones()] * count,)


def nested(depth: int) -> Program:
    def run(x: Any, level: int = 0) -> Any:
        if level == depth:
            return x * x
        if level % 2:
            return lax.cond(x[0] > level, lambda x: run(x + 1, level + 1), lambda x: x - 1, x)
        return lax.while_loop(lambda x: x[1] < level, lambda x: run(x * 2, level + 1), x)

    return run, (ones(4),)


def repeated(count: int, step: Callable[[Any, Any], Any]) -> Program:
    def run(x: Any) -> Any:
        for i in range(count):
            x = step(x, np.float32(i))
        return x

    return run, (ones(32),)


normalise = jax.jit(lambda x, c: jax.nn.softmax(x * c))
iterate = jax.jit(lambda x, c: lax.while_loop(lambda x: x[0] < c, lambda x: x * x + 1, x))
choose = jax.jit(lambda x, c: lax.cond(x[0] < c, lambda: x * c, lambda: x + c))


def layers(count: int) -> Program:
    def loss(weights: Any, x: Any) -> Any:
        for w, b in weights:
            x = x + jnp.tanh((x - x.mean(1, keepdims=True)) @ w + b)
        return x.sum()

    return jax.grad(loss), ([(ones(64, 64), ones(64))] * count, ones(32, 64))


def tables(count: int) -> Program:
    """Constants of 256 KB each."""
    constants = np.random.default_rng(0).random((count, 1 << 16), np.float32)
    return lambda i: sum(jnp.asarray(table)[i] for table in constants), (np.int32(1),)


# A builder, and the smaller of its two sizes.
PROGRAMS: dict[str, tuple[Callable[[int], Program], int]] = {
    "scalar ops in a loop": (lambda ops: in_loop(chain(ops)), 1000),
    "small-array ops in a loop": (lambda ops: in_loop(small_arrays(ops)), 1000),
    "scalar ops": (chain, 1000),
    "small-array ops": (small_arrays, 1000),
    "large-array ops": (lambda ops: chain(ops, 100_000), 1000),
    "updates": (updates, 200),
    "stacked steps": (stacked, 200),
    "arguments": (leaves, 200),
    "carried arrays": (lambda count: in_loop(leaves(count)), 100),
    "carried scalars": (lambda count: in_loop(scalars(count)), 300),
    "levels of nesting": (nested, 6),
    "calls": (lambda count: repeated(count, normalise), 100),
    "loops": (lambda count: repeated(count, iterate), 50),
    "branches": (lambda count: repeated(count, choose), 100),
    "layers": (layers, 20),
    "large constants": (tables, 20),
}


def status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def cost_of_compiling(name: str, size: int) -> tuple[float, int]:
    """Seconds and bytes. An alarm ends a worker that takes too long."""
    function, arguments = PROGRAMS[name][0](size)
    lowered = jax.jit(function).lower(*arguments)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, begin = status_bytes("VmRSS"), time.perf_counter()
    alarm(PATIENCE_SECONDS)
    lowered.compile()
    alarm(0)
    return time.perf_counter() - begin, status_bytes("VmHWM") - before


def compare_sizes(names: list[str], factor: int, platforms: list[str]) -> None:
    print("| Program | Sizes |", *(f"{platform}: ms | Growth | MB |" for platform in platforms))
    print("|---|--:|" + "--:|" * 3 * len(platforms))
    for name in names:
        size = PROGRAMS[name][1] * factor
        cells = []
        for platform in platforms:
            try:
                (t, m), (t10, m10) = (
                    workers(platform)(cost_of_compiling, name, n) for n in (size, 10 * size)
                )
                cells.append(
                    f"{t * 1e3:,.0f}, {t10 * 1e3:,.0f} | {t10 / t:.1f} | {m / 1e6:.0f}, {m10 / 1e6:.0f} |"
                )
            except BrokenExecutor:
                cells.append(f"crashed, or over {PATIENCE_SECONDS} s | | |")
                workers.cache_clear()
        print(f"| {name} | {size:,}, {10 * size:,} |", *cells, flush=True)
    workers.cache_clear()


def idle_share() -> float:
    """The share of one core that the process uses in the half second after a call."""
    time_loaded()
    begin = time.process_time()
    time.sleep(0.5)
    return (time.process_time() - begin) / 0.5


def compare_cores(names: list[str], platforms: list[str]) -> None:
    print("| Program | Cores |", *(f"{platform}: ms | Busy when idle |" for platform in platforms))
    print("|---|--:|" + "--:|" * 2 * len(platforms))
    cores = sorted(os.sched_getaffinity(0))
    for count in sorted({min(2**i, len(cores)) for i in range(len(cores).bit_length() + 1)}):
        os.sched_setaffinity(0, cores[:count])  # New workers inherit it.
        team = [Worker(platform) for platform in platforms]
        for name in names:
            for worker in team:
                worker(load, name)
            times = map(
                min, zip(*([worker(time_loaded) for worker in team] for _ in range(ROUNDS)), strict=True)
            )
            cells = (
                f"{t * 1e3:.2f} | {worker(idle_share):.1%} |" for worker, t in zip(team, times, strict=True)
            )
            print(f"| {name} | {count} |", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the cases whose name contains one of these")
    parser.add_argument("--factor", type=int, default=1, help="multiplies the sizes of the programs")
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=PLATFORMS)
    options = parser.parse_args()

    def chosen(group: str, names: Any) -> list[str]:
        return [name for name in names if any(part in f"{group}/{name}" for part in options.filters or [""])]

    if names := chosen("size", PROGRAMS):
        compare_sizes(names, options.factor, options.platforms)
    if names := chosen("cores", PARALLEL_WORKLOADS):
        print()
        compare_cores(names, options.platforms)


if __name__ == "__main__":
    main()
