"""Artifacts of jax.export and plain StableHLO, loaded as models and compared with JAX's CPU client."""

import collections
import concurrent.futures
import importlib.util
import pathlib
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import ferrule

Pair = export.register_namedtuple_serialization(
    collections.namedtuple("Pair", "left right"), serialized_name="tests.Pair"
)
WEIGHTS = np.random.default_rng(0).standard_normal((6, 400), np.float32)


def spec(shape, dtype=np.float32, **options):
    return jax.ShapeDtypeStruct(export.symbolic_shape(shape, **options), dtype)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def on_cpu(function, *arguments, **keywords):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*arguments, **keywords)


def assert_close(found, expected):
    found, expected = jax.tree.leaves(found), jax.tree.leaves(expected)
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.fixture
def write(tmp_path):
    def write_file(data):
        path = tmp_path / f"model{len(list(tmp_path.iterdir()))}"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write_file


@pytest.fixture
def exported(write):
    def export_file(function, *specs, platforms=("cpu",), disabled_checks=(), **keywords):
        exporter = export.export(jax.jit(function), platforms=platforms, disabled_checks=disabled_checks)
        return write(exporter(*specs, **keywords).serialize())

    return export_file


@pytest.fixture
def xla_plugin():
    package = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt")
    if package is None:
        pytest.skip("xla-cpu-pjrt is not installed")
    return str(pathlib.Path(package.submodule_search_locations[0]) / "xla_cpu_pjrt.so")


def loop(x):
    def step(carry, row):
        return carry + jnp.tanh(row @ WEIGHTS)[:6] / x.shape[0], carry.sum()

    return lax.scan(step, jnp.zeros(6), x)


def pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME")


POLYMORPHIC = {
    "weights": lambda x: jax.nn.softmax(jax.nn.gelu(x @ WEIGHTS, approximate=False)),
    "reshapes": lambda x: jnp.concatenate([x, x]).reshape(-1, 4)[1::2].T,
    "loop": loop,
    "branches": lambda x: lax.cond(x[0, 0] > 0, lambda: x[1:] * x.shape[0], lambda: jnp.flip(x[:-1])),
    "moving_slice": lambda x: lax.dynamic_slice(x, (jnp.argmax(x[:, 0]), 1), (x.shape[0] - 1, 3)),
    "scan": lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 0, reverse=True)),
    "pooling": lambda x: (pooled(x), jax.grad(lambda y: pooled(y).sum())(x)),
    "convolution": lambda x: lax.conv(x[None, None], jnp.ones((2, 1, 3, 3)), (2, 1), "SAME"),
    "sorting": lambda x: (jnp.argsort(x, 0), lax.top_k(x, 2), lax.top_k(x.T, x.shape[0] - 1)),
    "approximate": lambda x: lax.approx_max_k(x.T, x.shape[0] - 1),
    "indexing": lambda x: (x[jnp.arange(x.shape[0]) // 2], x.at[1:, 2].add(1), jnp.pad(x, x.shape[0])),
    "random": lambda x: jax.random.normal(jax.random.key(1), x.shape),
    "random_bits": lambda x: jax.random.bits(jax.random.key(1, impl="rbg"), x.shape),
    "linear_algebra": lambda x: jnp.linalg.solve(x @ x.T + 9 * jnp.eye(x.shape[0]), x),
    "spectra": lambda x: (jnp.linalg.eigvalsh(x @ x.T), jnp.fft.irfft(jnp.fft.rfft(x))),
    "special": lambda x: (jnp.sinh(x), jax.scipy.special.gammaln(1 + x * x), x.view(jnp.uint8)),
}


@pytest.mark.parametrize("name", POLYMORPHIC)
def test_any_batch_size(exported, name):
    function = POLYMORPHIC[name]
    model = ferrule.load(exported(function, spec("b, 6", constraints=["b >= 3"])))
    for x in noise(3, 6), noise(8, 6):
        assert_close(model(x), on_cpu(function, x))


@pytest.mark.parametrize("name", ["loop", "sorting", "convolution", "scan", "random_bits"])
def test_another_plugin(exported, xla_plugin, name):
    function = POLYMORPHIC[name]
    model = ferrule.load(exported(function, spec("b, 6", constraints=["b >= 3"])), plugin=xla_plugin)
    assert_close(model(noise(5, 6)), on_cpu(function, noise(5, 6)))


def test_pytrees_and_keywords(exported):
    def function(inputs, pair, *, scale):
        total = inputs["ids"][1].sum() * scale
        return {"rows": [pair.left + total, None], "pair": Pair(pair.right, ()), "none": {}}

    (b,) = export.symbolic_shape("b")
    ids, rows = jax.ShapeDtypeStruct((b, 2), np.int32), jax.ShapeDtypeStruct((2 * b + 1,), np.float32)
    ordered = collections.OrderedDict(z=spec(""), a=spec(""))
    model = ferrule.load(
        exported(function, {"ids": [ids, ids], "mask": None}, Pair(rows, ordered), scale=spec(""))
    )
    assert str(model.signature).startswith(
        'function(inputs: {"ids": [int32[b,2], int32[b,2]], "mask": None}, pair: (float32[2*b + 1], {"z"'
    )
    ones = np.ones((3, 2), np.int32)
    pair = Pair(noise(7), {"z": np.float32(1), "a": np.float32(2)})
    result = model({"ids": [ones, ones], "mask": None}, pair, scale=0.5)
    np.testing.assert_array_equal(result["rows"][0], noise(7) + 3)
    assert (result["rows"][1], result["pair"], result["none"]) == (None, ({"z": 1, "a": 2}, ()), {})
    with pytest.raises(ValueError, match=r'inputs\["ids"\]\[1\]: expected int32\[b,2\].*got float32\[3,2\]'):
        model({"ids": [ones, noise(3, 2)], "mask": None}, pair, scale=0.5)


def test_unused_arguments_and_keys(exported):
    def function(unused, key, x):
        return jax.random.uniform(key, (2,)) + x

    key = jax.random.key(3)
    model = ferrule.load(exported(function, spec("5"), key, spec("2")))
    assert [parameter.name for parameter in model.signature.parameters] == ["arg0", "key", "x"]
    found = model(noise(5), np.asarray(jax.random.key_data(key)), noise(2))
    assert_close(found, function(None, key, noise(2)))


def test_a_constraint_is_checked_with_its_message(exported):
    model = ferrule.load(exported(lambda x: x[:4], spec("b", constraints=["b >= 4"])))
    with pytest.raises(ValueError, match=r"b - 4.*found -1"):
        model(noise(3))
    assert_close(model(noise(4)), noise(4))


@pytest.mark.parametrize("platforms", [["ferrule"], ["cpu"], ["tpu", "cpu", "cuda"], ["cuda", "ferrule"]])
def test_platforms(exported, platforms):
    def function(x):
        return lax.platform_dependent(x, cpu=lambda x: x + 1, tpu=lambda x: x + 2, default=lambda x: x + 3)

    for shape in "b", "2":
        model = ferrule.load(exported(function, spec(shape), platforms=platforms))
        assert_close(model(noise(2)), noise(2) + 1)


def test_a_foreign_platform_needs_the_exporters_consent(exported):
    with pytest.raises(RuntimeError, match=r"exported for the platforms \[tpu\]"):
        ferrule.load(exported(jnp.negative, spec("2"), platforms=["tpu"]))(noise(2))
    consent = [export.DisabledSafetyCheck.platform()]
    model = ferrule.load(exported(jnp.negative, spec("2"), platforms=["tpu"], disabled_checks=consent))
    assert_close(model(noise(2)), -noise(2))


def test_sharded_exports(exported):
    mesh = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
    rows = jax.sharding.NamedSharding(mesh, jax.P("x"))
    x = jax.ShapeDtypeStruct((4,), np.float32, sharding=rows)
    model = ferrule.load(exported(lambda x: lax.with_sharding_constraint(x * 2, rows).sum(), x))
    assert_close(model(noise(4)), 2 * noise(4).sum())
    manual = jax.shard_map(lambda x: lax.psum(x, "x"), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P())
    with pytest.raises(NotImplementedError, match="needs 2 devices"):
        ferrule.load(exported(manual, x))


def test_a_package_holds_the_weights_once(exported, tmp_path):
    ferrule.load(exported(loop, spec("b, 6"), platforms=["tpu", "cpu"])).save(tmp_path / "loop.ferrule")
    assert (tmp_path / "loop.ferrule").read_bytes().count(WEIGHTS.tobytes()) == 1
    assert_close(ferrule.load(tmp_path / "loop.ferrule")(noise(4, 6)), on_cpu(loop, noise(4, 6)))


def test_many_threads_and_more_shapes_than_the_cache_holds(exported):
    def size_of(x):
        """A factorisation along the axis that varies needs a variant for each shape."""
        return x.shape[0] + lax.linalg.triangular_solve(jnp.eye(x.shape[0]), x[:, None], left_side=True)[0, 0]

    model = ferrule.load(exported(size_of, spec("b")))

    def call(size):
        return model(np.zeros(size, np.float32))

    # Threads take their turns in any order, so the shape that is to be dropped comes before them.
    assert call(1) == 1
    sizes = [*range(2, 70), 69]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, sizes)) == sizes
    assert call(69) == 69 and model.report().segments[0].variants == 69
    assert call(1) == 1 and model.report().segments[0].variants == 70


def field_position(data, field):
    """Of a field of the root table of a flatbuffer."""
    (root,) = struct.unpack_from("<I", data)
    layout = root - struct.unpack_from("<i", data, root)[0]
    return layout + 4 + 2 * field, root + struct.unpack_from("<H", data, layout + 4 + 2 * field)[0]


def test_versions_of_the_format(write):
    data = export.export(jax.jit(jnp.square), platforms=["cpu"])(spec("b")).serialize(vjp_order=1)
    assert_close(ferrule.load(write(data))(noise(3)), noise(3) ** 2)
    # Before version 10 there were no tables of distinct types, and later ones may have only those.
    for absent in (19, 22, 23), (3, 5):
        other = bytearray(data)
        for field in absent:
            struct.pack_into("<H", other, field_position(data, field)[0], 0)
        assert_close(ferrule.load(write(other))(noise(3)), noise(3) ** 2)
    struct.pack_into("<H", data, field_position(data, 0)[1], 99)
    assert_close(ferrule.load(write(data))(noise(3)), noise(3) ** 2)
    struct.pack_into("<H", data, field_position(data, 2)[0], 0)
    with pytest.raises(NotImplementedError, match=r"version 99, which is newer.*structure of its arguments"):
        ferrule.load(write(data))


def test_a_truncated_artifact_is_refused(exported, write):
    data = exported(jnp.square, spec("b")).read_bytes()
    for size in range(8, len(data) - 8, 97):
        with pytest.raises(Exception, match="truncated"):
            ferrule.load(write(data[:size]))


def test_plain_stablehlo(write):
    program = export.export(jax.jit(loop), platforms=["cpu"])(spec("b, 6"))
    for data in program.mlir_module(), program.mlir_module_serialized:
        model = ferrule.load(write(data))
        assert model.signature.parameters[0].shape == (None, 6)
        assert_close(model(noise(3, 6)), on_cpu(loop, noise(3, 6)))
