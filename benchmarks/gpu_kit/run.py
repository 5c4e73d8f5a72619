#!/usr/bin/env python3
"""Tests and measures the packed build of Tessera on this machine's GPU. Fails if any check does."""

import argparse
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import checks
import measurements
from kit import Kit, Outcome

# With the seconds that each is due. In a call, a stage gets its share of the time that is left.
STAGES = {
    "smoke": (checks.run_smoke_test, 70),
    "headlines": (measurements.measure_headlines, 200),
    "tests": (checks.run_tests, 280),
    "kernels": (measurements.run_kernel_benchmarks, 300),
    "workloads": (measurements.compare_workloads, 550),
    "profile": (measurements.profile_steps, 300),
    "memory": (checks.check_memory, 120),
    "sanitizer": (checks.run_sanitizer, 400),
}
# The call for the tests is the first on a machine, and may be the last.
BEFORE_TESTS = ("smoke", "headlines")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    stages = f"of {', '.join(STAGES)}, in that order; tests brings the two before it [tests]"
    add("--stages", nargs="+", choices=STAGES, default=["tests"], metavar="NAME", help=stages)
    add("--out", type=Path, default="results", metavar="DIR", help="for the report and the logs [results]")
    add("--seconds", type=float, default=560, help="for the whole call, shared out among its stages [560]")
    add("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="tests that run at once")
    add("--filter", default="", metavar="REGEX", help="only the tests, benchmarks and jobs whose names match")
    add("--toy", action="store_true", help="tiny models and no peers, to try the kit on a simulator")
    add("compare", nargs="*", metavar="-- FLAG", help="for the harness, such as: -- --runs 3")
    arguments = parser.parse_args()
    try:
        re.compile(arguments.filter)
    except re.error as error:
        parser.error(f"--filter is not a regular expression: {error}")
    return arguments


def describe_gpu(kit: Kit) -> None:
    kit.allow(min(10, kit.arguments.seconds / 10))
    answer = kit.run(["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv"], 10)
    kit.say(f"nvidia-smi: {answer.problem}\n" if answer.problem else answer.output)
    if kit.arguments.toy:
        kit.say("These are toy sizes, so no figure below means anything.\n")
    elif not answer.problem or Path("/dev/nvidiactl").exists():  # Some tests are too large for a simulator.
        kit.environment.setdefault("TESSERA_REAL_GPU", "1")


def run_stages(kit: Kit, deadline: float) -> None:
    asked = kit.arguments.stages
    names = [name for name in STAGES if name in asked or ("tests" in asked and name in BEFORE_TESTS)]
    for i, name in enumerate(names):
        stage, due = STAGES[name]
        began = time.monotonic()
        budget = (deadline - began) * due / sum(STAGES[later][1] for later in names[i:])
        kit.allow(budget)
        kit.say(f"## {name}\n")
        try:
            stage(kit)
        except (OSError, ValueError, LookupError, TypeError):  # A tool answered strangely; the rest can run.
            kit.check(f"the stage {name}", Outcome(traceback.format_exc(), "it broke off"))
        kit.say(f"\nThe stage took {time.monotonic() - began:.0f} s of {budget:.0f}.\n")


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, (arguments.out / "report.md").open("a") as report:
        kit = Kit(arguments, Path(scratch), report)

        def stop(number: int, _frame: object) -> None:
            kit.stop()
            sys.exit(128 + number)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        describe_gpu(kit)
        run_stages(kit, deadline)
        kit.say(f"FAILED: {', '.join(kit.failures)}\n" if kit.failures else "Nothing failed.\n")
    return 1 if kit.failures else 0


if __name__ == "__main__":
    sys.exit(main())
