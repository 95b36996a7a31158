"""`ferrule.load`: exported models, called with NumPy's arrays and Python's plain values."""

import ctypes
import dataclasses
import enum
import json
import os
import pathlib
import weakref
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from ferrule import _native
from ferrule._wire import Decoder, Encoder, Unsupported

REQUEST_PARAMETERS = (ctypes.c_int32, ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class Request(enum.IntEnum):
    """As in src/bindings/model.h."""

    LOAD, DESCRIBE, CALL, REPORT, SAVE, ALLOCATE, TYPE_OF, RESET, FORK, EMIT_C = range(10)


def request(kind: Request, *items: Any, may_be_written: bool = False) -> Any:
    encoder = Encoder(may_be_written)
    encoder.value(items)
    reply, size = ctypes.c_void_p(), ctypes.c_int64()
    data = bytes(encoder.bytes)
    send = _native.declare("ferrule_model_request", ctypes.c_int32, *REQUEST_PARAMETERS)
    code = send(kind, data, len(data), ctypes.byref(reply), ctypes.byref(size))
    failure = _native.error(code) if code else None
    encoder.write_back()
    # The reply is decoded first, so that a warning which raises leaves its tensors with an owner.
    result = None if failure else Decoder(ctypes.string_at(reply, size.value)).value()
    _native.emit_warnings()
    if failure:
        raise failure
    return result


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    #: All that the model says of it, such as `{"ids": int64[b,16]}` or `List[str]`.
    type: str
    #: Of a tensor, where they are known. An extent is a number, an expression such as "2*b", or None.
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    has_default: bool
    is_keyword_only: bool


@dataclasses.dataclass(frozen=True, repr=False)
class Signature:
    name: str
    text: str
    parameters: tuple[Parameter, ...]

    def __repr__(self) -> str:
        return self.text


@dataclasses.dataclass(frozen=True)
class Report:
    """Where a model's operators run, and why."""

    compiled_ops: int
    fallback_ops: int
    compiled_segments: int
    _text: str = dataclasses.field(repr=False)
    _json: str = dataclasses.field(repr=False)
    _svg: str = dataclasses.field(repr=False)

    @property
    def segments(self) -> list[Any]:
        return json.loads(self._json, object_hook=lambda members: SimpleNamespace(**members)).segments

    def to_json(self) -> str:
        return self._json

    def to_svg(self) -> str:
        return self._svg

    def __str__(self) -> str:
        return self._text


class Loaded:
    """Owns the native model."""

    def __init__(self, address: int) -> None:
        self.address = address
        # Not at exit, when other threads may still be calling the model.
        free = _native.declare("ferrule_model_free", None, ctypes.c_int64)
        weakref.finalize(self, free, address).atexit = False
        self.format, self.needs_libtorch, self.main, methods = request(Request.DESCRIBE, address)
        self.signatures = [
            Signature(name, text, tuple(Parameter(*fields) for fields in parameters))
            for name, text, parameters in methods
        ]

    def __reduce__(self) -> Any:
        raise TypeError("a model cannot be pickled or copied; save it, and load that")


class Method:
    """A function of a model. Any number of threads may call it at once.

    Arrays that are dense and row-major are read in place, and results are not copied. Whatever has
    `__array__` serves as an array, and NumPy's scalars, but for float64, are arrays of rank 0.
    """

    def __init__(self, loaded: Loaded, position: int) -> None:
        self._loaded = loaded
        self._position = position
        self.signature = loaded.signatures[position]

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        loaded, pairs = self._loaded, tuple(keywords.items())
        # Only PyTorch's models write to their arguments.
        writes = loaded.format not in ("jax.export", "StableHLO")
        try:
            return request(
                Request.CALL, loaded.address, self._position, arguments, pairs, may_be_written=writes
            )
        except Unsupported as error:
            part, position, *steps = error.path
            if part == 3:
                name, steps = pairs[position][0], steps[1:]
            elif position < len(self.signature.parameters):
                name = self.signature.parameters[position].name
            else:
                name = f"argument {position}"
            path = "".join(f"[{json.dumps(step, default=repr)}]" for step in steps)
            raise error.kind(f"{name}{path}: {error.message}") from None

    def emit_c(
        self,
        folder: str | os.PathLike[str],
        *,
        name: str = "model",
        sizes: Mapping[str, int] | None = None,
        max_sizes: Mapping[str, int] | None = None,
        arguments: Mapping[str, Any] | None = None,
        target: str | None = None,
        cpu: str | None = None,
    ) -> dict[str, tuple[int, int]]:
        """Writes a C library into the folder, as docs/c.md describes, and returns the bounds of its sizes."""
        named = [tuple((each or {}).items()) for each in (sizes, max_sizes, arguments)]
        fields = (name, *named, target or "", cpu or "")
        try:
            return request(Request.EMIT_C, self._loaded.address, self._position, pathlib.Path(folder), fields)
        except Unsupported as error:
            raise error.kind(error.message) from None

    def __repr__(self) -> str:
        return f"<ferrule.{type(self).__name__} {self.signature}>"


class Model(Method):
    """What `load` returns. Calling it calls its main method."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__(loaded, loaded.main)
        #: For example "torch.export".
        self.format: str = loaded.format
        self.needs_libtorch: bool = loaded.needs_libtorch
        self.methods = {s.name: Method(loaded, position) for position, s in enumerate(loaded.signatures)}

    def report(self) -> Report:
        return Report(*request(Request.REPORT, self._loaded.address))

    def reset_state(self) -> None:
        """Makes the buffers that calls change, such as a cache, what they were when the model was loaded."""
        request(Request.RESET, self._loaded.address)

    def fork(self) -> "Model":
        """A model that shares the weights and the compiled code, and has a copy of the state as it is now."""
        return Model(Loaded(request(Request.FORK, self._loaded.address)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .ferrule package, atomically."""
        request(Request.SAVE, self._loaded.address, pathlib.Path(path))


def load(
    path: str | os.PathLike[str],
    *,
    plugin: str | os.PathLike[str] | None = None,
    device: str | None = None,
    trusted: bool = False,
    max_bytes: int | None = None,
    fallback_ops: Sequence[str] = (),
    fallback_modules: Sequence[str] = (),
    min_block_size: int | None = None,
    require_full_compilation: bool = False,
    dry_run: bool = False,
) -> Model:
    """Opens a `jax.export` artifact, a .pt2 or .pt file, StableHLO or a .ferrule package.

    docs/models.md explains the options. A missing file raises FileNotFoundError, and a wrong argument
    ValueError.
    """
    options = {
        "plugin": plugin,
        "device": device,
        "trusted": trusted,
        "max_bytes": max_bytes,
        "fallback_ops": fallback_ops,
        "fallback_modules": fallback_modules,
        "min_block_size": min_block_size,
        "require_full_compilation": require_full_compilation,
        "dry_run": dry_run,
    }
    try:
        return Model(Loaded(request(Request.LOAD, pathlib.Path(path), options)))
    except Unsupported as error:
        raise error.kind(f"{error.path[1]}: {error.message}") from None
