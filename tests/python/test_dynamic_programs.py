"""The shape-polymorphic programs of StableHLO's test data, each at two sizes, against JAX's CPU client.

Their first parameters are the sizes. JAX refines the reference itself, so the two sides share no code.
"""

import os
import pathlib
import re
import tarfile

import jax
import ml_dtypes
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jax.extend.backend import get_compile_options
from jaxlib.mlir import ir

import ferrule

ARCHIVE = pathlib.Path(os.environ.get("FERRULE_STABLEHLO_DATA", "../shared/stablehlo")) / "spec-tests.tar.xz"
SIZES = 4, 7
#: JAX refuses these: they have two strides for one axis.
WITHOUT_REFERENCE = {f"conv_general_dilated_1d_stride_2_{parity}_dynamic" for parity in ("even", "odd")}
TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-4, "complex64": 1e-4}


def read_programs():
    with tarfile.open(ARCHIVE) as archive:
        members = [m for m in archive if m.isfile() and "testdata/dynamic/" in m.name]
        return {pathlib.Path(m.name).stem: archive.extractfile(m).read().decode() for m in members}


def make_arguments(signature, size):
    random, arguments = np.random.default_rng(size), []
    for parameter in signature.parameters:
        dtype = np.dtype(getattr(ml_dtypes, parameter.dtype, parameter.dtype))
        shape = [size if dim is None else dim for dim in parameter.shape]
        if not shape and dtype == np.int64:
            values = size
        elif dtype.kind in "biu":
            values = random.integers(0, 2 if dtype.kind == "b" else 4, shape)
        else:
            values = random.standard_normal(shape) + (
                1j * random.standard_normal(shape) if dtype.kind == "c" else 0
            )
        arguments.append(np.asarray(values).astype(dtype))
    return arguments


def run_in_jax(text, arguments):
    """Calls the program from a static one that has its sizes as constants. None where JAX cannot run it."""
    with mlir.make_ir_context(), ir.Location.unknown():
        source = ir.Module.parse(text)
        main = ir.SymbolTable(source.operation)["main"].type
        parameters, lines, names = [], [], []
        for i, (declared, argument) in enumerate(zip(main.inputs, arguments, strict=True)):
            names.append(f"%x{i}")
            if argument.dtype == np.int64 and not argument.shape:
                lines.append(f"%x{i} = stablehlo.constant dense<{argument}> : {declared}")
            else:
                static = ir.RankedTensorType.get(argument.shape, declared.element_type)
                parameters.append(f"%p{i}: {static}")
                lines.append(f"%x{i} = stablehlo.convert %p{i} : ({static}) -> {declared}")
        results = ", ".join(map(str, main.results))
        outputs = ", ".join(f"%r#{i}" for i in range(len(main.results)))
        wrapper = f"""func.func public @main({", ".join(parameters)}) -> ({results}) {{
            {" ".join(lines)}
            %r:{len(main.results)} = call @dynamic({", ".join(names)}) : {main}
            return {outputs} : {results} }}
            func.func private @dynamic"""
        module = ir.Module.parse(re.sub(r"func.func public @main", wrapper, text))
        device = jax.devices("cpu")[0]
        options = get_compile_options(1, 1)
        options.executable_build_options.debug_options.xla_backend_optimization_level = 0
        try:
            executable = device.client.compile_and_load(
                str(mlir.refine_polymorphic_shapes(module)), [device], options
            )
        except (ValueError, jax.errors.JaxRuntimeError):
            return None
    inputs = [jax.device_put(x, device) for x in arguments if x.shape or x.dtype != np.int64]
    return [np.asarray(result) for result in executable.execute(inputs)]


def agree(found, expected):
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(found, expected)
    tolerance = TOLERANCES.get(expected.dtype.name, 1e-9)
    return np.allclose(found.astype(complex), expected.astype(complex), tolerance, tolerance, equal_nan=True)


def find_faults(path):
    model = ferrule.load(path)
    for size in SIZES:
        arguments = make_arguments(model.signature, size)
        try:
            found = jax.tree.leaves(model(*arguments))
        except (ValueError, RuntimeError) as error:
            yield f"{path.name} at {size}: {error}"
            continue
        expected = run_in_jax(path.read_text(), arguments)
        if expected is None:
            if path.name not in WITHOUT_REFERENCE:
                yield f"{path.name} at {size}: JAX cannot run it"
        elif len(found) != len(expected) or not all(map(agree, found, expected)):
            yield f"{path.name} at {size}: the results differ"


@pytest.mark.skipif(not ARCHIVE.exists(), reason="set FERRULE_STABLEHLO_DATA to the folder of the archives")
def test_each_program_at_two_sizes(tmp_path, x64):
    programs, faults = read_programs(), []
    assert programs
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        faults += find_faults(tmp_path / name)
    assert not faults, "\n".join(faults)
