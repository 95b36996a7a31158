"""Writes an FX graph of ATen operators as a host program, in the JSON form of src/aten/graph_json.cpp."""

import dataclasses
import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from ferrule.torch import _metadata as metadata
from ferrule.torch import _operators as operators


@dataclasses.dataclass
class Value:
    """By its number in the region being written."""

    number: int


@dataclasses.dataclass
class Weight:
    """Named anew by each region that uses it, so that it is known for one inside a branch or a loop."""

    index: int


class HostGraph:
    """The program, and the Python objects that its ops name by `index`.

    A call's inputs are the graph's arguments followed by `constants`. Each is a weight or a parameter of
    the program's one method.
    """

    def __init__(
        self, module: GraphModule, weight_positions: Collection[int], forced: dict[Node, str]
    ) -> None:
        """`forced` gives reasons to keep nodes in PyTorch."""
        self.forced = forced
        self.device = metadata.device_of(module)
        self.objects: list[Any] = []
        self.constants: list[torch.Tensor] = []
        self.weights: list[dict[str, Any]] = []
        self.weight_positions: list[int] = []
        self.parameter_positions: list[int] = []
        self.storages: dict[int, int] = {}

        placeholders = module.graph.find_nodes(op="placeholder")
        self.argument_count = len(placeholders)
        body = RegionWriter(self)
        arguments: list[Value | Weight] = []
        for position, node in enumerate(placeholders):
            if position in weight_positions:
                arguments.append(self.add_weight(node.name, node.meta["val"], position))
            else:
                self.parameter_positions.append(position)
                arguments.append(body.add_parameter(type_of(node)))
        region, self.result_spec = body.write(module, arguments)
        self.program = {
            "version": 1,
            "weights": self.weights,
            "methods": [{"name": "forward", "body": region}],
        }

    def add_object(self, item: Any) -> int:
        self.objects.append(item)
        return len(self.objects) - 1

    def add_weight(self, name: str, example: torch.Tensor, position: int) -> Weight:
        storage = self.storages.setdefault(metadata.storage_of(example), len(self.storages))
        self.weights.append({"name": name, "type": metadata.type_of(example), "storage": storage})
        self.weight_positions.append(position)
        return Weight(len(self.weights) - 1)

    def add_constant(self, name: str, tensor: torch.Tensor) -> Weight:
        self.constants.append(tensor)
        return self.add_weight(name, tensor, self.argument_count + len(self.constants) - 1)


class RegionWriter:
    """Each node stands for a Value, a Weight, a Python constant, or a list or tuple of those."""

    def __init__(self, graph: HostGraph) -> None:
        self.graph = graph
        self.parameters: list[Any] = []
        self.ops: list[dict[str, Any]] = []
        self.types: list[Any] = []
        self.meanings: dict[Node, Any] = {}

    def add_parameter(self, type_: Any) -> Value:
        self.parameters.append(type_)
        self.types.append(type_)
        return Value(len(self.types) - 1)

    def write(self, module: GraphModule, arguments: Sequence[Any]) -> tuple[dict[str, Any], pytree.TreeSpec]:
        """Returns the region, and how its results nest."""
        self.meanings.update(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                item = operator.attrgetter(node.target)(module)
                is_tensor = isinstance(item, torch.Tensor)
                self.meanings[node] = self.graph.add_constant(node.target, item) if is_tensor else item
            elif node.op.startswith("call_"):
                self.meanings[node] = self.write_call(module, node)
        leaves, spec = pytree.tree_flatten(self.meaning(module.graph.output_node().args[0]))
        results = [self.operand(leaf) for leaf in leaves]
        return {"parameters": self.parameters, "ops": self.ops, "results": results}, spec

    def meaning(self, argument: Any) -> Any:
        return map_arg(argument, self.meanings.__getitem__)

    def emit(self, opcode: str, operands: Iterable[Any], types: list[Any], **attributes: Any) -> list[Value]:
        numbers = [self.operand(item) for item in operands]
        self.ops.append({"op": opcode, "operands": numbers, "results": types, **attributes})
        self.types += types
        return [Value(number) for number in range(len(self.types) - len(types), len(self.types))]

    def operand(self, item: Any) -> int:
        if isinstance(item, Value):
            return item.number
        if isinstance(item, Weight):
            made = self.emit("weight", (), [self.graph.weights[item.index]["type"]], index=item.index)
        elif is_literal(item):
            made = self.emit("constant", (), [metadata.type_of(item)], literal=literal(item))
        elif isinstance(item, list | tuple):
            items = [Value(self.operand(member)) for member in item]
            is_tuple = isinstance(item, tuple)
            type_ = metadata.sequence_type([self.types[value.number] for value in items], is_tuple)
            made = self.emit("make_tuple" if is_tuple else "make_list", items, [type_])
        else:
            kind, value = stand_in(item)
            made = self.emit("constant", (), [kind], literal=value, index=self.graph.add_object(item))
        return made[0].number

    def write_call(self, module: GraphModule, node: Node) -> Any:
        if node.target is operator.getitem:
            items, key = self.meaning(node.args)
            if isinstance(items, list | tuple) and isinstance(key, int):
                return items[key]
        attributes = {
            "location": metadata.source_line(node.meta.get("stack_trace") or ""),
            "modules": metadata.modules_of(node),
            "host_reason": self.graph.forced.get(node)
            or host_reason(node)
            or metadata.why_elsewhere(node, self.graph.device),
        }
        if node.target is torch.ops.higher_order.cond:
            predicate, true, false, captured = self.meaning(node.args)
            return self.write_control("if", node, [true, false], [predicate], [], captured, attributes)
        if node.target is torch.ops.higher_order.while_loop and not node.kwargs:
            condition, body, carried, captured = self.meaning(node.args)
            return self.write_control("while", node, [condition, body], [], carried, captured, attributes)

        attributes["name"] = operators.name_of(node.target)
        if isinstance(node.target, OpOverload):
            results = self.write_operator(node, attributes)
        else:
            results = self.write_python_call(module, node, attributes)
        example = node.meta.get("val")
        if len(results) != 1:
            return tuple(results) or None
        if isinstance(example, list | tuple):
            return self.emit("unpack", results, [metadata.type_of(item) for item in example])
        return results[0]

    def write_operator(self, node: Node, attributes: dict[str, Any]) -> list[Value]:
        arguments = operators.named_arguments(node)
        returns = node.target._schema.returns
        example = node.meta.get("val")
        examples = [example] if len(returns) == 1 else example or [None] * len(returns)
        types = [
            "Tensor" if example is None and str(result.type) == "Tensor" else metadata.type_of(item)
            for result, item in zip(returns, examples, strict=True)
        ]
        if "val" not in node.meta:
            types = [type_ if type_ == "Tensor" else "Any" for type_ in types]
        return self.emit(
            "call",
            self.meaning(list(arguments.values())),
            types,
            arguments=list(arguments),
            aliasing=aliasing(node.target, arguments, examples),
            index=self.graph.add_object(node.target),
            **attributes,
        )

    def write_python_call(self, module: GraphModule, node: Node, attributes: dict[str, Any]) -> list[Value]:
        if is_arithmetic(node):
            function, operands = node.target, node.args
            attributes["aliasing"] = {}
        else:
            function, operands = close_over(module, node), node.all_input_nodes
            # Its operands are not its arguments, so no converter must take it for a call that it knows.
            attributes["host_reason"] = attributes["host_reason"] or "it is a Python function"
        index = self.graph.add_object(function)
        return self.emit("call", self.meaning(operands), [type_of(node)], index=index, **attributes)

    def write_control(
        self,
        opcode: str,
        node: Node,
        bodies: list[GraphModule],
        leading: list[Any],
        carried: Sequence[Any],
        captured: Sequence[Any],
        attributes: dict[str, Any],
    ) -> Any:
        """Each body takes the carried and the captured. Of the latter, only values need to be passed."""
        passed = [item for item in captured if isinstance(item, Value)]
        regions = []
        for body in bodies:
            writer = RegionWriter(self.graph)
            placeholders = body.graph.find_nodes(op="placeholder")
            arguments = [writer.add_parameter(type_of(p)) for p in placeholders[: len(carried)]]
            for item in captured:
                is_passed = isinstance(item, Value)
                arguments.append(writer.add_parameter(self.types[item.number]) if is_passed else item)
            region, spec = writer.write(body, arguments)
            regions.append(region)
        examples = pytree.tree_leaves(node.meta.get("val"))
        types = [metadata.type_of(e) for e in examples] if "val" in node.meta else ["Any"] * spec.num_leaves
        results = self.emit(opcode, [*leading, *carried, *passed], types, regions=regions, **attributes)
        return pytree.tree_unflatten(results, spec)


def type_of(node: Node) -> Any:
    return metadata.type_of(node.meta["val"]) if "val" in node.meta else "Any"


def is_literal(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return all(map(is_literal, item))
    if isinstance(item, int):
        return -(2**63) <= item < 2**63
    return item is None or isinstance(item, float | complex | str)


def literal(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return [literal(member) for member in item]
    if isinstance(item, complex):
        return {"complex": [real(item.real), real(item.imag)]}
    return {"float": real(item)} if isinstance(item, float) else item


def real(number: float) -> float | str:
    if math.isnan(number):
        return "NaN"
    return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(number, number)


def stand_in(item: Any) -> tuple[str, Any]:
    """The kind and the literal that converters see for a Python object."""
    if isinstance(item, torch.device):
        # To converters, "cpu" is the segment's own device. An op that makes a tensor on another falls back.
        return "Device", "cpu" if item.type == "cuda" else str(item)
    if isinstance(item, torch.dtype | torch.layout | torch.memory_format) and item in operators.ENUMERATORS:
        return "Int", operators.ENUMERATORS[item]
    return "Object", None


def is_arithmetic(node: Node) -> bool:
    """Whether it is one of Python's functions of numbers, as symbolic sizes need."""
    return (
        getattr(node.target, "__module__", None) in ("_operator", "math", "builtins", "torch")
        and type_of(node) in ("Bool", "Int", "Float")
        and not node.kwargs
        and all(isinstance(argument, Node | int | float) for argument in pytree.tree_leaves(node.args))
        and not metadata.tensors_of(node.args)
    )


def close_over(module: GraphModule, node: Node) -> Callable[..., Any]:
    """The call as a function of its input nodes' values, wherever those stand among its arguments."""
    function: Any = module.get_submodule(node.target) if node.op == "call_module" else node.target
    inputs, arguments = node.all_input_nodes, (node.args, node.kwargs)

    def call(*values: Any) -> Any:
        args, kwargs = map_arg(arguments, dict(zip(inputs, values, strict=True)).__getitem__)
        if isinstance(function, str):
            return getattr(args[0], function)(*args[1:], **kwargs)
        return function(*args, **kwargs)

    return call


def host_reason(node: Node) -> str | None:
    """Why the op must stay in PyTorch, where the partitioner could not tell."""
    inputs, results = metadata.tensors_of(node.all_input_nodes), metadata.tensors_of(node)
    for tensor in inputs + results:
        if reason := metadata.why_foreign(tensor):
            return reason
    if not isinstance(node.target, OpOverload):
        return None
    if results and node.meta.get("unbacked_bindings"):
        return "the shape of its result depends on data"
    arguments = operators.named_arguments(node)
    if operators.is_random(node.target, arguments):
        return "it draws from PyTorch's random numbers"
    for name, item in arguments.items():
        if (
            not isinstance(item, Node | list | tuple)
            and not is_literal(item)
            and stand_in(item)[0] == "Object"
        ):
            return f"its argument {name} is {item}"
    default = torch.get_default_dtype()
    if default != torch.float32 and arguments.get("dtype") is None:
        is_inexact = [any(t.is_floating_point() or t.is_complex() for t in ts) for ts in (inputs, results)]
        if is_inexact == [False, True]:
            return f"its result takes the default type, which is {default}"
    return None


def aliasing(op: OpOverload, arguments: dict[str, Any], examples: Sequence[Any]) -> dict[str, Any]:
    schema = op._schema
    annotations = {a.name: a.alias_info.before_set for a in schema.arguments if a.alias_info}
    storages = {name: set(map(metadata.storage_of, metadata.tensors_of(a))) for name, a in arguments.items()}
    # The schema of a composite operator does not promise that its result is new.
    is_opaque = not operators.has_converter(op.name()) and op._can_decompose()

    def sources(result: Any, example: Any) -> list[int]:
        shared = set(map(metadata.storage_of, metadata.tensors_in(example)))
        names = {
            name for name in arguments if storages[name] & shared or (is_opaque and shared and storages[name])
        }
        if result.alias_info:
            # The items of a list carry its annotation, which Python cannot see.
            sets = result.alias_info.before_set
            names |= {name for name, annotation in annotations.items() if not sets or annotation & sets}
        return [position for position, name in enumerate(arguments) if name in names]

    written = operators.written_arguments(op, arguments)
    return {
        "written": [position for position, name in enumerate(arguments) if name in written],
        "sources": [
            sources(result, example) for result, example in zip(schema.returns, examples, strict=True)
        ],
        "side_effects": (op.namespace not in ("aten", "prims") and not operators.has_converter(op.name()))
        or operators.is_random(op, arguments)
        or (not schema.returns and not written)
        or op.name().startswith(("aten::_functional_assert", "aten::_functional_sym")),
    }
