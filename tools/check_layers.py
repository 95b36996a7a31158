"""Checks that each folder under src/ includes only the layers below it.

The layers and what they use are the ferrule_layer calls of CMakeLists.txt; use is transitive.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LLVM_LAYER = "codegen"
# Single headers that a layer may include from one that it does not otherwise use.
EXCEPTIONS = {
    ("codegen", "runtime/abi.h"),
    ("codegen", "exec/program.h"),
    ("compiler", "embedded/description.h"),
    ("compiler", "embedded/staging.h"),
    ("emit", "embedded/description.h"),
    ("embedded", "exec/program.h"),
    ("embedded", "exec/stored.h"),
    ("client", "pjrt/api.h"),
    ("client", "pjrt/direct.h"),
}


def read_layers(cmake_lists: str) -> dict[str, set[str]]:
    """Each layer with all that it may include. A layer is declared after those it uses."""
    layers: dict[str, set[str]] = {}
    for name, uses in re.findall(r"^ferrule_layer\((\w+)(?:\s+USES([\w\s]*))?\)", cmake_lists, re.MULTILINE):
        layers[name] = {name}.union(*(layers[used] for used in uses.split()))
    return layers


def complaint(layers: dict[str, set[str]], layer: str, header: str) -> str | None:
    folder = header.partition("/")[0]
    if folder in ("llvm", "llvm-c") and layer != LLVM_LAYER:
        return f"only {LLVM_LAYER} may include LLVM"
    if ".." in header.split("/"):
        return "name headers from src/"
    if folder in layers and folder not in layers[layer] and (layer, header) not in EXCEPTIONS:
        return f"{layer} may not use {folder}"
    return None


def violations(root: Path) -> Iterator[str]:
    layers = read_layers((root / "CMakeLists.txt").read_text())
    includes = {
        path.relative_to(root / "src"): [
            (number, match[1])
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if (match := re.match(r'\s*#\s*include\s*["<]([^">]+)', line))
        ]
        for path in sorted((root / "src").rglob("*"))
        if path.suffix in (".h", ".cpp", ".inc", ".def")
    }

    # Headers that bring in LLVM, directly or not: including one of them is including LLVM.
    with_llvm: set[str] = set()
    while more := {
        str(path)
        for path, headers in includes.items()
        if str(path) not in with_llvm
        and path.parts[0] == LLVM_LAYER
        and any(header.startswith(("llvm/", "llvm-c/")) or header in with_llvm for _, header in headers)
    }:
        with_llvm |= more

    for path, headers in includes.items():
        layer = path.parts[0]
        if layer not in layers:
            yield f"src/{path}: {layer} is not a layer of CMakeLists.txt"
            continue
        for number, header in headers:
            if reason := complaint(layers, layer, "llvm/" if header in with_llvm else header):
                yield f"src/{path}:{number}: includes {header}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parent.parent)) or 0)
