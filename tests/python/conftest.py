import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command():
    """Runs the package's `tessera` command, and returns what it prints."""

    def run(line):
        return subprocess.check_output([sys.executable, "-m", "tessera", *line.split()], text=True)

    return run


@pytest.fixture
def predict(command):
    """The last column of `tessera predict`."""

    def run(model, file):
        printed = command(f"predict --device cpu --model {model} --files {file}")
        return pd.read_csv(io.StringIO(printed), dtype=np.float32).iloc[:, -1].to_numpy()

    return run


@pytest.fixture
def clicks():
    """A frame with the usual kinds of column, and labels that depend on each."""
    rows = 3000
    random = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "price": np.where(random.random(rows) < 0.1, np.nan, random.normal(50, 10, rows)),
            "site": pd.Categorical(random.choice(["news", "mail", "shop", "grün"], rows)),
            "user": [f"u{i}" for i in random.integers(0, 40, rows)],
            "tags": [[f"t{i}" for i in random.integers(0, 9, n)] for n in random.integers(0, 4, rows)],
            "at": pd.Timestamp("2026-03-01") + pd.to_timedelta(random.integers(0, 30 * 86400, rows), "s"),
            "member": random.random(rows) < 0.5,
        }
    )
    logit = (frame.price.fillna(50) - 50) / 5 + 2 * (frame.site == "shop") - 2 * frame.member
    logit += 2 * frame.tags.map(lambda tags: "t1" in tags) + (frame["at"].dt.hour < 12) - 0.5
    return frame, pd.Series(random.random(rows) < 1 / (1 + np.exp(-logit)), name="clicked").astype(int)
