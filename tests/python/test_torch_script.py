"""TorchScript modules: how they are partitioned, and that they behave as they did."""

import concurrent.futures
import copy
import enum
import os
import subprocess
import warnings
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import ferrule.torch
import script_programs
from ferrule._library import native_path

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compile_script(module, **options):
    script = module if isinstance(module, torch.jit.ScriptModule) else torch.jit.script(module)
    return ferrule.torch.compile(script, **{"min_block_size": 1, **options})


def names(segment):
    return [op.name for op in segment.ops]


def run_by_pytorch(function, *arguments):
    with torch.profiler.profile() as profile:
        function(*arguments)
    return {event.name for event in profile.events()}


def nonzero(x: Tensor) -> bool:
    return torch.is_nonzero(x)


def lgamma(x: Tensor) -> Tensor:
    return torch.lgamma(x)


@pytest.mark.parametrize(("function", "operator"), [(nonzero, "aten::is_nonzero"), (lgamma, "aten::lgamma")])
def test_each_user_of_an_uninitialised_value_makes_its_own(function, operator):
    class TwoChecks(nn.Module):
        def forward(self, x: Tensor, first: bool, second: bool):
            if first:
                raise ValueError("the first check failed")
            else:
                a = function(x)
            y = x.sin() * x
            if second:
                raise ValueError("the second check failed")
            else:
                b = function(y)
            return a, y, b

    module = torch.jit.script(TwoChecks())
    [undefined] = module.graph.findAllNodes("prim::Uninitialized")
    assert len(undefined.output().uses()) == 2
    assert undefined.output().type().annotation_str == function.__annotations__["return"].__name__

    compiled = compile_script(module, fallback_ops=[operator])
    segments = compiled.report().segments
    branching = [(0, "fallback", ["if"]), (1, "fallback", ["raise", "undef"]), (1, "fallback", [operator])]
    between = (0, "compiled", ["aten::sin", "aten::mul.Tensor"])
    plumbing = ("constant", "make_tuple")
    found = [(s.depth, s.kind, [name for name in names(s) if name not in plumbing]) for s in segments]
    assert found == [*branching, between, *branching]
    for segment in segments:
        assert "undef" not in [value.source for value in segment.inputs + segment.outputs]

    x = torch.tensor([1.5])
    assert_close(compiled(x, False, False), module(x, False, False))
    with pytest.raises(torch.jit.Error, match="the first check failed"):
        compiled(x, True, False)
    with pytest.raises(torch.jit.Error, match="the second check failed"):
        compiled(x, False, True)
    assert [s.compiled_calls for s in compiled.report().segments if s.kind == "compiled"] == [2]


class Nested(nn.Module):
    def forward(self, x: Tensor, trips: int):
        outer = x.cos()
        for i in range(trips):
            x = torch.lgamma(x.abs() + 1)
            if i > 0:
                x = torch.lgamma(x.sigmoid())
                if i > 1:
                    x = torch.lgamma(x.tanh() + 2)
                    if i > 2:
                        x = torch.lgamma(x.exp()) + outer
        return x


def test_ifs_three_deep_in_a_loop_compile_at_every_depth():
    compiled = compile_script(Nested(), fallback_ops=["aten::lgamma"])
    x = torch.randn(5)
    for trips in range(6):
        assert_close(compiled(x, trips), Nested()(x, trips))
    segments = [segment for segment in compiled.report().segments if segment.kind == "compiled"]
    assert {segment.depth for segment in segments} == {0, 1, 2, 3, 4}
    assert all(segment.compiled_calls > 0 and segment.host_calls == 0 for segment in segments)
    ran = run_by_pytorch(compiled, x, 5)
    assert "aten::lgamma" in ran
    assert not ran & {"aten::cos", "aten::abs", "aten::sigmoid", "aten::tanh", "aten::exp"}


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_generated_programs_match_the_unsplit_ones(first):
    reports = [script_programs.check(seed) for seed in range(first, first + 20)]
    segments = [segment for report in reports for segment in report.segments]
    assert {segment.depth for segment in segments if segment.compiled_calls} >= {0, 1, 2}


def test_long_and_deep_programs():
    chain = ["    x = x + 1" if i % 500 else "    x = torch.lgamma(x * 0 + 3)" for i in range(2000)]
    nest = [
        f"{'    ' * (depth + 1)}{line}" for depth in range(100) for line in ("x = x + 1", f"if n > {depth}:")
    ]
    source = "\n".join(
        ["def forward(self, x: Tensor, n: int):", *chain, *nest, " " * 404 + "x = -x", "    return x\n"]
    )
    module, x = script_programs.scripted(source), torch.zeros(2)
    compiled = compile_script(module, fallback_ops=["aten::lgamma"], min_block_size=2)
    for n, added in ((0, 1), (50, 51)):
        assert_close(compiled(x, n), torch.lgamma(x + 3) + 499 + added)
    assert_close(compiled(x, 100), -compiled(x, 99))


HEAVY = {"aten::addmm", "aten::mm", "aten::bmm", "aten::linear", "aten::layer_norm", "aten::lstm"}
HEAVY |= {"aten::scaled_dot_product_attention", "aten::_transformer_encoder_layer_fwd"}


@pytest.mark.parametrize("grad", [False, True])
def test_transformer_encoder(grad):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2).eval()
    compiled = ferrule.torch.compile(torch.jit.script(encoder))
    x = torch.randn(2, 6, 32)
    causal = nn.Transformer.generate_square_subsequent_mask(6)
    padding = torch.arange(6) >= torch.tensor([[6], [4]])
    with torch.set_grad_enabled(grad), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*nested tensors")
        for keywords in ({}, {"mask": causal}, {"src_key_padding_mask": padding}):
            assert_close(compiled(x, **keywords), encoder(x, **keywords))
        assert not run_by_pytorch(compiled, x) & HEAVY


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor] | None = None):
        return self.lstm(x, state)


@pytest.mark.parametrize("wrapped", [False, True])
def test_lstm(wrapped):
    module = Recurrent().eval() if wrapped else Recurrent().eval().lstm
    compiled = ferrule.torch.compile(torch.jit.script(module))
    x = torch.randn(3, 5, 8)
    expected = module(x)
    assert_close(compiled(x), expected)
    state = tuple(part.detach() for part in expected[1])
    assert_close(compiled(x, state), module(x, state))
    assert not run_by_pytorch(compiled, x) & HEAVY
    with pytest.raises(torch.jit.Error, match="Expected 8, got 7"):
        compiled(torch.randn(3, 5, 7))


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(36, 5))

    def forward(self, x):
        x = self.features(x) * 0.5
        return self.head(x.view(x.size(0), -1))


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen", "loaded"])
def test_forms_of_module(form, tmp_path):
    module, x = Convolutional().eval(), torch.randn(2, 3, 8, 8)
    script = torch.jit.trace(module, x) if form == "traced" else torch.jit.script(module)
    if form == "frozen":
        script = torch.jit.freeze(script)
    if form == "loaded":
        script.save(tmp_path / "model.pt")
        script = torch.jit.load(tmp_path / "model.pt")
    graph = str(script.graph)
    compiled = ferrule.torch.compile(script)
    assert str(script.graph) == graph
    for batch in (x, torch.randn(3, 3, 8, 8)):
        assert_close(compiled(batch), module(batch))
    assert not run_by_pytorch(compiled, x) & {"aten::_convolution", "aten::linear", "aten::batch_norm"}
    ops = [op for segment in compiled.report().segments for op in segment.ops]
    [linear] = [op for op in ops if op.name == "aten::linear"]
    assert linear.location == f"{__file__}:{Convolutional.forward.__code__.co_firstlineno + 2}"


def test_traced_arithmetic_on_sizes_compiles_for_any_shape(tmp_path):
    class Fold(nn.Module):
        def forward(self, x):
            rows = x.size(0) * x.size(1)
            return x.exp().view(rows // 2, -1)[: rows - 3] / rows * 0.5

    torch.jit.trace(Fold(), torch.randn(2, 3, 4)).save(tmp_path / "model.pt")
    compiled = compile_script(torch.jit.load(tmp_path / "model.pt"), require_full_compilation=True)
    for x in (torch.randn(2, 3, 4), torch.randn(4, 2, 5)):
        assert_close(compiled(x), Fold()(x))
    assert [segment.compiled_calls for segment in compiled.report().segments] == [2]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_traced_attention_and_padding_compile_whole():
    class Windows(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Conv1d(2, 2, 3, padding="same")
            self.attention = nn.MultiheadAttention(8, 2)

        def forward(self, x):
            length = x.size(0)
            y = self.mix(nn.functional.pad(x, (0, 0, 0, 0, 0, (4 - length % 4) % 4)))
            y = self.attention(y, y, y)[0]
            return [y[torch.div(-length, 2, rounding_mode=mode) :] + 1 for mode in ("trunc", "floor")]

    module = Windows().eval()
    traced = torch.jit.trace(module, torch.randn(5, 2, 8), strict=False)
    compiled = compile_script(traced, require_full_compilation=True)
    for x in (torch.randn(5, 2, 8), torch.randn(3, 2, 8), torch.randn(8, 2, 8)):
        assert_close(compiled(x), module(x))
    assert [segment.compiled_calls for segment in compiled.report().segments] == [3]


def test_hooks():
    def before(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        return (inputs[0] * 2,)

    def after(module, inputs: tuple[Tensor], result: Tensor) -> Tensor:
        return result + inputs[0]

    module, x = nn.Sequential(nn.Tanh()), torch.randn(3)
    for part in (module, module[0]):
        part.register_forward_pre_hook(before)
        part.register_forward_hook(after)
    assert_close(compile_script(module)(x), module(x))


@pytest.mark.parametrize("name", ["head", "head.1", "Linear", nn.Linear])
def test_fallback_modules(name):
    compiled = compile_script(Convolutional().eval(), fallback_modules=[name])
    ran = run_by_pytorch(compiled, torch.randn(2, 3, 8, 8))
    assert "aten::linear" in ran
    assert "aten::conv2d" not in ran


def test_bad_options():
    with pytest.raises(ValueError, match="aten::lgamma"):
        compile_script(Nested(), fallback_ops=["aten::lgama"])
    with pytest.raises(ValueError, match="features"):
        compile_script(Convolutional(), fallback_modules=["feature"])
    with pytest.raises(RuntimeError, match=r"aten::lgamma.*test_torch_script.py:\d+"):
        compile_script(Nested(), fallback_ops=["aten::lgamma"], require_full_compilation=True)


def test_training_mode_updates_statistics_and_draws_the_same_numbers():
    module, x = Convolutional(), torch.randn(2, 3, 8, 8)
    script = torch.jit.script(copy.deepcopy(module))
    compiled = compile_script(script)
    for _ in range(2):
        with torch.random.fork_rng():
            expected = module(x)
        assert_close(compiled(x), expected)
        assert_close(script.state_dict(), module.state_dict())
    script.eval()
    assert_close(compiled(x), module.eval()(x))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.scale = 2.0

    def forward(self, x: Tensor, shift: float = 1.0, negate: bool = False):
        y = self.linear(x) * self.scale + shift
        return -y if negate else y

    @torch.jit.export
    def norm(self, x: Tensor):
        return self.linear(x).square().sum()


def test_signatures_and_other_methods():
    module, x = Scaled(), torch.randn(2, 4)
    compiled = compile_script(module)
    assert_close(compiled(x), module(x))
    assert_close(compiled.forward(negate=True, x=x, shift=3), module(x, 3, negate=True))
    assert_close(compiled.norm(x), module.norm(x))
    with pytest.raises(RuntimeError, match=r"Expected a value of type 'Tensor.*' for argument 'x'"):
        compiled("text")
    with pytest.raises(RuntimeError, match=r"(?s)shapes cannot be multiplied.*aten::linear at .*\.py:\d+"):
        compiled(torch.randn(2, 5))
    assert not hasattr(compiled, "missing")


def test_changes_to_the_module_are_seen():
    script, x = torch.jit.script(Scaled()), torch.randn(2, 4)
    compiled = compile_script(script)
    changes = [
        lambda: script.load_state_dict(Scaled().state_dict()),
        lambda: setattr(script.linear.weight, "data", torch.randn(4, 4)),
        lambda: script.linear.weight.data.mul_(2),
        lambda: setattr(script.linear.weight, "data", script.linear.weight.data.t()),
        lambda: setattr(script.linear, "bias", nn.Parameter(torch.randn(4))),
        lambda: setattr(script, "scale", 5.0),
    ]
    for change in changes:
        before = compiled(x)
        change()
        assert_close(compiled(x), script(x))
        assert not torch.equal(compiled(x), before)


def test_a_write_compiles_only_where_it_cannot_overlap_its_operand():
    def rows(x: Tensor, i: int, j: int):
        y = x.exp()
        y[i] += y[j]
        y[:i] *= y[i:]
        return y.sin()

    def shifted(x: Tensor, i: int, j: int):
        y = x.exp()
        y[i : i + 2] += y[j : j + 2]
        return y.sin()

    x = torch.rand(4, 3)
    compiled = ferrule.torch.compile(torch.jit.script(rows), require_full_compilation=True)
    for j in (0, 2):
        assert_close(compiled(x, 2, j), rows(x, 2, j))
    compiled = ferrule.torch.compile(torch.jit.script(shifted), min_block_size=1)
    assert_close(compiled(x, 0, 2), shifted(x, 0, 2))
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        compiled(x, 0, 1)


@pytest.mark.parametrize("trace", [False, True])
@pytest.mark.parametrize("name", ["aten::conv2d", "aten::convolution", "aten::addmm", "aten::_softmax"])
def test_an_operator_is_forced_under_the_name_that_a_profile_shows(name, trace):
    module, x = (
        nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3), nn.Softmax(1)),
        torch.randn(2, 1, 4, 4),
    )
    compiled = compile_script(torch.jit.trace(module, x) if trace else module, fallback_ops=[name])
    assert_close(compiled(x), module(x))
    assert compiled.report().fallback_ops == 1


def test_a_scripted_function():
    def wave(x: Tensor, height: float = 2.0):
        return x.sin() * height

    compiled, x = ferrule.torch.compile(torch.jit.script(wave), require_full_compilation=True), torch.randn(3)
    assert_close((compiled(x), compiled(x, height=3.0)), (wave(x), wave(x, 3.0)))


class Force(nn.Module):
    def forward(self, position: Tensor):
        position = (position * 2).requires_grad_(True)
        return torch.autograd.grad([position.sin().sum()], [position])[0]


def test_a_model_differentiates_its_own_segments():
    x = torch.randn(2, 4)
    assert_close(compile_script(Force())(x.clone()), Force()(x.clone()))
    assert torch.is_grad_enabled()


class Double(nn.Module):
    def forward(self, x: Tensor):
        return x @ x + x


def test_tensors_and_modes_that_cannot_cross_run_in_pytorch():
    compiled, x = compile_script(Double()), torch.randn(3, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_close(compiled(x.to_sparse()).to_dense(), Double()(x))
    conjugated = torch.randn(3, 3, dtype=torch.complex64).conj()
    assert_close(compiled(conjugated), Double()(conjugated))
    assert compiled(x.to("meta")).is_meta
    with torch.autocast("cpu"):
        assert_close(compiled(x), Double()(x))
    assert compiled.report().segments[0].compiled_calls == 0
    with torch.inference_mode():
        assert_close(compiled(x.clone()), Double()(x))
    assert compiled(x).resize_(100).numel() == 100
    assert compiled.report().segments[0].compiled_calls == 2


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Pair(NamedTuple):
    low: Tensor
    count: int


class Tally:
    def __init__(self, total: Tensor):
        self.total = total

    def add(self, x: Tensor):
        self.total = self.total + x


@torch.jit.ignore
def in_python(x: Tensor) -> Tensor:
    return torch.from_numpy(x.numpy() + 1)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.colour = Colour.BLUE
        self.vocabulary = {str(i): i for i in range(1000)}

    def forward(self, x: Tensor, choice: int | str | Tensor, colour: Colour):
        tally = Tally(x.exp())
        with torch.no_grad():
            tally.add(in_python(x * 2))
        future = torch.jit.fork(torch.neg, x)
        count = self.vocabulary[choice] if isinstance(choice, str) else 0
        if colour == self.colour:
            tally.add(torch.jit.wait(future))
        numbers: list[float] = x.tolist()
        return Pair(tally.total, count), f"{colour.name} {len(numbers)}", (1, x, "a")[1:], x.device


def test_the_rest_of_the_language(tmp_path):
    compiled, x = compile_script(Language()), torch.randn(3)
    for choice, colour in ((4, Colour.RED), ("77", Colour.BLUE), (x, Colour.BLUE)):
        pair, text, (same, letter), device = compiled(x, choice, colour)
        expected = Language()(x, choice, colour)
        assert_close((pair.low, pair.count), tuple(expected[0]))
        assert (text, letter, device) == (expected[1], "a", x.device)
        assert same is x
    with pytest.raises(NotImplementedError, match=r"prim::PythonOp at .*test_torch_script.py:\d+"):
        compiled.save(tmp_path / "model.ferrule")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("previous", torch.ones(3))
        self.calls = 0
        self.names = ["start"]

    def forward(self, x: Tensor, name: int | str):
        with torch.no_grad():
            self.total += torch.lgamma(x.exp())
        result = self.total * self.previous
        self.previous = x + 1
        self.calls += 1
        if isinstance(name, str):
            self.names.append(name)
        return result, self.calls, self.names


def test_a_package_goes_on_from_the_state_in_which_it_was_saved(tmp_path):
    module, x = Stateful(), torch.randn(3)
    compiled = compile_script(Stateful(), fallback_ops=["aten::lgamma"])
    assert_close(compiled(x, "one")[0], module(x, "one")[0])
    compiled.save(tmp_path / "model.ferrule")
    loaded = ferrule.load(tmp_path / "model.ferrule")
    for name in ("two", 3):
        result, *rest = loaded(x.numpy(), name)
        expected, *expected_rest = module(x, name)
        assert_close(torch.as_tensor(result), expected)
        assert rest == expected_rest


def test_threads():
    module, stateful = Scaled(), torch.jit.script(Stateful())
    compiled, counter = compile_script(module), compile_script(stateful)
    inputs = [torch.randn(1 + i % 3, 4) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(compiled, inputs)), [module(x) for x in inputs])
        counts = [count for _, count, _ in pool.map(counter, [torch.ones(3)] * 200, ["name"] * 200)]
    assert sorted(counts) == list(range(1, 201))


def refusal(tmp_path, **variables):
    """Why a process that has not imported PyTorch cannot load a TorchScript file."""
    torch.jit.script(Double()).save(tmp_path / "model.pt")
    command = [native_path("bin/ferrule"), "inspect", tmp_path / "model.pt"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert result.returncode > 0
    return result.stderr


def test_another_version_of_pytorch_is_refused(tmp_path):
    version = torch.__version__.partition("+")[0]
    other = "1" + version[1:]
    bridge = native_path("lib/libferrule_torch.so").read_bytes()
    mark = b"built for PyTorch version "
    (tmp_path / "bridge.so").write_bytes(bridge.replace(mark + version.encode(), mark + other.encode()))
    message = refusal(tmp_path, FERRULE_TORCH_LIBRARY=str(tmp_path / "bridge.so"))
    assert f"was built for PyTorch {other}, but found {version} at " in message


def test_a_missing_libtorch_is_explained(tmp_path):
    message = refusal(tmp_path, FERRULE_LIBTORCH=str(tmp_path))
    assert "this model needs libtorch" in message
    assert "set FERRULE_LIBTORCH" in message


def test_a_traced_function_shares_the_tensors_that_it_captured():
    weight, x = torch.randn(3, 3), torch.randn(2, 3)
    compiled = ferrule.torch.compile(torch.jit.trace(lambda x: (x @ weight).relu(), x))
    compiled(x)
    weight.mul_(2)
    torch.testing.assert_close(compiled(x), (x @ weight).relu())
    assert compiled.report().segments[0].compiled_calls == 2


def test_a_view_of_a_temporary_keeps_its_gaps():
    def views(x):
        return (x * 2)[:, :3], (x + 1).diagonal(), (x * 4)[0].expand(5, 8)

    x = torch.randn(8, 8)
    compiled = compile_script(views, min_block_size=1)
    torch.testing.assert_close(compiled(x), views(x), check_stride=True)
