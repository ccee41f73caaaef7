"""The end of a run: the readers' journals are applied to its rows, also where a scan's id has changed."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from oct_pipeline.batch.one_scan import Job, SeriesToRead, read_scan
from oct_pipeline.corrections.journal import Journal, journal_path, read_journal
from oct_pipeline.corrections.remeasure import Remeasurer, write_reviewed, written_row
from oct_pipeline.errors import InputError
from oct_pipeline.results.assign_ids import IdAssigner
from oct_pipeline.results.feature_table import under_review
from oct_pipeline.results.identity import copy_number
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.scan_file import read_result
from oct_pipeline.results.source_index import IndexedScan, SourceIndex


def reviewed_row(job: Job, series: SeriesToRead, row: dict[str, Any], revision: str) -> dict[str, Any]:
    """A row of this run under its journal, whose revision is empty if it has none."""
    out, scan_id = job.out, row["scan_id"]
    if not revision and not scan_files(out, scan_id).reviewed.exists():
        return row
    if written := written_row(out, scan_id, revision):
        return under_review(row, written)
    journal, stored = read_journal(out, scan_id), read_result(scan_files(out, scan_id).result)
    reviewed = Remeasurer(out, read_scan(job, series), stored, scan_id=scan_id, source=row["source"])(journal)
    write_reviewed(out, reviewed)
    return under_review(row, reviewed.row)


def move_journals_to_new_ids(ids: IdAssigner, rows: Sequence[Mapping[str, Any]], *, earlier: Collection[str]) -> None:
    """A manifest's date or eye changes a scan's id. Its journal follows it, by its images and its source.

    Args:
        earlier: the ids in the table before this run. A journal never passes to another source among those, since a
            copy may have been rejected just for being one.
    """
    out = ids.index.out
    by_image: dict[str, list[IndexedScan]] = {}
    for row in rows:
        by_image.setdefault(row["image_id"], []).append(ids.index.scans[row["scan_id"]])
    gone = [scan for scan in ids.index.scans.values() if scan.scan_id not in ids.given]
    for old, journal in _with_journals(out, [scan for scan in gone if not scan.has_row or ids.has_left(scan.place)]):
        heirs = [scan for scan in by_image.get(journal.image_id, []) if not journal_path(out, scan.scan_id).exists()]
        fresh = [scan for scan in heirs if scan.scan_id not in earlier]
        chosen = [scan for scan in heirs if _is_same_series(scan, old)]
        chosen += [scan for scan in fresh if copy_number(scan.scan_id) == copy_number(old.scan_id)]
        if chosen:
            del ids.index.scans[old.scan_id]
            ids.index.save(ids.index.table_method, finished=False)
            scan_files(out, old.scan_id).remove()
            journal_path(out, old.scan_id).rename(journal_path(out, chosen[0].scan_id))


def earlier_decisions(index: SourceIndex, in_table: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each scan whose source held other images when a reader worked on it, with the reason to review it again."""
    by_place: dict[str, list[IndexedScan]] = {}
    for scan in index.scans.values():
        if scan.scan_id in in_table:
            for name in {scan.place.path, scan.place.source} - {""}:
                by_place.setdefault(name, []).append(scan)
    for old in index.scans.values():
        namesakes = by_place.get(old.place.source, [])
        if old.scan_id in in_table:
            # The earlier row stayed because it is of another path, as when a whole project has been copied.
            successors = [new for new in namesakes if new.place.path != old.place.path and new.patient == old.patient]
        else:
            successors = by_place.get(old.place.path, namesakes)
        successors = [new for new in successors if _is_same_series(new, old)]
        for _, journal in _with_journals(index.out, [old] if successors else []):
            if journal.decision == "rejected" or (journal.in_force() and old.scan_id not in in_table):
                reason = f"earlier_decision ({_what_was_done(journal)} as {old.scan_id}, before its images changed)"
                yield from ((new.scan_id, reason) for new in successors)


def _what_was_done(journal: Journal) -> str:
    if journal.decision != "rejected":
        return journal.decision or "corrected"
    # A semicolon separates the reasons.
    why = " ".join(journal.in_force("reject")[-1].why.replace(";", ",").split())
    return f'rejected for "{why}"'


def _is_same_series(new: IndexedScan, old: IndexedScan) -> bool:
    same_source = new.place.path == old.place.path or new.place.source == old.place.source
    return same_source and old.series in (new.series, None)


def _with_journals(out: Path, scans: Sequence[IndexedScan]) -> Iterator[tuple[IndexedScan, Journal]]:
    for scan in scans:
        if journal_path(out, scan.scan_id).exists():
            try:
                yield scan, read_journal(out, scan.scan_id)
            except InputError as error:
                logging.getLogger("oct_pipeline").warning("%s", error)
