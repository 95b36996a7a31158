"""An exported program answers where its guards hold and refuses elsewhere, on every route."""

import collections
import dataclasses
import math

import pytest
import torch
from torch.utils import _pytree as pytree

import ferrule
import ferrule.torch

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::copyreg")

FREE = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
Pair = collections.namedtuple("Pair", "a b")
pytree._register_namedtuple(Pair, serialized_type_name="test_torch_guards.Pair")


@dataclasses.dataclass
class Record:
    size: torch.Tensor


torch.export.register_dataclass(Record, serialized_type_name="test_torch_guards.Record")


def branch(x, condition):
    return x.sum() + 100 if condition else x.sum()


def even(x):
    return branch(x, x.shape[0] % 2 == 0)


def routes(forward, args, kwargs, folder, strict=False):
    """The module, and its export with free sizes: as a .pt2 file, as two packages and in memory."""
    module = type("Module", (torch.nn.Module,), {"forward": forward})()
    shapes = torch.export.ShapesCollection()
    for leaf in pytree.tree_leaves((args, kwargs)):
        if isinstance(leaf, torch.Tensor):
            shapes[leaf] = FREE
    program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, folder / "model.pt2")
    ferrule.load(folder / "model.pt2").save(folder / "first.ferrule")
    compiled = ferrule.torch.compile(torch.export.load(folder / "model.pt2"))
    compiled.save(folder / "second.ferrule")

    def plain(value):
        return vars(value) if isinstance(value, Record) else value

    def from_file(name):
        model = ferrule.load(folder / name)
        return lambda *a, **k: model(*map(plain, a), **k)

    files = map(from_file, ["model.pt2", "first.ferrule", "second.ferrule"])
    return module, [*files, compiled, ferrule.torch.compile(program)]


def assert_guarded(module, models, arguments, same_branch, other_branch):
    for model in models:
        args, kwargs = arguments(torch.ones(same_branch))
        assert float(model(*args, **kwargs)) == float(module(*args, **kwargs))
        args, kwargs = arguments(torch.ones(other_branch))
        with pytest.raises(ValueError, match=r"expected float32.*, but s\d+ = "):
            model(*args, **kwargs)


PLACES = {
    "after fixed ones": (lambda self, n, m, x: even(x), lambda x: ((3, None, x), {})),
    "args": (lambda self, *xs: even(xs[1]), lambda x: ((torch.ones(2, 2), x), {})),
    "keyword": (lambda self, *, k, j: even(k), lambda x: ((), {"j": torch.ones(2, 2), "k": x})),
    "dict": (lambda self, d: even(d["b"][0]), lambda x: (({"c": torch.ones(2, 2), "b": [x]},), {})),
    "named tuple": (lambda self, pair: even(pair.b), lambda x: ((Pair(None, x),), {})),
    "dataclass": (lambda self, record: even(record.size), lambda x: ((Record(x),), {})),
}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_a_guard_finds_its_argument(place, strict, tmp_path):
    forward, arguments = PLACES[place]
    module, models = routes(forward, *arguments(torch.ones(8, 3)), tmp_path, strict)
    assert_guarded(module, models, arguments, (6, 5), (5, 4))


CONDITIONS = {
    "division": (lambda m, n: m / n > 1.5, (7, 4), (6, 4)),
    "ceil": (lambda m, n: math.ceil(m / 3) % 2 == 1, (7, 4), (6, 4)),
    "int": (lambda m, n: int(m * 0.5) > 3, (9, 4), (7, 4)),
    "round": (lambda m, n: round(m / 4) == 2, (10, 4), (11, 4)),
    "or": (lambda m, n: (m > 6) | (n > 6), (2, 7), (6, 6)),
    "root": (lambda m, n: torch.sym_sqrt(m * n) > 4, (3, 6), (4, 4)),
    "power": (lambda m, n: 2**n > m - 1, (16, 4), (17, 4)),
    "bits": (lambda m, n: (m & 3) ^ n == 3, (5, 2), (5, 3)),
    "max": (lambda m, n: torch.sym_max(m, n) % 4 == 0, (3, 4), (4, 5)),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_guard_computes_as_python_does(name, tmp_path):
    condition, same_branch, other_branch = CONDITIONS[name]
    module, models = routes(lambda self, x: branch(x, condition(*x.shape)), (torch.ones(8, 3),), {}, tmp_path)
    assert_guarded(module, models, lambda x: ((x,), {}), same_branch, other_branch)


@pytest.mark.parametrize("strict", [False, True])
def test_an_example_may_be_a_slice(strict, tmp_path):
    example = torch.ones(8, 9)[:, :3]
    module, models = routes(lambda self, x: even(x) + x.reshape(-1).sum(), (example,), {}, tmp_path, strict)
    assert_guarded(module, models, lambda x: ((x,), {}), (6, 5), (5, 4))


def test_a_file_with_a_guard_that_cannot_be_checked_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match=r"only where `L\['x'\]\.storage_offset\(\) > 2` holds"):
        routes(lambda self, x: branch(x, x.storage_offset() > 2), (torch.ones(9, 3)[2:],), {}, tmp_path)
