"""Products that read narrow weights as they lie, and attention that JAX writes out."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax

from reference import run_on


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def integers(dtype, *shape):
    limits = jnp.iinfo(dtype)
    return np.random.default_rng(sum(shape)).integers(limits.min, limits.max + 1, shape).astype(dtype)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Checks a function against XLA, and gives the text of its plan."""
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))

    def check(function, *arguments, tolerance=1e-5, reference=None):
        found, expected = jax.jit(function)(*arguments), run_on("cpu", reference or function, *arguments)
        assert found.dtype == jax.eval_shape(function, *arguments).dtype
        expected = np.asarray(expected, np.float64)
        scale = np.abs(np.nan_to_num(expected)).max()
        np.testing.assert_allclose(np.asarray(found, np.float64), expected, rtol=0, atol=tolerance * scale)
        return "".join(path.read_text() for path in tmp_path.glob("*/*-plan.txt"))

    return check


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("dtype", [jnp.int8, jnp.uint8, jnp.int4, jnp.uint4])
@pytest.mark.parametrize("form", ["rows", "columns", "left", "zero_points", "rounded"])
def test_grouped_weights_stay_narrow(calls, rows, dtype, form):
    def product(x, stored, scales, zero_points):
        q = lax.bitcast_convert_type(stored, dtype) if jnp.iinfo(dtype).bits == 4 else stored
        real = jnp.bfloat16 if form == "rounded" else jnp.float32
        if form == "columns":
            return x @ (q.reshape(8, 32, 192).astype(real) * scales.T[:, None]).reshape(256, 192)
        q = q.reshape(192, 8, 32).astype(real)
        if form == "zero_points":
            q -= zero_points[..., None].astype(real)
        weights = (q * scales[..., None].astype(real)).reshape(192, 256).astype(jnp.float32)
        return weights @ x.T if form == "left" else x @ weights.T

    is_packed = jnp.iinfo(dtype).bits == 4
    stored = integers(jnp.uint8, 192 * 128) if is_packed else integers(dtype, 192 * 256)
    given = noise(rows, 256), stored, noise(192, 8), integers(jnp.int8, 192, 8)
    # XLA leaves out the rounding to bfloat16.
    assert "narrow_matmul" in calls(product, *given, tolerance=1e-2 if form == "rounded" else 1e-5)


@pytest.mark.parametrize("rows", [4, 64])
@pytest.mark.parametrize("real", [jnp.float32, jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("form", ["added", "subtracted", "first", "centred"])
def test_weights_with_offsets_stay_narrow_and_keep_their_bits(tmp_path, monkeypatch, rows, real, form):
    def weights(q, scales, offsets):
        q = q.astype(real) - 8 if form == "centred" else q.astype(real)
        sums = (
            offsets + scales * q
            if form == "first"
            else q * scales - offsets
            if form == "subtracted"
            else q * scales + offsets
        )
        return sums.reshape(256, 64).astype(jnp.float32)

    given = (
        integers(jnp.uint8, 256, 2, 32),
        noise(256, 2, 1).astype(real),
        noise(2, 256, 1).swapaxes(0, 1).astype(real),
    )
    x = np.eye(rows, 64, 64 - rows, dtype=np.float32)
    expected = x @ np.asarray(jax.jit(weights)(*given)).T
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    np.testing.assert_array_equal(jax.jit(lambda x, *given: x @ weights(*given).T)(x, *given), expected)
    plan = "".join(path.read_text() for path in tmp_path.glob("*/*-plan.txt"))
    assert "call ferrule.narrow_matmul arg0 arg1 " in plan


@pytest.mark.parametrize("centre", [7.5, -100, 1000])
def test_a_difference_that_bf16_rounds_stays_rounded(centre):
    def weights(q, scales):
        return ((q.astype(jnp.bfloat16) - centre) * scales).astype(jnp.float32)

    given = integers(jnp.uint8, 256, 64), noise(256, 1).astype(jnp.bfloat16)
    found = jax.jit(lambda x, *given: x @ weights(*given).T)(np.eye(64, dtype=np.float32), *given)
    np.testing.assert_array_equal(found, jax.jit(weights)(*given).T)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_every_float8_weight_is_read_as_it_lies(calls, rows, dtype, is_scaled):
    def product(x, stored, scales):
        return x @ (stored.astype(jnp.float32) * scales if is_scaled else stored.astype(jnp.float32)).T

    stored = np.zeros((256, 128), np.uint8)
    stored[np.arange(256), np.arange(256) % 128] = np.arange(256)
    given = noise(rows, 128), stored.view(dtype), noise(256, 1)
    np.testing.assert_allclose(jax.jit(product)(*given), run_on("cpu", product, *given), rtol=1e-6)
    assert "narrow_matmul" in calls(product, given[0], noise(256, 128).astype(dtype), given[2])


@pytest.mark.parametrize("between", [jnp.bfloat16, jnp.float16, jnp.int32, jnp.int16, jnp.int8])
@pytest.mark.parametrize("zero_type", [np.float32, np.int16, np.uint8, np.int8])
def test_a_conversion_after_the_zero_point_still_rounds(between, zero_type):
    def weights(q, zero_points, scales):
        shifted = q.astype(np.float32) - zero_points.astype(np.float32)
        if jnp.issubdtype(between, jnp.integer):
            shifted = shifted.astype(np.int32)
        return shifted.astype(between).astype(np.float32) * scales

    zero_points = noise(64) if zero_type == np.float32 else integers(zero_type, 64)
    given = integers(np.int8, 64, 64), zero_points, noise(64)
    found = jax.jit(lambda x, *given: x @ weights(*given))(np.eye(64, dtype=np.float32), *given)
    np.testing.assert_array_equal(found, weights(*given))


@pytest.mark.parametrize("left", [jnp.int8, jnp.uint8])
@pytest.mark.parametrize("right", [jnp.int8, jnp.uint8])
@pytest.mark.parametrize("subscripts", ["bmk,bkn->bmn", "bkm,bnk->bnm", "bmk,bkn->mn"])
def test_products_of_bytes_are_exact(calls, left, right, subscripts):
    sizes = {"b": 3, "m": 37, "k": 203, "n": 70}
    first, second = ([sizes[name] for name in names] for names in subscripts.split("->")[0].split(","))

    def product(a, b):
        return jnp.einsum(subscripts, a.astype(jnp.int32), b.astype(jnp.int32))

    assert "narrow_matmul" in calls(product, integers(left, *first), integers(right, *second), tolerance=0)


def test_convolutions_of_bytes_are_exact(calls):
    def convolve(x, kernel):
        names = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, kernel, (2, 1), "SAME", dimension_numbers=names, preferred_element_type=jnp.int32
        )

    assert "narrow_matmul" in calls(
        convolve, integers(jnp.int8, 2, 13, 11, 24), integers(jnp.int8, 3, 3, 24, 40), tolerance=0
    )


def by_hand(q, k, v, adjust):
    return jax.nn.softmax(adjust(jnp.einsum("btnh,bsnh->bnts", q[:, :, :2], k) / 5), -1) @ v.transpose(
        0, 2, 1, 3
    )


def window(q, k):
    """The first of several queries sees no key."""
    distance = np.linspace(k.shape[1], 0, q.shape[1])[::-1, None] - np.arange(k.shape[1])
    return (distance > 0) & (distance < 90)


attention = jax.nn.dot_product_attention
ATTENTION = {
    "plain": attention,
    "causal": lambda q, k, v: attention(q, k, v, is_causal=True),
    "mask": lambda q, k, v: attention(q, k, v, mask=window(q, k)),
    "cache": lambda q, k, v: attention(q, k, v, mask=jnp.arange(k.shape[1])[None] < 300),
    "bias": lambda q, k, v: attention(q, k, v, bias=noise(1, 6, q.shape[1], k.shape[1])),
    "infinite": lambda q, k, v: by_hand(q, k, v, lambda s: jnp.where(window(q, k), s, -jnp.inf)),
    "negated": lambda q, k, v: by_hand(q, k, v, lambda s: jnp.where(~window(q, k), -1e9, s)),
    "mild": lambda q, k, v: by_hand(q, k, v, lambda s: jnp.where(window(q, k), s, -2)),
    "added": lambda q, k, v: by_hand(
        q, k, v, lambda s: s + np.where(window(q, k), 0, np.finfo(np.float32).min)
    ),
    "both": lambda q, k, v: attention(q, k, v, bias=noise(1, 6, q.shape[1], k.shape[1]), mask=window(q, k)),
    "slopes": lambda q, k, v: attention(q, k, v, bias=noise(1, 6, 1, k.shape[1]), is_causal=True),
    "capped": lambda q, k, v: by_hand(q, k, v, lambda s: jnp.tanh(s / 50) * 50),
    "tight": lambda q, k, v: by_hand(
        q, k, v, lambda s: jnp.where(window(q, k), 2 * jnp.tanh(s) + noise(k.shape[1]), -1e9)
    ),
    "single": lambda q, k, v: jax.nn.softmax(q[0, :, 0] @ k[0, :, 0].T) @ v[0, :, 1],
}


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize(("batch", "queries"), [(1, 1), (2, 3), (2, 130)])
def test_attention_is_found(calls, name, batch, queries):
    given = noise(batch, queries, 6, 32), noise(batch, 500, 2, 32), noise(batch, 500, 2, 32)[:, ::-1]
    assert "ferrule.attend" in calls(ATTENTION[name], *given)


def test_a_narrow_cache_is_read_as_it_is(calls):
    given = (noise(1, length, 4, 40).astype(jnp.bfloat16) for length in (1, 400, 400))
    assert "ferrule.attend" in (plan := calls(ATTENTION["cache"], *given, tolerance=1e-2))
    assert "f32[1,400" not in plan and "f32[1,4,400" not in plan


def widened(function):
    return lambda *given: function(*(x.astype(jnp.float32) for x in given))


def linen(q, k, v):
    slopes = jnp.asarray(noise(1, 2, 1, k.shape[1]), jnp.bfloat16).astype(q.dtype)
    return nn.dot_product_attention(q[:, :, :2], k, v, bias=slopes, mask=window(q, k)[::-1])


def softmax_in_f32(q, k, v):
    scores = jnp.tanh(jnp.einsum("btnh,bsnh->bnts", q[:, :, :2], k) / 32) * 8
    weights = jax.nn.softmax(jnp.where(window(q, k), scores.astype(jnp.float32), -1e9))
    return jnp.einsum("bnts,bsnh->btnh", weights.astype(v.dtype), v)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("function", [ATTENTION["both"], ATTENTION["capped"], linen, softmax_in_f32])
def test_attention_in_16_bits_rounds_only_its_result(calls, function, queries, dtype):
    given = [(noise(2, *shape, 64) / 2).astype(dtype) for shape in [(queries, 6), (300, 2), (300, 2)]]
    given[2] = given[2][:, ::-1]
    plan = calls(function, *given, tolerance=float(jnp.finfo(dtype).eps), reference=widened(function))
    assert "ferrule.attend" in plan
    assert not re.search(r"f32\[2,([\d,]+,300|300,)", plan), (
        "the keys, the scores or a broadcast bias are stored"
    )


def test_attention_whose_weights_are_needed_stays_apart(calls):
    def gradient(q, k):
        return jax.grad(lambda q: attention(q, k, k).sum())(q)

    assert "ferrule.attend" not in calls(gradient, noise(1, 70, 2, 32), noise(1, 80, 2, 32))


@pytest.mark.parametrize("rows", [1, 5, 32])
def test_a_loop_packs_its_unchanging_matrices_once(calls, rows):
    def gradient(weights, state):
        def loss(weights):
            return lax.scan(lambda x, _: (jnp.tanh(x @ weights / 30), x), state, length=9)[1].sum()

        return jax.grad(loss)(weights)

    plan = calls(gradient, noise(768, 768), noise(rows, 768), tolerance=1e-4)
    assert bool(re.search(rf"f32\[{rows},\d+,(8|16|64)\] custom_call", plan)) == (rows > 1)
