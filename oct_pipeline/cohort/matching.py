"""Matching rows by patient, eye and nearest time."""

import numpy as np
import pandas as pd

from oct_pipeline.cohort.tidy_table import KEYS, TidyTable, key_question
from oct_pipeline.errors import InputError
from oct_pipeline.tables.ids import lookalike_key


def timed_keys(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """These key columns, with a date or day as `when`, in days."""
    frame = rows[keys].reset_index(drop=True).astype({key: object for key in keys if key in KEYS[:2]})
    if "date" in keys:
        frame["date"] = (frame["date"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return frame.rename(columns={"date": "when", "day": "when"})


def shared_keys(base: TidyTable, other: TidyTable) -> list[str]:
    """The keys on which `other` is matched. Refuses to match in a way that could pick the wrong eye or visit."""
    for table, partner in ((other, base), (base, other)):
        for role, column in sorted(table.possible_keys.items(), reverse=True):
            if role in partner.rows or role in partner.possible_keys:
                raise key_question(table.name, role, column)
    if "eye" in other.rows and "eye" not in base.rows and (other.rows.groupby("patient")["eye"].nunique() > 1).any():
        raise InputError(f"{other.name} tells a patient's eyes apart but {base.name} does not; name it first")
    if other.time_key and other.time_key != base.time_key:
        has = {"date": "dates", "day": "day offsets", None: "no time"}
        mend = "give both the same" if base.time_key else "name the table of visits first"
        raise InputError(f"{other.name} has {has[other.time_key]} but {base.name} has {has[base.time_key]}; {mend}")
    return [key for key in KEYS if key in base.rows and key in other.rows]


def one_row_each(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Rows with the same keys as one, which is empty where they disagree; and by line, the columns that do."""
    repeated = rows.duplicated(keys, keep=False).to_numpy()
    twins = rows[repeated].groupby(keys, sort=False)
    clashes = twins.nunique() > 1
    lines = rows.index[repeated & ~rows.duplicated(keys).to_numpy()]
    merged = twins.first().mask(clashes).reset_index().set_axis(lines)
    disagreeing = pd.Series([", ".join(clashes.columns[row]) for row in clashes.to_numpy(bool)], lines, dtype=object)
    together = pd.concat([rows[~repeated], merged]).sort_index(kind="stable") if repeated.any() else rows
    return together, disagreeing[disagreeing != ""]


def nearest(left: pd.DataFrame, right: pd.DataFrame, *, tolerance_days: float, allow_later: bool) -> np.ndarray:
    """For each row of `left`, the place of its match in `right`, or -1. Of two equally near, the earlier wins."""
    who = [key for key in left if key != "when"]
    left = left.assign(asking=np.arange(len(left)))
    right = right.assign(place=np.arange(len(right)))
    places = np.full(len(left), -1)
    if "when" in left:
        left, right = (side.dropna().sort_values("when") for side in (left, right))
        direction = "nearest" if allow_later else "backward"
        pairs = pd.merge_asof(left, right, on="when", by=who, direction=direction, tolerance=float(tolerance_days))
    else:
        pairs = left.dropna().merge(right, on=who)
    places[pairs["asking"]] = pairs["place"].fillna(-1)
    return places


def why_unmatched(left: pd.DataFrame, right: pd.DataFrame, *, other: str, span: str) -> np.ndarray:
    """For each row of `left`, what would keep it from matching a row of `right`. `span` is the tolerance in words."""
    known = set(right["patient"])
    alike = {lookalike_key(patient): patient for patient in known}
    eyes = set(zip(right["patient"], right.get("eye", right["patient"]), strict=True))

    def reason(patient: str, eye: str, when: float) -> str:
        if patient not in known:
            if near := alike.get(lookalike_key(patient)):
                return f'{other} has no patient "{patient}" but has "{near}"; if they are one, pass --loose-ids'
            return f"the patient is not in {other}"
        if (patient, eye) not in eyes:
            return f"this eye is not in {other}"
        return "it has no date" if np.isnan(when) else f"{other} has nothing {span}"

    times = left.get("when", np.zeros(len(left)))
    return np.array(list(map(reason, left["patient"], left.get("eye", left["patient"]), times)), object)
