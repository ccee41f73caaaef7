"""Which scans of a feature table are of one eye, and which of them is each scan's baseline."""

import pandas as pd

from oct_pipeline.tables.ids import patient_key

# A table of these columns alone is sorted many times faster than one with all the features.
_DECIDING_COLUMNS = [
    *("scan_id", "source", "patient", "eye", "date", "qc", "review"),
    *("pattern", "direction", "bscans", "segmentation_confidence"),
]


def eye_keys(table: pd.DataFrame) -> pd.Series:
    """A key for each row's eye. It is missing without an id, an eye or a date, so that the row joins with nothing."""
    known = (table["patient"] != "") & (table["eye"] != "unknown") & table["date"].notna()
    return (table["eye"] + table["patient"].map(patient_key)).where(known)


def best_first(table: pd.DataFrame, *, by: tuple[str, ...] = ()) -> pd.DataFrame:
    """The rows in the order of the columns `by`; then volumes before lines, and the most trusted scans first."""
    ranks = table[[*by]].assign(
        is_line=table["pattern"] == "line",
        doubted=table["qc"] != "pass",
        unread=table["review"] != "accepted",
        is_radial=table["pattern"] == "radial",
        sparse=-table["bscans"],
        doubt=-table["segmentation_confidence"].round(2),
        source=table["source"],
    )
    return table.loc[ranks.sort_values(list(ranks), kind="stable").index]


def series_of_eye(scans: pd.DataFrame) -> dict[str, list[str]]:
    """For the rows of one eye: the id of each baseline, with those of its later scans in the order of time.

    A baseline is the best scan of the first day among those of one kind: scans of an area, horizontal lines or
    vertical lines. A kind that was first taken at a later visit is itself compared with the eye's first scan.
    """
    scans = scans[_DECIDING_COLUMNS]
    usable = best_first(scans[why_not_followed(scans) == ""], by=("date",))
    kinds = usable["direction"].where(usable["pattern"] == "line", "area")
    first_of_kind: dict[str, str] = {}
    series: dict[str, list[str]] = {}
    for scan_id, kind, date in zip(usable["scan_id"], kinds, usable["date"], strict=True):
        if kind in first_of_kind:
            series.setdefault(first_of_kind[kind], []).append(scan_id)
        elif date > usable["date"].iloc[0]:
            series.setdefault(usable["scan_id"].iloc[0], []).append(scan_id)
        first_of_kind.setdefault(kind, scan_id)
    return series


def why_not_followed(table: pd.DataFrame) -> pd.Series:
    """Why a scan cannot be part of its eye's series; empty if it can."""
    reasons = pd.Series("", table.index)
    reasons[table["date"].isna()] = "it has no date; give `run` a manifest"
    reasons[table["eye"] == "unknown"] = "its eye is unknown; give `run` a manifest"
    reasons[table["patient"] == ""] = "it has no patient id; give `run` a manifest"
    reasons[table["qc"] == "fail"] = "it failed quality control"
    reasons[table["review"] == "rejected"] = "a reader rejected it"
    return reasons
