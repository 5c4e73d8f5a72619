"""From scikit-learn's X, y and sample_weight to one table, and what an estimator remembers of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, column_or_1d

from tessera import _frames
from tessera._errors import BadDataError, BadJobError


@dataclass
class Columns:
    """Those of X."""

    names: list[str]  # Empty for a sparse matrix.
    count: int
    are_named: bool

    @staticmethod
    def of(X: Any, label: str | None) -> tuple["Columns", Any]:
        """With the rows of X, in which `label` is no feature."""
        X = _checked(X)
        rows = _frames.to_arrow(X)
        if _frames.is_sparse(X):
            return Columns([], X.shape[1], False), rows
        names = [name for name in rows.schema.names if name != label]
        return Columns(names, len(names), _frames.has_names(X)), rows

    def match(self, X: Any, estimator: str) -> Any:
        """The rows of another X. Its columns go by name if both have names, and otherwise by position."""
        X = _checked(X)
        if _frames.has_names(X) and (self.are_named or not self.count):
            return _frames.to_arrow(X)
        rows = None if _frames.is_sparse(X) else _frames.to_arrow(X)
        count = X.shape[1] if rows is None else len(rows.schema)
        if self.count and count != self.count:
            raise BadDataError(
                f"X has {count} features, but {estimator} is expecting {self.count} features as input"
            )
        if not self.names:
            from scipy import sparse

            return _frames.to_arrow(sparse.csr_array(X))
        rows = _frames.to_arrow(X.toarray()) if rows is None else rows
        if isinstance(rows, pa.Table):
            return rows.rename_columns(self.names)
        schema = rows.schema.empty_table().rename_columns(self.names).schema
        return pa.RecordBatchReader.from_batches(schema, (batch.rename_columns(self.names) for batch in rows))

    def unused_name(self, wish: str, *taken: str) -> str:
        """The engine would take names that differ only in case for one."""
        names = {name.strip().casefold() for name in (*(self.names or [_frames.SPARSE_COLUMN]), *taken)}
        while wish.strip().casefold() in names:
            wish += "_"
        return wish


def _checked(X: Any) -> Any:
    if _frames.is_frame(X):
        return X
    try:
        return check_array(X, dtype=None, accept_sparse=True, ensure_all_finite=False)
    except ValueError as error:
        raise BadDataError(str(error)) from None


def _vector(values: Any, name: str) -> NDArray[Any]:
    try:
        vector: NDArray[Any] = column_or_1d(values, warn=name == "y")
    except ValueError:
        raise BadDataError(f"{name} should be a 1d array, got an array of shape {np.shape(values)}") from None
    return vector


def spelling_of(label: object) -> str:
    """As a file has it."""
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


class Classes:
    """Collects the classes of the labels that it spells."""

    def __init__(self) -> None:
        self._seen: list[Any] = []

    def spell(self, labels: Any) -> Any:
        if pa.types.is_dictionary(labels.type):
            labels = labels.cast(labels.type.value_type)
        distinct = pc.unique(labels)
        if pa.types.is_floating(labels.type) and not all(each.is_integer() for each in distinct.to_pylist()):
            raise BadDataError(
                "Unknown label type: continuous. Classes are whole numbers or words; for other numbers, use a Regressor"
            )
        self._seen = [pc.unique(pa.concat_arrays([*self._seen, distinct]))]
        spellings = pa.array(map(spelling_of, distinct.to_pylist()), pa.string())
        return pa.DictionaryArray.from_arrays(
            pa.chunked_array([pc.index_in(labels, distinct)]).combine_chunks(), spellings
        )

    def found(self) -> NDArray[Any]:
        return np.sort(self._seen[0].to_numpy(zero_copy_only=False))


def check_distinct(classes: list[Any]) -> None:
    """A model keeps its classes as a file would spell them."""
    first_of: dict[object, Any] = {}
    for each in classes:
        spelling = spelling_of(each)
        key = Decimal(spelling) if re.fullmatch(r"[-+]?\d+\.?\d*", spelling) else spelling
        if (first := first_of.setdefault(key, each)) is not each:
            raise BadDataError(
                f"y spells one class as {first!r} and as {each!r}; make them the same, or rename one"
            )


class Labelled:
    """Adds labels and weights to the pieces of X."""

    def __init__(
        self, label: str, y: Any, weight: str, sample_weight: Any, convert: Callable[[Any], Any]
    ) -> None:
        self._label, self._weight, self._convert = label, weight, convert
        self.y = None if y is None else _vector(y, "y")
        self._weights = (
            None if sample_weight is None else _vector(sample_weight, "sample_weight").astype(float)
        )
        if self._weights is not None and not self._weights.any():
            raise BadDataError("every sample_weight is zero")
        self.rows = 0

    def __call__(self, first: int, table: Any) -> Any:
        self.rows = first + len(table)
        self.check_length(is_whole=False)
        if self.y is not None:
            labels = _frames.column_of(self.y[first : self.rows] if len(table) else self.y[:1])[: len(table)]
        elif self._label in table.schema.names:
            labels = table[self._label]
        else:
            raise BadJobError(f"y is None, and X has no column {self._label!r} to take its place")
        if labels.null_count or (
            pa.types.is_floating(labels.type) and pc.all(pc.is_finite(labels)).as_py() is False
        ):
            raise BadDataError("Input y contains NaN, infinity or a missing value; leave those rows out")
        replaced = {self._label} if self._weights is None else {self._label, self._weight}
        table = table.select([i for i, name in enumerate(table.schema.names) if name not in replaced])
        table = table.append_column(self._label, self._convert(labels))
        if self._weights is None:
            return table
        return table.append_column(self._weight, pa.array(self._weights[first : self.rows]))

    def check_length(self, rows: int | None = None, *, is_whole: bool = True) -> None:
        rows = self.rows if rows is None else rows
        for name, values in (("y", self.y), ("sample_weight", self._weights)):
            if values is not None and (len(values) < rows or (is_whole and len(values) > rows)):
                shown = f"{rows}" if is_whole else f"at least {rows}"
                raise BadDataError(
                    f"X has {shown} rows and {name} {len(values)}: inconsistent numbers of samples"
                )
