"""A scan measured again under its review, and the files that show the outcome."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oct_pipeline.biomarkers.maps import Projected
from oct_pipeline.biomarkers.measurement import Measurement, measure
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.columns import FEATURES
from oct_pipeline.corrections.apply import Lines, replay
from oct_pipeline.corrections.journal import Journal
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.reports.scan_page import central_picture, scan_page
from oct_pipeline.results.identity import image_id
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.provenance import read_provenance
from oct_pipeline.results.row import scan_row
from oct_pipeline.results.scan_file import StoredScan, result_bytes
from oct_pipeline.scan import Scan, Surfaces


@dataclass(frozen=True, eq=False)
class Reviewed:
    scan: Scan
    stored: StoredScan
    journal: Journal
    lines: Lines
    surfaces: Surfaces
    measurement: Measurement
    row: dict[str, Any]


class Remeasurer:
    """Measures one scan under any journal. Only B-scans whose lines have changed since the last are projected again."""

    def __init__(self, out: Path, scan: Scan, stored: StoredScan, *, scan_id: str, source: str) -> None:
        self.out, self.scan, self.stored, self.scan_id, self.source = out, scan, stored, scan_id, source
        self.image_id = image_id(scan)
        self._projected: Projected = {}

    def __call__(self, journal: Journal) -> Reviewed:
        if journal.steps and journal.image_id != self.image_id:
            raise InputError(f"the corrections of {self.scan_id} were made on other images; remove them")
        scan, lines = self.scan, replay(self.out, self.stored, journal)
        surfaces = Surfaces(torch.from_numpy(lines.rows), torch.from_numpy(lines.confidence))
        settings = Settings(**self.stored.provenance["settings"])
        measurement = measure(
            scan,
            surfaces,
            settings,
            center_mm=lines.center_mm,
            accepted=journal.decision == "accepted",
            projected=self._projected,
        )
        if journal.decision == "rejected":
            why = " ".join(journal.in_force("reject")[-1].why.replace(";", ",").split())
            reasons = (f"rejected ({why})", *measurement.quality.reasons)
            quality = dataclasses.replace(measurement.quality, verdict="fail", reasons=reasons)
            measurement = dataclasses.replace(measurement, quality=quality, features=dict.fromkeys(FEATURES, np.nan))
        row = scan_row(scan, measurement, settings, scan_id=self.scan_id, source=self.source, segmenter=lines.segmenter)
        row |= {
            "review": journal.decision,
            "corrected": lines.corrected,
            "reviewer": next((step.who for step in reversed(journal.in_force())), ""),
            "review_revision": journal.revision,
        }
        return Reviewed(scan, self.stored, journal, lines, surfaces, measurement, row)


def write_reviewed(out: Path, reviewed: Reviewed) -> None:
    """The scan's page and picture; then, to vouch for them, its file in `reviewed/`."""
    scan, measurement, row, before = reviewed.scan, reviewed.measurement, reviewed.row, reviewed.stored.provenance
    files = scan_files(out, row["scan_id"])
    write_file(files.page, scan_page(scan, reviewed.surfaces, measurement, row))
    write_file(files.picture, central_picture(scan, measurement))
    if reviewed.journal.steps:
        provenance = {name: row.get(name, value) for name, value in before.items() if name != "segmentation_key"}
        provenance |= {"model_sha256": reviewed.lines.model_sha256, "row": row}
        write_file(files.reviewed, result_bytes(scan, reviewed.surfaces, measurement, provenance))
    else:
        files.reviewed.unlink(missing_ok=True)


def written_row(out: Path, scan_id: str, revision: str) -> dict[str, Any] | None:
    """The row, but for its date, if `write_reviewed` has been done for this revision."""
    with contextlib.suppress(InputError, KeyError):
        row = read_provenance(scan_files(out, scan_id).reviewed)["row"]
        if row["review_revision"] == revision:
            return {name: value for name, value in row.items() if name != "date"}
    return None
