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


def lgamma_tail(z: Real) -> Real:
    t = 1 / mp.sqrt(z)
    return (mp.loggamma(1 + t) - (t + 0.5) * mp.log(t) + t - mp.log(2 * mp.pi) / 2) * t


def digamma_tail(z: Real) -> Real:
    t = 1 / mp.sqrt(z)
    return (mp.digamma(1 + t) - mp.log(t) - 0.5 / t) / z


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
    "root_erfc": Fit(
        lambda u: mp.erfc(u + 1) ** 0.25, lambda u: 4 * mp.erfc(u + 1) ** 0.75, 0, 2.92, {32: 9}
    ),
    "log_erfc": Fit(lambda u: mp.log(mp.erfc(u + 1)), lambda u: mp.erfc(u + 1), 0, 5, {64: 18}),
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
    "sin_pi": odd(lambda x: mp.sinpi(x) / mp.pi, 0.5, {32: 4, 64: 8}),
    "lgamma_tail": Fit(lgamma_tail, lambda z: mp.sqrt(z) / 8, 0, 1 / 49, {32: 2, 64: 6}),
    "digamma_tail": Fit(digamma_tail, lambda z: z / 2, 0, 1 / 49, {32: 2, 64: 6}),
}


class Ratio(NamedTuple):
    """target(t) = line(t) + P(1 + t) / Q(1 + t) from `low` to `high`, for a target whose cut ends at -1."""

    target: Callable[[Real], Real]
    low: float
    high: float
    # For each type, in bits, the number of coefficients of Q. P has one more.
    counts: dict[int, int]


RATIOS = {
    "lgamma": Ratio(lambda t: t * (t - 1) / mp.loggamma(1 + t), -0.5, 7, {32: 6, 64: 11}),
    "digamma": Ratio(
        lambda t: (1 + t - mp.findroot(mp.digamma, 1.46)) / mp.digamma(1 + t), 0, 7, {32: 5, 64: 9}
    ),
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


def solve_ratio(ratio: Ratio, bits: int, count: int) -> tuple[list[list[float]], Real]:
    """Gives the line, P and Q. Interpolating at Chebyshev's points in log(1 + t) is close to the best."""

    def points(n: int) -> list[Real]:
        low, high = mp.log1p(ratio.low), mp.log1p(ratio.high)
        return [mp.expm1(low + (high - low) * mp.sin(mp.pi * (i + 0.5) / n / 2) ** 2) for i in range(n)]

    def rounded(values: list[Real]) -> list[float]:
        with mp.workprec(24 if bits == 32 else 53):
            return [float(+value) for value in values]

    # The line is a chord, so that the ratio, and its rounding errors, are small.
    slope = (ratio.target(mp.mpf(5)) - ratio.target(mp.mpf(0.25))) / 4.75
    line = rounded([ratio.target(mp.mpf(0.25)) - slope / 4, slope])
    ts = points(2 * count)
    ys = [ratio.target(t) - line[0] - line[1] * t for t in ts]
    rows = [
        [(1 + t) ** k for k in range(count + 1)] + [-y * (1 + t) ** k for k in range(1, count)]
        for t, y in zip(ts, ys, strict=True)
    ]
    solution = rounded(list(mp.lu_solve(rows, ys)))
    p, q = solution[: count + 1], [1.0, *solution[count + 1 :]]

    def fitted(t: Real) -> Real:
        return line[0] + line[1] * t + mp.polyval(p[::-1], 1 + t) / mp.polyval(q[::-1], 1 + t)

    return [line, p, q], max(abs(fitted(t) / ratio.target(t) - 1) for t in points(100))


def main() -> None:
    for name in sys.argv[1:] or [*FITS, *RATIOS]:
        for bits, count in (FITS[name] if name in FITS else RATIOS[name]).counts.items():
            if name in FITS:
                coefficients, error = solve(FITS[name], bits, count)
                lists = [coefficients]
            else:
                lists, error = solve_ratio(RATIOS[name], bits, count)
            texts = [", ".join(f"{c:.9g}" if bits == 32 else repr(c) for c in numbers) for numbers in lists]
            print(f"{name} f{bits}, error {float(error):.2g}: {{{'}, {'.join(texts)}}}", flush=True)


if __name__ == "__main__":
    main()
