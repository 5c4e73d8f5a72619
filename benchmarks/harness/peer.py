"""What the peers share: their arguments, and a summary with the same fields as Tessera's."""

import argparse
import json
import os
import resource
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from workloads import WORKLOADS

CORES = len(os.sched_getaffinity(0))


def parse_arguments(description: str | None, variants: tuple[str, ...] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--train-files", type=Path, nargs="+", required=True)
    parser.add_argument("--eval-files", type=Path, nargs="+", required=True)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    if variants:
        parser.add_argument("--variant", choices=variants, required=True)
    return parser.parse_args()


def _seconds_since_process_start() -> float:
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def area_under_curve(labels: NDArray[np.float32], scores: NDArray[np.float32]) -> float:
    negatives = np.sort(scores[labels <= 0])
    positives = scores[labels > 0]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


class Summary:
    """Make it just before the first read."""

    def __init__(self) -> None:
        self.start_seconds = _seconds_since_process_start()
        self.restart_clock()

    def restart_clock(self) -> None:
        self._began = time.perf_counter()

    def end_training(self, rows: int) -> None:
        self.train_seconds = time.perf_counter() - self._began
        self.rows = rows
        self.host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

    def print(self, auc: float, device_peak: int = 0, parsed_rows_per_second: float | None = None) -> None:
        summary = {
            "train_rows": self.rows,
            "rows_per_second": self.rows / self.train_seconds,
            "parsed_rows_per_second": parsed_rows_per_second,
            "seconds": {"start": self.start_seconds, "train": self.train_seconds},
            "eval": {"auc": auc},
            "memory": {"host": {"peak": self.host_peak}, "device": {"peak": device_peak}},
        }
        print(json.dumps(summary))
