"""Seeded JAX programs whose sizes vary, run in general code and in code for each exact shape.

    python varying_programs.py FIRST COUNT

Prints a line for each seed that differs, and a count of each outcome. With FERRULE_VERIFY=1, the padding and
all that loops leave unwritten hold NaN.
"""

import collections
import random
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax

import ferrule

STEPS = []


def step(function):
    STEPS.append(function)
    return function


def weights(rng, *shape):
    return np.random.default_rng(rng.getrandbits(32)).standard_normal(shape, np.float32) / 3


def any_axis(rng, x):
    return rng.randrange(x.ndim)


def along(x, axis, part):
    return x[(slice(None),) * axis + (part,)]


def positions(rng, x, axis):
    """Integers that no rounding can change, of which some lie outside the axis."""
    return (jnp.arange(x.shape[any_axis(rng, x)]) * rng.choice([1, 3, 7])) % (x.shape[axis] + 2)


@step
def elementwise(rng, x):
    return rng.choice([jnp.tanh, jnp.sin, lambda v: 1 / (1 + v * v), lambda v: v * x.shape[0] / x.shape[-1]])(
        x
    )


@step
def narrow(rng, x):
    whole = lax.broadcasted_iota(jnp.int32, x.shape, any_axis(rng, x)) % 3
    total = whole.astype(rng.choice([jnp.bfloat16, jnp.int8, jnp.float16])).sum(
        any_axis(rng, x), keepdims=True
    )
    return x + total.astype(jnp.float32) / 64


@step
def reduction(rng, x):
    axes = rng.sample(range(x.ndim), rng.randint(1, x.ndim))
    reduce = rng.choice([jnp.sum, jnp.max, jnp.min, jnp.mean, jnp.var, jax.nn.logsumexp])
    if x.ndim > len(axes) and rng.random() < 0.3:
        return reduce(x, axes)
    return x - jnp.tanh(reduce(x, axes, keepdims=True))


@step
def logic(rng, x):
    axis = any_axis(rng, x)
    ramp = lax.broadcasted_iota(jnp.int32, x.shape, axis) * 5 % 23
    find = rng.choice([jnp.argmax, jnp.argmin, lambda v, a, **k: jnp.all(v < 20, a, **k)])
    return x + find(ramp, axis, keepdims=True) / 8 + jnp.prod(1 + x / 999, axis, keepdims=True)


@step
def softmax(rng, x):
    return jax.nn.softmax(x, any_axis(rng, x))


@step
def transpose(rng, x):
    return x.transpose(rng.sample(range(x.ndim), x.ndim))


@step
def merge(rng, x):
    axis = any_axis(rng, x)
    merged = x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
    return merged if rng.random() < 0.5 else jnp.cumsum(merged / 9, axis).reshape(x.shape)


@step
def spread(rng, x):
    return jnp.stack([x, 2 * x, -x][: rng.randint(2, 3)], rng.randint(0, x.ndim)) if x.ndim < 4 else x


@step
def linear(rng, x):
    fixed = [axis for axis, size in enumerate(x.shape) if isinstance(size, int)]
    if not fixed:
        return x
    axis = rng.choice(fixed)
    return jnp.tensordot(x, weights(rng, x.shape[axis], rng.choice([3, 24, 80])), (axis, 0))


@step
def attention(rng, x):
    if x.ndim < 2:
        return x
    return jax.nn.softmax(x @ x.mT / x.shape[-1], -1) @ x


@step
def gram(rng, x):
    summed = tuple(range(x.ndim - 1))
    return x @ jnp.tanh(jnp.tensordot(x, x, (summed, summed)) / x.size)


@step
def cut(rng, x):
    axis = any_axis(rng, x)
    part = rng.choice([slice(-1, None), slice(1), slice(None, None, 2), slice(None, None, -1)])
    doubled = jnp.concatenate([x, x + 1], axis)
    return rng.choice([along(x, axis, part), along(doubled, axis, slice(1, None)), jnp.roll(x, 1, axis)])


@step
def join(rng, x):
    axis = any_axis(rng, x)
    return jnp.concatenate(rng.sample([x, -x, along(x, axis, slice(1)) + 1], rng.randint(2, 3)), axis)


@step
def pad(rng, x):
    widths = [(0, 0, 0)] * x.ndim
    widths[any_axis(rng, x)] = (
        rng.choice([0, 2, x.shape[0]]),
        rng.choice([0, 3, x.shape[0]]),
        rng.choice([0, 1]),
    )
    return lax.pad(x, np.float32(0.5), widths)


@step
def running(rng, x):
    return rng.choice([lax.cumsum, lax.cummax])(x / 4, any_axis(rng, x), reverse=rng.random() < 0.5)


@step
def pool(rng, x):
    window, strides = [1] * x.ndim, [1] * x.ndim
    for axis in rng.sample(range(x.ndim), min(x.ndim, 2)):
        window[axis], strides[axis] = rng.choice([2, 3]), rng.choice([1, 2])
    return lax.reduce_window(x, *rng.choice([(-np.inf, lax.max), (0.0, lax.add)]), window, strides, "SAME")


@step
def convolve(rng, x):
    if x.ndim < 3 or not isinstance(x.shape[-1], int):
        return x
    spatial = "HW"[: x.ndim - 2]
    kernel = weights(rng, *[rng.choice([1, 3, 3, 4])] * len(spatial), x.shape[-1], rng.choice([2, 32])) / 3
    # JAX cannot export the gradient of a strided one.
    differentiates = rng.random() < 0.4
    strides = [1 if differentiates else rng.choice([1, 2])] * len(spatial)
    names = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")

    def apply(v, k, padding=None):
        return lax.conv_general_dilated(
            v, k, strides, padding or [(2, 1)] * len(spatial), dimension_numbers=names
        )

    if not differentiates:
        return apply(x, kernel, "SAME") if rng.random() < 0.5 else apply(x, kernel)
    of_input, of_kernel = jax.grad(lambda v, k: jnp.sin(apply(v, k)).sum(), (0, 1))(x, kernel)
    return of_input + jnp.tanh(of_kernel / x.size).mean()


@step
def take(rng, x):
    axis = any_axis(rng, x)
    return jnp.take(x, positions(rng, x, axis), axis, mode="clip")


@step
def put(rng, x):
    axis = any_axis(rng, x)
    at = positions(rng, x, axis)
    place = x.at[(slice(None),) * axis + (at,)]
    return rng.choice([place.add, place.max])(jnp.take(x, at, axis, mode="clip") / 3, mode="drop")


@step
def window(rng, x):
    axis = any_axis(rng, x)
    long = jnp.concatenate([x, x * 2, along(x, axis, slice(1))], axis)
    start = jnp.arange(x.shape[0]).sum() % 13
    if rng.random() < 0.5:
        return lax.dynamic_slice_in_dim(long, start, rng.choice([x.shape[axis], 2]), axis)
    return lax.dynamic_update_slice_in_dim(long, rng.choice([-x, along(x, axis, slice(1))]), start, axis)


@step
def order(rng, x):
    if rng.random() < 0.5:
        return jnp.sort(x, any_axis(rng, x))
    return lax.top_k(jnp.concatenate([x, x - 1], -1), 2)[0]


@step
def scan(rng, x):
    def advance(state, row):
        state = jnp.tanh(state + row - row.mean())
        return state, state * 2

    return lax.scan(advance, x[0], x, reverse=rng.random() < 0.5)[1]


@step
def control(rng, x):
    axis = any_axis(rng, x)
    if rng.random() < 0.5:
        return lax.cond(jnp.arange(x.shape[0]).sum() % 2 == 0, lambda: jax.nn.softmax(x, axis), lambda: -x)
    return lax.fori_loop(0, 5, lambda _, v: jnp.tanh(v + jnp.roll(v, 1, axis).mean(axis, keepdims=True)), x)


def program(seed):
    """A function, the shape of its argument, the names of its steps, and some values for the sizes."""
    rng = random.Random(seed)
    shape = rng.choice(
        ["n", "b, n", "n, 40", "b, n, 24", "b, n, 24", "b, 3, n, 8", "b, n, m, 16", "2, n, m, 32"]
    )
    steps = rng.choices(STEPS, k=rng.randint(1, 4))

    def function(x):
        inner, results = random.Random(seed), []
        for each in steps:
            x = each(inner, x)
            results.append(x)
        return x, inner.choice(results)

    most = 3000 if shape == "n" else 20 if "m" in shape else 70
    sizes = [{"b": rng.randint(2, 6), "n": rng.randint(2, most), "m": rng.randint(2, 20)} for _ in range(4)]
    sizes.append({"b": 1, "n": rng.choice([1, 17]), "m": 3})
    return function, shape, [each.__name__ for each in steps], sizes


def outcome(seed, path):
    function, shape, steps, sizes = program(seed)
    try:
        spec = jax.ShapeDtypeStruct(export.symbolic_shape(shape), np.float32)
        path.write_bytes(export.export(jax.jit(function), platforms=["cpu"])(spec).serialize())
    except (jax.errors.InconclusiveDimensionOperation, NotImplementedError):
        return "skipped"
    model = ferrule.load(path)
    for call, values in enumerate(sizes):
        dims = [values.get(name) or int(name) for name in shape.split(", ")]
        x = np.random.default_rng(seed).standard_normal(dims, np.float32)
        found = model(x)
        for one, exact in zip(found, ferrule.load(path)(x) if call else found, strict=True):
            scale = max(np.abs(exact).max(), 1)
            if one.shape != exact.shape or not np.abs(one - exact).max() <= 2e-4 * scale:
                print(seed, "DIFFERS for", dims, steps, flush=True)
                return "different"
    return "general" if model.report().segments[0].variants < len(sizes) else "specialised"


def outcomes(seeds):
    with tempfile.TemporaryDirectory() as folder:
        return collections.Counter(outcome(seed, Path(folder) / "program") for seed in seeds)


if __name__ == "__main__":
    counts = outcomes(range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])))
    print(dict(counts))
    sys.exit("different" in counts)
