"""What a column means, and the short account of that which the commands print."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from oct_pipeline.tables.dates import DateOrder

ColumnType = Literal["id", "eye", "date", "number", "acuity", "yes/no", "category", "text"]
UNKNOWN_SCALE = "logMAR or decimal acuity, used as it is"
_MOST_PLAIN_LINES, _MOST_LEVELS = 12, 6
_UNIT_WORDS = {"logmar": "logMAR", "snellen": "Snellen fractions", "6/x": "Snellen 6/x", "20/x": "Snellen 20/x"}
_DATE_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class ColumnDescription:
    """Settled once for each column that is used. A saved study keeps these, and new tables are read by them."""

    name: str
    type: ColumnType
    role: str = ""
    """Such as `patient`, `time`, `target` or `predictor`."""
    heading: str = ""
    """As the user's table has it; a config may give the column another `name`."""
    unit: str = ""
    """The unit or acuity scale of the values once they are read. Empty if it is not known."""
    written_in: str = ""
    """The unit or acuity scale of the table's own numbers."""
    levels: Sequence[str] = ()
    codes: dict[str, str] = field(default_factory=dict)
    """What each code stands for, in a column of eyes or of yes and no."""
    missing_codes: Sequence[str] = ()
    date_order: DateOrder | None = None
    low: float | None = None
    high: float | None = None
    usual_low: float | None = None
    """The 5th percentile."""
    remark: str = ""

    def __str__(self) -> str:
        unit, written_in = (_UNIT_WORDS.get(name, name) for name in (self.unit, self.written_in))
        parts = [f"{self.type} in {unit}" if unit else self.type]
        if written_in != unit:
            parts.append(f"converted from {written_in}")
        if self.low is not None and self.type != "yes/no":
            parts.append(f"{self.low:.6g}" if self.low == self.high else f"{self.low:.6g} to {self.high:.6g}")
        if self.levels:
            parts.append(listed(self.levels, _MOST_LEVELS, separator=" | "))
        parts += [f"{code} is {meaning}" for code, meaning in self.codes.items()]
        if self.date_order:
            parts.append(_DATE_WORDS[self.date_order])
        if self.missing_codes:
            parts.append(f"missing: {' and '.join(self.missing_codes)}")
        return ", ".join(filter(None, [*parts, self.remark]))

    @property
    def label(self) -> str:
        return self.name if self.heading in ("", self.name) else f"{self.name} (from {self.heading})"

    @property
    def is_acuity_of_unknown_scale(self) -> bool:
        return self.remark == UNKNOWN_SCALE

    @property
    def is_plain(self) -> bool:
        """Whether nothing was decided about it that a user would want to check."""
        is_remarkable = self.missing_codes or self.remark or self.codes or self.written_in != self.unit
        return self.type in ("number", "yes/no", "text") and self.role in ("", "predictor") and not is_remarkable


def how_it_was_read(name: str, rows: int, descriptions: Iterable[ColumnDescription]) -> str:
    """A line for each column. Of many plain columns, only the first get one."""
    descriptions = list(descriptions)
    plain = [description.name for description in descriptions if description.is_plain]
    passed_over = plain[_MOST_PLAIN_LINES // 2 :] if len(plain) > _MOST_PLAIN_LINES else []
    hidden = set(passed_over)
    shown = [description for description in descriptions if description.name not in hidden]
    name_width = min(max((len(description.label) for description in shown), default=0), 36)
    role_width = max((len(description.role) for description in shown), default=0)
    lines = [f"How this table was read: {name}, {rows} rows"]
    lines += [f"  {each.label:<{name_width}}  {each.role:<{role_width}}  {each}" for each in shown]
    if passed_over:
        lines.append(f"  Read as they are: {listed(passed_over, 3)}")
    return "\n".join(lines)


def description_table(descriptions: Iterable[ColumnDescription]) -> pd.DataFrame:
    rows = [(each.name, each.heading or each.name, each.role, each.type, each.unit, str(each)) for each in descriptions]
    return pd.DataFrame(rows, columns=["column", "heading", "role", "type", "unit", "read_as"])


def listed(names: Sequence[str], most: int = 8, *, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    shown = separator.join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
