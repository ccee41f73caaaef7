"""What the user says about a table where the table does not show it, and how each command lets them say it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from oct_pipeline.tables.dates import DateOrder

EVERY_COLUMN = "*"
MissingValues: TypeAlias = Sequence[str | float] | Mapping[str, Sequence[str | float]]
"""Further spellings of a missing value: for every column, or for each column by its name."""

_Command = Literal["cohort", "study", "predict"]
_Setting = Literal["unit", "missing", "not missing", "date order", "right eye", "eye", "no eye", "decimal", "recode"]
_PHRASES: dict[_Setting, dict[_Command, str]] = {
    "unit": {
        "cohort": '--acuity "{column}={value}"',
        "study": 'units = {{ "{column}" = "{value}" }}',
        "predict": '--unit "{column}={value}"',
    },
    "missing": {
        "cohort": '--missing "{column}={value}"',
        "study": 'missing_values = {{ "{column}" = ["{value}"] }}',
    },
    "not missing": {"cohort": '--missing "{column}="', "study": 'missing_values = {{ "{column}" = [] }}'},
    "date order": {"cohort": "--date-order {value}", "study": 'date_order = "{value}"'},
    "right eye": {"cohort": "--right-eye {value}", "study": 'right_eye = "{value}"'},
    "decimal": {"cohort": '--decimal "{value}"', "study": 'decimal = "{value}"'},
    "recode": {
        "cohort": '--recode "{column}:{value}=VALUE"',
        "study": 'recode = {{ "{column}" = {{ "{value}" = "VALUE" }} }}',
    },
    "eye": {"cohort": '--eye "{column}"', "study": 'eye = "{column}"', "predict": '--column "eye={column}"'},
    "no eye": {"cohort": '--not-key "{column}"', "study": 'eye = ""', "predict": '--column "eye="'},
}


@dataclass(frozen=True)
class Conventions:
    date_order: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    missing_values: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By column, or under `EVERY_COLUMN`. A column with an empty list is not searched for codes."""
    units: Mapping[str, str] = field(default_factory=dict)
    """By column: the unit or acuity scale that its numbers are written in."""
    right_eye: str | None = None
    recode: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By column: texts, and what to read in their place."""
    command: _Command = "cohort"
    """Whose options a question names. `validate` has those of `predict`."""

    def option(self, setting: _Setting, column: str = "", value: object = "") -> str:
        """What the user must type to answer a question."""
        phrases = _PHRASES[setting]
        return phrases.get(self.command, phrases["cohort"]).format(column=column, value=value)


def missing_by_column(given: MissingValues) -> dict[str, tuple[str, ...]]:
    by_column = given if isinstance(given, Mapping) else {EVERY_COLUMN: given}
    return {
        column: (codes,) if isinstance(codes, str) else tuple(map(str, codes)) for column, codes in by_column.items()
    }
