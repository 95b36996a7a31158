"""tools/tidy.py finds in a batch of files what it would find in each, and nothing more."""

import json
import subprocess
import sys

import pytest

import tidy

HEADER = "#pragma once\nnamespace library {\nint value();\n}\n"


@pytest.fixture
def project(tmp_path):
    """Writes files of one target, and returns its build folder."""
    source, build = tmp_path / "src", tmp_path / "build"
    source.mkdir()
    build.mkdir()
    (source / "library.h").write_text(HEADER)

    def write(**texts):
        entries = []
        for name, text in texts.items():
            file, output = source / f"{name}.cpp", f"target.dir/{name}.o"
            file.write_text(f'#include "library.h"\n{text}\n')
            entries.append({"file": str(file), "output": output, "command": f"clang++ -o {output} -c {file}"})
        (build / "compile_commands.json").write_text(json.dumps(entries))
        return build

    return write


def complaints(build):
    done = subprocess.run([sys.executable, tidy.__file__, build], capture_output=True, text=True)
    found = [line for line in done.stdout.splitlines() if "error:" in line]
    assert done.returncode == bool(found), done.stdout + done.stderr
    return found


def sizes(build):
    return sorted(len(batch.files) for batch in tidy.read_batches(build, []))


def test_files_that_share_a_name_pass(project):
    build = project(a="static int f() { return 1; }", b="static int f() { return 2; }", c="int g();")
    assert sizes(build) == [1, 2] and not complaints(build)
    # The name is not where it is looked for, so this batch fails to compile.
    build = project(a="namespace { int f() { return 1; } }", b="namespace { int f() { return 2; } }")
    assert sizes(build) == [2] and not complaints(build)


def test_a_complaint_names_its_own_file_and_line(project):
    build = project(a="constexpr int kSize = 1;", b="constexpr int kSize = 2;\nint* p = 0;", c="int g();")
    [complaint] = complaints(build)
    assert sizes(build) == [3] and "b.cpp:3:" in complaint and "modernize-use-nullptr" in complaint


def test_a_using_declaration_is_unused_though_the_next_file_uses_the_name(project):
    build = project(
        a="using library::value;  // value", b="using library::value;\nint g() { return value(); }"
    )
    [complaint] = complaints(build)
    assert "a.cpp:2:" in complaint and "misc-unused-using-decls" in complaint


def test_a_batch_that_passed_is_checked_again_when_a_header_changes(project, tmp_path):
    build = project(a="int f();", b="int g();")
    assert not complaints(build)
    (tmp_path / "src/library.h").write_text(HEADER + "typedef int Number;\n")
    assert "modernize-use-using" in complaints(build)[0]
