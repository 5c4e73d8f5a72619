"""Trains and scores Criteo's text in one form, and prints the figures as JSON.

frames.py FILE FORM
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import tessera

NUMBERS = [f"I{i}" for i in range(1, 14)]
CATEGORIES = [f"C{i}" for i in range(1, 27)]
# Those of jobs/criteo-small.txtpb.
SETTINGS: dict[str, Any] = {
    "hash_buckets": 1000000,
    "embedding_dim": 16,
    "numeric_bins": 0,
    "hidden": (64, 32),
}
SETTINGS |= {"epochs": 1, "train_batch_size": 4096, "device": "cpu", "verbosity": "error"}


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def read(path: str, form: str) -> tuple[Any, int]:
    """A frame, and the bytes of its table."""
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=["label", *NUMBERS, *CATEGORIES]),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(CATEGORIES, pa.string())),
    )
    if form.startswith("pandas"):
        frame = table.to_pandas(strings_to_categorical=form == "pandas-categories")
        return frame, int(frame.memory_usage(deep=True).sum())
    makers = {"polars": pl.from_arrow, "duckdb": duckdb.from_arrow, "pyarrow": pa.table}
    return makers[form](table), table.nbytes


def main() -> None:
    path, form = sys.argv[1:]
    rows, size = (path, 0) if form == "text" else read(path, form)
    # Each run saves a model, but the time that takes is the same, and is left out.
    columns: dict[str, Any] = (
        {"format": "criteo"} if form == "text" else {"numeric": "I*", "categorical": "C*"}
    )
    with tempfile.TemporaryDirectory() as job:
        pa.default_memory_pool().release_unused()
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak.
        before, start = resident("VmRSS"), time.monotonic()
        summary = tessera.train(train_files=rows, job_dir=job, **SETTINGS, **columns)
        seconds = time.monotonic() - start - summary["seconds"]["save"]
        growth = resident("VmHWM") - before

        load = tessera.load  # Which imports scikit-learn.
        start = time.monotonic()
        if form == "text":
            command = ["predict", "--device", "cpu", "--model", job, "--files", path, "--verbosity", "error"]
            subprocess.run([sys.executable, "-m", "tessera", *command], stdout=subprocess.DEVNULL, check=True)
        else:
            load(job).predict(rows)
        count = summary["train_rows"]
        scored = count / (time.monotonic() - start)
    print(
        json.dumps({"form": form, "rate": count / seconds, "frame": size, "growth": growth, "scored": scored})
    )


if __name__ == "__main__":
    main()
