"""Every LAPACK target, through JAX's own lowering rules."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reference import assert_close, assert_matches_cpu, run_on

pytestmark = pytest.mark.usefixtures("x64")
every_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])


def normal(dtype, *shape):
    real, imaginary = np.random.default_rng(sum(shape)).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.issubdtype(dtype, np.complexfloating) else real).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def positive_definite(dtype, *shape):
    a = normal(dtype, *shape, shape[-1])
    return a @ adjoint(a) / shape[-1] + np.eye(shape[-1], dtype=dtype)


def tolerance(dtype):
    bound = 2000 * float(np.finfo(dtype).eps)
    return {"rtol": bound, "atol": bound}


def on_ferrule(function, *args):
    return run_on("ferrule", jax.jit(function), *args)


@every_dtype
@pytest.mark.parametrize("shape", [(19, 4, 4), (2, 7, 3), (12, 20), (2, 37, 37), (64, 11)])
def test_lu(dtype, shape):
    assert_matches_cpu(lax.linalg.lu, normal(dtype, *shape), **tolerance(dtype))


@every_dtype
@pytest.mark.parametrize("n", [3, 20])
def test_cholesky_and_its_solve(dtype, n):
    def solve(a, b):
        factor = jnp.linalg.cholesky(a)
        return factor, jax.scipy.linalg.cho_solve((factor, True), b)

    assert_matches_cpu(solve, positive_definite(dtype, 2, n), normal(dtype, 2, n, 4), **tolerance(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "count"), [(9, 1), (16, 1), (61, 1), (21, 37)])
def test_triangular_solves_read_one_triangle(dtype, n, count):
    def solves(a, b):
        return [
            lax.linalg.triangular_solve(
                a if lower else a.T,
                b if left else b.T,
                left_side=left,
                lower=lower,
                transpose_a=t,
                unit_diagonal=t == left,
            )
            for left, lower, t in itertools.product((False, True), repeat=3)
        ]

    a = np.where(np.tri(n, dtype=bool), positive_definite(dtype, n), dtype(np.nan))
    assert_matches_cpu(solves, a, normal(dtype, n, count), **tolerance(dtype))


@every_dtype
def test_qr(dtype):
    def factor(a, c):
        packed, scales = jnp.linalg.qr(a, mode="raw")
        products = [lax.linalg.ormqr(packed.mT, scales, c, transpose=t) for t in (False, True)]
        return jnp.linalg.qr(a, mode="complete"), lax.linalg.qr(a, pivoting=True), products

    assert_matches_cpu(factor, normal(dtype, 2, 7, 5), normal(dtype, 2, 7, 3), **tolerance(dtype))


@every_dtype
@pytest.mark.parametrize("algorithm", [None, lax.linalg.SvdAlgorithm.QR])
def test_svd(dtype, algorithm):
    def decompose(a):
        thin = lax.linalg.svd(a, full_matrices=False, algorithm=algorithm)
        full = lax.linalg.svd(a, algorithm=algorithm)
        return thin, full[0], lax.linalg.svd(a, compute_uv=False, algorithm=algorithm)

    a = normal(dtype, 3, 9, 6)
    (u, s, vt), full_u, values = on_ferrule(decompose, a)
    assert_close((u * s[:, None]) @ vt, a, **tolerance(dtype))
    assert_close(full_u @ adjoint(full_u), np.tile(np.eye(9, dtype=dtype), (3, 1, 1)), **tolerance(dtype))
    assert_close(values, np.linalg.svd(a, compute_uv=False), **tolerance(dtype))


@every_dtype
@pytest.mark.parametrize("lower", [False, True])
def test_eigh_reads_one_triangle(dtype, lower):
    a = positive_definite(dtype, 2, 30)
    half = np.where(np.tri(30, dtype=bool) if lower else np.tri(30, dtype=bool).T, a, dtype(np.nan))
    v, w = on_ferrule(lambda x: lax.linalg.eigh(x, lower=lower, symmetrize_input=False), half)
    assert_close((v * w[:, None]) @ adjoint(v), a, **tolerance(dtype))


@every_dtype
def test_eig(dtype):
    a = normal(dtype, 2, 7, 7)
    w, left, right = on_ferrule(lax.linalg.eig, a)
    assert_close(a @ right, right * w[:, None], **tolerance(dtype))
    assert_close(adjoint(a) @ left, left * w[:, None].conj(), **tolerance(dtype))
    assert_close(np.linalg.norm(right, axis=1), np.ones((2, 7), w.real.dtype), **tolerance(dtype))


@every_dtype
def test_schur(dtype):
    a = normal(dtype, 2, 6, 6)
    t, z = on_ferrule(lax.linalg.schur, a)
    assert_close(z @ t @ adjoint(z), a, **tolerance(dtype))
    assert not np.tril(t, -2).any()


@every_dtype
def test_reductions(dtype):
    assert_matches_cpu(lax.linalg.hessenberg, normal(dtype, 2, 6, 6), **tolerance(dtype))
    assert_matches_cpu(lax.linalg.tridiagonal, positive_definite(dtype, 2, 6), **tolerance(dtype))


@every_dtype
@pytest.mark.parametrize("perturb", [False, True])
def test_tridiagonal_solve(dtype, perturb):
    lower, middle, upper = normal(dtype, 3, 2, 9)
    lower[:, 0] = upper[:, -1] = 0

    def solve(*args):
        return lax.linalg.tridiagonal_solve(*args, perturb_singular=perturb)

    assert_matches_cpu(solve, lower, middle + 4, upper, normal(dtype, 2, 9, 3), **tolerance(dtype))


def test_a_singular_tridiagonal_solve_finds_the_null_vector():
    def solve(*args):
        return lax.linalg.tridiagonal_solve(*args, perturb_singular=True)

    diagonals = np.array([[0.0, -1, -1], [1, 2, 1], [-1, -1, 0]])
    x = on_ferrule(solve, *diagonals, np.array([[1.0], [2], [4]]))
    assert_close(x / x[0], np.ones((3, 1)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("function", [jnp.linalg.svd, jnp.linalg.eig, jnp.linalg.eigh, lax.linalg.schur])
def test_a_matrix_that_is_not_finite_spoils_only_itself(function, value):
    a = positive_definite(np.float32, 2, 5)
    a[0, 0, 0] = value
    for result in on_ferrule(function, a):
        assert np.isnan(result[0]).all()
        assert np.isfinite(result[1]).all()


@every_dtype
@pytest.mark.parametrize("n", [4, 12])
def test_programs_exported_for_cpu_run(dtype, n):
    def solve(a, b):
        factor = jnp.linalg.cholesky(a)
        return [
            lax.linalg.triangular_solve(
                factor, b if left else b.mT, left_side=left, lower=True, transpose_a=t, conjugate_a=t
            )
            for left in (False, True)
            for t in (False, True)
        ]

    args = positive_definite(dtype, 2, n), normal(dtype, 2, n, 3)
    exported = jax.export.export(
        jax.jit(solve), platforms=["cpu"], disabled_checks=[jax.export.DisabledSafetyCheck.platform()]
    )(*args)
    assert "trsm_ffi" in exported.mlir_module()
    assert_close(on_ferrule(exported.call, *args), run_on("cpu", solve, *args), **tolerance(dtype))


def assert_small(error, a):
    """As a backward stable method leaves it."""
    assert np.abs(error).max() <= 8 * (8 + max(a.shape[-2:])) ** 0.5 * np.finfo(a.dtype).eps


def assert_orthonormal(q, a):
    assert_small(adjoint(q) @ q.astype(complex) - np.eye(q.shape[-1]), a)


def assert_product(left, right, a):
    norms = np.linalg.norm(a.astype(complex), 2, axis=(-2, -1), keepdims=True)
    assert_small((left.astype(complex) @ right - a) / np.where(norms > 0, norms, 1), a)


def check_eigh(a, lower=True):
    vectors, values = on_ferrule(
        lambda a: lax.linalg.eigh(a, lower=lower, symmetrize_input=False), np.tril(a) if lower else np.triu(a)
    )
    assert (values[..., 1:] >= values[..., :-1]).all()
    assert_orthonormal(vectors, a)
    assert_product(vectors * values[..., None, :], adjoint(vectors), a)


def check_svd(a, full):
    (u, s, vt), alone = on_ferrule(
        lambda a: (jnp.linalg.svd(a, full_matrices=full), jnp.linalg.svdvals(a)), a
    )
    k = s.shape[-1]
    assert (s >= 0).all()
    assert (s[..., 1:] <= s[..., :-1]).all()
    assert_small((alone - s) / np.where(s[..., :1] > 0, s[..., :1], 1), a)
    assert_orthonormal(u, a)
    assert_orthonormal(adjoint(vt), a)
    assert_product(u[..., :k] * s[..., None, :], vt[..., :k, :], a)


def check_qr(a, mode):
    q, r = on_ferrule(lambda a: jnp.linalg.qr(a, mode), a)
    assert_orthonormal(q, a)
    assert_product(q, r, a)


def hard_matrices(dtype, m, n):
    """Random ones, and some of low rank, with equal or graded singular values, or of extreme size."""
    a = normal(dtype, 37, m, n)
    a[0] = 0
    a[1] = 1
    a[2] = np.eye(m, n)
    a[3] = np.outer(a[3, :, 0], a[3, 0])
    a[4, :, 0] = 0
    a[5] *= np.logspace(0, -20, n)
    a[6] *= 1e30
    a[7] *= 1e-30
    a[8] = np.eye(m, n)[::-1] + 1e-4 * a[8]
    return a


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (2, 5), (7, 4), (16, 16)])
def test_many_tiny_factorisations(dtype, m, n):
    a = hard_matrices(dtype, m, n)
    for full in (False, True):
        check_svd(a, full)
        check_qr(a, "complete" if full else "reduced")
        if m == n:
            check_eigh(a + adjoint(a), lower=full)
    assert_matches_cpu(jnp.linalg.qr, a[9:], **tolerance(dtype))


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 25), (np.float64, 200)])
def test_tiny_matrices_keep_their_small_values(dtype, largest):
    sizes = np.logspace(9, largest, 16).astype(dtype)
    a = np.zeros((16, 3, 3), dtype)
    a[:, 0, 0] = sizes
    a[:, 1:, 1:] = [[1, 1], [1, 1.5]]
    expected = np.stack([sizes, *np.outer(1.25 + np.array([1, -1]) * 17**0.5 / 4, np.ones(16))], 1)
    np.testing.assert_allclose(on_ferrule(jnp.linalg.svdvals, a), expected, **tolerance(dtype))
    np.testing.assert_allclose(on_ferrule(jnp.linalg.eigvalsh, a)[:, ::-1], expected, **tolerance(dtype))

    # Beside a huge column, only what the others have across it counts.
    tall = normal(dtype, 16, 8, 3)
    rest = np.linalg.svdvals(np.linalg.qr(tall.astype(np.float64), "r")[:, 1:, 1:])
    tall[..., 0] *= sizes[:, None]
    for b in (tall, tall[..., ::-1]):
        np.testing.assert_allclose(on_ferrule(jnp.linalg.svdvals, b)[:, 1:], rest, **tolerance(dtype))

    square = normal(dtype, 16, 3, 3)
    rest = np.linalg.svdvals(np.linalg.qr(square.astype(np.float64), "r")[:, 1:, 1:])
    square[..., 0] *= sizes[:, None]
    np.testing.assert_allclose(on_ferrule(jnp.linalg.svdvals, square.mT)[:, 1:], rest, **tolerance(dtype))


@pytest.mark.parametrize("function", [jnp.linalg.eigvalsh, jnp.linalg.svdvals])
def test_a_tiny_matrix_that_is_not_finite_spoils_only_its_lane(function):
    a = positive_definite(np.float32, 20, 3)
    expected = run_on("cpu", function, a).copy()
    a[3, 1, 0], a[18, 2, 2] = np.nan, np.inf
    expected[[3, 18]] = np.nan
    assert_close(on_ferrule(function, a), expected, **tolerance(np.float32))


@every_dtype
@pytest.mark.parametrize(("m", "n"), [(261, 261), (150, 203), (1500, 70), (60, 400)])
def test_large_factorisations(dtype, m, n):
    a = normal(dtype, m, n)
    # Repeated values make divide and conquer set many vectors aside.
    repeats = np.stack([a, np.eye(m, n, dtype=dtype) + a[:, :60] @ a[:60] / 60])
    check_svd(repeats, full=max(m, n) < 1000)
    check_qr(a, "complete" if m < 1000 else "reduced")
    if m == n:
        for lower in (True, False):
            check_eigh(repeats + adjoint(repeats), lower)


@every_dtype
@pytest.mark.parametrize("shape", [(260, 260), (200, 333), (333, 200), (256, 300)])
def test_large_lu(dtype, shape):
    a = normal(dtype, *shape)
    p, lower, upper = on_ferrule(jax.scipy.linalg.lu, a)
    assert_product(p @ lower, upper, a)


@every_dtype
def test_large_triangular_solves_and_reflections(dtype):
    def run(a, b):
        triangle = a / 150 + np.eye(150, dtype=dtype)
        results = [
            lax.linalg.triangular_solve(
                triangle, b if left else b.T, left_side=left, lower=lower, transpose_a=turn, conjugate_a=turn
            )
            for left, lower, turn in itertools.product([False, True], repeat=3)
        ]
        reflectors, scales = jnp.linalg.qr(a[:, :70], "raw")
        return results + [
            lax.linalg.ormqr(reflectors.T, scales, b if left else b.T, left=left, transpose=turn)
            for left, turn in itertools.product([False, True], repeat=2)
        ], lax.linalg.hessenberg(triangle)[0][:8, :8]

    assert_matches_cpu(run, normal(dtype, 150, 150), normal(dtype, 150, 131), **tolerance(dtype))


def test_independent_factorisations_are_joined(tmp_path, monkeypatch):
    def run(*matrices):
        first = [jnp.linalg.qr(a)[0] @ a for a in matrices]
        values = [jnp.linalg.eigvalsh(a + a.T) for a in first]
        return values, jnp.linalg.eigvalsh(matrices[0] * values[1][0]), jnp.linalg.inv(matrices[2])

    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    assert_matches_cpu(
        run, *(positive_definite(np.float64, n) for n in (40, 64, 50)), **tolerance(np.float64)
    )
    (dump,) = tmp_path.glob("*/*join-factorisations.txt")
    assert dump.read_text().count('"ferrule.joint"') >= 3
