"""From wide tables, with a column for each visit or eye, to long ones."""

import re
from typing import Any, Literal

import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.words import EYES

Wide = Literal["eyes", "visits"]
_Families = dict[str, dict[Any, str]]
"""For each measurement, its column at each visit or eye."""

_WEEKS = {"d": 1 / 7, "w": 1.0, "m": 365.25 / 7 / 12, "y": 365.25 / 7}
_UNIT = "days?|weeks?|wks?|months?|mos?|years?|yrs?|[dwmy]"
_GAP = r"[\W_]"
_VISIT = re.compile(
    rf"(?P<stem>.+?)(?:{_GAP}+(?P<start>baseline|bl)|{_GAP}+(?P<before>{_UNIT}){_GAP}*(?P<count>\d+)"
    rf"|{_GAP}*(?P<amount>\d+){_GAP}*(?P<after>{_UNIT})|(?:{_GAP}+(?:visit|v))?{_GAP}*(?P<number>\d+))\)?",
    re.IGNORECASE,
)
_SIDE = rf"od|os|re|le|r|l|right(?:{_GAP}eye)?|left(?:{_GAP}eye)?"
_EYE_PATTERNS = (rf"(?P<stem>.+?){_GAP}+(?P<side>{_SIDE})\)?", rf"(?P<side>{_SIDE}){_GAP}+(?P<stem>.+)")


def by_eye(table: ClinicTable) -> ClinicTable:
    """A row for each eye, from columns such as `va_od` and `va_os`."""
    families: _Families = {}
    for column in table.columns:
        if match := next(filter(None, (re.fullmatch(form, column, re.IGNORECASE) for form in _EYE_PATTERNS)), None):
            families.setdefault(match["stem"], {})[EYES[plain(match["side"]).removesuffix("eye")]] = column
    pairs = {stem: columns for stem, columns in families.items() if len(columns) == 2}
    return _stacked(table, pairs, "eye", example="va_od and va_os")


def by_visit(table: ClinicTable, name: str | None = None) -> ClinicTable:
    """A row for each visit, from columns such as `va1`, `va2` or `va_baseline`, `va_m3`.

    The new column `name` holds the visit's number, or weeks where the headings give units.
    """
    numbered, timed = _visit_families(table)
    if timed:
        return _stacked(table, timed, name or "weeks", example="")
    # K1 and K2 are not visits when the acuities go up to va5.
    longest = max(numbered.values(), key=len, default={}).keys()
    numbered = {stem: columns for stem, columns in numbered.items() if len(columns) >= min(len(longest), 3)}
    return _stacked(table, numbered, name or "visit", example="va1 and va2, or va_m3 and va_m6")


def is_wide(table: ClinicTable, stem: str) -> bool:
    """Whether `stem` is measured in a column for each visit."""
    return any(plain(stem) in map(plain, families) for families in _visit_families(table))


def _visit_families(table: ClinicTable) -> tuple[_Families, _Families]:
    numbered: _Families = {}
    timed: _Families = {}
    for column in table.columns:
        if not (match := _VISIT.fullmatch(column)) or match["stem"] == "column":
            continue
        if unit := match["before"] or match["after"]:
            weeks = int(match["count"] or match["amount"]) * _WEEKS[unit[0].lower()]
            timed.setdefault(match["stem"], {})[round(weeks, 2)] = column
        else:
            numbered.setdefault(match["stem"], {})[int(match["number"] or 0)] = column
    for stem in timed.keys() & numbered.keys():
        timed[stem] |= {0: numbered[stem][0]} if 0 in numbered[stem] else {}
    first, second = ({stem: found for stem, found in kind.items() if len(found) > 1} for kind in (numbered, timed))
    return first, second


def _stacked(table: ClinicTable, families: _Families, name: str, *, example: str) -> ClinicTable:
    if not families:
        raise InputError(f"{table.name} has no columns like {example} to make rows of")
    shared = table.cells.drop(columns=[column for columns in families.values() for column in columns.values()])
    if taken := [column for column in shared if plain(column) in map(plain, (name, *families))]:
        raise InputError(f"{table.name} cannot be made long, because it has a column {taken[0]} already; rename that")
    parts, shared = [], shared.reset_index(drop=True)
    for level in sorted({level for columns in families.values() for level in columns}):
        own = {stem: table.texts(columns[level]) for stem, columns in families.items() if level in columns}
        part = pd.DataFrame(own, index=shared.index, dtype="string")
        parts.append(pd.concat([shared.assign(**{name: level}), part], axis=1)[part.notna().any(axis=1).to_numpy()])
    cells = pd.concat(parts).sort_index(kind="stable")
    cells.index = table.cells.index[cells.index]
    table.notes.append(f"The columns of {', '.join(families)} were stacked into a row for each {name}.")
    return table.with_cells(cells.astype({name: "string"} if cells[name].dtype.kind == "O" else {}))
