"""torch.compile(backend="ferrule")."""

import copy
import functools
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import ferrule.torch
from torch_support import assert_ran_compiled, fallbacks, mlp, ops, segments, through_dynamo


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def test_the_entry_point_finds_the_back_end_without_jax_or_the_libtorch_bridge():
    program = """
import sys, torch
assert torch.compile(lambda x: x * 2, backend="ferrule")(torch.ones(1)).item() == 2
assert "jax" not in sys.modules and "libferrule_torch" not in open("/proc/self/maps").read()
assert sys.modules["ferrule.torch"].reports()[0].segments[0].compiled_calls == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_back_end_takes_the_name_of_a_region():
    backend = functools.partial(torch._dynamo.lookup_backend("ferrule"), name="head")
    assert torch.compile(lambda x: x * 2, backend=backend)(torch.ones(1)).item() == 2


def small_cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.25), nn.Linear(32, 4)),
    )


def train(model, call, shape):
    torch.manual_seed(1)
    x, labels = torch.randn(16, *shape), torch.randint(4, (16,))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for _ in range(10):
        optimiser.zero_grad()
        loss = F.cross_entropy(call(x), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(
    ("make", "shape", "expected_fallbacks"),
    [(mlp, (8,), []), (small_cnn, (1, 8, 8), ["aten::native_dropout"])],
)
def test_training_gives_eager_losses(make, shape, expected_fallbacks):
    model = make().train()
    reference = copy.deepcopy(model)
    losses = train(model, torch.compile(model, backend="ferrule", options={"min_block_size": 1}), shape)
    assert losses == pytest.approx(train(reference, reference, shape), rel=1e-4)
    assert losses[-1] < losses[0]
    assert_close(model.state_dict(), reference.state_dict(), atol=1e-4, rtol=1e-4)
    forward, backward = ferrule.torch.reports()
    assert_ran_compiled([forward])
    assert_ran_compiled([backward])
    assert fallbacks([forward, backward]) == expected_fallbacks


@pytest.mark.parametrize("options", [{"fallback_ops": ["aten::linear"]}, {"fallback_modules": ["0", "3"]}])
def test_forced_fallbacks_hold_in_training(options):
    model, x = mlp(), torch.randn(3, 8)
    result = torch.compile(model, backend="ferrule", options={"min_block_size": 1} | options)(x)
    gradients = torch.autograd.grad(result.sum(), [*model.parameters()])
    assert_close(gradients, torch.autograd.grad(model(x).sum(), [*model.parameters()]))
    forward, _ = ferrule.torch.reports()
    assert fallbacks([forward]).count("aten::addmm") == 2
    assert "aten::gelu" not in fallbacks([forward])


def test_a_transformer_layer_trains_with_no_fallback():
    model, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0), torch.randn(5, 3, 8)
    compiled = torch.compile(model, backend="ferrule", options={"require_full_compilation": True})
    gradients = [torch.autograd.grad((f(x) * x).sum(), [*model.parameters()]) for f in (compiled, model)]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)
    assert_ran_compiled(ferrule.torch.reports())


def test_dynamic_shapes_share_one_graph_and_all_compile():
    def function(x, n):
        return x.reshape(x.shape[0] * 2, -1).sum(1) / x.shape[0] + n, x.shape[0] + n

    compiled, reports = through_dynamo(function, dynamic=True)
    for size in range(5, 17):
        x = torch.randn(size, 4)
        assert_close(compiled(x, size + 20), function(x, size + 20))
    assert len(reports()) == 1
    [segment] = [s for s in segments(reports(), "compiled") if s.variants > 1]
    assert (segment.variants, segment.compiled_calls, segment.host_calls) == (2, 12, 0)


def test_changing_floats_and_data_dependent_shapes():
    def function(x, scale):
        return (x.exp()[x > 0] * scale).sum()

    compiled, reports = through_dynamo(function)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for scale in (0.5, 1.5, 2.5):
            x = torch.randn(9)
            assert_close(compiled(x, scale), function(x, scale))
    assert_ran_compiled(reports())


def test_instances_share_a_graph_but_not_their_weights():
    models, x = [mlp(), mlp()], torch.randn(3, 8)
    with torch.inference_mode():
        models.append(mlp())
        compiled = [torch.compile(model, backend="ferrule") for model in models]
        for _ in range(2):
            assert_close([call(x) for call in compiled], [model(x) for model in models])
            models[2][0].weight[5, 3] += 1
    assert_ran_compiled(ferrule.torch.reports())


def test_aliased_arguments():
    def function(a, b):
        a.mul_(2)
        return b.exp() + a.sum(), a[0]

    base = torch.randn(4, 3)
    expected_base = base.clone()
    results = through_dynamo(function)[0](base[1:], base[:, 1])
    assert_close((results, base), (function(expected_base[1:], expected_base[:, 1]), expected_base))
    assert results[1].data_ptr() == base[1].data_ptr()


def test_modes_inside_and_around_a_graph():
    model, x = mlp(), torch.randn(3, 8)

    def function(x):
        with torch.no_grad():
            y = model(x)
        with torch.autocast("cpu"):
            return y, model[0](x), torch.vmap(torch.dot)(x, x)

    results = torch.compile(function, backend="ferrule")(x)
    assert_close(results, function(x))
    assert [result.requires_grad for result in results] == [False, True, False]
    with torch.autocast("cpu"):
        assert_close(through_dynamo(model[0])[0](x), model[0](x))


def test_the_default_type_is_respected():
    def function(x):
        return (x / 3).sin() + torch.ones(2)

    torch.set_default_dtype(torch.float64)
    try:
        x = torch.tensor([1, 2])
        assert_close(through_dynamo(function)[0](x), function(x))
    finally:
        torch.set_default_dtype(torch.float32)


class Interrupted(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Tanh(), nn.Sigmoid()

    def forward(self, x):
        x = self.first(x) + 1
        torch._dynamo.graph_break()
        return self.second(x) * 2


def test_module_paths_survive_graph_breaks():
    model, x = nn.Sequential(nn.ReLU(), Interrupted()), torch.randn(3)
    compiled, reports = through_dynamo(model, fallback_modules=["1.second"])
    assert_close(compiled(x), model(x))
    assert len(reports()) > 1
    assert fallbacks(reports()) == ["aten::sigmoid"]


def test_module_paths_in_a_function_start_at_its_variables():
    model, x = Interrupted(), torch.randn(3)
    compiled, reports = through_dynamo(lambda x: model.first(x).exp(), fallback_modules=["first"])
    assert_close(compiled(x), x.tanh().exp())
    assert [op.name for op in ops(reports(), "compiled")] == ["aten::exp"]


def test_sums_of_symbolic_sizes_compile():
    def function(x, y):
        return x.new_ones(torch.sym_sum([x.shape[0], y.shape[0], 1])) * y.sum()

    compiled, reports = through_dynamo(function, dynamic=True, require_full_compilation=True)
    for x, y in (torch.randn(2), torch.randn(3)), (torch.randn(5), torch.randn(4)):
        assert_close(compiled(x, y), function(x, y))
    assert_ran_compiled(reports())
