"""Runs JAX's own tests on Ferrule and counts them against JAX's CPU client.

Outcomes are stored per test, so a run that is stopped goes on where it ended. A test that crashes
or hangs is recorded as such, and the rest of its file runs in a new process. The exit status is 1
where a test crashed or hung, or the pass rate is under --at-least.
"""

import argparse
import collections
import dataclasses
import importlib.metadata
import json
import os
import re
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parent
FILES = (
    "lax",
    "lax_numpy",
    "lax_numpy_operators",
    "lax_numpy_indexing",
    "lax_numpy_reducers",
    "lax_control_flow",
    "lax_autodiff",
    "random",
    "nn",
    "linalg",
    "fft",
    "api",
    "python_callback",
)
FATAL = ("crashed", "hung")


@dataclasses.dataclass
class Record:
    """One line of a journal. The last line about a test is the one that counts."""

    test: str
    outcome: str  # pending, started, passed, failed, skipped, crashed or hung
    message: str = ""
    detail: str = ""

    def append_to(self, journal: Path) -> None:
        with journal.open("a") as file:
            print(json.dumps(dataclasses.asdict(self)), file=file)


def read_lines(journal: Path) -> list[Record]:
    lines = journal.read_text().splitlines() if journal.exists() else []
    return [Record(**json.loads(line)) for line in lines]


def read_journal(journal: Path) -> dict[str, Record]:
    return {record.test: record for record in read_lines(journal)}


def read_exclusions(path: Path) -> set[tuple[str, str]]:
    """Returns (file, test) pairs from lines such as `api JitTest::test_name  # reason`."""
    rows = (line.partition("#")[0].split() for line in path.read_text().splitlines())
    return {(row[0], row[1]) for row in rows if row}


def is_excluded(exclusions: set[tuple[str, str]], file: str, test: str) -> bool:
    """A name also stands for the numbered cases that are generated from it."""
    return (file, test) in exclusions or (file, test.rstrip("0123456789")) in exclusions


@dataclasses.dataclass
class Suite:
    checkout: Path
    results: Path
    x64: bool
    timeout: float

    def journal(self, platform: str, file: str) -> Path:
        return self.results / platform / f"{file}.jsonl"

    def records(self, platform: str, file: str) -> dict[str, Record]:
        return read_journal(self.journal(platform, file))

    def run(self, platform: str, file: str, pattern: str, every: int = 1) -> None:
        """Runs each test of `file` that `pattern` matches and that has no outcome yet."""
        journal = self.journal(platform, file)
        journal.parent.mkdir(parents=True, exist_ok=True)
        log, request = journal.with_suffix(".log"), journal.with_suffix(".request")
        source = self.checkout / "tests" / f"{file}_test.py"
        fields = {"source": str(source), "journal": str(journal), "platform": platform}
        request.write_text(
            json.dumps({**fields, "pattern": pattern, "every": every, "timeout": self.timeout})
        )
        environment = {
            **os.environ,
            "JAX_PLATFORMS": "cpu" if platform == "cpu" else f"{platform},cpu",
            "JAX_ENABLE_X64": str(int(self.x64)),
        }
        while self.has_work(platform, file, pattern, every):
            before = len(read_lines(journal))
            with log.open("w") as output:
                status = subprocess.call(
                    [sys.executable, TOOLS / "jax_suite_worker.py", request],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            text = log.read_text(errors="replace")
            ran = [record for record in read_lines(journal)[before:] if record.outcome != "pending"]
            if ran and (status != 0 or ran[-1].outcome == "started"):
                # A crash between tests, or as the process ends, is charged to the test before it.
                outcome = "hung" if re.search(r"Timeout \(\d+:", text) else "crashed"
                print(f"{platform} {file}: {ran[-1].test} {outcome}", file=sys.stderr)
                Record(ran[-1].test, outcome, f"exit status {status}", text[:6000]).append_to(journal)
            elif not ran and (status != 0 or self.has_work(platform, file, pattern, every)):
                sys.exit(f"{text[-3000:]}\n{source} ran no test (exit status {status})")

    def has_work(self, platform: str, file: str, pattern: str, every: int) -> bool:
        records = self.records(platform, file)
        return not records or bool(select(records, pattern, every))

    def forget(self, platform: str, file: str, pattern: str, outcomes: tuple[str, ...]) -> None:
        for record in self.records(platform, file).values():
            if record.outcome in outcomes and re.search(pattern, record.test):
                Record(record.test, "pending").append_to(self.journal(platform, file))


def select(records: dict[str, Record], pattern: str, every: int) -> set[str]:
    matches = re.compile(pattern).search
    chosen = [record for record in records.values() if matches(record.test)][::every]
    return {record.test for record in chosen if record.outcome == "pending"}


def classify(ours: Record, theirs: Record | None, excluded: bool) -> str:
    """Names a test's column. One that has not run on the CPU client is taken to pass there."""
    if ours.outcome in ("pending", "started"):
        return "not run"
    if excluded:
        return "excluded"
    if theirs and theirs.outcome not in ("passed", "pending", "started"):
        return "not on CPU"
    return "passed" if ours.outcome == "passed" else "missed"


def report(suite: Suite, files: list[str], options: argparse.Namespace) -> bool:
    """Prints the table and the kinds of failure. Returns whether the goals are met."""
    exclusions = read_exclusions(TOOLS / "jax_suite_exclusions.txt")
    rows: dict[str, collections.Counter[str]] = {}
    kinds: dict[str, list[tuple[str, Record]]] = collections.defaultdict(list)
    for file in files:
        baseline, rows[file] = suite.records("cpu", file), collections.Counter()
        for test, record in suite.records(options.platform, file).items():
            if not re.search(options.k, test):
                continue
            column = classify(record, baseline.get(test), is_excluded(exclusions, file, test))
            rows[file].update([column, "crashed or hung"] if record.outcome in FATAL else [column])
            if column == "missed" or record.outcome in FATAL:
                kind = re.sub(r"\d+(\.\d+)?(e[-+]\d+)?", "N", record.message)[:130]
                kinds[f"{record.outcome}: {kind}"].append((file, record))

    for kind, members in sorted(kinds.items(), key=lambda item: len(item[1])):
        print(f"{len(members):5} {kind}")
        for file, record in members if options.verbose else members[:2]:
            print(f"        {file} {record.test}")
            if options.verbose > 1:
                print(record.detail)

    def rate(row: collections.Counter[str]) -> float:
        return 100 * row["passed"] / max(row["passed"] + row["missed"], 1)

    rows["all"] = total = sum(rows.values(), collections.Counter())
    columns = ("passed", "missed", "crashed or hung", "excluded", "not on CPU", "not run")
    print(f"\n| {'file':19} |    rate | {' | '.join(columns)} |")
    print(f"|{'-' * 21}|--------:|{'|'.join('-' * (len(c) + 1) + ':' for c in columns)}|")
    for file, row in rows.items():
        cells = " | ".join(f"{row[column]:{len(column)}}" for column in columns)
        print(f"| {file:19} | {rate(row):6.2f}% | {cells} |")
    return rate(total) >= options.at_least and not total["crashed or hung"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="a checkout of JAX at the tag of the installed version")
    add("files", nargs="*", help=f"names under tests/, less _test.py (default: {' '.join(FILES)})")
    add("--x64", action="store_true", help="turn on 64-bit types")
    add("-k", default="", metavar="REGEX", help="only tests whose Class::name matches")
    add("--every", type=int, default=1, metavar="N", help="only every Nth test")
    add("--rerun", choices=("failures", "all"), help="run these again, whatever is stored")
    add(
        "--baseline",
        choices=("needed", "all", "none"),
        default="needed",
        help="tests to run on the CPU client (default: those that did not pass on the platform)",
    )
    add("--report", action="store_true", help="run nothing; print what is stored")
    add("-v", "--verbose", action="count", default=0, help="list all misses; twice: with tracebacks")
    add("--at-least", type=float, default=99, metavar="PERCENT")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each test")
    add("--results", type=Path, default=TOOLS.parent / "build" / "jax-suite", metavar="FOLDER")
    add("--platform", default="ferrule")
    return parser.parse_intermixed_args()


def main() -> int:
    options = parse_arguments()
    files = [Path(name).stem.removesuffix("_test") for name in options.files or FILES]
    for file in files:
        if not (options.checkout / "tests" / f"{file}_test.py").is_file():
            sys.exit(f"{options.checkout} has no tests/{file}_test.py")
    # These decide which cases a file generates, so each combination has results of its own.
    cases = os.environ.get("JAX_NUM_GENERATED_CASES", "10")
    name = f"jax{importlib.metadata.version('jax')}-x{64 if options.x64 else 32}-cases{cases}"
    results = options.results.resolve() / name
    suite = Suite(options.checkout.resolve(), results, options.x64, options.timeout)

    again = {None: (), "failures": ("failed", *FATAL), "all": ("passed", "skipped", "failed", *FATAL)}
    for file in [] if options.report else files:
        print(f"{file}: outcomes go to {suite.journal(options.platform, file)}", file=sys.stderr)
        for platform in (options.platform, "cpu"):
            suite.forget(platform, file, "", ("started",))
        suite.forget(options.platform, file, options.k, again[options.rerun])
        suite.run(options.platform, file, options.k, options.every)
        settled = ("pending",) if options.baseline == "all" else ("pending", "passed")
        records = suite.records(options.platform, file).values()
        wanted = [re.escape(record.test) for record in records if record.outcome not in settled]
        if wanted and options.baseline != "none":
            suite.run("cpu", file, f"^({'|'.join(wanted)})$")
    print(name)
    return 0 if report(suite, files, options) else 1


if __name__ == "__main__":
    sys.exit(main())
