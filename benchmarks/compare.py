"""Times JAX programs on Ferrule and on XLA:CPU, and checks that their results agree.

A ratio above 1 means that Ferrule is faster. The exit status is 1 where a program fails or results
differ. docs/benchmarks.md describes the method.
"""

import argparse
import sys
from concurrent.futures import BrokenExecutor
from pathlib import Path

import jax

import updates
from measure import ROUNDS, Results, Worker, agree, load, time_loaded, time_update
from report import Report, Timing, UpdateCost
from workloads import CASES

ROOT = Path(__file__).resolve().parent.parent
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"


class ResultsDiffer(Exception):
    pass


def check(results: Results, references: Results) -> None:
    if not agree(results, references):
        raise ResultsDiffer("the results differ from XLA's")


def time_workload(name: str, workers: list[Worker]) -> Timing:
    (our_compile, results), (xla_compile, references), _ = (worker(load, name) for worker in workers)
    check(results, references)
    rounds = [[worker(time_loaded) for worker in workers] for _ in range(ROUNDS)]
    ours, xla, xla_whole_loops = map(min, zip(*rounds, strict=True))
    return Timing(name, ours, xla, xla_whole_loops, our_compile, xla_compile)


def cost_update(name: str, workers: list[Worker]) -> UpdateCost:
    cost = UpdateCost(name, [], [])
    for size in updates.SIZES:
        (ours, results), (xla, references), (xla_whole_loops, _) = (
            worker(time_update, name, size) for worker in workers
        )
        check(results, references)
        cost.ours.append(ours)
        cost.xla.append(min(xla, xla_whole_loops))
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the cases whose name contains one of these")
    parser.add_argument("--platform", default="ferrule", help="the JAX platform to compare with XLA:CPU")
    parser.add_argument("--write-docs", action="store_true", help="put the figures and the chart in docs/")
    options = parser.parse_args()
    if options.write_docs and options.filters:
        parser.error("--write-docs needs all the cases")
    names = [*CASES, *(f"updates/{name}" for name in updates.NAMES)]
    names = [name for name in names if any(part in name for part in options.filters or [""])]
    if not names:
        parser.error(f"no case's name contains {' or '.join(options.filters)}")

    workers = [Worker(options.platform), Worker("cpu"), Worker("cpu", WHOLE_LOOPS)]
    report, failed = Report(), []
    for name in names:
        try:
            if name in CASES:
                report.timings.append(time_workload(name, workers))
                print(report.timings[-1], flush=True)
            else:
                report.updates.append(cost_update(name.removeprefix("updates/"), workers))
                print(report.updates[-1], flush=True)
        except (ResultsDiffer, jax.errors.JaxRuntimeError) as error:
            print(f"{name:32} {str(error).splitlines()[0]}", flush=True)
            failed.append(name)
        except BrokenExecutor:
            sys.exit(f"{name}: a worker process crashed or did not start")

    print(report.summary())
    report.save(ROOT / "build")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
    if options.write_docs:
        report.write_docs(ROOT / "docs")
    return 0


if __name__ == "__main__":
    sys.exit(main())
