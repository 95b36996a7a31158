"""Runs the StableHLO project's test programs as C libraries for AArch64, under qemu.

    aarch64_conformance.py SHARED [--every N] [FILTER...]

The programs are taken apart and judged by SHARED/yardstick/conformance.py, whose options these are.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters.mlir import dtype_to_ir_type
from jaxlib import _jax

import c_library
import ferrule


def run_as_library(module, arrays):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # As for a plugin, this expands CHLO.
        bytecode = _jax.mlir.serialize_portable_artifact(str(module), stablehlo.get_current_version())
        (folder / "program").write_bytes(bytecode)
        model = ferrule.load(folder / "program")
        model.emit_c(folder, target=c_library.AARCH64)
        command = c_library.build(folder / "example.c", folder, target=c_library.AARCH64)
        return c_library.run_example(command, folder, arrays, result_types(module))


def result_types(module):
    names = (
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
    )
    dtypes = [*map(np.dtype, names.split()), np.dtype(ml_dtypes.bfloat16)]
    known = {str(dtype_to_ir_type(dtype)): dtype for dtype in dtypes}
    main = next(function for function in module.body if function.name.value == "main")
    types = map(ir.RankedTensorType, main.type.results)
    return [np.empty(each.shape, known[str(each.element_type)]) for each in types]


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    shared = Path(sys.argv[1])
    sys.path.append(str(shared / "yardstick"))
    conformance = importlib.import_module("conformance")
    run_on_xla = conformance.run

    def run(module, platform, arrays):
        return (
            run_as_library(module, arrays) if platform == "ferrule" else run_on_xla(module, platform, arrays)
        )

    conformance.run = run
    sys.argv[1] = str(shared / "stablehlo" / "testdata.tar.xz")
    sys.exit(conformance.main())
