"""Storing each finished scan, and finding those that an earlier run finished. The notes on them are in `progress/`."""

import contextlib
import dataclasses
import datetime
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oct_pipeline.batch.one_scan import Job, Processed, SeriesToRead
from oct_pipeline.files import write_file
from oct_pipeline.readers.discovery import Source
from oct_pipeline.readers.manifest import Details
from oct_pipeline.results.assign_ids import IdAssigner
from oct_pipeline.results.feature_table import COLUMNS
from oct_pipeline.results.layout import PROGRESS, scan_files
from oct_pipeline.results.scan_file import with_scan_id
from oct_pipeline.results.source_index import Place


@dataclass(frozen=True)
class Finished:
    """A series whose files are stored: its row before any review, and the number of series in its source."""

    row: dict[str, Any]
    series_count: int

    @property
    def scan_id(self) -> str:
        return self.row["scan_id"]


def file_stamp(paths: Iterable[Path]) -> str:
    """Changes when any of the files does. The status time catches a copy that kept the old size and date."""
    digest = hashlib.sha256()
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            digest.update(os.fsencode(f"{path.name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"))
    return digest.hexdigest()


class FinishedScans:
    """A note is written after the scan's files, and counts only while those and the export are unchanged."""

    def __init__(self, job: Job, ids: IdAssigner, places: Mapping[Source, Place]) -> None:
        self._job = job
        self._ids = ids
        self._places = places
        columns = hashlib.sha256(" ".join(COLUMNS).encode()).hexdigest()
        self._made_by = f"{job.method} {job.versions.package} {job.pseudonyms.key} {columns}"

    def find(self, series: SeriesToRead) -> Finished | None:
        place = self._places[series.source]
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(note_path(self._job.out, place, series.index).read_bytes())
            # Rows made in this way share their keys, which matters in an archive of many thousands.
            row = dict(zip(COLUMNS, note["values"], strict=True)) | note["others"]
            scan_id = row["scan_id"]
            if note["key"] == self._key(series, scan_id) and self._ids.keep(scan_id, place, series.index):
                row["date"] = datetime.date.fromisoformat(row["date"]) if row["date"] else None
                return Finished(row, note["series_count"])
        return None

    def add(self, series: SeriesToRead, processed: Processed, *, series_count: int) -> Finished:
        """Give the scan its id, and write its files."""
        place, content = self._places[series.source], processed.row["scan_id"]
        scan_id = self._ids.assign(content, place, series.index, patient=processed.row["patient"])
        row = processed.row | {"scan_id": scan_id}
        files = scan_files(self._job.out, scan_id)
        files.reviewed.unlink(missing_ok=True)
        write_file(files.result, processed.result if scan_id == content else with_scan_id(processed.result, scan_id))
        write_file(files.page, processed.page.replace(content, scan_id))
        write_file(files.picture, processed.picture)
        note = {
            "key": self._key(series, scan_id),
            "values": [row.get(name, float("nan")) for name in COLUMNS],
            "others": {name: value for name, value in row.items() if name not in COLUMNS},
            "series_count": series_count,
        }
        write_file(note_path(self._job.out, place, series.index), json.dumps(note, default=datetime.date.isoformat))
        return Finished(row, series_count)

    def _key(self, series: SeriesToRead, scan_id: str) -> str:
        if series.source.kind != "stack":
            series = dataclasses.replace(series, for_stacks=Details())
        given = (series.source.name, series.stamp, series.details, series.for_stacks)
        files = scan_files(self._job.out, scan_id)
        # A review rewrites the page and the picture, so these need only be there.
        state = (file_stamp([files.result]), files.page.exists(), files.picture.exists())
        return hashlib.sha256(f"{self._made_by} {given!r} {state}".encode()).hexdigest()


def note_path(out: Path, place: Place, series_index: int) -> Path:
    name = hashlib.sha256(os.fsencode(f"{place.path} {series_index}")).hexdigest()[:32]
    return out / PROGRESS / f"{name}.json"
