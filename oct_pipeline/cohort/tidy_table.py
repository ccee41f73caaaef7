"""A clinic's table as a tidy one: standard keys, then every other column as numbers, dates or text."""

import dataclasses
import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from oct_pipeline.cohort import acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.date_columns import holds_dates, is_birth_date, read_dates
from oct_pipeline.cohort.describe import describe, is_acuity
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.cohort.injected_eye import for_own_eye
from oct_pipeline.cohort.injections import names_drugs, read_injections
from oct_pipeline.cohort.key_columns import continues_patient, holds_eyes, read_eyes, read_patients, usual_columns
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.units import heading_unit

KEYS = ("patient", "eye", "date", "day")
# Injections are weeks apart, so a usual step under this is not in days.
_LEAST_STEP_DAYS = 14
_MOST_LEVELS = 20


@dataclass(frozen=True)
class TidyOptions:
    """What the user says about the key columns of the clinic's tables."""

    key_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By role. A table without any of these columns is searched for the usual names."""
    not_keys: Sequence[str] = ()
    fill_down: bool = False
    count_injections: bool = True
    injection_words: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TidyTable:
    """`rows` has `patient`, any of `eye`, `date` and `day`, then the rest; its index is the line in the file."""

    name: str
    rows: pd.DataFrame
    injected: np.ndarray | None = None
    """For a visit log: 1 or 0 for each row, and NaN where it is not recorded."""
    possible_keys: Mapping[str, str] = field(default_factory=dict)
    """For `eye` or `date`, if the table has no such key: a column that holds eyes or dates all the same."""

    @property
    def time_key(self) -> str | None:
        return next((key for key in ("date", "day") if key in self.rows), None)


def tidy(table: ClinicTable, options: TidyOptions) -> TidyTable:
    found = {role: _find_key(table, role, options) for role in KEYS}
    injection = _find_key(table, "injection", options) if options.count_injections else None
    if not found["patient"]:
        raise InputError(f"{table.name}: no column is clearly the patient's id; name it with --patient")
    rows = {"patient": read_patients(table, found["patient"], fill_down=options.fill_down)}
    if found["eye"]:
        rows["eye"] = read_eyes(table, found["eye"])
    if found["date"]:
        rows["date"] = read_dates(table, found["date"], "date")
    if options.fill_down:
        rows |= _filled_down(rows, continues=continues_patient(table, found["patient"]))
    if found["day"] and not found["date"] and _is_days(table, found["day"], rows, options, is_log=bool(injection)):
        rows["day"] = read_values(table, describe(table, found["day"], "time", "number"))
    else:
        found["day"] = None

    others = [column for column in table.columns if column not in found.values()]
    last_visit = pd.Series(rows["date"]).max() if "date" in rows else pd.NaT
    for column in others:
        name = f"{column}_other" if column in KEYS else column
        made = _values(table, column, None if pd.isna(last_visit) else last_visit.date())
        rows |= {name + ending: values for ending, values in made.items()}

    free = [column for column in others if column not in map(table.find, options.not_keys)]
    possible_keys = _possible_keys(table, free, found)
    injected = _injections(table, found, possible_keys, options) if options.count_injections else None
    if injection and injected is not None:
        keys = {key: rows[key] for key in KEYS if key in rows}
        injected = for_own_eye(table, injected, keys, column=injection, eye_column=found["eye"])
    frame, injected = _row_for_each_eye(pd.DataFrame(rows, index=table.cells.index), injected)
    return TidyTable(table.name, frame, injected, possible_keys)


def key_question(name: str, role: str, column: str) -> InputError:
    return InputError(
        f'{name}: "{column}" holds {role}s. If it is the {role} of each row, pass --{role} "{column}"; '
        f'if rows are to be matched without it, pass --not-key "{column}"'
    )


def _injections(
    table: ClinicTable, keys: Mapping[str, str | None], possible_keys: Mapping[str, str], options: TidyOptions
) -> np.ndarray | None:
    """Whether each row was an injection; None if the table is no visit log."""
    column = _find_key(table, "injection", options)
    if not keys["date"] and not keys["day"]:
        if column and "date" in possible_keys:
            raise key_question(table.name, "date", possible_keys["date"])
        if column and column in map(table.find, options.key_names["injection"]):
            raise InputError(f"{table.name}: to count {column}, name the visits' dates with --date, or days with --day")
        if column:
            table.notes.append(f"{table.name} has no column of dates or days, so {column} was not counted.")
        return None
    if column:
        return read_injections(table, column, options.injection_words)
    if re.search("^inj|injection", plain(keys["date"] or "")):
        table.notes.append(f"Each row of {table.name} was counted as an injection.")
        return np.ones(len(table))
    if drugs := [name for name in table.columns if names_drugs(table, name)]:
        table.notes.append(f'{table.name}: no injections were counted. To count them, pass --injection "{drugs[0]}".')
    return None


def _filled_down(keys: Mapping[str, np.ndarray], *, continues: np.ndarray) -> dict[str, np.ndarray]:
    """In a row that `continues` the patient above, a blank eye is the one above, as is the other eye's blank date."""
    if "eye" not in keys:
        return {}
    patient = np.cumsum(~continues)
    eyes = pd.Series(keys["eye"], dtype=object).groupby(patient).ffill()
    filled = {"eye": eyes.to_numpy(object, na_value=None)}
    if "date" in keys:
        dates = pd.Series(keys["date"])
        is_other_eye = continues & eyes.notna() & (eyes != eyes.shift())
        filled["date"] = dates.fillna(dates.shift().where(is_other_eye)).to_numpy()
    return filled


def _find_key(table: ClinicTable, role: str, options: TidyOptions) -> str | None:
    if named := list(filter(None, map(table.find, options.key_names.get(role, ())))):
        return named[0]
    found = usual_columns(table, role, passed_over=list(map(table.find, options.not_keys)))
    if len(found) > 1:
        raise InputError(f"{table.name}: {' or '.join(found)} may be the {role}; choose with --{role}")
    return found[0] if found else None


def _possible_keys(table: ClinicTable, columns: list[str], found: Mapping[str, str | None]) -> dict[str, str]:
    possible = {}
    for column in reversed(columns):
        if not found["eye"] and holds_eyes(table, column):
            possible["eye"] = column
        if not found["date"] and not found["day"] and not is_birth_date(column) and holds_dates(table, column):
            possible["date"] = column
    return possible


def _is_days(
    table: ClinicTable, column: str, keys: Mapping[str, np.ndarray], options: TidyOptions, *, is_log: bool
) -> bool:
    """Whether the column counts days: by the user's word, by its heading, or by visits that are weeks apart."""
    if not table.is_numeric(column):
        return False
    if column in map(table.find, options.key_names.get("day", ())):
        if (unit := heading_unit(column)) not in (None, "days"):
            raise InputError(f"{table.name}: {column} is in {unit}, but --day needs days; convert the column")
        return True
    if "day" in plain(column):
        return True
    visits = pd.DataFrame({**keys, "day": table.numbers(column)}).drop_duplicates().sort_values("day")
    if visits.groupby(list(keys))["day"].diff().median() >= _LEAST_STEP_DAYS:
        return True
    if is_log:
        raise InputError(f"{table.name}: {column} does not look like days; if it is, name it with --day")
    return False


def _row_for_each_eye(rows: pd.DataFrame, injected: np.ndarray | None) -> tuple[pd.DataFrame, np.ndarray | None]:
    """A row about both eyes becomes a row about each."""
    if "eye" not in rows:
        return rows, injected
    places = np.repeat(np.arange(len(rows)), 1 + (rows["eye"] == "OU"))
    rows = rows.iloc[places].copy()
    is_both = rows["eye"] == "OU"
    rows.loc[is_both, "eye"] = np.resize(["OD", "OS"], is_both.sum())
    return rows, None if injected is None else injected[places]


def _values(table: ClinicTable, column: str, last_visit: datetime.date | None) -> dict[str, np.ndarray]:
    """The column's values, and any made from them, by what to add to its name."""
    if table.stated_unit(column) in acuity.SCALES or (not table.stated_unit(column) and is_acuity(table, column)):
        return _acuities(table, describe(table, column))
    cells = table.cells[column]
    is_code = cells.dtype.kind == "O" and cells.str.fullmatch(r"0\d+|\d{16,}", na=False).any()
    try:
        if holds_dates(table, column):
            return {"": read_dates(table, column, latest=last_visit if is_birth_date(column) else None)}
        if not is_code:
            description = describe(table, column)
            if description.type == "number" or (description.type == "yes/no" and table.is_numeric(column)):
                return {"": _numbers(table, description)}
    except InputError as error:
        table.notes.append(f"{error}. The column was kept as text.")
    if column not in table.descriptions or len(table.descriptions[column].levels) > _MOST_LEVELS:
        table.descriptions[column] = ColumnDescription(column, "text")
    return {"": table.texts(column)}


def _numbers(table: ClinicTable, description: ColumnDescription) -> np.ndarray:
    """Codes stay as they are, since the heading that explains them stays too."""
    return read_values(table, dataclasses.replace(description, type="number"))


def _acuities(table: ClinicTable, description: ColumnDescription) -> dict[str, np.ndarray]:
    """Letters as numbers. An acuity on another scale stays as it was typed, and gains a copy in letters."""
    column = description.name
    letters = read_values(table, dataclasses.replace(description, unit="letters"))
    if description.written_in == "letters":
        return {"": letters}
    known = table.with_missing(column, description.missing_codes)
    as_typed = known.texts(column) if acuity.has_notation(table, column) else known.numbers(column)
    if table.find(column + acuity.LETTERS_ENDING):
        return {"": as_typed}
    table.descriptions[column] = dataclasses.replace(description, remark=f"copied as {column}{acuity.LETTERS_ENDING}")
    return {"": as_typed, acuity.LETTERS_ENDING: letters}
