"""Gradients through compiled segments, as src/torch/gradients.h gives them for TorchScript.

The backward pass runs a segment's region again in PyTorch and differentiates that, so a call whose results
are never differentiated pays only for copying its operands.
"""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ferrule.torch import _metadata as metadata
from ferrule.torch import _operators as operators

Region = Callable[..., Sequence[Any]]


def requires_grad(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(map(requires_grad, item))
    return isinstance(item, torch.Tensor) and item.requires_grad


def attach_gradients(
    operands: Sequence[Any], weight_count: int, sources: list[list[int]], region: Region, results: list[Any]
) -> None:
    """The last operands are weights. They are not copied, so autograd raises if one is written too early."""
    is_wanted = [requires_grad(operand) for operand in operands]
    attached = [
        position
        for position, result in enumerate(results)
        if isinstance(result, torch.Tensor)
        and (result.is_floating_point() or result.is_complex())
        and any(is_wanted[source] for source in sources[position])
    ]
    if not attached:
        return
    count = len(operands) - weight_count
    leaves, spec = pytree.tree_flatten(operands[:count])
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    saved = [leaves[place].clone() for place in places]
    saved += (weight.clone() if weight.is_inference() else weight for weight in operands[count:])
    others = [None if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]

    def run_again(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        # The region may write over its operands, and another backward pass may follow.
        filled = others.copy()
        for place, tensor in zip(places, tensors, strict=False):
            filled[place] = tensor.clone()
        with torch._C._DisableAutocast():
            again = region(*spec.unflatten(filled), *tensors[len(places) :])
        return [again[position] for position in attached]

    outputs = CompiledSegment.apply(run_again, [results[position] for position in attached], *saved)
    for position, output in zip(attached, outputs, strict=True):
        results[position] = output


class CompiledSegment(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run_again: Region, results: list[torch.Tensor], *tensors: torch.Tensor) -> Any:
        ctx.run_again = run_again
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *incoming: torch.Tensor | None) -> Any:
        with torch.enable_grad():
            # Differentiating stops at these aliases, even where one operand was computed from another.
            aliases = [torch.ops.aten.alias.default(tensor) for tensor in ctx.saved_tensors]
            results = ctx.run_again(aliases)
        pairs = [(r, g) for r, g in zip(results, incoming, strict=True) if g is not None and r.requires_grad]
        if not pairs:
            return (None,) * len(ctx.needs_input_grad)
        outputs, gradients = zip(*pairs, strict=True)
        inputs = [alias for alias in aliases if alias.requires_grad]
        create_graph = torch.is_grad_enabled()
        found = iter(torch.autograd.grad(outputs, inputs, gradients, None, create_graph, allow_unused=True))
        return None, None, *(next(found) if alias.requires_grad else None for alias in aliases)


def is_no_grad_block(node: Node) -> bool:
    return operators.name_of(node.target) == "higher_order::wrap_with_set_grad_enabled" and not node.args[0]


def detach_no_grad_blocks(module: GraphModule) -> GraphModule:
    """A copy in which an export's `no_grad` blocks take detached operands, and so can be inlined."""
    if not any(map(is_no_grad_block, metadata.all_nodes(module))):
        return module
    result = GraphModule(module, copy.deepcopy(module.graph))
    graph = result.graph
    for node, original in zip(list(graph.nodes), module.graph.nodes, strict=True):
        if node.op == "placeholder":
            node.name = original.name
        elif node.op == "get_attr" and isinstance(
            body := operator.attrgetter(node.target)(module), GraphModule
        ):
            setattr(result, node.target, detach_no_grad_blocks(body))
        elif is_no_grad_block(node):
            detach_operands(node, getattr(module, node.args[1].target))
    result.recompile()
    return result


def detach_operands(block: Node, body: GraphModule) -> None:
    operands = dict(zip(body.graph.find_nodes(op="placeholder"), block.args[2:], strict=True))
    # An operand that the block writes in place comes out as one of its results, but keeps its own history.
    for user in list(block.users):
        result = body.graph.output_node().args[0][user.args[1]] if user.target is operator.getitem else None
        while isinstance(result, Node) and operators.name_of(result.target).partition(".")[0].endswith("_"):
            result = result.args[0] if result.args else None
        if isinstance(result, Node) and result in operands:
            user.replace_all_uses_with(operands[result])
    for position, operand in enumerate(operands.values(), 2):
        example = operand.meta.get("val") if isinstance(operand, Node) else None
        if isinstance(example, torch.Tensor) and (example.is_floating_point() or example.is_complex()):
            with block.graph.inserting_before(block):
                detached = block.graph.call_function(torch.ops.aten.detach.default, (operand,))
            detached.meta = block.meta | {"val": example}
            block.update_arg(position, detached)
