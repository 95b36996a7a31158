"""Finds the PJRT plugin, and declares the few functions that it exports beside the PJRT API."""

import ctypes
import functools
import os
from pathlib import Path

FfiResolver = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))


def library_path() -> Path:
    """The PJRT plugin, which any PJRT host can load: $FERRULE_PJRT_LIBRARY, or else this package's."""
    override = os.environ.get("FERRULE_PJRT_LIBRARY")
    path = Path(override) if override else Path(__file__).parent / "lib" / "libferrule_pjrt.so"
    if not path.is_file():
        advice = "check FERRULE_PJRT_LIBRARY" if override else "install a built wheel, or use ./dev run"
        raise FileNotFoundError(f"Ferrule's plugin is not at {path}; {advice}")
    return path.absolute()


@functools.cache
def library() -> ctypes.CDLL:
    """The functions of src/pjrt/host_services.h."""
    loaded = ctypes.CDLL(str(library_path()))
    loaded.ferrule_wait_for_sigint.argtypes = []
    loaded.ferrule_wait_for_sigint.restype = ctypes.c_int64
    loaded.ferrule_interrupt_runs_before.argtypes = [ctypes.c_int64]
    loaded.ferrule_interrupt_runs_before.restype = None
    loaded.ferrule_set_ffi_resolver.argtypes = [FfiResolver]
    loaded.ferrule_set_ffi_resolver.restype = None
    loaded.ferrule_register_ffi_type.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    loaded.ferrule_register_ffi_type.restype = ctypes.c_bool
    return loaded
