"""A scan measured again under its review, and the files that show the outcome."""

import contextlib
import dataclasses
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from oct_pipeline.biomarkers.maps import Projected
from oct_pipeline.biomarkers.measurement import Measurement, measure
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.corrections.accepted_copies import read_copy
from oct_pipeline.corrections.apply import CorrectedSegmentation, replay
from oct_pipeline.corrections.journal import Journal
from oct_pipeline.corrections.steps import CORRECTIONS
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.reports.scan_page import central_picture, scan_page
from oct_pipeline.results.cross_checks import read_flags, with_flags
from oct_pipeline.results.identity import image_id
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.provenance import read_provenance
from oct_pipeline.results.row import scan_row
from oct_pipeline.results.scan_file import StoredScan, result_bytes
from oct_pipeline.results.versions import method_text
from oct_pipeline.scan import Scan, Surfaces

# What a review can change in a result's provenance, and what names the scan.
_PROVENANCE_FROM_ROW = ("scan_id", "source", "qc", "qc_reasons", "center", "segmenter", "reflectivity")


@dataclass(frozen=True, eq=False)
class Reviewed:
    """A scan under one state of its journal."""

    scan: Scan
    stored: StoredScan
    latest_output: Surfaces
    """The latest run's segmentation. The corrections lie on an older one if that was accepted."""
    journal: Journal
    segmentation: CorrectedSegmentation
    measurement: Measurement
    row: dict[str, Any]


class Remeasurer:
    """Measures one scan under any journal. Only B-scans whose lines have changed since the last are projected again."""

    def __init__(self, out: Path, scan: Scan, stored: StoredScan, *, scan_id: str, source: str) -> None:
        self.out = out
        self.scan = scan
        self.stored = stored
        self.scan_id = scan_id
        self.source = source
        self.image_id = image_id(scan)
        self._latest_output = stored.segmentation()
        self._read_copy = lru_cache(1)(partial(read_copy, out))
        self._flags = read_flags(out).get(scan_id, [])
        self._projected: Projected = {}

    def __call__(self, journal: Journal) -> Reviewed:
        if journal.steps and journal.image_id != self.image_id:
            raise InputError(f"the corrections of {self.scan_id} were made on other images; remove them")
        model = self._read_copy(journal.accepted_copy) if journal.accepted_copy else self._latest_output
        segmentation = replay(self.out, self.stored, journal, model)
        settings = Settings.from_stored(self.stored.provenance["settings"])
        measurement = measure(
            self.scan,
            segmentation.surfaces,
            settings,
            center_mm=segmentation.center_mm,
            accepted=journal.decision == "accepted",
            projected=self._projected,
        )
        if journal.decision == "rejected":
            measurement = _rejected(measurement, why=journal.in_force("reject")[-1].why)
        row = scan_row(
            self.scan, measurement, settings, scan_id=self.scan_id, source=self.source, segmenter=segmentation.segmenter
        )
        row |= _review_columns(journal, corrected=segmentation.corrected)
        row |= {"method": method_text(self.stored.provenance), "image_id": self.image_id}
        row = with_flags(row, self._flags)
        return Reviewed(self.scan, self.stored, self._latest_output, journal, segmentation, measurement, row)


def _rejected(measurement: Measurement, *, why: str) -> Measurement:
    # A semicolon separates the reasons.
    reason = f"rejected ({' '.join(why.replace(';', ',').split())})"
    quality = dataclasses.replace(measurement.quality, verdict="fail", reasons=(reason, *measurement.quality.reasons))
    features = dict.fromkeys(measurement.features, np.nan)
    return dataclasses.replace(measurement, quality=quality, features=features, missing_reasons="")


def _review_columns(journal: Journal, *, corrected: bool) -> dict[str, Any]:
    credited = [journal.deciding_step] if journal.deciding_step else journal.in_force(*CORRECTIONS)
    return {
        "review": journal.decision,
        "corrected": corrected,
        "reviewer": credited[-1].who if credited else "",
        "corrected_by": "; ".join(journal.correctors) if corrected else "",
        "review_revision": journal.revision,
    }


def write_reviewed(out: Path, reviewed: Reviewed) -> None:
    """Write the scan's page and picture, and last its file in `reviewed/`, which marks all three as up to date."""
    scan, measurement, row = reviewed.scan, reviewed.measurement, reviewed.row
    surfaces = reviewed.segmentation.surfaces
    files = scan_files(out, row["scan_id"])
    write_file(files.page, scan_page(scan, surfaces, measurement, row))
    write_file(files.picture, central_picture(scan, measurement))
    if not reviewed.journal.steps:
        files.reviewed.unlink(missing_ok=True)
        return
    before = reviewed.stored.provenance
    provenance = {name: value for name, value in before.items() if name != "segmentation_key"}
    provenance |= {name: row[name] for name in _PROVENANCE_FROM_ROW}
    provenance |= {"model_sha256": reviewed.segmentation.model_sha256, "row": row}
    write_file(files.reviewed, result_bytes(scan, surfaces, measurement, provenance))


def written_row(out: Path, scan_id: str, revision: str) -> dict[str, Any] | None:
    """The row that `write_reviewed` stored, without its date, if it is of this revision and has all review columns."""
    with contextlib.suppress(InputError, KeyError):
        row = read_provenance(scan_files(out, scan_id).reviewed)["row"]
        if row["review_revision"] == revision and "corrected_by" in row:
            return {name: value for name, value in row.items() if name != "date"}
    return None
