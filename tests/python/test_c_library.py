"""Models as C libraries: their results, their sizes and their state."""

import itertools
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import c_library
import ferrule
import test_sizes
import test_state
import varying_programs
from c_library import AARCH64, Library, LibraryError, assert_close
from torch_support import Function

leaves = jax.tree.leaves


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def from_jax(folder, function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=["cpu"])(*arguments)
    (folder / "model.jax").write_bytes(exported.serialize())
    return ferrule.load(folder / "model.jax")


def symbolic(shape, **options):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, **options), np.float32)


def from_torch(folder, module, *arguments, dynamic_shapes=None, **options):
    program = torch.export.export(module, arguments, dynamic_shapes=dynamic_shapes)
    torch.export.save(program, folder / "model.pt2")
    return ferrule.load(folder / "model.pt2", **options)


def kalman(measurements):
    motion, sensor = jnp.eye(6) + 0.1 * jnp.eye(6, k=3), jnp.eye(3, 6)

    def step(carry, measured):
        mean, spread = motion @ carry[0], motion @ carry[1] @ motion.T + 0.01 * jnp.eye(6)
        gain = jnp.linalg.solve(sensor @ spread @ sensor.T + jnp.eye(3), sensor @ spread).T
        mean = mean + gain @ (measured - sensor @ mean)
        return (mean, spread - gain @ sensor @ spread), mean

    return jax.lax.scan(step, (jnp.zeros(6), jnp.eye(6)), measurements)[1]


def factorisations(x):
    square = x @ x.T / len(x) + jnp.eye(len(x))
    values, vectors = jnp.linalg.eigh(square)
    left, singular, right = jnp.linalg.svd(x)
    return (
        vectors * values @ vectors.T,
        left * singular @ right,
        jnp.matmul(*jnp.linalg.qr(x)),
        jnp.linalg.cholesky(square),
        jnp.linalg.solve(square, x),
        jnp.sort(jnp.abs(jnp.linalg.eigvals(x[:20, :20]))),
    )


def network(x):
    kernels = [noise(32, 3, 5, 5), noise(64, 32, 3, 3) / 16, noise(64, 64, 1, 1) / 8]
    for kernel in kernels:
        x = jax.nn.relu(jax.lax.conv(x, kernel, (1, 1), "SAME"))
    return x.mean((2, 3)) @ noise(64, 1000)


def narrow(x):
    weights = (noise(128, 192) * 30).astype(np.int8)
    whole = jax.lax.dot((x * 20).astype(np.int8), weights, preferred_element_type=np.int32)
    return whole, x @ (jnp.asarray(weights).astype(np.float32) * x[0, 0]), x[:1].astype(jnp.bfloat16) @ x.T


def attention(x):
    return jax.nn.dot_product_attention(x, jnp.sin(x), jnp.cos(x), is_causal=True)


def orders(x):
    return jnp.sort(x), jnp.argsort(x), *jax.lax.top_k(x, 5), jnp.fft.rfft(x), jnp.cumsum(x)


def members(x):
    def walk(key, start):
        return jax.lax.fori_loop(
            0, 50, lambda i, v: jnp.tanh(v) + jax.random.normal(jax.random.fold_in(key, i)), start
        )

    return jax.vmap(walk)(jax.random.split(jax.random.key(0), len(x)), x), jnp.sin(x * 1e9)


def epilogue(x):
    return jnp.maximum(x @ noise(32, 256) / 8 + noise(256), 0)


PROGRAMS = {
    kalman: (40, 3),
    factorisations: (150, 150),
    network: (2, 3, 24, 24),
    narrow: (20, 128),
    attention: (2, 130, 4, 32),
    orders: (6000,),
    members: (300,),
    epilogue: (4100, 32),
}


@pytest.mark.parametrize(
    ("target", "cpu"), [(None, None), (None, "x86-64"), (None, "native"), (AARCH64, None)]
)
@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_the_example_gives_the_results_of_the_model(function, target, cpu, tmp_path):
    x = noise(*PROGRAMS[function])
    model = from_jax(tmp_path, function, x)
    expected = leaves(model(x))
    assert model.emit_c(tmp_path / "c", target=target, cpu=cpu) == {}
    command = c_library.build(tmp_path / "c" / "example.c", tmp_path / "c", target=target)
    alone, shared = (
        c_library.run_example(command, tmp_path / "c", [x], expected, "--threads", threads)
        for threads in (1, 3)
    )
    assert_close(alone, expected)
    assert_close(shared, expected)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_the_stated_memory_is_enough_whatever_it_held(function, tmp_path):
    x = noise(*PROGRAMS[function])
    model = from_jax(tmp_path, function, x)
    library, expected = Library(model, tmp_path / "c"), leaves(model(x))
    for threads in (1, 4):
        memory = np.full(library.functions.model_memory_bytes(threads), 0xFF, np.uint8)
        instance = library.create(
            threads=threads, memory=memory.ctypes.data + 1, memory_bytes=memory.size - 1
        )
        for _ in range(3):
            assert_close(instance([], [x], expected), expected)
        assert (memory[instance.memory_used() + 1 :] == 0xFF).all()
        del instance


@pytest.mark.parametrize("name", [name for name in test_sizes.FUNCTIONS if name != "recurrent"])
def test_pytorch_sizes_are_run_time_values(name, tmp_path):
    module = Function(test_sizes.FUNCTIONS[name])
    module.parts = nn.ModuleList([test_sizes.ENCODER])
    sizes = {"args": ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)}
    model = from_torch(tmp_path, module, torch.ones(3, 21, 32), dynamic_shapes=sizes)
    batch, length, _ = model.signature.parameters[0].shape
    fixed = {}
    if name in ("pools", "global_pools", "resizing"):
        with pytest.raises(NotImplementedError, match="a table that depends on the sizes"):
            model.emit_c(tmp_path / "c")
        fixed = {length: 21}
    library = Library(
        model, tmp_path / "c", sizes=fixed, max_sizes={batch: 7} | ({} if fixed else {length: 45})
    )
    instance = library.create()
    for count, size in test_sizes.SIZES:
        sizes = {batch: count, length: size} | fixed
        x = noise(*sizes.values(), 32)
        expected = leaves(model(x))
        given = [sizes[name] for name in library.bounds if name not in fixed]
        assert_close(instance(given, [x], expected), expected, 1e-2 if name == "narrow" else 1e-4)


def varying_outcome(seed, folder):
    function, shape, _, sizes = varying_programs.program(seed)
    try:
        model = from_jax(folder, function, symbolic(shape))
    except (jax.errors.InconclusiveDimensionOperation, NotImplementedError):
        return "skipped"
    names = [name for name in shape.split(", ") if name.isalpha()]
    try:
        library = Library(model, folder / str(seed), max_sizes={n: max(s[n] for s in sizes) for n in names})
    except NotImplementedError as error:
        assert "cannot serve all sizes" in str(error)
        return "refused"
    instance = library.create()
    for values in sizes:
        x = noise(*(values.get(name) or int(name) for name in shape.split(", ")))
        expected = model(x)
        assert_close(instance([values[name] for name in library.bounds], [x], expected), expected, 2e-4)
    return "equal"


def test_random_programs_agree_at_random_sizes(tmp_path):
    outcomes = [varying_outcome(seed, tmp_path) for seed in range(12)]
    assert outcomes.count("equal") >= 8


def test_long_axes_take_their_steps_in_the_right_places(tmp_path):
    def frames(x):
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, (700,), (611,), "VALID") / x.shape[0], x[5::1777]

    model = from_jax(tmp_path, frames, symbolic("n", constraints=["n >= 700"]))
    instance = Library(model, tmp_path / "c", max_sizes={"n": 100_000}).create()
    for middle in (700 + 611 * 70, 5 + 1777 * 30):
        for n in (middle - 1, middle, middle + 1):
            assert_close(instance([n], [noise(n)], model(noise(n))), model(noise(n)))


def test_steps_between_the_probes_of_two_sizes_are_found(tmp_path):
    def function(x):
        return x.flatten()[::100] * 2, torch.cat([x[0], x[:, 0], x[0, :1].expand(40)]).unfold(0, 40, 32).mean(
            1
        )

    sizes = {"args": ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)}
    model = from_torch(tmp_path, Function(function), torch.ones(30, 50), dynamic_shapes=sizes)
    names = model.signature.parameters[0].shape
    library = Library(
        model, tmp_path / "c", min_sizes=dict.fromkeys(names, 16), max_sizes=dict.fromkeys(names, 140)
    )
    instance = library.create()
    for shape in itertools.product(range(16, 141), range(16, 141, 3)):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        expected = [result.numpy() for result in function(torch.from_numpy(x))]
        given = [shape[names.index(name)] for name in library.bounds]
        assert_close(instance(given, [x], expected), expected)


def test_conditions_on_sizes_hold_between_the_probes(tmp_path):
    def on_jax(x):
        a, b = x.shape
        ends = jnp.concatenate([x[0], x[:, 0]])[-jax.core.min_dim(a + b, 8) :]
        return ends, x[0] * jnp.where(jnp.asarray(a) == 2 * jnp.asarray(b), 100, a // b)

    instance = Library(from_jax(tmp_path, on_jax, symbolic("a, b")), tmp_path / "jax").create()
    for shape in [(6, 3), (5, 2), (702, 351), (703, 351), (9, 1000)]:
        assert_close(instance(shape, [noise(*shape)], on_jax(noise(*shape))), on_jax(noise(*shape)))

    def on_torch(x):
        n = x.shape[0]
        return x[:1] * ((n + 1000) // 4096), x[:1] * (n % 4096 // 4095), x[:1] * (6.283 / n)

    sizes = {"args": ({0: torch.export.Dim("n", max=100_000)},)}
    model = from_torch(tmp_path, Function(on_torch), torch.ones(9), dynamic_shapes=sizes)
    instance = Library(model, tmp_path / "torch").create()
    for n in (3095, 3096, 8190, 8191, 8192, 52_247, 52_248):
        assert_close(instance([n], [noise(n)], on_torch(noise(n))), on_torch(noise(n)), 1e-6)


def test_shapes_may_leave_their_formulas_between_the_probes(tmp_path):
    def on_jax(x):
        (n,) = x.shape
        distance = jax.core.max_dim(n - 50_021, 50_021 - n)
        return jnp.pad(x, (0, jax.core.max_dim(0, 2 - distance))), jnp.ones(
            1 + (n % 1009) ** 2 % 1009 // 1008
        )

    def on_torch(x):
        n = x.shape[0]
        distance = torch.sym_max(n - 50_021, 50_021 - n)
        return torch.cat([x, x.new_ones(2 + torch.sym_max(0, 2 - distance))]), x.roll(2 + n * n % 1009)

    sizes = {"args": ({0: torch.export.Dim.AUTO},)}
    jax_model = from_jax(tmp_path, on_jax, symbolic("n"))
    torch_model = from_torch(tmp_path, Function(on_torch), torch.ones(5000), dynamic_shapes=sizes)
    for model, function in (jax_model, on_jax), (torch_model, lambda x: on_torch(torch.tensor(x))):
        (name,) = model.signature.parameters[0].shape
        folder = tmp_path / name
        instance = Library(model, folder, min_sizes={name: 2000}, max_sizes={name: 100_000}).create()
        for n in (2000, 2487, 50_019, 50_020, 50_021, 50_022, 99_999):
            expected = [np.asarray(result) for result in function(noise(n))]
            assert_close(instance([n], [noise(n)], expected), expected)


ONLY_DATA = {
    "a rare condition": lambda h, w: (h == 224) & (w == 224),
    "a product that wraps": lambda h, w: (h * w * 1103515245 + 12345) & 255,
    "a division that is not taken": lambda h, w: jnp.where(h != w, jax.lax.div(100, h - w), 0),
    "nested quotients": lambda h, w: ((h * 224 // w + 15) // 16 * 16 // h + 1) // 2,
}


@pytest.mark.parametrize("name", ONLY_DATA)
def test_arithmetic_that_only_gives_data_needs_no_formula(tmp_path, name):
    def add(x):
        return x + ONLY_DATA[name](*map(jnp.asarray, x.shape))

    model = from_jax(tmp_path, add, symbolic("h, w"))
    instance = Library(model, tmp_path / "c", max_sizes={"h": 4096, "w": 4096}).create()
    for shape in (5, 9), (224, 225), (224, 224):
        assert_close(instance(shape, [noise(*shape)], [add(noise(*shape))]), [add(noise(*shape))])


def test_pytorchs_arithmetic_that_only_gives_data_needs_no_formula(tmp_path):
    def add(x):
        h, w = x.shape
        return x + torch.sym_max(0, 1 - (h - 224) * (h - 224) - (w - 225) * (w - 225))

    sizes = {"args": (dict.fromkeys((0, 1), torch.export.Dim.AUTO),)}
    model = from_torch(tmp_path, Function(add), torch.ones(20, 30), dynamic_shapes=sizes)
    names = model.signature.parameters[0].shape
    library = Library(model, tmp_path / "c", max_sizes=dict.fromkeys(names, 4096))
    instance = library.create()
    for shape in (5, 9), (224, 225):
        given = [shape[names.index(name)] for name in library.bounds]
        expected = [add(torch.tensor(noise(*shape))).numpy()]
        assert_close(instance(given, [noise(*shape)], expected), expected)


def test_a_constant_has_the_formula_that_the_model_gives_it(tmp_path):
    def scale(x):
        n = x.shape[0]
        return x * (10_000.0 * (2.0 * n / 16 + 1) ** (64 / 62)), x * n**5

    sizes = {"args": ({0: torch.export.Dim.AUTO},)}
    model = from_torch(tmp_path, Function(scale), torch.ones(20), dynamic_shapes=sizes)
    instance = Library(model, tmp_path / "c").create()
    for n in (2, 333, 1024):
        expected = [result.numpy() for result in scale(torch.tensor(noise(n)))]
        assert_close(instance([n], [noise(n)], expected), expected)


def test_an_exception_that_no_search_finds_is_an_error(tmp_path):
    def pad(x, y):
        distances = [jax.core.max_dim(n - 50_021, 50_021 - n) for n in x.shape + y.shape]
        return jnp.pad(x, (0, 1 + jax.core.max_dim(0, 1 - sum(distances))))

    shapes = [jax.ShapeDtypeStruct((n,), np.float32) for n in jax.export.symbolic_shape("a, b")]
    model = from_jax(tmp_path, pad, *shapes)
    instance = Library(model, tmp_path / "c", max_sizes={"a": 100_000, "b": 100_000}).create()
    x, y = noise(50_021), noise(50_022)
    assert_close(instance([50_021, 50_022], [x, y], [pad(x, y)]), [pad(x, y)])
    with pytest.raises(LibraryError, match="no code for a = 50021, b = 50021"):
        instance([50_021, 50_021], [x, x], [pad(x, x)])


def test_the_lengths_of_several_arguments_add_up(tmp_path):
    shapes = [jax.ShapeDtypeStruct((n,), np.float32) for n in jax.export.symbolic_shape("a, b, c")]
    instance = Library(from_jax(tmp_path, lambda *xs: jnp.concatenate(xs), *shapes), tmp_path / "c").create()
    xs = [noise(n) for n in (700, 1, 33)]
    assert_close(instance([700, 1, 33], xs, xs[:1]), [np.concatenate(xs)])


def test_norms_over_an_image_take_any_size(tmp_path):
    sizes = ({2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO},)
    model = from_torch(tmp_path, nn.GroupNorm(2, 4), torch.ones(1, 4, 40, 50), dynamic_shapes=sizes)
    library = Library(model, tmp_path / "c")
    names = model.signature.parameters[0].shape
    for x in (noise(1, 4, 2, 3), noise(1, 4, 300, 17)):
        given = [x.shape[names.index(name)] for name in library.bounds]
        assert_close(library.create()(given, [x], [x]), [model(x)])


def test_bounds_and_constraints_hold(tmp_path):
    shape = symbolic("a, b", constraints=["a >= b", "mod(b, 4) == 0"])
    model = from_jax(tmp_path, lambda x: x.sum(0) / x.shape[0], shape)
    library = Library(model, tmp_path / "c")
    assert library.bounds == {"a": (1, 1024), "b": (1, 1024)}
    instance, x = library.create(), noise(1024, 1020)
    assert_close(instance(x.shape, [x], [model(x)]), [model(x)])
    for sizes, message in [
        ((1025, 4), "a <= 1024, but a is 1025"),
        ((0, 4), "1 <= a"),
        ((4, 8), "does not hold"),
        ((9, 6), "does not hold"),
    ]:
        with pytest.raises(LibraryError, match=f"3: .*{message}"):
            instance(sizes, [x], [x[0]])


def test_a_size_is_fixed_by_an_option_or_an_example(tmp_path):
    model = from_jax(tmp_path, lambda x: x.T + 1, symbolic("a, b"))
    x = noise(3, 5)
    library = Library(model, tmp_path / "c", sizes={"a": 3}, max_sizes={"b": 9})
    assert library.bounds == {"a": (3, 3), "b": (1, 9)}
    assert_close(library.create()([5], [x], [x]), [x.T + 1])
    name = model.signature.parameters[0].name
    assert model.emit_c(tmp_path / "d", arguments={name: x}) == {"a": (3, 3), "b": (5, 5)}
    with pytest.raises(ValueError, match="a is to be 4, but the arguments make it 3"):
        model.emit_c(tmp_path / "d", arguments={name: x}, sizes={"a": 4})
    with pytest.raises(ValueError, match="there is no size c"):
        model.emit_c(tmp_path / "d", sizes={"c": 4})


def test_sizes_without_general_code_get_variants_or_a_refusal(tmp_path):
    model = from_jax(
        tmp_path, lambda x: x @ jnp.linalg.cholesky(x.T @ x + jnp.eye(x.shape[1])), symbolic("b, n")
    )
    with pytest.raises(NotImplementedError, match=r"(cholesky|potrf).* Fix some of \[b, n\] with --size"):
        model.emit_c(tmp_path / "c")
    assert not (tmp_path / "c").exists()
    instance = Library(model, tmp_path / "c", max_sizes={"b": 40, "n": 3}).create()
    for x in (noise(1, 1), noise(33, 2), noise(7, 3)):
        assert_close(instance(x.shape, [x], [model(x)]), [model(x)])


def test_free_extents_of_stablehlo_are_sizes(tmp_path):
    (tmp_path / "sum.mlir").write_text("""
func.func @main(%x: tensor<?x2xf32>, %y: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %z = stablehlo.add %x, %y : tensor<?x2xf32>
  return %z : tensor<?x2xf32>
}""")
    library, x = Library(ferrule.load(tmp_path / "sum.mlir"), tmp_path / "c"), noise(5, 2)
    assert library.bounds == {"d0": (1, 1024)}
    assert_close(library.create()([5], [x, x], [x]), [2 * x])


def test_each_instance_has_its_own_state(tmp_path):
    model = test_state.load(test_state.Decoder(), tmp_path / "model.pt2")
    zero = np.array(0)
    model(np.arange(4), zero)
    library = Library(model, tmp_path / "c")
    first, second = library.create(), library.create(threads=2)
    for instance in (first, second, first):
        reference = model.fork()
        instance.reset()
        for count in (17, 1, 1, 130, 2):
            tokens = np.arange(count) * 3
            expected = reference(tokens, zero)
            with pytest.raises(LibraryError, match=r"3: .*embedding"):
                instance([count], [tokens + 640, zero], expected)
            assert_close(instance([count], [tokens, zero], expected), expected)


class Script(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3).requires_grad_(False)

    def forward(self, xs: list[torch.Tensor], scale: float, axis: int = 0, mask: torch.Tensor | None = None):
        y = self.linear(torch.cat(xs, axis)) * scale
        return {"y": y.t(), "sum": y.sum()}, y.size(0), mask


def test_torchscript_takes_examples_for_what_it_leaves_open(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(Script()).save(tmp_path / "model.pt")
    model, xs = ferrule.load(tmp_path / "model.pt"), [noise(2, 4), noise(5, 4)]
    with pytest.raises(ValueError, match="xs: an argument is needed"):
        model.emit_c(tmp_path / "c")
    instance = Library(model, tmp_path / "c", arguments={"xs": xs, "scale": 1.0}).create()
    named, count, _ = model(xs, 2.5)
    expected = [named["y"], named["sum"], np.int64(count)]
    assert_close(instance([], [*xs, np.float64(2.5)], expected), expected)
    parameters = re.findall(r"(\w+) \*((?:in|out)_\w+),", (tmp_path / "c" / "model.h").read_text())
    assert ", ".join(map(" ".join, parameters)) == (
        "float in_xs_0, float in_xs_1, double in_scale, float out_0_y, float out_0_sum, int64_t out_1"
    )


def test_an_argument_that_the_model_writes_changes(tmp_path):
    sizes = {"args": ({0: torch.export.Dim("n", max=40)},)}
    model = from_torch(tmp_path, Function(lambda x: x.mul_(2).sum(0)), torch.ones(3, 2), dynamic_shapes=sizes)
    x, before = noise(7, 2), noise(7, 2)
    assert_close(Library(model, tmp_path / "c").create()([7], [x], [x[0]]), [2 * before.sum(0)])
    np.testing.assert_array_equal(x, 2 * before)


def test_what_needs_a_host_is_refused_by_name_and_line(tmp_path):
    model = from_torch(
        tmp_path, Function(lambda x: x.exp().lgamma()), torch.ones(3), fallback_ops=["aten::lgamma"]
    )
    with pytest.raises(NotImplementedError, match=r"aten::lgamma at \S*.py:\d+"):
        model.emit_c(tmp_path / "c")

    def printing(x):
        jax.debug.print("{}", x)
        return x

    (tmp_path / "printing.mlir").write_text(jax.jit(printing).lower(1.0).as_text(debug_info=True))
    with pytest.raises(NotImplementedError, match=r"(?s)callback.*test_c_library.py:\d+"):
        ferrule.load(tmp_path / "printing.mlir").emit_c(tmp_path / "c")

    (tmp_path / "sum.mlir").write_text("""
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: tensor<2xf32>) -> tensor<4xf32> {
    %y = "stablehlo.all_gather"(%x)
      {all_gather_dim = 0 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}
      : (tensor<2xf32>) -> tensor<4xf32> loc("train.py":7:3)
    return %y : tensor<4xf32>
  }
}""")
    with pytest.raises(NotImplementedError, match=r"all_gather at train.py:7"):
        ferrule.load(tmp_path / "sum.mlir").emit_c(tmp_path / "c")
    assert not (tmp_path / "c").exists()
