"""What the tests of the PyTorch routes share."""

import warnings

import torch
from torch import nn

import ferrule.torch


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def through_dynamo(model, *example, dynamic=None, **options):
    """The compiled model, and a function that gives its reports."""
    torch.compiler.reset()
    compiled = torch.compile(
        model, backend="ferrule", dynamic=dynamic, options={"min_block_size": 1} | options
    )
    return torch.no_grad()(compiled), ferrule.torch.reports


def through_export(model, *example, dynamic_shapes=None, **options):
    module = model if isinstance(model, nn.Module) else Function(model)
    program = torch.export.export(module, example, dynamic_shapes=dynamic_shapes)
    compiled = ferrule.torch.compile(program, **{"min_block_size": 1} | options)
    return compiled, lambda: [compiled.report()]


def through_script(model, *_example, **options):
    with warnings.catch_warnings(action="ignore"):
        script = torch.jit.script(model)
    compiled = ferrule.torch.compile(script, **{"min_block_size": 1} | options)
    return compiled, lambda: [compiled.report()]


ROUTES = [through_dynamo, through_export]


def segments(reports, kind):
    return [segment for report in reports for segment in report.segments if segment.kind == kind]


def ops(reports, kind):
    return [op for segment in segments(reports, kind) for op in segment.ops if op.counted]


def fallbacks(reports):
    return [op.name for op in ops(reports, "fallback")]


def assert_ran_compiled(reports):
    compiled = segments(reports, "compiled")
    assert compiled, "nothing was compiled"
    assert [(s.host_calls, s.failures) for s in compiled] == [(0, [])] * len(compiled)
    assert any(segment.compiled_calls for segment in compiled)


def profiled_ops(function, *args):
    with torch.profiler.profile() as profile:
        function(*args)
    return {event.name for event in profile.events()}


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4)).eval()
