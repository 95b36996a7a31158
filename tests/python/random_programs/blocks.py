"""Programs of random blocks, at the sizes that different passes wait for."""

import jax
import jax.numpy as jnp

from random_programs.block import Block
from random_programs.case import ALL_TYPES, EDGES, F32, F64, I32, Case, data, with_gradient


def blocks(r, dims, most, trips, ops, batches=(), loops=1, smooth=0.3, length=None):
    """A program of random blocks, perhaps under vmap and grad."""
    grad, smooth = r.random() < 0.25, r.random() < smooth
    types = [r.choice([F32, F32, F64]), I32] + ([] if smooth else r.sample(ALL_TYPES, r.choice([0, 1, 3])))
    if grad:
        types = [t for t in types if t in (F32, F64) or not jnp.issubdtype(t, jnp.inexact)]
    special = not smooth and not grad and r.random() < 0.25
    ops = (
        dict(
            unary=3,
            binary=4,
            select=2,
            convert=2,
            move=3,
            reduce=3,
            product=1.5,
            read=2,
            write=2,
            noise=0.15,
            loop=0.4,
            branch=0.6,
            mapped=0.3,
            tie=2 * smooth,
        )
        | ops
    )
    style = dict(dims=dims, most=most, trips=trips, types=types, smooth=smooth, grad=grad, ops=ops)
    shapes = Block(r.random(), style, [])
    specs = [
        (shapes.shape(r.choice([1, 2]) if i == 0 else None), types[i] if i < len(types) else r.choice(types))
        for i in range(r.randint(3, 6))
    ]
    if loops:
        specs.append(((trips[0], *shapes.shape(r.randint(0, 1))), types[0]))
    seed, count = r.random(), length or (r.randint(0, 3) if loops else r.randint(6, 25))

    def member(*arguments):
        block = Block(seed, style | {"outputs": []}, arguments).grow(count)
        results = []
        for _ in range(loops):
            results = jax.tree.leaves(block.loop(block.pick(lambda v: v.shape[:1] != (trips[0],)), trips[0]))
            block.pool += [x for x in results if x.size <= most]
            block.grow(block.r.randint(0, 3))
        return [x for x in results + block.style["outputs"] if block.chance(0.7)] + block.pool[
            -(2 if loops else 8) :
        ]

    function = member
    for batch in batches:
        axes = [r.choice([0, 0, 0, len(s), None]) if i else 0 for i, (s, _) in enumerate(specs)]
        specs = [(s if a is None else (*s[:a], batch, *s[a:]), t) for (s, t), a in zip(specs, axes)]
        function = jax.vmap(function, tuple(axes), r.choice([0, 0, -1]))
    if grad:
        function = with_gradient(function)
    make = lambda g: [data(g, s, t, smooth, special) for s, t in specs]
    return Case(function, make, 1e-4 if smooth or grad else 0, f"{grad=} {smooth=} {special=} {batches=}")


def straight(r):
    return blocks(
        r, [*r.sample([1, 2, 3, 4, 5, *EDGES], 3), r.choice([0, 1, 2, 3, 3])], 40000, [3, 7], {}, loops=0
    )


def large(r):
    dims = [
        r.choice([1000, 4099, 70001, 131072, 200003]),
        r.choice([513, 1000, 257]),
        r.choice([2, 3, 5, 16, 17]),
        r.choice(EDGES),
    ]
    return blocks(r, dims, 600000, [2, 3], dict(reduce=6, write=5, loop=0.1, mapped=0), loops=0, smooth=0.1)


def scans(r):
    return blocks(
        r,
        [*r.sample([1, 2, 3, 3, 4, 5, 7], 3), r.choice([2, 15, 70])],
        6000,
        [r.choice([32, 33, 47, 64, 130, 257])],
        dict(unary=7, product=3, noise=0.6, loop=0.1),
        loops=r.randint(1, 2),
        smooth=0.6,
    )


def updates(r):
    return blocks(
        r,
        [r.choice([600, 1025, 2000]), r.choice([33, 40, 65]), r.choice([1, 2, 3, 8])],
        70000,
        [r.choice([2, 3, 4, 7, 12, 35])],
        dict(write=8, read=4, branch=3, loop=0.8, move=4),
        smooth=0.1,
    )


def batched(r):
    batches = [r.choice([8, 9, 17, 33, 100, 257, 513, 1000, 1031, 2500, 4099])]
    if r.random() < 0.2:
        batches = r.sample([r.choice([3, 8, 17]), r.choice([33, 100, 257])], 2)
    return blocks(
        r,
        r.sample([1, 2, 3, 3, 4, 5, 8, 9, 17], 3),
        150,
        [r.choice([3, 6, 20, 33, 40])],
        dict(write=3),
        batches,
        r.choice([1, 1, 2]),
    )


def rows(r):
    """Work on each member of a batch that is too large for the cache, with axes of equal length."""
    n = r.choice([4, 5, 16, 17, 32, 50, 64, 128, 200])
    batch = (1 << 18) // r.choice([n * n, n * n, min(n * n, 8 * n)]) + r.randint(1, 9)
    return blocks(
        r,
        [n, n, n, r.choice([1, 2, 3, n + 1])],
        n * n + n,
        [2, 3],
        dict(reduce=6, read=6, loop=0.05, noise=0),
        [min(batch, 2**19 // n // n + 9)],
        0,
        0.3,
    )


def long_rows(r):
    """Rows around the most that a kernel keeps between two sweeps, and the least whose sums are split."""
    n = r.choice([8191, 16385, 32767, 32769, 65000, 65537, 70000])
    return blocks(
        r,
        [n, n, r.choice([2, 3, 4, 5, 9])],
        9 * n,
        [2, 3],
        dict(reduce=8, unary=6, read=4, loop=0, mapped=0, product=0.3),
        loops=0,
        smooth=0.6,
    )


def long_chains(r):
    """More ops than one kernel, or one function of native code, takes."""
    ops = dict(unary=12, binary=12, move=1, reduce=1, loop=0, branch=0, mapped=0, noise=0)
    return blocks(
        r,
        r.sample([3, 4, 17, 33, 65], 2),
        5000,
        [r.choice([3, 33])],
        ops,
        loops=r.randint(0, 1),
        smooth=0.5,
        length=r.randint(60, 120),
    )
