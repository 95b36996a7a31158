"""Times programs on one platform, in a process of its own so that no other's threads disturb it."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from updates import update_loop
from workloads import CASES, precision

TOLERANCE = 2e-3
ROUNDS = 3
ROUND_SECONDS = 0.1

Results = list[np.ndarray]
T = TypeVar("T")

# In a worker, the program that `load` compiled, with its arguments.
loaded: tuple[Callable[..., Any], tuple[Any, ...]]


class Worker:
    """Calls the functions of this module in a process that has only `platform`."""

    def __init__(self, platform: str, xla_flags: str = "") -> None:
        context = multiprocessing.get_context("spawn")
        self.process = ProcessPoolExecutor(1, context, start, (platform, xla_flags))

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        time.sleep(0.02)  # Lets the other workers' threads stop spinning.
        return self.process.submit(function, *arguments).result()


def start(platform: str, xla_flags: str) -> None:
    os.environ["XLA_FLAGS"] = xla_flags
    jax.config.update("jax_platforms", platform)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.jit(lambda x: x * 2 + 1)(np.ones(3)).block_until_ready()


def timed(program: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[float, Results]:
    begin = time.perf_counter()
    results = [np.asarray(x) for x in jax.tree.leaves(jax.block_until_ready(program(*arguments)))]
    return time.perf_counter() - begin, results


def best_time(program: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        times.append(timed(program, arguments)[0])
    return min(times)


def load(name: str) -> tuple[float, Results]:
    """Compiles a workload. Its time includes whatever the first call takes beyond the second."""
    global loaded
    with precision(name):
        function, arguments = CASES[name]()
        arguments = jax.device_put(arguments)
        lowered = jax.jit(function).lower(*arguments)
    begin = time.perf_counter()
    loaded = lowered.compile(), arguments
    seconds = time.perf_counter() - begin
    (first, _), (second, results) = timed(*loaded), timed(*loaded)
    return seconds + max(first - second, 0), results


def time_loaded() -> float:
    return best_time(*loaded)


def time_update(name: str, size: int) -> tuple[float, Results]:
    """The time of one iteration, as the difference between two trip counts: entry copies cancel."""
    loop, buffer = jax.jit(update_loop(name)), jax.device_put(np.ones(size, np.float32))
    steps = 1000
    _, results = timed(loop, (buffer, steps))
    while timed(loop, (buffer, steps))[0] < 0.01 and steps < 10**7:
        steps *= 2
    rounds = [[best_time(loop, (buffer, count)) for count in (steps, 3 * steps)] for _ in range(ROUNDS)]
    short, long = map(min, zip(*rounds, strict=True))
    return (long - short) / (2 * steps), results


def agree(results: Results, references: Results) -> bool:
    """Integers must be equal, and floats within TOLERANCE in the Euclidean norm."""

    def close(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        if a.dtype.kind in "biu":
            return np.array_equal(a, b)
        finite = np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return False
        return bool(np.linalg.norm(a[finite] - b[finite]) <= TOLERANCE * np.linalg.norm(b[finite]))

    return len(results) == len(references) and all(map(close, results, references))
