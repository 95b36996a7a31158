"""The runner of JAX's suite, on a made-up checkout."""

import re
import subprocess
import sys

import jax_suite

TESTS = """
import os, pathlib, unittest
import jax

on_ferrule = jax.default_backend() == "ferrule"

class Test(unittest.TestCase):
    def test_1_passes(self):
        with open(pathlib.Path(__file__).with_name("runs"), "a") as file:
            print(jax.default_backend(), file=file)

    def test_2_crashes(self):
        if on_ferrule and not pathlib.Path(__file__).with_name("mended").exists():
            os._exit(3)

    def test_3_is_skipped(self):
        if on_ferrule:
            self.skipTest("unknown platform")

    def test_4_fails_everywhere(self):
        self.assertEqual(1, 2)
"""


def test_outcomes_are_counted_kept_and_rerun(tmp_path):
    tests = tmp_path / "tests"
    tests.mkdir()
    (tests / "made_up_test.py").write_text(TESTS)

    def run(*options):
        command = [sys.executable, jax_suite.__file__, tmp_path, "made_up", "--results", tmp_path, *options]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode, re.findall(r"[\d.]+", result.stdout.splitlines()[-1])

    # The columns: rate, passed, missed, crashed or hung, excluded, not on CPU, not run.
    assert run("--at-least=0") == (1, ["33.33", "1", "2", "1", "0", "1", "0"])
    (tests / "mended").touch()
    assert run("--at-least=60", "--rerun=failures") == (0, ["66.67", "2", "1", "0", "0", "1", "0"])
    assert run()[0] == 1
    assert (tests / "runs").read_text() == "ferrule\n"


def test_an_exclusion_covers_generated_cases():
    exclusions = {("lax", "LaxTest::testDot")}
    assert jax_suite.is_excluded(exclusions, "lax", "LaxTest::testDot12")
    assert not jax_suite.is_excluded(exclusions, "lax", "LaxTest::testDotGeneral1")
    assert not jax_suite.is_excluded(exclusions, "api", "LaxTest::testDot")
