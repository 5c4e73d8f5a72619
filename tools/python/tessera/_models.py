"""An estimator's model: its files, the scoring of rows, and learning online."""

import ctypes
import os
import shutil
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tessera import _frames, _library
from tessera._console import Console
from tessera._errors import BadJobError, Error

ESTIMATOR_FILE = "estimator.json"
_FILES = ("model.txtpb", "model-*.txtpb", "model-*.rank*.bin", "model.safetensors", "features.json")
_RECORDS = ("summary.json", "report.html", "metrics.jsonl", ESTIMATOR_FILE)
_ROWS_AT_ONCE = 1 << 14


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # And not a forked child.
        shutil.rmtree(path, ignore_errors=True)


def _files_in(folder: Path) -> list[Path]:
    return [file for pattern in _FILES + _RECORDS for file in folder.glob(pattern)]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(a: Path, b: Path) -> None:
    from_here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    if ctypes.CDLL(None, use_errno=True).renameat2(from_here, bytes(a), from_here, bytes(b), exchange) != 0:
        raise Error(f"cannot replace {b}: {os.strerror(ctypes.get_errno())}; save to a new folder")


def _with_all_fields(table: Any, columns: list[str]) -> Any:
    """A column of dictionaries has only the fields that its rows do. The others are missing values."""
    if not any(pa.types.is_struct(kind) or pa.types.is_null(kind) for kind in table.schema.types):
        return table
    flat = table
    while any(map(pa.types.is_struct, flat.schema.types)):
        flat = flat.flatten()
    for name in set(columns) - set(flat.schema.names):
        if "." in name and name.partition(".")[0] in table.schema.names:
            table = table.append_column(name, pa.nulls(len(table)))
    return table


class Model:
    """A saved model, which is loaded when it first scores. Many threads may score at once."""

    def __init__(self, path: str, memory_limit: object = None) -> None:
        self.path = path
        self._limit = None if memory_limit is None else _library.encode(str(memory_limit))
        self._lock = threading.Lock()
        self._opened: _library.Handle | None = None
        self._description: dict[str, Any] = {}
        self._stamps: dict[str, int] | None = None  # Of files that others may replace, as they were loaded.

    @classmethod
    def temporary(cls, spill_dir: Any, memory_limit: object, **more: Any) -> Any:
        """In an empty folder, which lasts as long as the model."""
        parent = os.fspath(spill_dir) if spill_dir not in (None, "none") else None
        if parent is not None:
            os.makedirs(parent, exist_ok=True)
        model = cls(os.path.abspath(tempfile.mkdtemp(prefix="tessera-", dir=parent)), memory_limit, **more)
        weakref.finalize(model, _remove, model.path, os.getpid())
        return model

    @classmethod
    def of_files(cls, files: Mapping[str, bytes], memory_limit: object) -> "Model":
        model: Model = cls.temporary(None, memory_limit)
        for name, content in files.items():
            Path(model.path, Path(name).name).write_bytes(content)
        return model

    def load(self) -> None:
        """Loads it now, and notes its files, since they are not ours."""
        self._stamps = self._stamps_now()
        self._open()

    def _stamps_now(self) -> dict[str, int]:
        return {
            file.name: file.stat().st_mtime_ns for pattern in _FILES for file in Path(self.path).glob(pattern)
        }

    def _flush(self) -> None:
        """Brings the files up to date."""

    def _open(self) -> tuple[_library.Handle, dict[str, Any]]:
        with self._lock:
            self._flush()
            if self._opened is None:
                self._opened = _library.Handle("Model", "OpenModel", _library.encode(self.path), self._limit)
                self._description = _library.result_of("DescribeModel", self._opened)[0]
            return self._opened, self._description

    def describe(self) -> dict[str, Any]:
        return self._open()[1]

    def current_path(self) -> str:
        """Where its files are, once they hold the model that scores."""
        with self._lock:
            self._flush()
        if self._stamps is not None and self._stamps != self._stamps_now():
            raise Error(f"the model in {self.path} has changed since it was loaded; load it again")
        return self.path

    def files(self) -> list[Path]:
        if not os.path.isdir(self.current_path()):
            raise BadJobError(f"only a model from a local folder can be copied, which {self.path} is not")
        return _files_in(Path(self.path))

    def save(self, path: Path, estimator: str) -> None:
        """The copy appears whole, and replaces nothing but an earlier one."""
        path = path.resolve()
        earlier = set(path.iterdir()) if path.is_dir() else {path} if path.exists() else set()
        if earlier and (path / ESTIMATOR_FILE not in earlier or earlier - set(_files_in(path))):
            raise BadJobError(f"{path} holds something other than a saved estimator; give a new folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
            draft = Path(scratch, "model")
            draft.mkdir()
            for file in self.files():
                shutil.copy2(file, draft)
            (draft / ESTIMATOR_FILE).write_text(estimator, "utf-8")
            for each in (*draft.iterdir(), draft):
                _sync(each)
            if path.exists():
                shutil.copymode(path, draft)
            (_exchange if earlier else os.rename)(draft, path)
            _sync(path.parent)

    def score(self, rows: Any, threads: int | None) -> NDArray[np.float64]:
        """A row for each of `rows`: the probability of each of several classes, or else one value."""
        model, description = self._open()
        classes = len(description["classes"])

        def score_piece(first: int, table: Any) -> NDArray[Any]:
            values = np.empty((len(table), 1))
            probabilities = np.empty((len(table), classes), np.float32)
            bad_row = ctypes.c_int64()
            frame = _frames.hold(_with_all_fields(table, description["columns"]))
            try:
                _library.call(
                    "Score", model, frame, values.ctypes, probabilities.ctypes, ctypes.byref(bad_row)
                )
            except Error as error:
                raise (
                    error if bad_row.value < 0 else type(error)(f"row {first + bad_row.value + 1}: {error}")
                ) from None
            # They add up to 1 as floats, and scikit-learn checks that they do as doubles.
            return probabilities / probabilities.sum(1, np.float64, keepdims=True) if classes else values

        scores: list[NDArray[Any]] = [np.empty((0, classes or 1))]
        threads = int(threads or len(os.sched_getaffinity(0)))
        if threads < 1:
            raise BadJobError(f"threads={threads} is not a number of threads; leave it out for all cores")
        running: deque[Future[NDArray[Any]]] = deque()
        with ThreadPoolExecutor(threads, "tessera") as pool:
            for first, table in _frames.pieces_of(rows, _ROWS_AT_ONCE):
                if first == 0 and len(table) < _ROWS_AT_ONCE:  # Mostly all there is, and not worth a thread.
                    scores.append(score_piece(first, table))
                    continue
                running.append(pool.submit(score_piece, first, table))
                if len(running) > 2 * threads:  # A stream is read no faster than it is scored.
                    scores.append(running.popleft().result())
            scores += [each.result() for each in running]
        return np.concatenate(scores)


class OnlineModel(Model):
    """One that stays in a trainer's memory, and is saved only when its files are needed."""

    def __init__(self, path: str, memory_limit: object, console: Console) -> None:
        super().__init__(path, memory_limit)
        self.label = ""
        self.settings = ""  # Those of the estimator that started it.
        self._owner = os.getpid()
        self._console = console
        self._trainer: _library.Handle | None = None
        self._is_saved = False
        self._parent: Model | None = None

    def start(self, job: _library.Handle, sample: Any, parent: Model | None) -> None:
        self._parent = parent  # A warm start reads its files until the first save.
        frame = _frames.hold(sample)
        self._trainer = self._console.run(
            lambda callbacks: _library.Handle("Trainer", "CreateTrainer", job, frame, callbacks)
        )

    def _own_trainer(self) -> _library.Handle | None:
        if os.getpid() != self._owner:  # Its threads are not there.
            raise Error("a forked process cannot take over a partial_fit; pickle the estimator to it instead")
        return self._trainer

    def learn(self, table: Any) -> None:
        frame = _frames.hold(table)
        with self._lock:
            trainer, self._is_saved = self._own_trainer(), False
            learned, _ = _library.result_of("Learn", trainer, frame)
        if skipped := learned["skipped"]:
            self._console.warn(
                "bad_rows", f"skipped {len(skipped)} of {len(table)} rows; {skipped[0]['error']}"
            )

    def _flush(self) -> None:
        if not self._is_saved:
            _library.call("SaveTrainer", self._own_trainer())
            self._is_saved, self._opened, self._parent = True, None, None
