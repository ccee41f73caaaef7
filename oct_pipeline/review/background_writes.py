"""Writing files in a pause of the readers' work, and again later if the disk refuses."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from oct_pipeline.errors import InputError

Write = Callable[[], None]
_PAUSE_S, _RETRY_S = 1.5, 4.5


class BackgroundWrites:
    """Each write is named for what it does, and replaces a waiting one of that name. All are done before closing."""

    def __init__(self) -> None:
        self._waiting: dict[str, Write] = {}
        self._refused: dict[str, Write] = {}
        self._problems: dict[str, str] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._last_activity = time.monotonic()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        self._queue_refused()
        while self._do_next():
            pass

    def add(self, name: str, write: Write) -> None:
        with self._lock:
            self._waiting.pop(name, None)
            self._waiting[name] = write

    def postpone(self) -> None:
        """Notes that a reader is at work."""
        self._last_activity = time.monotonic()

    @property
    def problems(self) -> list[str]:
        """A sentence for each write whose last attempt failed."""
        with self._lock:
            return list(self._problems.values())

    def attempt(self, name: str, write: Write) -> None:
        """Do it now, and report rather than raise whatever goes wrong."""
        try:
            write()
        except Exception as error:
            self._note_failure(name, write, error)
        else:
            with self._lock:
                self._problems.pop(name, None)
                self._refused.pop(name, None)

    def _note_failure(self, name: str, write: Write, error: Exception) -> None:
        problem = f"{name.capitalize()} failed: {_cause(error)}"
        with self._lock:
            is_new = self._problems.get(name) != problem
            self._problems[name] = problem
            self._refused.pop(name, None)
            if isinstance(error, OSError):
                self._refused[name] = write
        if is_new:
            logging.getLogger("oct_pipeline").warning("%s", problem)

    def _work(self) -> None:
        last_retry = time.monotonic()
        while not self._closing.is_set():
            if time.monotonic() - self._last_activity < _PAUSE_S or not self._do_next():
                self._closing.wait(0.1)
            if time.monotonic() - last_retry > _RETRY_S:
                self._queue_refused()
                last_retry = time.monotonic()

    def _queue_refused(self) -> None:
        with self._lock:
            self._waiting = self._refused | self._waiting

    def _do_next(self) -> bool:
        """False if nothing was waiting."""
        with self._lock:
            if not self._waiting:
                return False
            name = next(iter(self._waiting))
            write = self._waiting.pop(name)
        self.attempt(name, write)
        return True


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if not isinstance(error, OSError):
        return f"unexpected {type(error).__name__}: {error}"
    cause = str(error.strerror or error)
    if file := error.filename2 or error.filename:
        cause = f"{Path(file).name}: {cause}"
    if isinstance(error, PermissionError):
        cause += "; if another program has it open, close it there"
    return f"{cause}. It will be tried again."
