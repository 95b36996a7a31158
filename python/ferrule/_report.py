"""What was compiled, what fell back, and why."""

import ctypes
import json
from types import SimpleNamespace
from typing import Any

from ferrule import _native

render_text = _native.text_function("ferrule_report_text", ctypes.c_char_p)
render_svg = _native.text_function("ferrule_report_svg", ctypes.c_char_p)


class Report:
    """A snapshot of one program's partition and of its calls so far. `print` it for a summary.

    `segments` lists the compiled and the fallback segments in order. Their attributes are the members of
    the JSON form.
    """

    def __init__(self, json_text: str) -> None:
        self._json = json_text
        tree = json.loads(json_text, object_hook=lambda members: SimpleNamespace(**members))
        self.compiled_ops: int = tree.compiled_ops
        self.fallback_ops: int = tree.fallback_ops
        self.segments: list[Any] = tree.segments

    def to_json(self) -> str:
        return self._json

    def to_svg(self) -> str:
        """A drawing of the segments and of the values that pass between them."""
        return render_svg(self._json.encode())

    def __str__(self) -> str:
        return render_text(self._json.encode())

    def __repr__(self) -> str:
        counts = f"{self.compiled_ops} compiled ops, {self.fallback_ops} fallback ops"
        return f"<Report: {counts}, {len(self.segments)} segments>"

    def _repr_svg_(self) -> str:
        return self.to_svg()


def report(compiled: Any) -> Report:
    """Which ops of a JAX program run on the GPU, given `jax.jit(f).lower(...).compile()` for ferrule_gpu."""
    if not hasattr(compiled, "runtime_executable"):
        raise TypeError(f"expected what jax.jit(f).lower(...).compile() gives, got {type(compiled).__name__}")
    text = (compiled.cost_analysis() or {}).get("ferrule_report")
    if text is None:
        raise ValueError("the program has no report, as it was not compiled for the platform ferrule_gpu")
    return Report(text)
