"""Finds the native libraries, and declares the few functions that the plugin exports beside the PJRT API."""

import ctypes
import functools
import os
import sys
from pathlib import Path

FfiResolver = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
ShardingInspector = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p, ctypes.c_size_t] * 2)

capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def native_path(name: str) -> Path:
    """A native file, such as "bin/ferrule", under $FERRULE_HOME or else in this package."""
    override = os.environ.get("FERRULE_HOME")
    path = Path(override or Path(__file__).parent, name)
    if not path.is_file():
        advice = "check FERRULE_HOME" if override else "install a built wheel, or use ./dev run"
        raise FileNotFoundError(f"Ferrule's {path.name} is not at {path}; {advice}")
    return path.absolute()


@functools.cache
def libferrule() -> ctypes.CDLL:
    """libferrule.so. The users of its C functions, which are in src/bindings, declare them."""
    return ctypes.CDLL(str(native_path("lib/libferrule.so")))


def library_path() -> Path:
    """The PJRT plugin, which any PJRT host can load: $FERRULE_PJRT_LIBRARY, or else this package's."""
    override = os.environ.get("FERRULE_PJRT_LIBRARY")
    if not override:
        return native_path("lib/libferrule_pjrt.so")
    if not Path(override).is_file():
        raise FileNotFoundError(f"Ferrule's plugin is not at {override}; check FERRULE_PJRT_LIBRARY")
    return Path(override).absolute()


def nvidia_folders() -> list[str]:
    """Where NVIDIA's pip packages have their libraries."""
    return [
        str(folder) for entry in sys.path for folder in sorted(Path(entry).absolute().glob("nvidia/*/lib"))
    ]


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
    loaded.ferrule_set_sharding_inspector.argtypes = [ShardingInspector]
    loaded.ferrule_set_sharding_inspector.restype = None
    return loaded
