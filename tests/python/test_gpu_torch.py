"""PyTorch and exported models on the GPU back end. See gpu_support.py for which GPU."""

import ctypes

import numpy as np
import pytest
import torch
from torch import nn

import command
import ferrule
from ferrule.torch import _gpu, _graph, _metadata, _segments
from gpu_support import ENVIRONMENT, IS_REAL
from torch_models import ResNet18
from torch_support import Function, through_dynamo, through_export

DEVICE = "cuda" if IS_REAL else "cpu"
SIMULATED_ADDRESS_BIT = 1 << 62


class SimulatedGpu(_gpu.Gpu):
    """Passes host tensors for the simulator's, whose addresses differ from theirs in one bit."""

    def holds(self, tensor):
        return tensor.is_cpu

    def address(self, tensor):
        return tensor.data_ptr() and tensor.data_ptr() ^ SIMULATED_ADDRESS_BIT

    def wait(self):
        pass


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    if IS_REAL:
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        return

    decode = _segments.decode

    def decode_on_host(tag, word):
        if tag == _segments.TENSOR:
            data, device_type = ctypes.c_uint64.from_address(word), ctypes.c_int32.from_address(word + 8)
            assert device_type.value == 2 and data.value & SIMULATED_ADDRESS_BIT
            data.value, device_type.value = data.value ^ SIMULATED_ADDRESS_BIT, 1
        return decode(tag, word)

    monkeypatch.setattr(_segments, "decode", decode_on_host)
    monkeypatch.setattr(_graph, "Gpu", SimulatedGpu)
    monkeypatch.setattr(_metadata, "device_of", lambda module: torch.device("cuda", 0))
    monkeypatch.setattr(_metadata, "why_elsewhere", lambda node, device: None)


def network():
    """ResNet-18 would take the simulator minutes."""
    torch.manual_seed(0)
    if IS_REAL:
        return ResNet18().eval(), torch.randn(2, 3, 224, 224)
    layers = (
        nn.Conv2d(8, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(400, 9),
    )
    return nn.Sequential(*layers).eval(), torch.randn(2, 8, 12, 12)


def ran_compiled(report):
    compiled = [segment for segment in report.segments if segment.kind == "compiled"]
    return compiled and all(segment.compiled_calls and not segment.host_calls for segment in compiled)


@pytest.mark.parametrize("route", [through_dynamo, through_export])
def test_network_matches_eager(route):
    model, images = (item.to(DEVICE) for item in network())
    compiled, reports = route(model, images)
    for _ in range(3):
        torch.testing.assert_close(compiled(images), model(images).detach(), rtol=1e-3, atol=1e-3)
        next(model.parameters()).data.mul_(0.5)
    [report] = reports()
    assert report.fallback_ops == 0 and ran_compiled(report)


def test_any_strides_and_fallbacks():
    def function(a, b, c):
        shift = torch.tensor([1.0, 2, 3, 4, 5], device=DEVICE) + torch.arange(5, device=DEVICE)
        return torch.lgamma((a * b).abs() + 1).exp() + c + shift

    x = torch.randn(5, 11, device=DEVICE)
    arguments = x[:, 1:6].clone().T, x[:, :10:2], x[0, 1:6]
    compiled, reports = through_dynamo(Function(function), fallback_ops=["aten::lgamma"])
    torch.testing.assert_close(compiled(*arguments), function(*arguments), rtol=1e-4, atol=1e-4)
    [report] = reports()
    assert report.fallback_ops == 1 and ran_compiled(report)


def test_sizes_vary_in_device_memory():
    def function(x):
        return (x @ x.mT).softmax(2) @ x, x.mean(1)

    compiled, reports = through_dynamo(function, dynamic=True)
    for batch, length in (2, 9), (3, 20), (5, 7), (2, 33):
        x = torch.randn(batch, length, 12, device=DEVICE)
        torch.testing.assert_close(compiled(x), function(x), rtol=1e-4, atol=1e-4)
    [report] = reports()
    assert ran_compiled(report) and report.segments[0].variants == 2


def test_ops_on_another_device_fall_back(monkeypatch):
    from torch._subclasses import FakeTensorMode

    monkeypatch.undo()
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    negated = graph.call_function(torch.ops.aten.neg.default, (x,))
    moved = graph.call_function(torch.ops.aten._to_copy.default, (negated,), {"device": torch.device("cpu")})
    with FakeTensorMode():
        x.meta["val"] = negated.meta["val"] = torch.empty(3, device="cuda:0")
        moved.meta["val"] = torch.empty(3)
    device = _metadata.device_of(torch.fx.GraphModule({}, graph))
    assert device == torch.device("cuda:0") and _metadata.why_elsewhere(negated, device) is None
    assert "is on cpu" in _metadata.why_elsewhere(moved, device)


def test_device_option(tmp_path):
    model, images = network()
    expected = model(images).detach().numpy()
    torch.export.save(torch.export.export(model, (images,)), tmp_path / "model.pt2")
    np.save(tmp_path / "images.npy", images.numpy())

    loaded = ferrule.load(tmp_path / "model.pt2", device="gpu")
    np.testing.assert_allclose(loaded(images.numpy()), expected, rtol=1e-3, atol=1e-3)
    command.ferrule(
        "run",
        tmp_path / "model.pt2",
        tmp_path / "images.npy",
        "-o",
        tmp_path / "out.npz",
        "--device",
        "gpu:0",
    )
    [found] = np.load(tmp_path / "out.npz").values()
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)

    assert command.answer("info", "--device", "gpu")["platform"] == "ferrule_gpu"
    assert "no device 'gpu:99'" in command.ferrule(
        "inspect", tmp_path / "model.pt2", "--device", "gpu:99", status=5
    )
    with pytest.raises(ValueError, match="unknown device 'tpu'"):
        ferrule.load(tmp_path / "model.pt2", device="tpu")
