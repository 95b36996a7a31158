"""Single layers and small blocks: each kind of product and convolution, in the layouts that people use."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, case, normal

NHWC = ("NHWC", "HWIO", "NHWC")


def weights_of(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    """For layers whose output features come last."""
    return [normal(300 + i, *s, scale=float(np.prod(s[:-1])) ** -0.5) for i, s in enumerate(shapes)]


def with_gradient(model: Callable[..., Array]) -> Callable[..., Any]:
    """With respect to both the weights and the input."""
    return jax.grad(lambda weights, x: jnp.mean(model(weights, x) ** 2), (0, 1))


@case("layers")
def dense_gelu() -> Case:
    def block(weights: list[Array], biases: list[Array], x: Array) -> Array:
        return x + jax.nn.gelu(x @ weights[0] + biases[0]) @ weights[1] + biases[1]

    biases = [normal(1, 512), normal(2, 128)]
    return block, (weights_of((128, 512), (512, 128)), biases, normal(3, 2048, 128))


@case("layers")
def dense_gradient_f64() -> Case:
    def network(weights: list[Array], x: Array) -> Array:
        return jnp.tanh(jnp.tanh(x @ weights[0]) @ weights[1]) @ weights[2]

    weights = [w.astype(np.float64) for w in weights_of((20, 200), (200, 200), (200, 3))]
    return with_gradient(network), (weights, normal(4, 1000, 20).astype(np.float64))


@case("layers")
def matrix_vector() -> Case:
    """Power iteration on the normal equations, which reads the matrix by rows and by columns."""

    def iterate(a: Array, x: Array) -> Array:
        def step(_: Array, x: Array) -> Array:
            y = a.T @ (a @ x)
            return y / jnp.linalg.norm(y)

        return lax.fori_loop(0, 10, step, x)

    return iterate, (normal(5, 1500, 1000), normal(6, 1000))


@case("layers")
def skinny_products() -> Case:
    """Four tokens through layers whose weights are stored either way round."""

    def decode(weights: list[Array], x: Array) -> Array:
        for w in weights:
            x = x + jax.nn.silu(x @ w) @ w.T
        return x

    return decode, (weights_of(*[(512, 2048)] * 4), normal(7, 4, 512))


@case("layers")
def small_products_in_loop() -> Case:
    """A Riccati-like recursion on matrices of orders 14 to 40."""

    def recur(a: Array, b: Array) -> Array:
        def step(_: Array, p: Array) -> Array:
            gain = b.T @ p @ a
            return a.T @ p @ a - 0.01 * gain.T @ gain + jnp.eye(40)

        return lax.fori_loop(0, 500, step, jnp.eye(40))

    return recur, (normal(8, 40, 40, scale=0.06), normal(9, 40, 14, scale=0.1))


@case("layers")
def causal_attention() -> Case:
    def attend(q: Array, k: Array, v: Array) -> Array:
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    return attend, tuple(normal(seed, 1, 1024, 4, 64) for seed in (10, 11, 12))


@case("layers")
def attention_gradient() -> Case:
    def attend(memory: list[Array], q: Array) -> Array:
        scores = jnp.einsum("bhqd,bhkd->bhqk", q, memory[0]) / np.sqrt(32)
        return jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(scores), memory[1])

    k, v, q = (normal(seed, 2, 8, 256, 32) for seed in (13, 14, 15))
    return with_gradient(attend), ([k, v], q)


@case("layers")
def residual_block_nchw() -> Case:
    def block(weights: list[Array], x: Array) -> Array:
        y = jax.nn.relu(lax.conv(x, weights[0], (2, 2), "SAME"))
        return jax.nn.relu(lax.conv(y, weights[1], (1, 1), "SAME") + lax.conv(x, weights[2], (2, 2), "SAME"))

    weights = weights_of((3, 3, 64, 128), (3, 3, 128, 128), (1, 1, 64, 128))
    return block, ([w.transpose(3, 2, 0, 1).copy() for w in weights], normal(16, 4, 64, 28, 28))


@case("layers")
def autoencoder_gradient() -> Case:
    """Strided convolutions down and transposed ones up."""

    def reconstruct(weights: list[Array], x: Array) -> Array:
        for w in weights[:2]:
            x = jnp.tanh(lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=NHWC))
        for w in weights[2:]:
            x = jnp.tanh(lax.conv_transpose(x, w, (2, 2), "SAME"))
        return x

    weights = weights_of((4, 4, 3, 32), (4, 4, 32, 64), (4, 4, 64, 32), (4, 4, 32, 3))
    return with_gradient(reconstruct), (weights, normal(17, 8, 32, 32, 3))


@case("layers")
def separable_gradient() -> Case:
    """Pointwise, depthwise and grouped convolutions."""

    def block(weights: list[Array], x: Array) -> Array:
        for w in weights:
            groups = x.shape[-1] // w.shape[2]
            x = jax.nn.silu(lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, NHWC, groups))
        return x

    weights = weights_of((1, 1, 24, 96), (3, 3, 1, 96), (3, 3, 24, 64))
    return with_gradient(block), (weights, normal(18, 2, 20, 20, 24))


@case("layers")
def dilated_1d_gradient() -> Case:
    def stack(weights: list[Array], x: Array) -> Array:
        for i, w in enumerate(weights):
            layout = ("NWC", "WIO", "NWC")
            x = x + jnp.tanh(lax.conv_general_dilated(x, w, (1,), [(2 * 3**i, 0)], None, (3**i,), layout))
        return x

    return with_gradient(stack), (weights_of(*[(3, 48, 48)] * 4), normal(19, 2, 2000, 48))


@case("layers")
def volume_convolution() -> Case:
    def block(weights: list[Array], x: Array) -> Array:
        for w in weights:
            layout = ("NDHWC", "DHWIO", "NDHWC")
            x = jax.nn.relu(lax.conv_general_dilated(x, w, (1, 1, 1), "SAME", dimension_numbers=layout))
        return x

    return block, (weights_of((3, 3, 3, 1, 16), (3, 3, 3, 16, 16)), normal(20, 1, 32, 32, 32, 1))


@case("layers")
def convolution_gradient_f64() -> Case:
    def block(weights: list[Array], x: Array) -> Array:
        for w in weights:
            x = jnp.tanh(lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=NHWC))
        return x

    weights = [w.astype(np.float64) for w in weights_of((5, 5, 2, 16), (3, 3, 16, 16))]
    return with_gradient(block), (weights, normal(21, 2, 32, 32, 2).astype(np.float64))


@case("layers")
def convolutions_in_loop() -> Case:
    """A cellular automaton: each step blurs one field, and runs a tiny network on another."""

    def evolve(blur: Array, weights: list[Array], field: Array, cells: Array) -> tuple[Array, Array]:
        def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            field, cells = state
            hidden = jnp.tanh(lax.conv_general_dilated(cells, weights[0], (1, 1), "SAME", None, None, NHWC))
            cells = 0.8 * cells + 0.1 * hidden @ weights[1] + field[..., None]
            return jax.scipy.signal.convolve2d(field, blur, "same"), cells

        return lax.fori_loop(0, 100, step, (field, cells))

    blur = np.full((5, 5), 1 / 25, np.float32)
    return evolve, (blur, weights_of((3, 3, 8, 16), (16, 8)), normal(22, 16, 16), normal(23, 1, 16, 16, 8))
