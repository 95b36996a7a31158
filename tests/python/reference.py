"""Compares what Ferrule computes with what JAX's CPU client computes."""

import jax
import numpy as np


def run_on(platform, function, *args):
    """Calls `function` with `platform` as the default device, and returns NumPy arrays."""
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = function(*args)
    for leaf in jax.tree.leaves(results):
        if isinstance(leaf, jax.Array):
            assert leaf.devices() == {device}, f"a result is on {leaf.devices()}, not on {device}"
    return jax.tree.map(np.asarray, results)


def assert_close(actual, expected, rtol=1e-5, atol=1e-6):
    """Structures, shapes and types must be equal, and so must integers and booleans."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if jax.dtypes.issubdtype(a.dtype, np.inexact):
            wide = np.complex128 if np.iscomplexobj(a) else np.float64
            np.testing.assert_allclose(a.astype(wide), b.astype(wide), rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(a, b)


def assert_matches_cpu(function, *args, rtol=1e-5, atol=1e-6):
    """Runs `function`, under `jit`, on both platforms. Pass NumPy arrays as arguments."""
    actual, expected = (run_on(name, jax.jit(function), *args) for name in ("ferrule", "cpu"))
    assert_close(actual, expected, rtol, atol)
