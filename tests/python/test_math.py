"""The error bounds of docs/numerics.md, on compiled code."""

import math

import jax
import ml_dtypes
import numpy as np
import pytest
import scipy.special
from jax import lax

from reference import assert_matches_cpu

pytestmark = pytest.mark.usefixtures("x64")

# Each has its reference in long double, and its bound in ULP.
UNARY = {
    "exp": (np.exp, 1.5),
    "expm1": (np.expm1, 2.5),
    "log": (np.log, 2),
    "log1p": (np.log1p, 2),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5),
    "cbrt": (np.cbrt, 1),
    "sin": (np.sin, 2.5),
    "cos": (np.cos, 2.5),
    "tan": (np.tan, 4),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 2),
    "tanh": (np.tanh, 3),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), 3),
}
BINARY = {"pow": (np.power, 1.5), "atan2": (np.arctan2, 3), "rem": (np.fmod, 0)}
FLOATS = [np.float32, np.float64]


def samples(dtype, seed=0, count=20_001):
    """Special values, then ordinary ones mixed with all normal magnitudes."""
    info, random = np.finfo(dtype), np.random.default_rng(seed)
    special = np.array([0, info.tiny, 0.5, 1, 2, 3, info.max, np.inf, np.nan])
    wide = np.exp2(random.uniform(info.minexp, info.maxexp - 1, count)) * random.choice([-1, 1], count)
    ordinary = random.standard_normal(count) * random.choice([1, 10, 300], count)
    return np.concatenate([special, -special, np.where(random.random(count) < 0.2, wide, ordinary)]).astype(
        dtype
    )


def assert_within(bound, function, reference, *args):
    actual = np.asarray(jax.jit(function)(*args))
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        exact = reference(*(x.astype(np.longdouble) for x in args))
        ulps = np.ldexp(abs(actual - exact), info.nmant + 1 - np.frexp(exact)[1])
        flushed = (actual == 0) & (abs(exact) < np.longdouble(info.tiny) * 1.000001)
        good = (ulps <= bound) | (actual == exact.astype(actual.dtype)) | flushed
    good = np.where(np.isnan(exact), np.isnan(actual), good & (np.signbit(actual) == np.signbit(exact)))
    assert good.all(), f"{[x[~good][:3] for x in args]} give {actual[~good][:3]}, not {exact[~good][:3]}"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary_bound(name, dtype):
    reference, bound = UNARY[name]
    assert_within(bound, getattr(lax, name), reference, samples(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary_bound(name, dtype):
    reference, bound = BINARY[name]
    x, y = samples(dtype, 1), samples(dtype, 2)
    pairs = [
        np.concatenate([grid.ravel(), z]) for grid, z in zip(np.meshgrid(x[:18], y[:18]), (x, y), strict=True)
    ]
    assert_within(bound, getattr(lax, name), reference, *pairs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("exponent", [-2, -1.5, -0.5, 0.5, 1.5, 2.5, 3, 4])
def test_constant_exponent_bound(exponent, dtype):
    assert_within(
        6,
        lambda x: lax.pow(x, dtype(exponent)),
        lambda x: np.power(x, np.full_like(x, exponent)),
        samples(dtype),
    )


def test_erf_bound():
    assert_within(2, lax.erf, np.vectorize(math.erf), samples(np.float32))


@pytest.mark.parametrize(("name", "reference"), [("lgamma", "gammaln"), ("digamma", "digamma")])
def test_gamma_bounds(name, reference):
    x = samples(np.float32)
    assert_within(
        5, getattr(lax, name), lambda x: getattr(scipy.special, reference)(x.astype(float)), x[x > 0]
    )


@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.bfloat16])
def test_gamma_functions_of_any_sign_match_xla(dtype):
    x = np.concatenate([np.arange(-30, 30, 0.125), [-0.0, np.inf, -np.inf, np.nan, -1e30]]).astype(dtype)
    bound = 16 * float(ml_dtypes.finfo(dtype).eps)
    assert_matches_cpu(lambda x: (lax.lgamma(x), lax.digamma(x)), x, rtol=bound, atol=bound)


@pytest.mark.parametrize("name", [*UNARY, "lgamma", "digamma"])
def test_scalars_and_vectors_give_the_same_bits(name):
    x, function = samples(np.float32, count=200), getattr(lax, name)
    np.testing.assert_array_equal(jax.jit(lambda x: lax.map(function, x))(x), jax.jit(function)(x))


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz]
)
def test_narrow_floats_round_as_numpy_does(dtype):
    x = samples(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(lambda x: x.astype(dtype).astype(np.float32))(x), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_corners_match_xla(dtype):
    info = np.iinfo(dtype)
    edges = np.array([0, 1, 7, info.bits, info.max, info.min, max(-1, info.min)], dtype)
    ops = [lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    assert_matches_cpu(lambda x, y: [op(x, y) for op in ops], *np.meshgrid(edges, edges))
    assert_matches_cpu(
        lambda x, y: (x.astype(dtype), y.astype(dtype)), *(samples(t, count=500) for t in FLOATS)
    )
