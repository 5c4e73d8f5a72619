"""The work of the GPU's kernels, by the simulator's counters and the compiler's."""

import re
import subprocess
from collections import Counter
from pathlib import Path

from simulated import SECTOR, STEADY_STEP, TABLE_KERNELS, Check, count_step

BATCH, COLUMNS = 1024, 26
UPDATE = ("PartialSumKernel", "UpdateRowsKernel")
# All that goes over activations between the products.
ELEMENTWISE = ("Activate", "Convert", "Entrywise", "FlagNotFinite", "ProductGradients", "SumColumns")


def instructions(simulator: str, path: Path) -> list[Check]:
    def count(flags: str) -> Counter[str]:
        flags += f" --hash-buckets 10000 --train-batch-size {BATCH}"
        return count_step(simulator, "criteo-small", path, STEADY_STEP, flags=flags)

    lines = path.read_text().splitlines()[(STEADY_STEP - 1) * BATCH : STEADY_STEP * BATCH]
    distinct = len({cell for line in lines for cell in enumerate(line.split("\t")[-COLUMNS:])})
    ids = BATCH * COLUMNS
    checks: list[Check] = []
    counts = {width: count(f"--embedding-dim {width}") for width in (16, 128)}
    for width, (of_row, of_id, of_update) in {16: (1600, 10, 70), 128: (4300, 30, 200)}.items():
        step = counts[width]
        update = sum(step[f"{name} warp_instructions"] for name in UPDATE)
        checks += [
            (f"width {width}: warp instructions a row", step["own warp_instructions"] / BATCH, None, of_row),
            ("  of the lookup, an id", step["PoolKernel warp_instructions"] / ids, None, of_id),
            ("  of the update, a distinct row", update / distinct, None, of_update),
            (
                "  the same without partial sums",
                step["UpdateRowsKernel warp_instructions"] / distinct,
                None,
                None,
            ),
        ]
    mixed = count("--set columns.C3.embedding_dim=128")["own warp_instructions"]
    dlrm = count("--model-type dlrm --embedding-dim 64 --bottom-hidden 64")
    return [
        *checks,
        ("memory requests an id, of the lookup", counts[128]["PoolKernel global_requests"] / ids, None, 2.5),
        ("  of the update", sum(counts[128][f"{name} global_requests"] for name in UPDATE) / ids, None, 4),
        (
            "width 16 with one table of 128, over without",
            mixed / counts[16]["own warp_instructions"],
            None,
            1.2,
        ),
        (
            "DLRM: share of the sectors used",
            dlrm["own sector_bytes_used"] / SECTOR / dlrm["own sectors"],
            0.85,
            None,
        ),
    ]


def registers() -> list[Check]:
    command = "nvcc -std=c++17 -O3 -I. -arch=sm_90 -Xptxas -v -cubin -o /dev/null kernels/cuda/update_rows.cu"
    log = subprocess.run(command.split(), check=True, capture_output=True, text=True).stderr
    return [
        ("most of an update kernel", max(map(int, re.findall(r"Used (\d+) registers", log))), None, 64),
        ("bytes spilled", sum(map(int, re.findall(r"(\d+) bytes spill stores", log))), None, 0),
    ]


def dcnv2(simulator: str, path: Path) -> list[Check]:
    """Some work goes by the weights and not by the rows. Two sizes of batch tell it apart, and give the job's own."""

    def elementwise(batch: int) -> int:
        flags = f"--precision bf16 --train-batch-size {batch}"
        counts = count_step(simulator, "dcnv2", path, 2, flags=flags)
        return sum(
            counts[f"{name}Kernel global_{way}_bytes"] for name in ELEMENTWISE for way in ("load", "store")
        )

    few, more = elementwise(64), elementwise(128)
    of_row = (few + (more - few) / 64 * (8192 - 64)) / 8192

    gpus = 8
    flags = "--train-batch-size 8192 --cross-layers 1 --cross-rank 8 --hidden 8 --bottom-hidden 8"
    counts = count_step(simulator, "dcnv2", path, 2, gpus, flags)
    checks: list[Check] = [("elementwise kB a row in bf16", of_row / 1000, None, 250)]
    for counter in ("warp_instructions", "sectors"):
        kernels = (*TABLE_KERNELS, "GatherKernel", "ListRowsKernel")
        work = [sum(counts[f"{gpu} {name} {counter}"] for name in kernels) for gpu in range(gpus)]
        checks.append(
            (
                f"table work of the busiest GPU over the mean, in {counter}",
                max(work) * gpus / sum(work),
                None,
                1.25,
            )
        )
    return checks
