"""DLPack for arrays in the processor's memory, which JAX takes to be those of its own CPU client."""

import contextvars
import functools
import sys
from typing import Any

import numpy as np

from ferrule import _dlpack
from ferrule._jax_private import PLATFORM, Disguised

# The device of Ferrule's that the current `from_dlpack` is to use for the CPU's, if any.
_importer: contextvars.ContextVar[Any] = contextvars.ContextVar("importer", default=None)


def enable_export() -> None:
    from jax._src.array import ArrayImpl
    from jax._src.dlpack import DLDeviceType

    methods: Any = ArrayImpl
    export, locate = methods.__dlpack__, methods.__dlpack_device__

    def is_ours(array: Any) -> bool:
        return [device.platform for device in array.sharding.device_set] == [PLATFORM]

    @functools.wraps(export)
    def export_ours(array: Any, **request: Any) -> Any:
        return (
            _dlpack.export(np.asarray(array), False, **request)
            if is_ours(array)
            else export(array, **request)
        )

    @functools.wraps(locate)
    def locate_ours(array: Any) -> Any:
        return (DLDeviceType.kDLCPU, 0) if is_ours(array) else locate(array)

    methods.__dlpack__, methods.__dlpack_device__ = export_ours, locate_ours


def enable_import() -> None:
    """Replaces the steps of `from_dlpack` rather than the function, which a script may hold or be running."""
    from jax import device_put
    from jax._src import dlpack
    from jax._src.array import ArrayImpl
    from jax._src.interpreters.pxla import get_default_device
    from jax.errors import JaxRuntimeError

    check, to_buffer, place = (
        dlpack._check_device,
        dlpack._jax.dlpack_managed_tensor_to_buffer,
        dlpack._place_array,
    )

    def check_device(wanted: Any, source: Any, copy: bool | None) -> None:
        array = sys._getframe(1).f_locals.get("external_array")
        device = wanted or (
            next(iter(array.devices())) if isinstance(array, ArrayImpl) else get_default_device()
        )
        _importer.set(device if (source.platform, device.platform) == ("cpu", PLATFORM) else None)
        check(wanted, _importer.get() or source, copy)

    def make_buffer(capsule: Any, source: Any, stream: Any, copy: bool | None, *args: Any) -> Any:
        if (device := _importer.get()) is None:
            return to_buffer(capsule, source, stream, copy, *args)
        try:
            if not copy:
                return to_buffer(capsule, device, stream, False, *args)
        except JaxRuntimeError as error:
            if "must be row-major" not in str(error):
                raise
            if copy is not None:
                raise ValueError("Ferrule must copy an array that is not row-major, but copy=False") from None
        return device_put(np.array(to_buffer(capsule, source, stream, None, *args), order="C"), device)

    def place_array(array: Any, wanted: Any, source: Any, *args: Any) -> Any:
        return place(array, wanted, _importer.get() or source, *args)

    vars(dlpack).update(
        _check_device=check_device,
        _jax=Disguised(dlpack._jax, dlpack_managed_tensor_to_buffer=make_buffer),
        _place_array=place_array,
    )
