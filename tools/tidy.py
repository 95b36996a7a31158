"""Runs clang-tidy on every C++ file that a build folder lists, or on those whose paths hold an argument.

Most of the time for one file goes on its headers, so files of one target are joined and checked as one.
They are pasted rather than included, since some checks look only at the main file. A batch can only pass
files: one that fails is halved, and every complaint comes from a file checked alone.

A batch that passed is not checked again until its text, a header, its flags or the configuration change.
"""

import collections
import dataclasses
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIGURATION = ROOT / ".clang-tidy"
LARGEST_BATCH = 20

COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"')
INCLUDE = re.compile(r'^#include (?:<.*>|".*\.h")', re.MULTILINE)
CONSTANT = re.compile(r"k[A-Z]\w*")
# clang-format starts only what is at namespace scope in the first column.
DECLARATION = re.compile(
    r"^(?:(?:struct|class|enum class|enum) (\w+)"
    r"|(?!namespace|using [\w: ]+;)\w[^(\n]*?[ *&](\w+)(?:[(\[{;]| =))",
    re.MULTILINE,
)


@dataclasses.dataclass
class Batch:
    """`command` is the compiler and its flags."""

    command: tuple[str, ...]
    files: list[Path]

    def text(self) -> str:
        texts = [confined(file.read_text(), number) for number, file in enumerate(self.files)]
        # Headers go first, where no file's names can disturb them.
        return "\n".join([*(line for text in texts for line in INCLUDE.findall(text)), *texts])

    def halves(self) -> list["Batch"]:
        middle = len(self.files) // 2
        return [Batch(self.command, files) for files in (self.files[:middle], self.files[middle:])]


def declared_names(text: str) -> set[str]:
    """A guess. A name that it misses costs time, and nothing else."""
    return {type_name or other for type_name, other in DECLARATION.findall(COMMENT_OR_STRING.sub("", text))}


def confined(text: str, number: int) -> str:
    """The text of a batch's file, with constants and macros that cannot reach the others."""
    for name in filter(CONSTANT.fullmatch, declared_names(text)):
        text = re.sub(rf"(?<!::)\b{name}\b", f"{name}In{number}", text)
    return text + "".join(f"#undef {name}\n" for name in re.findall(r"^#define (\w+)", text, re.MULTILINE))


def must_stand_alone(text: str) -> bool:
    """Whether it has a macro that may steer a header, or an unused name that another file might use."""
    code = COMMENT_OR_STRING.sub("", text)
    brought_in = re.findall(r"^\s*using [\w:]*::(\w+);", code, re.MULTILINE)
    unused = [name for name in brought_in if not re.search(rf"(?<!::)\b{name}\b", code)]
    return bool(unused) or "#define" in code.rpartition("#include")[0]


def pack(command: tuple[str, ...], files: list[Path]) -> Iterator[Batch]:
    """Puts each file in the first batch that has room for it and declares none of its names."""
    shared: list[tuple[Batch, set[str]]] = []
    for file in sorted(files):
        text = file.read_text()
        if must_stand_alone(text):
            yield Batch(command, [file])
            continue
        names = {name for name in declared_names(text) if not CONSTANT.fullmatch(name)}
        for batch, taken in shared:
            if len(batch.files) < LARGEST_BATCH and taken.isdisjoint(names):
                batch.files.append(file)
                taken |= names
                break
        else:
            shared.append((Batch(command, [file]), names))
    yield from (batch for batch, _ in shared)


def read_batches(build: Path, filters: list[str]) -> list[Batch]:
    groups = collections.defaultdict(list)
    for name, entry in {
        e["file"]: e for e in json.loads((build / "compile_commands.json").read_text())
    }.items():
        if Path(name).is_relative_to(build) or (filters and not any(part in name for part in filters)):
            continue
        # Without the output, the input and any precompiled header.
        command = re.sub(r" -[oc] \S+| -Xclang \S+", "", entry["command"])
        target = entry["output"].partition(".dir/")[0]
        groups[target, command].append(Path(name))
    return [
        batch for (_, command), files in groups.items() for batch in pack((*shlex.split(command),), files)
    ]


@functools.cache
def configuration() -> bytes:
    return subprocess.check_output(["clang-tidy", "--version"]) + CONFIGURATION.read_bytes()


def fingerprint(command: list[str], source: Path) -> str:
    listing = subprocess.run([*command, source, "-MM", "-w"], capture_output=True, text=True)
    digest = hashlib.sha256(configuration() + shlex.join(command).encode() + listing.stderr.encode())
    for name in shlex.split(listing.stdout.replace("\\\n", " "))[1:]:
        digest.update(Path(name).read_bytes())
    return digest.hexdigest()


def run_tidy(passed: Path, command: list[str], source: Path) -> str:
    stamp = passed / fingerprint(command, source)
    if not stamp.exists():
        tidy = ["clang-tidy", "--quiet", f"--config-file={CONFIGURATION}", str(source), "--", *command]
        result = subprocess.run(tidy, capture_output=True, text=True)
        if result.returncode != 0:
            return result.stdout or result.stderr or f"clang-tidy ended with status {result.returncode}\n"
        stamp.touch()
    return ""


def check(passed: Path, batch: Batch) -> str:
    """Returns the complaints about the batch's files."""
    if len(batch.files) == 1:
        return run_tidy(passed, list(batch.command), batch.files[0])
    folders = sorted({f"-iquote{file.parent}" for file in batch.files})
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        print(batch.text(), file=joined, flush=True)
        if not run_tidy(passed, [*batch.command, *folders], Path(joined.name)):
            return ""
    return "".join(check(passed, half) for half in batch.halves())


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    passed = build / "tidy-passed"
    passed.mkdir(exist_ok=True)
    batches = sorted(read_batches(build, sys.argv[2:]), key=lambda batch: -len(batch.files))
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        futures = {pool.submit(check, passed, batch): batch.files for batch in batches}
        for done, future in enumerate(as_completed(futures), 1):
            first, *others = futures[future]
            rest = f" and {len(others)} more" if others else ""
            print(f"[{done}/{len(futures)}] {os.path.relpath(first, ROOT)}{rest}")
            print(future.result(), end="", flush=True)
            failures += bool(future.result())
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
