"""Whole jobs, as the command line runs them."""

import html
import os
from pathlib import Path
from typing import Any

from tessera import _keywords, _library
from tessera._console import Console

Paths = str | os.PathLike[str]


class Result(dict[str, Any]):
    """What a command prints: as a dictionary its JSON, and as a string its text."""

    __module__ = "tessera"
    text = ""
    report: str | None = None  # The page of report.html, which a notebook shows.

    def __repr__(self) -> str:
        return self.text

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(self.text)

    def _repr_html_(self) -> str | None:
        # In a frame, the page's styles stay out of the notebook.
        style = "width: 100%; height: 40em; border: 0"
        return (
            self.report and f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'
        )


def _run(verbosity: str | None, name: str, *arguments: Any) -> Result:
    fields, text = Console(verbosity).run(lambda callbacks: _library.result_of(name, *arguments, callbacks))
    result = Result(fields)
    result.text = text
    return result


def name_frames(job: _library.Handle, keyword: str, sources: list[Any]) -> None:
    """Sets the files of `keyword` to those paths and frames."""
    names = []
    for number, source in enumerate(sources, 1):
        names.append(source)
        if isinstance(source, _library.Handle):
            kind = "training" if keyword == "train_files" else "evaluation"
            names[-1] = f"the {kind} frame" + (f" {number}" if len(sources) > 1 else "")
            _library.call("NameFrame", job, _library.encode(names[-1]), source)
    _keywords.apply(job, {keyword: names})


def _job_of(path: Paths | None, keywords: dict[str, Any]) -> _library.Handle:
    inputs = {name: keywords.pop(name, None) for name in ("train_files", "eval_files")}
    job = _keywords.new_job({}) if path is None else _library.Handle("Job", "LoadJob", _library.encode(path))
    _keywords.apply(job, keywords)
    for keyword, given in inputs.items():
        sources = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        for i, source in enumerate(sources):
            if not isinstance(source, str | os.PathLike):
                from tessera import _frames

                sources[i] = _frames.to_frame(_frames.to_arrow(source), job)
        name_frames(job, keyword, sources)
    return job


def run_training(
    job: _library.Handle, directory: Paths | None, restart: bool, verbosity: str | None
) -> Result:
    summary = _run(verbosity, "Train", job, int(restart))
    if directory is not None and (report := Path(directory, "report.html")).is_file():
        summary.report = report.read_text("utf-8", "replace")
    return summary


def train(
    job: Paths | None = None, *, restart: bool = False, verbosity: str | None = None, **keywords: Any
) -> Result:
    """Trains, or resumes the job in `job_dir`, and returns what summary.json has.

    Each flag of `tessera train` is a keyword, and overrides the job file `job`. Besides paths, `train_files`
    and `eval_files` take frames and Arrow streams. Ctrl-C saves the model, and the same call resumes it.
    """
    return run_training(_job_of(job, keywords), keywords.get("job_dir"), restart, verbosity)


def plan(job: Paths | None = None, *, verbosity: str | None = None, **keywords: Any) -> Result:
    """Returns the tables and the memory that `train` would need, and whether that "fits"."""
    return _run(verbosity, "Plan", _job_of(job, keywords))


def evaluate(model: Paths, files: Any, *, verbosity: str | None = None, **keywords: Any) -> Result:
    """Returns the metrics of a saved model on paths or frames. The keywords are the flags of `tessera eval`."""
    return _run(verbosity, "Eval", _library.encode(model), _job_of(None, {**keywords, "eval_files": files}))
