"""One run's work in its results folder, in order: ids, scans, reviews, the rows that stay, cross-checks, tables."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from rich.progress import Progress

from oct_pipeline.batch import earlier_runs
from oct_pipeline.batch.apply_reviews import earlier_decisions, move_journals_to_new_ids, reviewed_row
from oct_pipeline.batch.one_scan import Job, SeriesToRead
from oct_pipeline.batch.report import write_report
from oct_pipeline.batch.resume import FinishedScans
from oct_pipeline.batch.scheduling import work_through
from oct_pipeline.batch.sources import Loaded, load
from oct_pipeline.corrections.journal import revisions
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_csv
from oct_pipeline.readers.discovery import Source
from oct_pipeline.results.assign_ids import IdAssigner
from oct_pipeline.results.cross_checks import (
    Flags,
    cross_check,
    has_flag,
    read_flags,
    show_flags_on_page,
    with_flags,
    write_flags,
)
from oct_pipeline.results.failures import Failure, failure_table
from oct_pipeline.results.feature_table import feature_table, write_features
from oct_pipeline.results.identity import content_id
from oct_pipeline.results.inputs import write_inputs
from oct_pipeline.results.layout import FAILURES_FILE
from oct_pipeline.results.source_index import IndexedFailure, Place, SourceIndex, stable_path
from oct_pipeline.workers import Pool


class FolderUpdate:
    """Call `process_scans`, `apply_reviews` and `write_tables` in turn, while holding the folder's lock.

    Attributes:
        failures: of this run's inputs, under pseudonyms if there is a key.
        work: how many series were `segmented`, only `measured`, `resumed` or `failed`, and how many earlier rows were
            `kept` or `dropped`.
        dropped: the sources of the dropped rows.
        changed: what became of each earlier row that is no longer of the same patient, eye, date and images.
    """

    def __init__(
        self, job: Job, inputs: Sequence[str | Path], first_series: Sequence[SeriesToRead], *, drop_others: bool
    ) -> None:
        self.failures: list[IndexedFailure] = []
        self.work: Counter[str] = Counter()
        self.dropped: list[str] = []
        self.changed: list[str] = []
        self._job = job
        self._first_series = first_series
        self._drop_others = drop_others
        self._done: list[tuple[SeriesToRead, dict[str, Any]]] = []
        self._resumed: set[str] = set()
        self._rows: list[dict[str, Any]] = []

        # Not `resolve`: sources are found under the names that the user gave.
        roots = {root: stable_path(root) for root in (Path(os.path.abspath(given)) for given in inputs)}  # noqa: PTH100
        self._places = {series.source: self._place(series.source, roots) for series in first_series}
        self._series_by_path = {self._places[series.source].path: series for series in first_series}
        self._earlier_table = earlier_runs.read_earlier_table(job.out)
        self._index = SourceIndex(job.out)
        self._index.adopt_rows(self._earlier_table)
        self._earlier_ids = {scan.scan_id for scan in self._index.scans.values() if scan.has_row}
        self._ids = IdAssigner(
            self._index,
            places=list(self._places.values()),
            inputs=[job.pseudonyms.path(root) for root in roots.values()],
            method=job.method,
            contents_at=cache(self._contents_at),
            disguised=bool(job.pseudonyms.key),
        )
        if not drop_others:
            earlier_runs.check_before_work(self._ids)

    def add_failure(self, failure: Failure, place: Place | None = None) -> None:
        """Without a `place`, as for a line of the manifest, later runs do not keep it."""
        shown = self._job.pseudonyms.failure(failure)
        self.failures.append(IndexedFailure(place or Place(shown.source), shown.reason))

    def process_scans(self, open_pool: Callable[[int], Pool], bar: Progress) -> None:
        line = bar.add_task("Exports", total=len(self._first_series))
        finished = FinishedScans(self._job, self._ids, self._places)
        for outcome in work_through(self._job, self._first_series, finished, open_pool):
            if isinstance(outcome.result, Failure):
                self.add_failure(outcome.result, self._places[outcome.series.source])
            else:
                self._done.append((outcome.series, outcome.result.row))
                if outcome.work == "resumed":
                    self._resumed.add(outcome.result.scan_id)
            self.work[outcome.work] += 1
            if outcome.is_last_of_source:
                bar.advance(line)

    def apply_reviews(self, bar: Progress) -> None:
        """A journal that cannot be applied costs the row, which would be wrong without it."""
        move_journals_to_new_ids(self._ids, [row for _, row in self._done], earlier=self._earlier_ids)
        journals = revisions(self._job.out)
        line = bar.add_task("Reviews", total=len(self._done), visible=bool(journals))
        for series, row in self._done:
            try:
                self._rows.append(reviewed_row(self._job, series, row, journals.get(row["scan_id"], "")))
            except InputError as error:
                self.add_failure(Failure.of(series.source.name, error), self._places[series.source])
            bar.advance(line)

    def write_tables(self) -> pd.DataFrame:
        """Gives the whole feature table. If this run gave no row, that is empty and only the failures are written."""
        out, index = self._job.out, self._index
        failed = [failure.place for failure in self.failures]
        earlier_failures = [] if self._drop_others else earlier_runs.failures_that_stay(self._ids)
        index.failures = earlier_failures + self.failures
        failures = failure_table(Failure(failure.place.source, failure.reason) for failure in index.failures)
        write_csv(out / FAILURES_FILE, failures)
        if not self._rows:
            index.save(index.table_method, finished=False)
            return feature_table([])

        kept = [] if self._drop_others else earlier_runs.rows_that_stay(self._ids, self._earlier_table)
        table = self._cross_checked(feature_table(kept + self._rows))
        write_features(out, table)
        self.dropped = earlier_runs.drop_scans_without_rows(self._ids, in_table=set(table["scan_id"]), failed=failed)
        index.save(self._job.method)
        self.changed = list(earlier_runs.changed_rows(self._earlier_table, table, dropped=self.dropped))
        self.work += Counter(kept=len(kept), dropped=len(self.dropped))
        if not self._job.pseudonyms.key:
            write_inputs(out, dict.fromkeys(index.scans[scan_id].place.input for scan_id in table["scan_id"]))
        write_report(out, table, failures)
        return table

    def _cross_checked(self, table: pd.DataFrame) -> pd.DataFrame:
        out = self._job.out
        flags: Flags = {}
        for scan_id, reason in [*earlier_decisions(self._index, set(table["scan_id"])), *cross_check(table)]:
            flags.setdefault(scan_id, []).append(reason)
        before = read_flags(out)
        affected = table["scan_id"].isin([*flags, *before]) | table["qc_reasons"].map(has_flag)
        rows = table.loc[affected, ["scan_id", "qc", "qc_reasons", "review"]].to_dict("records")
        flagged = pd.DataFrame([with_flags(row, flags.get(row["scan_id"], [])) for row in rows], table.index[affected])
        table.update(flagged)
        for row in rows:
            scan_id = row["scan_id"]
            if flags.get(scan_id) != before.get(scan_id) or scan_id not in self._resumed:
                show_flags_on_page(out, scan_id, [] if row["review"] else flags.get(scan_id, []))
        write_flags(out, flags)
        return table

    def _place(self, source: Source, roots: dict[Path, Path]) -> Place:
        pseudonyms = self._job.pseudonyms
        root = next((path for path in (*reversed(source.path.parents), source.path) if path in roots), source.path)
        real_root = roots.get(root, root)
        path = real_root / source.path.relative_to(root)
        return Place(pseudonyms.source(source.name), pseudonyms.path(path), pseudonyms.path(real_root))

    def _contents_at(self, path: str) -> set[str]:
        series = self._series_by_path[path]
        items = load([series.source], {series.source: series.details}, series.for_stacks)
        return {content_id(item.scan) for item in items if isinstance(item, Loaded)}
