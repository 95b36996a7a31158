"""Ferrule compiles tensor programs to native code.

JAX uses it when JAX_PLATFORMS names `ferrule`, and `torch.compile` as the back end "ferrule". `load` opens
an exported model, and needs neither.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ferrule._library import library_path

if TYPE_CHECKING:
    from ferrule._model import Model, load
    from ferrule._report import report

__all__ = ["Model", "library_path", "load", "report"]


def __getattr__(name: str) -> Any:
    """Puts off importing NumPy and PyTorch, as JAX imports this package whether or not it uses Ferrule."""
    if name in ("Model", "load"):
        return getattr(importlib.import_module("ferrule._model"), name)
    if name == "report":
        return importlib.import_module("ferrule._report").report
    if name == "torch":
        return importlib.import_module("ferrule.torch")
    raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
