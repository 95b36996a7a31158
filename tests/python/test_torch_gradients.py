"""Gradients through exported programs and TorchScript modules, whose forward pass stays compiled."""

import copy

import pytest
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.testing import assert_close

from torch_support import assert_ran_compiled, mlp, profiled_ops, through_export, through_script

pytestmark = pytest.mark.parametrize("route", [through_export, through_script])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gradients(call, model, *arguments):
    """Of a function of all the results, for the arguments and the parameters."""
    torch.manual_seed(1)
    results = call(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum(result.sin().sum() for result in results if result.requires_grad)
    inputs = [tensor for tensor in (*arguments, *model.parameters()) if tensor.requires_grad]
    found = torch.autograd.grad(loss, inputs, allow_unused=True)
    return results, [result.requires_grad for result in results], found, model.state_dict()


def check(route, model, *arguments, **options):
    reference = copy.deepcopy(model)
    compiled, reports = route(model, *arguments, **options)
    for _ in range(2):
        assert_close(gradients(compiled, model, *arguments), gradients(reference, reference, *arguments))
    assert_ran_compiled(reports())


@pytest.mark.parametrize("fallback_ops", [[], ["aten::gelu"], ["aten::linear"]])
@pytest.mark.parametrize("trained", ["parameters", "argument", "last layer"])
def test_gradients_are_eagers(route, trained, fallback_ops):
    model = mlp().requires_grad_(trained == "parameters")
    model[3].requires_grad_(trained != "argument")
    check(route, model, torch.randn(3, 8, requires_grad=trained == "argument"), fallback_ops=fallback_ops)


def test_inference_outside_no_grad_stays_compiled(route):
    model, x = mlp(), torch.randn(3, 8)
    compiled, reports = route(model, x, require_full_compilation=True)
    assert compiled(x).requires_grad
    assert not profiled_ops(compiled, x) & {"aten::linear", "aten::layer_norm", "aten::gelu"}
    assert_ran_compiled(reports())
    with torch.no_grad():
        assert not compiled(x).requires_grad


def test_training_with_statistics_and_random_numbers(route):
    layers = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 2)
    check(route, nn.Sequential(*layers), torch.randn(16, 8))


class WithLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.unused = nn.Linear(4, 4), nn.Linear(4, 4)


class Cuts(WithLinear):
    def forward(self, x: Tensor):
        y = self.linear(x)
        return y * y.detach(), y.detach() + 1, (y > 0).float(), x.exp(), torch.ones_like(y), y.argmax(1)


class NoGrad(WithLinear):
    def forward(self, x: Tensor):
        y = self.linear(x)
        with torch.no_grad():
            scale = self.unused(y).sigmoid()
        return y * scale, scale


class StraightThrough(WithLinear):
    def forward(self, x: Tensor):
        with torch.no_grad():
            self.linear.weight.clamp_(-0.3, 0.3)
        y = self.linear(x) * 2
        with torch.no_grad():
            y.round_()
        z = y + 0.5
        z.detach().floor_()
        return z * y


class Dependent(WithLinear):
    """One operand of the last segment is computed from another, which that segment writes over."""

    def forward(self, x: Tensor):
        y = torch.lgamma(self.linear(x).abs() + 1) + 1
        z = torch.lgamma(y * 2).clone()
        return torch.cat([y, z.mul_(2)]).tanh()[:1].expand(3, 4)


@pytest.mark.parametrize("module", [Cuts, NoGrad, StraightThrough, Dependent])
def test_what_autograd_follows(route, module):
    check(route, module(), torch.randn(3, 4), fallback_ops=["aten::lgamma", "aten::clone"])


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.ones(3))

    def forward(self, x: Tensor):
        return (x + self.shift).sin()


def test_an_argument_may_be_reused_before_the_backward_pass_but_a_weight_may_not(route):
    model, x = Shift(), torch.randn(3)
    compiled, _ = route(model, x)
    expected, y = (x + 1).cos(), compiled(x).mul_(1)
    x.zero_()
    for _ in range(2):
        with torch.autocast("cpu"):
            assert_close(torch.autograd.grad(y.sum(), model.shift, retain_graph=True)[0], expected)
    with torch.no_grad():
        model.shift += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_second_derivatives_hooks_and_tangents(route):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).double(), torch.randn(2, 3).double().requires_grad_()
    compiled, _ = route(model, x)
    assert torch.autograd.gradgradcheck(compiled, x)
    seen = []
    model[0].weight.register_hook(seen.append)
    compiled(x).sum().backward()
    assert len(seen) == 1
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), torch.ones_like(x))
        assert_close(*(forward_ad.unpack_dual(call(dual)).tangent for call in (compiled, model)))
