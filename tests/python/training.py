"""A data-parallel model, for the tests of several processes and hosts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P


@jax.jit
def step(weights, inputs, targets):
    def loss(weights):
        return jnp.mean((jnp.tanh(inputs @ weights[0]) @ weights[1] - targets) ** 2)

    value, gradients = jax.value_and_grad(loss)(weights)
    return value, [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)]


def train():
    """Yields the loss and the weights after each step on all the devices, without end."""
    mesh = Mesh(jax.devices(), ["data"])

    def place(array, spec):
        return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)

    random = np.random.default_rng(0)
    weights = [place(random.standard_normal(shape, np.float32) / 10, P()) for shape in [(96, 128), (128, 4)]]
    batch = [place(random.standard_normal((36, width), np.float32), P("data")) for width in (96, 4)]
    while True:
        value, weights = step(weights, *batch)
        yield value, weights
