"""ferrule.torch.compile on programs from torch.export."""

import io
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import ferrule
import ferrule.torch
from torch_support import Function, assert_ran_compiled, fallbacks, mlp, segments, through_export


class Nested(nn.Module):
    def forward(self, pair, mask, *, extra, power):
        return {"sum": pair[0] + pair[1] * extra["scale"], "rest": [pair[0] ** power, None, 7]}


@pytest.fixture(scope="module")
def nested():
    batch = Dim("batch", max=10)
    program = export(
        Nested(),
        ((torch.ones(3, 2), torch.ones(3, 2)), None),
        {"extra": {"scale": torch.ones(2)}, "power": 2},
        dynamic_shapes={
            "pair": ({0: batch}, {0: batch}),
            "mask": None,
            "extra": {"scale": {}},
            "power": None,
        },
    )
    return ferrule.torch.compile(program)


def nested_arguments(**changes):
    pair = torch.randn(5, 2), torch.randn(5, 2)
    return {"power": 2, "extra": {"scale": torch.randn(2)}, "mask": None, "pair": pair} | changes


def test_pytrees_and_keywords(nested):
    given = nested_arguments()
    expected = Nested()(**given)
    assert_close(nested(**given), expected)
    assert_close(nested(given.pop("pair"), given.pop("mask"), **given), expected)
    assert_ran_compiled([nested.report()])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pair": (torch.ones(11, 2), torch.ones(11, 2))}, r"got float32\[11,2\]; 0 <= s\d+ <= 10"),
        ({"pair": (torch.ones(4, 2), torch.ones(5, 2))}, r"pair\[1\]: .*s\d+ = 4 in pair\[0\]"),
        ({"pair": (torch.ones(4, 3), torch.ones(4, 2))}, r"expected float32\[s\d+,2\], got float32\[4,3\]"),
        ({"pair": (torch.ones(4, 2).double(), torch.ones(4, 2))}, r"expected float32.*got float64"),
        ({"pair": (torch.ones(4, 2), None)}, r"pair\[1\]: expected float32.*got None"),
        ({"extra": {"shift": torch.ones(2)}}, "scale"),
        ({"mask": torch.ones(2)}, "mask: expected None"),
        ({"power": 3}, "power: expected 2, got 3"),
        ({"other": 3}, "unexpected keyword argument 'other'"),
    ],
)
def test_arguments_must_fit_the_export(nested, changes, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        nested(**nested_arguments(**changes))


def test_autocast_is_left_to_pytorch():
    model, x = mlp(), torch.randn(3, 8)
    compiled, _ = through_export(model, x)
    strict, _ = through_export(model, x, require_full_compilation=True)
    with torch.no_grad(), torch.autocast("cpu"):
        with pytest.warns(RuntimeWarning, match="autocast is on"):
            assert_close(compiled(x), model(x))
        with pytest.raises(RuntimeError, match="require_full_compilation"):
            strict(x)


def test_other_objects_are_refused():
    with pytest.raises(TypeError, match="expected an ExportedProgram or a ScriptModule, got Sequential"):
        ferrule.torch.compile(mlp())


class Accumulates(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3), persistent=False)
        self.shift = torch.arange(3.0)

    def forward(self, x):
        self.total.add_(x.mul_(2))
        return self.total * self.shift + torch.tensor([1.0, 2.0, 3.0])


def test_a_functional_program_loaded_from_a_file_updates_its_state():
    archive = io.BytesIO()
    torch.export.save(export(Accumulates(), (torch.ones(3),)).run_decompositions(), archive)
    compiled = ferrule.torch.compile(torch.export.load(archive), require_full_compilation=True)
    reference = Accumulates()
    for _ in range(3):
        x, expected_x = torch.ones(3), torch.ones(3)
        assert_close((compiled(x), x), (reference(expected_x), expected_x))
    assert_ran_compiled([compiled.report()])


def test_blocks_that_only_change_modes_compile():
    def function(x):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            y = x @ x
        with torch.autocast("cpu"):
            return y.sin() @ x

    x = torch.randn(3, 3)
    compiled, reports = through_export(function, x)
    assert_close(compiled(x), function(x))
    # The last block may write to anything, so a view of the argument must stay one.
    assert fallbacks(reports()) == ["aten::detach", "higher_order::wrap_with_autocast"]


def test_unusual_tensors_given_to_a_compiled_segment_run_in_pytorch():
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(3, dtype=torch.complex64)
    compiled, _ = through_export(lambda x: x * 2, x)
    for unusual in (x.conj(), x.as_subclass(Tagged), x.to_sparse(), x.to("meta")):
        result = compiled(unusual)
        assert type(result) is type(unusual)
        assert_close(result, unusual * 2)


def test_a_segment_that_fails_to_compile_warns_once_and_runs_in_pytorch():
    def function(x):
        return x.as_strided((2, 2), (1, 2), 1) * 2

    compiled, reports = through_export(function, torch.randn(6))
    # The memory in front of this argument is not Ferrule's to read.
    x = torch.randn(8)[2:]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            assert_close(compiled(x), function(x))
    assert [warning.category for warning in caught] == [RuntimeWarning]
    assert "aten::as_strided" in str(caught[0].message) and caught[0].filename == __file__
    [segment] = segments(reports(), "compiled")
    assert segment.host_calls == 3 and "aten::as_strided" in segment.failures[0]


def test_a_saved_package_holds_decomposed_operators(tmp_path):
    model = nn.Sequential(mlp(), Function(lambda x: torch.kron(x, x)))
    x = torch.randn(3, 8)
    through_export(model, x)[0].save(tmp_path / "model.ferrule")
    loaded = ferrule.load(tmp_path / "model.ferrule")
    assert_close(torch.from_numpy(np.array(loaded(x.numpy()))), model(x))


def test_a_result_can_be_resized_within_the_program():
    def function(x):
        y = (x + 1).sin().relu_()
        y.resize_(6)
        y[4:] = 0
        return y * 2

    x = torch.randn(4)
    assert_close(through_export(function, x)[0](x), function(x))


def test_a_package_keeps_forced_operators_that_the_graph_does_not_show(tmp_path):
    model, x = Function(lambda x: torch.einsum("ij,kj->ik", x, x).sin()), torch.randn(3, 8)
    compiled, _ = through_export(model, x, fallback_ops=["aten::bmm", "aten::lgamma"])
    compiled.save(tmp_path / "model.ferrule")
    assert (
        ferrule.load(tmp_path / "model.ferrule").report().fallback_ops == compiled.report().fallback_ops == 1
    )


def test_searches_scans_and_spectra_load_without_libtorch(tmp_path):
    def function(x, edges):
        spectrum = torch.stft(x, 8, 3, 5, edges, return_complex=True).abs()
        rows, columns = torch.triu_indices(2, 3, 1)
        first, _, last = torch.tensor_split(x, [3, -3], 1)
        return (
            spectrum,
            torch.fft.irfft(torch.fft.rfft(x, 20, norm="ortho"), 15),
            torch.linalg.cross(first, last)[rows, columns],
            torch.take_along_dim(x, torch.bucketize(x, edges), 1),
            torch.searchsorted(x.cummax(1).values, x, right=True),
            *x.round().cummin(1),
            *x.median(1),
        )

    arguments = torch.randn(2, 16), torch.linspace(-1, 1, 5)
    torch.export.save(torch.export.export(Function(function), arguments), tmp_path / "model.pt2")
    model = ferrule.load(tmp_path / "model.pt2", require_full_compilation=True)
    results = model(*(argument.numpy() for argument in arguments))
    assert_close([torch.tensor(result) for result in results], list(function(*arguments)))


def test_a_parameter_that_is_replaced_in_the_program_counts():
    x = torch.randn(3, 8)
    program = torch.export.export(mlp(), (x,))
    compiled = ferrule.torch.compile(program)
    compiled(x)
    program.state_dict["0.weight"] = torch.nn.Parameter(torch.randn(16, 8))
    torch.testing.assert_close(compiled(x), program.module()(x))


def test_another_default_dtype_runs_in_pytorch():
    compiled, _ = through_export(lambda x: x / 3, torch.arange(4))
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.warns(RuntimeWarning, match="default dtype"):
            torch.testing.assert_close(compiled(torch.arange(4)), torch.arange(4) / 3)
    finally:
        torch.set_default_dtype(torch.float32)
