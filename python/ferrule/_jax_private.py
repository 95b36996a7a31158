"""All of Ferrule's use of JAX's private names.

JAX offers several features only to platforms that it knows by name. Each `enable_` function opens one to
Ferrule and leaves other platforms as they were. Each imports what it needs itself, and changes JAX only
once it has found all of that, so that a change in JAX costs one feature and no more.
"""

import contextvars
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

PLATFORM = "ferrule"
GPU_PLATFORM = "ferrule_gpu"
# What a GPU lacks runs on the processor, so JAX lowers alike for both.
PLATFORMS = (PLATFORM, GPU_PLATFORM)

# Primitives that have a portable rule, but for which the CPU's call to LAPACK is better. Cholesky and
# triangular solves are not among them: as StableHLO ops, small ones are inlined.
_PREFER_CPU_RULE = frozenset({"geqrf", "householder_product", "lu", "ormqr", "svd", "tridiagonal_solve"})

_lowering_for_ferrule = contextvars.ContextVar("lowering_for_ferrule", default=False)


def register_platform(platform: str, make_client: Callable[[], Any]) -> None:
    """Ranks below the CPU. A failure to start is an error only where JAX_PLATFORMS names the platform."""
    from jax._src import xla_bridge

    xla_bridge.register_backend_factory(platform, make_client, priority=-100, fail_quietly=True)


def make_client(library: Path, options: Mapping[str, int | str], platform: str = PLATFORM) -> Any:
    from jax._src import xla_bridge
    from jax._src.lib import xla_client

    if not xla_client.pjrt_plugin_loaded(platform):
        xla_client.load_pjrt_plugin_dynamically(platform, str(library))
    return xla_bridge.make_pjrt_c_api_client(platform, options)


def enable_donation() -> None:
    from jax._src.interpreters import mlir

    mlir._platforms_with_donation.extend(PLATFORMS)


class _Disguised:
    """Stands for an object, but for the attributes given."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        self.__dict__.update(attributes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _CpuRules(Mapping[Any, Any]):
    """The CPU's lowering rules that Ferrule borrows. A live view, as libraries register rules on import."""

    def __init__(self, cpu_rules: Mapping[Any, Any], portable_rules: Mapping[Any, Any]) -> None:
        self._cpu_rules = cpu_rules
        self._portable_rules = portable_rules

    def __contains__(self, primitive: Any) -> bool:
        return primitive in self._cpu_rules and (
            primitive not in self._portable_rules or primitive.name in _PREFER_CPU_RULE
        )

    def __getitem__(self, primitive: Any) -> Any:
        if primitive not in self:
            raise KeyError(primitive)
        entry = self._cpu_rules[primitive]
        return dataclasses.replace(entry, rule=functools.partial(_lower_for_ferrule, entry.rule))

    def __iter__(self) -> Iterator[Any]:
        return (primitive for primitive in self._cpu_rules if primitive in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _lower_for_ferrule(rule: Callable[..., Any], /, *args: Any, **params: Any) -> Any:
    token = _lowering_for_ferrule.set(True)
    try:
        return rule(*args, **params)
    finally:
        _lowering_for_ferrule.reset(token)


def enable_cpu_lowerings() -> None:
    from jax._src.interpreters import mlir

    rules: Any = mlir._platform_specific_lowerings
    borrowed: Any = _CpuRules(rules["cpu"], mlir._lowerings)
    if not dict(borrowed):
        raise LookupError("JAX has no lowering rules for the CPU")
    for platform in PLATFORMS:
        rules[platform] = ChainMap(rules[platform], borrowed)


def skip_scipy_lapack() -> None:
    """The CPU's rules load SciPy's LAPACK for jaxlib's handlers, which is slow. Ferrule has its own."""
    from jax._src.lib import lapack

    prepare, name_only = lapack.prepare_lapack_call, lapack.build_lapack_fn_target

    def prepare_lapack_call(*args: Any, **kwargs: Any) -> str:
        return (name_only if _lowering_for_ferrule.get() else prepare)(*args, **kwargs)

    lapack.prepare_lapack_call = prepare_lapack_call


def enable_callbacks() -> None:
    """Lowers callbacks as for a TPU, to `send` and `recv`: the one mechanism that PJRT's C API carries."""
    import jax.interpreters.mlir
    from jax._src import callback

    emit = callback.emit_python_callback

    @functools.wraps(emit)
    def emit_python_callback(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        if all(platform in PLATFORMS for platform in ctx.module_context.platforms):
            ctx = _Disguised(ctx, module_context=_Disguised(ctx.module_context, platforms=("tpu",)))
            # A host callback has fixed shapes, so a partitioned one gets whole arrays like any other.
            kwargs.pop("partitioned", None)
        return emit(ctx, *args, **kwargs)

    callback.emit_python_callback = jax.interpreters.mlir.emit_python_callback = emit_python_callback


def enable_compile_cache() -> None:
    from jax._src import compilation_cache

    is_cache_used = compilation_cache.is_cache_used

    @functools.wraps(is_cache_used)
    def is_cache_used_here(backend: Any) -> bool:
        return is_cache_used(
            _Disguised(backend, platform="cpu") if backend.platform in PLATFORMS else backend
        )

    compilation_cache.is_cache_used = is_cache_used_here


def _rewrite_parameter(primitive: Any, name: str, rewrite: Callable[[str, Any], Any]) -> None:
    """Lowers a primitive for Ferrule by its portable rule, with one parameter rewritten where present."""
    from jax._src.interpreters import mlir

    entry = mlir._lowerings[primitive]

    def rule(platform: str, /, *args: Any, **params: Any) -> Any:
        if params.get(name) is not None:
            params[name] = rewrite(platform, params[name])
        return entry.rule(*args, **params)

    for platform in PLATFORMS:
        own = dataclasses.replace(entry, rule=functools.partial(rule, platform))
        mlir._platform_specific_lowerings[platform][primitive] = own


def enable_cpu_branches() -> None:
    """Where `lax.platform_dependent` has no branch for Ferrule, takes the CPU's before the default."""
    from jax._src.lax.control_flow.conditionals import cond_p, platform_index_p

    def join_cpu(
        platform: str, branches: tuple[tuple[str, ...] | None, ...]
    ) -> tuple[tuple[str, ...] | None, ...]:
        if any(names and platform in names for names in branches):
            return branches
        return tuple((*names, platform) if names and "cpu" in names else names for names in branches)

    _rewrite_parameter(cond_p, "branches_platforms", join_cpu)
    _rewrite_parameter(platform_index_p, "platforms", join_cpu)


def enable_cpu_exports() -> None:
    from jax._src.export._export import call_exported_p

    def replace_cpu(platform: str, exported: Any) -> Any:
        if platform in exported.platforms:
            return exported
        platforms = tuple(platform if name == "cpu" else name for name in exported.platforms)
        return dataclasses.replace(exported, platforms=platforms)

    _rewrite_parameter(call_exported_p, "exported", replace_cpu)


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
