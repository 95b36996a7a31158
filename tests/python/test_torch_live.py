"""What holds on every route for a live module: its present weights are used, and each call runs compiled."""

import contextlib
import copy
import gc
import warnings

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

from torch_support import (
    ROUTES,
    assert_ran_compiled,
    segments,
    through_dynamo,
    through_export,
    through_script,
)

pytestmark = pytest.mark.parametrize("route", [*ROUTES, through_script])


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Mixed(nn.Module):
    """A weight for each way in which the compiler could prepare one."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(2000, 32), nn.Linear(32, 2000)
        self.head.weight = self.embedding.weight
        self.winograd, self.direct = nn.Conv2d(32, 64, 3, padding=1), nn.Conv2d(64, 32, 3, stride=2)
        self.norm = nn.BatchNorm2d(64)

    def forward(self, ids: Tensor):
        x = self.direct(self.norm(self.winograd(self.embedding(ids).permute(0, 3, 1, 2))))
        return self.head(x.flatten(2).transpose(1, 2))


def step_a_few_rows(weight):
    weight.grad = torch.zeros_like(weight)
    weight.grad[1234] = 1
    torch.optim.SGD([weight], lr=1, fused=True).step()


def test_the_present_weights_are_used(route):
    model, ids = Mixed().eval(), torch.randint(1000, (1, 12, 12))
    compiled, reports = route(model, ids)
    weight = model.embedding.weight
    memory = weight.numpy().copy()
    previous = torch.zeros(())
    for change in (
        lambda: None,
        lambda: weight[1500, 7].add_(3),
        lambda: weight.data[1990:1993].normal_(),
        lambda: weight.numpy()[1777, 5:6].fill(9),
        lambda: step_a_few_rows(weight),
        lambda: model.winograd.weight.data[40, 17, 1, 2].add_(3),
        lambda: model.direct.weight.data[21, 33, 0, 1].add_(3),
        lambda: model.norm.running_var.numpy()[33:34].fill(4),
        lambda: model.direct.load_state_dict(nn.Conv2d(64, 32, 3).state_dict()),
        lambda: setattr(weight, "data", torch.from_numpy(memory)),
        # Another tensor at the same address.
        lambda: (memory[1999].fill(2), setattr(weight, "data", torch.from_numpy(memory)), gc.collect()),
        lambda: setattr(weight, "data", torch.randn(2000 * 32 + 1)[1:].view(2000, 32)),
    ):
        change()
        expected = model(ids)
        assert (expected - previous).abs().max() > 0.01
        assert_close(compiled(ids), expected, atol=1e-3, rtol=1e-4)
        previous = expected
    assert_ran_compiled(reports())


def test_weights_made_in_inference_mode_are_followed_too(route):
    with torch.inference_mode():
        model, x = nn.Linear(256, 256), torch.randn(8, 256)
        compiled, reports = route(model, x)
        for _ in range(2):
            assert_close(compiled(x), model(x), atol=1e-4, rtol=1e-4)
            model.weight[5, 77] += 3
    assert_ran_compiled(reports())


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


@pytest.mark.parametrize("offset", [0, 4, 29])
def test_there_is_no_second_copy_of_the_weights(route, offset):
    """Those of a mapped checkpoint may lie at any address."""
    layers = [nn.Linear(1024, 1024, device="meta", bias=False) for _ in range(24)]
    for layer in layers:
        memory = torch.empty(4 * 1024 * 1024 + offset, dtype=torch.uint8).numpy()
        weight = torch.frombuffer(memory, dtype=torch.float32, offset=offset)
        layer.weight = nn.Parameter(weight.fill_(1e-3).view(1024, 1024))
    model, x = nn.Sequential(*layers), torch.ones(32, 1024)
    warm_up = nn.Sequential(copy.deepcopy(layers[0]))
    route(warm_up, x)[0](x)
    before = resident_bytes()
    compiled, reports = route(model, x)
    assert_close(compiled(x), torch.full_like(x, 1.024**24), atol=0, rtol=1e-3)
    assert resident_bytes() - before < 24 * 1024 * 1024 * 4 / 3
    assert_ran_compiled(reports())


def any_size(route):
    sizes = {"dynamic_shapes": [{0: torch.export.Dim.AUTO}]}
    return {through_dynamo: {"dynamic": True}, through_export: sizes}.get(route, {})


def test_every_shape_compiles(route):
    model = nn.Sequential(nn.Tanh(), nn.Sigmoid())
    compiled, reports = route(model, torch.ones(3), require_full_compilation=True, **any_size(route))
    for size in range(2, 14):
        x = torch.randn(size)
        assert_close(compiled(x), model(x))
    [segment] = segments(reports(), "compiled")
    assert (segment.variants, segment.compiled_calls, segment.host_calls) == (2, 12, 0)


class Window(nn.Module):
    def forward(self, x: Tensor, at: Tensor):
        return x.as_strided((2, 2), (1, 2), 1).index_select(0, at) * 2


@pytest.mark.parametrize("is_required", [False, True])
def test_full_compilation_holds_at_run_time(route, is_required):
    model, x, at = Window(), torch.randn(6), torch.tensor([1])
    compiled, _ = route(model, x, at, require_full_compilation=is_required)
    assert_close(compiled(x, at), model(x, at))
    with warnings.catch_warnings(action="error"), pytest.raises((IndexError, RuntimeError), match="out of"):
        compiled(x, at + 1)
    # The memory in front of this argument is not Ferrule's to read.
    x = torch.randn(8)[2:]
    with (
        pytest.raises(RuntimeError, match=r"require_full_compilation.*aten::as_strided")
        if is_required
        else pytest.warns(RuntimeWarning, match="aten::as_strided")
    ):
        assert_close(compiled(x, at), model(x, at))


def test_a_tensor_that_cannot_cross_is_reported_or_refused(route):
    if route is through_dynamo:
        pytest.skip("Dynamo makes another graph for it")
    x = torch.randn(3)
    for is_required in (False, True):
        compiled, reports = route(nn.Tanh(), x, require_full_compilation=is_required)
        with pytest.raises(RuntimeError, match="no plain array") if is_required else contextlib.nullcontext():
            assert_close(compiled(torch._neg_view(x)), -x.tanh())
            assert [segment.host_calls for segment in segments(reports(), "compiled")] == [1]
