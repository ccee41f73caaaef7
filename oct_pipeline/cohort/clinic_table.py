"""A clinic's table. A column becomes values only when it is asked for, so an unused one cannot be in the way."""

from __future__ import annotations

import dataclasses
import datetime
import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from oct_pipeline.errors import InputError
from oct_pipeline.files import FORMULA_START
from oct_pipeline.tables.csv_and_workbooks import cell_text
from oct_pipeline.tables.dates import DateError, DateOrder, parse_dates
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.numbers import EITHER, decimal_marks, parse_number
from oct_pipeline.tables.words import ANSWERS, MISSING, MISSING_NUMBERS

_EXCEL_EPOCH = datetime.date(1899, 12, 30)
# With more different numbers than this, a word among them is a slip rather than one more category.
_MOST_NUMBERED_CATEGORIES = 5


@dataclass(frozen=True)
class Conventions:
    """What the user says about a table's spelling, where the table does not show it."""

    date_order: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    missing_values: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ClinicTable:
    """`cells` holds text, or numbers where the file had types; its index is the line in the file."""

    name: str
    cells: pd.DataFrame
    conventions: Conventions = Conventions()
    notes: list[str] = field(default_factory=list)
    typed: bool = False
    """The file had types, so its numbers are written with points whatever a spreadsheet showed."""

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def with_cells(self, cells: pd.DataFrame) -> ClinicTable:
        """Other cells under this table's name, read with the decimal mark that the whole of it showed."""
        shown: Any = next(iter(self._marks)) if len(self._marks) == 1 else None
        return dataclasses.replace(self, cells=cells, conventions=dataclasses.replace(self.conventions, decimal=shown))

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs from it just in case and punctuation."""
        if name in self.cells.columns:
            return name
        alike = self._by_plain_name.get(plain(name), [])
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> str:
        if column := self.find(name):
            return column
        near = difflib.get_close_matches(name, self.columns, 3, 0.5) or self.columns[:8]
        raise InputError(f'{self.name} has no column "{name}"; it has, among others, {", ".join(near)}')

    def error(self, column: str, text: str, cause: str) -> InputError:
        line = self.cells.index[np.flatnonzero(self.texts(column) == text)[0]]
        return InputError(f"{self.name}, line {line}, column {column}: {cause}")

    def texts(self, column: str) -> np.ndarray:
        """The cells as they were typed, and None where they are missing."""
        codes, distinct = pd.factorize(self.cells[column])
        texts = [re.sub(f"^'(?={FORMULA_START})", "", cell_text(value)) for value in distinct.tolist()]
        # In a column of + and -, the dash is an answer.
        missing = (MISSING - {"-"} if "+" in texts else MISSING) | set(map(str.lower, self.conventions.missing_values))
        return np.array([None if text.lower() in missing else text for text in texts] + [None], object)[codes]

    def distinct(self, column: str) -> list[str]:
        return list(pd.factorize(self.texts(column))[1])

    def mapped(self, column: str, value: Callable[[str], Any], missing: Any = np.nan) -> np.ndarray:
        """`value` of every cell. An `InputError` that it raises gains the cell's place."""
        codes, distinct = pd.factorize(self.texts(column))
        values = []
        for text in distinct:
            try:
                values.append(value(text))
            except InputError as error:
                raise self.error(column, text, str(error)) from error
        return np.array([*values, missing], object if missing is None else None)[codes]

    def labels(self, column: str) -> np.ndarray:
        """Categories: cells that differ only in case take their commonest spelling."""
        counts = pd.Series(self.texts(column)).value_counts().sort_index().sort_values(kind="stable")
        spelling = {text.casefold(): text for text in counts.index}
        return self.mapped(column, lambda text: spelling[text.casefold()], None)

    def number_reader(self, column: str) -> Callable[[str], float | None]:
        """Reads this column's numbers, and gives None for any other text."""
        marks = decimal_marks(self.distinct(column)) or self._marks

        def read(text: str) -> float | None:
            if text.lower() in MISSING_NUMBERS:
                return np.nan
            return parse_number(text, {"."} if self.typed and "." in text else marks)

        return read

    def numbers(self, column: str) -> np.ndarray:
        if (quick := self._plain_numbers(column)) is not None:
            return quick
        read = self.number_reader(column)

        def number(text: str) -> float:
            if (value := read(text)) is None:
                raise InputError(f'"{text}" is not a number; correct it, or declare it a missing value')
            return value

        return self.mapped(column, number).astype(float)

    def is_numeric(self, column: str) -> bool:
        """Whether the column is meant to hold numbers, though some of its cells may not be."""
        if self._plain_numbers(column) is not None:
            return True
        counts = pd.Series(self.texts(column)).value_counts()
        counts = counts[[text.lower() not in MISSING_NUMBERS for text in counts.index]]
        is_number = np.array([parse_number(text, {"."}) is not None for text in counts.index], bool)
        many = is_number.sum() > max(_MOST_NUMBERED_CATEGORIES, (~is_number).sum())
        return bool(is_number.any() and (many or counts[~is_number].sum() < 0.05 * counts.sum()))

    def is_answer(self, column: str) -> bool:
        """Whether the column holds only yes and no, however spelt. F alone is a sex."""
        words = {text.lower() for text in self.distinct(column)}
        return words <= ANSWERS.keys() and words != {"f"}

    def answers(self, column: str) -> np.ndarray:
        """1 for yes and 0 for no."""

        def answer(text: str) -> float:
            if text.lower() not in ANSWERS:
                raise InputError(f'"{text}" is neither yes nor no')
            return ANSWERS[text.lower()]

        return self.mapped(column, answer)

    def dates(self, column: str) -> np.ndarray:
        """As datetime64[D]. Five digits are a spreadsheet's count of days."""
        texts = self.distinct(column)
        dates = {text: _EXCEL_EPOCH + datetime.timedelta(int(text[:5])) for text in texts if _is_serial(text)}
        try:
            dates |= parse_dates([text for text in texts if text not in dates], self.conventions.date_order)
        except DateError as error:
            mend = ", or give the date order (dmy or mdy)" if "more than one way" in str(error) else ""
            raise self.error(column, error.text, f"{error}{mend}") from error
        return self.mapped(column, lambda text: np.datetime64(dates[text]), np.datetime64("NaT", "D"))

    def _plain_numbers(self, column: str) -> np.ndarray | None:
        """The usual case, at the speed of a library: every cell is empty or a number with a decimal point."""
        cells = self.cells[column]
        if self.conventions.missing_values or cells.dtype.kind in "bmM":
            return None
        if cells.dtype.kind not in "iuf":
            if self._marks == {","}:
                return None
            try:
                cells = cells.mask(cells == "").astype("float64[pyarrow]")
            except (ValueError, TypeError, NotImplementedError):
                return None
        values = cells.to_numpy(float, na_value=np.nan, copy=True)
        return None if np.isinf(values).any() else values

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's numbers show."""
        if self.conventions.decimal:
            return {self.conventions.decimal}
        marks: set[str] = set()
        for _, cells in self.cells.items():
            if isinstance(cells.dtype, pd.StringDtype):
                for mark in ({","} if self.typed else {".", ","}) - marks:
                    shown = cells[cells.str.fullmatch(rf"[-+]?\d*\{mark}\d+", na=False)]
                    marks |= {mark} if not shown.str.fullmatch(EITHER).all() else set()
        return marks

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for column in self.columns:
            groups.setdefault(plain(column), []).append(column)
        return groups


def _is_serial(text: str) -> bool:
    return bool(re.fullmatch(r"[2-6]\d{4}(\.\d+)?", text))
