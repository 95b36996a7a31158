"""Pretrained models, with their real weights."""

import pytest
import torch
from torch.testing import assert_close

import ferrule.torch
import torch_models
from torch_support import assert_ran_compiled


@pytest.mark.parametrize("name", torch_models.MODELS)
def test_an_export_compiles_with_no_fallback_and_matches_eager(name):
    model, inputs = torch_models.load(name), torch_models.inputs(name)
    compiled = ferrule.torch.compile(torch.export.export(model, inputs), require_full_compilation=True)
    assert_close(compiled(*inputs), model(*inputs), atol=1e-4, rtol=1e-4)
    report = compiled.report()
    assert_ran_compiled([report])
    assert report.fallback_ops == 0 and len(report.segments) == 1
