"""Fusion, reductions and data movement on large arrays."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, case, integers, normal


@case("arrays")
def black_scholes() -> Case:
    def price(spot: Array, strike: Array, years: Array) -> Array:
        spread = 0.3 * jnp.sqrt(years)
        d1 = (jnp.log(spot / strike) + 0.065 * years) / spread
        cdf = jax.scipy.special.ndtr
        return spot * cdf(d1) - strike * jnp.exp(-0.02 * years) * cdf(d1 - spread)

    return price, tuple(np.abs(normal(s, 2_000_000)) + 0.5 for s in (16, 17, 18))


@case("arrays")
def norm_and_softmax() -> Case:
    return lambda x: jax.nn.softmax(jax.nn.standardize(x)), (normal(19, 4096, 1024),)


@case("arrays")
def n_body_forces() -> Case:
    def forces(position: Array) -> Array:
        apart = position[None] - position[:, None]
        return (apart * (jnp.sum(apart**2, -1, keepdims=True) + 0.01) ** -1.5).sum(1)

    return forces, (normal(20, 2048, 3),)


@case("arrays")
def heat_stencil() -> Case:
    def step(_: Array, u: Array) -> Array:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * (u[1:-1, 1:-1] + around))

    return lambda u: lax.fori_loop(0, 50, step, u), (normal(21, 512, 512),)


@case("arrays")
def random_normal() -> Case:
    return lambda seed: jax.random.normal(jax.random.key(seed), (2_000_000,)), (np.int32(1),)


@case("arrays")
def sort_and_scan() -> Case:
    def rank(x: Array) -> tuple[Array, ...]:
        return jnp.argsort(x), lax.top_k(x, 16)[0], jnp.cumsum(jnp.abs(x), axis=1)

    return rank, (normal(22, 64, 4096),)


@case("arrays")
def message_passing() -> Case:
    def gather_and_add(features: Array, sources: Array, targets: Array) -> Array:
        return jax.ops.segment_sum(jnp.tanh(features[sources] - features[targets]), targets, 20_000)

    edges = (integers(24, 20_000, 200_000), integers(25, 20_000, 200_000))
    return gather_and_add, (normal(23, 20_000, 32), *edges)


@case("arrays")
def batched_solve() -> Case:
    matrices = normal(26, 20_000, 4, 4, scale=0.3) + 3 * np.eye(4, dtype=np.float32)
    return jax.vmap(jnp.linalg.solve), (matrices, normal(27, 20_000, 4))
