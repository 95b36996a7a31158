"""Exports memory through DLPack. NumPy makes the capsules, and this adds the element types that it lacks."""

import ctypes
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from ferrule._library import capsule_name, capsule_pointer

# DLDataTypeCode.
_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
# Where the code lies in each kind of capsule.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}


class _Memory:
    def __init__(self, address: int, size: int, writeable: bool, owner: object) -> None:
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, not writeable),
        }
        self._owner = owner


def view(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], writeable: bool = True, owner: object = None
) -> npt.NDArray[Any]:
    """A row-major array at that address, which keeps `owner` alive."""
    memory = _Memory(address, math.prod(shape) * dtype.itemsize, writeable, owner)
    return np.asarray(memory).view(dtype).reshape(shape)


def export(array: npt.NDArray[Any], writeable: bool, **request: Any) -> Any:
    """The capsule of a row-major array, for the keywords of `__dlpack__`."""
    request = {name: value for name, value in request.items() if value is not None}
    # A capsule from before version 1 cannot say that it is read-only.
    writeable = writeable or tuple(request.get("max_version", ())) < (1,)
    code = _CODES.get(array.dtype.name)
    dtype = array.dtype if code is None else np.dtype(f"u{array.itemsize}")
    capsule = view(array.ctypes.data, array.shape, dtype, writeable, array).__dlpack__(**request)
    if code is not None:
        name = capsule_name(capsule)
        ctypes.c_uint8.from_address(capsule_pointer(capsule, name) + _CODE_OFFSETS[name]).value = code
    return capsule
