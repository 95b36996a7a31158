"""Compares threads that each call a model with one thread that makes all the calls.

A ratio of at least 1 means that sharing the pool among callers costs no throughput.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ferrule

ROUNDS = 9
ROUND_SECONDS = 0.1
# Rows, width and layers: many short parallel loops as in generating text, and a few long ones.
MODELS = {"decode": (1, 640, 100), "small batch": (32, 256, 8), "large batch": (256, 512, 8)}


def load(rows: int, width: int, layers: int) -> Callable[[], Any]:
    def perceptron(x: jax.Array, weights: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, layers, lambda _, x: jnp.tanh(x @ weights), x)

    arguments = np.ones((rows, width), np.float32), np.full((width, width), 1 / width, np.float32)
    with tempfile.NamedTemporaryFile() as file:
        file.write(jax.export.export(jax.jit(perceptron), platforms=["cpu"])(*arguments).serialize())
        file.flush()
        model = ferrule.load(file.name)
    model(*arguments)
    return lambda: model(*arguments)


def seconds(call: Callable[[], Any], threads: int, calls_each: int) -> float:
    def repeat(_: int) -> None:
        for _ in range(calls_each):
            call()

    with ThreadPoolExecutor(threads) as pool:
        begin = time.perf_counter()
        list(pool.map(repeat, range(threads)))
        return time.perf_counter() - begin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    print(f"{'ms for each call':16}{'one thread':>12}{f'{threads} threads':>12}{'ratio':>7}")
    for name, sizes in MODELS.items():
        call = load(*sizes)
        each = 1 + int(ROUND_SECONDS / threads / (seconds(call, 1, 5) / 5))
        rounds = [(seconds(call, 1, threads * each), seconds(call, threads, each)) for _ in range(ROUNDS)]
        alone, shared = np.median(rounds, axis=0) * 1e3 / (threads * each)
        print(f"{name:16}{alone:12.3f}{shared:12.3f}{alone / shared:7.2f}", flush=True)


if __name__ == "__main__":
    main()
