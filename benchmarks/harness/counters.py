"""A step's launches and bytes on simulated GPUs."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import kernel_counters
from simulated import SECTOR, STEADY_STEP, TABLE_KERNELS, Check, count_step, report
from workloads import WORKLOADS, Workload

FLOAT, KEY, GPUS = 4, 8, 4

Examples = list[list[tuple[int, str]]]  # For each, its ids with their columns.


def ids_of_step(workload: Workload, path: Path, step: int) -> Examples:
    data = workload.data
    first = int(data.has_header) + (step - 1) * workload.batch
    lines = path.read_text().splitlines()[first : first + workload.batch]
    rows = (line.split(data.separator)[-data.fields :] for line in lines)
    return [[(column, value) for column, cell in enumerate(row) for value in cell.split("|")] for row in rows]


def count_distinct(examples: Examples) -> int:
    return len({key for example in examples for key in example})


def most_bytes(workload: Workload) -> int | None:
    return 170 if workload.data.fields == 26 else None


def launches(counts: Counter[str]) -> int:
    """In a steady step, all products are in graphs."""
    kernels = counts["kernels launches"] - counts["kernels launches_from_graphs"]
    return kernels + counts["graph_launches"] + counts["nccl_launches"]


def one_gpu(counts: Counter[str], workload: Workload, examples: Examples) -> list[Check]:
    weights = workload.dim + 1
    row = weights + (2 if workload.is_rowwise else weights)
    pooled = len(examples) * workload.data.fields * weights
    # The lookup reads a row's weights. The update reads and writes them and their state.
    distinct = count_distinct(examples)
    first_reads = FLOAT * distinct * weights
    least = KEY * sum(map(len, examples)) + first_reads + 2 * FLOAT * (distinct * row + pooled)
    moved = sum(
        counts[f"{name} distinct_sectors_{way}"] for name in TABLE_KERNELS for way in ("read", "written")
    )
    unfused = counts["ActivateKernel launches"] + counts["SumColumnsKernel launches"]
    checks: list[Check] = [
        ("allocations", counts["malloc_calls"] + counts["pinned_malloc_calls"], None, 0),
        ("pageable copies", counts["pageable_copies"], None, 0),
        ("copies", counts["copies"], None, None),
        ("bytes a row to the device", counts["h2d_bytes"] / len(examples), None, most_bytes(workload)),
        ("host waits, for the step before", counts["host_synchronizations"], None, 1),
        ("launches from the host", launches(counts), None, 3),
        ("kernels, without cuBLAS's", counts["kernels launches"], None, None),
        ("products", counts["gemm_calls"], None, None),
        ("products off tensor cores or unaligned", counts["unfit products"], None, 0),
        ("kernels for a bias or a ReLU", unfused, None, 0),
        ("table bytes over the least possible", SECTOR * moved / least, None, 1.5),
        ("the same, were a row read only once a step", SECTOR * moved / (least - first_reads), None, None),
    ]
    for name in TABLE_KERNELS:
        share = counts[f"{name} sector_bytes_used"] / (SECTOR * counts[f"{name} sectors"])
        checks.append((f"{name}: share of its sectors used", share, 0.7, None))
    return checks


def several_gpus(counts: Counter[str], workload: Workload, examples: Examples) -> list[Check]:
    """Each rank fetches what others hold of its distinct rows, or of its pooled bags, and returns gradients."""
    share = len(examples) // GPUS
    there_and_back = 2 * FLOAT * (workload.dim + 1)
    distinct = sum(count_distinct(examples[rank * share : (rank + 1) * share]) for rank in range(GPUS))
    by_rows = distinct * (KEY + there_and_back)
    by_bags = KEY * sum(map(len, examples)) + len(examples) * workload.data.fields * there_and_back
    least = min(by_rows, by_bags) + GPUS * FLOAT * counts["dense parameters"]
    moved = counts["nccl_bytes"] - counts["nccl ncclRecv bytes"]  # What is sent counts once.
    return [
        (f"NCCL bytes on {GPUS} GPUs over the least", moved / least, None, 1.2),
        (f"launches on each of {GPUS} GPUs", launches(counts) / GPUS, None, 25),
        (f"bytes a row to {GPUS} devices", counts["h2d_bytes"] / len(examples), None, most_bytes(workload)),
    ]


def many_tables(simulator: str, path: Path) -> list[Check]:
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as narrow:
        rows = [line.split(",") for line in path.read_text().splitlines()]
        narrow.writelines(",".join(row[: 26 - 400]) + "\n" for row in rows)
        narrow.flush()
        few, many = (
            count_step(simulator, "clicks1400", each, 2)["kernels launches"]
            for each in (Path(narrow.name), path)
        )
    return [("kernels for 26 tables", few, None, None), ("kernels for 400 tables", many, None, few)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulator", required=True)
    for name in ("criteo", "multihot", "clicks1400", "dcnv2"):
        parser.add_argument(f"--{name}", type=Path, required=True, help="its data")
    arguments = parser.parse_args()
    holds = report("clicks1400", many_tables(arguments.simulator, arguments.clicks1400))
    for name, path in (("criteo", arguments.criteo), ("multihot", arguments.multihot)):
        workload = WORKLOADS[name]
        counts = count_step(arguments.simulator, name, path, STEADY_STEP)
        examples = ids_of_step(workload, path, STEADY_STEP)
        checks = one_gpu(counts, workload, examples)
        counts = count_step(arguments.simulator, name, path, STEADY_STEP, GPUS)
        holds &= report(name, checks + several_gpus(counts, workload, examples))
    holds &= report("kernels", kernel_counters.instructions(arguments.simulator, arguments.criteo))
    holds &= report("registers", kernel_counters.registers())
    holds &= report("dcnv2", kernel_counters.dcnv2(arguments.simulator, arguments.dcnv2))
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
