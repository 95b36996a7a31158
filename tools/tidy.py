"""Runs clang-tidy, in parallel, on every C++ file that a build folder compiles.

A file that passed is not checked again until it, a header that it includes, its flags or the
configuration change.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def fingerprint(entry: dict[str, str], configuration: bytes) -> str:
    command = re.sub(r" -o \S+", "", entry["command"])
    listing = subprocess.run(
        [*shlex.split(command), "-MM", "-w"], cwd=entry["directory"], capture_output=True, text=True
    )
    digest = hashlib.sha256(configuration + command.encode() + listing.stderr.encode())
    for name in shlex.split(listing.stdout.replace("\\\n", " "))[1:]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def check(build: Path, configuration: bytes, entry: dict[str, str]) -> str:
    """Returns the complaints about one file."""
    passed = build / "tidy-passed" / fingerprint(entry, configuration)
    if passed.exists():
        return ""
    command = ["clang-tidy", "--quiet", "-p", str(build), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        return result.stdout or result.stderr or f"clang-tidy ended with status {result.returncode}\n"
    passed.touch()
    return ""


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    (build / "tidy-passed").mkdir(exist_ok=True)
    entries = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    configuration = subprocess.check_output(["clang-tidy", "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        work = functools.partial(check, build, configuration)
        futures = {pool.submit(work, entry): file for file, entry in entries.items()}
        for done, future in enumerate(as_completed(futures), 1):
            print(f"[{done}/{len(futures)}] {os.path.relpath(futures[future], ROOT)}")
            print(future.result(), end="", flush=True)
            failures += bool(future.result())
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
