"""Buffers that an export writes, and the one copy of its weights."""

import concurrent.futures
import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ferrule


class Decoder(nn.Module):
    def __init__(self, length=300, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(640, 128)
        self.mix = nn.Linear(128, 256)
        self.register_buffer("keys", torch.zeros(1, 2, length, 32))
        self.register_buffer("values", torch.zeros(1, 2, length, 32))
        self.register_buffer("count", torch.tensor(2))
        self.to(dtype).requires_grad_(False)

    def forward(self, tokens, last):
        query, key, value = (
            self.mix(self.embedding(tokens)).view(1, -1, 8, 32).transpose(1, 2).split([4, 2, 2], 1)
        )
        count = self.count.to(torch.int64)
        at = torch.arange(tokens.shape[0]) + count
        count.add_(tokens.shape[0])
        self.keys.index_copy_(2, at, key)
        self.values[:, :, at] = value
        mask = torch.arange(self.keys.shape[2]) <= at[:, None]
        mixed = F.scaled_dot_product_attention(query, self.keys, self.values, mask, enable_gqa=True)
        logits = F.linear(mixed.transpose(1, 2).flatten(2), self.embedding.weight)
        # This check depends on what has been written.
        return logits.float(), self.embedding(last + (logits.sum() * 0).long()) if self.checks_late else last

    checks_late = False


def load(module, path, decomposes=False):
    sizes = [{0: torch.export.Dim("tokens", max=200)}, None]
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    program = torch.export.export(module, (torch.arange(3), torch.tensor(0)), dynamic_shapes=sizes)
    module.load_state_dict(before, strict=False)
    torch.export.save(program.run_decompositions({}) if decomposes else program, path)
    model = ferrule.load(path, require_full_compilation=True)
    assert not model.needs_libtorch
    return model


def step(model, module, count, tolerance=1e-4):
    tokens = torch.randint(640, (count,), generator=torch.Generator().manual_seed(count))
    expected = module(tokens, torch.tensor(0))[0]
    np.testing.assert_allclose(
        model(tokens.numpy(), np.array(0))[0], expected, atol=tolerance * expected.abs().max().item()
    )


@pytest.mark.parametrize("decomposes", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_cache_follows_eager(tmp_path, dtype, decomposes):
    module = Decoder(dtype=dtype)
    model = load(module, tmp_path / "model.pt2", decomposes)
    for count in (100, 1, 1, 17, 1, 130, 2, 1):
        step(model, module, count, 1e-4 if dtype == torch.float32 else 2e-2)
    assert model.report().segments[0].variants <= 3


@pytest.mark.parametrize("checks_late", [False, True])
def test_a_call_that_fails_leaves_the_state(tmp_path, checks_late):
    module = Decoder()
    module.checks_late = checks_late
    model = load(module, tmp_path / "model.pt2")
    for count in (150, 3, 1):
        step(model, module, count)
        model.save(tmp_path / "before.ferrule")
        wrong = [(np.array([1, 640]), 0), (np.arange(200), 0), *[(np.arange(count), 999)] * checks_late]
        for tokens, last in wrong:
            with pytest.raises(ValueError, match="out of range"):
                model(tokens, np.array(last))
        model.save(tmp_path / "after.ferrule")
        assert (tmp_path / "before.ferrule").read_bytes() == (tmp_path / "after.ferrule").read_bytes()


class Cube(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.register_buffer("calls", torch.zeros(4))
        self.finish = finish

    def forward(self, x):
        return self.calls.add_(1) + 0, self.finish(x[:, None, None] * x[:, None] * x)


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda cube: cube, "out of memory"),
        (lambda cube: cube.cumsum(0).sum((0, 1)), "out of memory"),
        (lambda cube: cube.flatten().sort().values[:4], "cannot sort"),
    ],
    ids=["result", "temporary", "compiler"],
)
def test_a_call_that_cannot_start_leaves_the_state(tmp_path, finish, message):
    program = torch.export.export(Cube(finish), (torch.ones(5),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.export.save(program, tmp_path / "model.pt2")
    model = ferrule.load(tmp_path / "model.pt2", require_full_compilation=True)
    assert model(np.ones(5, np.float32))[0][0] == 1
    with pytest.raises(RuntimeError, match=message):
        model(np.ones(100_000, np.float32))
    assert model(np.ones(5, np.float32))[0][0] == 2


def test_forks_share_the_code_and_not_the_state(tmp_path):
    module = Decoder()
    model = load(module, tmp_path / "model.pt2")
    for count in (20, 1):
        step(model, module, count)

    fresh = Decoder()

    def go_on(count):
        fork, twin = model.fork(), copy.deepcopy(module)
        for _ in range(10):
            step(fork, twin, count)
        fork.reset_state()
        step(fork, copy.deepcopy(fresh), count)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(go_on, range(1, 9)))
    step(model, module, 5)
    assert model.report().segments[0].variants == 2


def test_a_package_has_the_weights_as_they_were_and_the_state_as_it_is(tmp_path):
    module = Decoder()
    model = load(module, tmp_path / "model.pt2")
    model.save(tmp_path / "fresh.ferrule")
    step(model, module, 9)
    model.save(tmp_path / "used.ferrule")
    step(ferrule.load(tmp_path / "used.ferrule"), module, 4)
    model.reset_state()
    model.save(tmp_path / "reset.ferrule")
    assert (tmp_path / "fresh.ferrule").read_bytes() == (tmp_path / "reset.ferrule").read_bytes()


def test_state_inside_libtorch_cannot_be_reset(tmp_path):
    torch.jit.script(nn.BatchNorm1d(3)).save(tmp_path / "model.pt")
    model = ferrule.load(tmp_path / "model.pt")
    for action in (model.reset_state, model.fork):
        with pytest.raises(NotImplementedError, match="load it again"):
            action()


class Shared(nn.Module):
    """Which use of a weight comes first decides how it is stored."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(576, 130))
        self.wide = nn.Conv2d(64, 128, 3, 2)
        self.point = nn.Conv2d(128, 64, 1)

    def forward(self, x, image):
        other = self.weight.sum(0) if x.shape[0] == 1 else F.linear(x, self.weight)
        return other, self.point(self.wide(image).relu())


def test_rearranged_weights_serve_any_use(tmp_path):
    module = Shared().requires_grad_(False)
    torch.jit.script(module).save(tmp_path / "model.pt")
    ferrule.load(tmp_path / "model.pt").save(tmp_path / "model.ferrule")
    for counts in ([5, 1, 70], [1, 5, 70]):
        model = ferrule.load(tmp_path / "model.ferrule", min_block_size=1)
        for count in counts:
            given = torch.randn(count, 130), torch.randn(1, 64, 8 + count % 9, 11)
            for found, expected in zip(model(*(x.numpy() for x in given)), module(*given), strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-3)


MEASURE = """
import re, sys
import numpy as np
import ferrule

def resident():
    return int(re.findall(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[0]) >> 10

before = resident()
model = ferrule.load(sys.argv[1])
forks = [model.fork() for _ in range(3)]
for count in (5, 1, 1):
    for each in forks:
        each(np.arange(count), np.array(0))
print(resident() - before)
"""


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_memory_is_one_copy_of_the_weights_and_the_used_part_of_each_cache(tmp_path, dtype, monkeypatch):
    module = Decoder(200_000, dtype)
    module.embedding = nn.Embedding((96 << 20) // 128 // dtype.itemsize, 128, dtype=dtype).requires_grad_(
        False
    )
    load(module, tmp_path / "model.pt2")
    monkeypatch.delenv("FERRULE_VERIFY")
    assert int(subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path / "model.pt2"])) < 96 + 60
