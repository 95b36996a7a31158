"""Arrays between NumPy and Ferrule, donation, and what a compiled function says of itself."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable
from jax.experimental.layout import Format, Layout, with_layout_constraint

from reference import assert_matches_cpu

CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


def aligned_copy(array):
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "array",
    [CUBE, CUBE.T, CUBE[::-1, 1::2, ::-2], np.broadcast_to(CUBE[0, 0], (2, 3, 5)), CUBE[:0], CUBE[1, 2, 3]],
    ids=["dense", "transposed", "reversed", "broadcast", "empty", "scalar"],
)
def test_any_strides_round_trip(array):
    np.testing.assert_array_equal(jax.device_put(array), array, strict=True)


@pytest.mark.parametrize("name", ["bool", "int2", "int4", "uint4", "float4_e2m1fn", "bfloat16", "complex64"])
def test_element_types_round_trip(name):
    array = np.array([[1, 0, -1], [-2, 1, 1]]).astype(getattr(jnp, name))
    result = np.asarray(jax.jit(lambda x: x.T)(array))
    assert (result.dtype, result.tolist()) == (array.dtype, array.T.tolist())


def test_aligned_arrays_are_shared_both_ways():
    host = aligned_copy(CUBE)
    assert np.asarray(jax.device_put(host)).ctypes.data == host.ctypes.data


@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
def test_host_memories(kind):
    sharding = jnp.zeros(1).sharding.with_memory_kind(kind)
    copied = jax.device_put(jnp.asarray(CUBE), sharding)
    computed = jax.jit(lambda x: x + 1, out_shardings=sharding)(CUBE)
    assert copied.sharding.memory_kind == computed.sharding.memory_kind == kind
    np.testing.assert_array_equal(np.asarray(copied) + 1, computed)


def test_donation_reuses_the_buffer():
    x = jnp.arange(1000.0) + 0
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x.at[3].set(-1), donate_argnums=0)(x)
    assert x.is_deleted()
    assert y.unsafe_buffer_pointer() == address
    assert y[2:5].tolist() == [2, -1, 4]


def test_donation_leaves_numpy_arrays_unchanged():
    double = jax.jit(lambda x: x * 2, donate_argnums=0)
    host = aligned_copy(CUBE)
    once = double(jax.device_put(host))
    view = np.asarray(once)
    np.testing.assert_array_equal(double(once), CUBE * 4)
    np.testing.assert_array_equal(view, CUBE * 2)
    np.testing.assert_array_equal(host, CUBE)


def test_donation_waits_for_a_queued_reader():
    slow = jax.jit(lambda x: lax.fori_loop(0, 300, lambda _, total: total + x, x))
    clear = jax.jit(jnp.zeros_like, donate_argnums=0, keep_unused=True)
    for _ in range(5):
        x = jnp.ones(100_000)
        total = slow(x)
        clear(x)
        assert np.all(np.asarray(total) == 301)


def test_donating_twice_is_refused():
    x = jnp.arange(4.0)
    with pytest.raises(Exception, match="cannot be donated twice"):
        jax.jit(lambda a, b: (a + 1, b * 2), donate_argnums=(0, 1))(x, x)
    assert x.tolist() == [0, 1, 2, 3]


def test_an_absurd_allocation_is_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jnp.ones(2**48).block_until_ready()


def test_threads_share_a_function():
    f = jax.jit(lambda x: (x @ x).sum())
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda k: float(f(np.full((4, 4), k % 7, np.float32))), range(400))
    assert list(totals) == [64 * (k % 7) ** 2 for k in range(400)]


def test_analyses_and_text():
    f = jax.jit(lambda a, b: jnp.tanh(a @ b), donate_argnums=0)
    compiled = f.lower(np.ones((8, 16), np.float32), np.ones((16, 16), np.float32)).compile()
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (1536, 512)
    assert memory.alias_size_in_bytes == 512
    assert memory.generated_code_size_in_bytes > 0
    cost = compiled.cost_analysis()
    assert (cost["flops"], cost["transcendentals"]) == (2 * 8 * 16 * 16, 8 * 16)
    assert "tanh" in compiled.as_text()
    assert compiled.output_formats.layout.major_to_minor == (0, 1)


def test_a_serialised_executable_runs():
    compiled = jax.jit(lambda x: jnp.sort(-x) + CUBE).lower(CUBE).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    np.testing.assert_array_equal(loaded(CUBE), np.sort(-CUBE) + CUBE)


def test_a_program_exported_for_the_cpu_runs():
    matrix = np.float32([[2, 1], [1, 2]])
    exported = jax.export.export(jax.jit(jnp.linalg.eigvalsh), platforms=["cpu"])(matrix)
    result = exported.call(matrix)
    assert result.device.platform == "ferrule"
    np.testing.assert_allclose(result, [1, 3], rtol=1e-6)


def test_platform_dependent_prefers_ferrule_then_the_cpu():
    assert_matches_cpu(lambda x: lax.platform_dependent(x, cpu=jnp.negative, default=jnp.abs), CUBE)
    own = jax.jit(lambda: lax.platform_dependent(cpu=lambda: 1, ferrule=lambda: 2, default=lambda: 3))
    assert own() == 2


def test_a_default_export_is_for_the_cpu_and_runs_on_both():
    function, x = jax.jit(lambda x: jnp.linalg.solve(x + 9 * jnp.eye(3), x)), np.ones((3, 3), np.float32)
    exported = jax.export.deserialize(jax.export.export(function)(x).serialize(vjp_order=1))
    assert exported.platforms == ("cpu",) == (jax.export.default_export_platform(),)
    for platform in "ferrule", "cpu":
        placed = jax.device_put(x, jax.devices(platform)[0])
        np.testing.assert_allclose(exported.call(placed), x / 12, 1e-6)
        np.testing.assert_allclose(jax.grad(lambda x: exported.call(x).sum())(placed), x / 16, 1e-5)
    assert jax.export.export(function, platforms=["ferrule"])(x).platforms == ("ferrule",)


def test_other_layouts_are_refused_with_the_remedy():
    x = jnp.arange(6.0).reshape(2, 3)
    by_columns = Format(Layout((1, 0)), x.sharding)
    for attempt in (
        lambda: jax.device_put(x, by_columns),
        lambda: jax.jit(jnp.negative, out_shardings=by_columns)(x),
        lambda: jax.jit(jnp.negative, in_shardings=by_columns).lower(np.asarray(x)).compile(),
    ):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"UNIMPLEMENTED.*row-major.*transpose"):
            attempt()
    for layout in Layout((0, 1)), Layout.AUTO:
        function = jax.jit(
            lambda x: with_layout_constraint(x, Layout((1, 0))) + 0.0,
            out_shardings=Format(layout, x.sharding),
        )
        assert function.lower(x).compile()(x).tolist() == x.tolist()


def test_pallas_is_interpreted_or_refused_with_the_remedy():
    from jax.experimental import pallas

    def double(x, out):
        out[...] = x[...] * 2

    x, block = jnp.arange(8.0), pallas.BlockSpec((2,), lambda i: i)
    call = functools.partial(pallas.pallas_call, double, x, grid=4, in_specs=[block], out_specs=block)
    assert call(interpret=True)(x).tolist() == (x * 2).tolist()
    with pytest.raises(ValueError, match=r"Ferrule.*interpret=True"):
        call()(x)


def test_memory_stats_follow_arrays():
    device, size = jax.devices()[0], 3 << 20
    make = jax.jit(lambda: jnp.arange(size // 4)).lower().compile()
    gc.collect()
    before = device.memory_stats()
    x = make().block_until_ready()
    during = device.memory_stats()
    assert during["bytes_in_use"] == before["bytes_in_use"] + size
    assert during["num_allocs"] > before["num_allocs"]
    x.delete()
    after = device.memory_stats()
    assert after["bytes_in_use"] == before["bytes_in_use"]
    assert after["bytes_limit"] > after["peak_bytes_in_use"] >= during["bytes_in_use"]
    assert min(after["largest_alloc_size"], after["pool_bytes"]) >= size


def test_a_dump_has_the_stages_and_their_timings(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    jax.jit(lambda x: jnp.tanh(x) + 41)(CUBE)
    (folder,) = tmp_path.iterdir()
    assert "tanh" in (folder / "00-input.txt").read_text()
    assert len((folder / "timings.txt").read_text().splitlines()) == len(list(folder.glob("[0-9]*.txt")))
