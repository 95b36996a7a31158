"""The options that every route from PyTorch takes."""

import dataclasses
import difflib
import json
from collections.abc import Mapping
from typing import Any

import torch


@dataclasses.dataclass(frozen=True)
class Options:
    """As in src/aten/partition.h."""

    fallback_ops: tuple[str, ...] = ()
    fallback_modules: tuple[str, ...] = ()
    min_block_size: int | None = None
    require_full_compilation: bool = False
    dry_run: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        """Checks what the user gave. None stands for the default."""
        for name in given:
            if name not in PARSERS:
                [nearest] = difflib.get_close_matches(str(name), PARSERS, n=1, cutoff=0)
                raise ValueError(
                    f"Ferrule has no option {name!r}; did you mean {nearest!r}? "
                    f"The options are {', '.join(PARSERS)}"
                )
        return cls(**{name: PARSERS[name](name, value) for name, value in given.items() if value is not None})

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def forces(self, operator: str) -> bool:
        """Whether `fallback_ops` names an operator such as "aten::add_.Tensor"."""
        base, dot, overload = operator.partition(".")
        bases = base, base.removesuffix("_")
        names = {(b + tail).replace("::", ".") for b in bases for tail in ("", dot + overload or ".default")}
        given = (name.removeprefix("torch.ops.").replace("::", ".") for name in self.fallback_ops)
        return any(name in names or f"aten.{name}" in names for name in given)


def class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def parse_names(option: str, items: Any) -> tuple[str, ...]:
    def name(item: Any) -> str:
        if isinstance(item, str):
            return item
        if option == "fallback_ops" and isinstance(item, torch._ops.OpOverload):
            return item.name()
        if option == "fallback_ops" and isinstance(item, torch._ops.OpOverloadPacket):
            return item._qualified_op_name
        if option == "fallback_modules" and isinstance(item, type):
            return class_name(item)
        raise TypeError(f"{option} must hold names, but holds {item!r}")

    if not isinstance(items, list | tuple | set | frozenset):
        raise TypeError(f"{option} must be a list of names, but is {items!r}")
    return tuple(sorted(map(name, items)))


def parse_size(option: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{option} must be an integer, but is {value!r}")
    if value < 1:
        raise ValueError(f"{option} must be at least 1, but is {value}")
    return value


def parse_flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{option} must be True or False, but is {value!r}")
    return value


PARSERS: dict[str, Any] = {
    "fallback_ops": parse_names,
    "fallback_modules": parse_names,
    "min_block_size": parse_size,
    "require_full_compilation": parse_flag,
    "dry_run": parse_flag,
}
