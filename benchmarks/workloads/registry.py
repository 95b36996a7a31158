"""The table of workloads, and their seeded inputs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

State = tuple[Any, ...]
Case = tuple[Callable[..., Any], tuple[Any, ...]]
Builder = Callable[[], Case]

CASES: dict[str, Builder] = {}


def case(group: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        CASES[f"{group}/{builder.__name__}"] = builder
        return builder

    return register


def precision(name: str) -> AbstractContextManager[Any]:
    """The mode in which a workload is built and run: with 64-bit types if its name ends in `_f64`."""
    return jax.enable_x64(name.endswith("_f64"))


def normal(seed: int, *shape: int, scale: float = 1.0) -> np.ndarray:
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def integers(seed: int, high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, high, shape, dtype=np.int32)
