#!/usr/bin/env python3
"""Fails if a test was skipped in all of ctest's JUnit reports, unless the machine lacks what it needs.

check_skips.py REPORT...
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree


def succeeds(command: str) -> bool:
    return subprocess.run(command, shell=True, capture_output=True, check=False).returncode == 0


def excuses() -> dict[str, str]:
    """All that this machine lacks, each with a pattern for the names or skip messages of the tests that need it."""
    unshare = "unshare" if os.geteuid() == 0 else "unshare --map-root-user"
    needs = {
        "a real GPU": ("TESSERA_REAL_GPU" in os.environ, "it needs TESSERA_REAL_GPU"),
        # .ci/run says how many GPUs the tests had, real or simulated. Those that need no more fail instead of skipping.
        "four GPUs, real or simulated": (int(os.environ.get("TESSERA_REQUIRE_GPUS", "0")) >= 4, r"^\S*Cuda"),
        "the public data": ("TESSERA_DATA_DIR" in os.environ, "TESSERA_DATA_DIR is not set"),
        "network namespaces": (
            succeeds(f"{unshare} --net --uts --pid --mount-proc --fork true"),
            r"network namespace|^DocsTest\.Tutorial",
        ),
        "mount namespaces": (
            succeeds("unshare --map-root-user --mount mount -t tmpfs none /tmp"),
            "cannot mount here|no mounts here|no mount namespace",
        ),
    }
    return {need: pattern for need, (is_here, pattern) in needs.items() if not is_here}


def never_run(reports: list[Path]) -> dict[str, str]:
    """The output of each test that ran in no report, from the first that has it."""
    skipped: dict[str, str] = {}
    ran = set()
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            if case.get("status") in ("run", "fail"):
                ran.add(case.attrib["name"])
            else:
                skipped.setdefault(case.attrib["name"], case.findtext("system-out", ""))
    return {name: output for name, output in skipped.items() if name not in ran}


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    skipped = never_run([Path(each) for each in sys.argv[1:]])
    for need, pattern in excuses().items():
        excused = [name for name, output in skipped.items() if re.search(pattern, f"{name}\n{output}")]
        print(f"Skipped for lack of {need}: {len(excused)}")
        for name in excused:
            del skipped[name]
    for name, output in skipped.items():
        print(f"{name} could run on this machine, but was skipped:\n{output}")
    sys.exit(1 if skipped else 0)


if __name__ == "__main__":
    main()
