"""What a running job shows, and how Ctrl-C stops it."""

import queue
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref
from pathlib import Path
from typing import Any, TypeVar

from tessera import _library
from tessera._errors import BadJobError, JobWarning

T = TypeVar("T")
_LEVELS = ("error", "warning", "info", "debug")


class Console:
    """Takes a job's events from its threads, and shows them on the thread that waits for it."""

    def __init__(self, verbosity: str | None) -> None:
        if verbosity is None:
            is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            verbosity = "info" if is_watched else "warning"
        if verbosity not in _LEVELS:
            raise BadJobError(f"verbosity: {verbosity!r} is not one of {', '.join(map(repr, _LEVELS))}")
        self._level = _LEVELS.index(verbosity)
        self._bar: Any = None
        events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        stops = threading.Event()
        self._events, self._stops = events, stops
        self._callbacks = _library.Callbacks(
            on_progress=_library.OnProgress(
                lambda _, now: events.put(_library.Progress.from_buffer_copy(now[0]))
            ),
            on_notice=_library.OnNotice(lambda _, *notice: events.put(notice)),
            should_stop=_library.ShouldStop(lambda _: stops.is_set()),
        )

    def run(self, call: Callable[[Any], T]) -> T:
        """`call` gets the callbacks. After an exception here, such as Ctrl-C, it is stopped and waited for."""
        self._stops.clear()
        with ThreadPoolExecutor(1, "tessera") as pool:
            try:
                future = pool.submit(call, byref(self._callbacks))
                future.add_done_callback(lambda _: self._events.put(None))
                for event in iter(self._events.get, None):
                    self._show(event)
            finally:
                self._stops.set()
                if self._bar is not None:
                    self._bar.close()
                    self._bar = None
        return future.result()

    def warn(self, code: str, text: str) -> None:
        if self._level < _LEVELS.index("warning"):
            return
        warning = JobWarning(text)
        warning.code = code
        level, frame = 1, sys._getframe()
        while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
            level, frame = level + 1, frame.f_back
        warnings.warn(warning, stacklevel=level)

    def _show(self, event: Any) -> None:
        if not isinstance(event, _library.Progress) and event[0]:
            self.warn(*map(_library.decode, event[1:]))
        elif self._level < _LEVELS.index("info"):
            return
        elif isinstance(event, _library.Progress):
            self._draw(event)
        else:
            (print if self._bar is None else self._bar.write)(_library.decode(event[2]), file=sys.stderr)

    def _draw(self, now: _library.Progress) -> None:
        from tqdm import tqdm

        if self._bar is None:
            self._bar = tqdm(total=1.0, bar_format="{percentage:3.0f}% |{bar:20}| {desc}")
        self._bar.n = min(max(now.fraction, 0.0), 1.0)
        self._bar.set_description_str(
            f"step {now.step:,}  loss {now.loss:.4g}  {now.rows_per_second:,.0f} rows/s  "
            f"{tqdm.format_interval(now.seconds_left)} left"
        )
