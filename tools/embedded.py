"""Makes the archives from which `ferrule compile --emit c` takes the parts of a model's library.

Each holds src/embedded and every object that this needs, directly or not, but for the C library's.
"""

import collections
import dataclasses
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

ARCHITECTURES = ("x86_64", "aarch64")
# The compiler adds these for each model; see src/embedded/description.h.
OF_THE_MODEL = ("ferrule_description", "ferrule_entries", "ferrule_factories")
ROOT = re.compile(r"ferrule_(api|make|libm)_\w+")


@dataclasses.dataclass(eq=False)
class Member:
    archive: Path
    name: str
    #: Among those of its name, from 1.
    number: int
    #: The letter that `nm` gives each global symbol.
    symbols: dict[str, str]


def inputs(build: Path, prefix: Path, architecture: str) -> list[Path]:
    """The first archive that defines a symbol gives it."""
    layers = ["embedded", "runtime", "kernel", "values", "base"]
    if architecture == "aarch64":
        layers, prefix = ["embedded_aarch64"], prefix / "opt" / "aarch64"
    gcc = sorted(prefix.glob(f"lib/gcc/{architecture}-conda-linux-gnu/*/libstdc++.a"))[-1:]
    others = [path.with_name(name) for path in gcc for name in (path.name, "libgcc_eh.a", "libgcc.a")]
    return [*(build / f"libferrule_{layer}.a" for layer in layers), prefix / "lib" / "libopenblas.a", *others]


def members_of(archive: Path, tools: Path) -> Iterator[Member]:
    command: list[str | Path] = [tools / "llvm-nm", "--extern-only", "--portability", "--quiet", archive]
    seen: collections.Counter[str] = collections.Counter()
    for listing in subprocess.check_output(command, text=True).strip().split("\n\n"):
        name, *lines = listing.splitlines()
        name = name.removesuffix(":")
        seen[name] += 1
        yield Member(archive, name, seen[name], {line.split()[0]: line.split()[1] for line in lines})


def needed(members: list[Member]) -> list[Member]:
    """Follows references as src/codegen/archive.cpp does."""
    definers: dict[str, Member] = {}
    for member in members:
        for symbol, letter in member.symbols.items():
            if letter not in "Uwv" and symbol not in OF_THE_MODEL:
                definers.setdefault(symbol, member)
    found = {member for symbol, member in definers.items() if ROOT.fullmatch(symbol)}
    waiting = list(found)
    while waiting:
        for symbol, letter in waiting.pop().symbols.items():
            definer = definers.get(f"__wrap_{symbol}") or definers.get(symbol.removeprefix("__real_"))
            if letter in "Uwv" and definer and definer not in found:
                found.add(definer)
                waiting.append(definer)
    strong = collections.Counter(
        s for member in found for s, letter in member.symbols.items() if letter in "TDBR"
    )
    if twice := [symbol for symbol, count in strong.items() if count > 1]:
        raise RuntimeError(f"src/embedded replaces only a part of the file that defines {twice[0]}")
    return [member for member in members if member in found]


def write_archive(archives: list[Path], tools: Path, target: Path) -> None:
    members = needed([member for archive in archives for member in members_of(archive, tools)])
    groups = collections.defaultdict(list)
    for member in members:
        groups[member.archive, member.number].append(member.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        files = []
        for position, ((archive, number), names) in enumerate(groups.items()):
            folder = Path(scratch, str(position))
            subprocess.run(
                [tools / "llvm-ar", "xN", f"--output={folder}", str(number), archive, *names], check=True
            )
            files += [folder / name for name in names]
        draft = Path(scratch, target.name)
        subprocess.run([tools / "llvm-ar", "qcDS", draft, *files], check=True)
        unwanted = [f"--remove-section={name}" for name in (".llvm_addrsig", ".comment", "*.stapsdt*")]
        subprocess.run([tools / "llvm-objcopy", "--strip-debug", *unwanted, draft], check=True)
        draft.replace(target)


def write_archives(build: Path, prefix: Path, folder: Path) -> None:
    """Writes those that have been built and are not up to date."""
    for architecture in ARCHITECTURES:
        archives = inputs(build, prefix, architecture)
        target = folder / "lib" / f"ferrule-embedded-{architecture}.a"
        if not archives[0].exists():
            continue
        newest = max(path.stat().st_mtime for path in [*archives, Path(__file__)])
        if not target.exists() or target.stat().st_mtime < newest:
            write_archive(archives, prefix / "bin", target)
