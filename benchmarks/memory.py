"""Compares the resident memory of workloads on Ferrule and on XLA:CPU. Each gets a fresh process.

The figures are peaks, in MiB: of the whole process; above what it held before compiling; and above what it
held before the first call. The exit status is 1 where one of Ferrule's is the larger.
"""

import argparse
import re
import sys
from pathlib import Path

import jax

from measure import Worker, timed
from workloads import CASES, precision

CALLS = 5


def resident(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def peaks(name: str) -> tuple[float, float, float]:
    with precision(name):
        function, arguments = CASES[name]()
        arguments = jax.block_until_ready(jax.device_put(arguments))
        lowered = jax.jit(function).lower(*arguments)
    before_compiling = resident("VmRSS")
    program = lowered.compile()
    compiling = resident("VmHWM")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before_running = resident("VmRSS")
    for _ in range(CALLS):
        timed(program, arguments)
    running = resident("VmHWM")
    whole = max(compiling, running)
    return whole, whole - before_compiling, running - before_running


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", default=["_training"], help="parts of the cases' names")
    filters = parser.parse_args().filters
    print(f"{'':32}" + "".join(f"{title:>18}" for title in ("process", "compiling, running", "running")))
    print(f"{'case':32}" + f"{'Ferrule':>10}{'XLA':>8}" * 3)
    is_over = False
    for name in CASES:
        if any(part in name for part in filters):
            pairs = list(
                zip(*(Worker(platform)(peaks, name) for platform in ("ferrule", "cpu")), strict=True)
            )
            print(f"{name:32}" + "".join(f"{ours:10.1f}{theirs:8.1f}" for ours, theirs in pairs), flush=True)
            is_over |= any(ours > theirs for ours, theirs in pairs)
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
