"""Makes Ferrule JAX's default back end, with JAX's CPU client beside it as the reference."""

import os

os.environ["JAX_PLATFORMS"] = "ferrule,cpu"
os.environ["FERRULE_VERIFY"] = "1"

import pytest

pytest.register_assert_rewrite("reference")


@pytest.fixture
def x64():
    """Turns on 64-bit types for one test."""
    import jax

    with jax.enable_x64(True):
        yield
