"""One compile for any size. The padding holds NaN, as conftest.py sets FERRULE_VERIFY."""

import concurrent.futures
import json
import os
import re
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ferrule
import varying_programs
from torch_support import Function, segments, through_dynamo, through_export, through_script

SIZES = [(3, 21), (5, 34), (2, 40), (6, 17), (4, 29), (7, 45), (2, 19), (1, 33)]


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def compiles(reports):
    compiled = segments(reports(), "compiled")
    assert compiled and not any(segment.host_calls for segment in compiled)
    return max(segment.variants for segment in compiled)


def heads(x, count):
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def attend(x, key_heads=4, **options):
    key = heads(x[..., : 8 * key_heads].sin(), key_heads)
    return F.scaled_dot_product_attention(heads(x, 4), key, key.cos(), enable_gqa=True, **options)


def image(x):
    """Both of its sides vary."""
    return (x[:, :, None, :8] * x[:, None, 3:, 8:16]).permute(0, 3, 1, 2)


torch.manual_seed(0)
LSTM = nn.LSTM(32, 16, batch_first=True, bidirectional=True).requires_grad_(False)
ENCODER = nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True).requires_grad_(False)
TABLE, KERNEL = noise(64, 32), noise(32, 8, 3, 3) / 8
# Each takes [batch, length, 32].
FUNCTIONS = {
    "reductions": lambda x: (
        x.sum(1),
        x.mean((0, 1)),
        x.amax(1),
        x.var(1),
        x.logsumexp(1),
        (1 + x / 99).prod(1),
    ),
    "positions": lambda x: (x.argmax(1), x.min(1).indices, (x > -2).all(1), (x > 2).any(1)),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(0)),
    "norms": lambda x: (
        F.group_norm(x.mT, 4),
        F.instance_norm(x.mT),
        F.layer_norm(x, (32,)),
        F.normalize(x, dim=1),
    ),
    "attention": attend,
    "causal": lambda x: attend(x, 2, is_causal=True),
    "masked": lambda x: attend(x, 1, attn_mask=x[:, None, None, :, 0] > 0),
    "biased": lambda x: attend(x, attn_mask=x[0] @ x[0].T),
    "by_hand": lambda x: (
        (x @ x.mT).masked_fill(torch.ones_like(x @ x.mT).triu(1) > 0, -torch.inf).softmax(2) @ x
    ),
    "encoder": lambda x: ENCODER(x, src_key_padding_mask=x[..., 0] > 1),
    "slices": lambda x: (
        x[:, -1] + 1,
        x[:, 1:] - x[:, :-1],
        x[:, 2::3] * 2,
        x[:, -4:] * 2,
        x[:, : x.shape[1] // 2] * 2,
    ),
    "joins": lambda x: (
        torch.cat([x, x[:, :1], -x], 1),
        torch.cat([x[:1], x]),
        x.flip(1),
        x.roll(3, 1),
        x.repeat(1, 2, 1),
    ),
    "pads": lambda x: (
        F.pad(x, (0, 0, 2, 3), value=1),
        F.pad(x.mT, (2, 3), "reflect"),
        F.pad(x, (0, 0, 0, 64 - x.shape[1])),
    ),
    "merges": lambda x: (
        (x.flatten(0, 1) @ TABLE.T).view(*x.shape[:2], -1),
        x.mT.flatten(1) * 2,
        x.flatten().cumsum(0) / 99,
    ),
    "tables": lambda x: x + TABLE[: x.shape[1]] + F.embedding(torch.arange(x.shape[1]), TABLE),
    "indices": lambda x: (x[torch.arange(x.shape[0]), x[..., 0].argmax(1)], x.gather(1, x.argsort(1)[:, :3])),
    "scatters": lambda x: x.new_zeros(4, 32).index_add(0, (x[0, :, 0] > 0).long(), x[0]),
    "orders": lambda x: (*x.sort(1), *x.topk(3, 1), x.cumsum(1), x.cummax(1).values),
    "audio": lambda x: F.avg_pool1d(F.conv1d(x.mT, KERNEL.view(24, 32, 3), stride=2), 2),
    "convolutions": lambda x: (F.conv2d(image(x), KERNEL, padding=1), F.conv2d(image(x), KERNEL, stride=2)),
    "transposed": lambda x: F.conv_transpose2d(image(x), KERNEL.transpose(0, 1), stride=2, padding=1),
    "pools": lambda x: (
        *F.max_pool2d(image(x), 3, 2, 1, return_indices=True),
        F.avg_pool2d(image(x), 3, 2, 1, count_include_pad=False),
    ),
    "ties": lambda x: F.max_pool2d(
        image(x).clamp(max=-9).log().nan_to_num(-torch.inf), 3, 2, 1, return_indices=True
    ),
    "global_pools": lambda x: (
        F.adaptive_avg_pool2d(image(x), 1),
        F.adaptive_max_pool2d(image(x), 1),
        image(x).flatten(2),
    ),
    "resizing": lambda x: (
        F.interpolate(image(x), scale_factor=2),
        F.interpolate(image(x), (9, 7), mode="bilinear"),
    ),
    "narrow": lambda x: x.bfloat16().mean(1).float(),
    "losses": lambda x: F.cross_entropy(x.flatten(0, 1), x.argmin(2).flatten(), ignore_index=3),
    "recurrent": lambda x: LSTM(x)[0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_general_variant_serves_all_sizes(name):
    function = FUNCTIONS[name]
    model = Function(function)
    model.parts = nn.ModuleList([LSTM, ENCODER])
    sizes = [{0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}]
    if name == "recurrent":
        compiled, reports = through_script(LSTM)
        function = LSTM
    else:
        compiled, reports = through_export(model, noise(3, 21, 32), dynamic_shapes={"args": tuple(sizes)})
    for size in SIZES:
        x = noise(*size, 32)
        tolerance = 1e-2 if name == "narrow" else 1e-4
        torch.testing.assert_close(compiled(x), function(x), rtol=tolerance, atol=tolerance)
    assert compiles(reports) <= 4, [s.why_not_general for s in segments(reports(), "compiled")]


@pytest.mark.parametrize(
    "name", ["norms", "causal", "masked", "slices", "merges", "convolutions", "pools", "losses"]
)
def test_gradients_stay_compiled_as_sizes_vary(name):
    def loss(x):
        results = torch.utils._pytree.tree_leaves(FUNCTIONS[name](x))
        return sum(result.sin().mean() for result in results if result.is_floating_point())

    torch.compiler.reset()
    compiled = torch.compile(loss, backend="ferrule", dynamic=True, options={"min_block_size": 1})
    for size in SIZES[:-1]:
        x = noise(*size, 32).requires_grad_()
        found, expected = (torch.autograd.grad(f(x), x) for f in (compiled, loss))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    assert compiles(ferrule.torch.reports) <= 4


@pytest.mark.parametrize("batches", [(1, 1), (3, 3), (2, 5)])
@pytest.mark.parametrize("name", ["encoder", "masked", "merges", "audio", "convolutions"])
def test_library_calls_stop_at_the_real_sizes(name, batches, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    model = Function(lambda x: torch.utils._pytree.tree_leaves(FUNCTIONS[name](x))[0].sum(1))
    model.parts = nn.ModuleList([ENCODER])
    sizes = ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)
    compiled, _ = through_export(model, noise(3, 21, 32), dynamic_shapes={"args": sizes})
    for batch, length in zip(batches, (40, 70), strict=True):
        compiled(noise(batch, length, 32))
    graphs = "".join(path.read_text() for path in tmp_path.glob("*/*-shorten-loops.txt"))
    calls = [line for line in graphs.splitlines() if "custom_call" in line]
    assert calls and all(re.search(r"bounds = \[\d", call) for call in calls)


def test_a_product_with_scales_zero_points_and_offsets_takes_any_size(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    weight = (noise(256, 8, 32) * 30).to(torch.int8)
    zero_point, scale, offset = noise(3, 256, 8, 1)
    zero_point = (zero_point * 3).round()
    model = Function(lambda x: F.linear(x, ((weight.float() - zero_point) * scale + offset).flatten(1)))
    compiled, _ = through_export(
        model, noise(50, 256), dynamic_shapes={"args": ({0: torch.export.Dim.AUTO},)}
    )
    for rows in (50, 70, 61):
        torch.testing.assert_close(compiled(x := noise(rows, 256)), model(x), rtol=1e-4, atol=1e-2)
    plans = "".join(path.read_text() for path in tmp_path.glob("*/*-plan.txt"))
    # Five operands, the sizes and the result.
    assert re.search(r"narrow_matmul( \w+){7} ", plans)


def test_a_growing_cache_compiles_a_few_times():
    def step(cache, x):
        cache = torch.cat([cache, heads(x, 2)], 2)
        return cache, F.scaled_dot_product_attention(
            heads(x.repeat(1, 1, 3), 6), cache, cache, enable_gqa=True
        )

    compiled, reports = through_dynamo(step)
    cache = noise(1, 2, 2, 16)
    for position in range(450):
        x = noise(1, 1, 32) * (position % 5)
        torch.testing.assert_close(compiled(cache, x), expected := step(cache, x), rtol=1e-4, atol=1e-4)
        cache = expected[0]
    assert compiles(reports) <= 3


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 96)

    def forward(self, x):
        return self.linear(x).softmax(1).cumsum(1), x.sum((0, 1))


@pytest.fixture(params=["pt2", "ferrule", "pt"])
def loaded(request, tmp_path):
    module, path = Pooled().requires_grad_(False), tmp_path / f"model.{request.param}"
    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=1 << 30)}
    program = torch.export.export(module, (noise(2, 5, 32),), dynamic_shapes=[sizes])
    if request.param == "pt":
        with warnings.catch_warnings(action="ignore"):
            torch.jit.script(module).save(path)
    elif request.param == "pt2":
        torch.export.save(program, path)
    else:
        ferrule.torch.compile(program).save(path)
    model = ferrule.load(path)

    def check(*size):
        x = noise(*size, 32)
        for found, expected in zip(model(x.numpy()), module(x), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)

    return model, check


def test_files_take_any_size(loaded):
    model, check = loaded
    for size in [*SIZES, (1, 1), (3, 1)]:
        check(*size)
    assert model.report().segments[0].variants <= 3
    for size in [(0, 7), (3, 0), (9, 2000), (2, 20)]:
        check(*size)


def test_threads_call_with_sizes_of_their_own(loaded):
    model, check = loaded
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check(2 + n % 5, 2 + n), range(120)))
    assert model.report().segments[0].variants <= 6


def test_a_call_leaves_nothing_for_the_next():
    compiled, _ = through_script(Pooled().requires_grad_(False))
    for size in SIZES[:2]:
        compiled(noise(*size, 32))
    before = compiled(noise(2, 9, 32))
    compiled(torch.full((6, 40, 32), torch.nan))
    torch.testing.assert_close(compiled(noise(2, 9, 32)), before, rtol=0, atol=0)


def test_padding_fails_no_check_and_a_bad_index_does():
    embedding = nn.Embedding(10, 8).requires_grad_(False)
    compiled, reports = through_script(embedding)
    for length in (3, 5, 9, 4):
        torch.testing.assert_close(compiled(torch.arange(length)), embedding(torch.arange(length)))
    assert compiles(reports) == 2
    with pytest.raises(RuntimeError, match="out of range"):
        compiled(torch.arange(11))


class Correlation(nn.Module):
    def forward(self, x, kernel):
        return F.conv1d(x, kernel)


def test_an_infinity_does_not_meet_the_padding_of_a_kernel():
    compiled, reports = through_script(Correlation())
    for length in (9, 12, 6):
        x, kernel = noise(1, 1, length), noise(1, 1, length // 3).abs()
        torch.testing.assert_close(compiled(x, kernel), F.conv1d(x, kernel))
    assert compiles(reports) == 2
    x[..., -1] = torch.inf
    for _ in range(2):
        torch.testing.assert_close(compiled(x, kernel), F.conv1d(x, kernel))
    assert compiles(reports) == 3


@pytest.mark.parametrize(("init", "variants"), [(-np.inf, 2), (0, 5)])
def test_padding_does_not_repeat_an_initial_value(init, variants, tmp_path):
    function = jax.jit(lambda x: jax.lax.reduce(x, np.float32(init), jax.numpy.logaddexp, (0,)))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    (tmp_path / "program").write_bytes(jax.export.export(function, platforms=["cpu"])(spec).serialize())
    model = ferrule.load(tmp_path / "program")
    for length in (3, 4, 5, 6):
        np.testing.assert_allclose(
            model(np.ones(length, np.float32)), np.log(np.exp(init) + np.e * length), 1e-6
        )
    assert model.report().segments[0].variants == variants


class WholeWindows(nn.Module):
    def forward(self, x):
        halved = F.avg_pool2d(x, 2, 2, ceil_mode=True, count_include_pad=False)
        return F.max_pool1d(x[:, :, 0], x.size(3)), F.avg_pool2d(x, [x.size(2), x.size(3)]), halved


def test_windows_may_span_an_axis_or_pass_its_end():
    compiled, reports = through_script(WholeWindows())
    for length in range(10, 30):
        x = noise(2, 8, length, 40 - length // 3)
        torch.testing.assert_close(compiled(x), WholeWindows()(x))
    assert compiles(reports) <= 3


def test_the_report_says_why_each_shape_compiles():
    compiled, reports = through_dynamo(lambda x: torch.fft.rfft(x).abs(), dynamic=True)
    for length in (8, 12, 20):
        torch.testing.assert_close(compiled(noise(length)), torch.fft.rfft(noise(length)).abs())
    [segment] = segments(reports(), "compiled")
    assert segment.variants == 3
    assert "depend on the sizes at test_sizes.py:" in segment.why_not_general
    assert segment.why_not_general in str(reports()[0])
    assert json.loads(reports()[0].to_json())["segments"][0]["why_not_general"] == segment.why_not_general


@pytest.mark.parametrize(("queries", "keys", "depth"), [(1, 700, 64), (2, 37, 20), (5, 5, 3), (450, 800, 40)])
@pytest.mark.parametrize("kind", ["plain", "causal", "window", "bias", "repeated"])
def test_attention_streams_over_its_keys(queries, keys, depth, kind):
    def attention(query, key, value, mask):
        if kind == "repeated":
            key, value = (x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in (key, value))
        return F.scaled_dot_product_attention(
            query, key, value, mask, is_causal=kind == "causal", enable_gqa=True
        )

    # The first query sees no key.
    distance = torch.arange(queries)[:, None] * keys // queries - torch.arange(keys)
    mask = {"window": (distance > 0) & (distance < 200), "bias": noise(2, 1, queries, keys) * 9}.get(kind)
    given = noise(2, 6, queries, depth) * 3, noise(2, 2, keys, depth), noise(2, 2, keys, depth + 1), mask
    compiled, reports = through_export(attention, *given)
    torch.testing.assert_close(compiled(*given), attention(*given), rtol=1e-4, atol=1e-4)
    assert compiles(reports) == 1


@pytest.mark.parametrize("cpu", ["avx2", "portable"])
def test_narrower_processors_agree(cpu):
    tests = "streams and (window or bias) or serves and (causal or convolutions or reductions)"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", tests]
    done = subprocess.run(command, env=os.environ | {"FERRULE_CPU": cpu}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_random_programs_agree_with_their_specialised_versions():
    counts = varying_programs.outcomes(range(120))
    assert counts["different"] == 0
    assert counts["general"] > 110
