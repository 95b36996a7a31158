"""StableHLO's quantised types beside the specification's formulas, and constants of four bits."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

import ferrule

RANDOM = np.random.default_rng(0)


@dataclasses.dataclass
class Uniform:
    """Scales are powers of two in these tests, so that floats and integers give the same exact sums."""

    storage: str
    scales: object
    zero_points: object = 0
    axis: int | None = None
    bounds: tuple[int, int] | None = None

    def __str__(self):
        pairs = ",".join(f"{s:.9e}:{z}" for s, z in np.broadcast(self.scales, self.zero_points))
        bounds = "<{}:{}>".format(*self.bounds) if self.bounds else ""
        rest = f", {pairs}" if self.axis is None else f":{self.axis}, {{{pairs}}}"
        return f"!quant.uniform<{self.storage}{bounds}:f32{rest}>"

    def along(self, values, rank):
        return values if self.axis is None else np.reshape(values, (-1,) + (1,) * (rank - 1 - self.axis))

    def quantise(self, x):
        count = 2 ** int(self.storage[1:])
        least = 0 if self.storage[0] == "u" else -count // 2
        steps = x / self.along(self.scales, x.ndim) + self.along(self.zero_points, x.ndim)
        return np.round(np.clip(steps, *self.bounds or (least, least + count - 1))).astype(np.int64)

    def dequantise(self, q):
        return (q.astype(np.int64) - self.along(self.zero_points, q.ndim)) * self.along(self.scales, q.ndim)


@pytest.fixture(params=["text", "bytecode"])
def load(request, tmp_path):
    def read(text):
        data = text.encode()
        if request.param == "bytecode":
            data = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())
        (tmp_path / "model").write_bytes(data)
        return ferrule.load(tmp_path / "model")

    return read


def constant(values, bits, type_):
    shape = "x".join(map(str, values.shape))
    literal = f"dense<{values.tolist()}> : tensor<{shape}xi{bits}>"
    return f'"stablehlo.constant"() {{value = {literal}}} : () -> tensor<{shape}x{type_}>'


@pytest.mark.parametrize("rows", ["5", "?"])
@pytest.mark.parametrize(
    "weight",
    [Uniform("i8", 2.0 ** -RANDOM.integers(5, 9, 6), axis=1, bounds=(-127, 127)), Uniform("i4", 0.125)],
    ids=["int8", "int4"],
)
def test_quantised_products(load, weight, rows):
    given = Uniform("u8", 1 / 32, 100) if weight.storage == "i8" else Uniform("u4", 0.5, 6)
    result = Uniform("i8", 0.25, -3, bounds=(-20, 20))
    w, x = weight.quantise(RANDOM.normal(0, 0.5, (40, 6))), RANDOM.normal(0, 2, (5, 40)).astype(np.float32)
    model = load(f"""
      func.func @main(%x: tensor<{rows}x40xf32>) -> tensor<{rows}x6x{result}> {{
        %w = {constant(w, weight.storage[1:], weight)}
        %q = stablehlo.uniform_quantize %x : (tensor<{rows}x40xf32>) -> tensor<{rows}x40x{given}>
        %y = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0]
          : (tensor<{rows}x40x{given}>, tensor<40x6x{weight}>) -> tensor<{rows}x6x{result}>
        return %y : tensor<{rows}x6x{result}>
      }}""")
    expected = result.quantise(given.dequantise(given.quantise(x)) @ weight.dequantise(w))
    np.testing.assert_array_equal(model(x), expected.astype(np.int8), strict=True)


def test_hybrid_products_and_convolutions(load):
    matrix = Uniform("i8", 2.0 ** -np.arange(4), axis=1)
    kernel = Uniform("u8", 2.0 ** -np.arange(3), np.array([128, 0, 255]), axis=0)
    w, k = RANDOM.integers(-128, 128, (6, 4)), RANDOM.integers(0, 256, (3, 2, 2))
    x = RANDOM.integers(-9, 9, (1, 2, 7)).astype(np.float32)
    model = load(f"""
      func.func @main(%x: tensor<1x2x7xf32>) -> tensor<1x3x4xf32> {{
        %k = {constant(k.astype(np.uint8).view(np.int8), 8, kernel)}
        %w = {constant(w, 8, matrix)}
        %c = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {{}}
          {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
          : (tensor<1x2x7xf32>, tensor<3x2x2x{kernel}>) -> tensor<1x3x6xf32>
        %y = stablehlo.dot_general %c, %w, contracting_dims = [2] x [0]
          : (tensor<1x3x6xf32>, tensor<6x4x{matrix}>) -> tensor<1x3x4xf32>
        return %y : tensor<1x3x4xf32>
      }}""")
    windows = np.lib.stride_tricks.sliding_window_view(x, 2, axis=2)
    expected = np.einsum("bipk,oik,pn->bon", windows, kernel.dequantise(k), matrix.dequantise(w))
    np.testing.assert_allclose(model(x), expected, rtol=1e-6)


def test_other_ops_dequantise_compute_and_quantise(load):
    a, b, wide = Uniform("i8", 0.5, 100), Uniform("i8", 0.25, -7), Uniform("i32", 0.25)
    x, y = RANDOM.integers(-128, 128, (2, 3, 4), np.int8)
    model = load(f"""
      func.func @main(%x: tensor<3x4x{a}>, %y: tensor<3x4x{b}>)
          -> (tensor<4x3x{b}>, tensor<3x4xi1>, tensor<3x{wide}>) {{
        %sum = stablehlo.add %x, %y : (tensor<3x4x{a}>, tensor<3x4x{b}>) -> tensor<3x4x{b}>
        %turned = stablehlo.transpose %sum, dims = [1, 0] : (tensor<3x4x{b}>) -> tensor<4x3x{b}>
        %less = stablehlo.compare LT, %x, %y : (tensor<3x4x{a}>, tensor<3x4x{b}>) -> tensor<3x4xi1>
        %zero = "stablehlo.constant"() {{value = dense<-7> : tensor<i8>}} : () -> tensor<{b}>
        %total = "stablehlo.reduce"(%y, %zero) ({{
          ^bb0(%p: tensor<{wide}>, %q: tensor<{wide}>):
            %r = stablehlo.add %p, %q : tensor<{wide}>
            stablehlo.return %r : tensor<{wide}>
        }}) {{dimensions = array<i64: 1>}} : (tensor<3x4x{b}>, tensor<{b}>) -> tensor<3x{wide}>
        return %turned, %less, %total : tensor<4x3x{b}>, tensor<3x4xi1>, tensor<3x{wide}>
      }}""")
    turned, less, total = model(x, y)
    np.testing.assert_array_equal(turned, b.quantise(a.dequantise(x) + b.dequantise(y)).T)
    np.testing.assert_array_equal(less, a.dequantise(x) < b.dequantise(y))
    np.testing.assert_array_equal(total, wide.quantise(b.dequantise(y).sum(1)))


@pytest.mark.parametrize(
    ("type_", "message"),
    [
        ("i8:f32, -1.0", "has the scale -1"),
        ("i8:f32, 1.0:128", "cannot store its zero point 128"),
        ("i8:f32:0, {1.0, 2.0, 3.0}", "3 scales, which do not fit axis 0"),
        ("i8<5:5>:f32, 1.0", "no range"),
    ],
)
def test_impossible_types_are_refused(type_, message, tmp_path):
    (tmp_path / "model").write_text(f"func.func @main(%x: tensor<2x!quant.uniform<{type_}>>) {{ return }}")
    with pytest.raises(Exception, match=message):
        ferrule.load(tmp_path / "model")


@pytest.mark.parametrize(("dtype", "shape"), [(jnp.int4, (256, 512)), (jnp.uint4, (256, 511))])
def test_constants_of_four_bits_are_stored_packed(dtype, shape, tmp_path):
    values = RANDOM.integers(jnp.iinfo(dtype).min, jnp.iinfo(dtype).max + 1, shape)
    weight, x = values.astype(dtype), RANDOM.integers(-9, 9, (2, shape[0])).astype(np.float32)
    exported = jax.export.export(
        jax.jit(lambda x: x @ jax.lax.convert_element_type(jnp.asarray(weight), x.dtype))
    )
    (tmp_path / "model").write_bytes(exported(x).serialize())
    ferrule.load(tmp_path / "model").save(tmp_path / "model.ferrule")
    assert (tmp_path / "model.ferrule").stat().st_size < 0.55 * values.size
    np.testing.assert_array_equal(ferrule.load(tmp_path / "model.ferrule")(x), x @ values)
