"""Finds the nodes that stay in PyTorch for reasons that only the whole graph shows.

Chiefly, `fallback_ops` must hold where a graph shows operators at another level than the user named them.
"""

import contextlib
import dataclasses
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg
from torch.utils._python_dispatch import TorchDispatchMode

from ferrule.torch import _metadata as metadata
from ferrule.torch._operators import named_arguments, written_arguments
from ferrule.torch._options import Options

# A key of a node's `meta["custom"]`, which tracing passes on.
MARK = "ferrule_forced"


def mark_before_autograd(module: GraphModule, options: Options) -> None:
    """Marks Dynamo's calls of forced operators, which autograd may split: `linear` into `t` and `addmm`."""
    for node in metadata.all_nodes(module):
        name = f"aten::{getattr(node.target, '__name__', node.target)}"
        if node.op in ("call_function", "call_method") and options.forces(name):
            reason = f"it is part of {name}, which fallback_ops names"
            node.meta["custom"] = node.meta.get("custom", {}) | {MARK: reason}


def forced_nodes(module: GraphModule, options: Options) -> dict[Node, str]:
    """The pieces of forced operators, and the callers of those that the graph does not hold themselves."""
    if not options.fallback_ops:
        return {}
    nodes = list(metadata.all_nodes(module))
    forced = {node: node.meta["custom"][MARK] for node in nodes if MARK in node.meta.get("custom", ())}
    calls = [node for node in nodes if isinstance(node.target, OpOverload)]
    names = {node.target.name() for node in calls}
    absent = tuple(op for op in options.fallback_ops if not any(map(Options((op,)).forces, names)))
    for node in calls if absent else ():
        if callee := next(filter(Options(absent).forces, callees(node)), None):
            forced[node] = f"it calls {callee}, which fallback_ops names"
    return forced


def resized_nodes(module: GraphModule) -> dict[Node, str]:
    """Those whose results a later operator resizes. The memory that a segment returns cannot be."""
    nodes = [node for node in metadata.all_nodes(module) if node.op == "call_function"]
    storages = set()
    for node in nodes:
        if isinstance(node.target, OpOverload) and node.target._schema.is_mutable:
            arguments = named_arguments(node)
            written = metadata.tensors_of(
                [arguments[name] for name in written_arguments(node.target, arguments)]
            )
            storages |= {
                metadata.storage_of(before)
                for before, after in zip(written, metadata.tensors_of(node), strict=False)
                if not statically_known_true(before.numel() == after.numel())
            }
    return {
        node: "its result is resized"
        for node in (nodes if storages else ())
        if storages.intersection(map(metadata.storage_of, metadata.tensors_of(node)))
    }


def options_to_store(module: GraphModule, options: Options) -> Options:
    """The same choice in terms of the graph's own operators, as a package's reader knows no others."""
    held = {node.target.name() for node in metadata.all_nodes(module) if isinstance(node.target, OpOverload)}
    names = {
        op for op in options.fallback_ops if op.startswith("prim") or any(map(Options((op,)).forces, held))
    }
    names |= {node.target.name() for node in forced_nodes(module, options)}
    return dataclasses.replace(options, fallback_ops=tuple(sorted(names)))


def callees(node: Node) -> list[str]:
    """The operators that a composite one runs, such as `convolution` for `conv2d`."""
    if not node.target._can_decompose() or torch.Tag.inplace_view in node.target.tags:
        return []
    recorder = Recorder()
    # Where the examples do not serve to run it, nothing is known.
    with contextlib.suppress(Exception):
        args, kwargs = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
        with metadata.tensors_of(node)[0].fake_mode, torch.no_grad(), recorder:
            node.target(*args, **kwargs)
    return recorder.names


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.append(op.name())
        # The dispatcher does not know `prim::device`, by which a composite asks a fake tensor where it is.
        if op.namespace == "prim" or not op._can_decompose():
            return op(*args, **kwargs or {})
        # In inference mode, nothing has split it yet.
        with self:
            return op.decompose(*args, **kwargs or {})
