"""Prints the minimax coefficients of src/kernel/math: fit_polynomials.py [NAME...]. Needs mpmath."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from mpmath import mp

Real = Any
mp.prec = 200


class Fit(NamedTuple):
    """Minimises |weight(x) * (P(x) - target(x))| from `low` to `high`."""

    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: float
    high: float
    # For each type, in bits, the number of coefficients.
    counts: dict[int, int]


def odd(function: Callable[[Real], Real], high: float, counts: dict[int, int]) -> Fit:
    """function(x) = x + x^3 P(x^2), to a relative error."""

    def ratio(z: Real) -> Real:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return Fit(lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 0, high**2, counts)


def erfc_fit(high: float, counts: dict[int, int]) -> Fit:
    return Fit(lambda u: mp.log(mp.erfc(u + 1)), lambda u: mp.erfc(u + 1), 0, high - 1, counts)


FITS = {
    "expm1": Fit(
        lambda x: (mp.expm1(x) - x) / x**2, lambda x: x**2 / mp.expm1(x), -0.3467, 0.3467, {32: 5, 64: 11}
    ),
    "tanh": odd(mp.tanh, 0.1734, {32: 2, 64: 6}),
    "erf": Fit(
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0,
        1,
        {32: 7, 64: 12},
    ),
    "log_erfc32": erfc_fit(4, {32: 7}),
    "log_erfc64": erfc_fit(6, {64: 18}),
    "log1p": Fit(lambda x: (mp.log1p(x) - x) / x**2, lambda x: x**2 / mp.log1p(x), -0.2929, 0.4143, {32: 8}),
    "atanh": odd(mp.atanh, 0.1716, {64: 7}),
    "atanh_tail": Fit(
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2,
        0,
        0.1716**2,
        {64: 8},
    ),
    "log2": Fit(
        lambda x: mp.log1p(x) / mp.ln2 / x, lambda x: x * mp.ln2 / mp.log1p(x), -0.2929, 0.4143, {64: 12}
    ),
    "exp2": Fit(lambda x: (2**x - 1) / x, lambda x: x / 2**x, -0.5, 0.5, {64: 6}),
    "sin": odd(mp.sin, 0.795, {32: 3, 64: 6}),
    "cos": Fit(
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)), 0, 0.795**2, {32: 4, 64: 7}
    ),
    "atan": odd(mp.atan, 1, {32: 8, 64: 20}),
}


def remez(xs: list[Real], ys: list[Real], weights: list[Real], powers: range) -> tuple[list[Real], Real]:
    """The best coefficients of these powers over the points, and their largest weighted error."""
    count = len(powers)
    chosen = [int((i + 0.6) * len(xs) / (count + 1.5)) for i in range(count + 1)]
    # Dividing by the lowest power leaves an ordinary polynomial, whose error alternates.
    ys = [y / x ** powers[0] for x, y in zip(xs, ys, strict=True)]
    weights = [abs(w * x ** powers[0]) for x, w in zip(xs, weights, strict=True)]
    attempts = []
    for _ in range(30):
        rows = [[xs[j] ** p for p in range(count)] + [(-1) ** i / weights[j]] for i, j in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(rows, [ys[j] for j in chosen])
        errors = [
            w * (mp.polyval(coefficients[::-1], x) - y) for x, y, w in zip(xs, ys, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        attempts.append((coefficients, worst))
        if worst < 1.01 * abs(level):
            break
        chosen = []
        for j, error in enumerate(errors):
            if abs(error) < 0.999 * abs(level):
                continue
            if not chosen or error * errors[chosen[-1]] < 0:
                chosen.append(j)
            elif abs(error) > abs(errors[chosen[-1]]):
                chosen[-1] = j
        while len(chosen) > count + 1:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)
    return min(attempts, key=lambda attempt: attempt[1])


def solve(fit: Fit, bits: int, count: int, points: int = 200) -> tuple[list[float], Real]:
    """Rounds one coefficient at a time, so that the later ones make up for it."""
    xs = [fit.low + (fit.high - fit.low) * mp.sin(mp.pi * (i + 0.5) / points / 2) ** 2 for i in range(points)]
    ys = [fit.target(x) for x in xs]
    weights = [fit.weight(x) for x in xs]
    rounded = []
    for power in range(count):
        coefficients, error = remez(xs, ys, weights, range(power, count))
        with mp.workprec(24 if bits == 32 else 53):
            rounded.append(float(+coefficients[0]))
        ys = [y - rounded[-1] * x**power for x, y in zip(xs, ys, strict=True)]
    return rounded, error


def main() -> None:
    for name in sys.argv[1:] or FITS:
        for bits, count in FITS[name].counts.items():
            coefficients, error = solve(FITS[name], bits, count)
            text = ", ".join(f"{c:.9g}" if bits == 32 else repr(c) for c in coefficients)
            print(f"{name} f{bits}, error {float(error):.2g}: {{{text}}}", flush=True)


if __name__ == "__main__":
    main()
