"""Loops under `vmap`, which run in strips or with the batch moved."""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reference import assert_matches_cpu

SEEDS = range(*map(int, os.environ.get("FERRULE_SEEDS", "0:6").split(":")))
TABLE = np.arange(12, dtype=np.int32).reshape(3, 4) * 7 % 5


def countdown(m, v, i):
    def step(state):
        return state[0] - 1, state[1].at[state[0] % 3].add(i)

    return lax.while_loop(lambda state: state[0] > 0, step, (v[0] % 5, m))[1], v


# Each changes one member's state, an i32[3,4] and an i32[20], in trip `i`. Integers leave no rounding.
STEPS = [
    lambda m, v, i: (m * 3 + TABLE, v ^ i),
    lambda m, v, i: (m.T.reshape(3, 4), v[::-1]),
    lambda m, v, i: (jnp.roll(m, 1, 1) + v[:4], jnp.concatenate([m[1], v[4:]])),
    lambda m, v, i: (jnp.pad(m[1:, ::2], ((0, 1), (1, 1))) + m, v),
    lambda m, v, i: (m - m.max(0), v + m.sum()),
    lambda m, v, i: (jnp.cumsum(m, 1), v + m.argmax().astype(v.dtype)),
    lambda m, v, i: (m @ m.T @ TABLE, v),
    lambda m, v, i: (jnp.sort(m, 0), v + lax.top_k(v, 2)[0][1]),
    lambda m, v, i: (m + v[m % 20], v + m[v[0] % 3, v[1] % 4]),
    lambda m, v, i: (m.at[i % 3].add(v[:4]), v.at[i].set(m[0, 0])),
    lambda m, v, i: (m.at[v[:3] % 4, v[3:6] % 4].add(i), v.at[m[0] % 24].add(1)),
    lambda m, v, i: (m.at[:, jnp.array([3, 0]) ^ i % 2].max(v[:2]), v + lax.dynamic_index_in_dim(m, i, 1)[0]),
    lambda m, v, i: lax.cond(i % 3 == 0, lambda: (m + jnp.sort(v)[:4], v), lambda: (m, -v)),
    lambda m, v, i: lax.cond(v[2] % 2 == 0, lambda: (m.at[1, v[3] % 4].set(i), v), lambda: (m, v + 1)),
    lambda m, v, i: (m + lax.axis_index("batch"), lax.optimization_barrier(v)),
    lambda m, v, i: (m + jax.random.randint(jax.random.key(v[0]), (3, 4), 0, 9), v),
    lambda m, v, i: (m + (v[:, None] * m[0]).sum(0), v.reshape(5, 4).T.ravel()),
    countdown,
]
# These tie the members together.
COUPLED_STEPS = [
    lambda m, v, i: (m + lax.pmax(m, "batch"), v),
    lambda m, v, i: (m, v + lax.all_gather(v, "batch")[3]),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_steps(seed):
    choose = random.Random(seed)
    steps = [STEPS[(3 * seed + k) % len(STEPS)] for k in range(3)] + choose.choices(STEPS, k=3)
    steps += [choose.choice(COUPLED_STEPS)] * (seed % 4 == 3)
    choose.shuffle(steps)
    size, axes = choose.choice([9, 50, 100, 200]), (choose.randrange(3), choose.randrange(2))

    def step(state, i):
        for change in steps:
            state = change(*state, i)
        return state, state[0][0] + i

    def member(m, v):
        (m, v), rows = lax.scan(step, (m + 1, v), jnp.arange(31))
        back = lax.scan(lambda total, row: (3 * total + row, None), m[2], rows, reverse=True)[0]
        return m, v.sum(), back, rows[::2]

    def batch_of(axis, *shape):
        return np.moveaxis(np.random.default_rng(seed).integers(0, 99, (size, *shape), np.int32), 0, axis)

    function = jax.vmap(member, axes, axis_name="batch")
    assert_matches_cpu(function, batch_of(axes[0], 3, 4), batch_of(axes[1], 20))


STARTS = np.arange(1, 3001, dtype=np.int32)


def collatz(n):
    return jnp.where(n % 2 == 0, n // 2, 3 * n + 1)


def test_members_stop_at_different_trips():
    def count(n):
        return lax.while_loop(lambda s: ~(s[0] <= 1), lambda s: (collatz(s[0]), s[1] + 1), (n, 0))

    assert_matches_cpu(jax.vmap(count), STARTS)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("returns_trips", [False, True])
def test_a_loop_until_all_are_done_runs_all_its_trips(is_masked, returns_trips):
    def step(state):
        n, total, trips = state
        return jnp.where(n > 1, collatz(n), n), total + jnp.where(n > 1, trips, not is_masked), trips + 1

    def run(n):
        _, total, trips = lax.while_loop(lambda s: (s[0] > 1).any() & (s[2] < 150), step, (n, n, 0))
        return total, trips if returns_trips else 0

    assert_matches_cpu(run, STARTS)


def test_strips_share_a_key_and_draw_their_own_numbers():
    def step(state, _):
        key, now = jax.random.split(state[0])
        return (key, state[1] + jax.random.bits(now, (1000, 2))), None

    def run(key):
        return lax.scan(step, (key, jnp.zeros((1000, 2), jnp.uint32)), length=20)[0]

    assert_matches_cpu(run, np.array([1, 2], np.uint32))


def test_strips_call_libraries_and_carry_gradients():
    def loss(a, w):
        def step(x, _):
            x = jnp.tanh(jnp.linalg.solve(a + 8 * jnp.eye(10), x + 1) @ w)
            return x, x @ x

        return lax.scan(step, a[0], length=30)[1].sum()

    rng = np.random.default_rng(0)
    a, w = rng.normal(size=(70, 10, 10)).astype(np.float32), rng.normal(size=(10, 10)).astype(np.float32)
    assert_matches_cpu(jax.vmap(jax.grad(loss), (0, None)), a, w, rtol=1e-3, atol=1e-4)
