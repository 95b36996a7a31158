"""Collectives and data-parallel training, with a thread for each device."""

import copy

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr


def train(model, inputs, targets, step):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        step(optimiser)
    return model.weight.detach().cpu()


def replica(rank, model, inputs, targets):
    device, count = torch_xla.device(), xr.world_size()
    rows = torch.arange(count * count, dtype=torch.float32).reshape(count, count)
    own = rows[rank].to(device)
    total, largest = xm.all_reduce(xm.REDUCE_SUM, own), xm.all_reduce(xm.REDUCE_MAX, own)
    gathered = xm.all_gather(own, pin_layout=False)
    torch_xla.sync()
    assert torch.equal(total.cpu(), rows.sum(0))
    assert torch.equal(largest.cpu(), rows[-1])
    assert torch.equal(gathered.cpu(), rows.flatten())

    expected = train(copy.deepcopy(model), inputs, targets, torch.optim.SGD.step)
    share = (array.chunk(count)[rank].to(device) for array in (inputs, targets))
    weight = train(copy.deepcopy(model).to(device), *share, lambda o: xm.optimizer_step(o, barrier=True))
    torch.testing.assert_close(weight, expected)
    print(f"replica {rank} agrees", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch_xla.launch(replica, (torch.nn.Linear(5, 3), torch.randn(8, 5), torch.randn(8, 3)))
