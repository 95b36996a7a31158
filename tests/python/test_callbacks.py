"""Python callbacks from running programs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback


def test_pure_callback_in_a_loop():
    def step(_, x):
        return jax.pure_callback(lambda x: np.asarray(x)[::-1] * 2, x, x) + 1

    assert jax.jit(lambda x: lax.fori_loop(0, 3, step, x))(np.int32([1, 2])).tolist() == [23, 15]


def test_callbacks_without_operands_results_or_elements():
    seen = []
    empty = np.zeros((0, 2), np.float32)

    @jax.jit
    def f(x):
        io_callback(lambda: seen.append("none"), None, ordered=True)
        return io_callback(lambda x: seen.append(x.shape) or x, x, x, ordered=True)

    assert f(empty).shape == (0, 2)
    assert seen == ["none", (0, 2)]


def test_ordered_effects_keep_their_order_across_calls():
    seen = []

    def record(value):
        jax.debug.callback(lambda value: seen.append(int(value)), value, ordered=True)

    @jax.jit
    def f(start):
        lax.fori_loop(0, 4, lambda i, _: lax.cond(i % 2, record, lambda _: None, start + i), None)
        record(-start)

    f(10)
    f(20)
    jax.effects_barrier()
    assert seen == [11, 13, -10, 21, 23, -20]


def test_debug_print(capsys):
    jax.jit(lambda x: jax.debug.print("x = {}", x + 1))(np.int32([1, 2]))
    jax.effects_barrier()
    assert capsys.readouterr().out == "x = [2 3]\n"


def test_a_callback_can_use_ferrule_and_call_back_again():
    device = jax.devices("ferrule")[0]

    def count(n):
        return jax.jit(lambda n: jax.pure_callback(recurse, n, n))(jax.device_put(n, device))

    def recurse(n):
        return n if n == 0 else np.asarray(count(np.asarray(n) - 1) + 1)

    assert count(np.int32(4)) == 4


def test_a_callback_keeps_denormals():
    tiny = np.float32(1e-38)
    flag = jax.ShapeDtypeStruct((), bool)
    assert jax.jit(lambda: jax.pure_callback(lambda: tiny / np.float32(4) > 0, flag))()


def test_a_raising_callback_keeps_its_message_and_later_calls_work():
    def positive(x):
        if x < 0:
            raise ValueError("negative input")
        return x

    f = jax.jit(lambda x: io_callback(positive, x, x, ordered=True) + 1)
    with pytest.raises(Exception, match="negative input"):
        f(np.int32(-1)).block_until_ready()
    assert f(np.int32(1)) == 2
    jax.effects_barrier()


def test_a_result_of_the_wrong_shape_is_refused():
    with pytest.raises(Exception, match="Incorrect output shape"):
        jax.jit(lambda x: jax.pure_callback(lambda x: x[:1], x, x))(jnp.ones(3)).block_until_ready()


def test_checkify_in_a_loop():
    def step(total, x):
        checkify.check(x > 0, "{} is not positive", x)
        checkify.debug_check(x < 100, "too large")
        return total + x, None

    def total(xs):
        return lax.scan(step, 0, xs)[0]

    checked = jax.jit(checkify.checkify(total))
    error, result = checked(np.int32([1, 2, 3]))
    assert (error.get(), result) == (None, 6)
    assert "-2 is not positive" in checked(np.int32([1, -2, 3]))[0].get()


@pytest.mark.parametrize("dtype", [bool, np.int8, jnp.bfloat16, np.float32, np.float64])
def test_a_callback_gets_the_same_arguments_as_on_xla(dtype, x64):
    kept = []

    def step(x, _):
        jax.debug.callback(lambda *arguments: kept.extend(arguments), x, x[0], ordered=True)
        return x[::-1], None

    for platform in "ferrule", "cpu":
        x = jax.device_put(np.array([0, 1, 1], dtype), jax.devices(platform)[0])
        jax.jit(lambda x: lax.scan(step, x, None, 2))(x)
        jax.effects_barrier()
    facts = [(type(x), jax.typeof(x), x.device, x.committed, x.tolist()) for x in kept]
    assert facts[:4] == facts[4:]


def test_a_buffer_callback_takes_trees_in_a_loop():
    def mix(context, out, pair, *, shift):
        assert (context.stage, context.device_ordinal) == (ExecutionStage.EXECUTE, 0)
        assert (out["sum"].writeable, shift.writeable, shift.shape, shift.ndim) == (True, False, (), 0)
        np.asarray(out["sum"])[...] = np.asarray(pair[0]) + np.from_dlpack(pair[1]) + np.asarray(shift)

    def step(i, x):
        call = buffer_callback(mix, {"sum": x, "empty": np.zeros((0, 2), jnp.bfloat16)})
        return call((x, x.T), shift=i)["sum"]

    result = jax.jit(lambda x: lax.fori_loop(0, 3, step, x))(np.int32([[1, 2], [3, 4]]))
    assert result.tolist() == [[12, 24], [24, 36]]


def test_a_buffer_callback_sees_the_programs_own_memory():
    addresses = []

    def increment(_, out, x):
        addresses.extend(np.asarray(buffer).ctypes.data for buffer in (x, out))
        np.asarray(out)[...] = np.asarray(x) + 1

    x = jnp.zeros(1000)
    result = buffer_callback(increment, x)(x)
    assert addresses == [x.unsafe_buffer_pointer(), result.unsafe_buffer_pointer()]
    in_place = buffer_callback(increment, x, input_output_aliases={0: 0})
    assert jax.jit(lambda x: in_place(in_place(x)) + x)(result).tolist() == [4] * 1000
    assert addresses[-1] == addresses[-2]
    assert result.tolist() == [1] * 1000


def test_a_buffer_callback_under_vmap_can_use_ferrule():
    def square(_, out, x):
        np.asarray(out)[...] = jnp.from_dlpack(x) ** 2

    x = jnp.arange(6, dtype=jnp.bfloat16).reshape(3, 2)
    assert jax.vmap(buffer_callback(square, x[0], vmap_method="sequential"))(x).tolist() == (x * x).tolist()


def test_a_buffer_callback_with_an_effect_runs_although_unused_and_its_failure_is_raised():
    calls = []
    note = buffer_callback(lambda *_: calls.append(1), (), has_side_effect=True)
    jax.jit(lambda: [note(), note()])()
    assert calls == [1, 1]
    with pytest.raises(jax.errors.JaxRuntimeError, match="must not return"):
        buffer_callback(lambda *_: 1, np.zeros(1, np.float32))().block_until_ready()


@pytest.mark.parametrize("platforms", [None, ["cpu"], ["ferrule"]])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.debug.print("{}", x),
        lambda x: jax.pure_callback(np.sin, x, x),
        lambda x: io_callback(np.sin, x, x),
        buffer_callback(lambda *_: None, jax.ShapeDtypeStruct((), np.float32)),
    ],
)
def test_an_export_refuses_callbacks(function, platforms):
    with pytest.raises(NotImplementedError, match="serialization of host_callbacks"):
        jax.export.export(jax.jit(function), platforms=platforms)(np.float32(1))
