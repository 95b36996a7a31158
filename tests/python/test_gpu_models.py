"""Loaded models on the GPU: varying sizes, narrow weights and state. See gpu_support.py for which GPU."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

import ferrule
from gpu_support import ENVIRONMENT, IS_REAL, dumped_library_types, dumped_plans, dumped_ptx
from test_sizes import ENCODER, FUNCTIONS, LSTM, noise
from test_state import Decoder, step
from torch_support import Function

AUTO = torch.export.Dim.AUTO


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name, value in (ENVIRONMENT | {"FERRULE_DUMP": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)

    def export_and_load(module, *example, sizes=None):
        before = {name: buffer.clone() for name, buffer in module.named_buffers()}
        torch.export.save(torch.export.export(module, example, dynamic_shapes=sizes), tmp_path / "model.pt2")
        module.load_state_dict(before, strict=False)
        return ferrule.load(tmp_path / "model.pt2", device="gpu", require_full_compilation=True)

    return export_and_load


def variants(model):
    [segment] = model.report().segments
    assert not segment.why_not_general
    return segment.variants


# Without hardware there is time for only some.
SOME = ["reductions", "causal", "merges", "scatters", "audio", "convolutions"]


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"recurrent"}) if IS_REAL else SOME)
def test_one_general_variant_serves_all_sizes(name, load):
    module = Function(FUNCTIONS[name])
    module.parts = nn.ModuleList([LSTM, ENCODER])
    model = load(module, noise(3, 21, 32), sizes={"args": ({0: AUTO, 1: AUTO},)})
    for size in (3, 12), (2, 19), (4, 14), (2, 13):
        x = noise(*size, 32)
        tolerance = 1e-2 if name == "narrow" else 1e-4
        for found, expected in zip(tree_leaves(model(x.numpy())), tree_leaves(module(x)), strict=True):
            np.testing.assert_allclose(found, expected, tolerance, tolerance)
    assert variants(model) == 2


def test_libraries_and_kernels_stop_at_the_real_sizes(load, tmp_path):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(8, 16, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(576, 64),
        nn.LayerNorm(64),
        nn.Linear(64, 96),
    )
    module = nn.Sequential(*layers).requires_grad_(False)
    model = load(module, noise(3, 8, 8, 8), sizes=[{0: AUTO}])
    # A third call with the same sizes may replay a graph, which the next sizes must not.
    for batch in 2, 5, 5, 5, 7, 7, 7, 5:
        x = noise(batch, 8, 8, 8)
        np.testing.assert_allclose(model(x.numpy()), module(x), atol=1e-4)
    assert variants(model) == 2
    [graph] = tmp_path.glob("*/*-shorten-loops.txt")
    calls = [line for line in graph.read_text().splitlines() if "custom_call" in line]
    assert len(calls) == 3 and all(re.search(r"bounds = \[\d", call) for call in calls)


class Halves(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.convolve = nn.Conv1d(16, 32, 3, padding=1, dtype=dtype)
        self.mix = nn.Linear(32, 192, dtype=dtype)
        self.requires_grad_(False)

    def forward(self, x):
        mixed = self.mix(self.convolve(x.to(self.mix.weight.dtype)).mT)
        return F.scaled_dot_product_attention(
            *mixed.unflatten(2, (6, 32)).transpose(1, 2).chunk(3, 1)
        ).float()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_reaches_the_libraries_as_it_is(dtype, load, tmp_path):
    module = Halves(dtype)
    model = load(module, noise(2, 16, 64), sizes=[{0: AUTO}])
    for batch in 2, 3:
        x = noise(batch, 16, 64)
        expected = module(x)
        np.testing.assert_allclose(
            model(x.numpy()), expected, atol=2 * torch.finfo(dtype).eps * expected.abs().max().item()
        )
    is_old = ".target sm_7" in dumped_ptx(tmp_path)[0].read_text()
    short = "f16" if dtype == torch.float16 else "f32" if is_old else "bf16"
    assert dumped_library_types(tmp_path) == [[(short, short)] * 4] * 2


@pytest.mark.parametrize("bits", [4, 8])
def test_one_row_reads_narrow_weights_as_they_lie(bits, load, tmp_path):
    ao = pytest.importorskip("torchao.quantization")
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(256, 128)).requires_grad_(False)
    ao.quantize_(module, ao.IntxWeightOnlyConfig(getattr(torch, f"int{bits}"), ao.PerGroup(32)))
    model = load(module, noise(3, 256), sizes=[{0: torch.export.Dim("rows")}])
    for rows in 20, 12, 1, 3:
        x = noise(rows, 256)
        np.testing.assert_allclose(model(x.numpy()), module(x), atol=1e-5)
    assert variants(model) == 3
    # The variant for one row has no room for the widened matrix.
    arenas = [
        int(re.match(r"arena of (\d+)", path.read_text())[1]) for path in tmp_path.glob("*/*[0-9]-plan.txt")
    ]
    assert min(arenas) < 256 * 128 // 2


def load_decoder(load, module):
    sizes = [{0: torch.export.Dim("tokens", max=20)}, None]
    return load(module, torch.arange(3), torch.tensor(0), sizes=sizes)


@pytest.mark.parametrize("checks_late", [False, True])
def test_state_is_updated_in_place_and_survives_a_refusal(checks_late, load, tmp_path):
    module = Decoder(24)
    module.checks_late = checks_late
    model = load_decoder(load, module)
    for count in 3, 1, 2, 1:
        step(model, module, count)
        for tokens, last in (np.full(count, 640), 0), *[(np.arange(count), 999)] * checks_late:
            with pytest.raises(ValueError, match="out of range"):
                model(tokens, np.array(last))
    assert variants(model) == 3
    # A check that reads what has been written needs the old contents too.
    copy = f"// {module.keys.numel() * 4} bytes"
    assert checks_late or not any(copy in plan for plan in dumped_plans(tmp_path))


def test_state_on_the_gpu_forks_saves_and_resets(load, tmp_path):
    module = Decoder(24)
    model = load_decoder(load, module)
    step(model, module, 1)
    model.save(tmp_path / "used.ferrule")

    def go_on(other):
        twin = Decoder(24)
        twin.load_state_dict(module.state_dict())
        for _ in range(2):
            step(other, twin, 1)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(go_on, [model.fork(), model, ferrule.load(tmp_path / "used.ferrule")]))
    model.reset_state()
    step(model, Decoder(24), 1)


class Totals(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(5))
        self.register_buffer("hidden", torch.zeros(5))

    def forward(self, x):
        x.mul_(2)
        return self.seen.add_(self.hidden.add_(x))


def test_a_returned_buffer_and_a_written_input_reach_the_host(load):
    model = load(Totals(), torch.ones(5))
    for expected in 2, 6, 12:
        x = np.ones(5, np.float32)
        assert (set(model(x).tolist()), set(x.tolist())) == ({expected}, {2})
