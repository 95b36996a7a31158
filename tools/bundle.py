"""Lays out Ferrule's binaries in lib/ and bin/ of one folder, with everything that they need beyond glibc.

The copies of others' libraries get private names. Hosts load other builds of the same libraries (an OpenMP build
of oneDNN, or an older libstdc++), and of two with one name the first loaded wins.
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
GLIBC_LIBRARY = re.compile(r"(ld-linux-.*|lib(c|m|dl|rt|pthread|util))\.so\.\d+")
TORCH_LIBRARY = re.compile(r"lib(torch.*|c10)\.so")
CXX_RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")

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
        # What calls libtorch has to use the same C++ runtime as libtorch.
        hosts = CXX_RUNTIME if any(map(TORCH_LIBRARY.fullmatch, names)) else ()
        return {
            name: (self.prefix / "lib" / name).resolve(strict=True)
            for name in names
            if not (GLIBC_LIBRARY.fullmatch(name) or TORCH_LIBRARY.fullmatch(name))
            and not (name.startswith("libferrule") or name in hosts)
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

    def bundle(self, product: str, folder: Path, strip: bool, torch: str = "") -> None:
        """`torch` is where the bridge looks for libtorch. Dependencies already in `folder` are kept."""
        for name, library in self.dependencies(self.source(product)).items():
            private = folder / "lib" / self.private_name(name, library)
            if not private.exists():
                self.copy(library, private, "$ORIGIN", strip=True)
        paths = {COMMAND: "$ORIGIN/../lib", BRIDGE: f"$ORIGIN:{torch}" if torch else "$ORIGIN"}
        self.copy(self.source(product), folder / product, paths.get(product, "$ORIGIN"), strip)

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
