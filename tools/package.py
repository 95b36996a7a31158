"""Turns the built plugin and python/ferrule into a wheel, or into a folder for PYTHONPATH."""

import argparse
import base64
import hashlib
import os
import tempfile
import tomllib
import zipfile
from pathlib import Path

from bundle import BRIDGE, COMMAND, JNI, LIBRARY, NEWEST_GLIBC, PLUGIN, Bundler

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEM = f"{PROJECT['name']}-{PROJECT['version']}"
DIST_INFO = f"{STEM}.dist-info"
TAG = "py3-none-manylinux_{}_{}_x86_64".format(*NEWEST_GLIBC)
STATIC_PACKAGES = ("llvmdev", "openblas")
LARGEST_WHEEL = 70_000_000


def metadata() -> dict[str, bytes]:
    """The files of the dist-info folder that do not depend on the build."""
    fields = [
        "Metadata-Version: 2.4",
        f"Name: {PROJECT['name']}",
        f"Version: {PROJECT['version']}",
        f"Summary: {PROJECT['description']}",
        f"License-Expression: {PROJECT['license']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in PROJECT["dependencies"]),
        "Description-Content-Type: text/markdown",
        "",
        (ROOT / PROJECT["readme"]).read_text(),
    ]
    entry_points = []
    for group, entries in PROJECT["entry-points"].items():
        entry_points += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), ""]
    wheel = ["Wheel-Version: 1.0", "Generator: ferrule", "Root-Is-Purelib: false", f"Tag: {TAG}", ""]
    files = {"METADATA": fields, "entry_points.txt": entry_points, "WHEEL": wheel}
    return {name: "\n".join(lines).encode() for name, lines in files.items()}


def write_metadata(folder: Path) -> None:
    (folder / DIST_INFO).mkdir(parents=True, exist_ok=True)
    for name, data in metadata().items():
        (folder / DIST_INFO / name).write_bytes(data)


def write_archive(path: Path, files: dict[str, bytes]) -> None:
    """Writes `files` and their RECORD. No clock enters, so equal files give an equal archive."""
    record = []
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record.append(f"{name},sha256={digest},{len(data)}\n")
    files = {**files, f"{DIST_INFO}/RECORD": "".join([*record, f"{DIST_INFO}/RECORD,,\n"]).encode()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def stage(bundler: Bundler, folder: Path) -> None:
    """Copies what has changed, unstripped, for use with this environment's PyTorch."""
    for product in bundler.built((PLUGIN, LIBRARY, COMMAND, BRIDGE, JNI)):
        copy, source = folder / product, bundler.source(product)
        if not copy.exists() or copy.stat().st_mtime < source.stat().st_mtime:
            bundler.bundle(product, folder, strip=False, torch=str(bundler.prefix / "opt/pytorch/lib"))
    write_metadata(folder)


def write_wheel(bundler: Bundler, folder: Path) -> Path:
    sources = ROOT / "python"
    paths = sorted(p for p in sources.rglob("*") if p.suffix == ".py" or p.name == "py.typed")
    files = {str(path.relative_to(sources)): path.read_bytes() for path in paths}
    with tempfile.TemporaryDirectory() as libraries:
        bundler.bundle(PLUGIN, Path(libraries), strip=True)
        for library in sorted(Path(libraries, "lib").iterdir()):
            bundler.check_glibc(library)
            files[f"ferrule/lib/{library.name}"] = library.read_bytes()
    licences = {
        "LICENSE": (ROOT / "LICENSE").read_bytes(),
        **bundler.licences(bundler.source(PLUGIN), STATIC_PACKAGES),
    }
    files |= {f"{DIST_INFO}/licenses/{name}": data for name, data in licences.items()}
    files |= {f"{DIST_INFO}/{name}": data for name, data in metadata().items()}
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{STEM}-{TAG}.whl"
    write_archive(wheel, files)
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("stage", "wheel"))
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    bundler = Bundler(options.build, Path(os.environ["FERRULE_ENV"]))
    if options.action == "stage":
        stage(bundler, options.folder)
        return
    print("packing the wheel", flush=True)
    wheel = write_wheel(bundler, options.folder)
    print(f"{wheel} ({wheel.stat().st_size / 1e6:.1f} MB)")
    if wheel.stat().st_size > LARGEST_WHEEL:
        raise SystemExit(f"the wheel is over its limit of {LARGEST_WHEEL / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
