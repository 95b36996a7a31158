"""Compares Ferrule with XLA:CPU, and with exact identities, on seeded programs.

Prints a line for each seed that is not in order, and a count of each outcome.
Exits with 1 if any differs, crashes or hangs.
"""

import argparse
import collections
import faulthandler
import os
import subprocess
import sys
import time
import warnings

SECONDS_FOR_ONE = 300
# The last turns off XLA's fusion into YNNPACK, where a difference of unsigned bytes saturates.
XLA_FLAGS = (
    "--xla_allow_excess_precision=false --xla_backend_optimization_level=0 "
    "--xla_cpu_experimental_ynn_fusion_type="
)


def work(seeds, explain):
    """Lines that begin with "> " tell the parent how far this has come."""
    import jax

    from random_programs.check import Trial

    warnings.simplefilter("ignore")
    for done, seed in enumerate(seeds, 1):
        faulthandler.dump_traceback_later(SECONDS_FOR_ONE * (10 if explain else 1), exit=True)
        print(f"> {seed} preparing", flush=True)
        trial = Trial(seed)
        try:
            trial.prepare()
        except Exception as error:
            print(f"{seed} skipped {trial.family}: {type(error).__name__}: {str(error)[:120]!r}", flush=True)
            continue
        if explain:
            print(trial.traced, f"donated: {trial.donated}", sep="\n")
        print(f"> {seed} ferrule", flush=True)
        fault = trial.fault(explain)
        print(seed, f"DIFFERS {trial.family} {fault}" if fault else "ok", flush=True)
        if done % 25 == 0:
            jax.clear_caches()


def supervise(seeds, deadline, explain):
    """A new worker goes on after a crash. Returns how often each outcome came."""
    outcomes = collections.Counter()
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu,ferrule",
        "JAX_NUM_CPU_DEVICES": "4",
        "XLA_FLAGS": XLA_FLAGS,
        "FERRULE_VERIFY": "1",
    }
    while seeds:
        command = [
            sys.executable,
            "-m",
            "random_programs",
            f"--first={seeds[0]}",
            f"--count={len(seeds)}",
            f"--step={seeds.step}",
            "--worker",
        ]
        seed, stage = seeds[0], "start"
        with subprocess.Popen(
            command + ["--explain"] * explain, env=environment, stdout=subprocess.PIPE, text=True
        ) as worker:
            for line in worker.stdout:
                words = line.split()
                if line.startswith("> "):
                    seed, stage = int(words[1]), words[2]
                    continue
                if words[:1] == [str(seed)]:
                    outcomes[words[1]] += 1
                if words[1:] != ["ok"]:
                    print(line, end="", flush=True)
                if time.time() > deadline:
                    worker.kill()
                    return outcomes
        if worker.returncode:
            outcome = "skipped" if stage == "preparing" else "CRASHED"
            outcomes[outcome] += 1
            print(f"{seed} {outcome}: status {worker.returncode} in {stage}", flush=True)
            if stage == "start":
                break
        seeds = seeds[seeds.index(seed) + 1 :]
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="./dev test-random", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10**9)
    parser.add_argument("--step", type=int, default=1, help="24 stays in one family")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument(
        "--explain",
        action="store_true",
        help="print each program, and the names in FERRULE_DISABLE that cure it",
    )
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count * options.step, options.step)
    if options.worker:
        return work(seeds, options.explain)
    outcomes = supervise(seeds, time.time() + 60 * options.minutes, options.explain)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
    return int("DIFFERS" in outcomes or "CRASHED" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
