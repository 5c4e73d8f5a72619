"""Trains each workload from text with Tessera and with its peers, in turn, on the same files and cores."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import report
from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


@dataclass(frozen=True)
class Peer:
    script: str
    devices: tuple[str, ...]
    flags: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()


# Huge pages, and a heap that keeps what each step frees rather than fault it in again.
_TUNED_HEAP = (
    "THP_MEM_ALLOC_ENABLE=1",
    "GLIBC_TUNABLES=glibc.malloc.hugetlb=1",
    f"MALLOC_TRIM_THRESHOLD_={1 << 30}",
    f"MALLOC_MMAP_THRESHOLD_={32 << 20}",
)

PEERS = {
    "pytorch-usual": Peer("pytorch_usual.py", ("cpu", "cuda")),
    "pytorch-tuned": Peer("pytorch_cpu.py", ("cpu",), ("--variant", "tuned"), _TUNED_HEAP),
    "pytorch-lock-free": Peer("pytorch_cpu.py", ("cpu",), ("--variant", "lock-free"), _TUNED_HEAP),
    "pytorch-fbgemm": Peer("pytorch_cpu.py", ("cpu",), ("--variant", "fbgemm"), _TUNED_HEAP),
    "pytorch-graph": Peer("pytorch_gpu.py", ("cuda",), (), _TUNED_HEAP),
    "vowpal-wabbit": Peer("vowpal_wabbit.py", ("cpu",), (), _TUNED_HEAP),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/compare.sh", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help=f"of {', '.join(WORKLOADS)} [all]")
    add(
        "--peers",
        nargs="*",
        choices=PEERS,
        default=list(PEERS),
        metavar="NAME",
        help=f"of {', '.join(PEERS)} [all]",
    )
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--tessera", type=Path, default=ROOT / "build/bin/tessera", metavar="PROGRAM", help="[this build]")
    add("--baseline", type=Path, metavar="PROGRAM", help="another build of Tessera to run")
    add("--runs", type=int, default=3, help="of each trainer on each workload [3]")
    add("--cores", type=int, help="for every trainer [all]")
    add("--scale", type=float, default=1, help="multiplies the number of rows [1]")
    add("--seconds", type=float, help="stop after this long, and report what has run")
    add(
        "--data",
        type=Path,
        default=ROOT / "build/benchmarks",
        metavar="DIR",
        help="where generated files are kept",
    )
    add(
        "--out",
        type=Path,
        default=ROOT / "build/benchmarks",
        metavar="DIR",
        help="for workloads.json and .png",
    )
    arguments = parser.parse_args()
    for program in (arguments.tessera, arguments.baseline):
        if program and not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"{program} is not a program; give the path of a build's bin/tessera")
    if arguments.cores is not None and not 0 < arguments.cores <= len(os.sched_getaffinity(0)):
        parser.error(f"--cores must be from 1 to {len(os.sched_getaffinity(0))}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return arguments


def generate(arguments: argparse.Namespace, workload: Workload) -> tuple[list[Path], Path]:
    """The training files and the evaluation file. Those of common.sh have the same names."""
    data = workload.data

    def file(rows: int, seed: int) -> Path:
        path: Path = arguments.data / f"{data.name}-{rows}-{seed}.txt"
        if not path.exists():
            flags = ["--rows", str(rows), "--seed", str(seed), "--out", str(path)]
            subprocess.run(
                [arguments.tessera, "generate", data.name, *flags], check=True, stdout=subprocess.DEVNULL
            )
        return path

    # A GPU needs so many rows that they are written in parts, on all cores.
    total, seeds = (data.cpu_rows, [1]) if arguments.device == "cpu" else (data.gpu_rows, [1, *range(3, 18)])
    rows = max(1, round(total * arguments.scale / len(seeds)))
    eval_rows = max(workload.batch, round(min(data.cpu_rows / 5, 100_000) * min(1, arguments.scale)))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        *train, test = pool.map(file, [rows] * len(seeds) + [eval_rows], [*seeds, 2])
    return train, test


def commands(arguments: argparse.Namespace, name: str) -> dict[str, list[str | Path]]:
    train, test = generate(arguments, WORKLOADS[name])
    common: list[str | Path] = ["--eval-files", test, "--device", arguments.device, "--train-files"]
    # The memory limits of the jobs are for the CPU and for few threads.
    own = [
        "--epochs",
        "1",
        "--checkpoint-steps",
        "0",
        "--host-memory",
        "16GiB",
        "--json",
        "--verbosity",
        "error",
    ]
    result: dict[str, list[str | Path]] = {
        trainer: [program, "train", ROOT / f"benchmarks/jobs/{name}.txtpb", *own, *common, *train]
        for trainer, program in (("tessera", arguments.tessera), ("baseline", arguments.baseline))
        if program
    }
    for trainer in arguments.peers:
        peer = PEERS[trainer]
        if arguments.device in peer.devices and (trainer != "vowpal-wabbit" or name == "criteo-wide"):
            # It would take minutes over all the parts that keep a GPU busy.
            files = train[:1] if trainer == "pytorch-usual" else train
            script: list[str | Path] = ["env", *peer.environment, sys.executable, HERE / peer.script]
            result[trainer] = [*script, name, *peer.flags, *common, *files]
    return result


def measure(command: list[str | Path], seconds: float | None) -> report.Summary:
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return {"error": "the time ran out"}
    if process.returncode != 0:
        return {"error": f"exit code {process.returncode}: {process.stderr[-2000:].strip()}"}
    summary: report.Summary = json.loads(process.stdout)
    return summary


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds if arguments.seconds else None
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    for folder in (arguments.data, arguments.out):
        folder.mkdir(parents=True, exist_ok=True)
    suited = [
        name for name, workload in WORKLOADS.items() if arguments.device == "cuda" or not workload.is_for_gpu
    ]

    results: report.Results = {}
    for name in arguments.workloads or suited:
        if deadline and time.monotonic() > deadline:
            results[name] = {"tessera": [{"error": "the time ran out"}]}
            continue
        # The trainers take turns, since a machine's speed drifts.
        for trainer, command in list(commands(arguments, name).items()) * arguments.runs:
            print(f"{name}: {trainer}", file=sys.stderr, flush=True)
            summary = measure(command, deadline and deadline - time.monotonic())
            results.setdefault(name, {}).setdefault(trainer, []).append(summary)
            (arguments.out / "workloads.json").write_text(json.dumps(results))
    print(report.describe(results, arguments.device), flush=True)
    report.plot(results, arguments.device, arguments.out / "workloads.png")
    return 1 if report.failures(results) else 0


if __name__ == "__main__":
    sys.exit(main())
