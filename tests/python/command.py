"""Runs the `ferrule` command."""

import json
import os
import subprocess


def ferrule(*words, status=0, stdin=None, without_libtorch=False):
    environment = dict(os.environ)
    if without_libtorch:
        environment["FERRULE_TORCH_LIBRARY"] = "/absent/libferrule_torch.so"
    done = subprocess.run(
        ["ferrule", *map(str, words)],
        capture_output=True,
        text=True,
        input=stdin,
        env=environment,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def answer(*words, **options):
    return json.loads(ferrule(*words, "--json", **options))
