"""The stages that measure speed. Each has the GPU to itself."""

import csv
import re
import sys
from collections import defaultdict
from statistics import median

from kit import BIN, SOURCE, Command, Kit


def profile_steps(kit: Kit) -> None:
    """The time of each kernel of a step, without the gaps between them."""
    steps = 8
    for name, rows in (("criteo", 40_000), ("multihot", 20_000)):
        log = kit.out / f"profile-{name}.csv"
        ncu = [
            "ncu",
            "--metrics=gpu__time_duration.sum",
            "--clock-control=none",
            "--cache-control=none",
            "--csv",
        ]
        train = kit.job("train", name, name, rows, "--train-steps", str(steps))
        if not kit.check(
            f"profiling {name}", kit.run([*ncu, "--print-units", "base", "--log-file", log, *train], 60)
        ):
            continue
        launches = defaultdict(list)
        for row in csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"')):
            launches[row["Kernel Name"]].append(float(row["Metric Value"].replace(",", "")) / 1000)
        # Kernels of the start-up run less often than there are steps.
        of_steps = {kernel: times for kernel, times in launches.items() if len(times) >= steps}
        kit.say(f"\n{name}: {sum(map(sum, of_steps.values())) / steps:,.0f} µs of kernels a step\n")
        kit.say_header("Kernel", "Launches a step", "µs a step", "Median µs")
        for kernel, times in sorted(of_steps.items(), key=lambda item: -sum(item[1])):
            short = re.sub(r"^void |<unnamed>::|unnamed>::|\w+::|\(.*", "", kernel)[:70]
            kit.say_row(short, f"{len(times) / steps:g}", f"{sum(times) / steps:.1f}", f"{median(times):.1f}")


def run_kernel_benchmarks(kit: Kit) -> None:
    flags = ["--benchmark_filter=cuda", "--benchmark_min_time=0.1", "--benchmark_color=false"]
    outcome = kit.run([BIN / "kernel_benchmarks", *flags], 90)
    if kit.check("the kernel benchmarks", outcome):
        kit.say(f"```\n{outcome.output}```")


def compare_workloads(kit: Kit) -> None:
    command: Command = [
        *(sys.executable, SOURCE / "benchmarks/harness/compare.py", "--tessera", BIN / "tessera"),
        *("--device", "cuda", "--runs", "1", "--data", kit.scratch, "--out", kit.out),
        *("--seconds", str(max(1, kit.seconds_left() - 8)), *kit.arguments.compare),
    ]
    outcome = kit.run(command, kit.seconds_left())
    kit.say(re.sub(r"(?m)^[\w-]+: [\w-]+\n", "", outcome.output))  # Without the lines of progress.
    kit.check("the workloads", outcome)
