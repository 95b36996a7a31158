"""What every family of programs gives, and the data for it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

F32, F64, I32 = np.dtype("float32"), np.dtype("float64"), np.dtype("int32")
ALL_TYPES = [
    np.dtype(t)
    for t in ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16"]
]
ALL_TYPES += [np.dtype(jnp.bfloat16), F32, F32, F64, np.dtype("complex64")]
EDGES = [7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 100, 127, 129, 255, 257]


@dataclasses.dataclass
class Case:
    function: object
    make_arguments: object  # From a NumPy generator.
    tolerance: float = 0  # Relative to a result's largest element.
    note: str = ""
    states_identities: bool = False  # Every result must then be true, and XLA is not asked.


def is_float(t):
    return jnp.issubdtype(t, jnp.floating)


def is_complex(t):
    return jnp.issubdtype(t, jnp.complexfloating)


def is_int(t):
    return jnp.issubdtype(t, jnp.integer)


def data(g, shape, t, smooth=False, special=False):
    if t == np.bool_:
        return np.asarray(g.random(shape) < 0.5)
    if is_complex(t):
        return np.asarray(data(g, shape, F32, smooth) + 1j * data(g, shape, F32, smooth), t)
    x = np.asarray(g.normal(size=shape) if smooth and is_float(t) else g.integers(-7, 8, shape)).astype(t)
    if special and x.size:
        limits = jnp.iinfo(t) if is_int(t) else None
        for value in [limits.min, limits.max] if limits else [np.nan, np.inf, -np.inf, -0.0]:
            if g.random() < min(0.5, x.size / 20):
                x.flat[g.integers(x.size)] = value
    return x


def with_gradient(function):
    def both(*arguments):
        results, pull = jax.vjp(
            lambda *a: [y for y in jax.tree.leaves(function(*a)) if is_float(y.dtype)], *arguments
        )
        weights = [
            (lax.iota(I32, y.size).reshape(y.shape) % 3 - 1).astype(y.dtype) + (y.ndim == 0) * 2
            for y in results
        ]
        return results, [d for d in pull(weights) if d.dtype != jax.dtypes.float0]

    return both
