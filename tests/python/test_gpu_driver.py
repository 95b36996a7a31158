"""How Ferrule uses NVIDIA's driver and libraries, against mocks, and what it says of what is missing."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ferrule._library import nvidia_folders

ROOT = Path(__file__).parents[2]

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

def launches(trips, x):
    step = lambda _, x: (x.T + x.max(0)) / 2 - x.min(1)[:, None] / 4
    names = "cuLaunchKernel", "cuGraphLaunch"
    before = [count(name) for name in names]
    found = jax.jit(lambda x: lax.fori_loop(0, trips, step, x))(x).block_until_ready()
    for trip in range(trips):
        x = step(trip, x)
    np.testing.assert_allclose(found, x, rtol=1e-5)
    return [count(name) - number for name, number in zip(names, before)]

small, large = (np.random.default_rng(0).random((n, n), np.float32) for n in (4, 272))
kernels, graphs = launches(100, small)
assert kernels <= 3 and graphs == 0
kernels, graphs = launches(20, large)
assert kernels < 20 and graphs > 15
os.environ["MOCK_CUDA_SPOIL_CAPTURE"] = "1"
kernels, graphs = launches(21, large)
assert kernels >= 60 and graphs == 0

sharding = jax.NamedSharding(jax.sharding.Mesh([first, second], "x"), jax.P(None, "x"))
with pytest.raises(Error, match="UNIMPLEMENTED.*for 2 devices"):
    jax.jit(jnp.sum)(jax.device_put(x, sharding))
"""

RUN_OUT_OF_MEMORY = """
with pytest.raises(Error, match="RESOURCE_EXHAUSTED: Mock 0 is out of memory"):
    jnp.zeros(1 << 28)
for megabytes in (40, 50, 30, 40):
    x = np.full(megabytes << 20, megabytes, np.uint8)
    np.testing.assert_array_equal(jax.device_put(x), x)
before = count("cuMemAlloc_v2")
for number in range(20):
    assert jax.device_put(np.full(1000, number))[999] == number
assert count("cuMemAlloc_v2") < before + 20
"""

KEEP_STATE = """
import sys, ferrule
model = ferrule.load(sys.argv[1], device="gpu")
x = np.ones(4, np.float32)
assert model(x)[0] == 4
before = count("cuMemcpyHtoDAsync_v2"), count("cuMemcpyDtoHAsync_v2")
assert model(x)[0] == 8
assert (count("cuMemcpyHtoDAsync_v2"), count("cuMemcpyDtoHAsync_v2")) == (before[0] + 1, before[1] + 1)

os.environ["MOCK_CUDA_MEGABYTES"] = "1"
pytest.raises(Exception, model, x).match("out of memory")
del os.environ["MOCK_CUDA_MEGABYTES"]
assert model(x)[0] == 12
"""

CONVOLVE = 'lax.conv(np.ones((8, 16, 16, 16), "f"), np.ones((16, 16, 3, 3), "f"), (1, 1), "SAME")'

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

x, w = whole(2, 16, 5, 6, 4), whole(8, 16, 3, 1, 3)
loss = jax.value_and_grad(lambda x, w: jnp.sum(lax.conv(x, w, (2, 1, 1), "SAME") ** 2), (0, 1))
found, expected = (jax.jit(loss, compiler_options={"dry_run": on_cpu})(x, w)[1] for on_cpu in (False, True))
jax.tree.map(np.testing.assert_array_equal, found, expected)
assert all(count("cudnnConvolution" + kind) for kind in ("Forward", "BackwardData", "BackwardFilter"))
"""

LACK_LIBRARIES = f"""
with pytest.raises(Error, match="needs cuBLASLt .*libcublasLt.so.12.*install"):
    jnp.ones((128, 128)) @ jnp.ones((128, 128))
with pytest.raises(Error, match="needs cuDNN 9 .*libcudnn.so.9.*install"):
    {CONVOLVE}
assert jax.device_put(3).item() == 3
"""


def can_load(name):
    try:
        return bool(ctypes.CDLL(name))
    except OSError:
        return any(Path(folder, name).exists() for folder in nvidia_folders())


@pytest.fixture(scope="module")
def mock_folder():
    subprocess.run([ROOT / "dev", "build", "mock_cuda"], check=True)
    return ROOT / "build/tests/mock_cuda"


def run_python(arguments, folder="", **settings):
    environment = {**os.environ, "JAX_PLATFORMS": "ferrule_gpu", "FERRULE_GPU": "", **settings}
    environment["LD_LIBRARY_PATH"] = str(folder)
    result = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0 and "MISUSE" not in result.stderr, result.stdout + result.stderr


def run(program, folder="", **settings):
    run_python(["-c", PRELUDE + program], folder, **settings)


@pytest.mark.parametrize(
    ("capability", "pools", "tests"),
    [
        ("90", "1", ["tests/python/test_gpu.py", "tests/python/test_gpu_models.py"]),
        ("70", "0", ["tests/python/test_gpu.py", "-k", "scatter or half or denormal or loops or threads"]),
    ],
    ids=["hopper", "virtual_volta"],
)
def test_the_ptx_itself_passes_the_tests(capability, pools, tests, mock_folder):
    settings = {"FERRULE_TEST_GPU": "mock", "MOCK_CUDA_CAPABILITY": capability, "MOCK_CUDA_POOLS": pools}
    # With Python's streams alone captured, the mock's complaints reach this process.
    run_python(
        ["-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider", *tests], mock_folder, **settings
    )


def test_use_of_the_driver(mock_folder, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(mock_folder / "libcuda.so.1")
    has_libraries = any(map(can_load, ("libcublasLt.so.12", "libcublasLt.so.13", "libcudnn.so.9")))
    run(USE + ("" if has_libraries else LACK_LIBRARIES), tmp_path)


@pytest.mark.parametrize("pools", ["0", "1"])
def test_memory_is_reused_and_given_back_when_it_runs_out(pools, mock_folder):
    run(RUN_OUT_OF_MEMORY, mock_folder, MOCK_CUDA_MEGABYTES="64", MOCK_CUDA_POOLS=pools)


def test_use_of_the_libraries(mock_folder):
    run(USE_LIBRARIES, mock_folder)


def test_state_stays_on_the_gpu_and_outlives_a_launch_without_room(mock_folder, tmp_path):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("sums", torch.zeros(4))

        def forward(self, x):
            return self.sums.add_(x).sum().repeat(1 << 18)

    torch.export.save(torch.export.export(Total(), (torch.ones(4),)), tmp_path / "model.pt2")
    run_python(["-c", PRELUDE + KEEP_STATE, tmp_path / "model.pt2"], mock_folder)


def test_volta_needs_an_older_cudnn(mock_folder):
    program = f"pytest.raises(Error, lambda: {CONVOLVE}).match('cuDNN 9.11 needs .*cu12<9.11')"
    run(program, mock_folder, MOCK_CUDA_CAPABILITY="70", MOCK_CUDNN_VERSION="91100")


def test_a_library_that_is_newer_than_the_driver_is_passed_over(mock_folder, tmp_path):
    if can_load("libcublasLt.so.12"):
        pytest.skip("this machine has cuBLASLt")
    for name in ("libcuda.so.1", "libcublasLt.so.13"):
        (tmp_path / name).symlink_to(mock_folder / "libcuda.so.1")
    run("pytest.raises(Error, jnp.dot, *np.ones((2, 128, 128))).match('libcublasLt.so.12')", tmp_path)


def test_no_device(mock_folder):
    run(
        "pytest.raises(RuntimeError, jax.devices).match('driver finds no GPU')",
        mock_folder,
        MOCK_CUDA_INIT="100",
    )


def test_no_driver():
    if can_load("libcuda.so.1"):
        pytest.skip("this machine has NVIDIA's driver")
    run('pytest.raises(RuntimeError, jax.devices).match("needs NVIDIA\'s driver .*libcuda.so.1")')
