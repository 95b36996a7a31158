"""Single operations that programs lean on: sorts, scans, scatters, gathers, small solves and transforms."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, case, integers, normal


def positive_definite(seed: int, *shape: int) -> np.ndarray:
    a = normal(seed, *shape, shape[-1])
    return a @ a.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1], dtype=np.float32)


@case("primitives")
def long_argsort_f64() -> Case:
    return jnp.argsort, (normal(300, 100_000).astype(np.float64),)


@case("primitives")
def median_of_frames() -> Case:
    return lambda frames: jnp.median(frames, axis=0), (normal(301, 9, 200, 200),)


@case("primitives")
def top_experts_and_tokens() -> Case:
    def choose(gates: Array, logits: Array) -> tuple[Array, ...]:
        return *lax.top_k(gates, 2), *lax.top_k(logits, 50)

    return choose, (normal(302, 50_000, 8), normal(303, 32, 50_000))


@case("primitives")
def cumulative_sums() -> Case:
    def accumulate(x: Array) -> tuple[Array, ...]:
        return jnp.cumsum(x, 0), jnp.cumsum(x), lax.cummax(x, 1, reverse=True)

    return accumulate, (np.abs(normal(304, 700, 1000)),)


@case("primitives")
def histogram() -> Case:
    return lambda x: jnp.histogram(x, 100, (-4, 4))[0], (normal(305, 500_000),)


@case("primitives")
def interpolation() -> Case:
    return jnp.interp, (normal(306, 200_000), np.linspace(-3, 3, 1000, dtype=np.float32), normal(307, 1000))


@case("primitives")
def sparse_matrix_vector() -> Case:
    def multiply(values: Array, rows: Array, columns: Array, x: Array) -> Array:
        return jax.ops.segment_sum(values * x[columns], rows, len(x), indices_are_sorted=True)

    rows, columns = np.sort(integers(308, 50_000, 1_000_000)), integers(309, 50_000, 1_000_000)
    return multiply, (normal(310, 1_000_000), rows, columns, normal(311, 50_000))


@case("primitives")
def take() -> Case:
    return jnp.take, (normal(312, 100_000), integers(313, 100_000, 2_000_000))


@case("primitives")
def symmetrise() -> Case:
    return lambda x: x.T + x, (normal(314, 1500, 1500),)


@case("primitives")
def inverses_and_determinants_f64() -> Case:
    def invert(small: Array, larger: Array) -> tuple[Array, ...]:
        return jnp.linalg.inv(small), jnp.linalg.slogdet(larger)[1], jnp.linalg.cholesky(larger)

    matrices = positive_definite(315, 10_000, 3), positive_definite(316, 3000, 6)
    return invert, tuple(a.astype(np.float64) for a in matrices)


@case("primitives")
def cholesky_in_a_loop() -> Case:
    def iterate(a: Array, x: Array) -> Array:
        def step(_: Array, x: Array) -> Array:
            return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a + jnp.diag(x * x)), x) + 0.5

        return lax.fori_loop(0, 500, step, x)

    return iterate, (positive_definite(317, 30), normal(318, 30))


@case("primitives")
def sines_and_cosines() -> Case:
    def chain(x: Array) -> Array:
        for _ in range(10):
            x = jnp.sin(x) + 0.5 * jnp.cos(x)
        return x

    return chain, (normal(319, 200_000),)


@case("primitives")
def fourier_filter() -> Case:
    def smooth(image: Array, gain: Array) -> Array:
        return jnp.fft.irfft2(jnp.fft.rfft2(image) * gain)

    return smooth, (normal(320, 512, 512), normal(321, 512, 257))
