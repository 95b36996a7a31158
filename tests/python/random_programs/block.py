"""Random operations on a pool of arrays.

Unless the style is smooth, floats hold small whole numbers, so no order of summation changes a result.
"""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from random_programs.case import (
    F32,
    I32,
    is_complex,
    is_float,
    is_int,
)


class Block:
    """A nested block has a seed of its own, so that it traces alike each time."""

    def __init__(self, seed, style, pool, depth=0, counter=None):
        self.r, self.style, self.pool = random.Random(seed), style, list(pool)
        self.depth, self.counter = depth, counter

    def nested(self, seed, values, counter=None, count=None):
        outer = random.Random(seed).sample(self.pool, min(3, len(self.pool)))
        block = Block(
            seed,
            self.style,
            outer + list(values),
            self.depth + 1,
            self.counter if counter is None else counter,
        )
        return block.grow(count or block.r.randint(2, 7))

    def grow(self, count):
        names, weights = zip(*self.style["ops"].items())
        for _ in range(count):
            name = self.r.choices(names, weights)[0]
            if name in ("loop", "branch", "mapped") and self.depth >= 2:
                name = "binary"
            made = getattr(self, name)(self.pick())
            self.pool += [x for x in jax.tree.leaves(made) if x.size <= self.style["most"] and x.ndim <= 4]
        return self

    def seed(self):
        return self.r.getrandbits(32)

    def chance(self, p):
        return self.r.random() < p

    def pick(self, wanted=lambda x: True):
        pool = [x for x in self.pool if wanted(x)] or self.pool
        return (
            pool[-1 - min(int(self.r.expovariate(0.35)), len(pool) - 1)]
            if self.chance(0.6)
            else self.r.choice(pool)
        )

    def shape(self, rank=None):
        while True:
            shape = tuple(
                self.r.choices(
                    self.style["dims"], k=self.r.choice([0, 1, 1, 2, 2, 3]) if rank is None else rank
                )
            )
            if math.prod(shape) <= self.style["most"]:
                return shape

    def tame(self, x):
        if is_complex(x.dtype):
            return lax.complex(self.tame(x.real), self.tame(x.imag))
        if not is_float(x.dtype):
            return x
        if self.style["smooth"]:
            return self.r.choice([jnp.tanh, jnp.sin, lambda v: v * lax.rsqrt(1 + v * v), jax.nn.sigmoid])(x)
        return jnp.clip(x, -7, 7) if self.chance(0.15) else x - 16 * jnp.floor((x + 8) * 0.0625)

    def tame_sum(self, total, terms):
        """The sine of a long sum would show the sum's last bit, which depends on the order of its terms."""
        is_rounded = self.style["smooth"] and jnp.issubdtype(total.dtype, jnp.inexact)
        return self.tame(total * max(terms, 1) ** -0.5 if is_rounded else total)

    def wide(self, x):
        return (
            x.astype(F32)
            if is_float(x.dtype) and x.dtype.itemsize < 4
            else x.astype(I32)
            if x.dtype == bool
            else x
        )

    def cast(self, x, t):
        if x.dtype == t:
            return x
        if is_complex(x.dtype) and not is_complex(t):
            x = self.r.choice([jnp.real, jnp.imag])(x)
        if self.style["smooth"] and is_float(x.dtype) and not is_float(t):
            x = lax.iota(I32, x.size).reshape(x.shape) * 7 % 5 + (
                0 if self.counter is None else self.counter % 3
            )
        if t == np.bool_:
            return x > 0 if x.dtype != bool else x
        return (x % 8 if is_int(x.dtype) and not is_int(t) else x).astype(t)

    def fold(self, x, axes):
        kind = self.r.choice(["sum", "sum", "max", "min"])
        if x.dtype == bool:
            return self.r.choice([jnp.any, jnp.all])(x, axes)
        if kind == "sum" or is_complex(x.dtype) or x.size == 0:
            return self.tame_sum(jnp.sum(self.wide(x), axes), math.prod(x.shape[a] for a in axes)).astype(
                x.dtype
            )
        return getattr(jnp, kind)(x, axes)

    def resize(self, x, axis, n):
        m = x.shape[axis]
        if m >= n:
            stride = self.r.randint(1, min(3, m // max(n, 1)) or 1)
            start = self.r.randint(0, max(0, m - (n - 1) * stride - 1)) if n else 0
            return lax.slice_in_dim(x, start, start + max(0, (n - 1) * stride + 1), stride, axis)
        if m and self.chance(0.5):
            return jnp.take(x, jnp.arange(n) % m, axis)
        low = self.r.randint(0, n - m)
        return lax.pad(
            x,
            jnp.ones((), x.dtype),
            [(low, n - m - low, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)],
        )

    def fit(self, x, shape, t):
        """Makes any array one of this shape and type."""
        if x.shape != tuple(shape):
            free, places = list(range(len(shape))), {}
            self.r.shuffle(free)
            for same in (True, False):
                for axis in range(x.ndim):
                    place = next((p for p in free if not same or shape[p] == x.shape[axis]), None)
                    if axis not in places and place is not None and (same or self.chance(0.6)):
                        places[axis] = place
                        free.remove(place)
            if rest := tuple(a for a in range(x.ndim) if a not in places):
                x = self.fold(x, rest)
            places = [places[a] for a in sorted(places)]
            for axis in sorted(range(x.ndim), key=lambda a: shape[places[a]] - x.shape[a]):
                x = self.resize(x, axis, shape[places[axis]])
            x = lax.broadcast_in_dim(x.transpose(np.argsort(places).tolist()), shape, sorted(places))
        return self.cast(x, np.dtype(t))

    def like(self, x, t=None):
        wanted = (lambda y: y.shape == x.shape) if self.chance(0.6) else (lambda y: True)
        return self.fit(self.pick(wanted), x.shape, t or x.dtype)

    def index(self, n, shape=()):
        """Positions along an axis of length n, some out of range."""
        t = self.r.choice([I32] * 5 + [np.dtype(t) for t in ("int64", "uint32", "uint8", "int8")])
        if shape == () and self.counter is not None and self.chance(0.6):
            i = self.counter
            return self.r.choice(
                [i, i, i + 1, i - 1, n - 1 - i, i % max(n, 1), 2 * i, i // 2, (i * 7 + 3) % max(n, 1)]
            )
        if self.chance(0.15):
            return jnp.asarray(np.random.default_rng(self.seed()).integers(-1, n + 1, shape), I32)
        source = self.reduced_index() if self.chance(0.3) else self.pick(lambda x: is_int(x.dtype))
        i = self.fit(source, shape, I32)
        if shape and self.chance(0.6):
            i = i + lax.iota(I32, math.prod(shape)).reshape(shape) * self.r.choice([1, 3, 7])
        i = self.r.choice([i, i % max(n, 1), i % max(n, 1), i % (n + 4) - 2])
        return i.astype(t if n < 100 else I32)

    def reduced_index(self):
        """Positions that a reduction finds: the last of a mask's true elements, or the largest element."""
        x = self.pick(lambda v: v.ndim > 0 and v.size > 0)
        if x.ndim == 0 or x.size == 0:
            return jnp.int32(0)
        x, axis = self.cast(x, I32), self.r.randrange(x.ndim)
        return self.r.choice(
            [lambda: (x > 0).sum(axis) - 1, lambda: x.argmax(axis), lambda: x.argmin(), lambda: x.max(axis)]
        )().astype(I32)

    def unary(self, x):
        r = self.r
        if x.dtype == bool:
            return ~x
        if is_complex(x.dtype):
            return r.choice(
                [
                    jnp.conj,
                    jnp.negative,
                    jnp.real,
                    jnp.imag,
                    lambda v: v * 1j,
                    lambda v: self.tame(v * (1 + 2j)),
                ]
            )(x)
        if is_int(x.dtype):
            k = r.choice([1, 2, 3, 5, 7, 16, 100])
            return r.choice(
                [
                    jnp.abs,
                    jnp.negative,
                    jnp.invert,
                    jnp.sign,
                    lax.population_count,
                    lax.clz,
                    lambda v: v // k,
                    lambda v: v % k,
                    lambda v: v * k + 1,
                    lambda v: v - k,
                    lambda v: v >> k % 8,
                    lambda v: v & k,
                    lambda v: v << k % 8,
                    lambda v: jnp.clip(v, 1, k),
                    lambda v: v**3,
                    lambda v: lax.rem(v, jnp.array(k, v.dtype)),
                ]
            )(x)
        if self.style["smooth"]:
            return r.choice(
                [
                    jnp.cos,
                    jnp.tanh,
                    jax.nn.softplus,
                    jax.nn.gelu,
                    lambda v: jnp.exp(-v * v),
                    lambda v: v / 3,
                    lambda v: jnp.log1p(v * v),
                    lambda v: (1 + v * v) ** -1.5,
                    lax.erf,
                    lambda v: jax.nn.softmax(v, r.randrange(v.ndim)) if v.ndim and v.size else v,
                ]
            )(x)
        return r.choice(
            [
                jnp.abs,
                jnp.negative,
                jnp.sign,
                jax.nn.relu,
                lambda v: jnp.floor(v / 2),
                lambda v: jnp.round(v / 2),
                lambda v: self.tame(v**2),
                lambda v: jnp.nan_to_num(v, nan=1, posinf=2, neginf=3),
            ]
        )(x)

    def binary(self, x):
        y = self.like(x)
        if x.dtype == bool:
            return self.r.choice([jnp.logical_and, jnp.logical_or, jnp.logical_xor])(x, y)
        choices = [jnp.add, jnp.subtract, jnp.multiply, lambda a, b: a * b + self.like(a)]
        if not is_complex(x.dtype):
            choices += [jnp.maximum, jnp.minimum]
        if is_int(x.dtype):
            choices += [
                lambda a, b: lax.div(a, b + 1),
                lax.rem,
                lax.bitwise_xor,
                lax.bitwise_and,
                lax.bitwise_or,
                lax.shift_left,
                lax.shift_right_logical,
            ]
        return self.tame(self.r.choice(choices)(x, y))

    def test(self, shape):
        t = (
            I32
            if self.style["smooth"]
            else self.r.choice([t for t in self.style["types"] if not is_complex(t)])
        )
        a = self.fit(self.pick(), shape, t)
        compare = self.r.choice([lax.lt, lax.le, lax.gt, lax.ge, lax.ne, lax.eq])
        return compare(a, self.like(a) if self.chance(0.5) else jnp.ones_like(a))

    def select(self, x):
        return jnp.where(self.test(self.r.choice([x.shape, x.shape, ()])), x, self.like(x))

    def tie(self, x):
        """Ones, provided that every use of a value sees the same bits."""
        if not is_float(x.dtype) or x.size == 0:
            return x
        x, y = self.pick(lambda v: (v.shape, v.dtype) == (x.shape, x.dtype)), self.like(x)
        if x.ndim and self.chance(0.4):
            axis = self.r.randrange(x.ndim)
            top = x.max(axis, keepdims=True)
            holds = (x == top).any(axis, keepdims=True)
        else:
            top = jnp.maximum(x, y)
            holds = (x == top) | (y == top)
        return top, holds * jnp.cos(top)

    def convert(self, x):
        return self.fit(x, self.shape() if self.chance(0.4) else x.shape, self.r.choice(self.style["types"]))

    def move(self, x):
        r = self.r
        if x.ndim == 0:
            return self.fit(x, self.shape(), x.dtype)
        axis = r.randrange(x.ndim)
        n = x.shape[axis]
        pads = [
            (r.randint(-min(n // 2, 2), 3), r.randint(-min(n // 2, 2), 3), r.choice([0, 0, 1, 2]))
            if a == axis
            else (0, 0, 0)
            for a in range(x.ndim)
        ]
        return r.choice(
            [
                lambda: x.transpose(r.sample(range(x.ndim), x.ndim)),
                lambda: jnp.flip(x, axis),
                lambda: x.reshape(r.sample(x.shape, x.ndim)),
                lambda: x.ravel(),
                lambda: jnp.roll(x, r.choice([-1, 1, 2, 5]), axis),
                lambda: jnp.roll(x, self.index(n).astype(I32), axis),
                lambda: jnp.concatenate([x, self.like(x)], axis),
                lambda: jnp.stack([x, self.like(x), x][: r.randint(2, 3)], r.randint(0, x.ndim)),
                lambda: lax.pad(x, self.fit(self.pick(), (), x.dtype), pads),
                lambda: self.resize(x, axis, r.choice(self.style["dims"])),
                lambda: jnp.repeat(x, 2, axis),
                lambda: jnp.tril(x, r.randint(-1, 1)) if x.ndim > 1 else x[::-2],
                lambda: jnp.diagonal(x) if x.ndim > 1 else x[1::2],
            ]
        )()

    def reduce(self, x):
        r = self.r
        if x.ndim == 0 or x.size == 0:
            return self.fold(x, tuple(range(x.ndim)))
        axis = r.randrange(x.ndim)
        choices = [lambda: self.fold(x, tuple(r.sample(range(x.ndim), r.randint(1, x.ndim))))] * 3
        choices.append(
            lambda: self.tame_sum(lax.cumsum(self.wide(x), axis, self.chance(0.3)), x.shape[axis]).astype(
                x.dtype
            )
        )
        if not is_complex(x.dtype) and x.dtype != bool:
            window = [min(n, r.randint(1, 3)) for n in x.shape]
            strides, padding = [r.randint(1, w) for w in window], r.choice(["SAME", "VALID"])
            lowest = np.array(-np.inf if is_float(x.dtype) else jnp.iinfo(x.dtype).min, x.dtype)
            choices += [
                lambda: (
                    x - x.max(axis, keepdims=True)
                    if self.style["smooth"]
                    else self.tame(x - x.max(axis, keepdims=True))
                ),
                lambda: lax.reduce_window(x, lowest, lax.max, window, strides, padding),
                lambda: self.tame(
                    lax.reduce_window(x, np.zeros((), x.dtype), lax.add, window, strides, padding)
                ),
            ]
            if not self.style["smooth"]:
                choices += [
                    lambda: r.choice([jnp.argmax, jnp.argmin])(x, axis).astype(I32),
                    lambda: jnp.sort(x, axis),
                    lambda: r.choice([lax.cummax, lax.cummin])(x, axis, self.chance(0.3)),
                    lambda: jnp.argsort(x, axis, descending=self.chance(0.3)).astype(I32),
                ]
        return r.choice(choices)()

    def product(self, x):
        x = self.wide(x)
        if x.ndim == 0:
            return x
        axis = self.r.randrange(x.ndim)
        batch = [a for a in range(x.ndim) if a != axis and self.chance(0.25)]
        shape = [x.shape[a] for a in batch] + [x.shape[axis]] + list(self.shape(self.r.choice([0, 1, 1])))
        if max(math.prod(shape), x.size * shape[-1] // 64) > 4 * self.style["most"]:
            return x
        y = self.fit(self.pick(lambda v: v.ndim > 1), shape, x.dtype)
        z = lax.dot_general(x, y, (([axis], [len(batch)]), (batch, list(range(len(batch))))))
        return self.tame(
            z / math.sqrt(1 + x.shape[axis]) if self.style["smooth"] and is_float(z.dtype) else z
        )

    def window(self, x):
        sizes = [self.r.choice([n, n, 1, 1, self.r.randint(1, n)]) for n in x.shape]
        return sizes, [
            self.index(n).astype(I32) if s < n or self.chance(0.1) else jnp.int32(0)
            for n, s in zip(x.shape, sizes)
        ]

    def read(self, x):
        if x.ndim == 0 or x.size == 0:
            return x
        if self.chance(0.5):
            sizes, starts = self.window(x)
            piece = lax.dynamic_slice(x, starts, sizes, allow_negative_indices=self.chance(0.5))
            return piece.squeeze() if self.chance(0.6) else piece
        axis = self.r.randrange(x.ndim)
        if self.chance(0.3):
            return jnp.take_along_axis(x, self.index(x.shape[axis], x.shape).astype(I32), axis, mode="clip")
        i = self.index(x.shape[axis], self.shape(self.r.randint(0, 1)))
        return jnp.take(x, i, axis, mode=self.r.choice(["clip", "wrap", "fill"]), fill_value=1)

    def write(self, x):
        r = self.r
        if x.ndim == 0 or x.size == 0:
            return self.binary(x)
        if self.chance(0.5):
            sizes, starts = self.window(x)
            piece = self.fit(self.pick(), sizes, x.dtype)
            if self.chance(0.4):
                piece = self.binary(lax.dynamic_slice(x, [self.index(n).astype(I32) for n in x.shape], sizes))
            y = lax.dynamic_update_slice(x, piece, starts, allow_negative_indices=self.chance(0.5))
        else:
            shape = self.shape(r.choice([0, 1, 1]))
            axes = r.sample(range(x.ndim), r.randint(1, min(2, x.ndim)))
            at = tuple(
                self.index(n, shape)
                if a in axes
                else r.choice([slice(None)] * 3 + [slice(n // 2, None), slice(None, None, 2)])
                for a, n in enumerate(x.shape)
            )
            updates = jax.eval_shape(lambda v: v[at], x).shape
            if math.prod(updates) > 4 * self.style["most"]:
                return x
            adds = x.dtype != bool and (not is_float(x.dtype) or x.dtype.itemsize >= 4)
            kind = r.choice(
                ["set"]
                + ["add"] * 2 * adds
                + ["max", "min"] * (not is_complex(x.dtype) and not self.style["grad"])
            )
            y = getattr(x.at[at], kind)(
                self.fit(self.pick(), updates, x.dtype), mode=r.choice(["drop", "clip"])
            )
            if kind == "add" and not self.style["smooth"]:
                y = self.tame(y)
        if self.chance(0.3):  # As in accepting or rejecting a move, where the test may read the update.
            self.pool += [y] * self.chance(0.5)
            return (
                jnp.where(self.test(()), y, x)
                if self.chance(0.6)
                else lax.cond(self.test(()), lambda: x, lambda: y)
            )
        return y

    def noise(self, x):
        key = jax.random.fold_in(jax.random.key(self.r.randrange(99)), self.index(50).astype(I32))
        shape = x.shape if x.size < 200 else ()
        return (
            jax.random.uniform(key, shape, F32)
            if self.style["smooth"]
            else jax.random.randint(key, shape, -7, 8, I32)
        )

    def advance(self, state):
        """The next values of a loop's state: some kept, swapped, repeated or updated in place."""
        new = []
        for x in state:
            twins = [y for y in [*state, *new] if (y.shape, y.dtype) == (x.shape, x.dtype)]
            make = self.r.choice(
                [
                    self.like,
                    self.binary,
                    self.binary,
                    self.write,
                    self.write,
                    self.select,
                    lambda _, twins=twins: self.r.choice(twins),
                ]
            )
            new.append(make(x))
            self.pool += new[-1:] * self.chance(0.6)
        return new

    def loop(self, x, trips=None):
        r, seed = self.r, self.seed()
        state = [x] + [self.pick() for _ in range(r.randint(0, 3))]
        state += [self.like(x)] * self.chance(0.4)
        if trips is None:
            trips = r.choice(
                self.style["trips"] if self.depth == 0 else [0, 1, 2, 3, 5, 9] + [33] * (x.size < 20)
            )
        kind = r.choice(["scan"] * 3 + ["fori"] + ["while", "open"] * (not self.style["grad"]))
        if kind == "scan":
            xs = [
                self.fit(
                    self.pick(lambda v: v.shape[:1] == (trips,)),
                    (trips, *self.shape(r.randint(0, 1))),
                    r.choice(self.style["types"]),
                )
                for _ in range(r.randint(0, 2))
            ]

            def step(state, inputs):
                block = self.nested(seed, [*inputs[1], *state], inputs[0])
                state = block.advance(state)
                block.grow(block.r.randint(0, 6))
                rows = [block.pool[-1], block.pick(), block.pick()][: block.r.randint(0, 3)]
                return state, [y for y in rows if y.size * trips <= 50 * self.style["most"] + 5000]

            step = jax.checkpoint(step) if self.chance(0.2) else step
            state, ys = lax.scan(
                step,
                state,
                (jnp.arange(trips, dtype=I32), xs),
                reverse=self.chance(0.3),
                unroll=r.choice([1] * 6 + [2, 3]),
            )
            self.style["outputs"] += ys * (self.depth == 0)
            return state, ys
        body = lambda i, state: self.nested(seed, state, i).advance(state)
        if kind == "fori":
            low = r.choice([0, 0, 1, -2])
            return (
                lax.fori_loop(jnp.int32(low), jnp.int32(low + trips), body, state)
                if not self.style["grad"]
                else lax.fori_loop(low, low + trips, lambda i, s: body(jnp.asarray(i, I32), s), state)
            )
        limit = (self.index(trips + 1).astype(I32) % (trips + 1)).astype(I32)
        if kind == "open":
            return lax.fori_loop(jnp.int32(0), limit, body, state)
        goes_on = lambda c: (c[0] < trips) & ((c[0] < limit) | self.nested(seed + 1, c[1], c[0], 2).test(()))
        return lax.while_loop(goes_on, lambda c: (c[0] + 1, body(*c)), (jnp.int32(0), state))

    def branch(self, x):
        state = [x] + [self.pick() for _ in range(self.r.randint(0, 2))]
        make = lambda seed: (
            lambda s: s if seed % 4 == 0 else self.nested(seed, s, None, 1 + seed % 3).advance(s)
        )
        if self.chance(0.6):
            return lax.cond(self.test(()), make(self.seed()), make(self.seed()), state)
        return lax.switch(self.index(3), [make(self.seed()) for _ in range(3)], state)

    def mapped(self, x):
        if x.ndim == 0:
            return x
        axis, seed = self.r.randrange(x.ndim), self.seed()
        if x.shape[axis] > 300:
            return x
        return jax.vmap(lambda row: self.nested(seed, [row]).binary(row), axis, self.r.randrange(x.ndim))(x)
