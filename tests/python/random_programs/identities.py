"""Programs on data that rounds, whose results are statements that hold exactly whatever the rounding.

They fail where one value is computed twice and the copies differ, which no tolerance would show.
"""

import jax
import jax.numpy as jnp
from jax import lax

from random_programs.case import F32, F64, I32, Case, data


def recipe(r):
    """Some way from a matrix, a vector, an earlier result and a counter to a number for each row."""
    start = r.choice(
        [
            lambda w, x, state, i: w @ x,
            lambda w, x, state, i: w @ x + jnp.tanh(state),
            lambda w, x, state, i: (w * x).sum(1),
            lambda w, x, state, i: ((w - x) ** 2).mean(1),
            lambda w, x, state, i: jnp.cumsum(w * x, 1)[:, -1],
            lambda w, x, state, i: jax.nn.logsumexp(w + x, 1),
            lambda w, x, state, i: w[:, 0] * x.sum() + w[:, -1],
            lambda w, x, state, i: w[:, 0] * x[0] + x[-1],
            lambda w, x, state, i: jnp.sin(jnp.full(len(w), 0.37, w.dtype) * i.astype(w.dtype)),
            lambda w, x, state, i: jnp.full(len(w), x @ x),
            lambda w, x, state, i: jax.random.normal(
                jax.random.fold_in(jax.random.key(0), i), w.shape, w.dtype
            ).sum(1),
        ]
    )
    steps = r.choices(
        [
            lambda v, w: v * w[:, 0] + 0.3,
            lambda v, w: 1.7 - v * 1.1,
            lambda v, w: v / 3,
            lambda v, w: jnp.tanh(v / 8),
            lambda v, w: jnp.exp(-abs(v)),
            lambda v, w: (1 + v * v) ** 1.5,
            lambda v, w: v - v.mean(),
            lambda v, w: jnp.roll(v, 1),
        ],
        k=r.choice([0, 0, 1, 2, 3]),
    )

    def make(w, x, state, i):
        value = start(w, x, state, i)
        for step in steps:
            value = step(value, w)
        return value

    return make


def in_a_scan(r, trips):
    make, costly, reverse = (
        recipe(r),
        r.choice([jnp.sqrt, jnp.log1p, lambda v: v, lambda v: jnp.sqrt(jnp.tanh(v))]),
        r.random() < 0.2,
    )
    # Each output that is kept changes what the passes may move.
    keeps = [r.random() < 0.6 for _ in range(5)]

    def run(w, xs, offset):
        def step(state, inputs):
            peak, last = state
            value = make(w, inputs[1], last, inputs[0])
            top = jnp.maximum(peak, value) + offset * 0
            return (top, value), (costly(top - value), (top == value) | (top == peak), value, top, last)

        start = (jnp.full(len(w), -jnp.inf, w.dtype), jnp.zeros(len(w), w.dtype))
        (peak, last), outputs = lax.scan(step, start, (jnp.arange(trips, dtype=I32), xs), reverse=reverse)
        gaps, is_either, values, peaks, earlier = (y[::-1] if reverse else y for y in outputs)
        facts = [
            is_either,
            (values.max(0) == peak) & (values[-1] == last),
            peaks == lax.cummax(values),
            earlier[1:] == values[:-1],
            peaks[-1] == peak,
        ]
        return [gaps >= 0, *(fact for fact, keep in zip(facts, keeps, strict=True) if keep)]

    return run


def in_a_while(r, trips):
    make = recipe(r)

    def run(w, xs, offset):
        def step(state):
            i, peak, _, seen = state
            value = make(w, xs[i], seen[0], i)
            return i + 1, jnp.maximum(peak, value) + offset * 0, value, seen.at[i].set(value)

        lowest = jnp.full(len(w), -jnp.inf, w.dtype)
        start = (jnp.int32(0), lowest, lowest, jnp.zeros((trips, len(w)), w.dtype))
        count, peak, last, seen = lax.while_loop(
            lambda s: (s[0] < 2) | ((s[0] < trips) & (s[2][0] * 1.1 - offset < 2)), step, start
        )
        return [
            seen[count - 1] == last,
            jnp.where(jnp.arange(trips)[:, None] < count, seen, -jnp.inf).max(0) == peak,
        ]

    return run


def side_by_side(r, trips):
    make, axis, keeps = recipe(r), r.randrange(2), [r.random() < 0.6 for _ in range(6)]

    def run(w, xs, offset):
        v = jax.vmap(lambda x, i: make(w, x, w[:, 0], i))(xs, jnp.arange(trips, dtype=I32)) + offset
        top = v.max(axis, keepdims=True)
        facts = [
            lambda: (v == top).any(axis),
            lambda: jnp.take_along_axis(v, v.argmax(axis, keepdims=True), axis) == top,
            lambda: v == lax.optimization_barrier(v.T).T,
            lambda: jnp.sort(v, axis).take(jnp.array([-1]), axis) == top,
            lambda: lax.cond(offset > 0, lambda: v - v[::-1][::-1], lambda: v * 0) == 0,
            lambda: jnp.maximum(v[1:], v[:-1]).max() == v.max(),
        ]
        return [jnp.sqrt(top - v) >= 0, *(fact() for fact, keep in zip(facts, keeps, strict=True) if keep)]

    return run


def cancelling(r, trips):
    divisor, keeps = r.choice([3, 7, 10, 41, 49, 1000]), [r.random() < 0.5 for _ in range(6)]

    def run(w, xs, offset):
        a, x = xs + offset, w[0]
        # Equal values, which the compiler cannot see to be so.
        b, y = lax.optimization_barrier((-a, x))
        whole = jnp.round(xs * 500)
        facts = [
            lambda: a * x + b * y == 0,
            lambda: (b * y).T + (a * x).T == 0,
            lambda: (jnp.stack([a, b], -1) * x[:, None]).sum(-1) == 0,
            lambda: (
                lax.scan(lambda total, c: (total + c * x, None), jnp.zeros_like(a), jnp.stack([a, b]))[0] == 0
            ),
            lambda: lax.optimization_barrier(a * x) + lax.optimization_barrier(b * y) == 0,
            lambda: lax.optimization_barrier(whole * divisor) / divisor == whole,
        ]
        # One at a time, or they would share their products.
        return [facts[keeps.index(True) if any(keeps) else 0]()]

    return run


def identities(r):
    t = r.choice([F32, F32, F32, F64])
    batch = r.choice([None, None, None, 8, 33, 300, 1100])
    while True:
        trips, rows, columns = (
            r.choice([5, 31, 32, 40, 200, 300, 5000]),
            r.choice([1, 2, 3, 8, 15, 16, 40]),
            r.choice([2, 3, 4, 5, 15, 32, 100, 700]),
        )
        if trips * rows * columns * (batch or 1) < 2e7:
            break
    kind = r.choice([in_a_scan, in_a_scan, in_a_scan, in_a_while, side_by_side, side_by_side, cancelling])
    function, shapes = kind(r, trips), [(rows, columns), (trips, columns), ()]
    axes = (r.choice([0, None]), r.choice([0, None]), 0)
    if batch:
        function = jax.vmap(function, axes)
        shapes = [
            shape if axis is None else (batch, *shape) for shape, axis in zip(shapes, axes, strict=True)
        ]
    return Case(
        function,
        lambda g: [data(g, s, t, smooth=True) for s in shapes],
        note=f"{kind.__name__} {shapes} {t}",
        states_identities=True,
    )
