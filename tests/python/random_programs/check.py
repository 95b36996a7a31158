"""Runs the program of one seed in every way, and says what is wrong."""

import contextlib
import os
import random

import jax
import numpy as np

from random_programs import blocks, identities, idioms, linear

FAMILIES = [
    blocks.straight,
    blocks.scans,
    identities.identities,
    blocks.batched,
    blocks.updates,
    linear.products,
    identities.identities,
    linear.convolutions,
    blocks.batched,
    blocks.scans,
    identities.identities,
    idioms.scalars,
    blocks.large,
    linear.algebra,
    identities.identities,
    idioms.idioms,
    blocks.batched,
    blocks.updates,
    identities.identities,
    linear.chains,
    blocks.rows,
    blocks.long_rows,
    identities.identities,
    blocks.long_chains,
]
OPTIMISATIONS = """simplify fold-constants hoist-invariants unroll-loops unroll-axes split-batches
move-batches split-reductions libraries fusion epilogues fma in-place vectorise threads
inline-kernels llvm-passes all"""


def distance(got, wanted):
    """The largest error over the largest element; infinite where a NaN, an infinity or an integer differs."""
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return np.inf
    if got.dtype.kind in "biu":
        return 0 if np.array_equal(got, wanted) else np.inf
    got, wanted = (x.astype(complex if x.dtype.kind == "c" else float) for x in (got, wanted))
    finite = np.isfinite(wanted)
    if not np.array_equal(np.isfinite(got), finite):
        return np.inf
    if got.dtype.kind == "f" and not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    return abs(got - wanted)[finite].max() / max(abs(wanted[finite]).max(), 0.1) if finite.any() else 0


@contextlib.contextmanager
def setting(name, value):
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]


class Trial:
    """A program with two sets of arguments, random donation, and sometimes one array passed twice."""

    def __init__(self, seed):
        family = FAMILIES[seed % len(FAMILIES)]
        self.seed, self.family, self.case = seed, family.__name__, family(random.Random(seed))
        r, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.sets = [self.case.make_arguments(self.generator) for _ in range(2)]
        wide = any(x.dtype.name in ("float64", "int64", "uint64", "complex128") for x in self.sets[0])
        jax.config.update("jax_enable_x64", wide)
        positions = range(len(self.sets[0]))
        self.donated = [i for i in positions if r.random() < 0.4] if r.random() < 0.5 else []
        second = self.sets[1]
        twins = [
            (i, j)
            for j in positions
            for i in range(j)
            if not {i, j} & set(self.donated)
            and self.family != "algebra"
            and (second[i].shape, second[i].dtype) == (second[j].shape, second[j].dtype)
        ]
        for i, j in twins[:1]:
            second[j] = second[i]
        # Devices round a value that several of them compute in their own ways.
        self.other_way = r.choice(
            ["avx2", "portable"]
            if self.case.states_identities
            else ["avx2", "avx2", "portable", "sharded", "sharded", "sharded"]
        )

    def prepare(self):
        """What JAX or XLA cannot do here is no fault of Ferrule's."""
        self.traced = jax.make_jaxpr(self.case.function)(*self.sets[0])
        if self.case.states_identities:
            self.expected = [[np.ones(y.shape, bool) for y in self.traced.out_avals]] * 2
        else:
            self.reference = self.build("xla")
            self.expected = [self.reference(arguments) for arguments in self.sets]

    def build(self, way):
        devices = jax.devices("cpu" if way == "xla" else "ferrule")
        mesh, r = jax.sharding.Mesh(np.reshape(devices, (2, 2)), ("a", "b")), random.Random(self.seed)
        device = jax.NamedSharding(mesh, jax.P()) if way == "sharded" else devices[0]

        def spread(x):
            if way != "sharded":
                return x
            names = r.sample(
                r.choice([["a", "b"], ["a"], [("a", "b")], [("b", "a")]]) + [None] * x.ndim, x.ndim
            )
            return jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P(*names)))

        def function(*arguments):
            return [
                spread(y)
                for y in jax.core.eval_jaxpr(self.traced.jaxpr, self.traced.consts, *map(spread, arguments))
            ]

        donated = () if way == "xla" else self.donated
        lowered = jax.jit(function, donate_argnums=donated, keep_unused=True).lower(
            *jax.device_put(self.sets[0], device)
        )
        with setting("FERRULE_CPU", way if way in ("avx2", "portable") else ""):
            compiled = lowered.compile()

        def call(arguments):
            placed = {id(x): jax.device_put(x.copy(), device) for x in arguments}
            results = [np.asarray(y) for y in compiled(*[placed[id(x)] for x in arguments])]
            for i, x in enumerate(arguments):
                assert i in donated or np.asarray(placed[id(x)]).tobytes() == x.tobytes(), (
                    f"argument {i} was written over"
                )
            return results

        return call

    def wrong_results(self, arguments, got, wanted):
        errors = [distance(a, b) for a, b in zip(got, wanted, strict=True)]
        wrong = [i for i, error in enumerate(errors) if error > self.case.tolerance]
        if not wrong or not self.case.tolerance:
            return wrong
        # Chaotic programs move as far when their inputs move by a rounding error.
        nudged = [
            (x * (1 + 1e-6 * self.generator.normal(size=x.shape))).astype(x.dtype)
            if x.dtype.kind in "fc"
            else x
            for x in arguments
        ]
        noise = [distance(a, b) for a, b in zip(self.reference(nudged), wanted, strict=True)]
        return [
            i
            for i in wrong
            if errors[i] > 10 * noise[i] or ("smooth=False" in self.case.note and errors[i] < np.inf)
        ]

    def fault_in(self, way):
        call = self.build(way)
        for arguments, wanted in zip(self.sets, self.expected, strict=True):
            got = call(arguments)
            if wrong := self.wrong_results(arguments, got, wanted):
                a, b, tolerance = got[wrong[0]], wanted[wrong[0]], self.case.tolerance
                at = np.flatnonzero(
                    ~np.isclose(a.astype(complex), b.astype(complex), tolerance, tolerance, True)
                )
                first = f"{a.dtype}{list(a.shape)} error {distance(a, b):.2g} in {at.size} at {at[:3]}"
                return f"results {wrong}: {first}: {a.ravel()[at[:3]]} for {b.ravel()[at[:3]]}"
        if any(distance(a, b) for a, b in zip(call(arguments), got, strict=True)):
            return "two calls give different bits"
        return None

    def fault(self, explain):
        for way in "ferrule", self.other_way:
            try:
                fault = self.fault_in(way)
            except Exception as error:
                return f"on {way}: {type(error).__name__}: {str(error)[:300]!r} [{self.case.note}]"
            if not fault:
                continue
            for name in OPTIMISATIONS.split() if explain else []:
                with setting("FERRULE_DISABLE", name):
                    print(f"without {name}: {self.fault_in(way) or 'CURED'}")
            return f"on {way}: {fault} [{self.case.note}]"
        return None
