"""Runs the examples of one Markdown file, in order, in the current folder. docs/testing.md has the rules.

C++ is built against the installation in $FERRULE_PREFIX, and Java against $CLASSPATH.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NAMESPACE = {"__name__": "__main__"}


class Block(NamedTuple):
    language: str
    code: str
    document: Path
    line: int


def blocks(document):
    text = document.read_text()
    return [
        Block(match[2], match[3], document, text.count("\n", 0, match.start(3)))
        for match in BLOCK.finditer(text)
        if match[2] in RUNNERS and not match[1]
    ]


def program(code, header, opening, closing):
    """Statements become a program, after the lines that start with `header`."""
    if re.search(r"\b(int|void) main\(", code):
        return code
    lines = code.splitlines()
    head = [line for line in lines if line.startswith(header)]
    return "\n".join([*head, opening, *(line for line in lines if line not in head), closing])


def run_python(block):
    exec(compile("\n" * block.line + block.code, block.document, "exec"), NAMESPACE)


def run_shell(block):
    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", block.code], check=True)


def run_cpp(block):
    prefix, name = os.environ["FERRULE_PREFIX"], f"./line_{block.line}"
    Path(f"{name}.cpp").write_text(program(block.code, "#include", "int main() {", "}"))
    flags = ["-std=c++20", f"-I{prefix}/include", f"-L{prefix}/lib", "-lferrule", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(["clang++", f"{name}.cpp", "-o", name, *flags], check=True)
    subprocess.run([name], check=True)


def run_java(block):
    source = Path(f"Line{block.line}.java")
    opening = "class Example { public static void main(String[] arguments) throws Exception {"
    source.write_text(program(block.code, "import ", opening, "}}"))
    subprocess.run(["java", "-ea", "--enable-native-access=ALL-UNNAMED", source], check=True)


RUNNERS = {"python": run_python, "sh": run_shell, "cpp": run_cpp, "java": run_java}

if __name__ == "__main__":
    for example in blocks(Path(sys.argv[1])):
        print(f"== {example.document}:{example.line}", flush=True)
        RUNNERS[example.language](example)
