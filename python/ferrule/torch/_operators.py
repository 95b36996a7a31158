"""What Ferrule and PyTorch's schemas say about operators and element types."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload

from ferrule import _native

# Ferrule's name for each type that it computes in, and c10's number.
DTYPES = {
    torch.uint8: ("ui8", 0),
    torch.int8: ("i8", 1),
    torch.int16: ("i16", 2),
    torch.int32: ("i32", 3),
    torch.int64: ("i64", 4),
    torch.float16: ("f16", 5),
    torch.float32: ("f32", 6),
    torch.float64: ("f64", 7),
    torch.complex64: ("complex<f32>", 9),
    torch.complex128: ("complex<f64>", 10),
    torch.bool: ("i1", 11),
    torch.bfloat16: ("bf16", 15),
    torch.uint16: ("ui16", 27),
    torch.uint32: ("ui32", 28),
    torch.uint64: ("ui64", 29),
}

# c10's numbers.
ENUMERATORS = {dtype: number for dtype, (_, number) in DTYPES.items()} | {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}

# These update their running statistics when the named argument is true, though their schemas do not say so.
UPDATES_STATISTICS = {
    "aten::batch_norm": "training",
    "aten::native_batch_norm": "training",
    "aten::_batch_norm_impl_index": "training",
    "aten::instance_norm": "use_input_stats",
}


@functools.cache
def tables() -> Any:
    return json.loads(_native.text_function("ferrule_torch_tables")())


@functools.cache
def has_converter(name: str) -> bool:
    """An in-place operator, such as `add_` or `__iand__`, has that of its functional form."""
    functional = re.sub(r"(?<=::)__i(\w+__)|(?<!_)_(?=\.|$)", lambda m: f"__{m[1]}" if m[1] else "", name)
    return name in tables()["operators"] or functional in tables()["operators"]


def name_of(target: Any) -> str:
    """As the host graph spells it."""
    if isinstance(target, OpOverload):
        return target.name()
    if isinstance(target, HigherOrderOperator):
        return f"higher_order::{target.name()}"
    if isinstance(target, str):
        return target
    return f"{getattr(target, '__module__', None)}.{getattr(target, '__name__', type(target).__name__)}"


def find_operator(name: str) -> OpOverload:
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")


def named_arguments(node: torch.fx.Node) -> dict[str, Any]:
    """Of a call of an operator. Those that it leaves out are absent."""
    names = (argument.name for argument in node.target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def is_random(op: OpOverload, arguments: Mapping[str, Any]) -> bool:
    """Dropout, attention and the recurrent layers are tagged as random even where they drop nothing."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    switches = (a for a in op._schema.arguments if a.name in ("train", "training", "dropout", "dropout_p"))
    return all(arguments.get(switch.name, switch.default_value) != 0 for switch in switches)


def written_arguments(op: OpOverload, arguments: Mapping[str, Any]) -> list[str]:
    written = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
    if arguments.get(UPDATES_STATISTICS.get(op.name(), "")):
        written += ["running_mean", "running_var"]
    return [name for name in written if arguments.get(name) is not None]
