"""The `ferrule` command: its inputs, outputs and exit statuses."""

import json
import struct
import subprocess
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest

from command import answer, ferrule

MLIR = {"b": "i1", "i": "i{}", "u": "ui{}", "f": "f{}"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_identity(arrays):
    """A StableHLO program that returns such arrays."""

    def type_of(array):
        bits = array.itemsize * 8
        if array.dtype == ml_dtypes.bfloat16:
            element = "bf16"
        else:
            element = MLIR.get(array.dtype.kind, f"complex<f{bits // 2}>").format(bits)
        return f"tensor<{''.join(f'{n}x' for n in array.shape)}{element}>"

    types = [type_of(array) for array in arrays]
    names = [f"%arg{i}" for i in range(len(types))]
    parameters = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
    results = ", ".join(types)
    Path("identity").write_text(
        f"func.func @main({parameters}) -> ({results}) {{ return {', '.join(names)} : {results} }}"
    )


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    def total(inputs, scale):
        return {"sum": sum(inputs["ids"]).sum(1) * scale, "rest": (inputs["mask"], inputs["ids"][0][:, 0])}

    ids = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 16"), np.int32)
    exported = jax.export.export(jax.jit(total), platforms=["cpu"])(
        {"ids": [ids] * 3, "mask": None}, np.float32(1)
    )
    path = tmp_path_factory.mktemp("models") / "nested"
    path.write_bytes(exported.serialize())
    return path


def arrays_of_every_kind():
    cube = np.arange(24).reshape(2, 3, 4)
    dtypes = ["?", "i1", "u1", "<i2", ">i2", ">u4", "<u8", ">i8", "<f2", ">f2", ">f4", "<f8", ">f8"]
    return [
        *(cube.astype(dtype) for dtype in dtypes),
        (cube + 1j).astype(">c8"),
        np.asfortranarray((cube - 2j).astype("<c16")),
        np.asfortranarray(cube.astype(">f4")),
        np.asfortranarray(cube[:, :1].astype("i2")),
        np.array(2.5, "f4"),
        np.zeros((0, 3), "f4"),
        np.zeros((3, 0), ">i8", order="F"),
    ]


@pytest.mark.parametrize("form", [(1, 0), (2, 0), (3, 0), np.savez, np.savez_compressed])
def test_reads_what_numpy_writes(form):
    arrays = arrays_of_every_kind()
    write_identity(arrays)
    if callable(form):
        form("all.npz", *arrays)
        files = ["all.npz"]
    else:
        files = [f"{i}.npy" for i in range(len(arrays))]
        for name, array in zip(files, arrays, strict=True):
            with open(name, "wb") as file:
                np.lib.format.write_array(file, array, version=form)
    ferrule("run", "identity", *files, "-o", "out.npz")
    with np.load("out.npz") as out:
        assert out.files == [f"output.{i}" for i in range(len(arrays))]
        for name, array in zip(out.files, arrays, strict=True):
            np.testing.assert_array_equal(out[name], array.astype(array.dtype.newbyteorder("=")), strict=True)


def test_bfloat16_is_read_by_signature_and_written_wide():
    array = np.array([1.5, -3e20], ml_dtypes.bfloat16)
    write_identity([array])
    np.save("x.npy", array)
    ferrule("run", "identity", "x.npy", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), array.astype("f4"), strict=True)


def test_refuses_bad_arrays():
    array = np.arange(1000, dtype="f4")
    write_identity([array])
    np.save("objects.npy", np.array([{}]))
    np.save("strings.npy", np.array(["a"]))
    np.save("records.npy", np.zeros(1, "i4,f4"))
    np.save("x.npy", array)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("empty.npy").touch()
    np.savez_compressed("x.npz", array)
    flipped = bytearray(Path("x.npz").read_bytes())
    flipped[500] ^= 4
    Path("flipped.npz").write_bytes(flipped)
    np.savez_compressed("large.npz", np.zeros(10**6))
    causes = {
        "objects.npy": "pickled",
        "strings.npy": "'<U1'",
        "records.npy": "records",
        "short.npy": "truncated",
        "empty.npy": "empty",
        "flipped.npz": "damaged",
        "large.npz": "limit of 100000 bytes",
        "absent.npy": "No such file",
    }
    for name, cause in causes.items():
        message = ferrule("run", "identity", name, "--max-bytes", 100000, status=4)
        assert name in message and cause in message


def test_nested_arguments_by_position_name_and_json(nested):
    ids = [np.full((2, 16), i, np.int32) for i in (1, 2, 3)]
    for i, array in enumerate(ids):
        np.save(f"{i}.npy", array)
    np.savez("all.npz", **{f"inputs.ids.{i}": array for i, array in enumerate(ids)}, scale=np.float32(0.5))
    np.savez("dict.npz", **{f"ids.{i}": array for i, array in enumerate(ids)})
    described = {"dtype": "int32", "shape": [2, 16], "data": [3] * 32}
    text = json.dumps({"mask": None, "ids": ["0.npy", ids[1].tolist(), described]})
    Path("inputs.json").write_text("\ufeff" + text + "\r\n")
    expected = {
        "rest": [None, {"dtype": "int32", "shape": [2], "data": [1, 1]}],
        "sum": {"dtype": "float32", "shape": [2], "data": [48, 48]},
    }
    for words in (
        ["0.npy", "1.npy", "2.npy", "0.5"],
        ["all.npz"],
        ["dict.npz", "scale=0.5"],
        ["inputs.json", "0.5"],
        ["scale=0.5", "-"],
        ["scale=0.5", 'inputs.ids=["0.npy","1.npy","2.npy"]'],
    ):
        assert answer("run", nested, *words, stdin=text) == {"result": expected}
    assert ferrule("run", nested, "dict.npz", "-2", "-o", "out.npz").endswith(
        "sum: float32[2] -192.0 -192.0\n"
    )
    assert np.load("out.npz").files == ["rest.1", "sum"]


def test_a_json_array_is_one_input():
    write_identity([np.zeros(3, "f4"), np.zeros(0, "i4")])
    result = answer("run", "identity", '[0.1,-2,"NaN"]', "[]")["result"]
    assert [tensor["data"] for tensor in result] == [[0.1, -2, "NaN"], []]
    assert "[1]: expected a number, got an array" in ferrule("run", "identity", "[1,[2],3]", "[]", status=4)


def test_json_as_python_and_ferrule_write_it():
    write_identity([np.zeros(4, "f4"), np.zeros(2, "i4"), np.zeros(2, "?"), np.zeros(2, "u8")])
    data = [[np.nan, -np.inf, 10**20, True], ["1.0", True], [0, 1.0], [2**64 - 1, 2**63]]
    expected = [["NaN", "-Infinity", 1e20, 1], [1, 1], [False, True], [str(2**64 - 1), str(2**63)]]
    result = answer("run", "identity", *map(json.dumps, data))["result"]
    assert [tensor["data"] for tensor in result] == expected
    assert answer("run", "identity", *map(json.dumps, result))["result"] == result
    by_name = json.dumps({f"arg{i}": item for i, item in enumerate(data)})
    for name, encoding in ("ALL.JSON", "utf-16"), ("all", "utf-8-sig"):
        Path(name).write_text(by_name, encoding)
        assert answer("run", "identity", name)["result"] == result
    for position, wrong in (
        (1, [1.5, 1]),
        (1, ["n/a", 1]),
        (1, [2.0**31, 1]),
        (2, [0, 2]),
        (3, [2**64, 0]),
        (3, [1e17, 0]),
    ):
        words = map(json.dumps, [*data[:position], wrong, *data[position + 1 :]])
        assert f"arg{position}: expected elements of" in ferrule("run", "identity", *words, status=4)


def test_safetensors_are_read_by_name():
    arrays = np.array([1.5, -2], ml_dtypes.bfloat16), np.arange(6).reshape(2, 3)
    write_identity(arrays)
    header = json.dumps(
        {
            "__metadata__": {"format": "pt"},
            "arg1": {"dtype": "I64", "shape": [2, 3], "data_offsets": [4, 52]},
            "arg0": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]},
        }
    ).encode()
    whole = struct.pack("<Q", len(header)) + header + b"".join(array.tobytes() for array in arrays)
    Path("x.safetensors").write_bytes(whole)
    result = answer("run", "identity", "x.safetensors")["result"]
    assert [tensor["data"] for tensor in result] == [[1.5, -2], list(range(6))]
    Path("x.safetensors").write_bytes(whole[:-1])
    assert "truncated" in ferrule("run", "identity", "x.safetensors", status=4)


def test_an_output_is_what_its_extension_says():
    write_identity([np.zeros(1, "f4")])
    for name, start in ("OUT.JSON", b"{"), ("OUT.Npy", b"\x93NUMPY"), ("OUT.NPZ", b"PK"), ("out", b"PK"):
        ferrule("run", "identity", "[1]", "-o", name)
        assert Path(name).read_bytes().startswith(start)
    for words in ["run", "identity", "[1]"], ["compile", "identity"]:
        assert "extension .csv" in ferrule(*words, "-o", "out.csv", status=6)
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r"), ("utf-16", "\r\n")])
def test_stablehlo_text_as_other_tools_save_it(encoding, newline):
    text = """// A comment.
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %a = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %b = "arith.constant"() <{value = dense<3.0> : tensor<2xf32>}> : () -> tensor<2xf32>
      %0 = stablehlo.add %x, %a : tensor<2xf32>
      %1 = stablehlo.multiply %0, %b : tensor<2xf32>
      return %1 : tensor<2xf32>
    }"""
    Path("model.mlir").write_text(text, encoding, newline=newline)
    assert answer("run", "model.mlir", "[1, 1]")["result"]["data"] == [6, 9]


def test_a_wrong_argument_names_its_path(nested):
    np.save("good.npy", np.zeros((3, 16), np.int32))
    np.save("bad.npy", np.zeros((3, 16), np.float32))
    message = 'inputs["ids"][2]: expected int32[b,16], got float32[3,16]'
    done = subprocess.run(
        ["ferrule", "run", nested, "good.npy", "good.npy", "bad.npy", "1", "--json"],
        capture_output=True,
        check=False,
    )
    assert done.returncode == 4
    assert json.loads(done.stdout) == {"error": {"code": "INVALID_ARGUMENT", "message": message}}
    assert 'inputs["ids"][1]: expected int32[b,16], got no argument' in ferrule(
        "run", nested, "good.npy", status=4
    )
    assert "too many inputs" in ferrule("run", nested, *["good.npy"] * 5, status=4)
    assert "FAILED_PRECONDITION" in ferrule("run", nested, *["int32[3,16]"] * 3, "1", status=4)


def test_inspect_compile_and_bench(nested):
    described = answer("inspect", nested, "--size", "b=5")
    assert (described["format"], described["needs_libtorch"]) == ("jax.export", False)
    assert described["result"] == '{"rest": (None, int32[5]), "sum": float32[5]}'
    assert "tensor<7x16xi32>" in ferrule("inspect", nested, "--stablehlo", "--size", "b=7")
    ferrule("compile", nested, "-o", "nested.ferrule", "--size", "b=2")
    assert answer("inspect", "nested.ferrule")["methods"] == described["methods"]
    timed = answer("bench", "nested.ferrule", "--size", "b=3", "-n", 7)
    assert timed["calls"] == 7
    assert timed["min_seconds"] <= timed["median_seconds"] <= timed["max_seconds"]


def test_exit_statuses(nested):
    assert "inspect" in ferrule("--help")
    assert "--fallback-ops" in ferrule("run", "--help")
    assert answer("info")["platform"] == "ferrule"
    for words in (
        [],
        ["walk"],
        ["run"],
        ["run", nested, "--fast"],
        ["compile", nested],
        ["bench", nested, "-n", 0],
    ):
        ferrule(*words, status=2)
    assert "No such file" in ferrule("inspect", "absent", status=3)
    assert "not a model" in ferrule("inspect", __file__, status=3)
    assert "no method" in ferrule("inspect", nested, "-m", "other", status=4)
    assert "absent.so" in ferrule("info", "--plugin", "./absent.so", status=5)
    assert "absent.so" in ferrule("bench", nested, "--plugin", "./absent.so", status=5)
    assert "cannot write" in ferrule("compile", nested, "-o", "absent/out.ferrule", status=6)
