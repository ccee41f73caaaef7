"""A results folder while it is under review: its open scans, and the order in which a change reaches its files."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from oct_pipeline.batch.find_images import Locator, StillSearching, export_places
from oct_pipeline.batch.report import write_report
from oct_pipeline.corrections.journal import read_journal, revisions, with_steps, write_journal
from oct_pipeline.corrections.remeasure import Remeasurer, Reviewed, write_reviewed, written_row
from oct_pipeline.corrections.steps import Step
from oct_pipeline.errors import InputError
from oct_pipeline.results.failures import read_failures
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.results.layout import REVIEWED, TABLE_FILE, scan_files
from oct_pipeline.results.lock import holding
from oct_pipeline.results.pseudonyms import Pseudonyms
from oct_pipeline.results.scan_file import read_result
from oct_pipeline.review.background_writes import BackgroundWrites
from oct_pipeline.review.change_requests import ChangeRequest, step_for
from oct_pipeline.review.live_table import LiveTable

_MOST_OPEN_SCANS = 4
# A request searches for an export for this long. The browser then asks again, and can say how far the search is.
_SEARCH_S = 2.0


@dataclass
class _OpenScan:
    remeasure: Remeasurer
    reviewed: Reviewed


@contextlib.contextmanager
def open_session(out: Path, exports: str | Path | None, pseudonyms: Pseudonyms) -> Iterator["ReviewSession"]:
    """Hold the folder, so that no run or second server writes to it meanwhile."""
    if not (out / TABLE_FILE).is_file():
        # Refuses the folder before the lock leaves anything in it.
        read_features(out)
    if exports:
        export_places(out, exports)
    with holding(out), BackgroundWrites() as writes:
        yield ReviewSession(out, exports, pseudonyms, writes)


class ReviewSession:
    """A change is in the journal, and then in the table, before it is answered. Pages are written in the next pause.

    Everything else is made from the journals, so whatever a crash left undone is found and done at the next start.
    """

    def __init__(self, out: Path, exports: str | Path | None, pseudonyms: Pseudonyms, writes: BackgroundWrites) -> None:
        self.out = out
        self.table = LiveTable(out)
        self.writes = writes
        self._exports = exports
        self._pseudonyms = pseudonyms
        self._locator: Locator | None = None
        self._open: dict[str, _OpenScan] = {}
        # How many steps a journal had at each revision that a reader may be looking at.
        self._step_counts: dict[tuple[str, str], int] = {}
        self._reading = threading.Lock()
        self._writing = threading.RLock()
        writes.add("checking the corrections", self._catch_up)

    def scan(self, scan_id: str) -> Reviewed:
        """The scan as it stands. Raises `StillSearching` while its export is being looked for."""
        return self._shown(self._opened(scan_id).reviewed)

    def change(self, scan_id: str, change: ChangeRequest) -> Reviewed:
        """The scan after the change. Raises `InputError` or `Conflict`, having changed nothing, if it is refused."""
        entry = self._opened(scan_id)
        with self._writing:
            before = self._shown(self._follow_journal(entry))
            steps_seen = self._step_counts.get((scan_id, change.revision), 0)
            step = step_for(change, before, self.out, steps_seen=steps_seen)
            return self._append(entry, [step])

    def add_steps(self, scan_id: str, steps: Sequence[Step], *, image_id: str) -> Reviewed:
        """The scan after steps that were made elsewhere, on the images that `image_id` stands for."""
        entry = self._opened(scan_id)
        if image_id != entry.remeasure.image_id:
            raise InputError("its corrections were made on other images")
        with self._writing:
            self._follow_journal(entry)
            return self._append(entry, steps)

    def _catch_up(self) -> None:
        """Queue the writing of every row, page and reviewed result that is behind its journal."""
        self.writes.attempt("writing the table", self._save_table)
        journals, frame = revisions(self.out), self.table.frame
        written = {path.stem for path in (self.out / REVIEWED).glob("*.h5")}
        for scan_id, in_table in zip(frame["scan_id"], frame["review_revision"], strict=True):
            revision = journals.get(scan_id, "")
            unwritten = (revision or scan_id in written) and not written_row(self.out, scan_id, revision)
            if revision != in_table or unwritten:
                self._queue_pages(scan_id)
        try:
            export_places(self.out, self._exports)
        except InputError as error:
            logging.getLogger("oct_pipeline").warning("No B-scan can be shown: %s", error)

    def _append(self, entry: _OpenScan, steps: Sequence[Step]) -> Reviewed:
        """Steps under which the scan cannot be measured never reach the journal."""
        after = entry.remeasure(with_steps(entry.reviewed.journal, *steps, image_id=entry.remeasure.image_id))
        write_journal(self.out, entry.remeasure.scan_id, after.journal)
        entry.reviewed = after
        self._keep_open(entry)
        self._publish(after)
        return self._shown(after)

    def _shown(self, reviewed: Reviewed) -> Reviewed:
        self._step_counts[reviewed.row["scan_id"], reviewed.journal.revision] = len(reviewed.journal.steps)
        return reviewed

    def _opened(self, scan_id: str, *, keep_open: bool = True) -> _OpenScan:
        if entry := self._open.get(scan_id):
            return entry
        row = self.table.row(scan_id)
        with self._reading:
            if entry := self._open.get(scan_id):
                return entry
            stored = read_result(scan_files(self.out, scan_id).result)
            self._locator = self._locator or Locator(
                export_places(self.out, self._exports), self.table.frame, pseudonyms=self._pseudonyms
            )
            try:
                scan = self._locator.scan(row, stored, patience_s=_SEARCH_S)
            except InputError as error:
                raise InputError(f"{row['source']}: {error}") from error
            remeasure = Remeasurer(self.out, scan, stored, scan_id=scan_id, source=row["source"])
            entry = _OpenScan(remeasure, remeasure(read_journal(self.out, scan_id)))
            with self._writing:
                self._follow_journal(entry)
                if keep_open:
                    self._keep_open(entry)
        return entry

    def _keep_open(self, entry: _OpenScan) -> None:
        others = [item for item in self._open.items() if item[0] != entry.remeasure.scan_id]
        self._open = dict([*others, (entry.remeasure.scan_id, entry)][-_MOST_OPEN_SCANS:])

    def _follow_journal(self, entry: _OpenScan) -> Reviewed:
        """Bring the open scan and its row into line with the journal on disk."""
        scan_id = entry.remeasure.scan_id
        journal = read_journal(self.out, scan_id)
        if journal.revision != entry.reviewed.journal.revision:
            entry.reviewed = entry.remeasure(journal)
        in_table = self.table.row(scan_id)
        # A table of 0.3.0 does not say who corrected, and may name the wrong reader for a decision.
        if any(entry.reviewed.row[name] != in_table[name] for name in ("review_revision", "reviewer", "corrected_by")):
            self._publish(entry.reviewed)
        return entry.reviewed

    def _publish(self, reviewed: Reviewed) -> None:
        self.table.put(reviewed.row)
        self.writes.attempt("writing the table", self._save_table)
        self._queue_pages(reviewed.row["scan_id"])

    def _save_table(self) -> None:
        with self._writing:
            self.table.save()

    def _queue_pages(self, scan_id: str) -> None:
        self.writes.add(f"bringing {scan_id} up to date", partial(self._write_pages, scan_id))
        self.writes.add("writing report.html", self._write_report)

    def _write_pages(self, scan_id: str) -> None:
        while True:
            with contextlib.suppress(StillSearching):
                return write_reviewed(self.out, self._opened(scan_id, keep_open=False).reviewed)

    def _write_report(self) -> None:
        write_report(self.out, self.table.frame, read_failures(self.out))
