"""A clinic's table. A column becomes values only when it is asked for, so an unused one cannot be in the way."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, TypeVar

import numpy as np
import pandas as pd

from oct_pipeline.cohort.conventions import EVERY_COLUMN, Conventions
from oct_pipeline.cohort.description import ColumnDescription, listed
from oct_pipeline.errors import InputError
from oct_pipeline.files import FORMULA_START
from oct_pipeline.tables.categories import spellings
from oct_pipeline.tables.csv_and_workbooks import cell_text
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.numbers import THOUSANDS_OR_DECIMAL, decimal_marks, parse_number
from oct_pipeline.tables.units import bare_name, split_unit, unit_named
from oct_pipeline.tables.words import ANSWERS, MISSING, MISSING_NUMBERS

Value = TypeVar("Value")
# With more different numbers than this, a word among them is a slip rather than one more category.
_MOST_NUMBERED_CATEGORIES = 5
# East Asian keyboards type digits and Latin letters in a wide form.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
# A refraction of 0.
_PLANO = "plano"
_REMEDIES: Final = ("recode", "missing")
# What keeps a spreadsheet from changing a text: an apostrophe before a formula, or ="007".
_TEXT_GUARD = re.compile(f"^'(?={FORMULA_START})" + '|^="(.*)"$')


@dataclass(frozen=True, eq=False)
class ClinicTable:
    """`cells` holds text, or numbers where the file had types; its index is the line in the file.

    Tables made by `with_cells` share their notes, descriptions and headings with this one.
    """

    name: str
    cells: pd.DataFrame
    conventions: Conventions = field(default_factory=Conventions)
    notes: list[str] = field(default_factory=list)
    typed: bool = False
    """The file had types, so its numbers are written with points whatever a spreadsheet showed."""
    descriptions: dict[str, ColumnDescription] = field(default_factory=dict)
    """Of the columns that have been read as values so far."""
    key_descriptions: dict[str, ColumnDescription] = field(default_factory=dict)
    """Of those read as ids, eyes or dates. A column of eyes can be a key and a predictor at once."""
    trained: Sequence[ColumnDescription] = ()
    """A saved study's descriptions, by which this table is read."""
    headings: dict[str, str] = field(default_factory=dict)
    """The user's own heading of each column that was renamed."""
    left_out: dict[int, str] = field(default_factory=dict)
    """The lines that are no rows, such as totals, and why."""

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    @property
    def all_descriptions(self) -> list[ColumnDescription]:
        return [*self.key_descriptions.values(), *self.descriptions.values()]

    def with_cells(self, cells: pd.DataFrame) -> ClinicTable:
        """Other cells under this table's name, read with the decimal mark that the whole of it showed."""
        shown: Any = next(iter(self._marks)) if len(self._marks) == 1 else None
        return dataclasses.replace(self, cells=cells, conventions=dataclasses.replace(self.conventions, decimal=shown))

    def with_missing(self, column: str, codes: Collection[str]) -> ClinicTable:
        """The table with these `codes` as the column's own spellings of a missing value."""
        if not codes:
            return self
        missing = {**self.conventions.missing_values, column: tuple(codes)}
        table = dataclasses.replace(self, conventions=dataclasses.replace(self.conventions, missing_values=missing))
        # The cells are the same, so what was worked out from them holds.
        vars(table).update(_marks=self._marks, _converted=self._converted)
        return table

    def with_recode(self, column: str, words: Mapping[str, str]) -> ClinicTable:
        """The table with these texts of the column read as others, unless the user has said otherwise."""
        recode = {**self.conventions.recode, column: {**words, **(self._stated(self.conventions.recode, column) or {})}}
        return dataclasses.replace(self, conventions=dataclasses.replace(self.conventions, recode=recode))

    def find(self, name: str) -> str | None:
        """The column of this name, or the only one that differs just in case, punctuation, unit or legend."""
        if name in self.cells.columns:
            return name
        alike = self._by_plain_name.get(plain(bare_name(name)), [])
        alike = [column for column in alike if plain(column) == plain(name)] or alike or self._spelt_alike(name)
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> str:
        if column := self.find(name):
            return column
        near = difflib.get_close_matches(name, self.columns, 3, 0.5) or self.columns[:8]
        mend = (
            f'. Name yours with --column "{bare_name(name)}=HEADING"' if self.conventions.command == "predict" else ""
        )
        raise InputError(f'{self.name} has no column "{name}"; it has, among others, {", ".join(near)}{mend}')

    def heading(self, column: str) -> str:
        return self.headings.get(column, column)

    def stated_unit(self, column: str) -> str | None:
        unit = self._stated(self.conventions.units, column)
        return (unit_named(unit) or unit.lower()) if unit else None

    def stated_missing(self, column: str) -> tuple[str, ...] | None:
        """The codes that the user gave for this column alone; None if they did not name it."""
        return self._stated(self.conventions.missing_values, column)

    def is_recoded(self, column: str) -> bool:
        return bool(self._stated(self.conventions.recode, column))

    def trained_description(self, column: str, *, as_key: bool = False) -> ColumnDescription | None:
        return self._trained_by_column.get((column, as_key))

    def error(self, column: str, text: str, cause: str) -> InputError:
        line = self.cells.index[np.flatnonzero(self.texts(column) == text)[0]]
        return InputError(f"{self.name}, line {line}, column {self.heading(column)}: {cause}")

    def remedies(self, column: str, text: str, read: Callable[[str], object]) -> str:
        """How a message about `text` goes on. `read` gives None for the column's other texts that need the same."""
        recode, missing = (self.conventions.option(setting, self.heading(column), text) for setting in _REMEDIES)
        others = [other for other in self.distinct(column) if other != text and read(other) is None]
        likewise = f". Likewise: {listed(others, separator=' | ')}" if others else ""
        return f"; correct it, say what it stands for with {recode}, or declare it missing with {missing}{likewise}"

    def texts(self, column: str) -> np.ndarray:
        """The cells as they were typed, and None where they are missing."""
        codes, distinct = pd.factorize(self.cells[column])
        texts = [_TEXT_GUARD.sub(r"\1", cell_text(value).translate(_FULL_WIDTH)) for value in distinct.tolist()]
        if recode := self._stated(self.conventions.recode, column):
            new = {str(old).casefold(): str(text) for old, text in recode.items()}
            texts = [new.get(text.casefold(), new.get(text.removesuffix(".0"), text)) for text in texts]
            # A file with types has no text for an empty cell.
            texts.append(new.get("", ""))
        else:
            texts.append("")
        words, numbers = self._missing(column)
        # In a column of + and -, the dash is an answer.
        words |= MISSING - {"-"} if "+" in texts else MISSING

        def is_missing(text: str) -> bool:
            return text.lower() in words or (bool(numbers) and parse_number(text, {"."}) in numbers)

        return np.array([None if is_missing(text) else text for text in texts], object)[codes]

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

    def labels(self, column: str, like: Sequence[str] = ()) -> np.ndarray:
        """Categories, each in one spelling: that of the known levels `like`, or else the commonest."""
        spelt = spellings(pd.Series(self.texts(column)).value_counts().to_dict(), like)
        return self.mapped(column, spelt.__getitem__, None)

    def levels(self, column: str) -> list[str]:
        return sorted(set(self.labels(column)) - {None}, key=str.casefold)

    def unit_in_cells(self, column: str) -> str | None:
        """The unit that follows the numbers, as in `250 µm`, if there is just one."""
        if self.plain_numbers(column) is not None:
            return None
        units = {split_unit(text)[1] for text in self.distinct(column)} - {None}
        return units.pop() if len(units) == 1 else None

    def number_reader(self, column: str) -> Callable[[str], float | None]:
        """Reads this column's numbers, and gives None for any other text."""
        bare = self._without_unit(column)
        marks = decimal_marks(map(bare, self.distinct(column))) or self._marks

        def read(text: str) -> float | None:
            if text.lower() in MISSING_NUMBERS:
                return np.nan
            if text.lower() == _PLANO:
                return 0.0
            try:
                return parse_number(bare(text), {"."} if self.typed and "." in text else marks)
            except InputError as error:
                raise InputError(f"{error}, as in {self.conventions.option('decimal', value=',')}") from error

        return read

    def numbers(self, column: str) -> np.ndarray:
        if (quick := self.plain_numbers(column)) is not None:
            return quick
        read = self.number_reader(column)

        def number(text: str) -> float:
            if (value := read(text)) is None:
                raise InputError(f'"{text}" is not a number{self.remedies(column, text, read)}')
            return value

        return self.mapped(column, number).astype(float)

    def plain_numbers(self, column: str) -> np.ndarray | None:
        """The usual case, at the speed of a library: every cell is empty or a number with a decimal point."""
        if self.is_recoded(column):
            return None
        if column not in self._converted:
            self._converted[column] = self._convert(column)
        values = self._converted[column]
        return None if values is None else np.where(np.isin(values, list(self._missing(column)[1])), np.nan, values)

    def is_numeric(self, column: str) -> bool:
        """Whether the column is meant to hold numbers, though some of its cells may not be."""
        if self.plain_numbers(column) is not None:
            return True
        counts, bare = pd.Series(self.texts(column)).value_counts(), self._without_unit(column)
        counts = counts[[text.lower() not in MISSING_NUMBERS for text in counts.index]]
        values = [0 if text.lower() == _PLANO else parse_number(bare(text), {"."}) for text in counts.index]
        is_number = np.array([value is not None for value in values], bool)
        has_many_numbers = is_number.sum() > max(_MOST_NUMBERED_CATEGORIES, (~is_number).sum())
        return bool(is_number.any() and (has_many_numbers or counts[~is_number].sum() < 0.05 * counts.sum()))

    def is_answer(self, column: str) -> bool:
        """Whether the column holds only yes and no, however spelt. F alone is a sex."""
        if (numbers := self.plain_numbers(column)) is not None:
            return bool((np.isin(numbers, (0, 1)) | np.isnan(numbers)).all())
        words = {text.lower() for text in self.distinct(column)}
        return words <= ANSWERS.keys() and words != {"f"}

    def _without_unit(self, column: str) -> Callable[[str], str]:
        return (lambda text: split_unit(text)[0]) if self.unit_in_cells(column) else str

    def _stated(self, by_name: Mapping[str, Value], column: str) -> Value | None:
        if column in by_name:
            return by_name[column]
        heading = plain(self.heading(column))
        return next(
            (said for name, said in by_name.items() if self.find(name) == column or plain(name) == heading), None
        )

    def _missing(self, column: str) -> tuple[set[str], set[float]]:
        """The user's own spellings of a missing value, and those of them that are numbers."""
        codes = [*self.conventions.missing_values.get(EVERY_COLUMN, ()), *(self.stated_missing(column) or ())]
        numbers = (parse_number(code, {"."}) for code in codes)
        return set(map(str.lower, codes)), {number for number in numbers if number is not None}

    def _convert(self, column: str) -> np.ndarray | None:
        cells = self.cells[column]
        if cells.dtype.kind in "bmM":
            return None
        if cells.dtype.kind not in "iuf":
            if self._marks == {","}:
                return None
            try:
                # Failing on a whole column of text is slow, so the first cells are tried alone.
                for part in (cells.iloc[:20], cells):
                    converted = part.mask(part == "").astype("float64[pyarrow]")
                cells = converted
            except (ValueError, TypeError, NotImplementedError):
                return None
        values = cells.to_numpy(float, na_value=np.nan)
        return None if np.isinf(values).any() else values

    def _spelt_alike(self, name: str) -> list[str]:
        return [column for column in self._with_brackets if plain(column) == plain(name)]

    @cached_property
    def _converted(self) -> dict[str, np.ndarray | None]:
        return {}

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's numbers show."""
        if self.conventions.decimal:
            return {self.conventions.decimal}
        marks: set[str] = set()
        for _, cells in self.cells.items():
            if isinstance(cells.dtype, pd.StringDtype):
                for mark in ({","} if self.typed else {".", ","}) - marks:
                    numbers = cells[cells.str.fullmatch(rf"[-+]?\d*\{mark}\d+", na=False)]
                    if not numbers.str.fullmatch(THOUSANDS_OR_DECIMAL).all():
                        marks.add(mark)
        return marks

    @cached_property
    def _with_brackets(self) -> list[str]:
        return [column for column in self.columns if bare_name(column) != column]

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for column in self.columns:
            groups.setdefault(plain(bare_name(column)), []).append(column)
        return groups

    @cached_property
    def _trained_by_column(self) -> dict[tuple[str | None, bool], ColumnDescription]:
        return {(self.find(each.name), each.type in ("id", "eye", "date")): each for each in self.trained}
