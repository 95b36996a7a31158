"""Files that libtorch's interpreter runs: TorchScript archives, and exported programs that fall back."""

import math

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import ferrule

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


def as_torch(tree):
    return tree_map_only(np.ndarray, torch.tensor, tree)


class Typed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x: Tensor, scale: float = 2.0):
        self.total += x * scale
        return self.total

    @torch.jit.export
    def fill(self, words: list[str], table: dict[int, tuple[float, Tensor | None]]):
        words.append("end")
        table[len(words)] = (0.5, None)
        return words, table, torch.jit.annotate(list[float], [])

    @torch.jit.export
    def check(self, x: Tensor):
        assert x.dim() == 2, "a matrix, please"
        return x.t()


def test_a_torchscript_file(tmp_path):
    torch.jit.script(Typed()).save(tmp_path / "model.pt")
    model, x = ferrule.load(tmp_path / "model.pt"), np.ones(2, np.float32)
    first, second = model(x), model(x, scale=3)
    assert (first.tolist(), second.tolist()) == ([2, 2], [5, 5])
    assert model.methods["fill"]([], {}) == (["end"], {1: (0.5, None)}, [])
    matrix = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(model.methods["check"](matrix), matrix.T)
    with pytest.raises(ValueError, match=r"a matrix, please\s+raised at .*test_torch_script_files.py:\d+"):
        model.methods["check"](x)


class Exported(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(2, 2, 3, padding=1)

    def forward(self, x, index):
        n = x.shape[0]
        y = self.convolution(x + 2.5).sum(-1, dtype=torch.float64)
        picked = y[:, index].clamp(min=0).to("cpu", torch.float32)
        sized = torch.arange(math.trunc(n / 2) + max(n % 3, 1) * 2 - n // 4, device="cpu")
        chosen = torch.cond(x.sum() > 0, lambda t: t.lgamma(), lambda t: t * 2, (picked + 1,))
        _, grown = torch.while_loop(
            lambda i, t: i < 3, lambda i, t: (i + 1, t + chosen), (torch.tensor(0), picked)
        )
        values, positions = torch.cat(grown.split(1, 1), 1).max(1)
        return values, positions, sized, torch.full((n, 2), 3).float().nonzero(), y.mean().item() * 2


@pytest.mark.parametrize(
    "options", [{"dry_run": True}, {"fallback_ops": ["aten::lgamma", "aten::add", "aten::index"]}]
)
def test_an_exported_program_that_falls_back(options, tmp_path):
    torch.manual_seed(0)
    module, index = Exported().eval().requires_grad_(False), torch.tensor([1, 0, 1])
    shapes = ({0: torch.export.Dim.AUTO}, None)
    program = torch.export.export(module, (torch.randn(5, 2, 4), index), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    model = ferrule.load(tmp_path / "model.pt2", **options)
    for x in (torch.rand(5, 2, 4), -torch.rand(9, 2, 4)):
        assert_close(as_torch(model(x.numpy(), index.numpy())), module(x, index), rtol=1e-5, atol=1e-5)
