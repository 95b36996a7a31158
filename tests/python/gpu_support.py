"""The GPU that the tests use: the simulator, or with FERRULE_TEST_GPU=1 the first real one."""

import functools
import os
from unittest import mock

import jax
import numpy as np

from ferrule._jax_private.backend import make_client
from ferrule._library import library_path, nvidia_folders

IS_REAL = os.environ.get("FERRULE_TEST_GPU") == "1"
ENVIRONMENT = {"FERRULE_GPU": "" if IS_REAL else "simulator"}


@functools.cache
def device():
    """From a client of its own, so that the other tests see no further platform."""
    jax.devices()
    options = {"device": "gpu", "library_path": ":".join(nvidia_folders())}
    with mock.patch.dict(os.environ, ENVIRONMENT):
        return make_client(library_path(), options, "ferrule_gpu").devices()[0]


def compile_for_gpu(function, *args, **options):
    with jax.default_device(device()):
        return jax.jit(function).lower(*args).compile(options)


def dumped_ptx(folder):
    """The modules that compiling left in a folder that FERRULE_DUMP names."""
    return sorted(path for path in folder.rglob("*ptx*") if path.is_file())


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)
