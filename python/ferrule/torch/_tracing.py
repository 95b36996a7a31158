"""Undoes the ways in which a graph that PyTorch traces differs from an eager run.

Tracing predicts strides, at times wrongly, and relies on them. AOTAutograd also replaces interpolation by
formulas that read other pixels.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node

from ferrule.torch import _metadata as metadata

aten = torch.ops.aten

INTERPOLATIONS = [
    *(f"{mode}{rank}d" for mode in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
]
DECOMPOSING_KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@contextlib.contextmanager
def whole_interpolations() -> Iterator[None]:
    """While this holds, AOTAutograd records eager's operators for `interpolate` and for its gradient."""
    with contextlib.ExitStack() as stack:

        def override(op: OpOverload, kernels: dict[DispatchKey, Callable[..., Any]]) -> None:
            def install(table: dict[DispatchKey, Callable[..., Any]]) -> None:
                op.py_kernels = table
                op._dispatch_cache.clear()

            stack.callback(install, op.py_kernels)
            install({key: f for key, f in op.py_kernels.items() if key not in DECOMPOSING_KEYS} | kernels)

        for name in INTERPOLATIONS:
            packet = getattr(aten, name)
            override(packet.default, {})
            # PyTorch's native versions of these two take no symbolic sizes.
            override(packet.vec, dict.fromkeys(DECOMPOSING_KEYS, functools.partial(resize, packet.default)))
            override(getattr(aten, f"{name}_backward").default, {DispatchKey.Meta: empty_gradient})
        yield


def resize(op: OpOverload, image: torch.Tensor, sizes: Any, *rest: Any) -> Any:
    from torch._decomp.decompositions import upsample_compute_output_size

    *corners, factors = rest
    sizes = upsample_compute_output_size(image.shape, sizes, factors)
    return op(image, sizes, *corners, *(factors or ()))


def empty_gradient(gradient: torch.Tensor, _: Any, sizes: Any, *rest: Any) -> torch.Tensor:
    memory_format = torch._prims_common.suggest_memory_format(gradient)
    return torch.empty(sizes, dtype=gradient.dtype, device=gradient.device, memory_format=memory_format)


def keep_contiguous(module: GraphModule) -> None:
    """In Dynamo's graph, makes `contiguous` a copy wherever nothing could tell.

    Tracing drops it where it predicts that the tensor is contiguous already. A compiled copy costs nothing.
    """
    calls = (n for n in metadata.all_nodes(module) if n.op == "call_method" and n.target == "contiguous")
    for node in list(calls):
        if len(node.args) == 1 and shares_memory(node, node.args[0]) and is_temporary(node.args[0]):
            node.target = "clone"
            node.kwargs = {"memory_format": torch.contiguous_format, **node.kwargs}
            node.graph.owning_module.recompile()


def shares_memory(a: Node, b: Node) -> bool:
    def storages(node: Node) -> set[int]:
        return set(map(metadata.storage_of, metadata.tensors_in(node.meta.get("example_value"))))

    return not storages(a).isdisjoint(storages(b))


def is_temporary(node: Node) -> bool:
    """Whether the graph makes its memory, and reaches that only through this node's one user."""
    sources = (source for source in node.all_input_nodes if shares_memory(node, source))
    return node.op.startswith("call_") and len(node.users) == 1 and all(map(is_temporary, sources))


def in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """A copy whose axes lie in this order in memory."""
    memory = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return memory.permute([order.index(axis) for axis in range(len(order))])


def settle_strided_memory(module: GraphModule) -> None:
    """In Dynamo's graph, spells out eager's layout of the memory that `as_strided` reads.

    Its gradient is traced for the predicted layout. Only a run tells the real one, here on zeros.
    """
    values: dict[Node, Any] = {}
    for node in list(module.graph.nodes):
        if node.target not in ("as_strided", torch.as_strided):
            continue
        owner = node
        while source := next((n for n in owner.all_input_nodes if shares_memory(owner, n)), None):
            owner = source
        predicted = owner.meta.get("example_value")
        if (
            not owner.op.startswith("call_")
            or not isinstance(predicted, torch.Tensor)
            or not predicted.is_cpu
        ):
            continue
        try:
            run_on_zeros(module, owner, values)
        except (RuntimeError, IndexError, TypeError):
            # An operator refuses zeros, or a size depends on data.
            continue
        order = metadata.dense_order(values[owner])
        if order and order != metadata.dense_order(predicted):
            with module.graph.inserting_after(owner):
                copy = module.graph.call_function(in_order, (owner, order))
            owner.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
            module.recompile()


def run_on_zeros(module: GraphModule, wanted: Node, values: dict[Node, Any]) -> None:
    """Adds `wanted` to `values`, with all that it depends on."""
    needed = {wanted}
    for node in reversed(module.graph.nodes):
        if node in needed and node not in values:
            needed.update(node.all_input_nodes)
    interpreter = torch.fx.Interpreter(module)
    interpreter.env = values
    with unset_fake_temporarily(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        for node in module.graph.nodes:
            if node in needed and node not in values:
                is_given = node.op == "placeholder"
                values[node] = (
                    metadata.zeros_for(node.meta["example_value"]) if is_given else interpreter.run_node(node)
                )


def loosen_views(module: GraphModule) -> GraphModule:
    """In a graph of AOTAutograd's, which writes to no view, turns `view` back into `reshape`."""
    for node in metadata.all_nodes(module):
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    return module
