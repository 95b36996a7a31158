"""Lets MuJoCo's MJX, which refuses platforms that it does not know, treat Ferrule as it does the CPU.

MJX may be imported before JAX starts or after.
"""

import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax

from ferrule._jax_private import PLATFORMS

_MODULE = "mujoco.mjx._src.io"


def enable() -> None:
    if _MODULE in sys.modules:
        _admit_ferrule(vars(sys.modules[_MODULE]))
    else:
        sys.meta_path.insert(0, _Finder())


def _admit_ferrule(names: dict[str, Any]) -> None:
    if choose := names.get("_resolve_impl"):
        names["_resolve_impl"] = lambda device: choose(
            jax.devices("cpu")[0] if device.platform in PLATFORMS else device
        )


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _admit_ferrule(vars(module))


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec
