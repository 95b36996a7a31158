"""TorchScript modules, which libferrule_torch.so imports and runs."""

import ctypes
import functools
import io
import os
from collections.abc import Callable
from typing import Any

import torch

from ferrule import _native
from ferrule._report import Report
from ferrule.torch._options import Options
from ferrule.torch._save import save_package
from ferrule.torch._segments import NativeProgram

load_bridge = _native.function("ferrule_script_load")
require_storable = _native.function("ferrule_script_require_storable", ctypes.c_void_p)


class Partition:
    """A module's methods, partitioned for the values that its fixed attributes have now."""

    def __init__(self, module: torch.jit.ScriptModule, options: Options) -> None:
        load_bridge()
        torch.ops.ferrule.exchange(module._c)
        try:
            self.native = NativeProgram("ferrule_script_compile", options.to_json())
        finally:
            self.owner = torch.ops.ferrule.exchange(None)
        # A method does not keep its owner alive.
        self.methods = {name: self.owner._get_method(name) for name in self.owner._method_names()}
        is_current = _native.declare("ferrule_script_is_current", ctypes.c_bool, ctypes.c_void_p)
        self.is_current = functools.partial(is_current, self.native.handle)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in self.methods:
            return self.methods[name](*args, **kwargs)
        refusals = []
        for overload in self.overloads(name):
            try:
                return self.methods[overload](*args, **kwargs)
            except RuntimeError as error:
                # TorchScript names the method when arguments do not fit its schema.
                if not str(error).startswith(f"{overload}()"):
                    raise
                refusals.append(str(error))
        raise RuntimeError("\n".join(refusals) or f"the module has no TorchScript method {name!r}")

    def overloads(self, name: str) -> list[str]:
        """Such as the two `forward` methods of `nn.LSTM`."""
        return [other for other in self.methods if other.rpartition("__")[0] == name and other[-1].isdigit()]


class CompiledScript:
    """Is called like `module`, has its other methods too, and shares its tensors and attributes."""

    def __init__(self, module: torch.jit.ScriptModule, options: Options) -> None:
        self._module = module
        self._options = options
        self._partition = Partition(module, options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # The hooks of submodules are part of the program, but the module's own are Python's to call.
        for hook in self._module._forward_pre_hooks.values():
            if (changed := hook(self._module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = self._call("forward", *args, **kwargs)
        for hook in self._module._forward_hooks.values():
            if (changed := hook(self._module, args, result)) is not None:
                result = changed
        return result

    def __getattr__(self, name: str) -> Callable[..., Any]:
        partition = self.__dict__.get("_partition")
        if partition is None or not (name in partition.methods or partition.overloads(name)):
            raise AttributeError(f"the compiled module has no method {name!r}")
        return functools.partial(self._call, name)

    def report(self) -> Report:
        """The partition of every method, and what the calls so far have shown."""
        return self._current().native.report()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a package for `ferrule.load`, with the module's tensors and attributes as they are now."""
        native = self._current().native
        require_storable(native.handle)
        save_package(self._module._c.save_to_buffer(), self._options, path)

    def _current(self) -> Partition:
        partition = self._partition
        if not partition.is_current():
            partition = self._partition = Partition(self._module, self._options)
        return partition

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._current().call(name, args, kwargs)
        finally:
            _native.emit_warnings()


def as_module(function: "torch.jit.ScriptFunction[..., Any]") -> Any:
    """A module whose `forward` is the function, without its defaults."""
    graph = function.inlined_graph  # Its nodes die with it.
    constants = graph.findAllNodes("prim::Constant")
    if not any(isinstance(node.output().type(), torch.TensorType) for node in constants):
        return torch.jit.load(io.BytesIO(function.save_to_buffer()))
    # Saving would copy the tensors that tracing has captured. Source text cannot name every type, but
    # can those that tracing takes.
    types = [parameter.type.annotation_str for parameter in function.schema.arguments]
    names = [parameter.name for parameter in function.schema.arguments]
    typed = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
    module = torch.jit._recursive.create_script_module(torch.nn.Module(), lambda _: (), share_types=False)
    source = f"def forward(self, {typed}):\n    return _function({', '.join(names)})\n"
    module._c._define(module._concrete_type, source, {"_function": function}.get)
    return module


class CompiledFunction(CompiledScript):
    def __init__(self, function: "torch.jit.ScriptFunction[..., Any]", options: Options) -> None:
        super().__init__(as_module(function), options)
        self._parameters = function.schema.arguments

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        defaults = {p.name: p.default_value for p in self._parameters[len(args) :] if p.has_default_value()}
        return super().__call__(*args, **defaults | kwargs)
