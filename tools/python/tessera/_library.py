"""tessera/c_api.h. Every call releases the GIL."""

import ctypes
import json
import os
import weakref
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from tessera._errors import BadDataError, BadJobError, DivergedError, DoesNotFitError, Error


class Setting(ctypes.Structure):
    _fields_ = (("keyword", c_char_p), ("value", c_char_p))


class Progress(ctypes.Structure):
    _fields_ = (
        ("step", c_int64),
        ("rows", c_int64),
        ("fraction", c_double),
        ("seconds", c_double),
        ("rows_per_second", c_double),
        ("seconds_left", c_double),
        ("loss", c_double),
    )


OnProgress = CFUNCTYPE(None, c_void_p, POINTER(Progress))
OnNotice = CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_char_p)
ShouldStop = CFUNCTYPE(c_int, c_void_p)


class Callbacks(ctypes.Structure):
    _fields_ = (
        ("context", c_void_p),
        ("on_progress", OnProgress),
        ("on_notice", OnNotice),
        ("should_stop", ShouldStop),
    )


_ERROR_OF_CODE = {2: BadJobError, 3: BadDataError, 4: DoesNotFitError}
_DIVERGED = 1
_library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", "libtessera.so"))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _function(name: str, returns: Any = c_void_p) -> Any:
    function = getattr(_library, f"Tessera{name}")
    function.restype = returns
    return function


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def _text(name: str, *arguments: Any) -> str:
    return decode(_function(name, c_char_p)(*arguments))


def encode(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fspath(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise BadJobError(f"{text!r} has a zero byte")
    return encoded


def version() -> str:
    return _text("Version")


def call(name: str, *arguments: Any) -> None:
    """Raises the error that the function returns. An integer that is no C int needs its ctypes type."""
    if error := c_void_p(_function(name)(*arguments)):
        kind = _ERROR_OF_CODE.get(_function("ErrorCode", c_int)(error), Error)
        if _function("ErrorReason", c_int)(error) == _DIVERGED:
            kind = DivergedError
        message = _text("ErrorMessage", error)
        _function("FreeError", None)(error)
        raise kind(message)


class Handle:
    """Owns what a function makes, which is a `kind` such as "Job"."""

    def __init__(self, kind: str, name: str, *arguments: Any) -> None:
        self._as_parameter_ = c_void_p()
        call(name, *arguments, byref(self._as_parameter_))
        self.free = weakref.finalize(self, _free, kind, self._as_parameter_, os.getpid())
        self.free.atexit = False  # Another thread may still be using it.


def _free(kind: str, pointer: c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # A forked child lacks the threads that freeing waits for.
        _function(f"Free{kind}", None)(pointer)


def result_of(name: str, *arguments: Any) -> tuple[Any, str]:
    """The JSON and the text of a function's result."""
    result = Handle("Result", name, *arguments)
    return json.loads(_text("ResultJson", result)), _text("ResultText", result)


def set_job(job: Handle, settings: list[tuple[str, str]]) -> None:
    array = (Setting * len(settings))(
        *(Setting(encode(keyword), encode(value)) for keyword, value in settings)
    )
    call("SetJob", job, array, c_size_t(len(settings)))


def frame_of(name: str, source: Any, *arguments: Any) -> Handle:
    """HoldFrame or SpoolFrame, of anything that gives an Arrow stream."""
    capsule = source.__arrow_c_stream__()
    return Handle("Frame", name, c_void_p(_capsule_pointer(capsule, b"arrow_array_stream")), *arguments)
