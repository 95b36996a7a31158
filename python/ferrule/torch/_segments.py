"""A partitioned program on the native side, and the calls of its segments. See src/bindings/torch.h."""

import ctypes
import itertools
import json
import struct
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ferrule import _native
from ferrule._report import Report
from ferrule.torch._gpu import Gpu
from ferrule.torch._operators import element_numbers

NONE, BOOL, INT, FLOAT, TENSOR, LIST = range(6)
RAN, DECLINED, WEIGHTS_CHANGED = range(3)
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
# A capsule points into its name.
DLPACK_NAME = b"dltensor"

partition = _native.function("ferrule_torch_partition", ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
program_json = _native.text_function("ferrule_torch_program", ctypes.c_void_p)
report_json = _native.text_function("ferrule_torch_report", ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
fresh_versions = itertools.count(-1, -1)


class NativeProgram:
    def __init__(self, request: dict[str, Any], gpu: Gpu | None = None) -> None:
        self.gpu = gpu
        self.handle = ctypes.c_void_p()
        partition(json.dumps(request).encode(), ctypes.byref(self.handle))
        destroy = _native.declare("ferrule_torch_destroy", None, ctypes.c_void_p)
        # Another thread may still be running a segment when the interpreter exits.
        weakref.finalize(self, destroy, self.handle).atexit = False
        self.storages = StorageWatch()

    def program(self) -> Any:
        return json.loads(program_json(self.handle))

    def report(self) -> Report:
        return Report(report_json(self.handle))


class StorageWatch:
    """Counts the weights whose memory has been freed, since another tensor may then get the same address."""

    def __init__(self) -> None:
        self.epoch = 0
        self.watched: dict[int, weakref.ref[torch.UntypedStorage]] = {}

    def watch(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        key = id(storage)

        def freed(_: Any) -> None:
            self.epoch += 1
            self.watched.pop(key, None)

        if key not in self.watched:
            self.watched[key] = weakref.ref(storage, freed)


class Segment:
    """Called like a function of _python_host.py. `on_host` is such a function for its region."""

    def __init__(
        self, native: NativeProgram, op: Any, weights: dict[int, int], on_host: Callable[..., Sequence[Any]]
    ) -> None:
        """`weights` gives the position among a call's inputs of each weight that the segment reads."""
        self.native = native
        self.index = op["index"]
        self.weight_words = [len(weights), *weights]
        self.weight_positions = list(weights.values())
        self.on_host = on_host
        self.constants: list[torch.Tensor] = []
        self.results_type = ctypes.c_int64 * (1 + 2 * len(op.get("results", ())))
        types = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
        self.run = _native.declare("ferrule_torch_run", ctypes.c_int32, *types)

    def __call__(self, inputs: Sequence[Any], *arguments: Any) -> Sequence[Any]:
        native, gpu = self.native, self.native.gpu
        copies: list[torch.Tensor] = []
        weights = [inputs[position] for position in self.weight_positions]
        if gpu:
            # Only constants are weights here, and Ferrule takes weights from the host's memory.
            weights = self.constants = self.constants or [weight.cpu() for weight in weights]
        try:
            words = [self.index, native.storages.epoch, *self.weight_words, *stamps(weights)]
            call = array("q", encode(arguments, words, gpu, copies)).tobytes()
        except (RuntimeError, OverflowError):
            return self.on_host(inputs, *arguments)

        if gpu:
            gpu.wait()
        results = self.results_type()
        code = self.run(native.handle, call, None, results)
        if results[0] == WEIGHTS_CHANGED:
            try:
                described = array("q", encode(weights, [], None, copies)).tobytes()
            except RuntimeError:
                return self.on_host(inputs, *arguments)
            for weight in weights:
                native.storages.watch(weight)
            code = self.run(native.handle, call, described, results)
        if code:
            raise _native.error(code)
        if results[0] == RAN:
            values = [decode(results[i], results[i + 1]) for i in range(1, len(results), 2)]
            return gpu.adopt(values) if gpu else values
        _native.emit_warnings()
        return self.on_host(inputs, *arguments)


def stamps(weights: list[torch.Tensor]) -> list[int]:
    """Their addresses, then their versions."""
    addresses = [weight.data_ptr() for weight in weights]
    try:
        return addresses + [weight._version for weight in weights]
    except RuntimeError:
        # An inference tensor keeps no version, so it may have changed.
        return addresses + [next(fresh_versions) if w.is_inference() else w._version for w in weights]


def encode(items: Sequence[Any], words: list[int], gpu: Gpu | None, copies: list[torch.Tensor]) -> list[int]:
    """Appends a list to `words`. As PyTorch does, raises RuntimeError where a tensor has no plain memory."""
    words += LIST, len(items)
    for item in items:
        cls = type(item)
        if cls in PLAIN_TENSORS:
            element, address, shape = element_numbers().get(item.dtype), item.data_ptr(), item.shape
            is_lazy = item.is_conj() or item.is_neg() or (not address and item.numel())
            if element is None or is_lazy or not (gpu or item.is_cpu):
                raise RuntimeError("compiled code cannot read this tensor")
            address, offset, strides = (
                gpu.describe(item, copies) if gpu else (address, item.storage_offset(), item.stride())
            )
            words += TENSOR, element, address, offset, len(shape), *shape, *strides
        elif cls is int or cls is bool:
            words += INT if cls is int else BOOL, item
        elif cls is float:
            words += FLOAT, *struct.unpack("q", struct.pack("d", item))
        elif item is None:
            words += NONE, 0
        elif isinstance(item, list | tuple):
            encode(item, words, gpu, copies)
        else:
            raise RuntimeError(f"compiled code cannot read a {cls.__name__}")
    return words


def decode(tag: int, word: int) -> Any:
    if tag == TENSOR:
        tensor = torch._C._from_dlpack(new_capsule(word, DLPACK_NAME, None))
        # Lent memory cannot be resized, and an empty tensor is often there to be passed as `out`.
        return tensor if tensor.numel() else tensor.clone()
    if tag == FLOAT:
        return struct.unpack("d", struct.pack("q", word))[0]
    return None if tag == NONE else bool(word) if tag == BOOL else word
