"""Replaces operators that have no converter by PyTorch's own decompositions of them.

It works node by node, which is far quicker than tracing the graph again. An operator stays whole unless all
its pieces compile, since PyTorch runs it faster than it runs them.
"""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from ferrule.torch import _metadata as metadata
from ferrule.torch import _operators as operators
from ferrule.torch._host_graph import host_reason, is_arithmetic
from ferrule.torch._options import Options
from ferrule.torch._tracing import in_order

# Some decompositions lead back to their own operator.
DEEPEST = 6
PROVENANCE = ("stack_trace", "nn_module_stack", "fwd_nn_module_stack")


def decompose(module: GraphModule, options: Options, depth: int = 0) -> GraphModule:
    """Leaves `module` as it is, and returns it if there is nothing to do."""
    attributes = {n.target: operator.attrgetter(n.target)(module) for n in nodes_with_attributes(module)}
    expansions = {}
    is_changed = False
    for node in module.graph.nodes:
        if node.target in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop):
            for name in (n.target for n in node.all_input_nodes if n.op == "get_attr"):
                if isinstance(body := attributes[name], GraphModule):
                    attributes[name] = decompose(body, options, depth)
                    is_changed |= attributes[name] is not body
        elif (start := wrapped_call_start(node)) is not None:
            body = decompose(attributes[node.args[start].target], options, depth)
            expansions[node] = body, node.args[start + 1 :]
        elif is_detaching_a_literal(node):
            expansions[node] = identity(), node.args
        elif pieces := pieces_of(node, options, depth):
            expansions[node] = pieces, node.all_input_nodes
    return rebuild(module, attributes, expansions) if expansions or is_changed else module


def nodes_with_attributes(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if node.op in ("get_attr", "call_module")]


def wrapped_call_start(node: Node) -> int | None:
    """For export's wrappers that mean nothing in inference, where the body stands among the arguments."""
    match operators.name_of(node.target):
        case "higher_order::wrap_with_set_grad_enabled":
            return 1
        case "higher_order::wrap_with_autocast" if not node.args[2]:
            return 4
    return None


def is_detaching_a_literal(node: Node) -> bool:
    """`torch.tensor(...)` traces as a copy and a `detach_`, which looks like a write but does nothing."""
    aten = torch.ops.aten
    return node.target is aten.detach_.default and node.args[0].target is aten.lift_fresh_copy.default


def identity() -> GraphModule:
    graph = Graph()
    graph.output(graph.placeholder("x"))
    return GraphModule({}, graph)


def pieces_of(node: Node, options: Options, depth: int) -> GraphModule | None:
    """A function of the node's input nodes."""
    op = node.target
    if not isinstance(op, OpOverload) or operators.has_converter(op.name()) or options.forces(op.name()):
        return None
    if depth == DEEPEST or torch.Tag.inplace_view in op.tags:
        return None
    # A composite operator's own definition is what eager runs.
    rules = [op.decompose if op._can_decompose() else None, torch._decomp.decomposition_table.get(op)]
    if not any(rules) or host_reason(node):
        return None
    return next(filter(None, (pieces_by(rule, node, options, depth) for rule in rules if rule)), None)


def pieces_by(rule: Any, node: Node, options: Options, depth: int) -> GraphModule | None:
    try:
        pieces = decompose(trace(node, rule), options, depth + 1)
        if not all(compiles(piece, options) for piece in pieces.graph.nodes):
            return None
        if orders := missed_orders(node, pieces):
            pieces = decompose(trace(node, laid_out(rule, orders)), options, depth + 1)
    except Exception:
        # A rule may refuse these arguments, read their data or depend on a symbolic size.
        return None
    for piece in pieces.graph.nodes:
        piece.meta |= {key: node.meta[key] for key in PROVENANCE if key in node.meta}
    return pieces


def missed_orders(node: Node, pieces: GraphModule) -> dict[int, list[int]]:
    """The order in memory of each result that the pieces lay out otherwise than the operator does.

    Only a run tells, since tracing predicts an operator's strides from these very rules.
    """
    examples = [source.meta["val"] for source in node.all_input_nodes]
    tensors = metadata.tensors_in(examples)
    is_plain = all(metadata.dense_order(tensor) == list(range(tensor.dim())) for tensor in tensors)
    storages = set(map(metadata.storage_of, tensors))
    if is_plain or storages.intersection(map(metadata.storage_of, metadata.tensors_of(node))):
        return {}
    try:
        with torch._subclasses.fake_tensor.unset_fake_temporarily(), torch.no_grad():
            zeros = pytree.tree_map(metadata.zeros_for, examples)
            wanted, made = (
                [metadata.dense_order(result) for result in metadata.tensors_in(function(*zeros))]
                for function in (caller_of(node), pieces)
            )
    except (RuntimeError, IndexError, TypeError):
        # The operator refuses zeros, or a size depends on data.
        return {}
    return {i: order for i, order in enumerate(wanted) if order and order != made[i]}


def laid_out(rule: Any, orders: dict[int, list[int]]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        results, spec = pytree.tree_flatten(rule(*args, **kwargs))
        positions = [i for i, result in enumerate(results) if isinstance(result, torch.Tensor)]
        for i, order in orders.items():
            results[positions[i]] = in_order(results[positions[i]], order)
        return pytree.tree_unflatten(results, spec)

    return call


def compiles(node: Node, options: Options) -> bool:
    if node.op in ("placeholder", "output") or node.target is operator.getitem or is_arithmetic(node):
        return True
    name = operators.name_of(node.target)
    return options.forces(name) or (operators.has_converter(name) and not host_reason(node))


def caller_of(node: Node) -> Callable[..., Any]:
    """The node's call, as a function of its input nodes."""

    def call(*values: Any) -> Any:
        bound = dict(zip(node.all_input_nodes, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), bound.__getitem__)
        return node.target(*args, **kwargs)

    return call


def trace(node: Node, rule: Any) -> GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    inputs = node.all_input_nodes
    examples = [source.meta["val"] for source in inputs]
    mode = metadata.tensors_of([*inputs, node])[0].fake_mode
    with mode, torch.no_grad(), without_new_guards(mode.shape_env, examples):
        pieces = make_fx(caller_of(node), {node.target: rule}, pre_dispatch=True)(*examples)
    if any(piece.target is node.target for piece in pieces.graph.nodes):
        raise NotImplementedError("the rule does not apply")
    return pieces


@contextlib.contextmanager
def without_new_guards(shape_env: Any, examples: list[Any]) -> Any:
    """Nobody would check a guard that is added this late."""
    with contextlib.ExitStack() as stack:
        if hasattr(shape_env, "error_on_new_guards"):
            stack.enter_context(shape_env.error_on_new_guards())
        elif torch.fx.experimental.symbolic_shapes.has_free_symbols(examples):
            raise NotImplementedError("this PyTorch cannot forbid guards")
        if shape_env:
            stack.enter_context(shape_env.ignore_fresh_unbacked_symbols())
        yield


def rebuild(
    module: GraphModule, attributes: dict[str, Any], expansions: dict[Node, tuple[GraphModule, Sequence[Any]]]
) -> GraphModule:
    graph = Graph()
    used: dict[str, Any] = {}

    def copy(source: Graph, items: dict[str, Any], values: dict[Node, Any], prefix: str) -> Any:
        """Returns what the source's output becomes."""
        for node in source.nodes:
            if node in values or node.op == "output" or (node.op == "get_attr" and is_inlined(node)):
                continue
            if node in expansions:
                body, arguments = expansions[node]
                placeholders = body.graph.find_nodes(op="placeholder")
                bound = dict(zip(placeholders, map_arg(arguments, values.__getitem__), strict=True))
                held = {n.target: operator.attrgetter(n.target)(body) for n in nodes_with_attributes(body)}
                values[node] = copy(body.graph, held, bound, f"{node.name}_")
            elif node.target is operator.getitem and isinstance(values.get(node.args[0]), list | tuple):
                values[node] = values[node.args[0]][node.args[1]]
            else:
                values[node] = made = graph.node_copy(node, values.__getitem__)
                if node.op == "placeholder":
                    made.name = node.name
                elif node.op in ("get_attr", "call_module"):
                    made.target = prefix + node.target
                    used[made.target] = items[node.target]
        return map_arg(source.output_node().args[0], values.__getitem__)

    def is_inlined(node: Node) -> bool:
        is_body = isinstance(attributes.get(node.target), GraphModule) and node.graph is module.graph
        return is_body and all(user in expansions for user in node.users)

    graph.output(copy(module.graph, attributes, {}, ""))
    return GraphModule(used, graph)
