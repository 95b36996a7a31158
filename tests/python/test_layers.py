import pytest

from check_layers import violations

LAYERS = """
ferrule_layer(base)
ferrule_layer(ir USES base)
ferrule_layer(runtime USES base)
ferrule_layer(codegen USES ir)
ferrule_layer(compiler USES runtime codegen)
"""


def check(root, files):
    (root / "CMakeLists.txt").write_text(LAYERS)
    for name, include in files.items():
        path = root / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#pragma once\n#include {include}\n")
    return list(violations(root))


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("ir/a.cpp", '"ir/a.h"'),
        ("ir/a.cpp", "<sys/mman.h>"),
        ("compiler/a.cpp", '"base/a.h"'),
        ("codegen/a.cpp", "<llvm/IR/Module.h>"),
        ("codegen/a.cpp", '"runtime/abi.h"'),
    ],
)
def test_allowed(tmp_path, file, include):
    assert check(tmp_path, {file: include}) == []


@pytest.mark.parametrize(
    ("file", "include", "reason"),
    [
        ("base/a.h", '"ir/a.h"', "base may not use ir"),
        ("runtime/cpu/a.cpp", "<ir/a.h>", "runtime may not use ir"),
        ("codegen/a.cpp", '"runtime/pool.h"', "codegen may not use runtime"),
        ("ir/a.cpp", '"runtime/abi.h"', "ir may not use runtime"),
        ("compiler/a.cpp", "<llvm/IR/Module.h>", "only codegen may include LLVM"),
        ("ir/a.cpp", '"llvm-c/Core.h"', "only codegen may include LLVM"),
        ("base/a.h", '"../ir/a.h"', "name headers from src/"),
    ],
)
def test_refused(tmp_path, file, include, reason):
    assert check(tmp_path, {file: include}) == [f"src/{file}:2: includes {include[1:-1]}: {reason}"]


def test_llvm_may_not_leak_through_a_header(tmp_path):
    files = {
        "codegen/a.h": "<llvm/IR/Module.h>",
        "codegen/b.h": '"codegen/a.h"',
        "compiler/c.cpp": '"codegen/b.h"',
    }
    assert check(tmp_path, files) == [
        "src/compiler/c.cpp:2: includes codegen/b.h: only codegen may include LLVM"
    ]


def test_a_folder_must_be_a_layer(tmp_path):
    assert check(tmp_path, {"misc/a.h": "<map>"}) == ["src/misc/a.h: misc is not a layer of CMakeLists.txt"]
