"""The tests' GPU: the simulator, or where FERRULE_TEST_GPU is "real" or "mock", the driver's first."""

import functools
import os
import re
from unittest import mock

import jax
import numpy as np

from ferrule._jax_private.backend import make_client
from ferrule._library import library_path, nvidia_folders

IS_REAL = os.environ.get("FERRULE_TEST_GPU") == "real"
IS_SIMULATED = "FERRULE_TEST_GPU" not in os.environ
ENVIRONMENT = {"FERRULE_GPU": "simulator" if IS_SIMULATED else ""}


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


def dumped_plans(folder):
    """The text of each program's plan for the GPU, in no order."""
    return [path.read_text() for path in folder.glob("*/*gpu-plan*")]


def dumped_library_types(folder):
    """For each program, the element types of the two operands of each product or convolution."""
    programs = []
    for plan in folder.glob("*/*gpu-plan*"):
        graph = max(plan.parent.glob("*-simplify-exactly.txt")).read_text()
        # The regions of reductions, which are indented further, number their values afresh.
        types = dict(re.findall(r"(%\w+): (\w+)\[", graph.partition("\n")[0]))
        types |= dict(re.findall(r"^  (%\w+): (\w+)\[", graph, re.MULTILINE))
        calls = re.findall(r"custom_call\((%\w+), (%\w+)[,)].*ferrule.(?:matmul|gpu_convolution)", graph)
        programs.append([(types[first], types[second]) for first, second in calls])
    return programs


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)
