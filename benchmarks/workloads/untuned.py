"""Programs that nothing was tuned on. One that guides a change to Ferrule moves to another group."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, case, normal


@case("untuned")
def sinkhorn_transport() -> Case:
    def cost(x: Array, y: Array) -> Array:
        distances = jnp.sum((x[:, None] - y[None]) ** 2, -1)

        def step(_: Array, potentials: Any) -> Any:
            f = -0.5 * jax.nn.logsumexp((potentials[1][None] - distances) / 0.5, 1, b=1 / len(y))
            return f, -0.5 * jax.nn.logsumexp((f[:, None] - distances) / 0.5, 0, b=1 / len(x))

        f, g = lax.fori_loop(0, 30, step, (jnp.zeros(len(x)), jnp.zeros(len(y))))
        return f.mean() + g.mean()

    return cost, (normal(901, 800, 3), normal(902, 600, 3) + 1)


@case("untuned")
def gaussian_mixture_em() -> Case:
    def fit(x: Array, means: Array) -> Any:
        def step(_: Array, model: Any) -> Any:
            weights, means, spreads = model
            densities = jax.vmap(jax.scipy.stats.multivariate_normal.logpdf, (None, 0, 0))(x, means, spreads)
            shares = jax.nn.softmax(densities + jnp.log(weights)[:, None], 0)
            counts = shares.sum(1)
            means = shares @ x / counts[:, None]
            apart = x[None] - means[:, None]
            spreads = jnp.einsum("kn,kni,knj->kij", shares, apart, apart) / counts[:, None, None]
            return counts / len(x), means, spreads + 1e-3 * jnp.eye(6)

        return lax.fori_loop(0, 10, step, (jnp.full(8, 1 / 8), means, jnp.tile(jnp.eye(6), (8, 1, 1))))

    centres = 3 * normal(903, 8, 6)
    return fit, (np.tile(centres, (2500, 1)) + normal(904, 20_000, 6), centres + 0.5)


@case("untuned")
def gaussian_process_gradient_f64() -> Case:
    def loss(scales: Array, x: Array, y: Array) -> Array:
        z = x * jnp.exp(-scales)
        kernel = jnp.exp(-0.5 * jnp.sum((z[:, None] - z[None]) ** 2, -1)) + 0.1 * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(kernel)
        return 0.5 * y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()

    arrays = (np.zeros(4), normal(905, 700, 4), normal(906, 700))
    return jax.value_and_grad(loss), tuple(array.astype(np.float64) for array in arrays)


@case("untuned")
def sphere_tracing() -> Case:
    def render(centres: Array) -> Array:
        def distance(point: Array) -> Array:
            return -jax.nn.logsumexp(-4 * (jnp.linalg.norm(point - centres, axis=1) - 0.6)) / 4

        def shade(pixel: Array) -> Array:
            ray = jnp.append(pixel, 1.5) / jnp.linalg.norm(jnp.append(pixel, 1.5))
            depth = lax.fori_loop(0, 24, lambda _, t: jnp.minimum(t + distance(t * ray), 12.0), 0.0)
            return jnp.exp(-0.2 * depth) * (1 - jax.grad(distance)(depth * ray) @ ray)

        side = jnp.linspace(-1, 1, 192)
        return jax.vmap(shade)(jnp.stack(jnp.meshgrid(side, side), -1).reshape(-1, 2))

    return render, (normal(907, 6, 3) + np.array([0, 0, 5], np.float32),)


@case("untuned")
def ctc_gradient() -> Case:
    def loss(logits: Array, labels: Array) -> Array:
        states = jnp.stack([jnp.zeros_like(labels), labels], -1).reshape(len(labels), -1)
        emitted = jnp.take_along_axis(jax.nn.log_softmax(logits), states[None], 2)
        may_skip = (states != 0) & (states != jnp.roll(states, 2, 1))

        def step(alpha: Array, frame: Array) -> tuple[Array, None]:
            before = jnp.pad(alpha, ((0, 0), (2, 0)), constant_values=-1e4)
            skipping = jnp.where(may_skip, before[:, :-2], -1e4)
            return jnp.logaddexp(jnp.logaddexp(alpha, before[:, 1:-1]), skipping) + frame, None

        return -lax.scan(step, jnp.full(states.shape, -1e4).at[:, 0].set(0), emitted)[0][:, -1].mean()

    labels = np.random.default_rng(908).integers(1, 40, (16, 30), np.int32)
    return jax.grad(loss), (normal(909, 200, 16, 40), labels)


@case("untuned")
def total_variation_denoising() -> Case:
    def denoise(noisy: Array) -> Array:
        def image(dual: Array) -> Array:
            return noisy + 0.2 * sum(jnp.diff(dual[i], axis=i, prepend=0) for i in (0, 1))

        def step(_: Array, dual: Array) -> Array:
            u = image(dual)
            slope = jnp.stack([jnp.diff(u, axis=0, append=u[-1:]), jnp.diff(u, axis=1, append=u[:, -1:])])
            return (dual + 0.6 * slope) / (1 + 0.6 * jnp.linalg.norm(slope, axis=0))

        return image(lax.fori_loop(0, 40, step, jnp.zeros((2, *noisy.shape))))

    return denoise, (normal(910, 480, 640),)


@case("untuned")
def binomial_tree_greeks() -> Case:
    def price(spot: Array, volatility: Array) -> Array:
        up = jnp.exp(volatility / 16)
        chance = (jnp.exp(0.03 / 256) - 1 / up) / (up - 1 / up)

        def step(values: Array, level: Array) -> tuple[Array, None]:
            held = jnp.exp(-0.03 / 256) * (chance * jnp.roll(values, -1) + (1 - chance) * values)
            return jnp.maximum(held, 1 - spot * up ** (2 * jnp.arange(257) - level)), None

        last = jnp.maximum(1 - spot * up ** (2 * jnp.arange(257) - 256), 0)
        return lax.scan(step, last, jnp.arange(255, -1, -1))[0][0]

    spots = np.linspace(0.9, 1.2, 64, dtype=np.float32)
    return jax.vmap(jax.value_and_grad(price, 1)), (spots, np.full(64, 0.25, np.float32))


@case("untuned")
def alternating_least_squares() -> Case:
    def factorise(ratings: Array, items: Array) -> Array:
        def solve(ratings: Array, other: Array) -> Array:
            grams = jnp.einsum("ui,ik,il->ukl", ratings > 0.5, other, other) + 5 * jnp.eye(24)
            return jnp.linalg.solve(grams, (jnp.where(ratings > 0.5, ratings, 0) @ other)[..., None])[..., 0]

        return lax.fori_loop(0, 3, lambda _, items: solve(ratings.T, solve(ratings, items)), items)

    return factorise, (normal(911, 1000, 600), normal(912, 600, 24))


@case("untuned")
def state_space_layer_gradient() -> Case:
    def loss(weights: Any, x: Array) -> Array:
        gate, inner, outer = weights
        decay = jax.nn.sigmoid(x @ gate)
        _, states = lax.associative_scan(
            lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (decay, (1 - decay) * (x @ inner)), axis=1
        )
        return jnp.mean((jax.nn.silu(states) @ outer - x) ** 2)

    weights = (normal(913, 128, 256) / 11, normal(914, 128, 256) / 11, normal(915, 256, 128) / 16)
    return jax.grad(loss), (weights, normal(916, 4, 1024, 128))


@case("untuned")
def hash_grid_gradient() -> Case:
    def loss(tables: Array, points: Array) -> Array:
        corners = jnp.indices((2, 2, 2)).reshape(3, 8).T

        def encode(table: Array, resolution: Array) -> Array:
            cell, rest = jnp.divmod(jax.nn.sigmoid(points) * resolution, 1)
            at = (cell[:, None] + corners).astype(jnp.uint32) * jnp.uint32([1, 2654435761, 805459861])
            weights = jnp.where(corners, rest[:, None], 1 - rest[:, None]).prod(-1)
            return jnp.einsum(
                "nc,ncf->nf", weights, table[(at[..., 0] ^ at[..., 1] ^ at[..., 2]) % len(table)]
            )

        return jnp.mean(
            jnp.tanh(jax.vmap(encode)(tables, 2.0 ** jnp.arange(2, 10)).sum(0) - points[:, :2]) ** 2
        )

    return jax.grad(loss), (0.1 * normal(917, 8, 16384, 2), normal(918, 30_000, 3))
