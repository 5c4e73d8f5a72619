import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tessera

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def rows(clicks):
    frame = clicks[0].assign(clicked=clicks[1])
    frame.to_parquet("rows.parquet")
    return frame


def test_keywords_give_the_model_that_flags_do(rows, command, predict):
    command(
        "train --train-files rows.parquet --label clicked --job-dir flags --device cpu --epochs 2 --hidden 8,4 "
        "--no-shuffle --cross site:user --cross site:member --ignore at,tags --set columns.price.bins=5"
    )
    summary = tessera.train(
        train_files=[Path("rows.parquet")],
        label="clicked",
        job_dir=Path("keywords"),
        device="cpu",
        epochs=np.int64(2),
        hidden=(8, 4),
        no_shuffle=True,
        cross=[("site", "user"), "site:member"],
        ignore=["at", "tags"],
        set={"columns.price.bins": 5},
    )
    np.testing.assert_array_equal(predict("keywords", "rows.parquet"), predict("flags", "rows.parquet"))
    assert summary == json.loads(Path("keywords/summary.json").read_text())
    assert "&lt;svg" in summary._repr_html_()
    printed = json.loads(command("eval --model flags --files rows.parquet --json"))
    assert tessera.evaluate("keywords", rows) == printed


def test_there_is_a_keyword_for_each_flag(command):
    flags = set(re.findall(r"^  +--([a-z0-9-]+)", command("train --help"), re.MULTILINE)) - {"help", "json"}
    from tessera._keywords import KEYWORDS

    assert {flag.replace("-", "_") for flag in flags} == {*KEYWORDS, "restart", "verbosity"}


@pytest.mark.parametrize(
    ("keywords", "kind", "text"),
    [
        ({"host_memroy": "1GiB"}, tessera.BadJobError, "'host_memroy'.*host_memory"),
        ({"host_memory": "1MiB"}, tessera.DoesNotFitError, "host_memory"),
        ({"epochs": -1}, tessera.BadJobError, "epochs"),
        ({"no_shuffle": "no"}, tessera.BadJobError, "no_shuffle is True or False"),
        ({"ignore": ["at,tags"]}, tessera.BadJobError, "has a comma"),
        ({"label": "clicks"}, tessera.BadJobError, "'clicks'.*'clicked'"),
        ({"numeric": "user"}, tessera.BadDataError, "the training frame, row 1, column 'user'"),
        ({"train_files": "absent.csv"}, tessera.BadJobError, "absent.csv"),
    ],
)
def test_errors_name_keywords(rows, keywords, kind, text):
    with pytest.raises(kind, match=text) as raised:
        tessera.train(**{"train_files": rows, "label": "clicked", "job_dir": "job"} | keywords)
    assert "--" not in str(raised.value)


def test_warnings_are_pythons_and_point_at_the_caller(rows):
    rows["visit"] = [f"v{i}" for i in range(len(rows))]
    with pytest.warns(tessera.JobWarning, match="'visit'") as caught:
        assert tessera.plan(train_files=rows, label="clicked")["fits"]
    assert (caught[0].filename, caught[0].message.code) == (__file__, "id_columns")


def test_a_job_resumes_only_on_the_same_frame(rows):
    keywords = {"label": "clicked", "job_dir": "job", "device": "cpu", "verbosity": "error"}
    steps = tessera.train(train_files=rows, epochs=1, **keywords)["steps"]
    assert tessera.train(train_files=rows.copy(), epochs=2, **keywords)["resumed_from"] == steps
    rows.loc[7, "price"] = 1.5
    with pytest.raises(tessera.BadJobError, match="restart"):
        tessera.train(train_files=rows, epochs=3, **keywords)


def test_ctrl_c_saves_the_model_and_a_bar_shows_the_progress(rows):
    code = (
        "import signal, tessera; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "tessera.train(train_files='rows.parquet', label='clicked', job_dir='job', epochs=10**6, verbosity='info')"
    )
    with open("shown", "w") as shown, subprocess.Popen([sys.executable, "-c", code], stderr=shown) as job:
        while "rows/s" not in Path("shown").read_text() and job.poll() is None:
            time.sleep(0.05)
        job.send_signal(signal.SIGINT)
    assert job.returncode == -signal.SIGINT
    assert re.search(r"% \|.*\| step [\d,]+  loss 0\.", Path("shown").read_text())
    assert json.loads(Path("job/summary.json").read_text())["status"] == "interrupted"
    assert tessera.load("job").score(rows, rows.clicked) > 0.7


def snippets_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL))


def test_the_snippets_of_the_manual_run():
    names = {}
    exec(snippets_of("docs/python.md"), names)  # noqa: S102
    assert names["model"].summary_["eval"]["auc"] > 0.75
    assert names["summary"]["status"] == "finished"


def test_the_snippet_of_the_readme_runs(clicks):
    names = {"frame": clicks[0], "y": clicks[1], "new": pd.concat([clicks[0][:5]])}
    exec(snippets_of("README.md"), names)  # noqa: S102
    assert tessera.load("job").score(*clicks) > 0.8
