"""PyTorch's files and packages, loaded by the `ferrule` command, which starts without libtorch."""

import random
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import ferrule as library
from command import answer, ferrule
from torch_support import Function

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::copyreg")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def export(module, *args, decompose=False, **options):
    program = torch.export.export(module, args, **options)
    torch.export.save(program.run_decompositions({}) if decompose else program, "model.pt2")


def run(path, *tensors, words=(), **options):
    np.savez("in.npz", *(tensor.numpy() for tensor in tensors))
    ferrule("run", path, "in.npz", *words, "-o", "out.npz", **options)
    with np.load("out.npz") as out:
        return {name: torch.from_numpy(array) for name, array in out.items()}


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(4, 4)
        self.second = torch.nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("turned", torch.randn(4, 4).t())
        self.register_buffer("sparse", torch.randn(9)[1::2])

    def forward(self, x, mask=None, *, scale=2):
        y = self.second(self.first(x).relu()) @ self.turned + self.sparse
        return {"y": y * scale, "rest": (y.t(), x, None, 3), "bias": self.first.bias}


def export_tied():
    module = Tied()
    shapes = {"x": {0: Dim("b", max=64)}, "mask": None, "scale": None}
    export(module, torch.randn(3, 4), None, kwargs={"scale": 2}, dynamic_shapes=shapes)
    return module


def test_exported_program_and_its_package_need_no_libtorch():
    module = export_tied()
    assert not answer("compile", "model.pt2", "-o", "model.ferrule", without_libtorch=True)["needs_libtorch"]
    for path, batch in [("model.pt2", 1), ("model.pt2", 5), ("model.ferrule", 64), ("model.ferrule", 0)]:
        x = torch.randn(batch, 4)
        y, (turned, *_), bias = module(x).values()
        expected = {"y": y, "rest.0": turned, "rest.1": x, "rest.3": torch.tensor(3), "bias": bias}
        torch.testing.assert_close(run(path, x, without_libtorch=True), expected)

    x = torch.ones(2, 4)
    assert "got float32[65,4]; 0 <= s" in ferrule("bench", "model.ferrule", "float32[65,4]", status=4)
    assert "mask: expected None, got float32[2,4]" in ferrule(
        "bench", "model.pt2", "float32[2,4]", "float32[2,4]", status=4
    )
    assert "scale: expected 2, got 3" in ferrule("bench", "model.pt2", "scale=3", status=4)
    assert (
        '"y": float32[9,4]' in answer("inspect", "model.pt2", "float32[9,4]", without_libtorch=True)["result"]
    )
    assert "tensor<9x4xf32>" in ferrule("inspect", "model.ferrule", "float32[9,4]", "--stablehlo")


def test_derived_sizes_and_guards():
    class Halves(torch.nn.Module):
        def forward(self, x, y, z):
            return x[1::2] + y, z.reshape(-1, 3)

    n = Dim("n", min=3, max=9)
    shapes = ({0: 2 * n + 1}, {0: n}, {0: Dim.AUTO})
    export(Halves(), torch.ones(9), torch.ones(4), torch.ones(12), dynamic_shapes=shapes)
    inputs = torch.randn(7), torch.randn(3), torch.randn(6)
    torch.testing.assert_close(tuple(run("model.pt2", *inputs).values()), Halves()(*inputs))
    for sizes, path in [((8, 3, 6), "x"), ((5, 2, 6), "y"), ((7, 3, 7), "z")]:
        assert f"{path}: expected" in ferrule(
            "bench", "model.pt2", *(f"float32[{n}]" for n in sizes), status=4
        )


@pytest.mark.parametrize("path", ["model.pt2", "model.pt", "model.ferrule"])
@pytest.mark.parametrize("fallback_ops", [[], ["aten::linear"]])
def test_a_loaded_model_does_not_depend_on_its_file(path, fallback_ops):
    module, x = torch.nn.Linear(128, 128), torch.randn(3, 128)
    export(module, x, dynamic_shapes=[{0: Dim("b")}])
    torch.jit.script(module).save("model.pt")
    library.load("model.pt2").save("model.ferrule")
    model = library.load(path, fallback_ops=fallback_ops)
    assert str(Path(path).resolve()) not in Path("/proc/self/maps").read_text()
    for rows, contents in (3, bytes(Path(path).stat().st_size)), (2, b""):
        Path(path).write_bytes(contents)
        torch.testing.assert_close(torch.tensor(model(x[:rows].numpy())), module(x[:rows]))


def test_effects_keep_their_place_without_tokens():
    export(Function(lambda x: torch.linalg.inv(x * 2)), torch.eye(3))
    torch.export.save(torch.export.load("model.pt2").run_decompositions(), "model.pt2")
    assert b"with_effects" in Path("model.pt2").read_bytes()
    library.load("model.pt2").save("model.ferrule")
    for model in map(library.load, ["model.pt2", "model.ferrule"]):
        np.testing.assert_array_equal(model(np.eye(3, dtype="f4")), np.eye(3) / 2)
        with pytest.raises(ValueError, match="singular"):
            model(np.zeros((3, 3), "f4"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "fallback_ops", [[], ["aten::linear", "aten::einsum", "aten::layer_norm", "aten::mse_loss"]]
)
def test_autocast_blocks_round_as_eager_does(dtype, fallback_ops):
    def function(x, w):
        with torch.autocast("cpu", dtype):
            y = F.linear(x, w, w[0])
            with torch.autocast("cpu", enabled=False):
                exact = x @ w
            results = y, F.linear(y, w), torch.einsum("ij,jk", y, w), F.layer_norm(y, [4], w[1], w[2])
            wide = F.mse_loss(y, y * 2), torch.cat([y, x]), y + x, exact
        return *(result.float() for result in results), *wide

    arguments = torch.randn(3, 4), torch.randn(4, 4)
    export(Function(function), *arguments)
    results = library.load("model.pt2", fallback_ops=fallback_ops)(*(a.numpy() for a in arguments))
    torch.testing.assert_close(tuple(map(torch.tensor, results)), function(*arguments))


def test_a_program_from_a_gpu_runs_on_the_processor():
    def function(x, bias):
        y = (x + torch.arange(8, device=x.device)).to(x.device, torch.float32)
        if torch.compiler.is_exporting():
            return torch.ops.aten._scaled_dot_product_efficient_attention(y, x, x, bias, False, scale=0.5)[0]
        return F.scaled_dot_product_attention(y, x, x, bias, scale=0.5)

    arguments = torch.randn(1, 2, 8, 8), torch.randn(1, 2, 8, 8)
    export(Function(function), *arguments)
    with zipfile.ZipFile("model.pt2") as old, zipfile.ZipFile("cuda.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"cpu", "index": null', b'"cuda", "index": 0'))
    assert b'"cuda"' in Path("cuda.pt2").read_bytes()
    for options in {"require_full_compilation": True}, {"fallback_ops": ["aten::arange"]}:
        result = library.load("cuda.pt2", **options)(*(a.numpy() for a in arguments))
        torch.testing.assert_close(torch.tensor(result), function(*arguments))


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("cache", torch.zeros(2, 3))

    def forward(self, x):
        self.total.add_(x)
        self.cache[1] = self.cache[1] * 2 + x
        x.mul_(2)
        return self.total, self.cache.sum(0) + x


@pytest.mark.parametrize("decompose", [False, True])
def test_buffers_and_arguments_are_written_back(decompose):
    export(Stateful(), torch.ones(3), decompose=decompose)
    assert not answer("inspect", "model.pt2", "--require-full-compilation")["needs_libtorch"]
    model, reference = library.load("model.pt2"), Stateful()
    results = []
    for step in range(4):
        if step == 2:
            model.save("model.ferrule")
            model = library.load("model.ferrule")
        x = torch.randn(3)
        argument = x.numpy().copy()
        results.append((model(argument), [tensor.clone() for tensor in reference(x)]))
        np.testing.assert_array_equal(argument, x)
    for found, expected in results:
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_written_argument_may_not_overlap_another():
    class Scale(torch.nn.Module):
        def forward(self, x, y):
            return x.mul_(2) + y

    torch.export.save(torch.export.export(Scale(), (torch.ones(2), torch.ones(2))), "scale.pt2")
    model, memory = library.load("scale.pt2"), np.ones(4, np.float32)
    assert model(memory[:2], memory[2:]).tolist() == [3, 3]
    with pytest.raises(ValueError, match="writes to its input 0, which shares memory with input 1"):
        model(memory[:2], memory[1:3])
    assert memory.tolist() == [2, 2, 1, 1]


def test_fallbacks_are_declared_and_stored():
    module = export_tied()
    x = torch.randn(2, 4)
    assert answer("compile", "model.pt2", "--fallback-ops", "aten::relu", "-o", "model.ferrule")[
        "needs_libtorch"
    ]
    assert struct.unpack_from("<I", Path("model.ferrule").read_bytes(), 12) == (1,)
    assert "aten::relu" in ferrule("inspect", "model.ferrule", without_libtorch=True)
    torch.testing.assert_close(run("model.ferrule", x)["y"], module(x)["y"])
    ferrule("bench", "model.ferrule", status=5, without_libtorch=True)
    assert "aten::relu" in ferrule("inspect", "model.ferrule", "--require-full-compilation", status=3)
    assert "aten::relu" in ferrule("inspect", "model.pt2", "--fallback-ops", "aten::rleu", status=3)


class Scripted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 2)

    def forward(self, x: torch.Tensor, scale: float = 2.0) -> dict[str, tuple[torch.Tensor, list[str]]]:
        names: list[str] = []
        return {"y": (self.linear(x) * scale, names)}


class Described(Scripted):
    @torch.jit.export
    def describe(self, names: list[str], sizes: dict[int, float], label: str | None = None):
        return len(names), names, sizes, label


def test_torchscript_methods_and_values():
    module, x = Described(), torch.randn(3, 4)
    torch.jit.script(module).save("model.pt")
    ferrule("compile", "model.pt", "-o", "model.ferrule")
    torch.testing.assert_close(run("model.pt", x, words=[3])["y.0"], module(x, 3.0)["y"][0])
    assert answer("run", "model.ferrule", "-m", "describe", "[]", '{"1": 2}')["result"] == [
        0,
        [],
        {"1": 2.0},
        None,
    ]
    ferrule("run", "model.pt", "-m", "describe", "[]", "{}", "größe 😀", "-o", "out.npz")
    assert np.load("out.npz")["output.3"] == "größe 😀"


def test_a_compiled_torchscript_package_needs_no_libtorch():
    module, x = Scripted(), torch.randn(3, 4)
    torch.jit.script(module).save("model.pt")
    ferrule("inspect", "model.pt", status=5, without_libtorch=True)
    ferrule("compile", "model.pt", "-o", "model.ferrule")
    torch.testing.assert_close(run("model.ferrule", x, without_libtorch=True), {"y.0": module(x)["y"][0]})


class Restored(torch.nn.Module):
    def forward(self, x):
        return x + 1

    @torch.jit.export
    def __getstate__(self) -> bool:
        return self.training

    @torch.jit.export
    def __setstate__(self, state: bool):
        self.training = state


def test_no_code_runs_while_loading_unless_trusted():
    torch.jit.script(Restored()).save("model.pt")
    assert "PERMISSION_DENIED" in ferrule("inspect", "model.pt", status=3)
    assert answer("run", "model.pt", "[1]", "--trusted")["result"]["data"] == [2]
    torch.save(Scripted().state_dict(), "checkpoint.pt")
    assert "pickle" in ferrule("inspect", "checkpoint.pt", "--trusted", status=3)


@pytest.mark.parametrize("path", ["model.pt2", "model.pt"])
def test_damaged_archives_are_refused(path):
    export(Scripted().linear, torch.ones(1, 4)) if path == "model.pt2" else torch.jit.script(Scripted()).save(
        path
    )
    whole = Path(path).read_bytes()
    generator = random.Random(0)

    def refusal(contents):
        Path("damaged").write_bytes(contents)
        return ferrule("inspect", "damaged", status=3, without_libtorch=True)

    for size in [2, len(whole) - 1, *generator.sample(range(4, len(whole)), 10)]:
        assert "truncated" in refusal(whole[:size])
    for entry in zipfile.ZipFile(path).infolist():
        start = entry.header_offset + 30 + sum(struct.unpack_from("<HH", whole, entry.header_offset + 26))
        flipped = bytearray(whole)
        flipped[start + entry.compress_size // 2] ^= 1 << generator.randrange(8)
        assert f"damaged: the entry {entry.filename}" in refusal(flipped)
    assert "limit of 100 bytes" in ferrule("inspect", path, "--max-bytes", 100, status=3)


def test_archives_may_be_zipped_again_but_not_be_newer():
    module, x = export_tied(), torch.randn(2, 4)

    def zip_again(version):
        with zipfile.ZipFile("model.pt2") as old, zipfile.ZipFile("again", "w", zipfile.ZIP_DEFLATED) as new:
            new.comment = b"PK\5\6 is how the last record begins"
            for name in old.namelist():
                new.writestr(name, version if name.endswith("archive_version") else old.read(name))

    zip_again("0")
    torch.testing.assert_close(run("again", x)["y"], module(x)["y"])
    zip_again("1")
    assert "newer" in ferrule("inspect", "again", status=3)


def test_a_package_is_laid_out_as_documented_and_reproducible():
    export_tied()
    ferrule("compile", "model.pt2", "-o", "first")
    ferrule("compile", "first", "-o", "second")
    whole = Path("first").read_bytes()
    assert whole == Path("second").read_bytes()
    magic, version, flags, size, end, *sums = struct.unpack_from("<8sIIQQII20xI", whole)
    assert (magic, version, flags, size, end % 64) == (b"\x89FERRULE", 2, 0, len(whole), 0)
    assert sums == [zlib.crc32(part) for part in (whole[64 : 64 + end], whole[64 + end :], whole[:60])]
    assert sorted(path.name for path in Path().iterdir()) == ["first", "model.pt2", "second"]
