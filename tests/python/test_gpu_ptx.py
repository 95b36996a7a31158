"""NVIDIA's assembler accepts the PTX of every benchmark program. Nothing runs."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from jax import ShapeDtypeStruct as Array
from jax import lax

import ferrule
from gpu_support import compile_for_gpu, dumped_plans, dumped_ptx
from workloads import CASES


@pytest.fixture(scope="module")
def ptxas():
    return next(path for entry in sys.path for path in Path(entry).glob("nvidia/*/bin/ptxas"))


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("loops/", "arrays/", "nets/"))])
def test_ptxas_assembles(name, ptxas, tmp_path, monkeypatch):
    function, arguments = CASES[name]()
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), jax.eval_shape(lambda: arguments))
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    compile_for_gpu(function, *shapes, require_full_compilation=True)
    modules = dumped_ptx(tmp_path)
    assert modules or name == "nets/matmul"
    for module in modules:
        # Without a rounding mode, ptxas may fuse or approximate.
        assert not re.search(
            r"\s(add|sub|mul|div\.\w{4,}|sqrt\.approx)(\.ftz)?\.f(32|64)", module.read_text()
        )
        subprocess.run([ptxas, "-arch=sm_90", "-O1", "-Werror", module, "-o", tmp_path / "cubin"], check=True)


def test_a_kernel_takes_hundreds_of_arrays(ptxas, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    compile_for_gpu(sum, [jax.ShapeDtypeStruct((4096,), "float32")] * 600)
    assert dumped_ptx(tmp_path)
    for module in dumped_ptx(tmp_path):
        subprocess.run([ptxas, "-arch=sm_90", "-O0", module, "-o", tmp_path / "cubin"], check=True)


def test_fusion_gives_no_kernel_more_arrays_than_it_may_take(tmp_path, monkeypatch):
    def add_elements(x, places):
        return sum(lax.dynamic_slice(x, place, [1] * x.ndim) for place in places)

    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    compile_for_gpu(add_elements, Array([2] * 14, "float32"), [[Array((), "uint32")] * 14] * 300)
    [plan] = dumped_plans(tmp_path)
    counts = [len(arrays.split()) for arrays in re.findall(r"launch \w+ (.*)  //", plan)]
    assert sum(counts) > 4095 >= max(counts)


def test_one_op_with_too_many_arrays_falls_back():
    def total(arrays):
        return lax.reduce(
            arrays, [0.0] * len(arrays), lambda x, y: [a * b for a, b in zip(x, y[::-1], strict=True)], [0]
        )

    report = ferrule.report(compile_for_gpu(total, [Array((8,), "float32")] * 700))
    assert ["too many for one kernel" in op.reason for s in report.segments for op in s.ops if op.reason] == [
        True
    ]


def test_ptxas_assembles_every_atomic_update(ptxas, tmp_path, monkeypatch, x64):
    def scatter(indices, arrays):
        return [getattr(x.at[indices], how)(x) for x in arrays for how in ("add", "max", "min")]

    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    types = jnp.bfloat16, "float16", "float32", "float64", "int8", "uint16", "int64"
    compile_for_gpu(scatter, Array((999,), "int32"), [Array((999,), dtype) for dtype in types])
    assert "atom." in dumped_ptx(tmp_path)[0].read_text()
    for module in dumped_ptx(tmp_path):
        subprocess.run([ptxas, "-arch=sm_90", "-O1", "-Werror", module, "-o", tmp_path / "cubin"], check=True)
