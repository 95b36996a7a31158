"""`ferrule.load`: how Python's values reach a model and come back."""

import gc
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ferrule


def load_text(folder, element, shape, op="stablehlo.add %x, %x"):
    kind = f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"
    body = f"%y = {op} : {kind}\n return %y : {kind}"
    (folder / "model.mlir").write_text(f"func.func @main(%x: {kind}) -> {kind} {{\n{body}\n}}")
    return ferrule.load(folder / "model.mlir")


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    import torch
    from torch import Tensor

    class Module(torch.nn.Module):
        def forward(self, x: Tensor, scale: float = 2.0, bias: Tensor | None = None) -> Tensor:
            return x * scale if bias is None else x * scale + bias

        @torch.jit.export
        def echo(
            self, names: list[str], table: dict[int, tuple[bool, float]], nothing: int | None
        ) -> tuple[list[str], dict[int, tuple[bool, float]], int | None]:
            return names, table, nothing

        @torch.jit.export
        def increment(self, x: Tensor) -> Tensor:
            return x.add_(1)

    path = tmp_path_factory.mktemp("script") / "module.pt"
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.script(Module()), path)
    return ferrule.load(path)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("i1", bool),
        ("ui64", np.uint64),
        ("f64", float),
        ("complex<f32>", np.complex64),
        ("bf16", ml_dtypes.bfloat16),
    ],
)
def test_arrays_keep_their_dtype_and_shape(tmp_path, element, dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    np.testing.assert_array_equal(load_text(tmp_path, element, shape)(x), np.asarray(x + x), strict=True)


def test_any_layout_is_taken(tmp_path):
    model = load_text(tmp_path, "f32", (2, 3))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(2, 3)
    for variant in (np.asfortranarray(x), x.astype(">f4"), x[::-1], np.broadcast_to(x[0], (2, 3)), unaligned):
        np.testing.assert_array_equal(model(variant), variant * 2)


def test_results_are_writable_and_outlive_the_model(tmp_path):
    model = load_text(tmp_path, "f32", (2,), "stablehlo.constant dense<[1.0, 2.0]>")
    model(np.zeros(2, np.float32))[:] = 0
    result = model(np.zeros(2, np.float32))
    del model
    gc.collect()
    assert result.tolist() == [1, 2]


def test_threads_share_a_model(tmp_path):
    model = load_text(tmp_path, "i64", ())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model, np.arange(200))) == list(range(0, 400, 2))


def test_a_jax_export_takes_pytrees_at_any_size_and_is_saved(tmp_path):
    import jax

    def function(inputs, *, scale):
        first, (second,) = inputs["parts"]
        return {"total": [(first + second).sum(0) * scale], "nothing": None}

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2"), np.float32)
    exported = jax.export.export(jax.jit(function), platforms=["cpu"])(
        {"parts": [rows, (rows,)]}, scale=np.float32(1)
    )
    (tmp_path / "function.jax").write_bytes(exported.serialize())
    ferrule.load(tmp_path / "function.jax").save(tmp_path / "function.ferrule")
    model = ferrule.load(str(tmp_path / "function.ferrule"))
    for size in (1, 5):
        ones = np.ones((size, 2), np.float32)
        result = model({"parts": [ones, (jax.numpy.asarray(ones),)]}, scale=np.float32(3))
        assert (result["total"][0].tolist(), result["nothing"]) == ([6 * size] * 2, None)
    scale = model.signature.parameters[1]
    assert (scale.name, scale.dtype, scale.shape, scale.is_keyword_only) == ("scale", "float32", (), True)


def test_methods_keywords_and_plain_values(script):
    x = np.float32([1, 2])
    assert script(x).tolist() == [2, 4]
    assert script(bias=x, x=x).tolist() == [3, 6]
    assert script(x, np.float64(3)).tolist() == [3, 6]
    for values in (([], {}, None), (["", "a\0é😀"], {2: (True, 0.5), -1: (False, 1e300)}, 2**63 - 1)):
        assert repr(script.methods["echo"](*values)) == repr(values)
    assert [p.name for p in script.signature.parameters if p.has_default] == ["scale", "bias"]
    assert script.report().segments


def test_an_argument_is_written_in_place_unless_it_is_read_only(script):
    x = np.float32([1, 2])
    result = script.methods["increment"](x)
    assert x.tolist() == result.tolist() == [2, 3]
    matrix = np.zeros((2, 2), np.float32)
    script.methods["increment"](matrix[:, 1])
    assert matrix.tolist() == [[0, 1], [0, 1]]
    x.flags.writeable = False
    assert (script.methods["increment"](x).tolist(), x.tolist()) == ([3, 4], [2, 3])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((["a", 1], {}, None), ValueError, "names[1]: expected str, got int"),
        (([], {3: (True, object())}, None), TypeError, "table[3][1]: expected an array"),
        (([], {}, 2**63), OverflowError, "nothing: 9223372036854775808 does not fit int64"),
        ((["\ud800"], {}, None), ValueError, "names[0]: a string holds a lone surrogate"),
        (([], {}, np.array(["a"])), TypeError, "nothing: a tensor cannot have the dtype <U1"),
    ],
)
def test_a_wrong_argument_is_named(script, arguments, error, message):
    with pytest.raises(error, match=re.escape(message)):
        script.methods["echo"](*arguments)


def test_bad_files_and_options(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ferrule.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="NUL"):
        ferrule.load("a\0b")
    with pytest.raises(ValueError, match="fallback_ops: expected a tuple, list or dict, got str"):
        ferrule.load(tmp_path / "absent", fallback_ops="aten::add")
