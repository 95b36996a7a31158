"""The features through which XLA's partitioner calls Python."""

import ctypes
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from ferrule._jax_private import Disguised
from ferrule._jax_private.lowering import override_rule
from ferrule._library import ShardingInspector, library

# A key holds addresses, but it comes out of a program, and so is only ever looked up.
_inspectors: weakref.WeakValueDictionary[bytes, Callable[[Any], None]] = weakref.WeakValueDictionary()
_last_failure = threading.local()


def enable_custom_partitioning() -> None:
    """Lowers the function itself, whose ops Ferrule then partitions like any others."""
    from jax._src.core import jaxpr_as_fun
    from jax._src.interpreters.mlir import lower_fun

    def lower(_: object, ctx: Any, /, *args: Any, call: Any, **params: Any) -> Any:
        return lower_fun(jaxpr_as_fun(call), multiple_results=True)(ctx, *args)

    override_rule("custom_partitioning", lower)


def enable_inspection() -> None:
    from jax._src.lib import xla_client

    key_of = xla_client.encode_inspect_sharding_callback

    def lower(portable: Callable[..., Any], ctx: Any, /, *args: Any, **params: Any) -> Any:
        def add_keepalive(inspector: Callable[[Any], None]) -> None:
            _inspectors[key_of(inspector)] = inspector
            ctx.module_context.add_keepalive(inspector)

        module_context = Disguised(ctx.module_context, add_keepalive=add_keepalive)
        return portable(Disguised(ctx, module_context=module_context), *args, **params)

    library().ferrule_set_sharding_inspector(_inspect)
    override_rule("inspect_sharding", lower)


@ShardingInspector
def _inspect(key: int, key_size: int, message: int, message_size: int) -> int | None:
    try:
        from jax._src.lib import xla_client

        sharding = xla_client.OpSharding()
        sharding.ParseFromString(ctypes.string_at(message, message_size))
        if inspector := _inspectors.get(ctypes.string_at(key, key_size)):
            inspector(xla_client.HloSharding.from_proto(sharding))
    except BaseException:
        _last_failure.text = ctypes.create_string_buffer(traceback.format_exc().encode(errors="replace"))
        return ctypes.addressof(_last_failure.text)
    return None
