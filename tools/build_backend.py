"""The PEP 517 backend behind `pip install`. It needs no compiler and no conda tool on the machine.

The build group of environment.yml is installed into a temporary folder, unless FERRULE_ENV names an
environment that ./dev has made. libferrule_torch.so is built for the first PyTorch found: in
FERRULE_TORCH_PREFIX, in the Python that runs pip, or in that environment. It is left out where there is none.
"""

import io
import os
import platform
import re
import subprocess
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from bundle import BRIDGE, Bundler
from conda_install import install
from package import DIST_INFO, ROOT, STEM, metadata, write_metadata, write_wheel

TARGETS = ("ferrule_pjrt_plugin", "ferrule_library", "ferrule_command", "ferrule_archives")
SDIST = (
    "cmake",
    "include",
    "python",
    "src",
    "tools",
    "CMake*",
    "LICENSE",
    "README.md",
    "environment.yml",
    "pyproject.toml",
)


def packages(name: str) -> list[str]:
    group = (ROOT / "environment.yml").read_text().split(f"# group: {name}\n")[1].split("# group:")[0]
    return re.findall(r"^ +- (\S+)", group, re.MULTILINE)


def compile_products(prefix: Path) -> Path:
    environment = {
        **os.environ,
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "FERRULE_ENV": str(prefix),
        "CCACHE_BASEDIR": str(ROOT),
        "CCACHE_NOHASHDIR": "1",
    }
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    installed_torch = Path(sysconfig.get_path("platlib"), "torch")
    if (installed_torch / "include" / "torch").is_dir():
        environment.setdefault("FERRULE_TORCH_PREFIX", str(installed_torch))

    def run(*command: str, check: bool = True) -> bool:
        return subprocess.run(command, cwd=ROOT, env=environment, check=check).returncode == 0

    build = ROOT / "build-wheel"
    # An earlier build may have been for another PyTorch.
    Bundler(build, prefix).source(BRIDGE).unlink(missing_ok=True)
    run("cmake", "--preset", "wheel", "--fresh")
    ninja = ("ninja", "-C", str(build), "-j", jobs)
    run(*ninja, *TARGETS)
    # libtorch's interfaces change, and a PyTorch that merely happens to be there must not fail the build.
    if not run(*ninja, "ferrule_torch_bridge", check="FERRULE_TORCH_PREFIX" in os.environ):
        print("libferrule_torch.so does not compile against this PyTorch, and is left out", flush=True)
    return build


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SystemExit("Ferrule builds on Linux x86-64 only")
    with tempfile.TemporaryDirectory(prefix="ferrule-") as scratch:
        if "FERRULE_ENV" in os.environ:
            prefix = Path(os.environ["FERRULE_ENV"]).resolve()
        else:
            prefix = Path(scratch) / "env"
            print("installing the compiler, LLVM and the other libraries", flush=True)
            install(prefix, packages("build"))
            install(prefix / "opt" / "aarch64", packages("aarch64"), "linux-aarch64")
        return write_wheel(Bundler(compile_products(prefix), prefix), Path(wheel_directory)).name


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    write_metadata(Path(metadata_directory))
    return DIST_INFO


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    def keep(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name.endswith("__pycache__") else entry

    name, info = f"{STEM}.tar.gz", metadata()["METADATA"]
    with tarfile.open(Path(sdist_directory) / name, "w:gz") as archive:
        for path in sorted(path for pattern in SDIST for path in ROOT.glob(pattern)):
            archive.add(path, f"{STEM}/{path.name}", filter=keep)
        entry = tarfile.TarInfo(f"{STEM}/PKG-INFO")
        entry.size = len(info)
        archive.addfile(entry, io.BytesIO(info))
    return name
