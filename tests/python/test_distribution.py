"""The installation, the wheel and the jar, used away from the checkout: by the examples, and by the docs'."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import c_library
import doc_examples

ROOT = Path(__file__).resolve().parents[2]
# Their commands build, test and time Ferrule itself.
FOR_CONTRIBUTORS = ("benchmarks.md", "building.md", "debugging.md", "testing.md")
DOCUMENTS = [
    path
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if path.name not in FOR_CONTRIBUTORS and doc_examples.blocks(path)
]
DOUBLE = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.add %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("installation")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def java_environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    dependencies = folder / "classpath"
    output = run(
        ROOT / "dev", "jar", "package", "dependency:build-classpath", f"-Dmdep.outputFile={dependencies}"
    )
    yield {
        "CLASSPATH": f"{output.splitlines()[-1]}:{dependencies.read_text()}",
        "XDG_CACHE_HOME": str(folder),
    }
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def exported_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    run(sys.executable, ROOT / "examples/cpp/export_models.py", folder, env=without("JAX_PLATFORMS"))
    run(sys.executable, ROOT / "examples/cpp/export_language_model.py", folder)
    yield folder
    shutil.rmtree(folder)


def prompt_and_continuation(models):
    return ((models / f"language-{part}.txt").read_text().split() for part in ("prompt", "expected"))


@pytest.mark.parametrize("compiler", ["clang++", "/usr/bin/g++"])
def test_the_cpp_examples_match_the_frameworks_without_loading_them(
    compiler, installation, exported_models, tmp_path
):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    source = shutil.copytree(ROOT / "examples" / "cpp", tmp_path / "source")
    bare = {"PATH": "/usr/bin:/bin"}
    cmake = shutil.which("cmake")
    settings = {
        "CMAKE_PREFIX_PATH": installation,
        "CMAKE_CXX_COMPILER": shutil.which(compiler),
        "CMAKE_MAKE_PROGRAM": shutil.which("ninja"),
        "CMAKE_CXX_FLAGS": "-Wall -Wextra -Werror",
    }
    run(
        cmake, "-GNinja", "-S", source, "-B", tmp_path, *(f"-D{k}={v}" for k, v in settings.items()), env=bare
    )
    run(cmake, "--build", tmp_path, env=bare)
    output = run(tmp_path / "classify", exported_models, env=bare)

    shapes = [f"float32[{batch},{classes}]" for classes in (4, 1000) for batch in (1, 3, 8)]
    assert re.findall(r"(\S+) matches", output) == shapes
    assert re.search(
        r'INVALID_ARGUMENT: \w+\["features"\]: expected float32\[b,16\], got int64\[3,16\]', output
    )
    mapped = [Path(path) for path in re.findall(r"^loaded (.*)", output, re.MULTILINE)]
    assert installation / "lib" / "libferrule_pjrt.so" in mapped
    assert [path for path in mapped if re.search("python|torch|c10|jax", path.name)] == []

    prompt, expected = prompt_and_continuation(exported_models)
    generated = run(
        tmp_path / "generate", exported_models / "language.ferrule", str(len(expected)), *prompt, env=bare
    )
    assert generated.split() == expected


def test_the_c_examples_run_without_ferrule(installation, exported_models, tmp_path):
    models = tmp_path / "models"
    run(sys.executable, ROOT / "examples/c/export_controller.py", models / "controller")
    signature = run("ferrule", "inspect", exported_models / "language.ferrule")
    (count,) = re.findall(r"input_ids: int64\[1,(\w+)\]", signature)
    words = ["--emit", "c", "-o", models / "language", "--name", "language", "--max-size", f"{count}=32"]
    run(installation / "bin/ferrule", "compile", exported_models / "language.ferrule", *words, env={})
    settings = [f"-DMODELS={models}", "-DCMAKE_C_COMPILER=clang", "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"]
    run("cmake", "-GNinja", "-S", ROOT / "examples/c", "-B", tmp_path, *settings)
    run("cmake", "--build", tmp_path)

    angles = [float(angle) for angle in re.findall(r"angle +(\S+),", run(tmp_path / "control", env={}))]
    assert angles[0] == 3 and abs(angles[-1]) < 0.01
    prompt, expected = prompt_and_continuation(exported_models)
    weights = models / "language" / "language.weights"
    assert run(tmp_path / "generate", weights, str(len(expected)), *prompt, env={}).split() == expected
    shutil.rmtree(models)


def test_the_installed_headers_include_only_each_other_and_the_standard_library(installation):
    headers = list((installation / "include").rglob("*.h"))
    included = {name for path in headers for name in re.findall(r'#include ["<](.+)[">]', path.read_text())}
    ours = {str(path.relative_to(installation / "include")) for path in headers}
    assert "ferrule/model.h" in included
    assert [name for name in included - ours if not re.fullmatch("[a-z_]+", name)] == []


def test_the_wheel_loads_models_and_has_the_command(tmp_path):
    wheel = run(ROOT / "dev", "wheel").splitlines()[-1].rpartition(" (")[0]
    site = tmp_path / "site"
    environment = {"PYTHONPATH": str(site), "PATH": "/usr/bin:/bin"}
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        site,
        wheel,
        env=environment,
    )
    (tmp_path / "double.mlir").write_text(DOUBLE)
    run(
        site / "bin" / "ferrule",
        "compile",
        "double.mlir",
        "-o",
        "double.ferrule",
        env=environment,
        cwd=tmp_path,
    )
    script = """
import sys, ferrule, numpy
print(ferrule.load("double.ferrule")(numpy.float32([1, 2])), {"jax", "torch"} & set(sys.modules))
print(ferrule.library_path())
"""
    output = run(sys.executable, "-c", script, env=environment, cwd=tmp_path)
    assert output.splitlines() == ["[2. 4.] set()", str(site / "ferrule/lib/libferrule_pjrt.so")]
    for target in (None, c_library.AARCH64):
        words = [
            "compile",
            "double.mlir",
            "--emit",
            "c",
            "-o",
            "c",
            *(["--target", target] if target else []),
        ]
        run(site / "bin" / "ferrule", *words, env=environment, cwd=tmp_path)
        command = c_library.build(tmp_path / "c" / "example.c", tmp_path / "c", target=target)
        x = np.float32([1, 2])
        assert c_library.run_example(command, tmp_path / "c", [x], [x])[0].tolist() == [2, 4]
    shutil.rmtree(site)


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_the_examples_in_the_docs_run(document, installation, request, tmp_path):
    environment = without("JAX_PLATFORMS", "FERRULE_PJRT_LIBRARY") | {
        "FERRULE_PREFIX": str(installation),
        # It has no JNI library, so Java takes those in the jar.
        "FERRULE_HOME": str(installation),
        "CMAKE_PREFIX_PATH": str(installation),
        "PATH": f"{installation / 'bin'}:{os.environ['PATH']}",
    }
    if any(block.language == "java" for block in doc_examples.blocks(document)):
        environment |= request.getfixturevalue("java_environment")
    run(sys.executable, doc_examples.__file__, document, env=environment, cwd=tmp_path)
