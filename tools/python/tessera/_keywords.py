"""From Python's values to the texts of a job's keywords."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tessera import _library
from tessera._errors import BadJobError

# By name: its "value" and "help", and whether it "takes" nothing, one value or many.
KEYWORDS: dict[str, dict[str, str]] = {each["name"]: each for each in _library.result_of("ListKeywords")[0]}


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _text(value: Any, separator: str = ",") -> str:
    if _is_list(value):
        return separator.join(map(_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)


def _texts(keyword: str, value: Any) -> list[str]:
    if keyword not in KEYWORDS:
        return [""]  # The library names the nearest.
    if value is None:
        return []
    if KEYWORDS[keyword]["takes"] == "nothing":
        if value not in (True, False):
            raise BadJobError(f"{keyword} is True or False, not {value!r}")
        return [""] if value else []
    if isinstance(value, Mapping) and keyword == "set":
        return [f"{path}={_text(each)}" for path, each in value.items()]
    if KEYWORDS[keyword]["takes"] == "one" or not _is_list(value):
        return [_text(value)]
    texts = [_text(each, ":" if keyword == "cross" else ",") for each in value]
    if KEYWORDS[keyword]["value"] == "COLS" and keyword != "shared_table":
        for name in (each for each in texts if "," in each):
            raise BadJobError(
                f"{keyword}: {name!r} has a comma; list columns apart, and write ? for one in a name"
            )
    # A flat list of columns is one table.
    return [",".join(texts)] if keyword == "shared_table" and texts and "," not in "".join(texts) else texts


def apply(job: _library.Handle, keywords: Mapping[str, Any]) -> _library.Handle:
    _library.set_job(job, [(name, text) for name, value in keywords.items() for text in _texts(name, value)])
    return job


def new_job(keywords: Mapping[str, Any], text: str = "") -> _library.Handle:
    return apply(_library.Handle("Job", "ParseJob", _library.encode(text)), keywords)
