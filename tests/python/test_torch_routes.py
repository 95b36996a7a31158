"""What holds for torch.compile and torch.export alike."""

import copy
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from torch_support import ROUTES, assert_ran_compiled, fallbacks, mlp, ops, profiled_ops, segments

pytestmark = pytest.mark.parametrize("route", ROUTES)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.library.custom_op("ferrule_test::checked_double", mutates_args=())
def checked_double(x: torch.Tensor) -> torch.Tensor:
    if x.sum() < 0:
        raise ValueError("the sum is negative")
    return x * 2


checked_double.register_fake(torch.empty_like)


def test_a_model_compiles_whole_and_keeps_its_layers_whole(route):
    model, x = mlp(), torch.randn(3, 8)
    compiled, reports = route(model, x, require_full_compilation=True)
    assert_close(compiled(x), model(x))
    assert_ran_compiled(reports())
    names = [op.name for op in ops(reports(), "compiled")]
    assert names == ["aten::linear", "aten::layer_norm", "aten::gelu", "aten::linear"]
    assert not {name for name in profiled_ops(torch.no_grad()(compiled), x) if name.startswith("aten::")}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fallback_ops": ["aten::linear"]}, ["aten::linear", "aten::linear"]),
        ({"fallback_ops": [torch.ops.aten.gelu.default, "aten::lgamma"]}, ["aten::gelu"]),
        ({"fallback_ops": ["aten::native_layer_norm"]}, ["aten::layer_norm"]),
        ({"fallback_modules": ["3"]}, ["aten::linear"]),
        ({"fallback_modules": ["LayerNorm"]}, ["aten::layer_norm"]),
        ({"fallback_modules": [nn.GELU]}, ["aten::gelu"]),
        ({"fallback_ops": ["aten::gelu"], "min_block_size": 2}, ["aten::gelu", "aten::linear"]),
    ],
)
def test_options_force_fallbacks(route, options, expected):
    model, x = mlp(), torch.randn(3, 8)
    compiled, reports = route(model, x, **options)
    assert_close(compiled(x), model(x))
    assert fallbacks(reports()) == expected
    assert profiled_ops(compiled, x) >= set(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fallback_ops": ["aten::lineer"]}, r"aten::lineer.*aten::linear"),
        ({"fallback_modules": ["LayerNrom"]}, r"LayerNrom.*LayerNorm"),
        ({"fallback_op": ["aten::linear"]}, r"no option 'fallback_op'; did you mean 'fallback_ops'"),
        ({"fallback_ops": "aten::linear"}, "must be a list of names"),
        ({"min_block_size": 0}, "must be at least 1"),
        ({"dry_run": "yes"}, "must be True or False"),
    ],
)
def test_bad_options_are_explained(route, options, message):
    x = torch.randn(3, 8)
    with pytest.raises(Exception, match=message):
        route(mlp(), x, **options)[0](x)


class WithCustomOp(nn.Module):
    def forward(self, x):
        return checked_double(x.exp() - 1).sin()


CUSTOM_OP_LINE = f"test_torch_routes.py:{WithCustomOp.forward.__code__.co_firstlineno + 1}"


def test_full_compilation_names_the_offenders(route):
    x = torch.ones(3)
    with pytest.raises(Exception, match=rf"ferrule_test::checked_double.*{CUSTOM_OP_LINE}"):
        route(WithCustomOp(), x, require_full_compilation=True)[0](x)


def test_a_fallback_is_reported_and_raises_its_own_errors(route):
    x = torch.ones(3)
    compiled, reports = route(WithCustomOp(), x)
    assert_close(compiled(x), WithCustomOp()(x))
    with pytest.raises(ValueError, match="the sum is negative"):
        compiled(-x)

    [report] = reports()
    assert (report.compiled_ops, report.fallback_ops) == (3, 1)
    assert [segment.kind for segment in report.segments] == ["compiled", "fallback", "compiled"]
    [op] = ops([report], "fallback")
    assert op.location == CUSTOM_OP_LINE and op.reason
    assert [boundary.bytes for boundary in report.segments[0].outputs] == [12]
    assert op.reason in str(report)
    assert json.loads(report.to_json())["fallback_ops"] == 1
    assert ElementTree.fromstring(report.to_svg()).tag.endswith("svg")


def test_an_index_out_of_range_raises_as_in_pytorch(route):
    model, ids = nn.Embedding(4, 2), torch.tensor([1, 3])
    compiled, _ = route(model, ids)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        with pytest.raises(IndexError, match="index out of range"):
            compiled(ids + 1)
        assert_close(compiled(ids), model(ids))


def test_a_dry_run_prints_and_compiles_nothing(route, capsys):
    model, x = mlp(), torch.randn(3, 8)
    compiled, reports = route(model, x, dry_run=True, fallback_ops=["aten::gelu"])
    assert torch.equal(compiled(x), model(x))
    assert "aten::gelu" in capsys.readouterr().out
    assert [segment.variants for segment in segments(reports(), "compiled")] == [0, 0]


def test_operators_without_a_converter_are_decomposed_unless_forced(route):
    def function(x):
        return F.soft_margin_loss(x, x.sign()) + torch.kron(x, x).sum()

    x = torch.randn(2, 3)
    compiled, reports = route(function, x)
    assert_close(compiled(x), function(x))
    assert fallbacks(reports()) == []
    compiled, reports = route(function, x, fallback_ops=["aten::kron"])
    assert_close(compiled(x), function(x))
    assert fallbacks(reports()) == ["aten::kron"]


def test_random_numbers_follow_the_eager_stream(route):
    def function(x):
        return F.dropout(x.exp(), 0.5) + torch.randn(64) * torch.rand_like(x)

    x = torch.randn(64)
    compiled, reports = route(function, x)
    results = []
    for candidate in (function, compiled):
        torch.manual_seed(1)
        results.append([candidate(x), candidate(x), torch.rand(1)])
    assert_close(*results)
    assert_ran_compiled(reports())


LAYOUTS = {
    "transposed": lambda: torch.randn(5, 4, 3, 2).permute(3, 2, 1, 0),
    "channels_last": lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "sliced": lambda: torch.randn(3, 3, 9, 5)[1:, :, ::2],
    "expanded": lambda: torch.randn(2, 1, 4, 1).expand(2, 3, 4, 5),
    "unaligned": lambda: torch.randn(7)[1:],
    "empty": lambda: torch.randn(2, 0, 3),
    "scalar": lambda: torch.tensor(0.5),
    "int64": lambda: torch.tensor([2**61 + 1, -3]),
    "bfloat16": lambda: torch.arange(4, dtype=torch.bfloat16),
    "complex": lambda: torch.randn(3, dtype=torch.complex128),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_are_ordinary_tensors_with_eager_strides(route, layout):
    def function(x):
        return x * 2 + x, x == x

    x = LAYOUTS[layout]()
    compiled, reports = route(function, x)
    for result in compiled(x):
        assert not result._is_view()
        result.zero_()
    assert_close(compiled(x), function(x), check_stride=True)
    assert_ran_compiled(reports())


def test_slices_of_new_tensors_keep_their_strides(route):
    def function(x):
        return x.sin()[:, ::2], x.cos()[:1].expand(3, 6)

    x = torch.randn(4, 6)
    assert_close(route(function, x)[0](x), function(x), check_stride=True)


def test_foreign_tensors_fall_back(route):
    def function(x, z, elsewhere):
        return x.sin(), z.conj() * z, elsewhere + 1

    args = torch.randn(3), torch.randn(3, dtype=torch.complex64), torch.empty(2, device="meta")
    compiled, reports = route(function, *args)
    assert_close(compiled(*args), function(*args))
    assert "a tensor is on meta" in [op.reason for op in ops(reports(), "fallback")]
    assert_ran_compiled(reports())


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        before = self.total * 2
        self.total += x.sum(0)
        x[0] = x[1].exp()
        return self.norm(x) + before * self.total, x[1]


def test_writes_reach_arguments_and_buffers(route):
    model, reference = Counter(), Counter()
    compiled, reports = route(model, torch.randn(4, 3))
    for _ in range(3):
        x = torch.randn(4, 3)
        expected_x = x.clone()
        result = compiled(x)
        assert_close((result, x), (reference(expected_x), expected_x))
        assert result[1].data_ptr() == x[1].data_ptr()
        assert_close(model.state_dict(), reference.state_dict())
    assert_ran_compiled(reports())


def written(write):
    def function(x):
        y = x.exp()
        write(y)
        return y.sin()

    return function


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.add_(y.t()),
        lambda y: y.sub_(y[0]),
        lambda y: y[1:].copy_(y[:-1]),
        lambda y: y.index_add_(0, torch.arange(4), y),
    ],
)
def test_a_write_that_overlaps_its_operand_raises_as_in_pytorch(route, write):
    x = torch.randn(4, 4)
    for function in (written(write), route(written(write), x)[0]):
        with pytest.raises(RuntimeError, match="refer to a single memory location"):
            function(x)


def test_a_write_reads_what_it_has_written_as_in_pytorch(route):
    function, x = written(lambda y: y[:, 1:].add_(y[:, :-1])), torch.randn(4, 4)
    assert_close(route(function, x)[0](x), function(x))


def test_writes_beside_their_operands_compile(route):
    def write(y):
        y[0] += 1
        y[1] = y[-1]
        y[:, :2] *= y[:, 2:]
        y[:, 0::2] -= y[:, 1::2]
        y[0, 1:] += y[1, :-1]
        y.mul_(y.detach())

    def function(x):
        value, gate = x.cos().chunk(2)
        return written(write)(x), value.mul_(gate).sin()

    x = torch.rand(4, 4)
    compiled, _ = route(function, x, require_full_compilation=True)
    assert_close(compiled(x), function(x), atol=1e-4, rtol=1e-4)


def test_threads_share_a_compiled_model(route):
    model, inputs = mlp(), list(torch.randn(32, 3, 8))
    compiled, _ = route(model, inputs[0].clone())
    compiled(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(compiled, inputs)), [model(x) for x in inputs])


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        y = x.cos()
        return torch.cond(x.sum() > 0, lambda x: self.linear(x).tanh() + y, lambda x: x.sin() * y, (x,))


class Iterates(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        limit = x.sum()

        def step(count, y):
            return count + 1, self.linear(y).tanh() + 2

        return torch.while_loop(lambda count, y: count < limit, step, (torch.tensor(0), x.exp()))


@pytest.mark.parametrize("fallback_ops", [[], ["aten::tanh"]])
@pytest.mark.parametrize("module", [Branches, Iterates])
def test_control_flow(route, module, fallback_ops):
    model, x = module(), torch.rand(2, 4) + 0.1
    compiled, reports = route(model, x, fallback_ops=fallback_ops)
    reference = torch.export.export(copy.deepcopy(model).requires_grad_(False), (x,)).module()
    for argument in (x, -x):
        assert_close(compiled(argument), reference(argument))
    assert_ran_compiled(reports())
    if fallback_ops:
        assert "aten::tanh" in fallbacks(reports())
        assert any(segment.depth == 1 for segment in segments(reports(), "compiled"))
    else:
        assert fallbacks(reports()) == []


def test_an_empty_tensor_grows_as_an_out_argument(route):
    def function(x):
        out = torch.empty(0)
        torch.add(x * 2, 1, out=out)
        return out.sin()

    x = torch.randn(3, 4)
    assert_close(route(function, x)[0](x), function(x))
