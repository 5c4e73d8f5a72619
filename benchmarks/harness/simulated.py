"""What a step asks of simulated GPUs: the counters of a run, less those of a run one step shorter."""

import json
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

STEADY_STEP = 7  # Each of the three batches in flight has had its graphs recorded by then.
TABLE_KERNELS = ("PoolKernel", "PartialSumKernel", "UpdateRowsKernel")
SECTOR = 32

Check = tuple[str, float, float | None, float | None]  # Name, value, least, most.


def flatten(devices: list[dict[str, Any]]) -> Counter[str]:
    """Kernels are summed under their names, and all but CUB's under `own` and under their GPU's number."""
    counts: Counter[str] = Counter()
    for number, device in enumerate(devices):
        groups = [("", device), ("kernels ", device["kernel_totals"])]
        for kernel in device["kernels"]:
            name = kernel["name"].split("::")[-1]
            groups.append((f"{name} ", kernel))
            if kernel["name"].startswith("tessera"):
                groups += [("own ", kernel), (f"{number} {name} ", kernel)]
        groups += [(f"nccl {name} ", calls) for name, calls in device["nccl"].items()]
        for prefix, group in groups:
            counts.update({prefix + name: value for name, value in group.items() if isinstance(value, int)})
        for gemm in device["gemms"]:
            # The number of examples is the only side that need not be aligned.
            sides = (gemm["m"], gemm["n" if gemm["transposes"] == "NT" else "k"])
            is_fit = gemm["math"] != "fp32" and all(side % 8 == 0 for side in sides)
            counts["unfit products"] += 0 if is_fit else gemm["calls"]
    return counts


def count_step(
    simulator: str, job: str, path: Path, step: int, gpus: int = 1, flags: str = ""
) -> Counter[str]:
    def run(steps: int) -> Counter[str]:
        with tempfile.NamedTemporaryFile() as report:
            command = [simulator, "--gpus", str(gpus), "--memory", "80GiB", "--report", report.name, "--"]
            command += [
                "build/bin/tessera",
                "train",
                f"benchmarks/jobs/{job}.txtpb",
                "--train-files",
                str(path),
            ]
            command += (
                f"--device cuda --ranks {gpus} --train-steps {steps} --no-shuffle --json {flags}".split()
            )
            command += ["--host-memory", "8GiB", "--checkpoint-steps", "0", "--verbosity", "error"]
            summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            counts = flatten(json.loads(Path(report.name).read_text())["devices"])
            counts["dense parameters"] = steps * summary["parameters"]["dense"]
            return counts

    with ThreadPoolExecutor() as pool:
        longer, shorter = pool.map(run, (step, step - 1))
    longer.subtract(shorter)
    return longer


def report(title: str, checks: list[Check]) -> bool:
    """Returns whether all hold."""
    print(title)
    holds = []
    for name, value, least, most in checks:
        holds.append((least is None or value >= least) and (most is None or value <= most))
        bound = f"at least {least}" if least is not None else f"at most {most}" if most is not None else ""
        print(f"  {name:<60}{value:>9.4g}  {bound}{'' if holds[-1] else '  FAILED'}", flush=True)
    return all(holds)
