"""Runs a partitioned host program as generated Python: fallbacks are PyTorch calls, and segments native ones.

Each region becomes a function `(inputs, *parameters) -> results`, where `inputs` is everything that the
graph was called with. Regions of segments are generated when they are first needed, which is mostly never.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch._ops import OpOverload

from ferrule.torch._host_graph import HostGraph
from ferrule.torch._operators import find_operator
from ferrule.torch._segments import NativeProgram, Segment

RegionFunction = Callable[..., Sequence[Any]]


class PythonHost:
    def __init__(self, graph: HostGraph, native: NativeProgram) -> None:
        self.objects = graph.objects
        self.weight_positions = graph.weight_positions
        self.native = native

    def function(self, region: Any) -> RegionFunction:
        scope: dict[str, Any] = {}

        def named(item: Any) -> str:
            name = f"g{len(scope)}"
            scope[name] = item
            return name

        ops, results = region.get("ops", []), region.get("results", [])
        last_uses = {value: i for i, op in enumerate(ops) for value in op.get("operands", ())}
        last_uses |= dict.fromkeys(results, len(ops))
        # The expression for each value.
        values = [f"v{i}" for i in range(len(region.get("parameters", ())))]
        lines = [f"def region(inputs, {', '.join(values)}):"]
        for position, op in enumerate(ops):
            if op["op"] == "constant":
                values.append(named(self.constant(op)))
            elif op["op"] == "weight":
                values.append(f"inputs[{self.weight_positions[op['index']]}]")
            else:
                operands = op.get("operands", [])
                made = range(len(values), len(values) + len(op.get("results", ())))
                values += (f"v{value}" for value in made)
                expression, is_sequence = self.expression(op, [values[value] for value in operands], named)
                targets = "".join(f"v{value}{', ' if is_sequence else ' '}" for value in made)
                lines.append(f"{targets}= {expression}" if targets else expression)
                dead = {values[v] for v in (*operands, *made) if last_uses.get(v, position) == position}
                lines += (f"del {name}" for name in sorted(dead) if name.startswith("v"))
        lines.append(f"return [{', '.join(values[value] for value in results)}]")
        exec(compile("\n    ".join(lines), "<ferrule>", "exec"), scope)
        return scope["region"]

    def constant(self, op: Any) -> Any:
        if "index" in op:
            return self.objects[op["index"]]
        value = from_literal(op.get("literal"))
        return tuple(value) if isinstance(value, list) and op["results"][0]["kind"] == "Tuple" else value

    def expression(self, op: Any, operands: list[str], named: Callable[[Any], str]) -> tuple[str, bool]:
        """Also says whether it gives a sequence of the op's results, rather than the only one."""
        listed = "".join(f"{operand}, " for operand in operands)
        match op["op"]:
            case "call":
                target = self.objects[op["index"]] if "index" in op else find_operator(op["name"])
                if isinstance(target, OpOverload):
                    listed = ", ".join(call_arguments(target, op.get("arguments", []), operands))
                return f"{named(target)}({listed})", len(op.get("results", ())) > 1
            case "make_list":
                return f"[{listed}]", False
            case "make_tuple":
                return f"({listed})", False
            case "unpack":
                return operands[0], True
            case "if":
                true, false = (named(self.function(region)) for region in op["regions"])
                return f"({true} if {operands[0]} else {false})(inputs, {', '.join(operands[1:])})", True
            case "while":
                condition, body = map(self.function, op["regions"])
                loop = functools.partial(run_while, condition, body, len(op["results"]))
                return f"{named(loop)}(inputs, {listed})", True
            case "segment":
                return f"{named(self.segment(op))}({listed})", True
        raise RuntimeError(f"internal error: an FX graph has no {op['op']}")

    def segment(self, op: Any) -> Segment:
        [region] = op["regions"]
        on_host = functools.cache(lambda: self.function(region))
        return Segment(self.native, op, lambda *arguments: on_host()((), *arguments))


def call_arguments(op: OpOverload, names: list[str], operands: list[str]) -> Iterator[str]:
    """By position for as long as the schema allows. A name may be a keyword of Python's, such as `from`."""
    positional = [argument.name for argument in op._schema.arguments if not argument.kwarg_only]
    for position, (name, operand) in enumerate(zip(names, operands, strict=True)):
        is_in_place = names[: position + 1] == positional[: position + 1]
        yield operand if is_in_place else f"**{{{name!r}: {operand}}}"


def from_literal(literal: Any) -> Any:
    if isinstance(literal, list):
        return [from_literal(item) for item in literal]
    if isinstance(literal, dict):
        return complex(*map(float, literal["complex"])) if "complex" in literal else float(literal["float"])
    return literal


def run_while(
    condition: RegionFunction, body: RegionFunction, count: int, inputs: Sequence[Any], *operands: Any
) -> Sequence[Any]:
    carried: Sequence[Any] = operands[:count]
    invariants = operands[count:]
    while condition(inputs, *carried, *invariants)[0]:
        carried = body(inputs, *carried, *invariants)
    return carried
