"""DLPack between JAX on Ferrule, NumPy and PyTorch."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

TYPES = ["bool", "int8", "uint16", "int32", "float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2"]
WIDE_TYPES = ["int64", "float64", "complex128"]


def misaligned(count):
    """Floats that begin four bytes into a cache line."""
    room = np.arange(count + 32, dtype=np.float32)
    first = -room.ctypes.data % 64 // 4 + 1
    return room[first : first + count]


@pytest.mark.parametrize("name", TYPES + WIDE_TYPES)
def test_pytorch_shares_memory_both_ways(name, x64):
    x = jnp.asarray(np.array([[0, 1, 2], [3, 4, 0]]).astype(jnp.dtype(name)))
    tensor = torch.from_dlpack(x)
    assert (tensor.dtype, tensor.data_ptr()) == (getattr(torch, name), x.unsafe_buffer_pointer())
    assert tensor.tolist() == x.tolist()
    back = jnp.from_dlpack(tensor, copy=False)
    assert (back.dtype, back.device, back.unsafe_buffer_pointer()) == (x.dtype, x.device, tensor.data_ptr())
    assert back.tolist() == x.tolist()


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 5, 1)])
@pytest.mark.parametrize("convert", [np.from_dlpack, jnp.from_dlpack, torch.from_dlpack, torch.as_tensor])
def test_any_shape_leaves_and_returns(shape, convert):
    x = jnp.full(shape, 7.0)
    back = jnp.from_dlpack(convert(x))
    assert (back.shape, back.device, back.tolist()) == (shape, x.device, x.tolist())


def test_a_capsule_from_before_version_1_works():
    assert torch.from_dlpack(jnp.arange(3, dtype=jnp.bfloat16).__dlpack__()).tolist() == [0, 1, 2]


def test_an_export_is_read_only_unless_it_is_a_copy():
    x = jnp.arange(4.0)
    assert not np.from_dlpack(x, device="cpu", copy=False).flags.writeable
    np.from_dlpack(x, copy=True)[:] = 9
    assert x.tolist() == [0, 1, 2, 3]


def test_an_export_waits_for_its_program_and_outlives_donation():
    x = jax.jit(lambda: jnp.ones((500, 500)) @ jnp.ones((500, 500)))()
    exported = np.from_dlpack(x)
    jax.jit(jnp.negative, donate_argnums=0)(x).block_until_ready()
    del x
    assert (exported == 500).all()


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(BufferError):
        jnp.zeros(2, jnp.int4).__dlpack__()
    deleted = jnp.zeros(2)
    deleted.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        deleted.__dlpack__()


def test_an_import_shares_memory_at_any_alignment_and_keeps_the_step_on_ferrule():
    source = misaligned(40)
    expected = source * 2
    batch = jnp.from_dlpack(source)
    assert batch.unsafe_buffer_pointer() == source.ctypes.data
    result = jax.jit(lambda x: x * 2, donate_argnums=0)(batch)
    assert result.device.platform == "ferrule"
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(source * 2, expected)


def test_an_import_holds_its_source_just_as_long_as_it_lives():
    source = np.ones(100, np.float32)
    watcher, x = weakref.ref(source), jnp.from_dlpack(source)
    del source
    assert watcher() is not None
    del x
    gc.collect()
    assert watcher() is None


@pytest.mark.parametrize("source", [torch.zeros(64), misaligned(64) * 0], ids=["aligned", "any"])
def test_a_copy_is_made_when_asked_for(source):
    x = jnp.from_dlpack(source, copy=True)
    source[:] = 1
    assert (x.device.platform, x.sum()) == ("ferrule", 0)


def test_a_transposed_import_is_copied_if_that_is_allowed():
    source = torch.arange(6.0).reshape(2, 3).T
    x = jnp.from_dlpack(source)
    assert (x.device.platform, (x + 0).tolist()) == ("ferrule", source.tolist())
    with pytest.raises(ValueError, match="copy=False"):
        jnp.from_dlpack(source, copy=False)


def test_an_import_goes_to_the_device_that_is_named_or_else_the_default():
    ours, xla = jax.devices("ferrule")[0], jax.devices("cpu")[0]
    source = torch.ones(16, dtype=torch.float32)
    assert jnp.from_dlpack(source, device=xla, copy=False).device == xla
    assert jnp.from_dlpack(source.double()).device == ours
    assert jnp.from_dlpack(jax.device_put(np.float32(1), xla)).device == xla
    with jax.default_device(xla):
        assert jnp.from_dlpack(jax.device_put(np.float32(1), ours)).device == ours
        assert jnp.from_dlpack(source).device == xla
        assert jnp.from_dlpack(source, device=ours, copy=False).device == ours
        assert torch.from_dlpack(jnp.ones(2)).tolist() == [1, 1]
