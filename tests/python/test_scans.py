"""Counted loops: work that moves out of them, the arrays that they fill, and updates that they refuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reference import assert_matches_cpu

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(70, 2, 3)).astype(np.float32)
MATRIX = RNG.normal(size=(6, 900)).astype(np.float32)

# Each makes a costly f32[3] from one trip's f32[2,3] input and its number, and not from the state.
TERMS = {
    "slices": lambda x, i: jnp.sin(x.T[::-1, 1]) + jnp.pad(jnp.exp(x[0, ::2]), (1, 0)),
    "joined": lambda x, i: jnp.tanh(jnp.concatenate([x, x[:1] * i]).max(0)),
    "argmax": lambda x, i: jnp.cos(x[0] + x.argmax()),
    "row times matrix": lambda x, i: (x.ravel() @ MATRIX)[:3],
    "matrix times columns": lambda x, i: (MATRIX.reshape(-1, 2) @ x)[7],
    "folded key": lambda x, i: jax.random.normal(jax.random.fold_in(jax.random.key(3), i), (3,)),
    "shifted rows": lambda x, i: jnp.exp(jnp.asarray(INPUTS.reshape(3, -1))[:, i + 5]),
    "rows out of bounds": lambda x, i: jnp.exp(jnp.asarray(INPUTS.reshape(3, -1))[:, i + 100]),
}


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("reverse", [False, True])
def test_terms_that_do_not_depend_on_the_state(term, reverse):
    def step(state, x):
        total, i = state
        total = total / 2 + TERMS[term](x, i)
        return (total, i + 1), total

    assert_matches_cpu(lambda xs: lax.scan(step, (jnp.ones(3), 0), xs, reverse=reverse), INPUTS, atol=1e-5)


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("reverse", [False, True])
def test_terms_that_are_only_stacked(term, reverse):
    def step(state, x):
        total, i = state
        return (total / 2 + x, i + 1), (TERMS[term](total, i) * x[0], jnp.log(1 + total**2).sum(), total, i)

    assert_matches_cpu(lambda xs: lax.scan(step, (xs[0], 0), xs, reverse=reverse), INPUTS, atol=1e-5)


@pytest.mark.parametrize("key_reads_state", [False, True])
def test_a_key_that_is_split_in_each_trip(key_reads_state):
    def step(state, _):
        key, total = state
        following, now = jax.random.split(jax.random.fold_in(key, total % 3) if key_reads_state else key)
        return (following, total * 3 + jax.random.bits(now) + key[0]), key

    assert_matches_cpu(
        lambda key: lax.scan(step, (key, jnp.uint32(0)), length=50), np.array([1, 2], np.uint32)
    )


@pytest.mark.parametrize(
    ("trips", "row"),
    [
        (50, lambda i: i),
        (50, lambda i: 49 - i),
        (49, lambda i: i),
        (50, lambda i: i + 1),
        (50, lambda i: i + i),
    ],
)
@pytest.mark.parametrize("reads", [False, True])
def test_a_stack_keeps_its_first_contents_where_they_matter(trips, row, reads):
    def step(i, stack):
        return lax.dynamic_update_index_in_dim(
            stack, jnp.full(3, i) + (stack[-1].sum() if reads else 0), row(i), 0
        )

    assert_matches_cpu(
        lambda x: lax.fori_loop(0, trips, step, x), np.arange(150, dtype=np.int32).reshape(50, 3)
    )


MOVES = {
    "one": lambda x, i: x.at[i[0]].add(3),
    "swap": lambda x, i: x.at[i[0]].set(x[i[1]]).at[i[1]].set(x[i[0]]),
    "scatter": lambda x, i: x.at[i].add(i),
    "mixed": lambda x, i: lax.dynamic_update_slice(x.at[i // 2].mul(3), i, (i[2],)),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("choice", ["where", "cond", "vmap"])
def test_a_move_is_tried_and_then_accepted_or_not(move, choice):
    def step(x, i):
        moved = MOVES[move](x, i)
        accept = (moved[i[0]] + x[i[2]]) % 3 > 0
        chosen = (
            lax.cond(accept, lambda: moved, lambda: x) if choice == "cond" else jnp.where(accept, moved, x)
        )
        return chosen, accept

    def run(x, indices):
        return lax.scan(step, x, indices)

    # Some indices repeat, and some are out of bounds.
    indices = np.random.default_rng(0).integers(0, 210, (5, 300, 3), np.int32) // 4 * 4
    x = np.arange(200, dtype=np.int32)
    if choice == "vmap":
        assert_matches_cpu(jax.vmap(run, (None, 0)), x, indices)
    else:
        assert_matches_cpu(run, x, indices[0])


def clocked(x):
    return lax.scan(lambda s, _: ((jnp.sin(s[0]) + s[1], s[1] + 0.1), s[1]), (x, 0.0), length=2000)


def shared_table(x):
    def step(i, state):
        return jnp.sin(state[0]) + state[1][i], state[1].at[i + 1].set(i)

    return lax.fori_loop(0, 100, step, (x, jnp.zeros(100_000)))


def wide_product(x):
    return lax.scan(
        lambda h, row: (jnp.tanh(h + (row @ jnp.tile(MATRIX[:4], 4))[:4]), None), x[:4], x.reshape(-1, 4)
    )


@pytest.mark.parametrize("function", [clocked, shared_table, wide_product])
def test_work_that_leaves_a_loop_takes_little_memory(function):
    x = RNG.normal(size=20_000).astype(np.float32)
    assert jax.jit(function).lower(x).compile().memory_analysis().temp_size_in_bytes < 1 << 20
    assert_matches_cpu(function, x, rtol=1e-3, atol=1e-3)


LATTICES = {
    "ring": lambda c, k, i: c[i] + 0.1 * (k[i] * jnp.sin(c[i - 1]) - c[i] * c[i - 2] / (2 + c[i] ** 2)),
    "line": lambda c, k, i: jnp.tanh(c[i] * k[0] + (c[i - 1] * 0.5 - 0.2 if i else 1)) * 0.7 + 0.1,
    "shuffled": lambda c, k, i: jnp.where(c[i] > 0, jnp.cos(c[i * 7 % 20]) / 2, jnp.exp(k[i] * c[i]) / 9),
    "mean field": lambda c, k, i: (c[i] + sum(c) / 40 + jnp.sin(c[i])) / (3 + i),
}


@pytest.mark.parametrize("lattice", LATTICES)
def test_many_scalars_that_advance_alike(lattice):
    def step(state):
        n, c, k = state
        return n + 1, [LATTICES[lattice](c, k, i) for i in range(20)], k

    def run(x):
        return lax.while_loop(lambda s: (s[0] < 9) & (s[1][3] < 50), step, (0, list(x), x[::-1]))[:2]

    assert_matches_cpu(run, INPUTS.ravel()[:20], atol=1e-5)
