"""NVIDIA's assembler accepts the PTX of every benchmark program. Nothing runs."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from gpu_support import compile_for_gpu, dumped_ptx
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
