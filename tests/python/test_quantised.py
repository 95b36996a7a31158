"""Models from torchao and PT2E, by every route, beside eager PyTorch."""

import copy
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Defines the quantized_decomposed operators.
import torchao.quantization as ao
from torch import nn
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.utils import unwrap_tensor_subclass

import ferrule
import ferrule.torch
from torch_support import Function, assert_ran_compiled, fallbacks, through_dynamo

ASYMMETRIC = ao.MappingType.ASYMMETRIC
NO_CLIPPING = ao.MappingType.SYMMETRIC_NO_CLIPPING_ERR
CONFIGS = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int8 groups": ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
    "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "int4 asymmetric": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16), ASYMMETRIC),
    "int2 rows": ao.IntxWeightOnlyConfig(torch.int2, ao.PerAxis(0), ASYMMETRIC),
    "int6 rows": ao.IntxWeightOnlyConfig(torch.int6, ao.PerAxis(0)),
    "float8": ao.Float8WeightOnlyConfig(),
    "dynamic int8": ao.Int8DynamicActivationInt8WeightConfig(),
    "dynamic int8 asymmetric": ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ASYMMETRIC),
    "dynamic int4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
}
TOKENS = torch.tensor([[1, 7, 255, 0, 31], [9, 9, 100, 3, 2]])
SIZES = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
decomposed = torch.ops.quantized_decomposed


def tied_model(config, dtype=torch.float32):
    """Has one product, so that no rounding of a sum can move a quantised activation by a step."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(256, 128), nn.Linear(128, 256)).to(dtype).eval().requires_grad_(False)
    ao.quantize_(model, CONFIGS[config])
    if config != "float8":
        model[0].weight = model[1].weight
    return model


def load(program, folder, **options):
    torch.export.save(program, folder / "model.pt2")
    return ferrule.load(folder / "model.pt2", **options or {"require_full_compilation": True})


def assert_agrees(found, expected):
    if not isinstance(found, torch.Tensor):
        found = torch.from_numpy(np.array(found, np.float32)).to(expected.dtype)
    # The last term is for a product that is rounded before its bias nearly cancels it.
    rounding = 8 * 2**-23 if expected.dtype == torch.float32 else torch.finfo(expected.dtype).eps
    torch.testing.assert_close(found, expected, rtol=rounding, atol=rounding * expected.abs().max().item())


def manifest(path):
    data = path.read_bytes()
    return json.loads(data[64 : 64 + int.from_bytes(data[24:32], "little")])


def stored_weights(model, folder):
    model.save(folder / "model.ferrule")
    weights = manifest(folder / "model.ferrule")["program"]["weights"]
    return sorted((weight["dtype"], *weight["shape"]) for weight in weights)


@pytest.mark.parametrize(
    ("config", "dtype"),
    [(config, torch.float32) for config in CONFIGS]
    + [(config, torch.bfloat16) for config in ("int8", "int4 asymmetric", "dynamic int8", "dynamic int4")]
    + [("int4", torch.float16)],
    ids=str,
)
def test_torchao_exports_compile_whole(config, dtype, tmp_path):
    model = tied_model(config, dtype)
    loaded = load(torch.export.export(model, (TOKENS,), dynamic_shapes=SIZES), tmp_path)
    assert not loaded.needs_libtorch
    assert_agrees(loaded(TOKENS.numpy()), model(TOKENS))
    loaded.save(tmp_path / "model.ferrule")
    assert_agrees(ferrule.load(tmp_path / "model.ferrule")(TOKENS[:, :3].numpy()), model(TOKENS[:, :3]))


@pytest.mark.parametrize("form", ["as saved", "strict", "decomposed", "unwrapped"])
def test_int4_is_stored_packed_once_and_without_zeros(form, tmp_path):
    model = tied_model("int4")
    expected = model(TOKENS)
    if form == "unwrapped":
        unwrap_tensor_subclass(model)
    program = torch.export.export(model, (TOKENS,), strict=form == "strict")
    loaded = load(program.run_decompositions() if form == "decomposed" else program, tmp_path)
    assert_agrees(loaded(TOKENS.numpy()), expected)
    assert stored_weights(loaded, tmp_path) == [("float32", 256), ("float32", 256, 4), ("uint8", 256, 64)]


@pytest.mark.parametrize("config", ["int8", "int2 rows", "dynamic int8", "dynamic int4", "float8"])
def test_decomposed_exports_compile_whole(config, tmp_path):
    model = tied_model(config, torch.bfloat16)
    expected = model(TOKENS)
    loaded = load(torch.export.export(model, (TOKENS,)).run_decompositions(), tmp_path)
    assert_agrees(loaded(TOKENS.numpy()), expected)


@pytest.mark.parametrize("config", ["int4 asymmetric", "dynamic int8", "dynamic int4"])
def test_libtorch_can_run_what_is_forced_there(config, tmp_path):
    model = tied_model(config)
    loaded = load(torch.export.export(model, (TOKENS,)), tmp_path, fallback_modules=["0", "1"])
    assert "torchao::dequantize_affine" in fallbacks([loaded.report()])
    assert_agrees(loaded(TOKENS.numpy()), model(TOKENS))


def test_libtorch_can_unpack(tmp_path):
    model = tied_model("int4")
    loaded = load(torch.export.export(model, (TOKENS,)), tmp_path, fallback_ops=["ferrule::unpack_int4"])
    assert "ferrule::unpack_int4" in fallbacks([loaded.report()])
    assert_agrees(loaded(TOKENS.numpy()), model(TOKENS))


def test_an_index_outside_a_quantised_table_is_an_error(tmp_path):
    loaded = load(torch.export.export(tied_model("int4"), (TOKENS,)), tmp_path)
    with pytest.raises(Exception, match="out of range"):
        loaded(TOKENS.numpy() + 1)


@pytest.mark.parametrize("config", ["int8", "int4 asymmetric", "dynamic int8", "dynamic int4"])
def test_live_modules_compile_and_save(config, tmp_path):
    model = tied_model(config)
    compiled = ferrule.torch.compile(torch.export.export(model, (TOKENS,)), require_full_compilation=True)
    assert_agrees(compiled(TOKENS), model(TOKENS))
    compiled.save(tmp_path / "model.ferrule")
    loaded = ferrule.load(tmp_path / "model.ferrule")
    assert not loaded.needs_libtorch
    assert_agrees(loaded(TOKENS.numpy()), model(TOKENS))
    model[1].weight.scale.mul_(2)
    assert_agrees(compiled(TOKENS), model(TOKENS))

    compiled, reports = through_dynamo(model)
    assert_agrees(compiled(TOKENS), model(TOKENS))
    assert fallbacks(reports()) == []
    assert_ran_compiled(reports())


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def rewritten(archive, suffix, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return result.getvalue()


def test_other_pickles_are_refused_by_name_and_never_run(tmp_path):
    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(tied_model("int8"), (TOKENS,)), path)
    archive = path.read_bytes()
    changes = {
        r"0\.weight is pickled.*torchao\.quantization\.Int4Tensor": lambda p: p.replace(b"Int8T", b"Int4T"),
        r'made by "_?io\.open"': lambda _: pickle.dumps(RunsCode(tmp_path / "marker")),
        "ends early": lambda p: p[:100],
    }
    for message, change in changes.items():
        path.write_bytes(rewritten(archive, "weight_0", lambda w, f=change: rewritten(w, "data.pkl", f)))
        with pytest.raises(Exception, match=message):
            ferrule.load(path)
    assert not (tmp_path / "marker").exists()


def test_equal_buffers_are_merged_only_if_nothing_writes_them(tmp_path):
    class Counters(nn.Module):
        def __init__(self):
            super().__init__()
            for name in "abcd":
                self.register_buffer(name, torch.zeros(50_000))

        def forward(self, x):
            self.a.add_(x)
            self.b.add_(2 * x)
            return self.a + 10 * self.b + 100 * self.c + 1000 * self.d

    loaded = load(torch.export.export(Counters(), (torch.ones(()),)), tmp_path)
    loaded.save(tmp_path / "model.ferrule")
    assert (tmp_path / "model.ferrule").stat().st_size < 20_000
    for model in (loaded, ferrule.load(tmp_path / "model.ferrule")):
        assert [set(model(np.ones((), np.float32)).tolist()) for _ in range(2)] == [{21}, {42}]


def pt2e(model, x, is_dynamic=False):
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic))
    prepared = quantize_pt2e.prepare_pt2e(torch.export.export(copy.deepcopy(model), (x,)).module(), quantizer)
    prepared(x)
    return quantize_pt2e.convert_pt2e(prepared)


@pytest.mark.parametrize("form", ["static", "dynamic", "decomposed", "convolution"])
@torch.no_grad()
def test_pt2e_models_compile_whole(form, tmp_path):
    torch.manual_seed(0)
    layer, x = nn.Linear(48, 24), torch.randn(2, 5, 48) + 0.5
    if form == "convolution":
        layer, x = nn.Conv2d(4, 8, 3, padding=1), torch.randn(2, 4, 6, 6)
    model = pt2e(nn.Sequential(layer).eval(), x, is_dynamic=form == "dynamic")
    program = torch.export.export(model, (x,))
    if form == "decomposed":
        program = program.run_decompositions()
    loaded = load(program, tmp_path)
    assert_agrees(loaded(x.numpy()), model(x))
    assert_agrees(ferrule.torch.compile(program, require_full_compilation=True)(x), model(x))
    if form != "convolution":
        forced = load(program, tmp_path, fallback_ops=["ferrule::integer_linear"])
        assert "ferrule::integer_linear" in fallbacks([forced.report()])
        assert_agrees(forced(x.numpy()), model(x))


def every_operator(x):
    """Each pair is what is quantised, and what that gives back."""
    i8, u8, f32, bf16 = torch.int8, torch.uint8, torch.float32, torch.bfloat16
    results = []

    def there_and_back(kind, parameters, *more, **keywords):
        name, _, overload = kind.partition(".")
        there, back = (
            getattr(getattr(decomposed, f"{verb}_per_{name}"), overload or "default")
            for verb in ("quantize", "dequantize")
        )
        integers = there(x, *parameters)
        results.extend([integers, back(integers, *parameters, *more, **keywords)])

    there_and_back("tensor", (0.03, 7, 0, 255, u8))
    there_and_back("tensor", (0.001, 0, -30000, 30000, torch.int16), out_dtype=bf16)
    for choose, bounds in [
        (decomposed.choose_qparams, (-128, 127)),
        (decomposed.choose_qparams_symmetric, (0, 255)),
    ]:
        dtype = i8 if bounds[0] else u8
        chosen = choose.tensor(x, *bounds, 1e-6, dtype)
        results.extend(chosen)
        there_and_back("tensor.tensor", (*chosen, *bounds, dtype))
    scales, offsets = x.abs().amax(0) / 100, (x[0] * 3).long()
    there_and_back("channel", (scales, offsets, 1, -128, 127, i8))
    there_and_back("channel", (scales.double(), offsets, 1, -100, 100, i8), out_dtype=bf16)
    for choose in (decomposed.choose_qparams_per_token, decomposed.choose_qparams_per_token_asymmetric):
        chosen = choose(x, i8)
        results.extend(chosen)
        there_and_back("token", (*chosen, -128, 127, i8), f32)
    groups = x.view(6, 2, 8).abs().amax(2) / 7
    there_and_back("channel_group", (groups, (groups * 4).round(), -8, 7, i8, 8), f32)
    for mapping in (ASYMMETRIC, NO_CLIPPING, ao.MappingType.SYMMETRIC):
        for values, block in [(x, (2, 4)), (x.to(bf16), (6, 1))]:
            chosen = ao.choose_qparams_affine(values, mapping, block, i8, -64, 63)
            integers = ao.quantize_affine(values, block, *chosen, i8, -64, 63)
            results += [
                *chosen,
                integers,
                ao.dequantize_affine(integers, block, *chosen, i8, output_dtype=values.dtype),
            ]
    results.append(torch._int_mm(results[0], integers.t()))
    return results


@pytest.mark.parametrize("is_forced", [False, True])
def test_quantising_operators_give_eagers_bits(is_forced, tmp_path):
    x = torch.randn(6, 16, generator=torch.Generator().manual_seed(0))
    program = torch.export.export(Function(every_operator), (x,))
    loaded = load(program, tmp_path, **{"min_block_size": 10_000} if is_forced else {})
    assert loaded.needs_libtorch == is_forced
    for position, (found, expected) in enumerate(zip(loaded(x.numpy()), every_operator(x), strict=True)):
        assert str(expected.dtype) == f"torch.{found.dtype}", position
        np.testing.assert_array_equal(found.astype(np.float64), expected.double(), str(position), strict=True)


def test_a_product_with_int8_weights_and_scales(tmp_path):
    torch.manual_seed(0)
    arguments = torch.randn(3, 64), torch.randint(-128, 128, (8, 64), dtype=torch.int8), torch.rand(8)
    loaded = load(torch.export.export(Function(torch._weight_int8pack_mm), arguments), tmp_path)
    assert_agrees(loaded(*(x.numpy() for x in arguments)), torch._weight_int8pack_mm(*arguments))


@pytest.mark.parametrize("name", ["embedding_byte", "embedding_4bit"])
def test_executorch_embeddings(name, tmp_path):
    """ExecuTorch defines these operators, so the test does."""

    def reference(weight, scales, zero_points, _low, _high, indices):
        if name == "embedding_4bit":
            weight = torch.stack([weight // 16, weight % 16], -1).flatten(1).int() - 8
        groups = weight.view(len(weight), scales.shape[1], -1)
        return ((groups - zero_points[..., None]) * scales[..., None]).flatten(1)[indices]

    torch.manual_seed(0)
    table = torch.randint(0, 256, (256, 8), dtype=torch.uint8), torch.rand(256, 2), torch.rand(256, 2)
    with torch.library._scoped_library("quantized_decomposed", "FRAGMENT") as library:
        library.define(
            f"{name}(Tensor weight, Tensor weight_scales, Tensor? weight_zero_points, int weight_quant_min, "
            "int weight_quant_max, Tensor indices) -> Tensor"
        )
        library.impl(name, reference, "CompositeExplicitAutograd")
        module = Function(lambda indices: getattr(decomposed, name)(*table, -8, 7, indices))
        loaded = load(torch.export.export(module, (TOKENS,)), tmp_path)
    np.testing.assert_array_equal(loaded(TOKENS.numpy()), reference(*table, -8, 7, TOKENS))
