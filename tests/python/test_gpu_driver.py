"""How Ferrule uses NVIDIA's driver and libraries, against mocks, and what it says of what is missing."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule._library import nvidia_folders

PRELUDE = """
import ctypes, os, jax, jax.numpy as jnp, numpy as np, pytest
from jax import lax
Error = jax.errors.JaxRuntimeError
count = lambda name: ctypes.CDLL("libcuda.so.1").mock_count(name.encode())
"""

USE = """
driver = ctypes.CDLL("libcuda.so.1")
first, second = jax.devices()
assert (first.platform, second.device_kind) == ("ferrule_gpu", "Mock 1")
assert count("cuStreamCreate") == 0

# Data moves, although the mock runs no kernel.
x = np.arange(12, dtype=np.float32).reshape(3, 4)
np.testing.assert_array_equal(jax.device_put(jax.device_put(x.T, first), second), x.T)
on_cpu = jax.jit(lambda x: jnp.cumsum(x) * 2, compiler_options={"dry_run": True})
for device in (first, second):
    np.testing.assert_array_equal(on_cpu(jax.device_put(x, device)), x.cumsum() * 2)
pinned = x.copy()
driver.mock_pin(ctypes.c_void_p(pinned.ctypes.data))
uploaded = jax.device_put(pinned, first)
pinned[:] = 0
np.testing.assert_array_equal(uploaded, x)

def launches(function, *args):
    names = "cuLaunchKernel", "cuGraphLaunch"
    before = [count(name) for name in names]
    jax.jit(function)(*args).block_until_ready()
    return [count(name) - number for name, number in zip(names, before)]

def loop(trips):
    step = lambda _, x: jnp.sin(x.T * x.max(0)) - jnp.cos(x).sum(1)
    return lambda x: lax.fori_loop(0, trips, step, x)

kernels, graphs = launches(loop(100), np.ones((4, 4), np.float32))
assert kernels <= 3 and graphs == 0
large = np.ones((512, 512), np.float32)
kernels, graphs = launches(loop(100), large)
assert kernels < 50 and graphs > 90
os.environ["MOCK_SPOIL_CAPTURE"] = "1"
kernels, graphs = launches(loop(101), large)
assert kernels > 300 and graphs == 0

with pytest.raises(Error, match="RESOURCE_EXHAUSTED: Mock 0 is out of memory"):
    jnp.zeros(1 << 28)
for _ in range(3):
    jnp.zeros(40 << 20)
np.testing.assert_array_equal(jax.device_put(x), x)

sharding = jax.NamedSharding(jax.sharding.Mesh([first, second], "x"), jax.P(None, "x"))
with pytest.raises(Error, match="UNIMPLEMENTED.*for 2 devices"):
    jax.jit(jnp.sum)(jax.device_put(x, sharding))
"""

USE_LIBRARIES = """
whole = lambda *shape: np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)
for formula, left, right, contracting, batch in (
    ("ik,kj->ij", (70, 65), (65, 67), ([1], [0]), ([], [])),
    ("ki,jk->ij", (65, 70), (67, 65), ([0], [1]), ([], [])),
    ("bik,bjk->bij", (3, 70, 45), (3, 67, 45), ([2], [2]), ([0], [0])),
    ("bihk,bjhk->bhij", (2, 41, 3, 35), (2, 43, 3, 35), ([3], [3]), ([0, 2], [0, 2])),
):
    a, b = whole(*left), whole(*right)
    np.testing.assert_array_equal(lax.dot_general(a, b, (contracting, batch)), np.einsum(formula, a, b))

for x, w, strides, dilations, groups in (
    ((4, 16, 20, 23), (24, 16, 3, 5), (2, 1), (1, 2), 1),
    ((4, 32, 200), (48, 16, 3), (1,), (1,), 2),
    ((2, 16, 7, 8, 9), (24, 16, 3, 1, 3), (2, 1, 2), (1, 1, 1), 1),
):
    loss = lambda x, w: jnp.sum(
        lax.conv_general_dilated(x, w, strides, "SAME", None, dilations, feature_group_count=groups) ** 2
    )
    jax.block_until_ready(jax.jit(jax.grad(loss, (0, 1)))(whole(*x), whole(*w)))
assert all(count("cudnnConvolution" + kind) for kind in ("Forward", "BackwardData", "BackwardFilter"))
"""

LACK_LIBRARIES = """
with pytest.raises(Error, match="needs cuBLASLt .*libcublasLt.so.12.*install"):
    jnp.ones((128, 128)) @ jnp.ones((128, 128))
with pytest.raises(Error, match="needs cuDNN 9 .*libcudnn.so.9.*install"):
    lax.conv(jnp.ones((8, 16, 32, 32)), jnp.ones((16, 16, 3, 3)), (1, 1), "SAME")
assert jax.device_put(3).item() == 3
"""


def can_load(name):
    try:
        return bool(ctypes.CDLL(name))
    except OSError:
        return any(Path(folder, name).exists() for folder in nvidia_folders())


@pytest.fixture(scope="module")
def mock_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("mock_cuda_libraries.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(
        [os.environ.get("CXX", "clang++"), *flags, source, "-o", folder / "libcuda.so.1"], check=True
    )
    return folder


def run(program, folder="", **settings):
    environment = {**os.environ, "JAX_PLATFORMS": "ferrule_gpu", "FERRULE_GPU": "", **settings}
    environment["LD_LIBRARY_PATH"] = str(folder)
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + program], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0 and "MISUSE" not in result.stderr, result.stderr


def test_use_of_the_driver(mock_folder):
    has_libraries = any(map(can_load, ("libcublasLt.so.12", "libcublasLt.so.13", "libcudnn.so.9")))
    run(USE + ("" if has_libraries else LACK_LIBRARIES), mock_folder)


def test_use_of_the_libraries(mock_folder, tmp_path):
    for name in ("libcuda.so.1", "libcublasLt.so.12", "libcudnn.so.9"):
        (tmp_path / name).symlink_to(mock_folder / "libcuda.so.1")
    run(USE_LIBRARIES, tmp_path)


def test_a_library_that_is_newer_than_the_driver_is_passed_over(mock_folder, tmp_path):
    if can_load("libcublasLt.so.12"):
        pytest.skip("this machine has cuBLASLt")
    for name in ("libcuda.so.1", "libcublasLt.so.13"):
        (tmp_path / name).symlink_to(mock_folder / "libcuda.so.1")
    run("pytest.raises(Error, jnp.dot, *np.ones((2, 128, 128))).match('libcublasLt.so.12')", tmp_path)


def test_no_device(mock_folder):
    run("pytest.raises(RuntimeError, jax.devices).match('driver finds no GPU')", mock_folder, MOCK_INIT="100")


def test_no_driver():
    if can_load("libcuda.so.1"):
        pytest.skip("this machine has NVIDIA's driver")
    run('pytest.raises(RuntimeError, jax.devices).match("needs NVIDIA\'s driver .*libcuda.so.1")')
