"""What the browser is told about the whole folder: its words and limits, and the queue of scans."""

from collections.abc import Mapping
from typing import Any, get_args

import pandas as pd

from oct_pipeline import clinic_words
from oct_pipeline.biomarkers.etdrs import RADII_MM
from oct_pipeline.biomarkers.segmentation_checks import DOUBTFUL_CONFIDENCE
from oct_pipeline.biomarkers.settings import Center
from oct_pipeline.reports import drawing
from oct_pipeline.reports.overview import worst_first
from oct_pipeline.review.change_requests import MAX_NAME, MAX_REACH, MAX_REASON
from oct_pipeline.scan import Eye

_IDENTITY = ["scan_id", "source", "patient", "eye", "date", "bscans"]
_STATE = ["qc", "review", "reviewer", "corrected", "corrected_by", "review_revision"]


def constants() -> dict[str, Any]:
    """Words, colours and limits, so that the front end repeats none."""
    return {
        "eyes": {eye: clinic_words.eye_words(eye) for eye in get_args(Eye)},
        "centers": {center: clinic_words.center_words(center) for center in (*get_args(Center), "manual")},
        "radii_mm": RADII_MM,
        "thickness_colors": drawing.THICKNESS_COLORS,
        "depth_stretch": drawing.DEPTH_STRETCH,
        "doubtful": DOUBTFUL_CONFIDENCE,
        "limits": {"name": MAX_NAME, "reason": MAX_REASON, "reach": MAX_REACH},
    }


def known_readers(table: pd.DataFrame) -> list[str]:
    """Everyone whose decision or corrections are in the table."""
    correctors = [name for names in table["corrected_by"].unique() for name in names.split("; ")]
    return sorted({*table["reviewer"].unique(), *correctors} - {""})


def queue_view(table: pd.DataFrame, visit_counts: Mapping[str, int]) -> list[dict[str, Any]]:
    """The scans, worst first."""
    listed = worst_first(table[[*_IDENTITY, *_STATE, "qc_reasons", "segmentation_confidence"]])
    return [queue_row(row, visit_counts) for row in listed.to_dict("records")]


def queue_row(row: Mapping[Any, Any], visit_counts: Mapping[str, int]) -> dict[str, Any]:
    reasons = clinic_words.reasons(row["qc_reasons"])
    return {
        **{name: row[name] for name in (*_IDENTITY, *_STATE)},
        "reasons": [{"code": reason.code, "words": reason.words, "text": str(reason)} for reason in reasons],
        "visits": visit_counts.get(row["scan_id"], 0),
    }
