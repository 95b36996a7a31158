"""Which rule lowers each primitive for Ferrule."""

import contextvars
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ferrule._jax_private import PLATFORMS

# Primitives that have a portable rule, but for which the CPU's custom call is better. Cholesky and
# triangular solves are not among them: as StableHLO ops, small ones are inlined.
_PREFER_CPU_RULE = frozenset(
    {"digamma", "geqrf", "householder_product", "lgamma", "lu", "ormqr", "svd", "tridiagonal_solve"}
)

_lowering_for_ferrule = contextvars.ContextVar("lowering_for_ferrule", default=False)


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


class _RuleByName(Mapping[Any, Any]):
    """One rule, for a primitive whose module may be imported later, or never."""

    def __init__(self, name: str, rule: Callable[..., Any], portable_rules: Mapping[Any, Any]) -> None:
        self._name = name
        self._rule = rule
        self._portable_rules = portable_rules

    def __contains__(self, primitive: Any) -> bool:
        return primitive.name == self._name and primitive in self._portable_rules

    def __getitem__(self, primitive: Any) -> Any:
        if primitive not in self:
            raise KeyError(primitive)
        entry = self._portable_rules[primitive]
        return dataclasses.replace(entry, rule=functools.partial(self._rule, entry.rule))

    def __iter__(self) -> Iterator[Any]:
        return (primitive for primitive in self._portable_rules if primitive in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def override_rule(name: str, rule: Callable[..., Any]) -> None:
    """Lowers the named primitive by `rule`, which takes the portable rule before the usual arguments."""
    from jax._src.interpreters import mlir

    rules: Any = mlir._platform_specific_lowerings
    override: Any = _RuleByName(name, rule, mlir._lowerings)
    for platform in PLATFORMS:
        own = rules[platform]
        rules[platform] = ChainMap(*getattr(own, "maps", [own]), override)


def explain_pallas() -> None:
    def lower(portable: Callable[..., Any], /, *args: Any, **params: Any) -> Any:
        if not params["interpret"]:
            raise ValueError(
                "Only interpret mode is supported on Ferrule, as on the CPU: pass interpret=True to "
                "pallas_call. Ferrule then compiles the kernel like any other code."
            )
        return portable(*args, **params)

    override_rule("pallas_call", lower)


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
