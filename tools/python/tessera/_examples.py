"""From scikit-learn's X, y and sample_weight to one table, and what an estimator remembers of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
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
    units: dict[str, str] = field(default_factory=dict)  # Of durations, which count as their ticks.

    @staticmethod
    def of(X: Any, label: str | None) -> tuple["Columns", Any]:
        """With the rows of X, in which `label` is no feature."""
        X = _checked(X)
        rows = _frames.to_arrow(X)
        if _frames.is_sparse(X):
            return Columns([], X.shape[1], False), rows
        names = [name for name in rows.schema.names if name != label]
        if not names:
            raise BadDataError("X has no columns to learn from")
        units = {each.name: each.type.unit for each in rows.schema if pa.types.is_duration(each.type)}
        return Columns(names, len(names), _frames.has_names(X), units), rows

    def match(self, X: Any, estimator: str) -> Any:
        """The rows of another X. Its columns go by name if both have names, and otherwise by position."""
        rows = self._named(_checked(X), estimator)
        return _frames.changed(rows, self._in_units) if self.units else rows

    def _in_units(self, table: Any) -> Any:
        for i, each in enumerate(table.schema):
            if each.name in self.units and pa.types.is_duration(each.type):
                table = table.set_column(
                    i, each.name, table[i].cast(pa.duration(self.units[each.name]), safe=False)
                )
        return table

    def _named(self, X: Any, estimator: str) -> Any:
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
        return _frames.changed(rows, lambda table: table.rename_columns(self.names))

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
        # As an array, since scikit-learn would make floats of pandas's nullable integers.
        vector: NDArray[Any] = column_or_1d(
            values.to_numpy() if hasattr(values, "iloc") else values, warn=name == "y"
        )
    except ValueError:
        raise BadDataError(f"{name} should be a 1d array, got an array of shape {np.shape(values)}") from None
    return vector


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
        if self._weights is not None and not (np.isfinite(self._weights) & (self._weights >= 0)).all():
            raise BadDataError("sample_weight has a value that is negative, NaN or infinite")
        if self._weights is not None and not self._weights.any():
            raise BadDataError("every sample_weight is zero")
        self.rows = 0

    def __call__(self, first: int, table: Any) -> Any:
        self.rows = first + len(table)
        self.check_length(is_whole=False)
        if self.y is not None:
            labels = _frames.column_of(self.y[first : self.rows] if len(table) else self.y[:1], "y")[
                : len(table)
            ]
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
        if is_whole and rows == 0:
            raise BadDataError("X has no rows")
        for name, values in (("y", self.y), ("sample_weight", self._weights)):
            if values is not None and (len(values) < rows or (is_whole and len(values) > rows)):
                shown = f"{rows}" if is_whole else f"at least {rows}"
                raise BadDataError(
                    f"X has {shown} rows and {name} {len(values)}: inconsistent numbers of samples"
                )
