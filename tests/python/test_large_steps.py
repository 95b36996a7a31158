"""Steps that are large enough to be cut up among threads or into strips."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse

from reference import assert_matches_cpu, run_on

pytestmark = pytest.mark.usefixtures("x64")


def integers(seed, low, high, *shape, dtype=np.int32):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Gives the plans of what the test has compiled."""
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    return lambda: "".join(path.read_text() for path in tmp_path.glob("*/*-plan.txt"))


@pytest.mark.parametrize("order", [np.sort, np.asarray])
@pytest.mark.parametrize(
    ("method", "dtype", "width"),
    [
        ("add", np.float32, ()),
        ("add", np.float64, (3,)),
        ("add", np.int64, (2, 2)),
        ("add", np.float32, (117,)),
        ("max", np.float32, (24,)),
        ("min", np.float64, (7,)),
        ("max", np.int32, ()),
        ("min", np.int64, (20,)),
        ("max", np.uint32, (20,)),
        ("max", np.uint64, (3,)),
        ("set", np.int32, ()),
        ("set", np.float64, (12,)),
    ],
)
def test_scatters_apply_updates_in_order(method, dtype, width, order, plan):
    count = 70_001 // int(np.prod(width)) + 3000
    rows = order(integers(0, -11_000, 11_000, count))
    updates = normal(1, count, *width) * 100
    is_float = np.issubdtype(dtype, np.floating)
    updates = (updates if is_float else updates.astype(np.int64)).astype(dtype)
    if is_float and method in ("max", "min"):
        updates[::5] = np.random.default_rng(2).choice([0.0, -0.0, 0.0, -0.0, np.nan], updates[::5].shape)
    function = jax.jit(lambda x, rows, updates: getattr(x.at[rows], method)(updates))
    target = np.zeros((10_000, *width), dtype)
    actual, expected = (run_on(name, function, target, rows, updates) for name in ("ferrule", "cpu"))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))
    assert "ferrule.scatter" in plan()


@pytest.mark.parametrize("index_type", [np.int16, np.int32, np.int64])
@pytest.mark.parametrize("mode", ["fill", "clip"])
def test_scatters_of_gathered_rows(index_type, mode, plan):
    def run(grid, x, i, j, picks, weights):
        picked = x.at[picks].get(mode=mode, fill_value=2)
        return grid.at[i, j].add(picked * weights[..., None]), grid.at[i, j].max(picked)

    indices = [
        integers(seed, -3, high + 3, 90, 200, dtype=index_type) for seed, high in enumerate([40, 50, 70])
    ]
    data = [integers(4, -5, 5, *shape, dtype=np.float32) for shape in [(40, 50, 8), (70, 8), (90, 200)]]
    assert_matches_cpu(run, *data[:2], *indices, data[2], rtol=0, atol=0)
    assert plan().count("ferrule.scatter") >= 2


@pytest.mark.parametrize("columns", [(), (20,)])
def test_sparse_products_store_no_terms(columns):
    count = 100_000
    indices = np.stack([np.sort(integers(0, 0, 3000, count)), integers(1, 0, 2000, count)], 1)
    indices[-100:] = 3000, 2000

    def run(data, indices, x):
        matrix = sparse.BCOO((data, indices), shape=(3000, 2000))
        return matrix.T @ (matrix @ x)

    arguments = (
        integers(2, -2, 3, count, dtype=np.float64),
        indices,
        integers(3, -2, 3, 2000, *columns, dtype=np.float64),
    )
    assert_matches_cpu(run, *arguments, rtol=0, atol=0)
    assert temporary_bytes(run, *arguments) < 4 << 20


def temporary_bytes(function, *arguments):
    placed = jax.device_put(arguments, jax.devices("ferrule")[0])
    return jax.jit(function).lower(*placed).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("shape", [(1_000_003,), (3, 700, 500)])
def test_a_long_chain_stores_only_its_results(shape):
    def run(x, shift):
        terms = [x]
        for i in range(60):
            terms.append(jnp.sin(terms[-1] + shift) / 2 + terms[i // 2] / 3)
        return terms[-1], terms[30]

    arguments = normal(0, *shape), normal(1, shape[-1])
    assert_matches_cpu(run, *arguments, atol=1e-5)
    assert temporary_bytes(run, *arguments) < 2 << 20


@pytest.mark.parametrize(("rows", "columns"), [(32_768, ()), (33_333, ()), (33_333, (3,))])
def test_a_tall_matrix_is_read_once(rows, columns, plan):
    def run(w, x, y):
        def step(w, _):
            scores = x @ w
            peak = scores.max()
            return w - jnp.sign(x.T @ (jnp.clip(scores, -9, 9) - y)), (peak, scores)

        return lax.scan(step, w, None, 2)

    shapes = (64, *columns), (rows, 64), (rows, *columns)
    assert_matches_cpu(
        run, *(integers(i, -2, 3, *s, dtype=np.float32) for i, s in enumerate(shapes)), rtol=0, atol=0
    )
    assert "strips" in plan()


@pytest.mark.parametrize("numbers", [np, jnp])
@pytest.mark.parametrize("last", [0, 500])
def test_frames_of_a_signal(numbers, last):
    def run(x):
        frames = numbers.arange(40)[:, None] * 16 + numbers.arange(25) * 3 + 5 + last
        return x[:, frames], x.T[frames], x[1, frames.T], x[:, frames[:, 2]], x.T[frames[:, None], :2]

    assert_matches_cpu(run, normal(0, 3, 702), rtol=0, atol=0)


@pytest.mark.parametrize("length", [1_100_000, 1_048_583])
def test_long_scans(length):
    def run(x):
        return jnp.cumsum(x), lax.cummax(x * jnp.arange(length), reverse=True)

    assert_matches_cpu(run, integers(0, -9, 10, length))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("distinct", [1, 3, 500, 1 << 30])
def test_long_sorts(dtype, distinct):
    x = (1 + integers(0, 0, distinct, 300_007) / 2**24).astype(dtype)
    values, positions = run_on("ferrule", jax.jit(lambda x: (jnp.sort(x), jnp.argsort(x))), x)
    np.testing.assert_array_equal(values, np.sort(x))
    np.testing.assert_array_equal(positions, np.argsort(x, stable=True))


def test_results_do_not_depend_on_the_number_of_threads():
    script = """if True:
        import hashlib, jax, jax.numpy as jnp, numpy as np
        def run(a, x, rows):
            tall = x.reshape(-1, 64)
            return (
                jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.linalg.qr(a[:, :200]), jnp.linalg.inv(a),
                jnp.linalg.eigh(a[:150, :150] * (1 + 2j)), jnp.linalg.svd(a.reshape(-1, 4, 4)),
                jnp.fft.rfft(x[:200_006]), jnp.fft.fft(x[:1 << 17]), jnp.cumsum(x),
                jnp.zeros(200_000).at[rows].add(x[:300_000]), tall.T @ jnp.tanh(tall @ x[:64]),
            )
        random = np.random.default_rng(0)
        a, x = (random.standard_normal(shape, np.float32) for shape in [(400, 400), 1 << 21])
        for result in jax.tree.leaves(jax.jit(run)(a, x, random.integers(0, 200_000, 300_000))):
            print(hashlib.sha256(np.asarray(result).tobytes()).hexdigest())
    """

    def digests(threads):
        settings = os.environ | {"JAX_PLATFORMS": "ferrule", "FERRULE_THREADS": threads}
        return subprocess.run(
            [sys.executable, "-c", script], env=settings, capture_output=True, text=True, check=True
        ).stdout.split()

    assert digests("1") == digests("5")
