"""A clinic's table as a tidy one: standard keys, then every other column as numbers, dates or text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from oct_pipeline.cohort import acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.injections import read_injections
from oct_pipeline.cohort.key_columns import KeyNames, find_key, read_eyes, read_patients
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain

KEYS = ("patient", "eye", "date", "day")
# Injections are weeks apart, so a usual step under this is not in days.
_LEAST_STEP_DAYS = 14


@dataclass(frozen=True)
class Spelling:
    """What the user says about the clinic's tables."""

    names: KeyNames = field(default_factory=KeyNames)
    scales: Mapping[str, acuity.Scale] = field(default_factory=dict)
    right_eye: str | None = None
    fill_down: bool = False


@dataclass(frozen=True, eq=False)
class Tidy:
    """`rows` has `patient`, any of `eye`, `date` and `day`, then the rest; its index is the line in the file."""

    name: str
    rows: pd.DataFrame
    injected: np.ndarray | None = None
    """For a visit log: 1 or 0 for each row, and NaN where it is not recorded."""

    @property
    def clock(self) -> str | None:
        return next((key for key in ("date", "day") if key in self.rows), None)


def tidy(table: ClinicTable, spelling: Spelling, *, count_injections: bool) -> Tidy:
    found = {role: find_key(table, role, spelling.names) for role in KEYS}
    log = find_key(table, "injection", spelling.names) if count_injections else None
    if not found["patient"]:
        raise InputError(f"{table.name}: no column is clearly the patient's id; name it with --patient")
    if found["date"] or (found["day"] and not table.is_numeric(found["day"])):
        found["day"] = None
    rows = {"patient": read_patients(table, found["patient"], fill_down=spelling.fill_down)}
    if found["eye"]:
        rows["eye"] = read_eyes(table, found["eye"], right_code=spelling.right_eye)
    if found["date"]:
        rows["date"] = table.dates(found["date"])
    if found["day"]:
        rows["day"] = table.numbers(found["day"])
        if "day" not in plain(found["day"]) and not spelling.names.day and not _steps_like_days(rows):
            if log:
                raise InputError(f"{table.name}: {found['day']} does not look like days; if it is, name it with --day")
            found["day"] = None
            del rows["day"]
    scales = {table.find(name): scale for name, scale in spelling.scales.items()}
    for column in table.columns:
        if column not in found.values():
            name = f"{column}_other" if column in KEYS else column
            rows |= {name + ending: values for ending, values in _values(table, column, scales.get(column)).items()}

    injected = None
    if log and (found["date"] or found["day"]):
        injected = read_injections(table, log)
    elif count_injections and plain(found["date"] or "").startswith("inj"):
        injected = np.ones(len(table))
    frame = pd.DataFrame(rows, index=table.cells.index)
    if "eye" in frame:
        # A row about both eyes is a row about each.
        places = np.repeat(np.arange(len(frame)), 1 + (frame["eye"] == "OU"))
        frame, injected = frame.iloc[places].copy(), None if injected is None else injected[places]
        frame.loc[frame["eye"] == "OU", "eye"] = np.resize(["OD", "OS"], (frame["eye"] == "OU").sum())
    return Tidy(table.name, frame, injected)


def _steps_like_days(rows: Mapping[str, np.ndarray]) -> bool:
    visits = pd.DataFrame(rows).drop_duplicates().sort_values("day")
    return visits.groupby([key for key in rows if key != "day"])["day"].diff().median() >= _LEAST_STEP_DAYS


def _values(table: ClinicTable, column: str, scale: acuity.Scale | None) -> dict[str, np.ndarray]:
    """The column's values, and any made from them, by what to add to its name."""
    is_acuity = acuity.is_named_as_acuity(column) and table.is_numeric(column) and not table.is_answer(column)
    # No scale goes this low, so such a column is a change or a score.
    is_acuity = is_acuity and not any(re.match(r"-[1-9]", text) for text in table.distinct(column))
    if scale or is_acuity or acuity.has_notation(table, column):
        scale = scale or acuity.find_scale(table, column)
        letters = acuity.read_letters(table, column, scale)
        if scale == "letters":
            return {"": letters}
        as_typed = table.texts(column) if acuity.has_notation(table, column) else _plain_values(table, column)
        return {"": as_typed} | ({} if table.find(f"{column}_letters") else {"_letters": letters})
    return {"": _plain_values(table, column)}


def _plain_values(table: ClinicTable, column: str) -> np.ndarray:
    cells = table.cells[column]
    is_code = cells.dtype.kind == "O" and cells.str.fullmatch(r"0\d+|\d{16,}", na=False).any()
    try:
        if not is_code and table.is_numeric(column):
            return table.numbers(column)
        if not is_code and (cells.dtype.kind == "M" or re.search("date|dob|birth", column.lower())):
            return table.dates(column)
    except InputError as error:
        table.notes.append(f"{error}. The column was kept as text.")
    return table.texts(column)
