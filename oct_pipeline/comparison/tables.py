"""The columns of `changes.csv` and `deviations.csv`, and what each means."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from oct_pipeline.clinic_words import column_words
from oct_pipeline.columns import FEATURES, Column
from oct_pipeline.comparison.changes import growth_columns, is_compared
from oct_pipeline.results.feature_table import COLUMNS, feature_names
from oct_pipeline.scan import SUBFIELDS

_ABOUT_CHANGES = {
    "scan_id": Column("The later scan"),
    "baseline_scan_id": Column("The scan that it is compared with"),
    "source": COLUMNS["source"],
    "patient": COLUMNS["patient"],
    "eye": COLUMNS["eye"],
    "date": Column("The day of the later scan, on which the change ends", "YYYY-MM-DD"),
    "baseline_date": Column("The day of the baseline", "YYYY-MM-DD"),
    "days": Column("From the baseline to the later scan", "days"),
    "match": Column("What ties the scans together: vessels or fovea. With different_eye or none there is no change"),
    "registered_by": Column("Where that was seen: localizer, shadows (of the vessels, in the B-scans) or fovea"),
    "rotation_degrees": Column("How far the fundus has turned anticlockwise on the picture", "degrees"),
    "shift_x_mm": Column("How far the grid's centre has moved to the right on the picture", "mm"),
    "shift_y_mm": Column("How far the grid's centre has moved down on the picture", "mm"),
    "scale": Column("The size of the fundus in the later scan's millimetres, over its size in the baseline's"),
    "vessel_correlation": Column("Correlation of the two pictures of vessels at their best match"),
    "center": Column("What the grid of all the eye's visits is centred on: fovea, manual, scan or device"),
    "center_scan_id": Column("The scan that gave the centre"),
    "pattern": Column("The later scan's pattern; line if either scan is a line"),
    "qc": Column("pass if both scans passed; otherwise review"),
    "notes": Column("Why there is no change, or what to know in reading it"),
} | {
    f"shared_{name}": Column(f"Share of the {name.replace('_', ' ')} subfield that both scans measured", "0-1")
    for name in SUBFIELDS
}
_ABOUT_DEVIATIONS = {
    "age_adjusted": Column("True if the z-scores are against controls of the scan's age"),
    "controls": Column("How many patients served as controls, the scan's own left out"),
    "notes": Column("Why there are no z-scores, or what to know in reading them"),
}


def changes_table(rows: Sequence[Mapping[str, Any]], features: pd.DataFrame) -> pd.DataFrame:
    """The table of these rows. Its columns follow from the feature table alone, so it has them all even if empty."""
    names = list(filter(is_compared, feature_names(features)))
    return pd.DataFrame(rows, columns=[*_ABOUT_CHANGES, *growth_columns(names), *(f"{name}_change" for name in names)])


def column_dictionary(changes: pd.DataFrame, deviations: pd.DataFrame | None) -> pd.DataFrame:
    """`columns.csv`."""
    lines = [("changes.csv", name, *(_ABOUT_CHANGES.get(name) or _derived(name))) for name in changes]
    for name in () if deviations is None else deviations:
        lines.append(("deviations.csv", name, *(_ABOUT_DEVIATIONS.get(name) or COLUMNS.get(name) or _derived(name))))
    return pd.DataFrame(lines, columns=["table", "column", *Column._fields])


def _derived(name: str) -> Column:
    feature = name.removesuffix("_change").removesuffix("_per_year").replace("_sqrt_mm_", "_mm2_")
    unit = FEATURES[feature].unit if feature in FEATURES else "nl" if "_nl_" in name else ""
    if name.endswith("_per_year"):
        unit = "mm/year" if "_sqrt_" in name else f"{unit}/year"
    return Column(column_words(name), "" if name.endswith("_z") else unit)
