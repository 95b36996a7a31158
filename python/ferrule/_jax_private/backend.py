"""Starts Ferrule as a back end of JAX, and makes it count as the CPU where a script asks for that."""

import functools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ferrule._jax_private import PLATFORM, PLATFORMS, Disguised

# The plugin's table of functions, in a capsule, once it is loaded.
_api: Any = None


def register_platform(platform: str, make_client: Callable[[], Any]) -> None:
    """Ranks below the CPU. A failure to start is an error only where JAX_PLATFORMS names the platform."""
    from jax._src import xla_bridge

    xla_bridge.register_backend_factory(platform, make_client, priority=-100, fail_quietly=True)


def make_client(library: Path, options: Mapping[str, int | str], platform: str = PLATFORM) -> Any:
    from jax._src import xla_bridge
    from jax._src.lib import xla_client

    if not xla_client.pjrt_plugin_loaded(platform):
        global _api
        _api = xla_client.load_pjrt_plugin_dynamically(platform, str(library))
    return xla_bridge.make_pjrt_c_api_client(platform, options)


def enable_donation() -> None:
    from jax._src.interpreters import mlir

    mlir._platforms_with_donation.extend(PLATFORMS)


def enable_compile_cache() -> None:
    from jax._src import compilation_cache

    is_cache_used = compilation_cache.is_cache_used

    @functools.wraps(is_cache_used)
    def is_cache_used_here(backend: Any) -> bool:
        return is_cache_used(Disguised(backend, platform="cpu") if backend.platform in PLATFORMS else backend)

    compilation_cache.is_cache_used = is_cache_used_here


def enable_profiler() -> None:
    from jax._src.lib import _profiler

    if _api is not None:
        _profiler.register_plugin_profiler(_api)


def enable_cpu_as_default() -> None:
    """Makes `jax_platform_name="cpu"` select Ferrule, and `jax.export` write for the CPU by default.

    The call that starts the back ends may be one of those two, and is then past all that could be replaced
    but the table of aliases. That is not told whether a name is a default, so it looks at who is asking.
    """
    from jax._src import config, xla_bridge
    from jax._src.export._export import default_export_platform

    order = config.jax_platforms.value.split(",")
    outranks_cpu = PLATFORM in order[: order.index("cpu")]
    choose_backend = xla_bridge._get_backend_uncached.__code__

    class Aliases(dict[str, list[str]]):
        def get(self, platform: str, default: Any = None, /) -> Any:
            asker = sys._getframe(1).f_back
            if asker is None or asker.f_back is None:
                return super().get(platform, default)
            if asker.f_code is default_export_platform.__code__ and platform in PLATFORMS:
                return ["cpu"]
            is_default = asker.f_code is choose_backend and not asker.f_back.f_locals.get("platform")
            if is_default and platform == "cpu" and outranks_cpu:
                return [PLATFORM]
            return super().get(platform, default)

    xla_bridge._alias_to_platforms = Aliases(xla_bridge._alias_to_platforms)


def explain_layouts() -> None:
    """JAX blames XLA where an executable lacks the layout that was asked for."""
    from jax._src.interpreters import pxla
    from jax.errors import JaxRuntimeError

    get_layouts = pxla._get_layouts_from_executable

    @functools.wraps(get_layouts)
    def get_layouts_or_explain(executable: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return get_layouts(executable, *args, **kwargs)
        except AssertionError as error:
            if executable.client.platform not in PLATFORMS:
                raise
            raise JaxRuntimeError(
                "UNIMPLEMENTED: Ferrule keeps every argument and result row-major and untiled. Leave the "
                "layout out, or use Layout.AUTO; to store the axes in another order, transpose the array."
            ) from error

    vars(pxla)["_get_layouts_from_executable"] = get_layouts_or_explain


def receive_ffi_registrations(on_target: Callable[..., None], on_type: Callable[..., None]) -> None:
    """Passes on what has been and will be registered for Ferrule's platforms."""
    from jax._src.lib import xla_client

    for platform in PLATFORMS:
        xla_client.register_custom_type_handler(platform, on_type)
        xla_client.register_custom_call_handler(platform, on_target)


def cpu_ffi_handlers(target: str) -> Mapping[str, Any]:
    """The capsules, by stage, of a typed handler registered for the CPU; empty where there is none."""
    from jax._src.lib import xla_client

    # XLA's own handlers reach into its runtime through an interface that is not part of the C ABI.
    if target.startswith(("xla_", "__xla")):
        return {}
    handlers = xla_client.custom_call_targets("cpu").get(target)
    return handlers if isinstance(handlers, Mapping) else {}
