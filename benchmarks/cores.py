"""Predicts each program's speed-up on many cores, from a profile that is taken on one.

A program is cut into tasks as it would be for that many threads, and then runs on a single core. The
prediction takes the tasks of a loop to be equal and memory to keep up, so it is an upper bound. The exit
status is 1 where a long program spends too much of its time in steps that cannot be split.
"""

import argparse
import json
import math
import os
import runpy
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

import workloads

RUNS = 3
# What it costs to start a parallel loop and to wait for its last task.
LOOP_MICROSECONDS = 2
LONG_MILLISECONDS = 10
MOST_UNSPLIT = 0.1


@dataclass
class Run:
    """A program's slice in a profile. Times are in microseconds."""

    duration: float
    loops: int
    by_tasks: dict[int, float]
    unsplit_by_step: dict[str, float]

    @classmethod
    def of(cls, event: dict[str, Any]) -> "Run":
        facts = event["args"]
        steps = {name: step for name, step in facts.items() if name[0].isdigit()}
        return cls(
            event["dur"],
            facts["parallel_loops"],
            {int(tasks): time for tasks, time in facts["us_by_tasks"].items()},
            {name: step["us_by_tasks"]["1"] for name, step in steps.items()},
        )

    def unsplit(self) -> float:
        return self.by_tasks[1] / self.duration

    def usual_tasks(self) -> int:
        """The median over the time that can be split; 0 where there is none."""
        left = (self.duration - self.by_tasks[1]) / 2
        for tasks, time in sorted(self.by_tasks.items())[1:]:
            if (left := left - time) <= 0:
                return tasks
        return 0

    def speed_up(self, cores: int) -> float:
        busy = sum(time * math.ceil(tasks / cores) / tasks for tasks, time in self.by_tasks.items())
        return self.duration / (busy + self.loops * LOOP_MICROSECONDS)


def profile(name: str, build: workloads.registry.Builder, folder: str) -> Run:
    """The quickest of a few runs."""
    file = Path(folder, f"{name.replace('/', '-')}.json")
    with workloads.precision(name):
        function, arguments = build()
        arguments = jax.block_until_ready(jax.device_put(arguments))
        lowered = jax.jit(function).lower(*arguments)
    os.environ["FERRULE_PROFILE"] = str(file)
    program = lowered.compile()
    del os.environ["FERRULE_PROFILE"]
    for _ in range(RUNS):
        jax.block_until_ready(program(*arguments))
    runs = [Run.of(event) for event in json.loads(file.read_text()) if event["cat"] == "program"]
    file.unlink()
    return min(runs, key=lambda run: run.duration)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the cases whose name contains one of these")
    parser.add_argument("--cases", help="a Python file with a table CASES like that of workloads/")
    parser.add_argument("--cores", type=int, default=16)
    options = parser.parse_args()

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["FERRULE_THREADS"] = str(options.cores)
    jax.config.update("jax_platforms", "ferrule")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_default_matmul_precision", "highest")
    cases = runpy.run_path(options.cases)["CASES"] if options.cases else workloads.CASES

    held_back = {}
    print(f"{'case':36}{'ms, 1 core':>11}{'unsplit':>9}{'tasks':>7}  predicted on {options.cores} cores")
    with tempfile.TemporaryDirectory() as folder:
        for name, build in cases.items():
            if not any(part in name for part in options.filters or [""]):
                continue
            run = profile(name, build, folder)
            print(
                f"{name:36}{run.duration / 1e3:11.2f}{run.unsplit():9.0%}{run.usual_tasks():7}"
                f"{run.speed_up(options.cores):8.1f}x",
                flush=True,
            )
            if run.duration > LONG_MILLISECONDS * 1e3 and run.unsplit() >= MOST_UNSPLIT:
                held_back[name] = run

    print(f"\n{len(held_back)} over {LONG_MILLISECONDS} ms spend {MOST_UNSPLIT:.0%} or more unsplit")
    for name, run in held_back.items():
        print(f"{name}: {run.unsplit():.0%}")
        for step, time in sorted(run.unsplit_by_step.items(), key=lambda item: -item[1])[:3]:
            print(f"{time / run.duration:8.0%}  {step}")
    return 1 if held_back else 0


if __name__ == "__main__":
    sys.exit(main())
