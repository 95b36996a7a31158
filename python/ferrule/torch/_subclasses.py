"""Passes the tensors that a quantised weight holds to an exported graph as weights of their own."""

import copy
from collections.abc import Mapping

import torch
from torch.fx import GraphModule, Node

from ferrule.torch._operators import name_of
from ferrule.torch._options import class_name


def unwrap_subclasses(
    module: GraphModule, weights: Mapping[int, object]
) -> tuple[GraphModule, list[tuple[int, str]]]:
    """`weights` are by position. Leaves `module` as it is, and returns it if there is nothing to do.

    The result takes a further argument for each pair that is returned: a position, and the name of an
    attribute of the weight there.
    """
    wrappers = {i: weight for i, weight in weights.items() if hasattr(weight, "__tensor_flatten__")}
    if not wrappers:
        return module, []
    graph = copy.deepcopy(module.graph)
    placeholders = graph.find_nodes(op="placeholder")
    inner: dict[tuple[int, str], Node] = {}

    def held(position: int, name: str) -> Node | None:
        source = placeholders[position]
        example = getattr(source.meta["val"], name)
        if example is not None and (position, name) not in inner:
            with graph.inserting_after(next(reversed(inner.values()), placeholders[-1])):
                inner[position, name] = graph.placeholder(f"{source.name}_{name}")
            inner[position, name].meta["val"] = example
        return inner.get((position, name))

    def dequantised(position: int, user: Node) -> Node:
        table = placeholders[position].meta["val"]
        values, scale, zero_point = (held(position, name) for name in ("qdata", "scale", "zero_point"))
        arguments = values, table.block_size, scale, zero_point, torch.int8, None, None, table.dtype
        with graph.inserting_before(user):
            node = graph.call_function(torch.ops.torchao.dequantize_affine.default, arguments)
        node.meta = user.meta | {"val": table.qdata.to(table.dtype)}
        return node

    for position, weight in wrappers.items():
        is_int8 = class_name(type(weight)) == "torchao.quantization.Int8Tensor"
        for user in list(placeholders[position].users):
            if name_of(user.target) == "export::access_subclass_inner_tensor":
                user.replace_all_uses_with(held(position, user.args[1]))
                graph.erase_node(user)
            elif is_int8 and user.target is torch.ops.aten.embedding.default:
                user.update_arg(0, dequantised(position, user))
    return GraphModule(module, graph), list(inner)
