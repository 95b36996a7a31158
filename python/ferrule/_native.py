"""Calls the C functions of libferrule.so by the convention of src/bindings/c_api.h."""

import ctypes
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ferrule._library import libferrule

EXCEPTIONS = {3: ValueError, 5: FileNotFoundError, 7: PermissionError, 12: NotImplementedError}


@functools.cache
def declare(name: str, result: Any, *arguments: Any) -> Any:
    """A C function as it is. It releases the GIL."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, libferrule()))


def error(code: int) -> Exception:
    """This thread's latest failure, whose code this is."""
    message = declare("ferrule_last_error", ctypes.c_char_p)().decode(errors="replace")
    return EXCEPTIONS.get(code, RuntimeError)(message)


def emit_warnings() -> None:
    take = declare("ferrule_take_warning", ctypes.c_char_p)
    while (message := take()) is not None:
        warnings.warn(message.decode(errors="replace"), RuntimeWarning, stacklevel=callers_level())


def callers_level() -> int:
    """How far up the stack the code is that called this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith((os.path.dirname(__file__), "<ferrule>")):
        frame, level = frame.f_back, level + 1
    return level


def function(name: str, *arguments: Any) -> Callable[..., None]:
    """A C function that can fail, made to raise and to warn. The library is loaded by the first call."""

    def call(*values: Any) -> None:
        code = declare(name, ctypes.c_int32, *arguments)(*values)
        failure = error(code) if code else None
        emit_warnings()
        if failure:
            raise failure

    return call


def text_function(name: str, *arguments: Any) -> Callable[..., str]:
    """As `function`, for one that returns text through a further, last argument."""
    checked = function(name, *arguments, ctypes.POINTER(ctypes.c_char_p))

    def call(*values: Any) -> str:
        text = ctypes.c_char_p()
        checked(*values, ctypes.byref(text))
        return (text.value or b"").decode(errors="replace")

    return call
