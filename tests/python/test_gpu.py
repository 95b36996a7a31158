"""JAX on the GPU back end, against JAX's CPU client. See gpu_support.py for which GPU."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import ferrule
from gpu_support import (
    ENVIRONMENT,
    IS_SIMULATED,
    compile_for_gpu,
    device,
    dumped_library_types,
    dumped_plans,
    dumped_ptx,
    normal,
)
from reference import assert_close, run_on


def put(*arrays):
    return [jax.device_put(array, device()) for array in arrays]


def check(function, *args, tolerance=1e-4, calls=1, **options):
    """Returns the report."""
    compiled = compile_for_gpu(function, *args, **options)
    expected = run_on("cpu", jax.jit(function), *args)
    for _ in range(calls):
        results = compiled(*put(*args))
        assert all(leaf.devices() == {device()} for leaf in jax.tree.leaves(results))
        assert_close(jax.tree.map(np.asarray, results), expected, tolerance, tolerance)
    return ferrule.report(compiled)


def fallback_names(report):
    return {op.name for segment in report.segments for op in segment.ops if op.reason}


def integers(limit, *shape):
    return np.random.default_rng(shape).integers(0, limit, shape, dtype=np.int32)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def convolve(x, w, strides=(1, 1), padding="SAME", **settings):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=layout, **settings)


def with_gradients(function):
    return jax.value_and_grad(lambda *args: jnp.sin(function(*args)).mean(), (0, 1))


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


WARP, BLOCK, ATOMIC = "shfl.sync", "bar.sync", ".add.f32"

# A function, its arguments, and what its PTX must hold if the intended schedule was taken.
SCHEDULES = {
    "map": (lambda x, y: jnp.tanh(x) * y + jnp.sin(x * 1e6), [normal(37, 301), normal(301)], []),
    "narrow_types": (
        lambda x: (x.astype(jnp.bfloat16) * 2, (x * 9).astype(jnp.int8), x > 0, x.astype(jnp.float16)),
        [normal(1031)],
        [],
    ),
    "complex": (lambda x: jnp.exp(x * 1j).sum(1), [normal(9, 70)], []),
    "gather": (lambda x, i: x[i], [normal(50, 33), integers(50, 400)], []),
    "random_bits": (lambda seed: jax.random.bits(jax.random.key(seed), (1001,)), [np.int32(7)], []),
    "warp_reduction": (lambda x: (x.sum(1), x.argmax(1)), [normal(301, 100)], [WARP]),
    "block_reduction": (lambda x: (x.sum(1), x.argmin(1)), [normal(3, 5001)], [WARP, BLOCK]),
    "whole_reduction": (lambda x: (x.mean(), x.argmax()), [normal(150_001)], [WARP]),
    "column_reduction": (lambda x: x.max(0), [normal(700, 67)], []),
    "softmax": (jax.nn.softmax, [normal(5, 3001)], [WARP]),
    "layer_norm": (layer_norm, [normal(67, 384)], [WARP]),
    "transpose": (lambda x: x.T + 1, [normal(70, 101)], [BLOCK]),
    "batched_transpose": (lambda x, y: x.swapaxes(1, 2) * y, [normal(3, 33, 64), normal(3, 64, 33)], [BLOCK]),
    "atomic_scatter": (lambda x, i: jnp.zeros(17).at[i].add(x), [normal(2000), integers(20, 2000)], [ATOMIC]),
    "ordered_scatter": (
        lambda x, i: (jnp.ones((7, 40)).at[i].multiply(x), jnp.zeros((7, 40)).at[i].max(x)),
        [normal(30, 40), integers(7, 30)],
        [],
    ),
    "unique_scatter": (lambda x: jnp.zeros(999).at[jnp.arange(999) * 7 % 999].set(x), [normal(999)], []),
    "scan": (lambda x: (x.cumsum(1), lax.cummax(x, 0, reverse=True)), [normal(20, 301)], [WARP]),
    "split_scan": (lambda x: (x.cumsum(), lax.cumsum(x, reverse=True)), [integers(9, 10_001)], [WARP]),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x.round())), [normal(3, 300)], []),
    "top_k": (lambda x: lax.top_k(x, 5), [normal(4, 200)], []),
    "small_product": (jnp.matmul, [normal(9, 33), normal(33, 20)], []),
    "products": (lambda a, b: (a @ b, b.T @ a.T, (a @ b).T), [normal(70, 65), normal(65, 81)], []),
    "batched_product": (
        lambda q, k: jnp.einsum("bqhd,bkhd->bhqk", q, k),
        [normal(2, 40, 3, 32), normal(2, 48, 3, 32)],
        [],
    ),
    "complex_product": (lambda a: (a + 1j) @ (a * 1j), [normal(66, 66)], []),
    "product_gradients": (with_gradients(jnp.matmul), [normal(70, 65), normal(65, 81)], []),
    "convolution": (with_gradients(convolve), [normal(2, 12, 12, 8), normal(3, 3, 8, 16)], []),
    "strided_convolution": (
        with_gradients(lambda x, w: convolve(x, w, (2, 2))),
        [normal(2, 14, 13, 8), normal(3, 3, 8, 16)],
        [],
    ),
    "grouped_dilated_convolution": (
        with_gradients(
            lambda x, w: convolve(x, w, padding="VALID", rhs_dilation=(2, 1), feature_group_count=2)
        ),
        [normal(2, 12, 12, 16), normal(3, 2, 8, 16)],
        [],
    ),
    "line_convolution": (
        with_gradients(lambda x, w: lax.conv(x, w, (2,), "SAME")),
        [normal(2, 8, 100), normal(16, 8, 5)],
        [],
    ),
    "pooling": (jax.value_and_grad(lambda x: (pool(x) ** 2).mean()), [normal(2, 11, 11, 5)], []),
    "cholesky": (lambda a: jnp.linalg.cholesky(a @ a.T + 20 * jnp.eye(20)), [normal(20, 20)], []),
    "empty": (lambda x: (x + 1, x.sum(0)), [normal(0, 3)], []),
}


@pytest.fixture
def ptx(tmp_path, monkeypatch):
    """Gives the text of all that has been compiled for the GPU."""
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    return lambda: "".join(path.read_text() for path in dumped_ptx(tmp_path))


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name, ptx):
    function, args, instructions = SCHEDULES[name]
    # The simulator runs every other launch backwards.
    assert check(function, *args, calls=2).fallback_ops == 0
    assert [text for text in instructions if text not in ptx()] == []


def test_sort_across_blocks():
    check(jnp.argsort, integers(5000, 17_000))


@pytest.mark.parametrize("has_argmax", [False, True])
def test_a_threads_long_sum_keeps_its_digits(has_argmax, monkeypatch):
    # Otherwise a thread has so many terms only where there are too many results to simulate.
    monkeypatch.setenv("FERRULE_DISABLE", "split-reductions")
    x = np.full(3_000_017, 0.1, np.float32)
    x[[0, x.size // 2, -1]] = 7, 9, 11
    compiled = compile_for_gpu(lambda x: x.sum() + 100 * (has_argmax and x.argmax() != x.size - 1), x)
    np.testing.assert_allclose(compiled(*put(x)), x.sum(dtype=np.float64), rtol=1e-5)


def test_half_product_sums_in_single_precision():
    a = np.ones((16, 4096), jnp.bfloat16)
    np.testing.assert_array_equal(np.float32(jnp.matmul(*put(a, a.T))), np.full((16, 16), 4096))


def rounded(*arrays):
    return [np.asarray(array, np.float32) for array in arrays]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("name", ["attention", "convolution"])
def test_half_precision_reaches_the_libraries_as_it_is(name, dtype, ptx, tmp_path):
    function, shapes = {
        "attention": (jax.nn.dot_product_attention, [(2, 64, 2, 32)] * 3),
        "convolution": (
            lambda x, w, y: (lambda result, pull: (result, *pull(y)))(*jax.vjp(convolve, x, w)),
            [(2, 12, 12, 8), (3, 3, 8, 16), (2, 12, 12, 16)],
        ),
    }[name]
    args = [normal(*shape, dtype=dtype) for shape in shapes]
    found = jax.tree.leaves(compile_for_gpu(function, *args)(*put(*args)))
    for result, exact in zip(
        found, jax.tree.leaves(run_on("cpu", jax.jit(function), *rounded(*args))), strict=True
    ):
        assert result.dtype == dtype
        np.testing.assert_allclose(
            *rounded(result), exact, atol=2 * float(jnp.finfo(dtype).eps) * abs(exact).max()
        )
    short = "f16" if dtype == jnp.float16 else "f32" if ".target sm_7" in ptx() else "bf16"
    assert dumped_library_types(tmp_path) == [[(short, short)] * {"attention": 2, "convolution": 3}[name]]


def scattered_values(dtype, count):
    """Sums of these are exact in any order."""
    values = np.random.default_rng(count).integers(-2, 3, count)
    if dtype == "bool":
        return values == 2
    return (values + 1j * values[::-1] if dtype == "complex64" else values).astype(dtype)


SCATTERS = {
    "add": ["bfloat16", "float16", "float64", "complex64", "int8", "uint16", "int64"],
    "max": ["bfloat16", "float16", "float32", "float64", "bool", "int8", "uint16", "int32", "uint64"],
    "min": ["bfloat16", "float32", "float64", "bool", "int16", "uint32"],
}


@pytest.mark.parametrize("how", SCATTERS)
def test_scatters_take_all_their_updates_at_once(how, x64, ptx, tmp_path):
    def scatter(targets, indices, updates):
        return [getattr(x.at[indices], how)(y, mode="drop") for x, y in zip(targets, updates, strict=True)]

    targets, updates = ([scattered_values(dtype, n) for dtype in SCATTERS[how]] for n in (301, 1000))
    check(scatter, targets, integers(320, 1000), updates, tolerance=0, calls=2)
    [plan] = dumped_plans(tmp_path)
    kernels = re.findall(r"launch (\w+) .* scatter at", plan)
    assert len(kernels) == len(targets) and all(f"{name}: 4 blocks of 256" in plan for name in kernels)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_scattered_extremes_keep_nan_and_order_zeros(dtype, x64):
    special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, -2], dtype)
    # An element and two updates of it, in every combination.
    x, first, second = (grid.ravel() for grid in np.meshgrid(special, special, special))
    indices = np.tile(np.arange(x.size, dtype=np.int32), 2)
    scatter = jax.jit(lambda x, i, y: (x.at[i].max(y), x.at[i].min(y)))
    in_order = jax.jit(lambda x, y, z: (lax.max(lax.max(x, y), z), lax.min(lax.min(x, y), z)))
    found = scatter(*put(x, indices, np.concatenate([first, second])))
    for result, expected in zip(rounded(*found), rounded(*in_order(x, first, second)), strict=True):
        np.testing.assert_array_equal(result, expected)
        assert (np.signbit(result) == np.signbit(expected))[expected == 0].all()


def test_scatters_inside_a_loop_that_is_one_kernel():
    def tally(x, indices):
        return lax.scan(
            lambda s, i: ((s[0].at[i].add(1), s[1].at[i].max(i.astype("int8"))), None), x, indices
        )

    check(tally, (np.zeros(7, jnp.bfloat16), np.zeros(7, np.int8)), integers(7, 20, 30), tolerance=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_signs_and_neighbours_of_denormals_are_exact(dtype, x64):
    def function(x, y):
        bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
        return -x, abs(x), lax.nextafter(x, y), jnp.floor(x), jnp.ceil(x), bits & jnp.iinfo(bits.dtype).max

    least, normal = (
        float(n) for n in (jnp.finfo(dtype).smallest_subnormal, jnp.finfo(dtype).smallest_normal)
    )
    magnitudes = np.array([0, least, 3 * least, normal, 1])
    x, y = np.meshgrid(np.concatenate([magnitudes, -magnitudes]), [-np.inf, np.inf])
    x, y = x.astype(dtype), y.astype(dtype)
    unsigned = f"uint{8 * x.itemsize}"
    sign = np.array(-0.0, dtype).view(unsigned)
    found = [np.asarray(result).view(unsigned) for result in jax.jit(function)(*put(x, y))]
    exact = x.view(unsigned) ^ sign, x.view(unsigned) & ~sign
    np.testing.assert_array_equal(found[:2], exact)
    np.testing.assert_array_equal(found, [np.asarray(r).view(unsigned) for r in jax.jit(function)(x, y)])


def test_double_precision(x64):
    check(
        lambda a: (jnp.exp(a) @ a, jnp.sin(a * 1e30).sum()), normal(65, 65, dtype=np.float64), tolerance=1e-11
    )


def test_small_loop_with_dots_and_a_solve_is_one_kernel(ptx):
    def kalman(mean, covariance, observations):
        def step(state, seen):
            mean, covariance = state
            gain = jnp.linalg.solve(covariance + jnp.eye(4), covariance).T
            state = mean + gain @ (seen - mean), covariance - gain @ covariance + 0.1 * jnp.eye(4)
            return state, state[0]

        return lax.scan(step, (mean, covariance), observations)

    assert check(kalman, normal(4), np.eye(4, dtype=np.float32), normal(50, 4), calls=2).fallback_ops == 0
    [loop] = [kernel for kernel in ptx().split(".entry")[1:] if "div." in kernel or "rcp." in kernel]
    assert ".shared" in loop


def test_loop_that_depends_on_data():
    def collatz(n):
        step = lambda s: (lax.cond(s[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, s[0]), s[1] + 1)  # noqa: E731
        return lax.while_loop(lambda s: s[0] != 1, step, (n, 0))

    check(collatz, np.int32(27))


@pytest.mark.parametrize("trips", [6, 7])
def test_loops_that_the_host_drives(trips):
    """Their bodies come back to the same addresses, and so are replayed as graphs."""

    def step(x, w):
        return jnp.roll(jnp.tanh(jnp.tanh(x @ w) @ w), 1, 0) + jnp.roll(x, 1, 1) / 2

    def loops(x, w, limit):
        x = lax.fori_loop(0, trips, lambda _, x: step(x, w), x)
        return lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, step(s[1], w)), (0, x))

    check(loops, normal(64, 64), normal(64, 64) / 16, np.int32(trips), calls=2)


def test_eig_and_a_callback_fall_back_inside_nested_control_flow():
    def radius(a):
        return jnp.abs(jnp.linalg.eigvals(a)).max()

    def doubled(a):
        return jax.pure_callback(lambda x: np.asarray(x) * 2, a[0, 0], a[0, 0])

    def nested(a):
        inner = lambda i, a: jnp.cos(a) + lax.cond(i % 2 == 0, radius, doubled, a) / 10  # noqa: E731
        return lax.scan(lambda a, _: (lax.fori_loop(0, 3, inner, a), a.sum()), a, length=2)

    report = check(nested, normal(5, 5), tolerance=1e-3)
    assert {"lapack_sgeev_ffi", "send", "recv"} <= fallback_names(report)
    assert any(s.kind == "compiled" and s.depth >= 2 for s in report.segments)


def test_linear_algebra_and_fft_fall_back():
    def function(a):
        return jnp.linalg.svd(a, compute_uv=False), jnp.linalg.solve(a + 9 * jnp.eye(20), a), jnp.fft.fft(a)

    assert "fft" in fallback_names(check(function, normal(20, 20), tolerance=1e-3))


def test_ordered_callbacks_and_their_failures():
    seen = []

    def count(x):
        jax.debug.callback(lambda x: seen.append(int(x)), x, ordered=True)
        return x + 1

    def refuse(x):
        raise KeyError("from the callback")

    [zero] = put(np.int32(0))
    assert jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, x: count(x), x))(zero) == 3
    jax.effects_barrier()
    assert seen == [0, 1, 2]
    with pytest.raises(Exception, match="from the callback"):
        jax.jit(lambda x: jax.pure_callback(refuse, x, x))(zero).block_until_ready()
    assert zero + 1 == 1


def chain(x):
    return jnp.tanh(jnp.exp(x + 1) * 2).sum()


@pytest.mark.parametrize("name", ["exponential", "stablehlo.exponential", "exp", "sine, exponential"])
def test_forced_fallback(name):
    report = check(chain, normal(9), fallback_ops=name)
    assert fallback_names(report) == {"exponential"}
    assert [segment.kind for segment in report.segments] == ["compiled", "fallback", "compiled"]
    assert json.loads(report.to_json())["fallback_ops"] == 1


def test_min_block_size_and_dry_run(ptx):
    planned = check(chain, normal(9), fallback_ops="exp", dry_run=True)
    assert planned.fallback_ops == 1 and planned.compiled_ops > 0
    assert check(chain, normal(9), min_block_size=100).compiled_ops == 0
    assert ptx() == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fallback_ops": "exponentail"}, 'unknown operator "exponentail"; did you mean "exponential"'),
        ({"fallback_op": "exp"}, 'unknown option "fallback_op"; did you mean "fallback_ops"'),
        ({"fallback_modules": "encoder"}, "the program records no modules"),
        ({"min_block_size": 0}, "must be a positive integer"),
        ({"dry_run": "yes"}, "must be true or false"),
        (
            {"fallback_ops": "tanh", "require_full_compilation": True},
            r"1 op would fall back:\s+tanh at .*test_gpu.py",
        ),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        compile_for_gpu(chain, normal(9), **options)


def test_only_programs_for_the_gpu_have_a_report():
    with pytest.raises(ValueError, match="ferrule_gpu"):
        ferrule.report(jax.jit(chain).lower(normal(9)).compile())


def test_transfers():
    x = normal(6, 8, 5)
    for array in (x, x.transpose(2, 0, 1), x[::-1, ::2], np.broadcast_to(x[0, 0], (3, 5)), x[:0], x[0, 0, 0]):
        [on_gpu] = put(array)
        np.testing.assert_array_equal(on_gpu, array)
        np.testing.assert_array_equal(jax.device_put(on_gpu, device(), may_alias=False), array)
        np.testing.assert_array_equal(jax.device_put(on_gpu, jax.devices("ferrule")[0]), array)


def test_donation():
    [x] = put(normal(1000))
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x.at[3].set(1), donate_argnums=0)(x)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address and y[3] == 1


def test_running_out_of_memory_consumes_nothing():
    def huge(x):
        return x + 1, x[0] + jnp.zeros((1 << 20, 1 << 20))

    [x] = put(np.ones(4, np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(huge, donate_argnums=0)(x)
    assert x.sum() == 4


def test_serialised_executable():
    [x] = put(normal(9))
    original = compile_for_gpu(chain, x, fallback_ops="tanh").runtime_executable()
    client = device().client
    loaded = client.deserialize_executable(client.serialize_executable(original), [device()], None)
    assert loaded.execute([x])[0] == original.execute([x])[0]
    assert loaded.cost_analysis()["ferrule_report"] == original.cost_analysis()["ferrule_report"]


def test_threads():
    step = jax.jit(lambda x: x + x.max() / x.max(), donate_argnums=0)

    def count_from(start):
        [x] = put(np.full(500, start, np.float32))
        for _ in range(10):
            x = step(x)
        return set(np.asarray(x).tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_from, range(1, 9))) == [{start + 10} for start in range(1, 9)]


def test_platform_alone():
    program = """if True:
        import jax, jax.numpy as jnp
        x = jnp.linalg.eigvalsh(jnp.eye(2) * 3)
        jax.debug.print("{} {}", jax.jit(jnp.sum)(x), 1)
        print(x.device.platform, x.device.device_kind == "simulator")
    """
    environment = {**os.environ, **ENVIRONMENT, "JAX_PLATFORMS": "ferrule_gpu"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["6.0", "1", "ferrule_gpu", str(IS_SIMULATED)]
