"""State that an export writes through views."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import ferrule


def stacked(a, x, at, start):
    for layer in range(2):
        a[layer].index_copy_(1, at, x + layer)


def batch_slice(a, x, at, start):
    a[1, :1, at] = x[:1]


def slices(a, x, at, start):
    a[0][:, start : start + x.shape[1]] = x


def added(a, x, at, start):
    a[:, :, : x.shape[1]] += x
    a[1, :, start : start + x.shape[1]] *= x
    a[0, :, 1:3][..., 2:] -= 1


def narrowed(a, x, at, start):
    a.narrow(2, start, x.shape[1]).add_(x)
    a.narrow(0, -1, 1).narrow(3, 2, 4).index_add_(2, at, x[None, ..., :4])


def narrowed_by_data(a, x, at, start):
    first = at[0].item()
    torch._check(first >= 0)
    torch._check(first + x.shape[1] <= a.shape[2])
    a[1].narrow(1, first, x.shape[1]).copy_(x)


def selected_by_data(a, x, at, start):
    slot = (at[0] % 2).item()
    torch._check(slot >= 0)
    torch._check(slot < 2)
    a.select(0, slot).index_copy_(1, at, x)


def unbound(a, x, at, start):
    keys, values = a.unbind()
    keys[:, at] = x
    values[:, at] = keys[:, at] * 2


def split(a, x, at, start):
    first, second, third = a.split([4, 10, 18], -1)
    third[:, :, at] = x[..., :18]
    first[:, :, at] = second[:, :, at][..., :4] + 1
    a.chunk(2, 1)[1].index_fill_(2, at[:1], 7)


def turned(a, x, at, start):
    a.transpose(1, 2)[:, at] = x.transpose(0, 1)
    a.permute(2, 3, 0, 1)[at, :, 1] += x.permute(1, 2, 0)
    a[0].movedim(1, -1)[..., 3] = 5


def flattened(a, x, at, start):
    a.view(-1, a.shape[-1]).index_copy_(0, at, x[0])


def scattered(a, x, at, start):
    a[1].scatter_(1, at[:, None].expand(x.shape), x)


WRITES = [
    stacked,
    batch_slice,
    slices,
    added,
    narrowed,
    narrowed_by_data,
    selected_by_data,
    unbound,
    split,
    turned,
    flattened,
    scattered,
]


class Cache(nn.Module):
    def __init__(self, write, length):
        super().__init__()
        self.write = write
        self.register_buffer("a", torch.zeros(2, 2, length, 32))

    def forward(self, x, at, start):
        self.write(self.a, x, at, start)
        return self.a[:, :, :40] * 1


def arguments(count, start):
    x = torch.randn(2, count, 32, generator=torch.Generator().manual_seed(start))
    return x, torch.arange(start, start + count), start


def save(module, path, decomposes=False):
    auto = torch.export.Dim.AUTO
    sizes = [{1: auto}, {0: auto}, auto]
    program = torch.export.export(copy.deepcopy(module), arguments(3, 5), dynamic_shapes=sizes)
    torch.export.save(program.run_decompositions({}) if decomposes else program, path)
    return path


@pytest.mark.parametrize("write", WRITES)
def test_writes_follow_eager(tmp_path, write):
    module = Cache(write, 40)
    models = [ferrule.load(save(module, tmp_path / "model.pt2"), require_full_compilation=True)]
    # Decomposing makes a slice of `narrow`, whose length then depends on data.
    if write is not narrowed_by_data:
        models.append(ferrule.load(save(module, tmp_path / "pure.pt2", True), require_full_compilation=True))
    models.append(ferrule.load(tmp_path / "model.pt2", min_block_size=1000))
    for count, start in [(4, 2), (7, 6), (2, 13), (5, 34), (3, 3)]:
        x, at, _ = arguments(count, start)
        expected = module(x, at, start)
        for model in models:
            np.testing.assert_array_equal(model(x.numpy(), at.numpy(), start), expected)
    (segment,) = models[0].report().segments
    assert not models[0].needs_libtorch and segment.variants <= 2


@pytest.mark.parametrize("write", [stacked, narrowed_by_data, unbound, turned, flattened])
def test_a_write_that_is_refused_leaves_the_state(tmp_path, write):
    module = Cache(write, 40)
    model = ferrule.load(save(module, tmp_path / "model.pt2"), require_full_compilation=True)
    for count in (3, 4):
        x, at, start = arguments(count, 2)
        with pytest.raises(ValueError):
            model(x.numpy() + 1, np.array([200, *range(20, 19 + count)]), start)
        np.testing.assert_array_equal(model(x.numpy(), at.numpy(), start), module(x, at, start))


MEASURE = """
import re, sys
import numpy as np
import ferrule

def peak():
    return int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) >> 10

for path in sys.argv[1:]:
    model = ferrule.load(path)
    open("/proc/self/clear_refs", "w").write("5")
    before = peak()
    for count, start in [(4, 2), (7, 6), (2, 13)]:
        model(np.ones((2, count, 32), np.float32), np.arange(start, start + count), start)
    print(peak() - before)
"""


@pytest.mark.parametrize("decomposes", [False, True])
def test_a_step_touches_only_what_it_writes(tmp_path, monkeypatch, decomposes):
    writes = [write for write in WRITES if not decomposes or write is not narrowed_by_data]
    paths = []
    for write in writes:
        source = save(Cache(write, 1 << 16), tmp_path / "model.pt2", decomposes)
        paths.append(tmp_path / f"{write.__name__}.ferrule")
        ferrule.load(source).save(paths[-1])
    monkeypatch.delenv("FERRULE_VERIFY")
    # The first brings the compiler into memory.
    growths = subprocess.check_output([sys.executable, "-c", MEASURE, paths[0], *paths]).split()[1:]
    assert {
        write.__name__: int(growth) for write, growth in zip(writes, growths, strict=True) if int(growth) > 10
    } == {}
