"""Small text tables, read as people really save them."""

import csv
import io
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from oct_pipeline.errors import InputError

MAX_TABLE_MB = 64
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-"}


@dataclass(frozen=True)
class Row:
    """One line of a table. `cells` is keyed by lower-case column name."""

    path: Path
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        """The cell's text; empty if the table has no such column."""
        return self.cells.get(column, "")

    def number(self, column: str, default: float = math.nan) -> float:
        """The cell as a number, with a decimal point or comma; `default` if it is empty."""
        text = self.text(column)
        if text.lower() in _MISSING:
            return default
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f'{column} is "{text}", which is not a number')
        return value

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with or without a byte-order mark."""
    try:
        if path.stat().st_size > MAX_TABLE_MB * 1e6:
            raise InputError(f"{path} is larger than the limit of {MAX_TABLE_MB} MB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as UTF-8 ("CSV UTF-8" in Excel)') from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_table(path: Path, *, keys: Collection[str]) -> list[Row]:
    """The rows under the first line that names one of `keys` as a column; empty cells are kept, blank lines are not.

    The separator is whichever of comma, semicolon, tab and bar splits that line into the most columns.
    """
    lines = io.StringIO(read_text(path)).readlines()
    try:
        for start, line in enumerate(lines[:50]):
            names, separator = max(((_names(line, mark), mark) for mark in ",;\t|"), key=lambda pair: len(pair[0]))
            if set(names) & set(keys):
                return _rows(path, lines, start, names, separator)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}") from error
    raise InputError(f"{path} has no header line with a column called {' or '.join(keys)}")


def _names(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]


def _rows(path: Path, lines: list[str], start: int, names: list[str], separator: str) -> list[Row]:
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path} has more than one column called {repeated[0]}")
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    rows = []
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            row = Row(path, start + 1 + reader.line_num, dict(zip(names, cells, strict=False)))
            if any(cells[len(names) :]):
                raise row.error(f'more cells than the header has; put quotes around text that holds "{separator}"')
            rows.append(row)
    return rows
