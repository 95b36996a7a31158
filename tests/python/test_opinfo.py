"""The ATen converters against eager PyTorch. opinfo.py also runs as a program, on more samples."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

import ferrule.torch
import opinfo
from ferrule.torch import _operators as operators

aten = torch.ops.aten
r = torch.randn


def test_opinfo_samples():
    checker = opinfo.check(samples=6, dtypes=6, seed=1, share=0.12)
    assert not checker.failures
    assert checker.counts["matched"] > 1000 and checker.counts["raised"] > 20
    assert checker.counts["declined"] < checker.counts["matched"] / 20


def layers():
    x, padding = r(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    for kind in nn.LSTM, nn.GRU, nn.RNN:
        kind(8, 6, num_layers=2, bidirectional=True, batch_first=True)(x)
        kind(8, 6, bias=False).double()(x.double())
    nn.LSTM(8, 6, proj_size=3)(x)
    nn.RNN(8, 6, nonlinearity="relu")(x)
    for cell in nn.LSTMCell(8, 6), nn.GRUCell(8, 6), nn.RNNCell(8, 6), nn.RNNCell(8, 6, False, "relu"):
        cell(x[0])
    w = [r(24, 8) / 4, r(24), r(8, 8) / 4, r(8)]
    rest = [r(8), r(8), r(8), r(8), r(16, 8) / 4, r(16), r(8, 16) / 4, r(8)]
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    for mask, kind in (None, None), (padding, 1), (causal, 0), (causal.expand(2, 2, 5, 5).clone(), 2):
        aten._transformer_encoder_layer_fwd(x, 8, 2, *w, kind == 1, kind == 0, 1e-5, *rest, mask, kind)
        aten._native_multi_head_attention(x, x + 1, x * 2, 8, 2, *w, mask, kind != 0, kind == 1, kind)
    aten._weight_norm(r(4, 3, 2), r(4, 1, 1), 0)


def statistics():
    x, parameters = r(4, 3, 5), (r(3), r(3), r(3), torch.rand(3) + 1)
    aten._native_batch_norm_legit_functional(x, *parameters, True, 0.1, 1e-5)
    aten._native_batch_norm_legit_no_training(x, *parameters, 0.1, 1e-5)
    aten._native_batch_norm_legit_no_training(x.bfloat16(), *parameters, 0.1, 1e-5)
    aten._native_batch_norm_legit(x, *parameters[:2], True, 0.1, 1e-5)
    aten.native_layer_norm(x.half(), [5], r(5), r(5), 1e-5)


def functional_forms():
    x = r(3, 4)
    aten.copy(x.t(), torch.arange(3))
    aten.fill(x, 2)
    aten.zero(x)
    aten.view(x, torch.int32)
    aten.one_hot(torch.tensor([2, 0]), 4)
    for mode in range(3):
        aten._embedding_bag(x, torch.tensor([2, 0, 1, 1]), torch.tensor([0, 1, 1]), False, mode)
    aten.resize(x, [2, 5])
    aten.native_dropout(x, 0.5, False)
    aten._convolution(
        r(1, 2, 5, 5), r(3, 2, 3, 3), None, [1], [1], [1], False, [0], 1, False, False, True, True
    )


def extremes():
    x = torch.tensor(
        [0, -0.0, 1, -1, 1e-20, 0.5, -7.5, 88.5, -104, 1e30, -1e30, torch.inf, -torch.inf, torch.nan]
    )
    names = """
        abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor frac hardsigmoid
        isfinite log log10 log1p log2 log_sigmoid reciprocal relu round rsqrt sigmoid sign signbit sin sinh
        softplus sqrt tanh trunc nan_to_num argmax argmin argsort max
    """
    for name in names.split():
        getattr(aten, name)(x)
    names = "atan2 copysign div eq floor_divide fmax hypot logaddexp maximum pow xlogy"
    for name in names.split():
        getattr(aten, name)(x[:, None], x)
    aten.max_pool2d_with_indices(x.view(1, 2, 7), [2, 2], [1, 1], [1, 1])
    limits = torch.tensor([2**63 - 1, 1 - 2**63, 2**53 + 1, -7, 7])
    for name in ["add", "mul", "floor_divide", "remainder", "fmod", "lt", "bitwise_xor"]:
        getattr(aten, name)(limits[:, None], limits)
    q = r(1, 2, 3, 4)
    aten.scaled_dot_product_attention(q, q, q, torch.tensor([[True], [False], [True]]).expand(3, 3))


def layouts():
    for batch, groups in (1, 1), (1, 2), (2, 1):
        x = r(batch, 4, 3, 3, 3).contiguous(memory_format=torch.channels_last_3d)
        aten.conv3d(x, r(4, 4 // groups, 2, 2, 2), groups=groups)
        aten.avg_pool3d(x, [2, 2, 2])
    aten.einsum("ij,kl->ijkl", [r(3, 2).t(), r(4, 4).t()])


def rounded_scalars():
    x = r(64).half()
    aten.logical_and(x, torch.tensor(1e-8))
    aten.logit(x, 1e-6)
    aten.xlogy(x, 1.7)
    aten.index_add(x, 0, torch.arange(64), x, alpha=1.7)
    aten.pow_(torch.full((64,), -torch.inf), 0.5)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "make_calls", [layers, statistics, functional_forms, extremes, layouts, rounded_scalars]
)
def test_calls_that_opinfo_lacks(make_calls):
    torch.manual_seed(0)
    checker = opinfo.Checker()
    with torch.inference_mode(), opinfo.Recorder() as recorder:
        make_calls()
    for call in recorder.calls:
        checker.add(call)
    checker.flush()
    assert not checker.failures and not checker.declined
    assert checker.counts["matched"] >= 5 and not checker.counts["matched by a wider rule"]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x / 49).floor(),
        lambda x: (x * 10).log10().floor(),
        lambda x: x.div(49, rounding_mode="trunc"),
    ],
)
def test_rounding_down_sees_exact_quotients_and_logarithms(function):
    x = torch.cat([torch.arange(1.0, 200) * 49, 10 ** torch.arange(9.0)])
    compiled = ferrule.torch.compile(
        torch.export.export(Function(function), (x,)), require_full_compilation=True
    )
    assert torch.equal(compiled(x), function(x))


def test_core_aten_is_covered():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    core = [name for name in names if torch.Tag.core in operators.find_operator(name).tags]
    left = {name[6:] for name in core if not operators.has_converter(name)}
    assert len(core) > 150 and left == {"rand", "randn", "randperm", "nonzero", "atan2.out"}


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[2] / "docs/pytorch-operators.md").read_text()
    listed = re.search(r"## Operators\n.*?```text\n(.*?)```", page, re.DOTALL)[1].split()
    names = [name[6:] for name in operators.tables()["operators"] if name.startswith("aten::")]
    assert listed == sorted({name.partition(".")[0] for name in names})
