"""Trains each workload from text with Tessera and with its peers, in turn, on the same files and cores."""

import argparse
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import report
import steady
from workloads import GPU_ORDER, WORKLOADS, Data, Workload

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
OUTPUT = ROOT / "build/benchmarks"

MOST_STEADY_BYTES = 10 << 30  # Of text, for each kind of data.

Command = list[str | Path]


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
        default=PEERS,
        metavar="NAME",
        help=f"of {', '.join(PEERS)} [all]",
    )
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--tessera", type=Path, default=ROOT / "build/bin/tessera", metavar="PROGRAM", help="[this build]")
    add("--baseline", type=Path, metavar="PROGRAM", help="another build of Tessera to run")
    add("--runs", type=int, default=3, help="of each trainer on each workload [3]")
    add("--cores", type=int, help="for every trainer [all]")
    add("--scale", type=float, default=1, help="multiplies the number of rows [1]")
    add("--seconds", type=float, default=math.inf, help="shared by the workloads; what has run is reported")
    add("--steady-seconds", type=float, default=3, help="to aim for in Tessera's steady rate on a GPU [3]")
    add("--flags", type=shlex.split, default=[], metavar="'FLAG ...'", help="more for Tessera's jobs")
    add("--data", type=Path, default=OUTPUT, metavar="DIR", help="where generated files are kept")
    add("--out", type=Path, default=OUTPUT, metavar="DIR", help="for workloads.json and .png")
    arguments = parser.parse_args()
    for program in (arguments.tessera, arguments.baseline):
        if program and not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"{program} is not a program; give the path of a build's bin/tessera")
    if arguments.cores is not None and not 0 < arguments.cores <= len(os.sched_getaffinity(0)):
        parser.error(f"--cores must be from 1 to {len(os.sched_getaffinity(0))}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return arguments


def generate_file(arguments: argparse.Namespace, data: Data, rows: int, seed: int) -> Path:
    """Those of common.sh have the same names."""
    path: Path = arguments.data / f"{data.name}-{rows}-{seed}.txt"
    if not path.exists():
        words = f"generate {data.name} --rows {rows} --seed {seed} --out".split()
        subprocess.run([arguments.tessera, *words, path], check=True, stdout=subprocess.DEVNULL)
    return path


def generate(arguments: argparse.Namespace, workload: Workload) -> tuple[list[Path], Path]:
    """The training files and the evaluation file."""
    data = workload.data
    file = partial(generate_file, arguments, data)

    # A GPU needs so many rows that they are written in parts, on all cores.
    total, seeds = (data.cpu_rows, [1]) if arguments.device == "cpu" else (data.gpu_rows, [1, *range(3, 18)])
    rows = max(1, round(total * arguments.scale / len(seeds)))
    # The peers score only whole batches.
    eval_rows = max(
        workload.batch if arguments.peers else 100,
        round(min(data.cpu_rows / 5, 100_000) * min(1, arguments.scale)),
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        *train, test = pool.map(file, [rows] * len(seeds) + [eval_rows], [*seeds, 2])
    return train, test


def generate_more(
    arguments: argparse.Namespace, data: Data, train: list[Path], run: report.Summary, deadline: float
) -> list[Path]:
    """`train` and further parts like its own: enough for the steady seconds, as far as disk and time allow."""
    rows = run["train_rows"] // len(train)
    # The run's rate is too low, since its clock included the first steps.
    wanted = math.ceil(2 * arguments.steady_seconds * run["rows_per_second"] / rows)
    most_bytes = min(MOST_STEADY_BYTES, shutil.disk_usage(arguments.data).free // 4)
    fitting = most_bytes // max(1, train[0].stat().st_size)
    latest = time.monotonic() + (deadline - time.monotonic()) / 4

    def part(seed: int) -> Path | None:
        return generate_file(arguments, data, rows, seed) if time.monotonic() < latest else None

    seeds = range(len(train) + 2, min(wanted, fitting, 8 * len(train)) + 2)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return train + [path for path in pool.map(part, seeds) if path]


def own_commands(arguments: argparse.Namespace, name: str) -> dict[str, Command]:
    """Those of Tessera, without files."""
    # The memory limits of the jobs are for the CPU and for few threads.
    fixed = f"--device {arguments.device} --epochs 1 --checkpoint-steps 0 --host-memory 16GiB --json"
    job = ROOT / f"benchmarks/jobs/{name}.txtpb"
    flags: Command = ["train", job, *fixed.split(), "--verbosity", "error", *arguments.flags]
    result = {"tessera": [arguments.tessera, *flags]}
    if arguments.device == "cuda" and WORKLOADS[name].hidden:
        result["tessera-bf16"] = [*result["tessera"], "--precision", "bf16"]
    if arguments.baseline:
        result["baseline"] = [arguments.baseline, *flags]
    return result


def peer_commands(
    arguments: argparse.Namespace, name: str, train: list[Path], test: Path
) -> dict[str, Command]:
    common: Command = ["--eval-files", test, "--device", arguments.device, "--train-files"]
    result = {}
    for trainer in arguments.peers:
        peer = PEERS[trainer]
        if arguments.device in peer.devices and (trainer != "vowpal-wabbit" or name == "criteo-wide"):
            # It would take minutes over all the parts that keep a GPU busy.
            files = train[:1] if trainer == "pytorch-usual" else train
            script: Command = ["env", *peer.environment, sys.executable, HERE / peer.script]
            result[trainer] = [*script, name, *peer.flags, *common, *files]
    return result


def measure(command: Command, deadline: float) -> report.Summary:
    seconds = deadline - time.monotonic() if math.isfinite(deadline) else None
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return {"error": "the time ran out"}
    if process.returncode != 0:
        return {"error": f"exit code {process.returncode}: {process.stderr[-2000:].strip()}"}
    summary: report.Summary = json.loads(process.stdout)
    return summary


def measure_steady_rate(command: Command, files: list[Path], deadline: float) -> report.Summary:
    with tempfile.TemporaryDirectory() as job:
        summary = measure([*command, "--job-dir", job, "--train-files", *files], deadline)
        return summary if "error" in summary else steady.read_rate(Path(job), summary)


def run_workload(
    arguments: argparse.Namespace, name: str, deadline: float
) -> Iterator[tuple[str, report.Summary]]:
    train, test = generate(arguments, WORKLOADS[name])
    own = own_commands(arguments, name)
    commands = {each: [*start, "--eval-files", test, "--train-files", *train] for each, start in own.items()}
    commands |= peer_commands(arguments, name, train, test)
    # The trainers take turns, since a machine's speed drifts.
    for trainer, command in list(commands.items()) * arguments.runs:
        print(f"{name}: {trainer}", file=sys.stderr, flush=True)
        summary = measure(command, deadline)
        if trainer in own and arguments.device == "cuda" and "error" not in summary:
            files = generate_more(arguments, WORKLOADS[name].data, train, summary, deadline)
            rate = measure_steady_rate(own[trainer], files, deadline)
            if "error" in rate:
                yield trainer, rate
            else:
                summary |= rate
        yield trainer, summary


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    for folder in (arguments.data, arguments.out):
        folder.mkdir(parents=True, exist_ok=True)
    on_cpu = [name for name, workload in WORKLOADS.items() if not workload.is_for_gpu]
    names = arguments.workloads or (GPU_ORDER if arguments.device == "cuda" else on_cpu)

    results: report.Results = {}
    for i, name in enumerate(names):
        now = time.monotonic()
        if now > deadline:
            results[name] = {"tessera": [{"error": "the time ran out"}]}
            continue
        # Up to twice an even share, so that a trainer that hangs leaves time for the workloads after it.
        share = (deadline - now) * min(1, 2 / (len(names) - i + 1))
        for trainer, summary in run_workload(arguments, name, now + share):
            results.setdefault(name, {}).setdefault(trainer, []).append(summary)
            (arguments.out / "workloads.json").write_text(json.dumps(results))
    print(report.describe(results, arguments.device), flush=True)
    if find_spec("matplotlib"):
        report.plot(results, arguments.device, arguments.out / "workloads.png")
    return 1 if report.failures(results) else 0


if __name__ == "__main__":
    sys.exit(main())
