"""PyTorch/XLA's SPMD mode, with the batch split one way and the weights the other."""

import copy

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr


def train(model, inputs, targets):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimiser.step()
        torch_xla.sync()
    return model[0].weight.detach().cpu()


xr.use_spmd()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
inputs, targets = torch.randn(8, 6), torch.randn(8, 3)
eager = copy.deepcopy(model), inputs, targets

mesh = xs.Mesh(list(range(4)), (2, 2), ("data", "model"))
model, inputs, targets = model.to("xla"), inputs.to("xla"), targets.to("xla")
xs.mark_sharding(inputs, mesh, ("data", None))
xs.mark_sharding(model[0].weight, mesh, ("model", None))
torch.testing.assert_close(train(model, inputs, targets), train(*eager))
print("the sharded model agrees")
