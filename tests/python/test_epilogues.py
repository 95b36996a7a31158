"""Elementwise kernels that products and convolutions run on their own tiles. They change no result."""

import os
import platform
import random
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from torch import nn

import ferrule
from reference import assert_close, run_on

# A smaller result has no epilogue.
LEAST_BYTES = 4 << 20


def noise(*shape, dtype=np.float32):
    values = np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)
    return (values * 40 if np.issubdtype(dtype, np.integer) else values).astype(dtype)


@pytest.fixture
def epilogues(tmp_path_factory, monkeypatch):
    """Calls `compute` with epilogues and without. Gives its equal results, and how many the plans had."""

    def compare(compute):
        results, counts = [], []
        for disabled in ("", "epilogues"):
            folder = tmp_path_factory.mktemp("dump")
            monkeypatch.setenv("FERRULE_DUMP", str(folder))
            monkeypatch.setenv("FERRULE_DISABLE", disabled)
            jax.clear_caches()
            results.append(jax.tree.map(np.asarray, compute()))
            counts.append(sum(path.read_text().count(", epilogue") for path in folder.glob("*/*-plan.txt")))
        for found, expected in zip(*map(jax.tree.leaves, results), strict=True):
            assert found.tobytes() == expected.tobytes()
        assert counts[1] == 0
        return results[0], counts[0]

    return compare


def convolve(x, kernel, stride=1, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


def residual_loop(x, w):
    return lax.fori_loop(0, 9, lambda _, h: jnp.tanh(h @ w / 8) + h, x)


# Each takes [16400, 64] and [64, 64], and has so many epilogues.
PROGRAMS = {
    "bias": (lambda x, w: jax.nn.relu(x @ w + w[0]), 1),
    "a residual that is the operand": (lambda x, w: (h := jnp.sin(x)) @ w + h, 1),
    "two layers": (lambda x, w: (h := jax.nn.relu(x @ w) + x) @ w.T + h, 2),
    "the product is kept": (lambda x, w: ((y := x @ w), y + 1), 1),
    "two outputs": (lambda x, w: ((y := x @ w + w[1]) * x, y > 0), 1),
    "a narrower output": (lambda x, w: (x @ w > w[0]).astype(jnp.int8), 1),
    "a factor that is made between": (lambda x, w: x @ w * (w**2).sum(0), 1),
    "a neighbouring row": (lambda x, w: (y := x @ w) + jnp.roll(y, 1, 0), 0),
    "a mirrored row": (lambda x, w: (x @ w)[:, ::-1] + x, 0),
    "a row's maximum": (lambda x, w: (y := x @ w) - y.max(1, keepdims=True), 0),
    "a state that the product reads": (residual_loop, 0),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_what_reads_its_own_element_runs_with_a_product(name, epilogues):
    function, expected_count = PROGRAMS[name]
    x, w = np.round(noise(16400, 64) * 4) / 4, np.round(noise(64, 64)) / 8
    found, count = epilogues(lambda: jax.jit(function)(x, w))
    assert_close(found, run_on("cpu", jax.jit(function), x, w), rtol=1e-4, atol=1e-4)
    assert count == expected_count


def test_a_donated_operand_is_not_written_while_it_is_read(epilogues):
    x, w = noise(16400, 64), noise(64, 64)
    function = jax.jit(lambda x: jax.nn.relu(x @ w) + x, donate_argnums=0)
    found, _ = epilogues(lambda: function(jnp.array(x)))
    assert_close(found, np.maximum(x @ w, 0) + x, rtol=1e-4, atol=1e-4)


def test_a_convolution_that_starts_again_adds_its_residual_once(epilogues):
    x, kernel = noise(2, 91, 91, 64), noise(3, 3, 64, 64) / 24
    x[1, 80, 80, 0] = np.inf

    def function(x):
        return convolve(x, kernel) + jnp.maximum(x, 0).cumsum(0)

    found, count = epilogues(lambda: jax.jit(function)(x))
    assert_close(found, run_on("cpu", jax.jit(function), x), rtol=1e-4, atol=1e-4)
    assert count == 1


def random_product(rng):
    dtype = rng.choice([np.float32] * 4 + [np.float64, np.int8, jnp.bfloat16])
    stored = rng.choice([dtype] * 3 + [np.int8]) if dtype == np.float32 else dtype
    wide = {np.int8: np.int32, jnp.bfloat16: np.float32}.get(dtype, dtype)
    heads, k = rng.choice([1, 1, 1, 3]), rng.choice([48, 70, 400, 800])
    n = 16 * rng.choice([1, 3, 4, 5, 12, 24, 33, 64, 4096] if k < 100 else [24, 33, 64])
    m = LEAST_BYTES // np.dtype(wide).itemsize // (heads * n) + rng.randint(1, 30)
    left, right = rng.choice(["hmk", "hmk", "hkm", "mhk"]), rng.choice(["hkn", "hnk"])
    formula = f"{left},{right}->{rng.choice(['hmn', 'mhn'])}"
    sizes = {"h": heads, "m": m, "n": n, "k": k}

    def product(x, w):
        return jnp.einsum(formula, x, w.astype(dtype), preferred_element_type=wide)

    return product, noise(*map(sizes.get, left), dtype=dtype), noise(*map(sizes.get, right), dtype=stored)


def random_convolution(rng):
    dtype = rng.choice([np.float32] * 3 + [np.float64])
    side, stride = rng.choice([(1, 1), (3, 1), (3, 1), (3, 2), (5, 1)])
    outputs = rng.choice([32, 48, 64, 144, 256])
    groups = rng.choice([1, 1, 1, 2, 8, outputs])
    inputs = 1 if groups == outputs else rng.choice([16, 24, 64])
    batch, width = rng.randint(1, 3), rng.randint(9, 300)
    height = LEAST_BYTES // np.dtype(dtype).itemsize // (batch * width * outputs) + rng.randint(1, 2)
    x = noise(batch, height * stride, width * stride, inputs * groups, dtype=dtype)
    return lambda x, w: convolve(x, w, stride, groups), x, noise(side, side, inputs, outputs, dtype=dtype)


ENDINGS = [
    lambda y, other: jnp.maximum(y + other[(0,) * (y.ndim - 1)], 0),
    lambda y, other: y * other[..., :1] + other,
    lambda y, other: (y - other, y < other),
    lambda y, other: jnp.where(lax.broadcasted_iota(np.int32, y.shape, y.ndim - 2) % 3 > 0, y, other),
    lambda y, other: (y + other).astype(jnp.bfloat16),
]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("make", [random_product, random_convolution])
def test_random_calls_give_the_same_bits(make, epilogues):
    seeds = range(*map(int, os.environ.get("FERRULE_SEEDS", "0:20").split(":")))
    with_epilogue = 0
    for rng in map(random.Random, seeds):
        call, x, w = make(rng)
        like = jax.eval_shape(call, x, w)
        ending, is_constant = rng.choice(ENDINGS), rng.random() < 0.4

        def function(x, given, other, call=call, ending=ending, w=w if is_constant else None):
            return ending(call(x, given if w is None else w), other)

        arguments = x, w, noise(*like.shape, dtype=like.dtype)
        with_epilogue += epilogues(lambda f=function, a=arguments: jax.jit(f)(*a))[1]
    # The others are narrow floats, or have a transposed result or a sum that is short beside its ending.
    assert with_epilogue >= len(seeds) / 4


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))
        self.first, self.second, self.last = (nn.Conv2d(64, 64, side, padding="same") for side in (3, 1, 1))

    def forward(self, x):
        image = self.first(x.permute(0, 3, 1, 2)).relu()
        return self.last(self.second(image).relu() + image).permute(0, 2, 3, 1) + self.dense(x)


@pytest.mark.parametrize("is_live", [False, True])
def test_epilogues_stop_at_the_real_sizes(is_live, epilogues, tmp_path):
    module = Layers().requires_grad_(False)
    inputs = [
        torch.from_numpy(noise(*size, 64)) for size in [(2, 31, 40), (3, 80, 91), (2, 45, 77), (1, 9, 5)]
    ]
    sizes = [dict.fromkeys(range(3), torch.export.Dim.AUTO)]
    program = torch.export.export(module, (inputs[0],), dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "model.pt2")

    def compute():
        if is_live:
            return list(map(ferrule.torch.compile(program), inputs))
        model = ferrule.load(tmp_path / "model.pt2")
        return [model(x.numpy()) for x in inputs]

    found, count = epilogues(compute)
    assert_close(found, [module(x).numpy() for x in inputs], rtol=1e-3, atol=1e-3)
    assert count >= 3


@pytest.mark.parametrize("cpu", ["", "avx2", "portable"])
def test_the_tiles_of_many_threads_and_other_processors_give_the_same_bits(cpu):
    if cpu == "avx2" and platform.machine() != "x86_64":
        pytest.skip("it needs x86-64")
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "random_calls"]
    variables = {"FERRULE_THREADS": "7", "FERRULE_SEEDS": "20:30", "FERRULE_CPU": cpu}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
