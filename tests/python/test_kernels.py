"""Shapes that reach each way of laying out a kernel: tiles, columns, overlapping tails and threads.

Inputs are small integers, so sums are exact in any order.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reference import assert_matches_cpu


def whole_numbers(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@pytest.fixture(params=["", "portable"])
def cpu(request, monkeypatch):
    monkeypatch.setenv("FERRULE_CPU", request.param)


def check(function, *args):
    """`function` takes NumPy or jax.numpy, and then the arrays."""
    actual = jax.jit(lambda *args: function(jnp, *args))(*args)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(function(np, *args)), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(512, 512), (331, 797), (20011, 7), (10, 30011), (14, 14)])
def test_transposes(cpu, shape, dtype):
    check(lambda _, x: x.T, whole_numbers(*shape, dtype=dtype))


@pytest.mark.parametrize("width", [7, 20, 39])
def test_long_vectors_of_odd_lengths_cross_loops_and_branches(cpu, width):
    def run(rows):
        def step(state, row):
            a, b = state
            return lax.cond(row[0] > 0, lambda: (b, a + row), lambda: (a - b, row)), None

        return lax.scan(step, (rows.sum(0), rows.max(0)), rows)[0]

    assert_matches_cpu(run, whole_numbers(40, width))


@pytest.mark.parametrize("width", [2, 3, 5, 8, 10, 16, 17, 100])
def test_rows_against_their_own_reductions(cpu, width):
    def centre(_, x):
        top = x.max(1, keepdims=True)
        return (x - top) * (x - top).sum(1, keepdims=True), top, x.argmin(1)

    check(centre, whole_numbers(5003, width))


@pytest.mark.parametrize("shape", [(1030, 1031), (100_003, 3), (7, 50_001)])
def test_reductions_along_each_axis(cpu, shape):
    check(lambda _, x: (x.sum(0), x.sum(1), x.sum(), x.argmax(0), x.min()), whole_numbers(*shape))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(513,), (200_003,), (70, 300)])
def test_the_first_of_several_nans_is_the_extreme(cpu, shape, dtype):
    x = whole_numbers(*shape, dtype=dtype)
    x[np.random.default_rng(1).random(shape) < 0.03] = np.nan
    check(lambda _, x: (x.argmax(0), x.argmin(0), x.argmax(-1), x.argmin()), x)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(1000,), (3, 1000), (1 << 20,)])
def test_a_running_product_stays_zero(cpu, shape, dtype):
    x = np.full(shape, 1000, dtype)
    x[..., 3] = 0
    check(lambda n, x: n.cumprod(x, -1), x)


@pytest.mark.parametrize("shape", [(3, 1000), (41, 14), (2, 17)])
def test_scans_along_the_vectors(cpu, shape):
    def scans(n, x):
        return (
            x.cumsum(1),
            x[:, ::-1].cumsum(1)[:, ::-1],
            n.maximum.accumulate(x, 1) if n is np else lax.cummax(x, 1),
        )

    check(scans, whole_numbers(*shape))


@pytest.mark.parametrize("shape", [(9, 100), (300, 1003)])
def test_costly_values_that_several_sweeps_of_a_row_need(cpu, shape):
    def normalise(n, x):
        roots = n.sqrt(x * x)
        from_top = n.sqrt((roots - roots.max(1, keepdims=True)) ** 2)
        return from_top * from_top.sum(1, keepdims=True) + roots

    def total(n, x):
        roots = n.sqrt(x * x)
        return (roots - roots.max(0)).sum(0)

    check(normalise, whole_numbers(*shape))
    check(total, whole_numbers(*shape))


@pytest.mark.parametrize("rows", [8, 53])
def test_much_work_on_the_results_of_reductions(cpu, rows):
    def scramble(_, x):
        y = x.sum(1) + x.argmax(1)
        for k in range(30):
            y = (y * 3 + k) & 1023
        return y

    check(scramble, whole_numbers(rows, 301, dtype=np.int32))


@pytest.mark.parametrize("updates", [(203,), (70_001,), (30_001, 3)])
def test_scatters_whose_updates_meet_or_fall_outside(cpu, updates):
    def scatters(x, at, updates):
        chosen = x.at[at]
        return chosen.add(updates), chosen.max(updates), chosen.set(updates)

    at = np.random.default_rng(0).integers(-60, 60, updates[0])
    assert_matches_cpu(scatters, whole_numbers(50, *updates[1:]), at, whole_numbers(*updates), rtol=0, atol=0)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("size", [3, 33, 101, 129])
def test_takes_from_small_tables(size, dtype):
    table = np.arange(5 * size, dtype=dtype).reshape(5, size)
    at = np.random.default_rng(0).integers(0, size, (5, 300))
    check(lambda n, table, at: (table[1][at], n.take_along_axis(table, at, 1)), table, at)


def test_distances_between_all_pairs(cpu):
    points = whole_numbers(301, 12), whole_numbers(203, 12, seed=1)
    check(lambda _, x, y: ((x[:, None] - y[None]) ** 2).sum(-1).max(1), *points)


@pytest.mark.parametrize("steps", [0, 1, 4, 5])
@pytest.mark.parametrize("shape", [(7, 6), (37, 10), (130, 67)])
def test_loops_that_overwrite_or_trade_their_state(shape, steps):
    def step(n, state):
        a, b, c = state
        return n.roll(a, 1, 0) + b, b + 1, c - c.sum(1, keepdims=True) % 3

    start = tuple(whole_numbers(*shape, dtype=np.int32, seed=seed) for seed in range(3))
    expected = start
    for _ in range(steps):
        expected = step(np, expected)
    actual = jax.jit(lambda state, steps: lax.fori_loop(0, steps, lambda _, s: step(jnp, s), state))(
        start, steps
    )
    np.testing.assert_array_equal(actual, expected)


def test_a_loop_body_too_long_for_one_function():
    def step(n, state):
        state = list(state)
        for k in range(400):
            state[k % 7] = (n.roll(state[(k + 3) % 7], 1) * 3 + state[k % 7].sum()) % 1009
        return state

    start = list(whole_numbers(7, 5, dtype=np.int32))
    actual = jax.jit(lambda state, steps: lax.fori_loop(0, steps, lambda _, s: step(jnp, s), state))(start, 3)
    np.testing.assert_array_equal(actual, step(np, step(np, step(np, start))))


@pytest.mark.parametrize("shape", [(4, 16, 7), (30, 40, 9), (500, 40, 9)])
def test_all_users_of_a_sum_see_the_same_rounding(cpu, shape):
    def from_first(x):
        sums = x.sum(-1)
        return sums - sums[:, :1]

    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_array_equal(np.asarray(jax.jit(from_first)(x))[:, 0], 0)


def test_a_long_chain_of_shuffles():
    def shuffle(_, x):
        for k in range(60):
            x = x.reshape(7, 15).T.reshape(-1) + k
        return x

    check(shuffle, whole_numbers(105))


def test_a_network_with_features_first():
    def network(x, w):
        y = jax.nn.relu(lax.conv(x, w, (1, 1), "SAME") + w[:, 0, :1, :1])
        y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 1), "SAME")
        z = lax.conv(y, w, (1, 1), "SAME") + y
        joined = jnp.concatenate([z[:, 2:, 1:], jnp.pad(y, ((0, 0), (0, 0), (0, 1), (0, 0)))[:, :2, 2:]], 1)
        return lax.conv(joined, w, (2, 1), "VALID")

    x, w = whole_numbers(2, 8, 18, 13), whole_numbers(8, 8, 3, 3)
    assert_matches_cpu(network, x, w)
    assert_matches_cpu(jax.grad(lambda x, w: network(x, w).sum(), (0, 1)), x, w)
