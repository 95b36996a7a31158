"""`jax.ffi` handlers, built here from ffi_handlers.cc."""

import ctypes
import gc
import os
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

from reference import assert_matches_cpu

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module", autouse=True)
def handlers(tmp_path_factory):
    built = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("ffi_handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run([os.environ.get("CXX", "clang++"), *flags, source, "-o", built], check=True)
    library = ctypes.CDLL(str(built))
    jax.devices()
    jax.ffi.register_ffi_target("affine", jax.ffi.pycapsule(library.affine), platform="cpu")
    jax.ffi.register_ffi_target("flatten", jax.ffi.pycapsule(library.flatten), platform="ferrule")
    return library


def affine(x, mode="plain"):
    settings = {
        "scale": np.float32(1.5),
        "shifts": np.int32([1, 20]),
        "mode": mode,
        "extra": {"negate": True},
    }
    return jax.ffi.ffi_call("affine", x)(x, **settings)


def test_a_handler_registered_for_the_cpu_gets_its_attributes():
    assert_matches_cpu(lambda x: affine(x + 1) * 2, MATRIX)


def test_a_handlers_error_reaches_the_user():
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*'affine' at .*: the mode is not plain"):
        affine(MATRIX, mode="fancy").block_until_ready()


def test_an_asynchronous_handler_gets_the_layout_that_it_asks_for():
    result = jax.ShapeDtypeStruct((7,), np.float32)
    assert jax.ffi.ffi_call("flatten", result, input_layouts=[(1, 0)])(MATRIX).tolist() == [
        0,
        3,
        1,
        4,
        2,
        5,
        2,
    ]


def test_state_lives_as_long_as_the_executable(handlers):
    capsule = jax.ffi.pycapsule
    counter_type = {
        "type_id": capsule(ctypes.c_void_p.in_dll(handlers, "counter_type_id")),
        "type_info": capsule(handlers.counter_type_info),
    }
    jax.ffi.register_ffi_type("counter", counter_type, platform="ferrule")
    stages = {
        "instantiate": capsule(handlers.counter_instantiate),
        "execute": capsule(handlers.counter_execute),
    }
    jax.ffi.register_ffi_target("counter", stages, platform="ferrule")
    alive = ctypes.POINTER(ctypes.c_int).in_dll(handlers, "counters_alive")

    call = jax.ffi.ffi_call("counter", jax.ShapeDtypeStruct((), np.int32))
    count = jax.jit(lambda: call(start=np.int32(5)))
    assert [int(count()) for _ in range(3)] == [5, 6, 7]
    assert alive[0] == 1
    del count
    jax.clear_caches()
    gc.collect()
    assert alive[0] == 0


def test_an_unknown_target_is_named_with_its_line():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"UNIMPLEMENTED.*'mystery' at .*test_ffi.py:\d+"):
        jax.jit(lambda x: jax.ffi.ffi_call("mystery", x)(x))(MATRIX)
