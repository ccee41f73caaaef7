"""Joining the `changes.csv` of `compare` to a cohort. A row never gets a change that ends after its own day."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from oct_pipeline.cohort import matching
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.date_columns import read_dates
from oct_pipeline.cohort.key_columns import read_eyes, read_patients
from oct_pipeline.cohort.tidy_table import TidyTable
from oct_pipeline.errors import InputError

_VISIT = ["patient", "eye", "date"]
_LONGER_THAN_A_LIFE_DAYS = 50_000


def is_changes(table: ClinicTable) -> bool:
    return {"scan_id", "baseline_scan_id", "match"} <= set(table.columns)


def tidy_changes(table: ClinicTable) -> TidyTable:
    """A row for each eye and day on which a change ends. Lines of the table that give none go into its `left_out`."""
    patient, eye, date, days = map(table.require, (*_VISIT, "days"))
    names = [name for name in table.columns if name.endswith(("_change", "_per_year"))]
    about = {
        "patient": read_patients(table, patient, fill_down=False),
        "eye": read_eyes(table, eye),
        "date": read_dates(table, date, "date"),
        "change_days": table.numbers(days),
    }
    rows = pd.DataFrame(about | {name: table.numbers(name) for name in names}, table.cells.index)
    reasons = pd.Series("", rows.index)
    reasons[rows["change_days"] == 0] = "it repeats a scan of the same day, and is no change over time"
    reasons[rows[names].isna().all(axis=1)] = "it has no change; see its notes"
    table.left_out.update(reasons[reasons != ""].to_dict())

    # A volume's values come first. A line scan of that day adds those that it lacks, if it spans the same days.
    usable = rows[reasons == ""]
    usable = usable.loc[(-usable[names].count(axis=1)).sort_values(kind="stable").index]
    usable = usable[usable["change_days"] == usable.groupby(_VISIT)["change_days"].transform("first")]
    merged = usable.groupby(_VISIT, sort=False).first().copy().reset_index()
    return TidyTable(table.name, merged.set_axis(usable.index[~usable.duplicated(_VISIT)]).sort_index())


def with_changes(rows: pd.DataFrame, changes: TidyTable, *, id_key: Callable[[str], str]) -> pd.DataFrame:
    """The rows, each with its eye's latest change that had ended by the row's day.

    `changes_days_apart` is zero or negative: how long before the row's day that was.
    """
    name = Path(changes.name).name
    if lacking := [key for key in _VISIT if key not in rows]:
        raise InputError(f"{name} is joined by patient, eye and date, but the cohort has no {lacking[0]}")
    if clashes := list(rows.columns.intersection(changes.rows.columns).drop(_VISIT)):
        raise InputError(f"{name} and another table both give a column {clashes[0]}; rename one")
    left, right = (
        matching.timed_keys(side[_VISIT].assign(patient=side["patient"].map(id_key)), _VISIT)
        for side in (rows, changes.rows)
    )
    places = matching.nearest(left, right, tolerance_days=_LONGER_THAN_A_LIFE_DAYS, allow_later=False)
    added = changes.rows.drop(columns=_VISIT).reset_index(drop=True).reindex(places).set_axis(rows.index)
    days_apart = right["when"].reindex(places).to_numpy() - np.asarray(left["when"])
    return pd.concat([rows, added, pd.Series(days_apart, rows.index, name="changes_days_apart")], axis=1)
