"""A results folder while a run has it: the lock, each scan's files, and the record of what is done."""

import contextlib
import dataclasses
import datetime
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oct_pipeline.batch.one_scan import Job, Processed, Task
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.results.layout import PROGRESS, scan_files
from oct_pipeline.results.lock import holding
from oct_pipeline.results.scan_file import with_scan_id


@dataclass(frozen=True)
class Entry:
    """A finished series: its row in the order of `COLUMNS`, and the number of series in its source."""

    values: dict[str, Any]
    count: int
    image_id: str

    @property
    def scan_id(self) -> str:
        return self.values["scan_id"]


def stamp(paths: Iterable[Path]) -> str:
    """Changes when any of the files does. The status time catches a copy that kept the old size and date."""
    digest = hashlib.sha256()
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            digest.update(os.fsencode(f"{path.name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"))
    return digest.hexdigest()


@contextlib.contextmanager
def claim(job: Job) -> Iterator["Ledger"]:
    """Take the folder for one run."""
    with holding(job.out):
        ledger = Ledger(job)
        _keep_to_one_key(job, ledger.folder / "pseudonyms")
        yield ledger


def _keep_to_one_key(job: Job, marker: Path) -> None:
    before = marker.read_text("utf-8") if marker.exists() else ""
    if before != job.pseudonyms.mark:
        if any((job.out / name).exists() for name in ("scans", "failures.csv")):
            held = "results under a pseudonym key that was not given" if before else "results without pseudonyms"
            raise InputError(f"{job.out} holds {held}; choose another folder")
        write_file(marker, job.pseudonyms.mark)


class Ledger:
    """An entry is written after the scan's files, and counts only while those and the inputs are unchanged."""

    def __init__(self, job: Job) -> None:
        self.job, self.folder = job, job.out / PROGRESS
        self._method = repr((job.model_sha256, job.versions, job.settings, job.pseudonyms.key))

    def find(self, task: Task) -> Entry | None:
        with contextlib.suppress(OSError, ValueError, KeyError):
            stored = json.loads(self._path(task).read_bytes())
            entry = Entry(stored["values"], stored["count"], stored["image_id"])
            if stored["key"] == self._key(task, entry.scan_id):
                entry.values["date"] = entry.values["date"] and datetime.date.fromisoformat(entry.values["date"])
                return entry
        return None

    def add(self, task: Task, processed: Processed, *, scan_id: str, count: int) -> Entry:
        result, page = processed.result, processed.page
        if scan_id != processed.row["scan_id"]:
            result, page = (
                with_scan_id(result, scan_id),
                page.replace(f"id {processed.row['scan_id']}", f"id {scan_id}"),
            )
        files = scan_files(self.job.out, scan_id)
        files.reviewed.unlink(missing_ok=True)
        for path, content in ((files.result, result), (files.page, page.encode()), (files.picture, processed.picture)):
            write_file(path, content)
        values = processed.row | {"scan_id": scan_id}
        entry = Entry(values, count, processed.image_id)
        stored = {"key": self._key(task, scan_id), **dataclasses.asdict(entry)}
        write_file(self._path(task), json.dumps(stored, default=datetime.date.isoformat))
        return entry

    def _path(self, task: Task) -> Path:
        place = os.fsencode(f"{self.job.pseudonyms.key} {task.source.path} {task.series}")
        return self.folder / f"{hashlib.sha256(place).hexdigest()[:32]}.json"

    def _key(self, task: Task, scan_id: str) -> str:
        source = task.source
        given = (source.name, task.stamp, task.details, task.for_stacks if source.kind == "stack" else None)
        files = scan_files(self.job.out, scan_id)
        # A review rewrites the page and the picture, so these need only be there.
        state = stamp([files.result]), files.page.exists(), files.picture.exists()
        return hashlib.sha256(f"{self._method} {given!r} {state}".encode()).hexdigest()
