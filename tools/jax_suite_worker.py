"""Runs one of JAX's test files under pytest for jax_suite.py, journalling each test."""

import faulthandler
import gc
import json
import os
import sys
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from jax_suite import Record, read_journal, select

SECONDS_BETWEEN_RELEASES = 12


def name_of(node_id: str) -> str:
    return node_id.partition("::")[2]


def headline(text: str) -> str:
    """The exception's type and the start of its message, from a traceback."""
    lines = [line for line in text.splitlines() if line.strip()]
    last_frame = max((i for i, line in enumerate(lines) if line.startswith('  File "')), default=-1)
    message = [line for line in lines[last_frame + 1 :] if not line.startswith(" ")]
    return " ".join(message[:2])[:300]


class Journalist:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.journal = Path(request["journal"])
        self.current = Record("", "pending")
        self.released_at = time.process_time()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        import jax

        # Not before collection: test files choose their number of devices as they are imported.
        if (backend := jax.default_backend()) != self.request["platform"]:
            pytest.exit(f"the default back end is {backend}", returncode=2)
        known = read_journal(self.journal)
        for item in items:
            if name_of(item.nodeid) not in known:
                Record(name_of(item.nodeid), "pending").append_to(self.journal)
        chosen = select(read_journal(self.journal), self.request["pattern"], self.request["every"])
        items[:] = [item for item in items if name_of(item.nodeid) in chosen]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        Record(name_of(item.nodeid), "started").append_to(self.journal)
        self.current = Record(name_of(item.nodeid), "passed")
        # The log then holds only the output of the test that ends the process.
        os.ftruncate(1, 0)
        os.lseek(1, 0, os.SEEK_SET)
        faulthandler.dump_traceback_later(self.request["timeout"], exit=True, file=1)
        result = yield
        faulthandler.cancel_dump_traceback_later()
        self.current.append_to(self.journal)
        self.release_programs()
        return result

    def release_programs(self) -> None:
        """jaxlib slows down with each MLIR context that a cached program keeps alive."""
        import jax

        if time.process_time() > self.released_at + SECONDS_BETWEEN_RELEASES:
            jax.clear_caches()
            gc.collect()
            self.released_at = time.process_time()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.passed or self.current.outcome == "failed":
            return
        # A skip's description is (file, line, reason).
        text = str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr)
        self.current = Record(self.current.test, report.outcome, headline(text), text[-4000:])


def main() -> int:
    request = json.loads(Path(sys.argv[1]).read_text())
    # JAX's test files read their flags from the command line as they are imported.
    sys.argv[1:] = ["--jax_test_dut=cpu"]
    faulthandler.enable()
    flags = ["-qq", "--capture=no", "--tb=native", "--assert=plain"]
    flags += ["--disable-plugin-autoload", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    status = pytest.main([*flags, request["source"]], plugins=[Journalist(request)])
    ran = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    return 0 if status in ran else status


if __name__ == "__main__":
    sys.exit(main())
