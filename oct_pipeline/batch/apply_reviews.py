"""The end of a run: the reviews in its folder are applied to its rows."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from oct_pipeline.batch.one_scan import Job, Task, read_scan
from oct_pipeline.batch.resume import Entry
from oct_pipeline.corrections.journal import journal_path, read_journal, revisions
from oct_pipeline.corrections.remeasure import Remeasurer, write_reviewed, written_row
from oct_pipeline.errors import InputError
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.results.layout import CORRECTIONS, scan_files
from oct_pipeline.results.scan_file import read_result


def reviewed_rows(job: Job, done: Sequence[tuple[Task, Entry]]) -> Iterator[dict[str, Any] | Failure]:
    """Each entry's values under its review. A review that cannot be applied costs the row, which would be wrong."""
    _follow_new_ids(job.out, [entry for _, entry in done])
    journals = revisions(job.out)
    for task, entry in done:
        scan_id = entry.scan_id
        if scan_id not in journals and not scan_files(job.out, scan_id).reviewed.exists():
            yield entry.values
            continue
        try:
            row = written_row(job.out, scan_id, journals.get(scan_id, "")) or _measured(job, task, scan_id)
        except InputError as error:
            yield Failure.of(task.source.name, error)
        else:
            yield entry.values | row


def _measured(job: Job, task: Task, scan_id: str) -> dict[str, Any]:
    journal, stored = read_journal(job.out, scan_id), read_result(scan_files(job.out, scan_id).result)
    source = job.pseudonyms.source(task.source.name)
    reviewed = Remeasurer(job.out, read_scan(job, task), stored, scan_id=scan_id, source=source)(journal)
    write_reviewed(job.out, reviewed)
    return reviewed.row


def _follow_new_ids(out: Path, entries: Sequence[Entry]) -> None:
    """A manifest's date or eye changes a scan's id. Its journal follows it, by the images.

    It never passes to a scan that the table held before: a copy may have been rejected just for being one.
    """
    orphans = sorted(revisions(out).keys() - {entry.scan_id for entry in entries})
    if not orphans:
        return
    before, log = set(), logging.getLogger("oct_pipeline")
    with contextlib.suppress(InputError):
        before = set(read_features(out)["scan_id"])
    by_image: dict[str, list[str]] = {}
    for entry in entries:
        by_image.setdefault(entry.image_id, []).append(entry.scan_id)
    for old in orphans:
        try:
            alike = by_image.get(read_journal(out, old).image_id, [])
        except InputError as error:
            log.warning("%s", error)
            continue
        for new in alike:
            same_copy = new.partition("-")[2] == old.partition("-")[2]
            if same_copy and new not in before and not journal_path(out, new).exists():
                scan_files(out, old).reviewed.unlink(missing_ok=True)
                journal_path(out, old).rename(journal_path(out, new))
                break
        else:
            if alike:
                log.warning("%s/%s.json is not used, though %s has the same images", CORRECTIONS, old, alike[0])
