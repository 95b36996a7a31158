"""A seeded slice of what `./dev test-random` runs for an hour."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("first", "count", "step"),
    [(0, 48, 1), (50, 60, 4), (20152, 1, 1)],
    ids=["every_family", "identities", "strips_in_a_loop"],
)
def test_random_programs_are_right(first, count, step):
    command = [
        sys.executable,
        "-m",
        "random_programs",
        f"--first={first}",
        f"--count={count}",
        f"--step={step}",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == [f"{count} ok"], done.stdout + done.stderr
