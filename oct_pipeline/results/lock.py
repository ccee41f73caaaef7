"""One writer at a time in a results folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from oct_pipeline.errors import InputError
from oct_pipeline.results.layout import OWN_FOLDERS, PROGRESS


@contextlib.contextmanager
def holding(out: Path) -> Iterator[None]:
    """Take the folder, and clear what a killed writer left. The system releases the lock if this one is killed."""
    (out / PROGRESS).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / PROGRESS / "lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(
            f"another run is writing to {out}, or `review` has it open; let that end first, or choose another folder"
        ) from error
    with lock:
        for folder in (out, *(out / name for name in OWN_FOLDERS)):
            for partial in folder.glob(".*.partial"):
                partial.unlink()
        yield
