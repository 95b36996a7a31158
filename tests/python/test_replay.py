"""The stages of a dump can be run again, one pass at a time."""

import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

DEV = Path(__file__).parents[2] / "dev"


def replay(*arguments):
    return subprocess.run([DEV, "replay", *arguments], capture_output=True, text=True)


def test_each_stage_follows_from_the_one_before(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    jax.jit(lambda w, xs: jax.lax.scan(lambda h, x: (jnp.tanh(w @ h * 0.5 + x), h), xs[0], xs))(
        np.eye(3), np.ones((40, 3))
    )
    (folder,) = tmp_path.iterdir()
    monkeypatch.delenv("FERRULE_DUMP")
    first, *stages = [
        path for path in sorted(folder.glob("[0-9]*")) if not path.stem.endswith(("plan", "llvm"))
    ]
    last = stages[-1].read_text().strip()
    assert replay(stages[0], *(path.stem[3:] for path in stages[1:])).stdout.strip() == last
    assert replay(first).stdout.strip() == last
    refused = replay(first, "simplfy")
    assert refused.returncode == 1
    assert "there is no pass 'simplfy'" in refused.stderr
