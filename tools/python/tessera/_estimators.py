"""Estimators for scikit-learn."""

import dataclasses
import inspect
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from tessera import _frames, _jobs, _keywords, _library
from tessera._classes import Speller, classes_of, spellings_of
from tessera._console import Console
from tessera._errors import BadDataError, BadJobError
from tessera._examples import Columns, Labelled
from tessera._models import ESTIMATOR_FILE, Model, OnlineModel

if TYPE_CHECKING:
    from typing_extensions import Self

# What fit's arguments and save settle, and what concerns only files.
_NOT_PARAMETERS = {"train_files", "eval_files", "job_dir", "positive_label", "negative_label"}
_NOT_PARAMETERS |= {"format", "column_names", "separator"}
_PARAMETERS = [name for name in _keywords.KEYWORDS if name not in _NOT_PARAMETERS] + ["verbosity"]
_OTHER_NAMES = {"random_state": "seed", "n_jobs": "threads", "verbose": "verbosity"}
_OTHER_NAMES |= {"batch_size": "train_batch_size"}
_FORMAT_VERSION = 1
_ROWS_LEARNED_AT_ONCE = 1 << 14


class _Estimator(BaseEstimator):  # type: ignore[misc]
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    summary_: _jobs.Result
    _model: Model
    _columns: Columns
    _classes: NDArray[Any] | None  # In the model's order, which need not be sorted as classes_ is.

    def __init__(self, **keywords: Any) -> None:
        for name in keywords.keys() & _NOT_PARAMETERS:
            raise BadJobError(
                f"{name} is a keyword of tessera.train; an estimator has fit(X, y) and save(folder)"
            )
        for name in keywords.keys() & _OTHER_NAMES:
            raise BadJobError(f"there is no keyword {name!r}; here it is called {_OTHER_NAMES[name]!r}")
        # It refuses them, and names the nearest.
        _keywords.new_job(dict.fromkeys(keywords.keys() - _PARAMETERS))
        for name in _PARAMETERS:
            setattr(self, name, keywords.get(name))

    # scikit-learn reads the parameters from here.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in _PARAMETERS]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.string = inputs.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None, eval_set: Any = None
    ) -> "Self":
        """Trains a new model. Without `y`, the labels are the column of X that the keyword `label` names.

        `eval_set` is (X, y) or (X, y, sample_weight), or a list of those. It is scored into `summary_`, and
        steers training only with `patience`.
        """
        parent = self._parent(continues=self.warm_start is True)
        columns, rows, label = self._read(X, y, parent)
        model = Model.temporary(self.spill_dir, self.host_memory)
        weight = self.weight or columns.unused_name("weight", label)
        keywords = self._keywords(parent) | {"job_dir": model.path, "label": label}
        for_copies = _keywords.new_job(keywords)

        def frame_of(rows: Any, y: Any, weights: Any, speller: Speller) -> tuple[_library.Handle, Labelled]:
            labelled = self._labelled(rows, label, y, weight, weights, speller)
            frame = _frames.to_frame(rows, for_copies, labelled)
            labelled.check_length()
            return frame, labelled

        classes = None if parent is None else parent._classes
        speller = Speller(classes)
        frame, labelled = frame_of(rows, y, sample_weight, speller)
        if classes is None and isinstance(self, Classifier):
            classes = speller.found()
            if labelled.y is not None and labelled.y.dtype != object:
                classes = classes.astype(labelled.y.dtype)
        if sample_weight is not None or (parent is not None and self.weight is None):
            keywords["weight"] = "" if sample_weight is None else weight  # And not the parent's.
        job = self._job_of(keywords, classes)
        _jobs.name_frames(job, "train_files", [frame])
        evaluated = []
        for each in [eval_set] if isinstance(eval_set, tuple) else eval_set or []:
            if not isinstance(each, tuple | list) or len(each) not in (2, 3):
                raise BadJobError("eval_set is (X, y) or (X, y, sample_weight), or a list of those")
            if len(each) == 3 and sample_weight is None and self.weight is None:
                raise BadJobError("eval_set has weights, which count only beside a sample_weight")
            its_X, its_y, its_weights = (*each, None)[:3]
            evaluated.append(
                frame_of(columns.match(its_X, type(self).__name__), its_y, its_weights, Speller(classes))[0]
            )
        _jobs.name_frames(job, "eval_files", evaluated)
        summary = _jobs.run_training(job, model.path, False, self.verbosity)
        if summary["model_step"] is None:
            raise BadJobError("an estimator needs its model saved; leave out checkpoint_steps=0")
        self._adopt(model, columns, classes)
        self.summary_ = summary
        return self

    def _learn(self, X: Any, y: Any, sample_weight: Any, classes: NDArray[Any] | None) -> None:
        parent = self._parent(continues=True)
        columns, rows, label = self._read(X, y, parent)
        classes = classes if parent is None else parent._classes
        settings = repr(self._keywords(None))
        online = getattr(self, "_model", None)
        if not isinstance(online, OnlineModel) or online.settings != settings:
            online = None
        weight = self.weight or columns.unused_name("weight", label)
        labelled = self._labelled(rows, label, y, weight, sample_weight, Speller(classes))
        for first, piece in _frames.pieces_of(rows, _ROWS_LEARNED_AT_ONCE):
            table = labelled(first, piece)
            if weight not in table.schema.names and self.weight is None:  # A later call may bring weights.
                table = table.append_column(weight, pa.repeat(1, len(table)))
            if online is None:
                online = OnlineModel.temporary(
                    self.spill_dir, self.host_memory, console=Console(self.verbosity)
                )
                online.label, online.settings = label, settings
                keywords = self._keywords(parent) | {"job_dir": online.path, "label": label, "weight": weight}
                online.start(
                    self._job_of(keywords, classes), table, None if parent is None else parent._model
                )
                self._adopt(online, columns, classes)
            online.learn(table)
        labelled.check_length()

    def _parent(self, continues: bool) -> "_Estimator | None":
        """The one whose model training starts from."""
        if continues and self.__sklearn_is_fitted__():
            return self
        if self.warm_start is None or isinstance(self.warm_start, bool | np.bool_):
            return None
        parent = load(self.warm_start, host_memory=self.host_memory)
        if isinstance(parent, Classifier) != isinstance(self, Classifier):
            raise BadJobError(f"warm_start: {self.warm_start} holds the model of a {type(parent).__name__}")
        return parent

    def _keywords(self, parent: "_Estimator | None") -> dict[str, Any]:
        keywords = {name: getattr(self, name) for name in _PARAMETERS if name != "verbosity"}
        return keywords | {"warm_start": None if parent is None else parent._model.current_path()}

    def _read(self, X: Any, y: Any, parent: "_Estimator | None") -> tuple[Columns, Any, str]:
        """The columns and the rows of X, and the name for the labels."""
        if parent is not None:
            model = parent._model
            label = model.label if isinstance(model, OnlineModel) else model.describe()["label"]
            return parent._columns, parent._columns.match(X, type(self).__name__), label
        if y is None and self.label is None:
            raise BadJobError(
                f"{type(self).__name__} requires y to be passed, but the target y is None; "
                "give it, or name a column of X with the keyword label"
            )
        columns, rows = Columns.of(X, self.label)
        # With the name of y, the command line finds the labels in a file of the same rows.
        name = getattr(y, "name", None)
        wish = name if isinstance(name, str) and name.strip() else "label"
        return columns, rows, self.label or columns.unused_name(wish)

    def _labelled(
        self, rows: Any, label: str, y: Any, weight: str, weights: Any, speller: Speller
    ) -> Labelled:
        labelled = Labelled(
            label, y, weight, weights, speller if isinstance(self, Classifier) else _as_numbers
        )
        if isinstance(rows, pa.Table):
            labelled.check_length(len(rows))
        return labelled

    def _job_of(self, keywords: dict[str, Any], classes: NDArray[Any] | None) -> _library.Handle:
        raise NotImplementedError

    def _adopt(self, model: Model, columns: Columns, classes: NDArray[Any] | None) -> None:
        for name in ("summary_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._model, self._columns, self.n_features_in_ = model, columns, columns.count
        if columns.are_named:
            self.feature_names_in_ = np.array(columns.names, object)
        self._classes = classes
        if classes is not None:
            self.classes_ = np.sort(classes)

    def _score(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        return self._model.score(self._columns.match(X, type(self).__name__), self.threads)

    def save(self, path: _jobs.Paths) -> None:
        """Writes a job directory, for `tessera.load`, the command line and the library."""
        check_is_fitted(self)
        if "://" in os.fspath(path):
            raise BadJobError(f"save writes to a local folder, which {path} is not")
        given = {name: value for name, value in self.get_params().items() if value is not None}
        state = self._state() | {"parameters": given, "model": _contract_of(self._model)}
        self._model.save(Path(path), json.dumps(state, indent=1, default=_plain))

    def _state(self) -> dict[str, Any]:
        state = {"format_version": _FORMAT_VERSION, "columns": dataclasses.asdict(self._columns)}
        if (classes := self._classes) is not None:
            is_time = classes.dtype.kind in "mM"
            values = classes.astype(np.int64) if is_time else classes
            state["classes"] = {"dtype": classes.dtype.str, "values": values.tolist()}
        return state

    def _restore(self, model: Model, state: dict[str, Any]) -> None:
        _check_version(state)
        classes = state.get("classes")
        self._adopt(
            model, Columns(**state["columns"]), classes and np.array(classes["values"], classes["dtype"])
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value
            for name, value in vars(self).items()
            if name not in ("_model", "_columns", "_classes")
        }
        if self.__sklearn_is_fitted__():
            state["_fitted"] = self._state() | {
                "files": {file.name: file.read_bytes() for file in self._model.files()}
            }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(dict.fromkeys(_PARAMETERS))  # An earlier release had fewer.
        if fitted := state.get("_fitted"):
            self._restore(Model.of_files(fitted["files"], state.get("host_memory")), fitted)
        self.__dict__.update({name: value for name, value in state.items() if name != "_fitted"})


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts one of two or more classes. Its parameters are the keywords of `tessera.train`."""

    __module__ = "tessera"
    classes_: NDArray[Any]

    def _job_of(self, keywords: dict[str, Any], classes: NDArray[Any] | None) -> _library.Handle:
        names = [] if classes is None else spellings_of(classes)
        if len(names) < 2:
            raise BadDataError("y has one class only, and nothing can be learned from that")
        loss = str(self.loss or ("logistic" if len(names) == 2 else "softmax")).lower()
        if loss != "softmax" and (loss != "logistic" or len(names) > 2):
            raise BadJobError(f"loss={self.loss!r} cannot tell {len(names)} classes apart; leave it out")
        label = {"classes": names} if loss == "softmax" else {"negative": names[:1], "positive": names[1:]}
        return _keywords.new_job(keywords | {"loss": loss}, json.dumps({"label": label}))

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> "Self":
        """Learns from the rows once, in order. The first call needs all `classes`, and settles the features."""
        given = None if classes is None else np.unique(np.asarray(classes))
        if not self.__sklearn_is_fitted__():
            if given is None and self.warm_start in (None, True, False):
                raise BadJobError("classes must be passed on the first call to partial_fit")
        elif given is not None and not np.array_equal(given, self.classes_):
            raise BadJobError(f"classes={given} is not the same as the model's, {self.classes_}")
        self._learn(X, y, sample_weight, given)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`."""
        scores = self._score(X)
        scores = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        return scores[:, np.argsort(np.asarray(self._classes))]

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts a number, or with loss="logistic" a rate. Its parameters are the keywords of `tessera.train`."""

    __module__ = "tessera"

    def _job_of(self, keywords: dict[str, Any], classes: NDArray[Any] | None) -> _library.Handle:
        loss = str(self.loss or "squared").lower()
        if loss == "softmax":
            raise BadJobError("loss='softmax' predicts classes; use a Classifier")
        return _keywords.new_job(
            keywords | {"loss": loss}, "label { rates: true }" if loss == "logistic" else ""
        )

    def partial_fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> "Self":
        """Learns from the rows once, in order. The first call settles the features and the label's scale."""
        self._learn(X, y, sample_weight, None)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._score(X)[:, 0]


def _as_numbers(labels: Any) -> Any:
    return labels.cast(pa.int8()) if pa.types.is_boolean(labels.type) else labels


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, set | range) else str(value)


def _check_version(state: dict[str, Any]) -> None:
    if state["format_version"] > _FORMAT_VERSION:
        raise BadDataError("a later release of Tessera saved this estimator; upgrade the package")


def _contract_of(model: Model) -> dict[str, Any]:
    return {name: model.describe()[name] for name in ("columns", "label", "labels")}


def _state_of_job(description: dict[str, Any]) -> dict[str, Any]:
    """For a model that no estimator saved."""
    names = description["columns"]
    is_sparse = names == [_frames.SPARSE_COLUMN]
    columns = Columns([], 0, False) if is_sparse else Columns(names, len(names), True)
    state = {"format_version": _FORMAT_VERSION, "columns": dataclasses.asdict(columns), "parameters": {}}
    if description["labels"]:
        classes = classes_of(description["labels"])
        return state | {"classes": {"dtype": classes.dtype.str, "values": classes.tolist()}}
    return state | {"parameters": {"loss": "logistic"} if description["predicts_probability"] else {}}


def load(path: _jobs.Paths, *, host_memory: str | int | None = None) -> Classifier | Regressor:
    """Opens a job directory or an export, whatever made it. Tables beyond `host_memory` stay on disk."""
    model = Model(os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(path), host_memory)
    model.load()
    state = _state_of_job(model.describe())
    if (file := Path(model.path, ESTIMATOR_FILE)).is_file():
        try:
            saved = json.loads(file.read_bytes())
        except ValueError as error:
            raise BadDataError(f"{file} is damaged ({error}); without it, the model still loads") from None
        _check_version(saved)
        if saved["model"] == _contract_of(model):  # Otherwise another job has since replaced the model.
            state = saved
    parameters = state["parameters"] | ({} if host_memory is None else {"host_memory": host_memory})
    is_softmax = len(model.describe()["classes"]) == 2  # Which two classes would not imply.
    estimator = (Classifier if "classes" in state else Regressor)(
        **parameters | ({"loss": "softmax"} if is_softmax else {})
    )
    estimator._restore(model, state)
    return estimator
