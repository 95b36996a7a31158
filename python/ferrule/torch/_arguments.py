"""Flattens the arguments of an exported program, and has src/bindings/arguments.cpp check them."""

import ctypes
import dataclasses
import inspect
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from ferrule import _native
from ferrule.torch._operators import DTYPES

MOST_REMEMBERED_SHAPES = 1024

check = _native.function("ferrule_check_arguments", ctypes.c_char_p)


def children(spec: pytree.TreeSpec) -> list[pytree.TreeSpec]:
    """PyTorch 2.9 has only the attribute, which later versions deprecate."""
    return spec.children() if hasattr(spec, "children") else spec.children_specs


def size_text(size: int | torch.SymInt) -> str:
    return PythonPrinter().doprint(size.node.expr) if isinstance(size, torch.SymInt) else str(size)


def spec_of(leaf: Any) -> dict[str, Any]:
    """A SPEC of docs/package.md. What has no other is the constant of its description."""
    if isinstance(leaf, torch.SymInt):
        return {"type": "int", "expression": size_text(leaf)}
    if isinstance(leaf, torch.Tensor):
        shape = [int(text) if text.isdigit() else text for text in map(size_text, leaf.shape)]
        if leaf.dtype not in DTYPES:
            return {"constant": f"{leaf.dtype}{shape}"}
        return {"type": "Tensor", "dtype": str(leaf.dtype).removeprefix("torch."), "shape": shape}
    if isinstance(leaf, float):
        return {"constant": {"type": "float", "value": leaf}}
    return {"constant": leaf if isinstance(leaf, int | str | None) else repr(leaf)}


def signature_of(names: list[str], leaves: Sequence[Any], symbols: list[Any]) -> dict[str, Any]:
    pairs = zip(names, leaves, strict=True)
    parameters = [{"name": name, "spec": spec_of(leaf), "keyword_only": False} for name, leaf in pairs]
    return {
        "name": "forward",
        "parameters": parameters,
        "result": {"type": "Any"},
        "symbols": symbols,
        "constraints": [],
    }


class Arguments:
    def __init__(self, program: ExportedProgram) -> None:
        self.spec = program.call_spec.in_spec
        positional, keywords = children(self.spec)
        self.positional_count, self.keywords = positional.num_children, set(keywords.context)
        self.is_flat = not self.keywords and all(child.is_leaf() for child in children(positional))
        signature = program.module_call_graph[0].signature
        names = (signature and signature.forward_arg_names) or [
            f"arg{i}" for i in range(self.positional_count)
        ]
        self.names = [*names[: self.positional_count], *keywords.context]
        self.accepted: set[tuple[Any, ...]] = set()

        inputs = zip(
            program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True
        )
        examples = [
            spec.arg.value if isinstance(spec.arg, ConstantArgument) else node.meta["val"]
            for spec, node in inputs
            if spec.kind == InputKind.USER_INPUT
        ]
        args, kwargs = self.spec.unflatten(examples)
        by_name = dict(zip(self.names, args, strict=False)) | kwargs
        paths = [path for path, _ in pytree.tree_leaves_with_path(by_name)]
        self.leaf_names = [path[0].key + pytree.keystr(path[1:]) for path in paths]
        symbols = [
            # Export traces as if every dynamic size were at least 2, and PyTorch then lets 0 and 1 through.
            {
                "name": str(size),
                "min": int(bounds.lower) if bounds.lower.is_Integer and bounds.lower != 2 else 0,
                "max": int(bounds.upper) if bounds.upper.is_Integer else None,
            }
            for size, bounds in program.range_constraints.items()
            if size.is_Symbol
        ]
        self.request = {
            "expected": signature_of(self.leaf_names, examples, symbols),
            "paths": [[str(dataclasses.astuple(key)[0]) for key in path] for path in paths],
            "guards": program._guards_code,
        }

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if len(args) != self.positional_count or kwargs.keys() != self.keywords:
            parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in self.names]
            kwargs = inspect.Signature(parameters).bind(*args, **kwargs).arguments
            args = tuple(kwargs.pop(name) for name in self.names[: self.positional_count])
        leaves = args if self.is_flat else self.spec.flatten_up_to((args, kwargs))
        key = tuple(
            [(x.dtype, x.shape) if isinstance(x, torch.Tensor) else (type(x), repr(x)) for x in leaves]
        )
        if key not in self.accepted:
            check(json.dumps(self.request | {"given": signature_of(self.leaf_names, leaves, [])}).encode())
            if len(self.accepted) == MOST_REMEMBERED_SHAPES:
                self.accepted.clear()
            self.accepted.add(key)
        return leaves
