"""PyTorch/XLA on Ferrule, against eager PyTorch."""

import copy
import subprocess
import sys
from pathlib import Path

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as metrics
import torch_xla.runtime as xr
from torch import nn


def train(model, batches, loss_function, device):
    model = copy.deepcopy(model).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for inputs, targets in batches:
        optimiser.zero_grad()
        loss = loss_function(model(inputs.to(device)), targets.to(device))
        loss.backward()
        optimiser.step()
        torch_xla.sync()
        losses.append(loss.detach().cpu())
    return torch.stack(losses)


def check_training(model, batch, loss_function):
    metrics.clear_all()
    losses = train(model, [batch] * 5, loss_function, "xla")
    torch.testing.assert_close(losses, train(model, [batch] * 5, loss_function, "cpu"), rtol=1e-4, atol=1e-5)
    assert losses[-1] < losses[0]
    assert metrics.metric_data("ExecuteTime")[0] >= 5
    assert not metrics.executed_fallback_ops()


def run_script(name):
    """For what configures PyTorch/XLA's runtime, which starts once in a process."""
    script = Path(__file__).with_name(name)
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_devices_are_ferrules():
    assert xr.device_type() == "FERRULE"
    assert torch_xla.real_devices() == [f"FERRULE:{index}" for index in range(4)]
    assert (torch.arange(3, device="xla:2") * 2).tolist() == [0, 2, 4]


def test_a_cnn_trains_to_eagers_losses():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 8, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)),
    )
    check_training(model, (torch.randn(8, 1, 12, 12), torch.randint(10, (8,))), nn.CrossEntropyLoss())


def test_a_transformer_layer_trains_to_eagers_losses():
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)
    check_training(model, (torch.randn(4, 6, 16), torch.randn(4, 6, 16)), nn.MSELoss())


def test_replicas_communicate_and_train():
    assert run_script("replicas.py").count("agrees") == 4


def test_a_sharded_model_trains():
    assert "agrees" in run_script("sharded.py")


def test_the_hlo_of_a_computation_on_placeholders_prints():
    from torch_xla.core.xla_builder import create_placeholder_tensor

    x, w = (create_placeholder_tensor(shape, torch.float32) for shape in [(2, 3), (3, 5)])
    hlo = torch_xla._XLAC._get_xla_tensors_hlo([torch.tanh(x @ w)])
    assert "f32[2,3]" in hlo and "f32[2,5]{1,0} dot(" in hlo and "tanh(" in hlo
    assert "stablehlo.tanh" in xm.get_stablehlo([torch.tanh(x @ w)])
