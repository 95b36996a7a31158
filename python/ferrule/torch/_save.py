"""Writes Ferrule's package."""

import ctypes
import os

from ferrule import _native
from ferrule.torch._options import Options

save = _native.function(
    "ferrule_torch_save", ctypes.c_char_p, ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p
)


def save_package(archive: bytes, options: Options, path: str | os.PathLike[str]) -> None:
    """`archive` is what `torch.export.save` or `torch.jit.save` wrote in this process."""
    save(archive, len(archive), options.to_json().encode(), os.fsencode(path))
