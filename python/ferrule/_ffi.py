"""Tells the plugin of `jax.ffi` handlers, which JAX passes to no plugin.

Handlers registered for the platform "ferrule" come first. Those for "cpu" work as well, so that libraries
with native code need no change.
"""

from collections.abc import Mapping
from typing import Any

from ferrule._jax_private import backend
from ferrule._library import FfiResolver, capsule_name, capsule_pointer, library

_STAGES = ("instantiate", "prepare", "initialize", "execute")
_TYPED_FFI = 1

# Capsules by stage, for each target.
_targets: dict[str, Mapping[str, Any]] = {}


def enable() -> None:
    backend.receive_ffi_registrations(_register_target, _register_type)
    library().ferrule_set_ffi_resolver(_resolver)


def _address(capsule: Any) -> int | None:
    return None if capsule is None else capsule_pointer(capsule, capsule_name(capsule))


def _register_target(name: str, handler: Any, platform: str, api_version: int, traits: int) -> None:
    if api_version != _TYPED_FFI:
        raise ValueError(f"FFI target {name!r}: Ferrule supports only api_version={_TYPED_FFI}")
    stages = handler if isinstance(handler, Mapping) else {"execute": handler}
    _address(stages["execute"])  # Raises here, rather than while compiling, where it is no capsule.
    _targets[name] = stages


def _register_type(name: str, registration: Any) -> None:
    parts = registration if isinstance(registration, Mapping) else {"type_id": registration}
    if not library().ferrule_register_ffi_type(_address(parts["type_id"]), _address(parts.get("type_info"))):
        raise RuntimeError(f"Ferrule cannot register the FFI type {name!r}")


def _resolve(target: bytes, handlers: Any) -> None:
    name = target.decode(errors="replace")
    stages = _targets.get(name) or backend.cpu_ffi_handlers(name)
    for position, stage in enumerate(_STAGES):
        handlers[position] = _address(stages.get(stage))


_resolver = FfiResolver(_resolve)
