"""Times what a user waits for besides arithmetic, on Ferrule and on XLA:CPU.

That is a warm call of a tiny program, the first eager op on a new shape, and starting the platform. All
include JAX's own work, which is the same for both. A ratio above 1 means that Ferrule is faster.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from measure import Worker

ROUNDS = 7
BATCH_SECONDS = 0.002
BATCHES = 10

Call = Callable[[], Any]


def jitted(count: int, put: Callable[[np.ndarray], Any] = jax.device_put) -> Call:
    function = jax.jit(lambda *xs: [x * 2 + 1 for x in xs])
    arguments = [put(np.ones(8, np.float32)) for _ in range(count)]
    return lambda: function(*arguments)


def on_tree() -> Call:
    function = jax.jit(lambda tree: jax.tree.map(jnp.negative, tree))
    tree = {f"layer{i}": {"w": jnp.ones((4, 4)), "b": jnp.ones(4)} for i in range(10)}
    return lambda: function(tree)


def donating(count: int) -> Call:
    function = jax.jit(lambda xs: [x + 1 for x in xs], donate_argnums=0)
    state = [jnp.zeros(8) for _ in range(count)]

    def call() -> Any:
        state[:] = function(state)
        return state

    return call


def on_array(function: Callable[[jax.Array], Any], *shape: int) -> Call:
    x = jax.device_put(np.ones(shape, np.float32))
    return lambda: function(x)


def putting(size: int) -> Call:
    x = np.ones(size, np.float32)
    return lambda: jax.device_put(x)


increment = jax.jit(lambda x: x + 1)
total = jax.jit(jnp.sum)

WARM_CALLS: dict[str, Callable[[], Call]] = {
    "one argument": lambda: jitted(1),
    "100 arguments": lambda: jitted(100),
    "a tree of 20 arrays": on_tree,
    "a NumPy argument": lambda: jitted(1, np.asarray),
    "20 NumPy arguments": lambda: jitted(20, np.asarray),
    "one donated": lambda: donating(1),
    "100 donated": lambda: donating(100),
    "device_put": lambda: putting(8),
    "device_put, 4 MB": lambda: putting(1 << 20),
    "call and wait": lambda: on_array(lambda x: increment(x).block_until_ready(), 8),
    "call and np.asarray": lambda: on_array(lambda x: np.asarray(increment(x)), 8),
    "call and float": lambda: on_array(lambda x: float(total(x)), 8),
    "five eager ops": lambda: on_array(lambda x: jnp.tanh(x @ x + x * x).sum(), 8, 8),
    "a 256 KB result": lambda: on_array(lambda x: increment(x).block_until_ready(), 1 << 16),
    "a 64 MB result": lambda: on_array(lambda x: increment(x).block_until_ready(), 1 << 24),
}

FIRST_OPS: dict[str, Callable[[jax.Array], Any]] = {
    "add": lambda x: x + x,
    "exp": jnp.exp,
    "sin": jnp.sin,
    "astype": lambda x: x.astype(jnp.int32),
    "sum": lambda x: x.sum(0),
    "argmax": lambda x: x.argmax(1),
    "transpose": lambda x: x.T,
    "concatenate": lambda x: jnp.concatenate([x, x]),
    "slice": lambda x: x[1:-1],
    "matmul": lambda x: jnp.inner(x, x),
    "cumsum": lambda x: x.cumsum(1),
    "sort": jnp.sort,
    "zeros": lambda x: jnp.zeros(x.shape),
    "random.normal": lambda x: jax.random.normal(jax.random.key(0), x.shape),
}

START = """
import time, jax
begin = time.perf_counter()
jax.jit(lambda x: x + 1)(1.0).block_until_ready()
print(time.perf_counter() - begin)
"""

shape_numbers = itertools.count()


@cache
def warmed(name: str) -> tuple[Call, int]:
    """A call, and how many of them fill a batch."""
    call, repeats = WARM_CALLS[name](), 1
    time_batch(call, 3)
    while time_batch(call, repeats) < BATCH_SECONDS:
        repeats *= 2
    return call, repeats


def time_batch(call: Call, repeats: int) -> float:
    begin = time.perf_counter()
    for _ in range(repeats):
        result = call()
    jax.block_until_ready(result)
    return time.perf_counter() - begin


def time_warm_call(name: str) -> float:
    call, repeats = warmed(name)
    return min(time_batch(call, repeats) for _ in range(BATCHES)) / repeats


def time_first_op(name: str) -> float:
    """Both extents change, so that no two calls in a process have the same number of elements."""
    number = next(shape_numbers)
    x = jax.device_put(np.ones((5 + number, 11 + number * 7 % 40), np.float32))
    return time_batch(lambda: FIRST_OPS[name](x), 1)


def time_start(platform: str) -> float:
    """From an imported JAX to the first result."""
    environment = {**os.environ, "JAX_PLATFORMS": platform}
    return float(subprocess.check_output([sys.executable, "-c", START], env=environment))


def show(name: str, ours: float, xla: float) -> None:
    print(f"| {name} | {ours * 1e6:,.1f} | {xla * 1e6:,.1f} | {xla / ours:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the cases whose name contains one of these")
    filters = parser.parse_args().filters or [""]
    platforms = ("ferrule", "cpu")
    workers = [Worker(platform) for platform in platforms]
    print("| Case | Ferrule, µs | XLA, µs | Ratio |\n|---|--:|--:|--:|")
    # A warm call repeats exactly, so the fastest counts. No first op is like another, so the median does.
    for group, cases, function, summarise in (
        ("warm", WARM_CALLS, time_warm_call, np.min),
        ("first", FIRST_OPS, time_first_op, np.median),
    ):
        for name in cases:
            if any(part in f"{group}/{name}" for part in filters):
                rounds = [[worker(function, name) for worker in workers] for _ in range(ROUNDS)]
                show(f"{group}/{name}", *summarise(rounds, axis=0))
    if any(part in "start" for part in filters):
        rounds = [[time_start(platform) for platform in platforms] for _ in range(3)]
        show("start", *np.min(rounds, axis=0))


if __name__ == "__main__":
    main()
