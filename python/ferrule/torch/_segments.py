"""A partitioned program on the native side, and the calls of its segments. See src/bindings/torch.h."""

import ctypes
import functools
import json
import struct
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ferrule import _native
from ferrule._report import Report
from ferrule._wire import BOOL, FLOAT, INT, NONE, TENSOR, TUPLE, text
from ferrule.torch._gpu import Gpu
from ferrule.torch._gradients import attach_gradients, requires_grad
from ferrule.torch._operators import DTYPES

Reply = ctypes.c_int64 * 3
DTYPE_WORDS = {dtype: tuple(array("q", text(str(dtype).removeprefix("torch.").encode()))) for dtype in DTYPES}
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
# A capsule points into its name.
DLPACK_NAME = b"dltensor"

program_json = _native.text_function("ferrule_torch_program", ctypes.c_void_p)
report_json = _native.text_function("ferrule_torch_report", ctypes.c_void_p)
note_host_run = _native.function(
    "ferrule_torch_note_host_run", ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p
)
gradient_sources_json = _native.text_function(
    "ferrule_torch_gradient_sources", ctypes.c_void_p, ctypes.c_int64
)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class NativeProgram:
    def __init__(self, maker: str, request: str, gpu: Gpu | None = None) -> None:
        """`maker` is the C function that takes the request."""
        self.gpu = gpu
        self.handle = ctypes.c_void_p()
        make = _native.function(maker, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
        make(request.encode(), ctypes.byref(self.handle))
        destroy = _native.declare("ferrule_torch_destroy", None, ctypes.c_void_p)
        # Another thread may still be running a segment when the interpreter exits.
        weakref.finalize(self, destroy, self.handle).atexit = False

    def program(self) -> Any:
        return json.loads(program_json(self.handle))

    def report(self) -> Report:
        return Report(report_json(self.handle))


class Segment:
    """Takes a segment's operands, the last of which are its weights. `on_host` runs its region in PyTorch."""

    def __init__(self, native: NativeProgram, op: Any, on_host: Callable[..., Sequence[Any]]) -> None:
        self.native = native
        self.index = op["index"]
        self.weight_count = op["literal"]
        self.on_host = on_host
        types = (ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p)
        self.run = _native.declare("ferrule_torch_run", ctypes.c_int32, *types)

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        gpu = self.native.gpu
        copies: list[torch.Tensor] = []
        if forward_ad._current_level >= 0:
            return self.run_on_host(arguments)
        try:
            call = array("q", encode(arguments, [], gpu, copies)).tobytes()
        except (RuntimeError, OverflowError):
            call = None
        if call is None:
            return self.run_on_host(arguments)

        if gpu:
            gpu.wait()
        reply = Reply()
        if code := self.run(self.native.handle, self.index, call, len(call) // 8, reply):
            raise _native.error(code)
        if reply[0]:
            return self.run_on_host(arguments, ctypes.string_at(reply[0]))
        values = decode_all(array("q", ctypes.string_at(reply[1], reply[2])))
        if gpu:
            values = gpu.adopt(values)
        if torch.is_grad_enabled() and requires_grad(arguments):
            attach_gradients(arguments, self.weight_count, self.gradient_sources, self.on_host, values)
        return values

    def run_on_host(self, arguments: Sequence[Any], refusal: bytes = b"") -> Sequence[Any]:
        results = self.on_host(*arguments)
        note_host_run(self.native.handle, self.index, refusal)
        return results

    @functools.cached_property
    def gradient_sources(self) -> Any:
        return json.loads(gradient_sources_json(self.native.handle, self.index))


def encode(items: Sequence[Any], words: list[int], gpu: Gpu | None, copies: list[torch.Tensor]) -> list[int]:
    """Appends a tuple to `words`. As PyTorch does, raises RuntimeError where a tensor has no plain memory."""
    words += TUPLE, len(items)
    for item in items:
        cls = type(item)
        if cls in PLAIN_TENSORS:
            dtype, address, shape = DTYPE_WORDS.get(item.dtype), item.data_ptr(), item.shape
            is_lazy = item.is_conj() or item.is_neg() or (not address and item.numel())
            if dtype is None or is_lazy or not (gpu or item.is_cpu):
                raise RuntimeError("compiled code cannot read this tensor")
            address, offset, strides = (
                gpu.describe(item, copies) if gpu else (address, item.storage_offset(), item.stride())
            )
            words += TENSOR, address, offset, *dtype, len(shape), *shape, len(shape), *strides
        elif cls is int or cls is bool:
            words += INT if cls is int else BOOL, item
        elif cls is float:
            words += FLOAT, *struct.unpack("q", struct.pack("d", item))
        elif item is None:
            words.append(NONE)
        elif isinstance(item, list | tuple):
            encode(item, words, gpu, copies)
        else:
            raise RuntimeError(f"compiled code cannot read a {cls.__name__}")
    return words


def decode_all(words: Sequence[int]) -> list[Any]:
    values, at = [], 2
    for _ in range(words[1]):
        tag = words[at]
        if tag == TENSOR:
            values.append(decode(tag, words[at + 2]))
            # The DLPack tensor tells the dtype and the shape too.
            at += 4 + (words[at + 3] + 7) // 8
            at += 2 + words[at]
        else:
            values.append(None if tag == NONE else decode(tag, words[at + 1]))
            at += 1 if tag == NONE else 2
    return values


def decode(tag: int, word: int) -> Any:
    if tag == TENSOR:
        tensor = torch._C._from_dlpack(new_capsule(word, DLPACK_NAME, None))
        # Lent memory cannot be resized, and an empty tensor is often there to be passed as `out`.
        return tensor if tensor.numel() else tensor.clone()
    if tag == FLOAT:
        return struct.unpack("d", struct.pack("q", word))[0]
    return bool(word) if tag == BOOL else word
