"""Python's values and NumPy's arrays as the bytes of src/values/wire.h."""

import ctypes
import functools
import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule import _native

NONE, BOOL, INT, FLOAT, STRING, TENSOR, TUPLE, LIST, DICT = range(9)


def text(data: bytes) -> bytes:
    return struct.pack("q", len(data)) + data + bytes(-len(data) % 8)


INFERRED_TYPE = text(b"*")


class Unsupported(Exception):
    """A value that cannot be sent. `path` leads to it, and grows as the exception leaves each container."""

    def __init__(self, kind: type[Exception], message: str) -> None:
        self.kind, self.message = kind, message
        self.path: list[Any] = []


class Encoder:
    """The bytes point into `arrays`, so the encoder must outlive their use."""

    def __init__(self, may_be_written: bool = False) -> None:
        self.may_be_written = may_be_written
        self.bytes = bytearray()
        self.arrays: list[np.ndarray] = []
        # Each writable array whose layout could not be sent, the copy sent instead, and its bytes then.
        self.stand_ins: list[tuple[np.ndarray, np.ndarray, bytes]] = []

    def words(self, *words: int) -> None:
        self.bytes += struct.pack(f"{len(words)}q", *words)

    def value(self, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self.array(value)
        elif value is None:
            self.words(NONE)
        elif isinstance(value, str):
            self.string(value)
        elif isinstance(value, float):
            self.bytes += struct.pack("qd", FLOAT, value)
        elif hasattr(value, "__array__"):
            self.array(np.asarray(value))
        elif isinstance(value, int):
            if not -(2**63) <= value < 2**63:
                raise Unsupported(OverflowError, f"{value} does not fit int64")
            self.words(BOOL if isinstance(value, bool) else INT, value)
        elif isinstance(value, tuple | list | Mapping):
            self.container(value)
        elif isinstance(value, os.PathLike):
            self.words(STRING)
            self.bytes += text(os.fsencode(value))
        else:
            expected = "an array, None, a bool, int, float or str, or a tuple, list or dict of those"
            raise Unsupported(TypeError, f"expected {expected}, got {type(value).__name__}")

    def string(self, value: str) -> None:
        self.words(STRING)
        try:
            self.bytes += text(value.encode())
        except UnicodeEncodeError:
            raise Unsupported(ValueError, "a string holds a lone surrogate") from None

    def container(self, value: tuple[Any, ...] | list[Any] | Mapping[Any, Any]) -> None:
        kind = TUPLE if isinstance(value, tuple) else LIST if isinstance(value, list) else DICT
        entries = list(value.items() if isinstance(value, Mapping) else enumerate(value))
        self.words(kind)
        if kind != TUPLE:
            self.bytes += INFERRED_TYPE
        self.words(len(entries))
        for key, item in entries:
            try:
                if kind == DICT:
                    self.value(key.item() if isinstance(key, np.generic) else key)
                self.value(item)
            except Unsupported as error:
                error.path.insert(0, key)
                raise

    def array(self, array: np.ndarray) -> None:
        dtype, flags = array.dtype, array.flags
        name = dtype_name(dtype)
        is_usable = flags.c_contiguous and flags.aligned and dtype.isnative
        if not is_usable or (self.may_be_written and not flags.writeable):
            original, array = array, np.array(array, dtype.newbyteorder("="), order="C")
            if self.may_be_written and flags.writeable:
                self.stand_ins.append((original, array, array.tobytes()))
        self.arrays.append(array)
        self.words(TENSOR, array.ctypes.data, 0)
        self.bytes += name
        self.words(array.ndim, *array.shape, 0)

    def write_back(self) -> None:
        """Passes on to the caller's arrays what a model wrote to their copies."""
        for original, copy, before in self.stand_ins:
            if copy.tobytes() != before:
                original[...] = copy


@functools.cache
def dtype_name(dtype: np.dtype) -> bytes:
    is_number = dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"
    if not is_number or dtype.char in "gG":
        raise Unsupported(TypeError, f"a tensor cannot have the dtype {dtype}")
    return text(dtype.name.encode())


@functools.cache
def find_dtype(name: str) -> np.dtype:
    if hasattr(np, name + "_" if name == "bool" else name):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(
            f"a result has the dtype {name}, for which NumPy needs the package ml_dtypes"
        ) from None
    return np.dtype(getattr(ml_dtypes, name))


class Memory:
    """The base of a result's array."""

    __array_interface__: dict[str, Any]

    def __init__(self, owner: int) -> None:
        self.owner = owner
        self.free = _native.declare("ferrule_tensor_free", None, ctypes.c_int64)

    def __del__(self) -> None:
        self.free(self.owner)


class Decoder:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def unpack(self, code: str, count: int = 1) -> tuple[Any, ...]:
        self.position += 8 * count
        return struct.unpack_from(code * count, self.data, self.position - 8 * count)

    def text(self) -> str:
        (size,) = self.unpack("q")
        start = self.position
        self.position += size + -size % 8
        return self.data[start : start + size].decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.unpack("q")
        if kind == TENSOR:
            return self.array()
        if kind == NONE:
            return None
        if kind == STRING:
            return self.text()
        if kind in (BOOL, INT, FLOAT):
            (number,) = self.unpack("d" if kind == FLOAT else "q")
            return bool(number) if kind == BOOL else number
        if kind != TUPLE:
            self.text()
        (count,) = self.unpack("q")
        if kind == DICT:
            return {self.value(): self.value() for _ in range(count)}
        items = [self.value() for _ in range(count)]
        return items if kind == LIST else tuple(items)

    def array(self) -> np.ndarray:
        address, owner = self.unpack("q", 2)
        name = self.text()
        shape = self.unpack("q", *self.unpack("q"))
        self.position += 8  # There are no strides.
        memory, dtype = Memory(owner), find_dtype(name)
        if 0 in shape:
            return np.empty(shape, dtype)
        # Raw items, because the interface cannot name the dtypes of ml_dtypes.
        item = f"|V{dtype.itemsize}"
        memory.__array_interface__ = {"version": 3, "shape": shape, "typestr": item, "data": (address, False)}
        return np.asarray(memory).view(dtype)
