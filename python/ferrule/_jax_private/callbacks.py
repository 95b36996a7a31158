"""Calls from a running program into Python."""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from ferrule import _dlpack
from ferrule._jax_private import PLATFORMS, Disguised
from ferrule._jax_private.lowering import override_rule

_called_by_ferrule = contextvars.ContextVar("called_by_ferrule", default=False)


def enable_callbacks() -> None:
    """Lowers callbacks as for a TPU, to `send` and `recv`: the one mechanism that PJRT's C API carries."""
    import jax.interpreters.mlir
    from jax._src import callback as callbacks

    emit = callbacks.emit_python_callback

    @functools.wraps(emit)
    def emit_python_callback(ctx: Any, callback: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        module = ctx.module_context
        if module.lowering_parameters.for_export and module.backend and module.backend.platform in PLATFORMS:
            # JAX says so only after lowering, which for the CPU would fail on Ferrule's client.
            raise NotImplementedError(
                "serialization of host_callbacks is not yet implemented: jax.export cannot hold a Python "
                "callback, such as that of jax.debug.print"
            )
        if all(platform in PLATFORMS for platform in module.platforms):
            ctx = Disguised(ctx, module_context=Disguised(module, platforms=("tpu",)))
            callback = functools.partial(_call_for_ferrule, callback)
            # A host callback has fixed shapes, so a partitioned one gets whole arrays like any other.
            kwargs.pop("partitioned", None)
            # A send ends only with its callback, so no empty result is needed to wait for that.
            kwargs["returns_token"] = False
        return emit(ctx, callback, *args, **kwargs)

    callbacks.emit_python_callback = jax.interpreters.mlir.emit_python_callback = emit_python_callback


def _call_for_ferrule(callback: Callable[..., Any], /, *args: Any) -> Any:
    token = _called_by_ferrule.set(True)
    try:
        return callback(*args)
    finally:
        _called_by_ferrule.reset(token)


def shorten_callbacks() -> None:
    """Half of a callback's time goes to the generality of the `device_put` that wraps its arguments."""
    from jax._src import api, callback, core, debugging
    from jax._src.interpreters.pxla import batched_device_put

    @functools.cache
    def sharding_of(device: Any) -> Any:
        return api.device_put(np.int32(0), device).sharding

    def device_put(arrays: Any, device: Any = None, **options: Any) -> Any:
        are_arguments = _called_by_ferrule.get() and type(arrays) is tuple and not options
        if not are_arguments or any(type(array) is not np.ndarray for array in arrays):
            return api.device_put(arrays, device, **options)
        sharding = sharding_of(device)
        return tuple(batched_device_put(core.typeof(array), sharding, [array], [device]) for array in arrays)

    for module in callback, debugging:
        vars(module)["api"] = Disguised(module.api, device_put=device_put)


@dataclasses.dataclass(frozen=True)
class _Buffer:
    """Stands for jaxlib's `Buffer`, which only XLA can make."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    writeable: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        return np.array(_dlpack.view(self.address, self.shape, self.dtype), dtype, copy=copy)

    def __dlpack__(self, stream: Any = None, **request: Any) -> Any:
        return _dlpack.export(np.asarray(self), self.writeable, stream=stream, **request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.asarray(self).__dlpack_device__()


@dataclasses.dataclass(frozen=True)
class _ExecutionContext:
    stage: Any
    device_ordinal: int

    @property
    def stream(self) -> int:
        from jax.errors import JaxRuntimeError

        raise JaxRuntimeError(
            "UNIMPLEMENTED: XLA FFI GPU context is not available: Ferrule runs callbacks on the CPU"
        )


def enable_buffer_callbacks() -> None:
    """Lowers them to a call that sends the host the addresses of its arrays (`HostTransferSpec`)."""
    from jax._src import pickle_util
    from jax._src.ffi import ffi_lowering
    from jax._src.lib import ffi, xla_client

    def lower(_: object, ctx: Any, /, *operands: Any, **params: Any) -> Any:
        callback, in_tree, out_tree = params["callback"], params["in_tree"], params["out_tree"]
        inputs = [(aval.shape, aval.dtype, False) for aval in ctx.avals_in]
        arrays = inputs + [(aval.shape, aval.dtype, True) for aval in ctx.avals_out]

        def call(table: npt.NDArray[np.uint64]) -> tuple[()]:
            device, *addresses = table.tolist()
            buffers = [_Buffer(address, *array) for address, array in zip(addresses, arrays, strict=True)]
            args, kwargs = in_tree.unflatten(buffers[: len(inputs)])
            context = _ExecutionContext(ffi.ExecutionStage.EXECUTE, device)
            if callback(context, out_tree.unflatten(buffers[len(inputs) :]), *args, **kwargs) is not None:
                raise ValueError("buffer_callback callback must not return any values.")
            return ()

        module = ctx.module_context
        channel = module.new_channel()
        table_type = xla_client.Shape.array_shape(np.dtype(np.uint64), (1 + len(arrays),))
        module.add_host_callback(
            module.get_backend().make_python_callback_from_host_send_and_recv(
                call, [table_type], [], [channel], [], pickle_util.dumps
            )
        )
        rule = ffi_lowering(
            "ferrule.lend_to_host",
            has_side_effect=params["has_side_effect"],
            operand_output_aliases=dict(params["input_output_aliases"]),
        )
        return rule(ctx, *operands, channel=np.int64(channel))

    override_rule("buffer_callback", lower)
