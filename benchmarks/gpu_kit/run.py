#!/usr/bin/env python3
"""Tests and measures the packed build of Tessera on this machine's GPU. Fails if any check does."""

import argparse
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import checks
import measurements
from kit import Kit, Outcome

STAGES = {
    "tests": checks.run_tests,
    "sanitizer": checks.run_sanitizer,
    "memory": checks.check_memory,
    "profile": measurements.profile_steps,
    "kernels": measurements.run_kernel_benchmarks,
    "workloads": measurements.compare_workloads,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--stages",
        nargs="+",
        choices=STAGES,
        default=list(STAGES),
        metavar="NAME",
        help=f"of {', '.join(STAGES)}",
    )
    add(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="for the report and the logs [results]",
    )
    add("--seconds", type=float, default=470, help="whatever still runs after this long is stopped [470]")
    add("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="tests that run at once")
    add("--filter", default="", metavar="REGEX", help="only the tests whose names match")
    add(
        "compare",
        nargs="*",
        metavar="-- FLAG",
        help="for the harness, such as: -- --workloads criteo --runs 3",
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as scratch, (arguments.out / "report.md").open("w") as report:
        kit = Kit(arguments, Path(scratch), report)
        kit.say(
            kit.run(["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv"], 20).output
        )
        for name in arguments.stages:
            began = time.monotonic()
            kit.say(f"## {name}\n")
            try:
                STAGES[name](kit)
            except (
                OSError,
                ValueError,
                KeyError,
            ):  # A tool is missing or answered strangely; the rest can run.
                kit.check(f"the stage {name}", Outcome(traceback.format_exc(), "it broke off"))
            kit.say(f"\nThe stage took {time.monotonic() - began:.0f} s.\n")
        kit.say(f"FAILED: {', '.join(kit.failures)}" if kit.failures else "Nothing failed.")
    return 1 if kit.failures else 0


if __name__ == "__main__":
    sys.exit(main())
