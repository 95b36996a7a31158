"""Programs that reach the libraries: products, convolutions and factorisations."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from random_programs.case import (
    EDGES,
    F32,
    F64,
    I32,
    Case,
    data,
    is_float,
    with_gradient,
)


def stored_oddly(r, shape):
    """A larger or reordered shape, and the view of it that has this one."""
    order = r.sample(range(len(shape)), len(shape)) if r.random() < 0.5 else list(range(len(shape)))
    cuts = [r.choice([(0, 1, 0)] * 6 + [(1, 1, 2), (0, 2, 0), (3, 1, 0)]) for _ in shape]
    repeated = r.randrange(len(shape)) if shape and r.random() < 0.12 else None
    stored = [1 if a == repeated else cuts[a][0] + shape[a] * cuts[a][1] + cuts[a][2] for a in order]
    flat, flips = r.random() < 0.2, r.random() < 0.08

    def view(x):
        x = x.reshape(stored).transpose(np.argsort(order).tolist())
        x = x[
            tuple(
                slice(None) if a == repeated else slice(c[0], c[0] + shape[a] * c[1], c[1])
                for a, c in enumerate(cuts)
            )
        ]
        return jnp.broadcast_to(jnp.flip(x, 0) if flips and shape else x, shape)

    return (math.prod(stored),) if flat else tuple(stored), view


def products(r):
    types = r.choice(
        [("float32",) * 3] * 5
        + [
            ("float64",) * 3,
            ("complex64",) * 3,
            ("complex128",) * 3,
            ("bfloat16", "bfloat16", "float32"),
            ("float16", "float16", "float32"),
            ("int8", "int8", "int32"),
            ("uint8", "uint8", "int32"),
            ("int8", "int8", "int16"),
            ("int32",) * 3,
        ]
    )
    sizes = [1, 2, 3, 5, 6, 12, 13, *EDGES, 500, 1025, 2049, 4096, 5000, 20000]
    while True:
        groups = [
            [r.choice(sizes) for _ in range(r.choice(counts))]
            for counts in ([0, 0, 1, 2], [0, 1, 1, 1, 2], [0, 1, 1, 1, 2], [1, 1, 1, 2])
        ]
        b, m, n, k = map(math.prod, groups)
        if 1000 < b * m * n * k < 6e7 and b * max(m * k, n * k, m * n) < 1.5e6 and k < 1e5:
            break
    letters = iter("abcdefgh")
    b, m, n, k = named = [[next(letters) for _ in group] for group in groups]
    size = dict(zip(itertools.chain(*named), itertools.chain(*groups)))
    terms = [
        "".join(r.sample(t, len(t)) if r.random() < 0.5 else t) for t in (b + m + k, b + k + n, b + m + n)
    ]
    (xs, xv), (ys, yv), _ = [stored_oddly(r, [size[c] for c in t]) for t in terms]
    dot = lambda x, y: jnp.einsum("{},{}->{}".format(*terms), xv(x), yv(y), preferred_element_type=types[2])
    kind = r.choice(["plain", "plain", "added", "loop", "constant", "grad"])
    constant = data(np.random.default_rng(1), ys, jnp.dtype(types[1]))
    function = dict(
        plain=lambda x, y, z: dot(x, y),
        added=lambda x, y, z: z + dot(x, y),
        constant=lambda x, y, z: z + dot(x, constant),
        loop=lambda x, y, z: lax.scan(
            lambda total, s: (total + dot(x * s, y), None), z, jnp.array([1, 0, 2], x.dtype)
        )[0],
        grad=with_gradient(lambda x, y, z: dot(x, y))
        if types[0] in ("float32", "float64")
        else lambda x, y, z: dot(x, y),
    )[kind]
    special, shapes = r.random() < 0.2 and kind != "grad", (xs, ys, tuple(size[c] for c in terms[2]))
    return Case(
        function,
        lambda g: [data(g, s, jnp.dtype(t), special=special) for s, t in zip(shapes, types)],
        0,
        f"{kind} {terms} {size} {types}",
    )


def convolutions(r):
    rank, t = r.choice([1, 2, 2, 2, 2, 3]), r.choice([F32, F32, F32, F64])
    plain = r.random() < 0.35
    while True:
        groups = r.choice([1, 1, 1, 1, 2, 3, 4, 17, 32])
        inputs, outputs = [
            r.choice([16, 17, 24, 33, 64, 70] if plain and groups == 1 else [1, 1, 2, 3, 4, 5, 8, 16, 17, 33])
            for _ in range(2)
        ]
        image = [
            r.choice([1, 2, 3, 5, 7, 8, 13, 14, 16, 17, 28, 31, 33, 57] + [300, 1001] * (rank == 1))
            for _ in range(rank)
        ]
        taps = [3 if plain else r.choice([1, 1, 2, 3, 3, 4, 5, 7]) for _ in image]
        strides, spread, dilation = [
            [1 if plain or r.random() > p else r.choice([2, 2, 3]) for _ in image] for p in (0.4, 0.15, 0.2)
        ]
        padding = [
            r.choice(
                [
                    (0, 0),
                    (k // 2, k // 2),
                    (k // 2, k // 2),
                    (k - 1, 0),
                    (r.randint(-1, k + 1), r.randint(-1, k + 1)),
                ]
            )
            for k in taps
        ]
        batch = r.choice([1, 1, 2, 3, 8, 17])
        fits = all(
            (n - 1) * s + sum(p) >= (k - 1) * d
            for n, s, p, k, d in zip(image, spread, padding, taps, dilation)
        )
        if fits and 3000 < batch * groups * inputs * outputs * math.prod(image + taps + spread) < 5e7:
            break
    space = "HWD"[:rank]
    layouts = r.choice(
        [
            ("N" + space + "C", space + "IO", "N" + space + "C"),
            ("NC" + space, "OI" + space, "NC" + space),
            tuple("".join(r.sample(s + space, rank + 2)) for s in ("NC", "IO", "NC")),
        ]
    )
    shapes = [
        tuple(dict(zip(names + space, sizes))[c] for c in layout)
        for layout, names, sizes in zip(
            layouts, ("NC", "IO"), ([batch, groups * inputs, *image], [inputs, groups * outputs, *taps])
        )
    ]
    convolve = lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, spread, dilation, layouts, groups
    )
    kind = r.choice(["plain", "grad", "grad", "pooled", "constant", "per-example", "ensemble"])
    window = [2 if c in space else 1 for c in layouts[2]]
    function = dict(
        plain=convolve,
        grad=with_gradient(convolve),
        constant=lambda x, w: convolve(x, data(np.random.default_rng(1), shapes[1], t)),
        pooled=with_gradient(
            lambda x, w: lax.reduce_window(
                jax.nn.relu(convolve(x, w)), -np.inf, lax.max, window, window, "SAME"
            )
        ),
        ensemble=lambda x, w: jax.vmap(with_gradient(convolve))(jnp.stack([x, -x]), jnp.stack([w, w + 1])),
        **{
            "per-example": lambda x, w: jax.vmap(with_gradient(convolve), (0, None))(jnp.stack([x, x + 1]), w)
        },
    )[kind]
    return Case(
        function,
        lambda g: [data(g, s, t) for s in shapes],
        0,
        f"{kind} {shapes} {layouts} {strides} {padding} {spread} {dilation} {groups}",
    )


def chains(r):
    """Attention and wide layers whose inner arrays pass 8 MiB."""
    t, d = r.choice([F32, F32, F32, F64]), r.choice([3, 8, 16, 17, 32])
    while True:
        b, h, n, m = (
            r.choice([1, 1, 2, 3, 17, 33]),
            r.choice([1, 2, 4, 6, 19]),
            *r.choices([65, 100, 129, 257, 500, 1025, 1100, 2051, 4099], k=2),
        )
        if 2.1e6 < b * h * n * m < 3.5e6:
            break
    mask, fill = r.choice(["none", "causal", "window", "lengths", "rows", "bias"]), r.choice([-np.inf, -1e30])
    kind, extra = (
        r.choice(["softmax", "softmax", "library", "relu", "gated", "twice"]),
        r.choice(["none", "none", "rows", "columns", "loop", "grad"]),
    )

    def attend(q, k, v, lengths):
        i, j = jnp.arange(n)[:, None], jnp.arange(m)
        keep = dict(
            none=True,
            causal=j <= i,
            window=abs(i - j) < 40,
            lengths=j < (lengths * 40)[:, None, None, None],
            rows=(i % 7 != 0) & (j % 3 != 0),
            bias=True,
        )[mask]
        if kind == "library" and t == F32:
            return jax.nn.dot_product_attention(
                q,
                k[:, :, : max(h // 2, 1) if h % 2 == 0 else 1],
                v[:, :, : max(h // 2, 1) if h % 2 == 0 else 1],
                mask=jnp.broadcast_to(keep, (b, 1, n, m)),
            )
        s = jnp.einsum("bnhd,bmhd->bhnm", q, k) / math.sqrt(d)
        if mask == "bias":
            s = s - abs(i - j) * 0.01 * jnp.arange(1, h + 1)[:, None, None].astype(t)
        p = (
            jnp.where(keep, jax.nn.relu(s) ** 2, 0)
            if kind == "relu"
            else jnp.where(keep, jax.nn.silu(s) * s, 0)
            if kind == "gated"
            else jax.nn.softmax(jnp.where(keep, s, fill), -1)
        )
        out = [jnp.einsum("bhnm,bmhd->bnhd", p, v)]
        out += [jnp.einsum("bhnm,bnhd->bmhd", p, q)] * (kind == "twice")
        return out + [s.max(-1), p.sum(-1)] * (extra == "rows") + [p.sum(-2)] * (extra == "columns")

    looped = lambda q, *rest: lax.fori_loop(
        0, 2, lambda _, q: jnp.tanh(q + jax.tree.leaves(attend(q, *rest))[0] / m), q
    )
    function = dict(loop=looped, grad=with_gradient(attend)).get(extra, attend)
    make = lambda g: [data(g, (b, s, h, d), t, True) for s in (n, m, m)] + [g.integers(0, 9, b).astype(I32)]
    return Case(function, make, 1e-4, f"{kind} {mask} {fill} {extra} {b, h, n, m, d}")


def algebra(r):
    n, t = (
        r.choice([1, 2, 3, 3, 4, 5, 6, 8, 9, 12, 13, 16, 17, 31, 33, 64, 65]),
        r.choice([F32, F32, F64, F64, np.dtype("complex64")]),
    )
    batch = r.choice([(), (1,), (3,), (17,), (2, 9)] + [(257,), (1031,), (17, 17)] * (n < 14))
    columns, flags, la = r.choice([1, 2, 3, n, 17]), [r.random() < 0.5 for _ in range(5)], jnp.linalg
    positive = lambda a: a @ a.mT.conj() + jnp.eye(n, dtype=t)
    name, one = r.choice(
        list(
            dict(
                solve=lambda a, b: la.solve(a[::-1], b),
                inverse=lambda a, b: la.inv(a[::-1]) @ b,
                det=lambda a, b: la.slogdet(a[::-1])[1] + b,
                cholesky=lambda a, b: la.cholesky(positive(a), upper=flags[0]) @ b,
                cho_solve=lambda a, b: jax.scipy.linalg.cho_solve(
                    jax.scipy.linalg.cho_factor(positive(a), flags[0]), b
                ),
                triangular=lambda a, b: lax.linalg.triangular_solve(
                    a,
                    b if flags[0] else b.T,
                    left_side=flags[0],
                    lower=flags[1],
                    transpose_a=flags[2],
                    conjugate_a=flags[3],
                    unit_diagonal=flags[4],
                ).reshape(b.shape),
                lu=lambda a, b: lax.linalg.lu(a[::-1])[0] @ b,
                qr=lambda a, b: abs(la.qr(a)[1]).astype(t) @ b,
                eigh=lambda a, b: la.eigvalsh(positive(a))[:, None] * b,
                svd=lambda a, b: la.svd(a, compute_uv=False)[:, None] * b,
                expm=lambda a, b: jax.scipy.linalg.expm(a / 2) @ b,
                fft=lambda a, b: jnp.fft.fft2(a).real.astype(t) @ b / n,
            ).items()
        )
    )
    function = one
    if r.random() < 0.4:
        function = lambda a, b: lax.scan(
            lambda b, s: (jnp.tanh(one(a + s * jnp.eye(n, dtype=t), b).real).astype(t) / 2, b[0, 0]),
            b,
            jnp.linspace(0, 1, 6, dtype=F32),
        )
    shared = r.choice([0, 0, 0, None])
    for _ in batch:
        function = jax.vmap(function, (shared, 0))
    make = lambda g: [
        (
            data(g, (*(batch if shared == 0 else ()), n, n), t, True) * (0.2 / math.sqrt(n)) + 2 * np.eye(n)
        ).astype(t),
        data(g, (*batch, n, columns), t, True),
    ]
    grad = r.random() < 0.3 and is_float(t) and name not in ("expm", "eigh", "svd")
    return Case(
        with_gradient(function) if grad else function,
        make,
        1e-9 if t == F64 and name != "fft" else 2e-4,
        f"{name} {n} {batch} {t} {grad=}",
    )
