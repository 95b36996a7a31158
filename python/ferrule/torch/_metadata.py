"""Reads what tracing left on an FX node: its example value, its source line and its modules."""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ferrule.torch._operators import DTYPES
from ferrule.torch._options import class_name

KINDS: list[tuple[Any, str]] = [
    (type(None), "None"),
    ((bool, torch.SymBool), "Bool"),
    ((int, torch.SymInt), "Int"),
    ((float, torch.SymFloat), "Float"),
    (complex, "Complex"),
    (str, "String"),
    (torch.device, "Device"),
]
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def all_nodes(module: GraphModule) -> Iterator[Node]:
    """With those of its branches and loop bodies."""
    return (node for part in module.modules() if isinstance(part, GraphModule) for node in part.graph.nodes)


def tensors_in(example: Any) -> list[torch.Tensor]:
    if isinstance(example, list | tuple):
        return [tensor for item in example for tensor in tensors_in(item)]
    return [example] if isinstance(example, torch.Tensor) else []


def tensors_of(argument: Any) -> list[torch.Tensor]:
    """The example tensors of a node, or of a list of nodes."""
    if isinstance(argument, list | tuple):
        return [tensor for item in argument for tensor in tensors_of(item)]
    return tensors_in(argument.meta.get("val")) if isinstance(argument, Node) else []


def device_of(module: GraphModule) -> torch.device:
    """Where a graph's segments run: on the first GPU that it uses, if any."""
    devices = (tensor.device for node in all_nodes(module) for tensor in tensors_of(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def why_elsewhere(node: Node, device: torch.device) -> str | None:
    for tensor in tensors_of([node, *node.all_input_nodes]):
        if tensor.device != device:
            return f"a tensor is on {tensor.device}, and the compiled ones are on {device}"
    return None


def why_foreign(tensor: torch.Tensor) -> str | None:
    """Why compiled code cannot read or make a tensor like this example."""
    if type(tensor) not in (torch._subclasses.FakeTensor, torch.Tensor, torch.nn.Parameter):
        return f"a tensor is a {type(tensor).__name__}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a tensor is nested" if tensor.is_nested else f"a tensor has layout {tensor.layout}"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"a tensor is on {tensor.device}"
    if tensor.dtype not in DTYPES:
        return f"a tensor has type {tensor.dtype}"
    if tensor.is_conj() or tensor.is_neg():
        return "a tensor is a conjugated or negated view"
    return None


def storage_of(tensor: torch.Tensor) -> int:
    """The same for examples that share memory."""
    return id(tensor) if why_foreign(tensor) else tensor.untyped_storage()._cdata


def dense_order(tensor: torch.Tensor) -> list[int] | None:
    """Its axes from the outermost in memory to the innermost; None where it has gaps or overlaps."""
    # Comparing symbolic sizes would add guards, so this looks at those of the traced call.
    sizes, strides = (
        [n if type(n) is int else n.node.hint for n in ns] for ns in (tensor.shape, tensor.stride())
    )
    if None in sizes or None in strides or 0 in strides:
        return None
    order = sorted(range(len(sizes)), key=lambda axis: (-strides[axis], -sizes[axis]))
    run = 1
    for axis in reversed(order):
        if sizes[axis] > 1 and strides[axis] != run:
            return None
        run *= max(sizes[axis], 1)
    return order


def zeros_for(example: Any) -> Any:
    """Something real, with the sizes and strides of the traced call."""
    if not isinstance(example, torch.Tensor):
        return example.node.hint if hasattr(example, "node") else example
    sizes, strides = ([zeros_for(n) for n in ns] for ns in (example.shape, example.stride()))
    tensor = torch.empty_strided(sizes, strides, dtype=example.dtype, device=example.device)
    tensor.untyped_storage().fill_(0)
    return tensor


def type_of(example: Any) -> Any:
    """In the JSON form of the host graph."""
    if isinstance(example, torch.Tensor):
        if why_foreign(example):
            return "Tensor"
        dims = [n if type(n) is int else -1 for n in example.shape]
        element = DTYPES[example.dtype][0]
        return {"kind": "Tensor", "element": element, "dims": dims, "order": dense_order(example)}
    if isinstance(example, list | tuple):
        return sequence_type([type_of(item) for item in example], isinstance(example, tuple))
    return next((kind for classes, kind in KINDS if isinstance(example, classes)), "Object")


def sequence_type(items: list[Any], is_tuple: bool) -> Any:
    if is_tuple:
        return {"kind": "Tuple", "members": items}
    kinds = {item if isinstance(item, str) else item["kind"] for item in items}
    member: Any = "Any"
    if kinds == {"Tensor", "None"}:
        member = {"kind": "Optional", "members": ["Tensor"]}
    elif len(kinds) == 1 and not kinds & {"List", "Tuple"}:
        [member] = kinds
    elif kinds <= {"Bool", "Int", "Float"}:
        member = "Number" if kinds else "Int"
    return {"kind": "List", "members": [member]}


@functools.lru_cache(maxsize=1024)
def source_line(stack_trace: str) -> str | None:
    """The innermost frame outside PyTorch, if there is one."""
    frames = re.findall(r'File "([^"]*)", line (\d+)', stack_trace)
    frames = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    return f"{os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else None


def modules_of(node: Node) -> list[tuple[str, str]]:
    """Paths and classes, outermost first. A backward op belongs to the modules of its forward op."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return [(path, cls if isinstance(cls, str) else class_name(cls)) for path, cls in stack.values()]
