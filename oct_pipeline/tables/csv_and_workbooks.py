"""From a text file or a workbook to rows of text."""

import csv
import datetime
import io
import itertools
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

from oct_pipeline.errors import InputError

MAX_TABLE_MB, MAX_UNPACKED_MB = 64, 1000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEAD_ROWS = 50
# A line added after the last: an open quote swallows it along with the rows before it.
_END = "end"

Grid = dict[int, list[str]]
"""The rows that are not blank, by their line number."""


def check_size(path: Path, limit_mb: int = MAX_TABLE_MB) -> None:
    try:
        if path.stat().st_size > limit_mb * 1e6:
            raise InputError(f"{path} is larger than the limit of {limit_mb} MB")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """A file's text, whether saved as UTF-8, or by Excel as UTF-16 or Windows-1252."""
    import ftfy

    check_size(path)
    try:
        text = ftfy.guess_bytes(path.read_bytes())[0]
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is damaged text; save it again as UTF-8 ("CSV UTF-8" in Excel)') from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_grids(path: Path) -> dict[str, Grid]:
    """Each sheet of a workbook by name, or a text table under the name ""."""
    return _workbook(path) if path.suffix.lower() in WORKBOOKS else {"": _text_table(path)}


def _text_table(path: Path) -> Grid:
    lines = io.StringIO(read_text(path)).readlines()
    head = list(itertools.islice(filter(str.strip, lines), 2 * HEAD_ROWS))

    def lines_split_alike(mark: str) -> tuple[int, bool]:
        """How many lines the mark splits alike. A comma loses a tie, since it may be a decimal mark."""
        widths = Counter(len(cells) for cells in csv.reader(head, delimiter=mark, skipinitialspace=True))
        alike = max((count for width, count in widths.items() if width > 1), default=0)
        wins_a_tie = mark != "," if alike else mark == ","
        return alike, wins_a_tie

    try:
        reader = csv.reader([*lines, _END], delimiter=max(",;\t|", key=lines_split_alike), skipinitialspace=True)
        numbered = ((reader.line_num, list(map(str.strip, cells))) for cells in reader)
        grid = {line: row for line, row in numbered if any(row)}
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table, or has a quote that is never closed: {error}") from error
    if grid.popitem()[1] != [_END]:
        raise InputError(f"{path} has a quote that is never closed, after line {max(grid, default=0)}")
    return grid


def _workbook(path: Path) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    check_size(path)
    grids = {}
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_MB * 1e6:
                    raise InputError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_MB} MB")
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
                rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
                # A cell merged down a column speaks for each of its rows.
                for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
                    if left == right and top < len(rows) and left < len(rows[top]):
                        for row in rows[top : bottom + 1]:
                            row[left] = rows[top][left]
                grids[name.strip()] = {line: row for line, row in enumerate(rows, 1) if any(row)}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a workbook that can be opened ({error}); save it again") from error
    return grids


def cell_text(value: Any) -> str:
    """A typed cell as it would be written in a text table."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime.date) else str(value).strip()
