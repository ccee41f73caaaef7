"""The `report.html` of a comparison: a line for each eye, those that need a look first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.reports.drawing import template

_CENTRAL = "retina_thickness_central_mean"
_CONCERN = {"different_eye": 0, "none": 1, "fovea": 2, "vessels": 3}


def eye_list_page(
    scans: pd.DataFrame,
    *,
    changes: pd.DataFrame,
    deviations: pd.DataFrame | None,
    left_out: pd.DataFrame,
    notes: Sequence[str],
) -> str:
    """Self-contained HTML. `scans` is the feature table with `page`, the path of the page that shows each scan."""
    listed = scans[["scan_id", "source", "patient", "eye", "date", "page"]].dropna(subset="page")
    listed = listed.merge(changes[["scan_id", "match", "days", f"{_CENTRAL}_change"]], "left", "scan_id")
    if deviations is not None:
        listed = listed.merge(deviations[["scan_id", f"{_CENTRAL}_z"]], "left", "scan_id")
    eyes = [_eye_line(visits) for _, visits in listed.sort_values("date", kind="stable").groupby("page")]
    return template("eye_list.html").render(
        eyes=sorted(eyes, key=lambda eye: (_CONCERN.get(eye["match"], len(_CONCERN)), eye["patient"], eye["eye"])),
        changes=len(changes),
        has_controls=deviations is not None,
        left_out=left_out.to_dict("records"),
        notes=notes,
    )


def _eye_line(visits: pd.DataFrame) -> dict[str, Any]:
    changed = visits.dropna(subset=f"{_CENTRAL}_change")
    z_scores = visits.get(f"{_CENTRAL}_z", pd.Series()).dropna()
    return visits.iloc[0].to_dict() | {
        "scans": len(visits),
        "last_date": visits["date"].iloc[-1],
        "match": min(visits["match"].dropna(), key=_CONCERN.__getitem__, default=""),
        "change": changed[f"{_CENTRAL}_change"].iloc[-1] if len(changed) else np.nan,
        "days": changed["days"].iloc[-1] if len(changed) else np.nan,
        "z": z_scores.iloc[-1] if len(z_scores) else np.nan,
    }
