"""Packs the tests that need an NVIDIA GPU into one file, and runs them from it.

    gpu_suite.py pack BUILD SHARED BUNDLE.tar.xz    in a clone; SHARED holds yardstick/ and stablehlo/
    gpu_suite.py run [CHECK...]                     in an unpacked bundle

Running needs Python 3.12, JAX with its CUDA plugin, PyTorch and NVIDIA's libraries, and no network.
Without a GPU the checks run on the mock driver where they can, and the status is 77 if they pass.
"""

import argparse
import importlib.util
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOP = "ferrule-gpu"
LARGEST_BUNDLE = 60_000_000
# pytest and what it imports, which are all plain Python.
TEST_RUNNER = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
YARDSTICK = ("yardstick", "stablehlo/testdata.tar.xz", "stablehlo/LICENSE")
MOST_FALLING_BACK = 0.03
NEED_HARDWARE = ("speed", "sanitizer")
# As test harnesses have it: nothing failed, but the tests did not run as they were meant to.
SKIPPED_STATUS = 77
PYTEST = [sys.executable, "-m", "pytest", "-q"]


def pack(build: Path, shared: Path, bundle: Path) -> None:
    """Packs the sources, with the wheel and pytest in site/, the mock in mock/, the yardstick in shared/."""
    from bundle import COMMAND, Bundler
    from package import write_wheel

    for name in YARDSTICK:
        if not (shared / name).exists():
            raise SystemExit(f"there is no {shared / name}; FERRULE_SHARED names the folder that holds it")
    files = {
        name: ROOT / name
        for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    }
    files |= {f"shared/{name}": shared / name for name in YARDSTICK}
    for name in TEST_RUNNER:
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None:
            raise SystemExit(f"the Python package {name} is not installed")
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        files[f"site/{path.name}"] = path
    with tempfile.TemporaryDirectory() as scratch:
        site = Path(scratch, "site")
        with zipfile.ZipFile(
            write_wheel(Bundler(build, Path(os.environ["FERRULE_ENV"])), Path(scratch))
        ) as wheel:
            wheel.extractall(site)
        (site / "ferrule" / COMMAND).chmod(0o755)
        bundle.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(bundle, "w:xz", dereference=True) as archive:
            for name, path in {"site": site, **files}.items():
                archive.add(
                    path, f"{TOP}/{name}", filter=lambda entry: None if "__pycache__" in entry.name else entry
                )
            # The mock's other names must stay links: copies would not share its contexts and memory.
            archive.dereference = False
            for path in (build / "tests/mock_cuda").glob("lib*.so.*"):
                archive.add(path, f"{TOP}/mock/{path.name}")
    print(f"{bundle} ({bundle.stat().st_size / 1e6:.1f} MB)")
    if bundle.stat().st_size > LARGEST_BUNDLE:
        raise SystemExit(f"the bundle is over its limit of {LARGEST_BUNDLE / 1e6:.0f} MB")


def conformance(script: str, *arguments: str) -> int:
    """Runs the yardstick's conformance.py, and counts the programs that use any fallback."""
    main = runpy.run_path(script)["main"]
    run_module = main.__globals__["run"]
    falls_back = []

    def run_and_count(module: Any, platform: str, arrays: Any) -> Any:
        # JAX must not be imported until the script has chosen its platforms.
        import jax
        from jax.extend.backend import get_compile_options

        if platform != "cpu":
            device = jax.devices(platform)[0]
            executable = device.client.compile_and_load(str(module), [device], get_compile_options(1, 1))
            falls_back.append(json.loads(executable.cost_analysis()["ferrule_report"])["fallback_ops"] > 0)
        return run_module(module, platform, arrays)

    main.__globals__["run"] = run_and_count
    sys.argv = [script, *arguments]
    status = main()
    print(f"{sum(falls_back)} of {len(falls_back)} programs use a fallback")
    return status or sum(falls_back) > MOST_FALLING_BACK * len(falls_back)


def check_tests() -> bool:
    names = ["test_gpu", "test_gpu_models"]
    # PyTorch has no tensors in the mock's memory.
    if os.environ["FERRULE_TEST_GPU"] == "real":
        names.append("test_gpu_torch")
    return succeeds(*PYTEST, *(f"tests/python/{name}.py" for name in names))


def check_conformance() -> bool:
    least = "0.995" if os.environ["FERRULE_TEST_GPU"] == "real" else "1"
    flags = "--platform", "ferrule_gpu", "--at-least", least, "shared/stablehlo/testdata.tar.xz"
    return succeeds(
        sys.executable, "tools/gpu_suite.py", "conformance", "shared/yardstick/conformance.py", *flags
    )


def check_speed() -> bool:
    flags = (
        "--platform",
        "ferrule_gpu",
        "--baseline",
        "cuda",
        "--at-least",
        "loops=5,arrays=0.9,nets=0.8,compile=2",
    )
    return succeeds(sys.executable, "shared/yardstick/compare.py", *flags)


def check_sanitizer() -> bool | None:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if sanitizer is None:
        return None
    tests = *PYTEST, "tests/python/test_gpu.py", "-k", "schedule or scatter or loop or transfers or donation"
    tools = "memcheck", "racecheck", "synccheck"
    results = [succeeds(sanitizer, "--tool", tool, "--error-exitcode", "1", *tests) for tool in tools]
    return all(results)


CHECKS: dict[str, Callable[[], bool | None]] = {
    "tests": check_tests,
    "conformance": check_conformance,
    "speed": check_speed,
    "sanitizer": check_sanitizer,
}


def succeeds(*command: str) -> bool:
    print("+", *command, flush=True)
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def run(*names: str) -> int:
    site = ROOT / "site"
    if not site.is_dir():
        raise SystemExit("this runs in an unpacked bundle; see docs/gpu.md")
    if unknown := set(names) - CHECKS.keys():
        raise SystemExit(f"there is no check called {min(unknown)}; they are {', '.join(CHECKS)}")
    for name in [name for name in os.environ if name.startswith("FERRULE_")]:
        del os.environ[name]
    os.environ |= {
        "FERRULE_TEST_GPU": "real",
        "PYTHONPATH": str(site),
        "PATH": f"{site}/ferrule/bin:{os.environ['PATH']}",
        # The `ferrule` command has no Python to ask where NVIDIA's pip packages are.
        "LD_LIBRARY_PATH": ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *library_folders()])),
    }
    has_gpu = succeeds("ferrule", "info", "--device", "gpu")
    if not has_gpu:
        print("There is no GPU to use, so the mock driver takes its place.", flush=True)
        os.environ |= {"FERRULE_TEST_GPU": "mock", "LD_LIBRARY_PATH": str(ROOT / "mock")}
    results = {
        name: CHECKS[name]() if has_gpu or name not in NEED_HARDWARE else None for name in names or CHECKS
    }
    for name, passed in results.items():
        outcome = ("passed" if passed else "FAILED") + ("" if has_gpu else " on the mock driver")
        print(f"{name}: {'skipped' if passed is None else outcome}")
    return 1 if False in results.values() else 0 if has_gpu else SKIPPED_STATUS


def library_folders() -> list[str]:
    return runpy.run_path(str(ROOT / "python/ferrule/_library.py"))["nvidia_folders"]()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("pack", "run", "conformance"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.action == "pack":
        pack(*map(Path, options.arguments))
        return 0
    return run(*options.arguments) if options.action == "run" else conformance(*options.arguments)


if __name__ == "__main__":
    sys.exit(main())
