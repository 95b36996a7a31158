"""FERRULE_PROFILE, `jax.profiler`, and the prediction for many cores."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from cores import Run

CASES = """
import jax, jax.numpy as jnp, numpy as np

def chain(x):
    return jax.lax.fori_loop(0, 5_000_000, lambda _, v: jnp.cos(v), x)

CASES = {
    "made/wide": lambda: (lambda x: jnp.tanh(x @ x), (np.ones((1000, 1000), np.float32),)),
    "made/chain": lambda: (chain, (np.float32(1),)),
}
"""


def test_a_profile_is_a_complete_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_PROFILE", str(tmp_path / "trace.json"))

    @jax.jit
    def profiled(x):
        return jnp.sort(jnp.tanh(x))

    for _ in range(2):
        profiled(np.ones(50_000, np.float32)).block_until_ready()
    events = json.loads((tmp_path / "trace.json").read_text())
    assert [event["name"] for event in events if event["cat"] == "program"] == ["jit_profiled"] * 2
    assert sum(event["cat"] == "step" and event["ph"] == "X" for event in events) >= 4


def trace(folder, work):
    """The slices of a run of `jax.profiler`."""
    with jax.profiler.trace(folder, create_perfetto_trace=True), jax.profiler.TraceAnnotation("around"):
        jax.block_until_ready(work())
    text = gzip.decompress(next(folder.rglob("perfetto_trace.json.gz")).read_bytes())
    return [event for event in json.loads(text)["traceEvents"] if event.get("ph") == "X"]


def test_jaxs_profiler_shows_the_steps_of_a_program_that_was_compiled_before(tmp_path):
    @jax.jit
    def traced(x):
        return lax.fori_loop(0, 7, lambda _, x: jnp.tanh(x @ x), x)

    x = traced(jnp.ones((300, 300))).block_until_ready()
    events = trace(tmp_path / "first", lambda: traced(x))
    (around,) = (event for event in events if event["name"] == "around")
    (program,) = (event for event in events if event["name"] == "jit_traced")
    steps = [event for event in events if "hlo_op" in event.get("args", {})]
    products = [step["args"] for step in steps if "matmul" in step["args"]["hlo_op"]]
    assert len(products) == 7
    line = traced.__wrapped__.__code__.co_firstlineno + 2
    assert products[0]["source"].startswith(f"{__file__}:{line}:")
    assert products[0]["hlo_module"] == "jit_traced"
    for outer, inner in [(around, program), *((program, step) for step in steps)]:
        assert outer["ts"] <= inner["ts"] + 1
        assert inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 1

    traced(x).block_until_ready()
    assert not any("hlo_op" in event.get("args", {}) for event in trace(tmp_path / "second", list))


def test_the_prediction_follows_the_tasks():
    run = Run(duration=1000, loops=0, by_tasks={1: 100, 4: 200, 24: 700}, unsplit_by_step={})
    assert (run.unsplit(), run.usual_tasks()) == (0.1, 24)
    assert run.speed_up(16) == pytest.approx(1000 / (100 + 200 / 4 + 700 * 2 / 24))


def test_work_is_cut_up_as_for_more_cores_than_there_are(tmp_path):
    (tmp_path / "cases.py").write_text(CASES)
    script = Path(__file__).parents[2] / "benchmarks" / "cores.py"
    done = subprocess.run(
        [sys.executable, script, "--cases", tmp_path / "cases.py"], capture_output=True, text=True
    )
    wide, chain = (line.split() for line in done.stdout.splitlines()[1:3])
    assert int(wide[3]) >= 16
    assert chain[2:4] == ["100%", "0"]
    assert done.returncode == 1
    assert "made/chain: 100%" in done.stdout
