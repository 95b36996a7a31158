"""Lays out what was built: for ./dev, as an installation, as a wheel, or for the jar."""

import argparse
import base64
import hashlib
import os
import shutil
import tempfile
import tomllib
import zipfile
from pathlib import Path

from bundle import BRIDGE, COMMAND, JNI, LIBRARY, NEWEST_GLIBC, PLUGIN, Bundler
from embedded import write_archives

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEM = f"{PROJECT['name']}-{PROJECT['version']}"
DIST_INFO = f"{STEM}.dist-info"
TAG = "py3-none-manylinux_{}_{}_x86_64".format(*NEWEST_GLIBC)
STATIC_PACKAGES = ("cli11", "llvmdev", "nlohmann_json", "openblas")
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
    for group, entries in {"console_scripts": PROJECT["scripts"], **PROJECT["entry-points"]}.items():
        entry_points += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), ""]
    wheel = ["Wheel-Version: 1.0", "Generator: ferrule", "Root-Is-Purelib: false", f"Tag: {TAG}", ""]
    files = {"METADATA": fields, "entry_points.txt": entry_points, "WHEEL": wheel}
    return {name: "\n".join(lines).encode() for name, lines in files.items()}


def write_metadata(folder: Path) -> None:
    write_files(folder / DIST_INFO, metadata())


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
            entry.external_attr = (0o100755 if name.endswith(COMMAND) else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def read_files(folder: Path) -> dict[str, bytes]:
    return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()}


def write_cmake_package(bundler: Bundler, folder: Path) -> None:
    files = (ROOT / "cmake" / "ferrule-config.cmake", bundler.build / "ferrule-config-version.cmake")
    write_files(folder / "lib" / "cmake" / "ferrule", {file.name: file.read_bytes() for file in files})


def release(bundler: Bundler, products: list[str], folder: Path) -> dict[str, bytes]:
    """Bundles `products` for other machines, and the bridge if it was built. Returns their licences."""
    products = [*products, *bundler.built([BRIDGE])]
    for product in products:
        for binary in bundler.bundle(product, folder, strip=True):
            bundler.check_versions(binary)
    return {"LICENSE": (ROOT / "LICENSE").read_bytes(), **bundler.licences(products, STATIC_PACKAGES)}


def stage(bundler: Bundler, folder: Path) -> None:
    """Copies what has changed, unstripped, with the metadata that Python and CMake look for."""
    for product in bundler.built([PLUGIN, LIBRARY, COMMAND, BRIDGE, JNI]):
        copy, inputs = folder / product, (bundler.source(product), ROOT / "tools" / "bundle.py")
        if not copy.exists() or any(copy.stat().st_mtime < path.stat().st_mtime for path in inputs):
            bundler.bundle(product, folder, strip=False)
    write_archives(bundler.build, bundler.prefix, folder)
    write_metadata(folder)
    write_cmake_package(bundler, folder)
    if not (folder / "include").exists():
        (folder / "include").unlink(missing_ok=True)
        (folder / "include").symlink_to(os.path.relpath(ROOT / "include", folder))


def install(bundler: Bundler, folder: Path) -> None:
    licences = release(bundler, [PLUGIN, LIBRARY, COMMAND], folder)
    write_archives(bundler.build, bundler.prefix, folder)
    write_files(folder / "share" / "licenses" / "ferrule", licences)
    write_files(folder / "include", read_files(ROOT / "include"))
    write_cmake_package(bundler, folder)


def write_jar_resources(bundler: Bundler, folder: Path) -> None:
    """NativeLibrary.java reads the index: a digest of the libraries, then their names."""
    shutil.rmtree(folder, ignore_errors=True)
    native = folder / "ferrule" / "linux-x86_64"
    write_files(folder / "META-INF" / "licenses", release(bundler, [PLUGIN, LIBRARY, JNI], native))
    libraries = read_files(native / "lib")
    digest = hashlib.sha256(b"".join(hashlib.sha256(data).digest() for data in libraries.values()))
    (native / "index").write_text("\n".join([digest.hexdigest()[:16], *libraries, ""]))


def write_wheel(bundler: Bundler, folder: Path) -> Path:
    sources = ROOT / "python"
    paths = sorted(p for p in sources.rglob("*") if p.suffix == ".py" or p.name == "py.typed")
    files = {str(path.relative_to(sources)): path.read_bytes() for path in paths}
    with tempfile.TemporaryDirectory() as scratch:
        licences = release(bundler, [PLUGIN, LIBRARY, COMMAND], Path(scratch, "ferrule"))
        write_archives(bundler.build, bundler.prefix, Path(scratch, "ferrule"))
        files |= read_files(Path(scratch))
    files |= {f"{DIST_INFO}/licenses/{name}": data for name, data in licences.items()}
    files |= {f"{DIST_INFO}/{name}": data for name, data in metadata().items()}
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{STEM}-{TAG}.whl"
    write_archive(wheel, files)
    return wheel


def write_checked_wheel(bundler: Bundler, folder: Path) -> None:
    print("packing the wheel", flush=True)
    wheel = write_wheel(bundler, folder)
    print(f"{wheel} ({wheel.stat().st_size / 1e6:.1f} MB)")
    if wheel.stat().st_size > LARGEST_WHEEL:
        raise SystemExit(f"the wheel is over its limit of {LARGEST_WHEEL / 1e6:.0f} MB")


def main() -> None:
    actions = {"stage": stage, "install": install, "jar": write_jar_resources, "wheel": write_checked_wheel}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    actions[options.action](Bundler(options.build, Path(os.environ["FERRULE_ENV"])), options.folder)


if __name__ == "__main__":
    main()
