"""Products, convolutions, sorts and transforms as JAX writes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reference import assert_matches_cpu, run_on


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


def awkward(dtype, *shape):
    values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5, -2.5, 7], dtype)
    return np.random.default_rng(0).choice(values, shape)


def with_gradients(function):
    def run(*args):
        result, pull_back = jax.vjp(function, *args)
        return result, pull_back(jnp.sign(result))

    return run


@pytest.mark.parametrize(
    ("subscripts", "lhs", "rhs"),
    [
        ("mk,kn->nm", (50, 70), (70, 30)),
        ("bthd,bshd->bhts", (2, 24, 3, 16), (2, 40, 3, 16)),
        ("bhts,bshd->bthd", (2, 3, 24, 40), (2, 40, 3, 16)),
        ("k,kn->n", (700,), (700, 801)),
        ("bkm,bk->mb", (2, 700, 801), (2, 700)),
        ("ikj,jlk->li", (20, 5, 6), (6, 30, 5)),
    ],
)
def test_einsum(subscripts, lhs, rhs):
    function = with_gradients(lambda a, b: jnp.einsum(subscripts, a, b))
    assert_matches_cpu(function, whole_numbers(*lhs), whole_numbers(*rhs), rtol=0, atol=0)


@pytest.mark.parametrize(("subscripts", "columns"), [("ki,kj->ij", 70), ("ki,kj->ji", 70), ("ki,kj->ij", 3)])
def test_products_add_to_a_carried_total(subscripts, columns):
    def add_up(total, xs, ys):
        return lax.scan(lambda total, pair: (total + jnp.einsum(subscripts, *pair), None), total, (xs, ys))[0]

    xs, ys = whole_numbers(9, 500, 40), whole_numbers(9, 500, columns)
    assert_matches_cpu(add_up, np.einsum(subscripts, xs[1], ys[2]), xs, ys, rtol=0, atol=0)


def hidden_layer(x, up, down):
    hidden = jax.nn.relu(x @ up + up[0])
    peak = hidden.max(1)
    return peak.sum(), (hidden - peak[:, None]) @ down


def heads(q, k, v):
    scores = jnp.where(np.tri(256, dtype=bool), jnp.einsum("hqd,hkd->hqk", q, k), -jnp.inf)
    return jax.nn.softmax(scores / 16) @ v


def one_long_head(q, k, v):
    return jax.nn.dot_product_attention(q / 8, k, v, is_causal=True)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (hidden_layer, [(4099, 12), (12, 512), (512, 10)]),
        (heads, [(35, 256, 12)] * 3),
        (one_long_head, [(1, 1500, 1, 16)] * 3),
    ],
)
def test_arrays_between_products_never_exist_whole(function, shapes):
    arguments = [np.roll(whole_numbers(*shape), i) for i, shape in enumerate(shapes)]
    assert_matches_cpu(function, *arguments, atol=1e-5)
    placed = jax.device_put(arguments, jax.devices("ferrule")[0])
    assert jax.jit(function).lower(*placed).compile().memory_analysis().temp_size_in_bytes < 4 << 20


def test_one_chain_of_products_feeds_another():
    def run(q, k, a, up, down):
        attended = jax.nn.softmax(q @ k.T / 256) @ k
        return jnp.tanh((a @ up + attended) / 64) @ down / 256

    shapes = [(8192, 256), (1024, 256), (8192, 16), (16, 256), (256, 16)]
    assert_matches_cpu(run, *(whole_numbers(*shape) for shape in shapes), atol=1e-4)


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"window_strides": (2, 3)},
        {"rhs_dilation": (2, 1), "padding": ((-1, 3), (0, -2))},
        {"lhs_dilation": (2, 2), "padding": ((2, 1), (1, 2))},
        {"feature_group_count": 2, "window_strides": (2, 2)},
        {"feature_group_count": 16},
    ],
    ids=str,
)
def test_convolution(layout, settings):
    def convolve(x, w):
        defaults = {"window_strides": (1, 1), "padding": "SAME"}
        return lax.conv_general_dilated(x, w, dimension_numbers=layout, **(defaults | settings))

    sizes = {"N": 3, "C": 16, "O": 32, "I": 16 // settings.get("feature_group_count", 1)}
    x = whole_numbers(*(sizes.get(axis, 13) for axis in layout[0]))
    w = whole_numbers(*(sizes.get(axis, 3) for axis in layout[1]))
    assert_matches_cpu(with_gradients(convolve), x, w, rtol=0, atol=0)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, jnp.bfloat16])
def test_order_of_ties_zeros_and_nans(dtype):
    def orders(x):
        signs = jnp.signbit(jnp.sort(x))
        return signs, jnp.argsort(x, axis=0), jnp.argsort(x, descending=True), lax.top_k(x, 9)[1]

    assert_matches_cpu(orders, awkward(dtype, 5, 200))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [3, 19, 100])
def test_many_short_rows(dtype, length):
    def orders(x):
        return jnp.sort(x), jnp.signbit(jnp.sort(x)), jnp.argsort(x), lax.top_k(x, 2)[1]

    assert_matches_cpu(orders, awkward(dtype, 21, length))


def test_sorts_by_several_keys():
    def sorts(a, b, c):
        return jnp.lexsort((a, b > 0, c.astype(np.int8))), jnp.sort(lax.complex(b, a))

    args = awkward(np.float32, 300), whole_numbers(300), whole_numbers(301)[1:]
    assert_matches_cpu(sorts, *args)
    with jax.default_device(jax.devices("ferrule")[0]):
        assert "while" not in jax.jit(sorts).lower(*args).compile().as_text()


def test_approximate_top_k_is_exact():
    x = np.random.default_rng(1).permutation(900).reshape(300, 3).astype(np.float32)
    values, indices = run_on("ferrule", lambda x: lax.approx_min_k(x, 5, reduction_dimension=0), x)
    np.testing.assert_array_equal(values, np.sort(x, axis=0)[:5])
    np.testing.assert_array_equal(indices, np.argsort(x, axis=0)[:5])


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "shape",
    [
        (100_003,),
        (1 << 16,),
        (3, 98_415),
        (2, 131_074),
        (40_001, 3),
        (2, 32_768, 2),
        (45, 62),
        (6, 19, 9),
        (20, 512),
        (37, 200),
        (67, 142),
        (61, 13 * 17),
        (13 * 64,),
    ],
)
def test_fft(shape):
    def transforms(x):
        return jnp.fft.fftn(x), jnp.fft.ifftn(x), jnp.fft.rfftn(x), jnp.fft.irfftn(x * (1 + 2j))

    assert_matches_cpu(transforms, whole_numbers(*shape).astype(np.float64), rtol=1e-11, atol=1e-10)
