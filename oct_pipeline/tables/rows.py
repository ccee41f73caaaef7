"""Small tables, such as manifests and labels, read row by row."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import read_sheet
from oct_pipeline.tables.words import MISSING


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
        if text.lower() in MISSING:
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


def read_table(path: Path, *, keys: Collection[str]) -> list[Row]:
    """The rows under the line that names one of `keys` as a column; empty cells are kept, blank lines are not."""
    sheet = read_sheet(path, keys=keys)
    names = [re.sub(r"[\s-]+", "_", name.lower()) for name in sheet.names]
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path} has more than one column called {repeated[0]}")
    return [Row(path, line, dict(zip(names, cells, strict=True))) for line, cells in sheet.rows.items()]
