"""Matrix products and convolutions dominate."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, case, normal


def transformer_weights(layers: int, width: int) -> list[list[np.ndarray]]:
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return [
        [normal(100 + 4 * i + j, *s, scale=s[0] ** -0.5) for j, s in enumerate(shapes)] for i in range(layers)
    ]


def transformer(weights: list[list[Array]], x: Array) -> Array:
    for qkv, out, up, down in weights:
        q, k, v = jnp.split((jax.nn.standardize(x) @ qkv).reshape(*x.shape[:2], -1, 64), 3, 2)
        x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
        x = x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return x


def convnet_weights() -> list[np.ndarray]:
    widths = [3, 32, 32, 64, 64, 128]
    pairs = enumerate(itertools.pairwise(widths))
    return [normal(200 + i, 3, 3, a, b, scale=(4.5 * a) ** -0.5) for i, (a, b) in pairs]


def convnet(weights: list[Array], x: Array) -> Array:
    for i, w in enumerate(weights):
        x = lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = jax.nn.silu(x)
        if i % 2:
            x = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
    return x.mean((1, 2))


def squared_output_gradient(model: Callable[[Any, Array], Array]) -> Callable[[Any, Array], Any]:
    return jax.grad(lambda weights, x: jnp.mean(model(weights, x) ** 2))


@case("nets")
def matmul() -> Case:
    return jnp.matmul, (normal(28, 1024, 1024), normal(29, 1024, 1024))


@case("nets")
def mlp_training() -> Case:
    def mlp(weights: list[Array], x: Array) -> Array:
        for w in weights:
            x = jnp.tanh(x @ w)
        return x

    weights = [normal(30 + i, *s, scale=0.05) for i, s in enumerate([(784, 256), (256, 256), (256, 10)])]
    return squared_output_gradient(mlp), (weights, normal(33, 128, 784))


@case("nets")
def transformer_inference() -> Case:
    return transformer, (transformer_weights(4, 384), normal(34, 1, 256, 384))


@case("nets")
def transformer_training() -> Case:
    return squared_output_gradient(transformer), (transformer_weights(2, 256), normal(35, 4, 128, 256))


@case("nets")
def convnet_inference() -> Case:
    return convnet, (convnet_weights(), normal(36, 8, 64, 64, 3))


@case("nets")
def convnet_training() -> Case:
    return squared_output_gradient(convnet), (convnet_weights(), normal(37, 16, 32, 32, 3))
