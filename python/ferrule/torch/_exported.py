"""Runs a program from torch.export."""

import dataclasses
import io
import operator
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ferrule._report import Report
from ferrule.torch._arguments import Arguments
from ferrule.torch._decompose import decompose
from ferrule.torch._forced import options_to_store
from ferrule.torch._gradients import detach_no_grad_blocks
from ferrule.torch._graph import CompiledGraph
from ferrule.torch._metadata import why_foreign
from ferrule.torch._options import Options
from ferrule.torch._save import save_package
from ferrule.torch._subclasses import unwrap_subclasses


class CompiledExport:
    """Called like `program.module()`. It shares the program's parameters and buffers."""

    def __init__(self, program: ExportedProgram, options: Options) -> None:
        self._program = program
        self._options = options
        self._module = decompose(detach_no_grad_blocks(program.graph_module), options)
        self._arguments = Arguments(program)
        self._original: tuple[torch.nn.Module, list[Any]] | None = None

        inputs, outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        self._user_positions = [i for i, spec in enumerate(inputs) if spec.kind == InputKind.USER_INPUT]
        # Each call looks the names up, since their tensors may be replaced. An effect's token has none.
        token = {None: torch.empty(0)}
        self._state = [
            (
                next(
                    table for table in (token, program.state_dict, program.constants) if spec.target in table
                ),
                spec.target,
            )
            for spec in inputs
        ]
        self._default_dtype = torch.get_default_dtype()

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
        held = {i: table[name] for i, (table, name) in enumerate(self._state) if name}
        for position, _ in self._mutations:
            held.pop(position, None)
        module, self._inner = unwrap_subclasses(self._module, held)
        held |= {len(inputs) + i: getattr(held[owner], name) for i, (owner, name) in enumerate(self._inner)}
        weights = {position for position, item in held.items() if can_be_weight(item)}
        modules = [(entry.fqn, "") for entry in program.module_call_graph]
        self._graph = CompiledGraph(module, options, weights, modules)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves = self._arguments.flatten(args, kwargs)
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            return self._run_original(leaves, "autocast is on")
        if torch.get_default_dtype() != self._default_dtype:
            return self._run_original(leaves, "the default dtype has changed")
        inputs: list[Any] = [table[name] for table, name in self._state]
        for position, item in zip(self._user_positions, leaves, strict=True):
            inputs[position] = item
        results = self._graph(*inputs, *(getattr(inputs[owner], name) for owner, name in self._inner))
        for position, result in self._mutations:
            # The module's own state takes no part in autograd.
            with torch.set_grad_enabled(torch.is_grad_enabled() and position in self._user_positions):
                inputs[position].copy_(results[result])
        return self._result_spec.unflatten([results[position] for position in self._result_positions])

    def _run_original(self, leaves: Sequence[Any], cause: str) -> Any:
        message = f"{cause}, so the exported program runs in PyTorch"
        if self._options.require_full_compilation:
            raise RuntimeError(f"require_full_compilation is set, but {message}")
        if self._original is None:
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        tensors = [table[name] for table, name in self._state]
        if self._original is None or any(map(operator.is_not, tensors, self._original[1])):
            self._original = self._program.module(), tensors
        args, kwargs = self._arguments.spec.unflatten(leaves)
        return self._original[0](*args, **kwargs)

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
            program._guards_code = self._program._guards_code
        archive = io.BytesIO()
        torch.export.save(program, archive)
        save_package(archive.getvalue(), options_to_store(self._module, self._options), path)


def can_be_weight(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and not why_foreign(item)
