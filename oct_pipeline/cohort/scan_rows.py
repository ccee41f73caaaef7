"""The feature table as a cohort's rows: one for each eye and visit."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from oct_pipeline.columns import POINTS
from oct_pipeline.results.feature_table import feature_names
from oct_pipeline.tables.ids import patient_key

AXES = {"horizontal": ("nasal", "temporal"), "vertical": ("superior", "inferior")}
_VISIT = ["patient", "eye", "date"]
SCANS = "scans"
"""The feature table's name in messages and in the list of unmatched rows."""
METHOD_COLUMNS = ("segmenter", "reflectivity", "settings", "method")
"""Together they hold everything that moves a feature, other than the eye."""
PICTURE_COLUMN = "bscan_picture"
_KEPT = ["scan_id", "source", "qc", "qc_reasons", *METHOD_COLUMNS, "review", "corrected", "missing_reasons"]


def is_bookkeeping(column: str, *, has_scans: bool) -> bool:
    """Whether a column is about the row rather than the eye. Without scans, `method` is the clinic's own."""
    if column in ("settings", "method"):
        return has_scans
    named = column in (*_KEPT, "date", PICTURE_COLUMN, "simulated")
    return named or bool(re.fullmatch(r".*_days_apart|column_\d+|Unnamed: \d+", column))


def with_pictures(rows: pd.DataFrame, folder: Path, *, beside: Path | None) -> pd.DataFrame:
    """The rows with the path of each scan's central B-scan, relative to the file `beside` where that is possible."""
    pages = (folder if folder.is_dir() else folder.parent).absolute() / "pages"
    if beside and pages.anchor == beside.absolute().anchor:
        pages = Path(os.path.relpath(pages, beside.absolute().parent))
    return pd.concat([rows, (f"{pages.as_posix()}/" + rows["scan_id"] + ".jpg").rename(PICTURE_COLUMN)], axis=1)


def row_for_each_visit(features: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """A row for each eye and visit, and for each scan that adds nothing to one, why.

    The row is the best volume's. The best horizontal and vertical line scans supply the choroid points on their axes.
    """
    reasons = pd.Series("", features.index)
    reasons[features["eye"] == "unknown"] = "the scan's eye is unknown"
    reasons[features["patient"] == ""] = "the scan has no patient id; give `run` a manifest"
    reasons[features["qc"] == "fail"] = "the scan failed QC (" + features["qc_reasons"] + ")"
    usable = features[reasons == ""].copy()
    spelling = usable["patient"].groupby(usable["patient"].map(patient_key)).transform("first")
    usable = usable.assign(patient=spelling)
    is_line = usable["pattern"] == "line"
    ranked = usable.assign(
        kind=usable["direction"].where(is_line, "area"),
        # Scans without a date cannot be shown to be of one visit, except as a pair of lines.
        own_visit=np.where(usable["date"].isna() & ~is_line, usable.index, -1),
        radial=usable["pattern"] == "radial",
        review_rank=(usable["qc"] != "pass").astype(int) + (usable["review"] != "accepted"),
        uncertainty=-usable["segmentation_confidence"],
    ).sort_values(["kind", "review_rank", "radial", "uncertainty", "scan_id"])
    visit = ranked.groupby([*_VISIT, "own_visit"], dropna=False).ngroup()
    is_second_best = pd.concat([visit, ranked["kind"]], axis=1).duplicated()
    reasons[ranked.index[is_second_best]] = "a better scan of the same eye, day and pattern was used"
    used = ranked[~is_second_best].set_index(visit[~is_second_best])

    rows = used[~used.index.duplicated()].sort_index()
    rows = rows[list(dict.fromkeys([*_VISIT, *_KEPT, *feature_names(features)]))].copy()
    subfoveal = {}
    for axis, sides in AXES.items():
        line = used[used["kind"] == axis].reindex(rows.index)
        for name in POINTS:
            if name.split("_")[1] in sides:
                rows[name] = line[name].fillna(rows[name])
        if axis == "horizontal":
            rows["cvi_subfoveal"] = line["cvi_subfoveal"].fillna(rows["cvi_subfoveal"])
        subfoveal[f"choroid_subfoveal_{axis}"] = line["choroid_subfoveal"]
    lines = pd.DataFrame(subfoveal)
    rows["choroid_subfoveal"] = lines.mean(axis=1).fillna(rows["choroid_subfoveal"])
    together = used.groupby(level=0)
    rows[["qc", "corrected"]] = together[["qc", "corrected"]].max()
    rows["review"] = together["review"].min()
    for name in ("source", "qc_reasons"):
        several = used[name][used.index.duplicated(keep=False)].groupby(level=0)
        rows[name] = several.agg(lambda texts: "; ".join(filter(None, texts))).reindex(rows.index).fillna(rows[name])
    return pd.concat([rows, lines], axis=1), reasons[reasons != ""]
