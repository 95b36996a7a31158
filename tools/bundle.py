"""Lays out Ferrule's binaries in lib/ and bin/ of one folder, with everything that they need beyond glibc.

The copies of others' libraries get private names. Hosts load other builds of the same libraries (an
older libstdc++, say), and of two with one name the first loaded wins.
"""

import dataclasses
import functools
import hashlib
import json
import mmap
import re
import shutil
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

NEWEST_GLIBC = (2, 28)
HOST_LIBRARY = re.compile(
    r"(ld-linux-.*|lib(c|m|dl|rt|pthread|util))\.so\.\d+|lib(ferrule.*|torch.*|c10)\.so"
)
# The newest version in the libgcc_s of a system with that glibc.
NEWEST_LIBGCC = (7, 0)
# GCC 11's, which is all that the bridge may ask of a host.
NEWEST_LIBSTDCXX = (3, 4, 29)

PLUGIN = "lib/libferrule_pjrt.so"
LIBRARY = "lib/libferrule.so"
BRIDGE = "lib/libferrule_torch.so"
JNI = "lib/libferrule_jni.so"
COMMAND = "bin/ferrule"


@dataclasses.dataclass
class Bundler:
    """`build` holds the binaries, and `prefix` is the conda environment that they were built in."""

    build: Path
    prefix: Path

    def __post_init__(self) -> None:
        self.needed = functools.cache(self._needed)
        self.private_name = functools.cache(self._private_name)

    def tool(self, name: str, *arguments: str | Path) -> str:
        return subprocess.check_output([self.prefix / "bin" / name, *arguments], text=True)

    def source(self, product: str) -> Path:
        return self.build / Path(product).name

    def built(self, products: Iterable[str]) -> list[str]:
        return [product for product in products if self.source(product).exists()]

    def _needed(self, binary: Path) -> dict[str, Path]:
        """The libraries of the environment that `binary` needs directly, and that must come with it."""
        names = self.tool("patchelf", "--print-needed", binary).split()
        hosts = {name for name in names if HOST_LIBRARY.fullmatch(name)}
        # An exception must meet one unwinder on its way, so the host's serves wherever it can.
        if not self.versions_beyond(binary, "GCC", NEWEST_LIBGCC):
            hosts.add("libgcc_s.so.1")
        # What calls libtorch shares its C++ library.
        if "libc10.so" in names:
            hosts.add("libstdc++.so.6")
        return {
            name: (self.prefix / "lib" / name).resolve(strict=True) for name in names if name not in hosts
        }

    def dependencies(self, binary: Path) -> dict[str, Path]:
        """The file behind each name that `binary` needs, directly or not."""
        found = dict(self.needed(binary))
        for library in self.needed(binary).values():
            found |= self.dependencies(library)
        return found

    def _private_name(self, name: str, library: Path) -> str:
        """It depends on the contents of the library and of all that this needs."""
        digest = hashlib.sha256(library.read_bytes())
        for dependency in self.needed(library).items():
            digest.update(self.private_name(*dependency).encode())
        return name.replace(".so", f"-ferrule-{digest.hexdigest()[:8]}.so", 1)

    def bundle(self, product: str, folder: Path, strip: bool) -> list[Path]:
        """Returns the files written. Dependencies that are already in `folder` are kept."""
        written = []
        for name, library in self.dependencies(self.source(product)).items():
            private = folder / "lib" / self.private_name(name, library)
            if not private.exists():
                self.copy(library, private, "$ORIGIN", strip=True)
                written.append(private)
        search_path = "$ORIGIN/../lib" if product == COMMAND else "$ORIGIN"
        self.copy(self.source(product), folder / product, search_path, strip)
        return [*written, folder / product]

    def copy(self, source: Path, target: Path, search_path: str, strip: bool) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that a process which has the old file loaded is not disturbed.
        draft = target.with_name(f".{target.name}")
        if strip:
            self.tool("llvm-strip", "--strip-unneeded", source, "-o", draft)
        else:
            shutil.copy(source, draft)
        changes = ["--set-soname", target.name] if ".so" in target.name else []
        for name, library in self.needed(source).items():
            changes += ["--replace-needed", name, self.private_name(name, library)]
        self.tool("patchelf", *changes, draft)
        self.tool("patchelf", "--force-rpath", "--set-rpath", search_path, draft)
        make_unique_symbols_ordinary(draft)
        draft.replace(target)

    def versions_beyond(self, binary: Path, family: str, newest: tuple[int, ...]) -> list[str]:
        """The symbol versions that `binary` needs, such as GLIBC_2.34, that are newer than `newest`."""
        needs = self.tool("llvm-readelf", "--version-info", binary).partition("Version needs")[2]
        return [
            f"{family}_{version}"
            for version in re.findall(rf"Name: {family}_(\S+)", needs)
            if not version[0].isdigit() or tuple(map(int, version.split(".")))[: len(newest)] > newest
        ]

    def check_versions(self, binary: Path) -> None:
        versions = self.versions_beyond(binary, "GLIBC", NEWEST_GLIBC)
        if binary.match(BRIDGE):
            versions += self.versions_beyond(binary, "GLIBCXX", NEWEST_LIBSTDCXX)
        if versions:
            raise RuntimeError(f"{binary.name} needs {versions[0]}, which the oldest supported systems lack")

    def licences(self, products: Iterable[str], static: tuple[str, ...]) -> dict[str, bytes]:
        """The notices of the packages that `products` load and of the `static` ones, by file name."""
        prefix = self.prefix.resolve()
        bundled = {
            str(path.relative_to(prefix))
            for product in products
            for path in self.dependencies(self.source(product)).values()
        }
        notices: dict[str, bytes] = {}
        summary = ["Ferrule's binaries hold code from these conda-forge packages.", ""]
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
