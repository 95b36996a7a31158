"""Runs a program from torch.export."""

import dataclasses
import functools
import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from ferrule._report import Report
from ferrule.torch._decompose import decompose
from ferrule.torch._forced import options_to_store
from ferrule.torch._graph import CompiledGraph
from ferrule.torch._metadata import why_foreign
from ferrule.torch._options import Options
from ferrule.torch._save import save_package

MOST_REMEMBERED_SHAPES = 1024


class CompiledExport:
    """Called like `program.module()`. It shares the program's parameters and buffers."""

    def __init__(self, program: ExportedProgram, options: Options) -> None:
        self._program = program
        self._options = options
        self._module = decompose(program.graph_module, options)
        self._arguments = Arguments(program)
        self._original: torch.nn.Module | None = None

        inputs, outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        state = {**program.state_dict, **program.constants, None: torch.empty(0)}
        self._user_positions = [i for i, spec in enumerate(inputs) if spec.kind == InputKind.USER_INPUT]
        # An effect's token has no target.
        self._inputs = [None if spec.kind == InputKind.USER_INPUT else state[spec.target] for spec in inputs]

        def written_position(output: Any) -> int:
            is_argument = output.kind == OutputKind.USER_INPUT_MUTATION
            return [spec.arg.name if is_argument else spec.target for spec in inputs].index(output.target)

        self._result_positions = [i for i, spec in enumerate(outputs) if spec.kind == OutputKind.USER_OUTPUT]
        self._mutations = [
            (written_position(spec), i)
            for i, spec in enumerate(outputs)
            if spec.kind.name.endswith("MUTATION")
        ]
        self._result_spec = program.call_spec.out_spec
        weights = {i for i, item in enumerate(self._inputs) if can_be_weight(item)}
        weights -= {position for position, _ in self._mutations}
        modules = [(entry.fqn, "") for entry in program.module_call_graph]
        self._graph = CompiledGraph(self._module, options, weights, modules)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves = self._arguments.flatten(args, kwargs)
        was_enabled = torch.is_grad_enabled()
        if was_enabled and any(getattr(leaf, "requires_grad", False) for leaf in leaves):
            return self._run_in_pytorch(leaves, "an argument requires gradients")
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            return self._run_in_pytorch(leaves, "autocast is on")
        inputs: list[Any] = self._inputs.copy()
        for position, item in zip(self._user_positions, leaves, strict=True):
            inputs[position] = item
        # `torch.no_grad()` takes longer than a small segment does.
        torch._C._set_grad_enabled(False)
        try:
            results = self._graph(*inputs)
            for position, result in self._mutations:
                inputs[position].copy_(results[result])
        finally:
            torch._C._set_grad_enabled(was_enabled)
        return self._result_spec.unflatten([results[position] for position in self._result_positions])

    def _run_in_pytorch(self, leaves: Sequence[Any], reason: str) -> Any:
        if self._original is None:
            warnings.warn(f"{reason}, so the exported program runs in PyTorch", RuntimeWarning, stacklevel=3)
            self._original = self._program.module()
        args, kwargs = self._arguments.spec.unflatten(leaves)
        return self._original(*args, **kwargs)

    def report(self) -> Report:
        return self._graph.report()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .ferrule package, with the weights as they are now."""
        program = self._program
        if self._module is not program.graph_module:
            results = self._module.graph.output_node().args[0]
            outputs = [
                dataclasses.replace(spec, arg=dataclasses.replace(spec.arg, name=result.name))
                if isinstance(result, torch.fx.Node)
                else spec
                for spec, result in zip(program.graph_signature.output_specs, results, strict=True)
            ]
            signature = dataclasses.replace(program.graph_signature, output_specs=outputs)
            program = program._update(self._module, signature)
        archive = io.BytesIO()
        torch.export.save(program, archive)
        save_package(archive.getvalue(), options_to_store(self._module, self._options), path)


def can_be_weight(item: Any) -> bool:
    """An inference tensor keeps no version, so nothing would tell when to pack it again."""
    return isinstance(item, torch.Tensor) and not why_foreign(item) and not item.is_inference()


def children(spec: pytree.TreeSpec) -> list[pytree.TreeSpec]:
    """PyTorch 2.9 has only the attribute, which later versions deprecate."""
    return spec.children() if hasattr(spec, "children") else spec.children_specs


class Arguments:
    """Flattens a call's arguments, and checks them against what the export assumed."""

    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.spec = program.call_spec.in_spec
        positional, keywords = children(self.spec)
        self.positional_count, self.keywords = positional.num_children, set(keywords.context)
        self.is_flat = not self.keywords and all(child.is_leaf() for child in children(positional))
        signature = program.module_call_graph[0].signature
        self.names = (signature and signature.forward_arg_names) or []

        specs = program.graph_signature.input_specs
        placeholders = zip(specs, program.graph.find_nodes(op="placeholder"), strict=True)
        self.expected = [(spec.arg, node) for spec, node in placeholders if spec.kind == InputKind.USER_INPUT]
        self.accepted: set[tuple[Any, ...]] = set()

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if len(args) != self.positional_count or kwargs.keys() != self.keywords:
            args, kwargs = self.rearrange(args, kwargs)
        leaves = args if self.is_flat else self.spec.flatten_up_to((args, kwargs))
        key = tuple(
            [(x.dtype, x.shape) if isinstance(x, torch.Tensor) else (type(x), repr(x)) for x in leaves]
        )
        if key not in self.accepted:
            self.check(leaves)
            if len(self.accepted) == MOST_REMEMBERED_SHAPES:
                self.accepted.clear()
            self.accepted.add(key)
        return leaves

    def rearrange(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Passes by position and by keyword the same arguments as the export did."""
        given = dict(zip(self.names, args, strict=False)) | kwargs
        if len(given) != len(args) + len(kwargs) or given.keys() != set(self.names) or not self.names:
            raise TypeError(
                f"the program was exported with {self.positional_count} positional arguments and the "
                f"keywords {sorted(self.keywords)}, but got {len(args)} and {sorted(kwargs)}"
            )
        return tuple(given.pop(name) for name in self.names[: self.positional_count]), given

    def check(self, leaves: Sequence[Any]) -> None:
        from torch._export.utils import _check_input_constraints_for_graph

        for leaf, (argument, node) in zip(leaves, self.expected, strict=True):
            example = node.meta.get("val")
            if isinstance(argument, ConstantArgument) and argument.value is None and leaf is not None:
                raise TypeError(f"{node.name}: expected None, as at export, got {type(leaf).__name__}")
            if isinstance(example, torch.SymInt) and type(leaf) is not int:
                raise TypeError(f"{node.name}: expected an int, got {type(leaf).__name__}")
            if isinstance(example, torch.Tensor) and getattr(leaf, "dtype", None) != example.dtype:
                found = leaf.dtype if isinstance(leaf, torch.Tensor) else type(leaf).__name__
                raise TypeError(f"{node.name}: expected a tensor of {example.dtype}, got {found}")
        nodes = [node for _, node in self.expected]
        # Messages call an argument with such a path by its bare name.
        paths = [(pytree.SequenceKey(1), pytree.MappingKey(node.name)) for node in nodes]
        _check_input_constraints_for_graph(
            nodes, list(zip(paths, leaves, strict=True)), self.program.range_constraints
        )
        if self.guards:
            self.guards(*leaves)

    @functools.cached_property
    def guards(self) -> Callable[..., None] | None:
        """Checks what tracing assumed beyond ranges and equalities, as it may for `Dim.AUTO`."""
        if not getattr(self.program, "_guards_code", None):
            return None
        return getattr(self.program.module(), "_guards_fn", None)
