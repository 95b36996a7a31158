"""Programs as people write them: lists of scalars, and everyday NumPy."""

import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from random_programs.case import F32, F64, I32, Case, data, with_gradient


def scalars(r):
    """Many carried scalars that advance alike, with exceptions."""
    n, t, trips = (
        r.choice([12, 13, 15, 16, 17, 24, 31, 33, 40, 65]),
        r.choice([F32, F32, F64, np.dtype("float16")]),
        r.choice([2, 5, 33, 40]),
    )
    seed, kind, grad = (
        r.random(),
        r.choice(["scan", "while", "vmap"]),
        r.random() < 0.2 and n < 20 and t.itemsize > 2,
    )
    wrap = lambda v: v - 16 * jnp.floor((v + 8) * 0.0625)

    def advance(xs, c, u):
        q = random.Random(seed)
        layers = [xs]
        for _ in range(q.randint(1, 3)):
            a, b = layers[-1], q.choice(layers)
            where = q.choice(
                [
                    lambda i: (i + 1) % n,
                    lambda i: i - 1,
                    lambda i: n - 1 - i,
                    lambda i: 0,
                    lambda i: min(i + 2, n - 1),
                    lambda i: i * 5 % n,
                ]
            )
            total = wrap(sum(a)) if q.random() < 0.15 else u
            forms = [
                lambda p, s, k: p * s + k,
                lambda p, s, k: s * p - k,
                lambda p, s, k: k - p + s,
                lambda p, s, k: jnp.maximum(p, s) + k,
                lambda p, s, k: jnp.where(p > s, p + k, s - p),
                lambda p, s, k: (p.astype(I32) // 2).astype(t) * s + k,
            ]
            form, odd, flips = q.choice(forms), q.sample(range(n), q.choice([0, 0, 1, 3])), q.random() < 0.3
            third = q.choice(
                [lambda i: c[i], lambda i: i % 5, lambda i, total=total: total, lambda i, b=b: b[i]]
            )
            layers.append(
                [
                    wrap(
                        (q.choice(forms) if i in odd else form)(
                            *(a[i], b[where(i)])[:: -1 if flips and i % 3 else 1], third(i)
                        )
                    )
                    for i in range(n)
                ]
            )
        new = layers[-1]
        for i in q.sample(range(n), q.choice([0, 0, 2])):
            new[i] = q.choice([xs[i], xs[i - 1], new[i - 1], u])
        return (q.sample(new, n) if q.random() < 0.2 else new), q.choice(layers)[q.randrange(n)]

    def run(x, c, us):
        if kind == "while" and not grad:
            return lax.while_loop(
                lambda s: (s[0] < trips) & (s[1][3] + s[1][7] < 11),
                lambda s: (s[0] + 1, advance(s[1], c, us[s[0]])[0]),
                (0, list(x)),
            )
        state, ys = lax.scan(lambda s, u: advance(s, c, u), list(x), us)
        return jnp.stack(state), ys

    function = (
        (lambda x, c, us: lax.map(lambda k: run(wrap(x + k), c, us), us[:2])) if kind == "vmap" else run
    )
    return Case(
        with_gradient(function) if grad and trips < 9 else function,
        lambda g: [data(g, s, t) for s in (n, n, trips)],
        1e-4 * grad,
    )


def idioms(r):
    """Chains of everyday NumPy idioms on one member's matrix `a` and row `v`, at sizes that coincide."""
    n = r.choice([3, 4, 7, 8, 16, 17, 24, 32, 33, 64, 100, 128, 257])
    batch, t = (
        r.choice([1, 5, 33, (1 << 15) // (n * n) + 1, (1 << 18) // (n * n) + 3]),
        r.choice([F32, F32, F32, F64, I32]),
    )
    i, wrap = (
        np.arange(n, dtype=I32),
        lambda x: x % 17 - 8 if t == I32 else x - 16 * jnp.floor((x + 8) * 0.0625),
    )
    at = lambda v: (v + 8).astype(I32) % n
    on_rows = [
        lambda a, v: a @ v,
        lambda a, v: v @ a,
        lambda a, v: a.max(0) - a.min(1) + v,
        lambda a, v: (a + v).min(1),
        lambda a, v: v[a.argmax(1)],
        lambda a, v: a[i, at(v)],
        lambda a, v: a[:, v.argmin()],
        lambda a, v: jnp.diagonal(a) * v.sum(),
        lambda a, v: jnp.cumsum(v) - v.max(),
        lambda a, v: jnp.searchsorted(jnp.cumsum(abs(v)), a[0] * n // 4, method="compare_all"),
        lambda a, v: jnp.searchsorted(jnp.sort(v), a[-1]),
        lambda a, v: jnp.zeros_like(v).at[at(v)].add(a[0]),
        lambda a, v: jnp.bincount(at(a).ravel(), length=n),
        lambda a, v: v[jnp.argsort(a[1])],
        lambda a, v: jnp.nonzero(v > 0, size=n)[0],
        lambda a, v: jnp.where(i < (v > 0).sum(), v, a[0]),
        lambda a, v: jnp.convolve(v, a[0, :3], "same"),
        lambda a, v: v.at[v.argmax()].set(a.sum()),
        lambda a, v: jnp.diff(v, prepend=a[0, 0]),
        lambda a, v: lax.associative_scan(jnp.maximum, v + a[2]),
        lambda a, v: jnp.repeat(v, at(a[0]) % 3, total_repeat_length=n),
        lambda a, v: jax.ops.segment_sum(a, at(v), n).sum(1),
        lambda a, v: (abs(a - v) ** 2).sum(1).argmin() + v,
        lambda a, v: jnp.pad(v, (2, 0), "reflect")[:n] + jnp.pad(v, (0, 2), "wrap")[2:],
        lambda a, v: lax.top_k(a.astype(I32), 2)[1].sum(1),
        lambda a, v: (v[:, None] < v).sum(1),
        lambda a, v: jnp.trace(a) + v[::-1],
        lambda a, v: lax.scan(lambda c, row: (wrap((c + row).max() + jnp.roll(c, 1)), c[c.argmax()]), v, a)[
            1
        ],
    ]
    on_matrices = [
        lambda a, v: a - a.sum(1, keepdims=True),
        lambda a, v: a.T + v,
        lambda a, v: a @ a,
        lambda a, v: a + jnp.outer(v, a[0]),
        lambda a, v: a[at(v)],
        lambda a, v: a[:, at(v)],
        lambda a, v: jnp.where(a == a.max(0), v, a),
        lambda a, v: jnp.tril(a) + jnp.triu(a.T, 1),
        lambda a, v: a + jnp.diag(v),
        lambda a, v: a.at[at(v)[0]].set(v),
        lambda a, v: a.at[:, a.sum(0).argmax()].add(v),
        lambda a, v: jnp.cumsum(a, 0) - jnp.cumsum(a, 1),
        lambda a, v: a.at[1:-1, 1:-1].set(a[2:, 1:-1] + a[:-2, 1:-1] - a[1:-1, 2:]),
        lambda a, v: jnp.take_along_axis(a, at(a.T), 1),
        lambda a, v: a * jax.nn.one_hot(a.argmin(1), n, dtype=t) + v,
        lambda a, v: jnp.rot90(a) - a,
        lambda a, v: jnp.sort(a, 0),
        lambda a, v: (a[:, :, None] + a[None, :, :]).min(1) if n < 40 else a,
        lambda a, v: jnp.concatenate([a[1:], v[None]]),
        lambda a, v: jnp.concatenate([a.sum(1, keepdims=True), a[:, :-1]], 1),
        lambda a, v: a.at[i, at(v)].set(v),
        lambda a, v: a[(i[:, None] + i) % n, i],
    ]
    steps = [
        (kind, r.randrange(len((on_rows, on_matrices)[kind])), r.random() < 0.5)
        for kind in r.choices([0, 1], k=r.randint(2, 5))
    ]

    def member(a, v):
        state = [v, a]
        for kind, which, clips in steps:
            made = (on_rows, on_matrices)[kind][which](state[1], state[0]).astype(t)
            state[kind] = jnp.clip(made, -8, 7) if clips else wrap(made)
        return state[1], state[0]

    trips, kept, shared = r.choice([0, 0, 0, 3]), r.choice([0, 1, 2]), r.random() < 0.15
    looped = (lambda a, v: lax.fori_loop(0, trips, lambda _, s: member(*s), (a, v))) if trips else member
    function = jax.vmap(
        lambda a, v: looped(a, v)[kept] if kept < 2 else looped(a, v), (None if shared else 0, 0)
    )
    return Case(
        function,
        lambda g: [data(g, (batch, n, n)[shared:], t), data(g, (batch, n), t)],
        0,
        f"{n=} {batch=} {steps} {trips=} {kept=}",
    )
