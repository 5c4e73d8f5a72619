"""From the tables of Python's libraries to Arrow's, and from those to the library's frames."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tessera import _library
from tessera._errors import BadDataError

SPARSE_COLUMN = "features"  # As in a libsvm file.
_ROWS_OF_A_QUERY_BATCH = 1 << 16


def _is(data: object, module: str, kind: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def is_sparse(data: object) -> bool:
    return _is(data, "scipy.sparse", "sparray") or _is(data, "scipy.sparse", "spmatrix")


def _is_query(data: object) -> bool:
    is_duckdb = _is(data, "duckdb", "DuckDBPyRelation") or _is(data, "duckdb", "DuckDBPyConnection")
    return is_duckdb or _is(data, "polars", "LazyFrame")


def is_frame(data: object) -> bool:
    """Whether its columns have types of their own."""
    is_column = _is(data, "pandas", "Series") or _is(data, "polars", "Series")
    if _is(data, "pandas", "DataFrame") or _is_query(data) or isinstance(data, Mapping):
        return True
    has_fields = isinstance(data, np.ndarray) and data.dtype.names is not None
    return has_fields or (hasattr(data, "__arrow_c_stream__") and not is_column)


def has_names(data: Any) -> bool:
    if _is(data, "pandas", "DataFrame"):
        return any(isinstance(name, str | tuple) for name in data.columns)
    return is_frame(data)


def column_of(values: Any, name: str) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Values of several types count as their texts, as in a file.
        return pa.array([None if _is_missing(each) else str(each) for each in values], pa.large_string())
    except (pa.ArrowNotImplementedError, UnicodeError) as error:
        raise BadDataError(f"{name!r} cannot be read: {error}") from None


def _is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NA or value is pandas.NaT):
        return True
    return value is None or (isinstance(value, float | np.floating) and bool(np.isnan(value)))


def _column_of_series(series: Any, name: str) -> Any:
    if _is(series.dtype, "pandas", "SparseDtype"):
        series = series.sparse.to_dense()
    if _is(getattr(series.dtype, "categories", None), "pandas", "IntervalIndex"):  # As pandas.cut makes them.
        series = series.cat.rename_categories(str)
    return column_of(series, name)


def _table_of_sparse(matrix: Any) -> Any:
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    values = matrix.data.astype(np.int8) if matrix.dtype == bool else matrix.data
    offsets = pa.array(matrix.indptr, pa.int32())
    return pa.table({SPARSE_COLUMN: pa.MapArray.from_arrays(offsets, matrix.indices, values)})


def to_arrow(data: Any) -> Any:
    """A Table of what is in memory, without a copy where the layouts agree; or else a RecordBatchReader."""
    if is_sparse(data):
        return _table_of_sparse(data)
    if _is(data, "pandas", "DataFrame"):
        names = list(map(str, data.columns)) if has_names(data) else [f"x{i}" for i in range(data.shape[1])]
        return pa.table(
            [_column_of_series(series, name) for name, (_, series) in zip(names, data.items())], names
        )
    if isinstance(data, Mapping):
        return pa.table({str(name): column_of(values, name) for name, values in data.items()})
    if _is(data, "polars", "LazyFrame"):
        return pa.RecordBatchReader.from_stream(data.collect_batches(chunk_size=_ROWS_OF_A_QUERY_BATCH))
    if _is(data, "polars", "DataFrame"):  # Its stream would copy all chunks into one.
        return data.to_arrow(compat_level=sys.modules["polars"].CompatLevel.newest())
    if isinstance(data, pa.Table | pa.RecordBatch):
        return pa.table(data)
    if _is_query(data) and hasattr(data, "to_arrow_reader"):
        return data.to_arrow_reader(_ROWS_OF_A_QUERY_BATCH)  # Its own batches have a million rows.
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    array = np.asarray(data)
    if array.dtype.names:
        return pa.table({name: column_of(array[name], name) for name in array.dtype.names})
    if array.ndim != 2:
        raise BadDataError(
            f"a {type(data).__name__} of {array.ndim} dimensions is no table; give a frame, a matrix or an Arrow stream"
        )
    return pa.table({f"x{i}": column_of(column, f"x{i}") for i, column in enumerate(array.T)})


def changed(rows: Any, change: Callable[[Any], Any]) -> Any:
    """What to_arrow gave, with `change` made to each of its tables."""
    if isinstance(rows, pa.Table):
        return change(rows)
    batches = (batch for each in rows for batch in change(pa.table(each)).to_batches())
    return pa.RecordBatchReader.from_batches(change(_empty(rows.schema)).schema, batches)


def _empty(schema: Any) -> Any:
    return pa.Table.from_batches([], schema)


def pieces_of(rows: Any, most: int = sys.maxsize) -> Iterator[tuple[int, Any]]:
    """Tables of up to `most` rows, each with the number of its first."""
    first = 0
    for table in [rows] if isinstance(rows, pa.Table) else map(pa.table, rows):
        for start in range(0, len(table), most):
            yield first + start, table.slice(start, min(most, len(table)))
        first += len(table)


def hold(table: Any) -> _library.Handle:
    return _library.frame_of("HoldFrame", table)


def to_frame(
    rows: Any, job: _library.Handle, change: Callable[[int, Any], Any] = lambda _, table: table
) -> _library.Handle:
    """Of what to_arrow gave. `change` gets each of its pieces, and returns the table to take instead."""
    if isinstance(rows, pa.Table):
        return hold(change(0, rows))
    raised: list[BaseException] = []

    # The library would pass on only an exception's text, and never Ctrl-C.
    def batches() -> Iterator[Any]:
        try:
            for piece in pieces_of(rows):
                yield from change(*piece).to_batches()
        except BaseException as error:  # noqa: BLE001
            raised.append(error)

    schema = change(0, _empty(rows.schema)).schema
    frame = _library.frame_of("SpoolFrame", pa.RecordBatchReader.from_batches(schema, batches()), job)
    if raised:
        raise raised[0]
    return frame
