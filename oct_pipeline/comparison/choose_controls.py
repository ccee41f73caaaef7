"""Which scans of a folder of healthy eyes serve as controls: one visit of one eye for each patient."""

from pathlib import Path

import pandas as pd

from oct_pipeline.comparison.baselines import best_first
from oct_pipeline.comparison.changes import METHOD_COLUMNS
from oct_pipeline.comparison.normal_range import MIN_CONTROLS
from oct_pipeline.errors import InputError
from oct_pipeline.tables.ids import split_key

CONTROL_METHOD_COLUMNS = [*METHOD_COLUMNS, "reflectivity"]


def choose_controls(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Each patient's best scan, followed by the other scans of that eye and day. `person` tells the patients apart.

    Averaging a patient's eyes or visits would narrow the spread, so that healthy eyes would look abnormal.
    """
    reasons = why_no_control(table)
    usable = best_first(table[reasons == ""])
    is_copy = (usable["image_id"] != "") & usable["image_id"].duplicated()
    usable = usable[~is_copy].assign(person=usable["patient"].map(split_key))
    if (count := usable["person"].nunique()) < MIN_CONTROLS:
        counts = pd.concat([reasons[reasons != ""], pd.Series("copies of other scans", is_copy.index[is_copy])])
        left_out = "".join(f"; left out, {reason}: {scans}" for reason, scans in counts.value_counts().items())
        raise InputError(f"{folder} has too few controls: {count} patients, where {MIN_CONTROLS} are needed{left_out}")
    visit = usable["eye"] + usable["date"].map(str)
    chosen = usable[visit == visit.groupby(usable["person"]).transform("first")]
    for name in CONTROL_METHOD_COLUMNS:
        first, *others = chosen[name].unique()
        if others:
            raise InputError(f'the controls in {folder} differ in {name}: "{first}" and "{others[0]}"; use one kind')
    return chosen


def why_no_control(table: pd.DataFrame) -> pd.Series:
    reasons = pd.Series("", table.index)
    fell_back = (table["center"] == "scan") & ~table["settings"].str.contains("center=scan")
    reasons[fell_back] = "scans whose grid has no centre"
    # Two scans without an id may be of one person.
    reasons[table["patient"] == ""] = "scans without a patient id, which a manifest given to `run` supplies"
    reasons[table["qc"] == "fail"] = "scans that failed or were rejected"
    return reasons
