"""Copies a shared library, with everything that it needs beyond glibc, into one folder.

The copies get private names. Hosts load other builds of the same libraries (an OpenMP build
of oneDNN, or an older libstdc++), and of two with one name the first loaded wins.
"""

import dataclasses
import hashlib
import json
import mmap
import re
import shutil
import struct
import subprocess
from pathlib import Path

NEWEST_GLIBC = (2, 28)
GLIBC_LIBRARY = re.compile(r"(ld-linux-.*|lib(c|m|dl|rt|pthread|util))\.so\.\d+")


@dataclasses.dataclass
class Bundler:
    """`prefix` is the conda environment that the library was built in."""

    prefix: Path

    def tool(self, name: str, *arguments: str | Path) -> str:
        return subprocess.check_output([self.prefix / "bin" / name, *arguments], text=True)

    def needed(self, library: Path) -> list[str]:
        names = self.tool("patchelf", "--print-needed", library).split()
        return [name for name in names if not GLIBC_LIBRARY.fullmatch(name)]

    def dependencies(self, library: Path) -> dict[str, Path]:
        """The file behind each name that `library` needs, directly or not."""
        found: dict[str, Path] = {}
        pending = self.needed(library)
        while pending:
            name = pending.pop()
            if name not in found:
                found[name] = (self.prefix / "lib" / name).resolve(strict=True)
                pending += self.needed(found[name])
        return found

    def bundle(self, library: Path, folder: Path, strip: bool) -> None:
        """Dependencies that are already in `folder` are kept: their names depend on their contents."""
        folder.mkdir(parents=True, exist_ok=True)
        dependencies = self.dependencies(library)
        digest = hashlib.sha256()
        for _, source in sorted(dependencies.items()):
            digest.update(source.read_bytes())
        suffix = f"-ferrule-{digest.hexdigest()[:8]}.so"
        private = {name: name.replace(".so", suffix, 1) for name in dependencies}

        def copy(source: Path, name: str, strip: bool) -> None:
            # Renamed into place, so that a process which has the old file loaded is not disturbed.
            draft = folder / f".{name}"
            if strip:
                self.tool("llvm-strip", "--strip-unneeded", source, "-o", draft)
            else:
                shutil.copy(source, draft)
            renames = [
                word for old in self.needed(source) for word in ("--replace-needed", old, private[old])
            ]
            self.tool("patchelf", "--set-soname", name, *renames, draft)
            self.tool("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", draft)
            make_unique_symbols_ordinary(draft)
            draft.replace(folder / name)

        for name, source in dependencies.items():
            if not (folder / private[name]).exists():
                copy(source, private[name], strip=True)
        copy(library, library.name, strip)

    def check_glibc(self, library: Path) -> None:
        needs = self.tool("llvm-readelf", "--version-info", library).partition("Version needs")[2]
        for version in re.findall(r"Name: GLIBC_(\S+)", needs):
            if not version[0].isdigit() or tuple(map(int, version.split(".")))[:2] > NEWEST_GLIBC:
                raise RuntimeError(f"{library.name} needs GLIBC_{version}, which glibc 2.28 lacks")

    def licences(self, library: Path, static: tuple[str, ...]) -> dict[str, bytes]:
        """The notices of the packages that `library` loads and of the `static` ones, by file name."""
        prefix = self.prefix.resolve()
        bundled = {str(path.relative_to(prefix)) for path in self.dependencies(library).values()}
        notices: dict[str, bytes] = {}
        summary = ["The wheel holds code from these conda-forge packages.", ""]
        for path in sorted((prefix / "conda-meta").glob("*.json")):
            package = json.loads(path.read_text())
            if package["name"] not in static and bundled.isdisjoint(package["files"]):
                continue
            summary.append(f"{package['name']} {package['version']}: {package['license']}")
            # Most packages keep their notices out of the environment, in the package cache.
            cached = Path(package["extracted_package_dir"])
            folders = [cached / "info" / "licenses", cached / "share" / "licenses"]
            files = [(f.relative_to(d), f) for d in folders for f in sorted(d.rglob("*")) if f.is_file()]
            if not files:
                raise RuntimeError(f"{cached} has no licence; if the cache was cleaned, delete {prefix}")
            notices |= {f"{package['name']}/{name}": file.read_bytes() for name, file in files}
        return {"THIRD-PARTY.txt": "\n".join([*summary, ""]).encode(), **notices}


def make_unique_symbols_ordinary(library: Path) -> None:
    """Changes the binding of GNU_UNIQUE symbols to GLOBAL, in a 64-bit little-endian ELF file.

    The loader keeps one copy of such a symbol for the whole process, whatever the library's name. A
    private libstdc++ would then share some of its locale's state with the host's, and corrupt it.
    """
    dynamic_symbols, symbol_size, unique, ordinary = 11, 24, 10, 1
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as image:
        (table,) = struct.unpack_from("<Q", image, 0x28)
        entry_size, entries = struct.unpack_from("<HH", image, 0x3A)
        for header in range(table, table + entries * entry_size, entry_size):
            kind, start, size = struct.unpack_from("<4xI16xQQ", image, header)
            if kind == dynamic_symbols:
                for info in range(start + 4, start + size, symbol_size):
                    if image[info] >> 4 == unique:
                        image[info] = ordinary << 4 | image[info] & 0xF
