"""A classifier's classes: Python's values on one side, and on the other their spellings in the model."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tessera._errors import BadDataError


def _spelling_of(label: object) -> str:
    """As a file has it."""
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def _meaning_of(label: object) -> Decimal | str:
    """The same for all that a job takes for one label, and for Python's equal numbers."""
    if isinstance(label, int | float):
        return Decimal(label)
    spelling = _spelling_of(label)
    if re.fullmatch(r"[-+]?\d+\.?\d*", spelling):
        return Decimal(spelling)
    return spelling.lower() if spelling.lower() in ("yes", "no", "true", "false") else spelling


def spellings_of(classes: NDArray[Any]) -> list[str]:
    first_of: dict[object, Any] = {}
    for each in classes.tolist():
        if (first := first_of.setdefault(_meaning_of(each), each)) is not each:
            raise BadDataError(
                f"y spells one class as {first!r} and as {each!r}; use one, or rename the other"
            )
    return list(map(_spelling_of, classes.tolist()))


def classes_of(spellings: list[str]) -> NDArray[Any]:
    """For a model that no estimator saved: what a reader of its files would make of the labels."""
    meanings = list(map(_meaning_of, spellings))
    if all(isinstance(each, Decimal) and abs(each) < 2**63 and each % 1 == 0 for each in meanings):
        return np.array(list(map(int, meanings)))
    if set(meanings) == {"false", "true"}:
        return np.array([each == "true" for each in meanings])
    return np.array(spellings, object)


def _decoded(labels: Any) -> Any:
    """In a type that Arrow's kernels take."""
    if pa.types.is_dictionary(labels.type):
        return _decoded(labels.dictionary).take(labels.indices)
    return labels.cast(pa.large_string()) if pa.types.is_string_view(labels.type) else labels


class Speller:
    """Spells labels as the `known` classes are spelled. Without those, it collects them."""

    def __init__(self, known: NDArray[Any] | None = None) -> None:
        self._known = None
        if known is not None:
            self._known = dict(zip(map(_meaning_of, known.tolist()), spellings_of(known), strict=True))
        self._seen: list[Any] = []

    def __call__(self, labels: Any) -> Any:
        chunks = labels.chunks if isinstance(labels, pa.ChunkedArray) else [labels]
        spelled = [self._spell(_decoded(chunk)) for chunk in chunks if len(chunk)]
        return pa.chunked_array(spelled, pa.dictionary(pa.int32(), pa.string()))

    def _spell(self, labels: Any) -> Any:
        distinct = pc.unique(labels)
        values = distinct.to_numpy(zero_copy_only=False).tolist()
        if pa.types.is_floating(labels.type) and not all(each.is_integer() for each in values):
            raise BadDataError(
                "Unknown label type: continuous. Classes are whole numbers or words; "
                "for other numbers, use a Regressor"
            )
        self._seen = [pc.unique(pa.concat_arrays([*self._seen, distinct]))]
        spellings = pa.array(map(self._spelling_of, values), pa.string())
        return pa.DictionaryArray.from_arrays(pc.index_in(labels, distinct), spellings)

    def _spelling_of(self, label: object) -> str:
        if self._known is None:
            return _spelling_of(label)
        if _meaning_of(label) not in self._known:
            raise BadDataError(f"y has the label {label!r}, which is not among the classes")
        return self._known[_meaning_of(label)]

    def found(self) -> NDArray[Any]:
        return np.sort(self._seen[0].to_numpy(zero_copy_only=False))
