"""JAX's contract in docs/numerics.md, where it asks more than XLA does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reference import assert_matches_cpu, run_on

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def test_a_barrier_rounds_a_product():
    a, b = normal(64, 64), normal(64, 64)
    np.testing.assert_array_equal(jax.jit(lambda a, b: lax.optimization_barrier(a * b) + a)(a, b), a * b + a)
    ordered = np.zeros_like(a)
    for k in range(64):
        ordered += a[:, k, None] * b[k]
    np.testing.assert_array_equal(
        jax.jit(lambda a, b: lax.dot(a, b, reduction_order="linear"))(a, b), ordered
    )


CANCELLING = {
    "two terms": lambda a, b, x: a * x + b * x,
    "a difference": lambda a, b, x: a * x - (-b) * x,
    "a term between": lambda a, b, x: a * x + (a + b) + b * x,
    "moved": lambda a, b, x: a * x + (b[::-1] * x[::-1])[::-1],
    "chosen": lambda a, b, x: a * x + jnp.where(x > 0, b * x, 0),
    "a sum": lambda a, b, x: (jnp.stack([a, b], 1) * x[:, None]).sum(1),
    "a loop": lambda a, b, x: lax.scan(lambda total, c: (total + c * x, None), 0 * x, jnp.stack([a, b]))[0],
    "a branch": lambda a, b, x: lax.cond(x[0] > 0, lambda p: p + b * x, jnp.sin, a * x),
    "from a branch": lambda a, b, x: a * x + lax.cond(x[0] > 0, lambda: b * x, lambda: x),
    "from a loop": lambda a, b, x: a * x + lax.map(lambda pair: pair[0] * pair[1], (b, x)),
    "scattered": lambda a, b, x: a * x + jnp.zeros(1000).at[jnp.argsort(abs(a) * 0)].set(b * x),
    "the largest": lambda a, b, x: (jnp.stack([a] * 20, 1) * x[:, None]).max(1) + b * x,
}


@pytest.mark.parametrize("name", CANCELLING)
def test_opposite_products_cancel(name):
    a, x = random.uniform(1e9, 2e9, (2, 1000)).astype(np.float32)
    assert not np.any(jax.jit(CANCELLING[name])(a, -a, x))


@pytest.mark.parametrize("divisor", [3, 41, 0.1, 8, 1e38])
def test_division_by_a_constant_is_correctly_rounded(divisor):
    x = normal(1000) * 1e6 + 1e7
    np.testing.assert_array_equal(jax.jit(lambda x: x / divisor)(x), x / np.float32(divisor))


VALUES = {
    "product": lambda w, x, i: w @ x,
    "sum": lambda w, x, i: (w[:, :15] * x[:15]).sum(1),
    "multiply-add": lambda w, x, i: w[:, 0] * x[0] + w[:, 1],
    "function of the counter": lambda w, x, i: jnp.sin(jnp.full(8, 0.37) * i),
}


@pytest.mark.parametrize("members", [None, 300])
@pytest.mark.parametrize("name", VALUES)
def test_a_scan_sees_one_rounding_of_a_value(name, members):
    def drawdowns(w, xs, low):
        def step(peak, inputs):
            value = VALUES[name](w, *inputs)
            peak = jnp.maximum(peak, value)
            return peak, (value, peak, jnp.sqrt(peak - value))

        return lax.scan(step, jnp.full(8, low), (xs, jnp.arange(200)))[1]

    function = jax.vmap(drawdowns, (None, None, 0)) if members else drawdowns
    low = np.full(members or (), -np.inf, np.float32)
    values, peaks, roots = map(np.asarray, jax.jit(function)(normal(8, 32), normal(200, 32), low))
    np.testing.assert_array_equal(peaks, np.maximum.accumulate(values, -2))
    np.testing.assert_array_equal(roots, np.sqrt(peaks - values))


@pytest.mark.parametrize("derivative", ["grad", "jvp"])
@pytest.mark.parametrize("window", [2, 3, 8])
@pytest.mark.parametrize("layout", ["NHWC", "NWHC", "NCWH"])
def test_pooling_picks_the_same_tie_in_any_layout(layout, window, derivative):
    x, w = (random.integers(0, 2, shape).astype(np.float32) for shape in [(2, 16, 16, 8), (1, 1, 8, 8)])
    sizes = [window if axis in "HW" else 1 for axis in layout]

    def pooled(x):
        y = lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", layout))
        return lax.reduce_window(y, -np.inf, lax.max, sizes, sizes, "SAME")

    tangent = np.arange(x.size, dtype=np.float32).reshape(x.shape)
    functions = {
        "grad": jax.grad(lambda x: pooled(x).sum()),
        "jvp": lambda x: jax.jvp(pooled, (x,), (tangent,))[1],
    }
    assert_matches_cpu(functions[derivative], x, rtol=0, atol=0)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("mask", ["later rows", "one weight"])
def test_masked_taps_leak_nothing(mask, is_constant):
    x, w = normal(1, 32, 32, 32), normal(32, 32, 3, 3)
    # One pixel of one feature changes. Result (0, 16, 16) would see it through the tap (2, 1).
    changed = x.copy()
    changed[0, 5, 17, 16] = 1e6
    w[(slice(None), slice(None), 2) if mask == "later rows" else (0, 5, 2, 1)] = 0
    layer = jax.jit(lambda x, given: lax.conv(x, w if is_constant else given, (1, 1), "SAME"))
    assert layer(x, w)[0, 0, 16, 16] == layer(changed, w)[0, 0, 16, 16]


@pytest.mark.parametrize(
    "pick",
    [
        lambda h, m: h[m.sum() - 1],
        lambda h, m: jnp.roll(h, -m.argmin(), 0),
        lambda h, m: h[h[0].argmax()] * m,
    ],
)
def test_a_reduction_may_choose_the_row(pick):
    assert_matches_cpu(jax.vmap(pick), normal(32, 128, 128), np.tri(32, 128, dtype=np.int32), rtol=0, atol=0)


def test_denormals_are_flushed_by_default():
    x = np.full(100, 1e-40, np.float32)
    assert not run_on("ferrule", jax.jit(lambda x: x * 3), x).any()


@pytest.mark.skipif("jax_cpu_flush_subnormals" not in jax.config.values, reason="this JAX has no such option")
def test_denormals_are_kept_on_request():
    x = np.full(100_000, 1e-40, np.float32)
    jax.config.update("jax_cpu_flush_subnormals", False)
    try:
        tripled, logarithm = jax.jit(lambda x: (x * 3, jnp.log(x)))(x)
    finally:
        jax.config.update("jax_cpu_flush_subnormals", True)
    np.testing.assert_array_equal(tripled, x * 3)
    np.testing.assert_allclose(logarithm, np.log(x), rtol=1e-6)


LONG_SUMS = {
    "many results": (lambda a, x: jnp.maximum(a[:, None], x).sum(1), 1100, (300_000,)),
    "an odd length": (lambda a, x: jnp.maximum(a[:, None], x).sum(1), 1100, (65_521,)),
    "few results": (lambda a, x: jnp.maximum(a[:, None], x).sum(1), 16, (65_000,)),
    "down columns": (lambda a, x: jnp.maximum(a, x[:, None]).sum(0), 1100, (100_003,)),
    "several axes": (lambda a, x: jnp.maximum(a[:, None, None], x.T).sum((1, 2)), 1100, (37, 5003)),
    "complex": (lambda a, x: (jnp.maximum(a[:, None], x) * (1 + 1j)).sum(1).real, 1100, (100_000,)),
    "beside an argmax": (
        lambda a, x: (y := jnp.maximum(a[:, None], x)).sum(1) + (y.argmax(1) != x.argmax()),
        1100,
        (100_003,),
    ),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_keeps_its_digits(name):
    function, results, shape = LONG_SUMS[name]
    x = np.full(shape, 0.1, np.float32)
    # Each of these would show if it were dropped or taken twice.
    x.flat[[0, x.size // 2, -1]] = 7, 9, 11
    np.testing.assert_allclose(
        jax.jit(function)(np.zeros(results, np.float32), x), x.sum(dtype=np.float64), rtol=2e-5
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((200_003, 16), 0), ((3, 1_000_003), 1), ((2, 9001, 5), 1)])
def test_a_long_cumulative_sum_keeps_its_digits(shape, axis, reverse):
    x = np.full(shape, 0.1, np.float32)
    x.flat[[0, x.size // 2, -1]] = 7, 9, 11
    turn = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
    expected = turn(turn(x).cumsum(axis, np.float64))
    np.testing.assert_allclose(lax.cumsum(x, axis, reverse), expected, rtol=2e-5)
