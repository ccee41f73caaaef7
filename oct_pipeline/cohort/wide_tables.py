"""From wide tables, with a column for each visit or eye, to long ones."""

import re
from collections.abc import Collection
from typing import Any, Literal

import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import listed
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.units import DAYS_A_YEAR, without_unit
from oct_pipeline.tables.words import EYES

Wide = Literal["eyes", "visits"]
_Families = dict[str, dict[Any, str]]
"""For each measurement, its column at each visit or eye."""

_WEEKS = {"d": 1 / 7, "w": 1.0, "m": DAYS_A_YEAR / 7 / 12, "y": DAYS_A_YEAR / 7}
_UNIT = "days?|weeks?|wks?|months?|mos?|mths?|years?|yrs?|[dwmy]"
_GAP = r"[\W_]"
_COUNT = r"\d+(?:\.\d+)?"
_TIME = rf"(?P<start>baseline|bl|pre{_GAP}?op|pre)|(?P<unit_before>{_UNIT}){_GAP}*(?P<count>{_COUNT})"
_AMOUNT = rf"(?P<amount>{_COUNT}){_GAP}*(?P<unit_after>{_UNIT})"
_VISIT_PATTERNS = (
    rf"(?P<stem>.+?)(?:{_GAP}+(?:{_TIME})|(?:{_GAP}+at)?{_GAP}*{_AMOUNT})\)?",
    rf"(?:{_TIME}|{_AMOUNT}){_GAP}+(?P<stem>.+)",
    rf"(?P<stem>.+?)(?:{_GAP}+(?:visit|v))?{_GAP}*(?P<number>\d+)\)?",
)
_SIDE = rf"od|os|re|le|r|l|right(?:{_GAP}eye)?|left(?:{_GAP}eye)?"
_EYE_PATTERNS = (
    rf"(?P<stem>.+?){_GAP}+(?P<side>{_SIDE})\)?",
    rf"(?P<side>{_SIDE}){_GAP}+(?P<stem>.+)",
    rf"(?P<stem>.+?){_GAP}+(?P<side>{_SIDE})(?P<rest>{_GAP}+.+)",
)


def made_long(table: ClinicTable, wide: Collection[str], *, time: str | None = None) -> ClinicTable:
    """The table with a row for each of what is `wide`. `time` names the new column of visits."""
    if "eyes" in wide:
        table = by_eye(table)
    return by_visit(table, time) if "visits" in wide else table


def by_eye(table: ClinicTable) -> ClinicTable:
    """A row for each eye, from columns such as `va_od` and `va_os`."""
    families: _Families = {}
    for column in table.columns:
        if parts := _parts(column, _EYE_PATTERNS, families):
            eye = EYES[plain(parts["side"]).removesuffix("eye")]
            _add(table, families, parts["stem"], eye, column)
    pairs = {stem: columns for stem, columns in families.items() if len(columns) == 2}
    return _stacked(table, pairs, "eye", example="va_od and va_os")


def by_visit(table: ClinicTable, name: str | None = None) -> ClinicTable:
    """A row for each visit, from columns such as `va1`, `va2` or `va_baseline`, `va_m3`.

    The new column `name` holds the visit's number, or weeks where the headings give units.
    """
    numbered, timed = _visit_families(table)
    if timed:
        table.notes.append(f"The headings' times were turned into weeks, in the column {name or 'weeks'}.")
        table.headings[name or "weeks"] = "weeks"
        return _stacked(table, timed, name or "weeks", example="")
    # K1 and K2 are not visits when the acuities go up to va5.
    most_visits = max(map(len, numbered.values()), default=0)
    numbered = {stem: columns for stem, columns in numbered.items() if len(columns) >= min(most_visits, 3)}
    return _stacked(table, numbered, name or "visit", example="va1 and va2, or va_m3 and va_m6")


def is_wide(table: ClinicTable, stem: str) -> bool:
    """Whether `stem` is measured in a column for each visit."""
    stems = [plain(without_unit(name)) for families in _visit_families(table) for name in families]
    return plain(without_unit(stem)) in stems


def weeks_of_visit(label: str) -> float | None:
    """The time of a visit called Baseline, Week 4, M3 or 1 year. None for any other text."""
    if not (match := re.fullmatch(f"{_TIME}|{_AMOUNT}", label, re.IGNORECASE)):
        return None
    return 0.0 if match["start"] else _weeks(match.groupdict())


def _weeks(parts: dict[str, str]) -> float | None:
    unit = parts.get("unit_before") or parts.get("unit_after")
    return round(float(parts.get("count") or parts["amount"]) * _WEEKS[unit[0].lower()], 2) if unit else None


def _parts(column: str, patterns: tuple[str, ...], known: Collection[str]) -> dict[str, str] | None:
    """The parts of a heading by the first pattern that fits. Its `stem` keeps any unit, in a `known` spelling."""
    name = without_unit(column)
    for pattern in patterns:
        if match := re.fullmatch(pattern, name, re.IGNORECASE):
            parts = {part: text for part, text in match.groupdict().items() if text}
            stem = parts["stem"] + parts.get("rest", "") + column.removeprefix(name)
            return parts | {"stem": next((other for other in known if plain(other) == plain(stem)), stem)}
    return None


def _add(table: ClinicTable, families: _Families, stem: str, level: object, column: str) -> None:
    if (other := families.setdefault(stem, {}).setdefault(level, column)) != column:
        raise InputError(f"{table.name}: {other} and {column} both seem to be {stem} at {level}; rename one")


def _visit_families(table: ClinicTable) -> tuple[_Families, _Families]:
    """Those with numbered visits, and those with weeks."""
    numbered: _Families = {}
    timed: _Families = {}
    for column in table.columns:
        parts = _parts(column, _VISIT_PATTERNS, [*numbered, *timed])
        if not parts or parts["stem"] == "column":
            continue
        if (weeks := _weeks(parts)) is not None:
            _add(table, timed, parts["stem"], weeks, column)
        else:
            _add(table, numbered, parts["stem"], int(parts.get("number", 0)), column)
    for stem in timed.keys() & numbered.keys():
        if 0 in numbered[stem]:
            timed[stem][0] = numbered[stem][0]
    return _with_several(numbered), _with_several(timed)


def _with_several(families: _Families) -> _Families:
    return {stem: columns for stem, columns in families.items() if len(columns) > 1}


def _stacked(table: ClinicTable, families: _Families, name: str, *, example: str) -> ClinicTable:
    if not families:
        raise InputError(f"{table.name} has no columns like {example} to make rows of")
    stacked = [column for columns in families.values() for column in columns.values()]
    shared = table.cells.drop(columns=stacked).reset_index(drop=True)
    if taken := [column for column in shared if plain(column) in map(plain, (name, *families))]:
        raise InputError(f"{table.name} cannot be made long, because it has a column {taken[0]} already; rename that")
    parts = []
    for level in sorted({level for columns in families.values() for level in columns}):
        own = {stem: table.texts(columns[level]) for stem, columns in families.items() if level in columns}
        part = pd.DataFrame(own, index=shared.index, dtype="string")
        is_measured = part.notna().any(axis=1).to_numpy()
        parts.append(pd.concat([shared.assign(**{name: level}), part], axis=1)[is_measured])
    cells = pd.concat(parts).sort_index(kind="stable")
    cells.index = table.cells.index[cells.index]
    table.notes.append(f"The columns of {listed(list(families))} were stacked into a row for each {name}.")
    return table.with_cells(cells.astype({name: "string"} if cells[name].dtype.kind == "O" else {}))
