"""Whose row it is and when: finding and reading a table's patient, eye and time."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.conventions import EVERY_COLUMN
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.ids import check_id, patient_key
from oct_pipeline.tables.words import BOTH_EYES, EYES, MISSING_NUMBERS, legend

_WHO = ("patient", "subject", "participant", "pat", "pt")
_SURE_PATIENT_NAMES = [who + label for who in _WHO for label in ("", "_id", "_number", "_no", "_nr")]
PATIENT_NAMES = [*_SURE_PATIENT_NAMES, "pid", "mrn", "id", "anon_id", "study_id", "record_id", "hospital_number"]
PATIENT_NAMES += ["hospital_no", "seqn"]
_VISIT = "(visit|exam|examination|scan|oct|clinic|appointment)"
# Patterns for plain names, the surest first.
_PATTERNS = {
    "patient": ("|".join(map(plain, _SURE_PATIENT_NAMES)), "|".join(map(plain, PATIENT_NAMES))),
    "eye": (
        r"(eye|laterality|auge|oeil|œil|ojo|occhio)(\d?(od|os|re|le|r|l|right|left)\d?)*",
        r"side|(study|treated|operated|injected|examined)eye|eye(side|treated|operated)|od\d?os\d?",
    ),
    "date": (f"date|datum|fecha|{_VISIT}date|dateof{_VISIT}", "inj(ection)?date|dateofinjection"),
    "day": ("days?|(followup|visit|study)days?|dayssince(baseline|first.*)|timedays", "time"),
    "injection": ("inj(ection|ected)?(given|today|yn)?",),
}
# A bracket that explains codes or a format, as in "Eye (1=R, 2=L)" or "Date (dd/mm/yyyy)".
_EXPLANATION = re.compile(r"\s*[(\[][^()\[\]]*([=/]|yy|\b(od|os|right|left)\b)[^()\[\]]*[)\]]", re.IGNORECASE)
_EYE_WORDS: dict[str, str | None] = {
    **EYES,
    **dict.fromkeys(BOTH_EYES, "OU"),
    **dict.fromkeys(MISSING_NUMBERS),
}
_DITTO = frozenset({'"', "''", "〃", "”", "″", "^", "ditto", "same", "as above"})
_NO_ID = frozenset({"unknown", "not available", "none"})
# A few blank ids are slips; more suggest an id written only on a patient's first row.
_MOST_BLANK_SHARE = 0.1


def usual_columns(table: ClinicTable, role: str, *, passed_over: Collection[str | None] = ()) -> list[str]:
    """The columns that have one of the surest usual names for this role."""
    names = {column: plain(_EXPLANATION.sub("", column)) for column in table.columns if column not in passed_over}
    for pattern in _PATTERNS[role]:
        if found := [column for column, name in names.items() if re.fullmatch(pattern, name)]:
            return found
    return []


def holds_eyes(table: ClinicTable, column: str) -> bool:
    """Whether the cells name eyes, or are two or three codes under a heading that may mean the row's eye."""
    heading = table.heading(column)
    is_named = bool(re.search(r"(\b|_)(eye|auge|oeil|œil|ojo|lat|laterality)\W*$", _EXPLANATION.sub("", heading), re.I))
    if (numbers := table.plain_numbers(column)) is not None:
        codes = set(numbers[np.isfinite(numbers)])
        return (is_named or len(legend(heading, EYES)) > 1) and bool(codes) and codes <= {0, 1, 2, 3}
    words = [text.lower() for text in table.distinct(column) if text.lower() not in MISSING_NUMBERS]
    return bool(words) and sum(word in _EYE_WORDS for word in words) > len(words) / 2


def read_patients(
    table: ClinicTable, column: str, *, fill_down: bool = False, may_be_blank: bool = False
) -> np.ndarray:
    """The ids as text, each patient's in its first spelling, with None for a blank one."""
    # A code for missing measurements, such as 99, may well be a patient's number.
    missing = dict(table.conventions.missing_values)
    missing[EVERY_COLUMN] = tuple(code for code in missing.get(EVERY_COLUMN, ()) if not code.isdigit())
    table = dataclasses.replace(table, conventions=dataclasses.replace(table.conventions, missing_values=missing))
    spelt: dict[str, str] = {}

    def first_spelling(text: str) -> str | None:
        if text.lower() in _DITTO and not fill_down:
            raise InputError(
                f"{text} is no id; if it means the patient above, pass the table through `cohort --fill-down`"
            )
        if text.lower() in _DITTO or text.lower() in _NO_ID:
            return None
        return spelt.setdefault(patient_key(check_id(text)), text)

    read = table.mapped(column, first_spelling, None)
    ids = pd.Series(read, dtype=object)
    if fill_down:
        is_unknown = pd.Series(table.texts(column), dtype="string").str.lower().isin(_NO_ID)
        ids = ids.mask(is_unknown, "").ffill().replace("", None)
    elif not may_be_blank:
        _check_blank_ids(table, column, ids.isna().to_numpy())
    remark = f"{len(spelt)} different"
    if respelt := len(set(table.texts(column)[pd.notna(read)])) - len(spelt):
        remark += f", after joining {respelt} spellings that differ only in case or spaces"
    table.key_descriptions.setdefault(
        column, ColumnDescription(column, "id", "patient", table.heading(column), remark=remark)
    )
    return ids.to_numpy(object, na_value=None)


def continues_patient(table: ClinicTable, column: str) -> np.ndarray:
    """Which rows have a blank or a ditto mark for their id."""
    return table.mapped(column, lambda text: text.lower() in _DITTO, True)


def _check_blank_ids(table: ClinicTable, column: str, blank: np.ndarray) -> None:
    if blank.all():
        raise InputError(f"{table.name} has no ids in its column {column}; a manifest can give them to `run`")
    if blank.mean() > _MOST_BLANK_SHARE and blank.sum() > 1:
        raise InputError(
            f"{table.name}: {column} is blank in {blank.sum()} of {len(blank)} rows, first on line "
            f"{table.cells.index[blank.argmax()]}; fill it in, or, if a blank means the patient above, "
            "pass the table through `cohort --fill-down`"
        )


def eye_codes(table: ClinicTable, column: str) -> dict[str, str]:
    """What codes such as 0 and 1 stand for: as the heading says, or the user, or as in training. Empty if none does."""
    texts = {text.removesuffix(".0") for text in table.distinct(column) if text.lower() not in _EYE_WORDS}
    sides = {word: eye for word, eye in _EYE_WORDS.items() if eye}
    codes = legend(table.heading(column), sides)
    if not codes and table.conventions.right_eye:
        codes = {table.conventions.right_eye: "OD"}
    if not codes and (trained := table.trained_description(column, as_key=True)):
        codes = trained.codes
    if len(codes) == 1 and len(others := texts - codes.keys()) == 1:
        codes = codes | {others.pop(): "OS" if "OD" in codes.values() else "OD"}
    return codes if texts else {}


def read_eyes(table: ClinicTable, column: str) -> np.ndarray:
    """OD, OS, OU for both, or None. A pair of codes such as 0 and 1 means nothing until the right eye's is given."""
    codes = eye_codes(table, column)
    texts = table.distinct(column)
    is_coded = len(texts) <= 2 and not any(text.lower() in _EYE_WORDS for text in texts)

    def eye(text: str) -> str | None:
        if text.lower() in _EYE_WORDS:
            return _EYE_WORDS[text.lower()]
        # Beside words, a lone unexplained text is a slip and not the other eye's code.
        if text.removesuffix(".0") in codes and (is_coded or text[0].isdigit()):
            return codes[text.removesuffix(".0")]
        option = table.conventions.option("right eye", value="CODE")
        recode = table.conventions.option("recode", table.heading(column), text)
        mend = f"say which code is the right eye with {option}" if is_coded else f"write OD or OS, or pass {recode}"
        raise InputError(f'"{text}" does not say which eye it is; {mend}')

    eyes = table.mapped(column, eye, None)
    counts = ", ".join(f"{side} in {(eyes == side).sum()} rows" for side in ("OD", "OS", "OU") if side in eyes)
    description = ColumnDescription(column, "eye", "eye", table.heading(column), codes=codes, remark=counts)
    table.key_descriptions.setdefault(column, description)
    return eyes
