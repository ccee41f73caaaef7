"""Whose row it is and when: a table's patient, eye and time."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.words import BOTH_EYES, EYES

_WHO = ("patient", "subject", "participant", "pat", "pt")
PATIENT_NAMES = [who + label for who in _WHO for label in ("", "_id", "_number", "_no")] + ["pid", "mrn", "id"]
PATIENT_NAMES += ["anon_id", "study_id", "record_id", "hospital_number", "seqn"]
# Patterns for plain names, the surest first.
_PATTERNS = {
    "patient": ("|".join(map(plain, PATIENT_NAMES[: 4 * len(_WHO)])), "|".join(map(plain, PATIENT_NAMES))),
    "eye": ("eye|laterality", "side|(study|treated)eye|eyeside|eye(od|os|r|l|right|left).*|od\\d?os\\d?"),
    "date": ("date|(visit|exam|examination|scan|oct|clinic|appointment)date|dateofvisit", "inj(ection)?date"),
    "day": ("days?|(followup|visit|study)days?|dayssince(baseline|first.*)|timedays", "time"),
    "injection": ("inj(ection|ected)?(given|today|yn)?",),
}
# A few blank ids are slips; more suggest an id written only on a patient's first row.
_MOST_BLANK_SHARE = 0.1


@dataclass(frozen=True)
class KeyNames:
    """Columns that the user names. A table without such a column is searched for the usual names."""

    patient: str | None = None
    eye: str | None = None
    date: str | None = None
    day: str | None = None
    injection: str | None = None


def find_key(table: ClinicTable, role: str, names: KeyNames) -> str | None:
    if (given := getattr(names, role)) and (column := table.find(given)):
        return column
    for pattern in _PATTERNS[role]:
        found = [column for column in table.columns if re.fullmatch(pattern, plain(column))]
        if len(found) > 1:
            raise InputError(f"{table.name}: {' or '.join(found)} may be the {role}; choose with --{role}")
        if found:
            return found[0]
    return None


def read_patients(table: ClinicTable, column: str, *, fill_down: bool) -> np.ndarray:
    """The ids as text, with None for a blank one."""
    ids = pd.Series(table.texts(column), dtype=object)
    if fill_down:
        return ids.ffill().to_numpy()
    if ids.isna().all():
        raise InputError(f"{table.name} has no ids in its column {column}; a manifest can give them to `run`")
    if ids.isna().mean() > _MOST_BLANK_SHARE and ids.isna().sum() > 1:
        raise InputError(
            f"{table.name}: {column} is blank in {ids.isna().sum()} of {len(ids)} rows, first on line "
            f"{table.cells.index[ids.isna().argmax()]}; fill it in, or, if a blank means the patient above, "
            "pass the table through `cohort --fill-down`"
        )
    return ids.to_numpy()


def read_eyes(table: ClinicTable, column: str, *, right_code: str | None) -> np.ndarray:
    """OD, OS, OU for both, or None. A pair of codes such as 0 and 1 means nothing until the right eye's is given."""
    codes = {text for text in table.distinct(column) if text.lower() not in EYES.keys() | BOTH_EYES}
    is_coded = len(codes) == len(table.distinct(column)) <= 2
    stated = re.search(r"\b(?:od|right|r)\W{0,3}(\d)|(\d)\W{0,3}(?:od|right|r)\b", column.lower())
    right_code = right_code or (stated and (stated[1] or stated[2]))

    def eye(text: str) -> str | None:
        if text not in codes:
            return {"unknown": None}.get(found := EYES.get(text.lower(), "OU"), found)
        if is_coded and right_code and len(codes | {right_code}) <= 2:
            return "OD" if text == right_code else "OS"
        mend = "say which code is the right eye with --right-eye" if is_coded else "write OD or OS"
        raise InputError(f'"{text}" does not say which eye it is; {mend}')

    return table.mapped(column, eye, None)
