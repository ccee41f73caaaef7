"""Stored results, as reviewed, together with their images, which are read again from the exports."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from oct_pipeline.batch.find_images import Locator, export_places
from oct_pipeline.corrections.apply import CorrectedSegmentation, replay
from oct_pipeline.corrections.journal import read_journal
from oct_pipeline.errors import InputError
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.scan_file import read_result
from oct_pipeline.scan import Scan


@dataclass(frozen=True, eq=False)
class ReopenedScan:
    """A stored result with its images. `scan` has the result's patient, eye, date and geometry."""

    scan_id: str
    source: str
    scan: Scan
    segmentation: CorrectedSegmentation


def reopen_scans(
    folder: Path, table: pd.DataFrame, *, exports: str | Path | None, manifest: str | Path | None = None
) -> Iterator[ReopenedScan | Failure]:
    """The scan of each row of `table`, which is part of the folder's. `manifest` names patients that it does not."""
    locator = Locator(export_places(folder, exports), table, manifest=manifest)
    for row in table.to_dict("records"):
        try:
            journal = read_journal(folder, row["scan_id"])
            if journal.revision != row["review_revision"]:
                raise InputError("its review has not reached the table; open the folder in `review`, or repeat `run`")
            stored = read_result(scan_files(folder, row["scan_id"]).result)
            scan = locator.scan(row, stored)
            yield ReopenedScan(row["scan_id"], row["source"], scan, replay(folder, stored, journal))
        except InputError as error:
            yield Failure.of(row["source"], error)
