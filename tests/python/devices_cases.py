"""pmap, shard_map and sharded jit on eight devices. test_devices.py starts this file."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback, serialize_executable
from jax.experimental.buffer_callback import buffer_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.backend import get_compile_options
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

COLLECTIVES = "all-gather|all-reduce|all-to-all|collective-broadcast|collective-permute|reduce-scatter"


def mesh_of(**sizes):
    count = np.prod(list(sizes.values()))
    return Mesh(np.array(jax.devices()[:count]).reshape(tuple(sizes.values())), tuple(sizes))


def numbers(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def place(mesh, arrays, specs):
    return jax.tree.map(lambda array, spec: jax.device_put(array, NamedSharding(mesh, spec)), arrays, specs)


def compile_and_compare(function, mesh, arguments, specs):
    """Checks the results against one device's, and returns the compiled program."""
    placed = place(mesh, arguments, specs)
    compiled = jax.jit(function).lower(*placed).compile()
    close = functools.partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-5)
    jax.tree.map(close, compiled(*placed), jax.jit(function)(*arguments))
    return compiled


def collectives(compiled):
    return re.findall(rf" ({COLLECTIVES})\(", compiled.as_text())


def descend(loss):
    def step(weights, *batch):
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        return value, jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients)

    return step


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def convolutional_loss(weights, images, labels):
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    x = convolve(images, weights["full"])
    x = jax.nn.relu((x - x.mean((0, 1, 2))) / x.std((0, 1, 2)))
    x = convolve(x, weights["depthwise"], feature_group_count=4)
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return cross_entropy(x.reshape(len(x), -1) @ weights["dense"], labels)


def transformer_loss(weights, tokens):
    def layer(x, w):
        q, k, v = ((x @ w[name]).reshape(*tokens.shape, 8, 4) for name in "qkv")
        attention = jax.nn.softmax(jnp.einsum("bshd,bthd->bhst", q, k))
        x += jnp.einsum("bhst,bthd->bshd", attention, v).reshape(x.shape) @ w["out"]
        return x + jax.nn.gelu(x @ w["up"]) @ w["down"], None

    x, _ = lax.scan(layer, weights["embedding"][tokens], weights["layers"])
    return cross_entropy(x @ weights["embedding"].T, jnp.roll(tokens, 1, 1))


def transformer():
    shapes = dict.fromkeys(("q", "k", "v", "out"), (32, 32)) | {"up": (32, 256), "down": (256, 32)}
    weights = {
        "embedding": numbers(512, 32) / 8,
        "layers": {n: numbers(2, *s) / 8 for n, s in shapes.items()},
    }
    columns, rows = P(None, None, "model"), P(None, "model")
    layers = {name: rows if name in ("out", "down") else columns for name in shapes}
    tokens = np.arange(32, dtype=np.int32).reshape(8, 4) * 13
    return (weights, tokens), ({"embedding": P("model"), "layers": layers}, P("data"))


def test_data_parallel_training_only_sums_and_combines_its_gradients():
    weights = {"full": numbers(3, 3, 2, 4), "depthwise": numbers(3, 3, 1, 4) / 4, "dense": numbers(16, 5) / 4}
    arguments = (weights, numbers(16, 4, 4, 2), np.arange(16, dtype=np.int32) % 5)
    specs = (dict.fromkeys(weights, P()), P("data"), P("data"))
    compiled = compile_and_compare(descend(convolutional_loss), mesh_of(data=8), arguments, specs)
    assert set(collectives(compiled)) == {"all-reduce"}

    def loss(layers, x):
        return functools.reduce(lambda x, w: jnp.tanh(x @ w), layers, x).mean()

    arguments = ([numbers(8, 8)] * 4, numbers(16, 8))
    compiled = compile_and_compare(descend(loss), mesh_of(data=8), arguments, ([P()] * 4, P("data")))
    assert collectives(compiled) == ["all-reduce"]


@pytest.mark.parametrize("arange", [jnp.arange, np.arange])
def test_picking_one_element_of_each_row_needs_no_other_rows(arange):
    gradient = jax.value_and_grad(lambda logits, labels: jax.nn.log_softmax(logits)[arange(16), labels].sum())
    arguments = (numbers(16, 5), np.arange(16, dtype=np.int32) % 7 - 2)
    compiled = compile_and_compare(gradient, mesh_of(data=8), arguments, (P("data"), P("data")))
    assert collectives(compiled) == ["all-reduce"]


def test_tensor_parallel_training_gathers_nothing_and_keeps_the_weights_sharded():
    mesh = mesh_of(data=2, model=4)
    arguments, specs = transformer()
    compiled = compile_and_compare(descend(transformer_loss), mesh, arguments, specs)
    assert set(collectives(compiled)) == {"all-reduce"}
    for sharding, spec in zip(
        jax.tree.leaves(compiled.output_shardings[1]), jax.tree.leaves(specs[0]), strict=True
    ):
        assert sharding.is_equivalent_to(NamedSharding(mesh, spec), 3)


def test_memory_per_device_falls_with_the_device_count():
    def bytes_on(count):
        placed = place(mesh_of(data=1, model=count), *transformer())
        memory = jax.jit(descend(transformer_loss)).lower(*placed).compile().memory_analysis()
        return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes

    assert bytes_on(8) < bytes_on(2) / 3


def test_fully_sharded_weights_have_their_gradients_scattered():
    mesh = mesh_of(data=8)
    step = descend(lambda w, x: jnp.tanh(x @ w).sum())
    compiled = compile_and_compare(step, mesh, (numbers(16, 8), numbers(32, 16)), (P("data"), P("data")))
    assert sorted(collectives(compiled)) == ["all-gather", "all-reduce", "reduce-scatter"]


@pytest.mark.parametrize("shardy", [True, False])
def test_shard_map_with_collectives_in_a_loop(shardy):
    def body(x):
        ring = [(i, (i + 1) % 4) for i in range(4)]
        x = lax.fori_loop(0, 3, lambda _, x: lax.ppermute(x, "b", ring) + lax.pmax(x, "a"), x)
        x = lax.all_to_all(x, "b", 1, 0, tiled=True) * lax.axis_index("a")
        return lax.psum_scatter(lax.all_gather(x, "a", axis=1, tiled=True), "b", tiled=True)

    def run(devices):
        mesh = Mesh(np.array(devices).reshape(2, 4), ("a", "b"))
        mapped = jax.shard_map(body, mesh=mesh, in_specs=P("a", "b"), out_specs=P("b", "a"))
        return jax.jit(lambda x: mapped(x * 2) + 1)(np.arange(64, dtype=np.int32).reshape(4, 16))

    expected = run(jax.devices("cpu"))
    jax.config.update("jax_use_shardy_partitioner", shardy)
    try:
        np.testing.assert_array_equal(run(jax.devices()), expected)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)


def test_a_partly_manual_region_is_still_partitioned():
    mesh = mesh_of(data=2, model=4)

    def body(x, w):
        return lax.psum(x @ w, "data")

    mapped = jax.shard_map(body, mesh=mesh, in_specs=(P("data"), P()), out_specs=P(), axis_names={"data"})
    x, w = numbers(4, 8), numbers(8, 16)
    placed = place(mesh, (x, w), (P("data"), P(None, "model")))
    compiled = jax.jit(mapped).lower(*placed).compile()
    assert collectives(compiled) == ["all-reduce"]
    np.testing.assert_allclose(compiled(*placed), (x[:2] + x[2:]) @ w, atol=1e-5)


@pytest.mark.parametrize("size", [3, 300_001])
def test_sums_add_in_the_order_of_the_ranks(size):
    x = numbers(8, size) * 10.0 ** np.arange(8, dtype=np.float32)[:, None]
    total, largest = jax.pmap(lambda x: (lax.psum(x, "i"), lax.pmax(x, "i")), axis_name="i")(x)
    np.testing.assert_array_equal(total, np.tile(functools.reduce(np.add, x), (8, 1)))
    np.testing.assert_array_equal(largest, np.tile(x.max(0), (8, 1)))


def test_explicit_shardings_with_unreduced_values_and_a_constant_in_a_comparator():
    with jax.set_mesh(jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))):
        terms = jax.reshard(jax.device_put(np.arange(1, 5), P("x")), P(unreduced={"x"}))
        assert [shard.data.tolist() for shard in terms.addressable_shards] == [[1, 2, 0, 0], [0, 0, 3, 4]]
        x = numbers(4, 8)
        gradient = jax.jit(jax.grad(lambda x: (jnp.argsort(x, 1) * x).sum()))(jax.device_put(x, P("x")))
        np.testing.assert_array_equal(gradient, np.argsort(x, 1))


def test_any_region_reduces_from_the_first_rank_to_the_last():
    # Appends each term as a decimal digit; the loop keeps the region from being elementwise.
    program = """
    func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
      %all = "stablehlo.all_reduce"(%x) ({ ^bb0(%total: tensor<i32>, %term: tensor<i32>):
        %one = stablehlo.constant dense<1> : tensor<i32>
        %ten = stablehlo.constant dense<10> : tensor<i32>
        %shifted = stablehlo.multiply %total, %ten : tensor<i32>
        %end:2 = stablehlo.while(%sum = %shifted, %left = %term) : tensor<i32>, tensor<i32> cond {
          %more = stablehlo.compare GE, %left, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %up = stablehlo.add %sum, %one : tensor<i32>
          %down = stablehlo.subtract %left, %one : tensor<i32>
          stablehlo.return %up, %down : tensor<i32>, tensor<i32>
        }
        stablehlo.return %end#0 : tensor<i32>
      }) {replica_groups = dense<[[2, 0, 3, 1]]> : tensor<1x4xi64>} : (tensor<2xi32>) -> tensor<2xi32>
      return %all : tensor<2xi32>
    }"""
    x = place(mesh_of(data=4), np.arange(1, 9, dtype=np.int32), P("data"))
    devices = jax.devices()[:4]
    options = get_compile_options(num_replicas=4, num_partitions=1)
    executable = devices[0].client.compile_and_load(program, devices, options)
    (results,) = executable.execute_sharded([x]).disassemble_into_single_device_arrays()
    assert [result.tolist() for result in results] == [[5173, 6284]] * 4


def test_groups_of_different_sizes():
    groups = [[0, 3, 4], [1], [2, 5], [6, 7]]
    largest = jax.pmap(lambda x: lax.pmax(x, "i", axis_index_groups=groups), axis_name="i")(np.arange(8))
    assert largest.tolist() == [4, 1, 5, 4, 4, 5, 7, 7]


def test_a_callback_runs_once_on_whole_arrays_and_on_every_device_in_shard_map():
    mesh, seen = mesh_of(data=8), []
    x = place(mesh, np.arange(8, dtype=np.float32), P("data"))

    def record(value):
        seen.append(value.tolist())
        return np.asarray(jnp.negative(value))

    def call(x):
        return io_callback(record, jax.ShapeDtypeStruct(x.shape, x.dtype), x) * x

    np.testing.assert_array_equal(jax.jit(call)(x), -x * x)
    assert seen == [x.tolist()]
    seen.clear()
    mapped = jax.shard_map(call, mesh=mesh, in_specs=P("data"), out_specs=P("data"), check_vma=False)
    np.testing.assert_array_equal(jax.jit(mapped)(x), -x * x)
    assert sorted(seen) == [[i] for i in range(8)]


def test_a_callback_that_raises_on_one_device_fails_the_others():
    def check(x):
        if x == 5:
            raise ValueError("five")
        return x

    total = jax.pmap(
        lambda x: lax.psum(jax.pure_callback(check, jax.ShapeDtypeStruct((), x.dtype), x), "i"), "i"
    )
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)device 5 failed.*five"):
        total(np.arange(8)).block_until_ready()
    assert total(np.ones(8, np.int32)).tolist() == [8] * 8


def test_a_sharded_executable_is_stored_with_its_shardings():
    x = place(mesh_of(a=2, b=4), numbers(4, 8), P("a", "b"))
    compiled = jax.jit(lambda x: x.sum(1)).lower(x).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    assert loaded(x).sharding.spec == P("a")
    np.testing.assert_array_equal(loaded(x), compiled(x))


def test_custom_partitioning_runs_its_function_on_the_shares_that_its_ops_allow():
    scale = custom_partitioning(lambda factor, x, w: (factor * x @ w, x.sum(1)), static_argnums=(0,))
    scale.def_partition(partition=lambda *_: pytest.fail("not needed"), sharding_rule="i j, j k -> i k, i")
    mesh, arguments = mesh_of(i=4), (numbers(8, 6), numbers(6, 5))
    assert collectives(compile_and_compare(functools.partial(scale, 3), mesh, arguments, (P("i"), P()))) == []


def inspect_shardings(mesh):
    seen = {}

    def note(name, x):
        jax.debug.inspect_array_sharding(x, callback=lambda sharding: seen.update({name: sharding}))
        return x

    @jax.jit
    def function(x):
        note("transposed", x.T * 2)
        note("summed", x.sum(0))
        x = lax.fori_loop(0, 3, lambda _, x: note("in a loop", x + 1), x)
        return jax.shard_map(lambda x: note("manual", x), mesh=mesh, in_specs=P("i"), out_specs=P("i"))(x)

    x = place(mesh, numbers(8, 4), P("i", "j"))
    compiled = function.lower(x).compile()
    specs = {name: sharding.spec for name, sharding in seen.items()}
    seen.clear()
    np.testing.assert_allclose(compiled(x), numbers(8, 4) + 3, 1e-6)
    assert not seen
    return specs


def test_shardings_are_inspected_while_compiling():
    expected = {"transposed": P("j", "i"), "summed": P("j"), "in a loop": P("i", "j"), "manual": P()}
    assert inspect_shardings(mesh_of(i=4, j=2)) == expected


def test_a_failing_inspection_fails_the_compilation():
    x = place(mesh_of(i=2), numbers(4), P("i"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda x: (jax.debug.inspect_array_sharding(x, callback=lambda _: 1 / 0), x))(x)


def test_a_buffer_callback_gets_whole_arrays_or_each_devices_share():
    def total(context, out, x):
        np.asarray(out)[...] = np.asarray(x).sum() + 100 * context.device_ordinal * (x.shape == (2,))

    mesh = mesh_of(i=4)
    x = place(mesh, np.arange(8, dtype=np.float32), P("i"))
    call = buffer_callback(total, np.zeros(1, np.float32))
    assert jax.jit(call)(x).tolist() == [28]
    each = jax.shard_map(call, mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=False)
    assert jax.jit(each)(x).tolist() == [1, 105, 209, 313]


def test_dlpack_takes_any_one_device_and_no_more():
    device = jax.devices()[5]
    x = jnp.from_dlpack(numbers(4), device=device, copy=False)
    assert (x.device, np.from_dlpack(x).tolist()) == (device, numbers(4).tolist())
    with pytest.raises(BufferError):
        np.from_dlpack(place(mesh_of(i=2), numbers(4), P("i")))
