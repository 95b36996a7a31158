"""Compiles what Ferrule can of a PyTorch model, and leaves the rest to PyTorch. See docs/pytorch.md."""

from typing import Any

import torch

from ferrule._report import Report
from ferrule.torch._dynamo import reports
from ferrule.torch._exported import CompiledExport
from ferrule.torch._options import Options

__all__ = ["Report", "compile", "reports"]


def compile(
    program: "torch.export.ExportedProgram | torch.jit.ScriptModule | torch.jit.ScriptFunction[..., Any]",
    /,
    **options: Any,
) -> Any:
    """Partitions an exported program or a TorchScript module or function.

    The result is called like the original, and has `report()` and `save(path)`. Each segment is compiled
    when it first meets a shape.

    Options:
        fallback_ops: operators that must run in PyTorch, such as "aten::lgamma".
        fallback_modules: paths or classes of modules that must run in PyTorch.
        min_block_size: the fewest operators in a compiled segment. It overrides the cost model.
        require_full_compilation: raise an error if anything would fall back.
        dry_run: print the report and compile nothing.
    """
    parsed = Options.parse(options)
    compiled: Any
    if isinstance(program, torch.export.ExportedProgram):
        compiled = CompiledExport(program, parsed)
    elif isinstance(program, torch.jit.ScriptModule):
        from ferrule.torch._script import CompiledScript

        compiled = CompiledScript(program, parsed)
    elif isinstance(program, torch.jit.ScriptFunction):
        from ferrule.torch._script import CompiledFunction

        compiled = CompiledFunction(program, parsed)
    else:
        raise TypeError(
            f"expected an ExportedProgram or a ScriptModule, got {type(program).__name__}; use "
            'torch.export.export or torch.jit.script first, or torch.compile(..., backend="ferrule")'
        )
    if parsed.dry_run:
        print(compiled.report())
    return compiled
