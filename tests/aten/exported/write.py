"""Writes the JSON files beside this one, each [model, weights' configuration, constants' configuration].

They are the inputs of exported_test.cpp, and the seeds of the fuzz target exported_graph.
"""

import io
import json
import re
import zipfile
from pathlib import Path

import torch
import torchao.quantization as ao
from torch import nn


class Control(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4, bias=False)
        self.second = nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.table = torch.arange(8.0).reshape(2, 4).t()[1:]

    def forward(self, x, pair, *, scale, mask):
        y = self.second(self.first(x)) * scale
        with torch.no_grad():
            left, right = y.split(2, dim=1)
        y = torch.cond(y.sum() > 0, lambda a: a.cos(), lambda a: a.clamp(max=float("inf")), (left,))
        _, z = torch.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a * 2), (torch.tensor(0), right * 1))
        return {"y": y.to(torch.float64), "rest": [z, pair[0].sum() + self.table]}


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x):
        self.count.add_(1)
        x.mul_(2)
        return x + self.count


def write(name, program):
    archive = io.BytesIO()
    torch.export.save(program, archive)
    with zipfile.ZipFile(archive) as files:
        ends = ("model.json", "weights_config.json", "constants_config.json")
        parts = [json.loads(files.read(n)) for end in ends for n in files.namelist() if n.endswith(end)]
    text = json.dumps(parts, separators=(",", ":"))
    text = re.sub(r'File \\"[^"]*/(site-packages/|(?=write\.py))', r'File \\"\1', text)
    Path(__file__).with_name(f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    batch = torch.export.Dim("batch", min=1, max=64)
    shapes = {"x": {0: batch}, "pair": ({0: 2 * batch + 1}, None), "scale": None, "mask": None}
    arguments = (torch.ones(3, 4), (torch.ones(7), "text"))
    write(
        "control",
        torch.export.export(Control(), arguments, {"scale": 2, "mask": None}, dynamic_shapes=shapes),
    )
    write("counter", torch.export.export(Counter(), (torch.ones(2),)).run_decompositions({}))
    quantised = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4, bias=False))
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(2))
    ao.quantize_(quantised, config, lambda module, _: module is not quantised)
    write("quantised", torch.export.export(quantised, (torch.tensor([1]),)).run_decompositions())
