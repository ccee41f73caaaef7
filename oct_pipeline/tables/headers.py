"""Finding the header among titles and notes, and giving each column a name."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.tables.csv_and_workbooks import HEAD_ROWS, Grid, read_grids
from oct_pipeline.tables.units import unit_named


@dataclass(frozen=True)
class Sheet:
    """Every row is as long as `names`. A column without a heading has the name ""."""

    names: list[str]
    rows: Grid


def plain(name: str) -> str:
    """A column's name without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def read_sheet(path: Path, *, keys: Collection[str]) -> Sheet:
    """The table whose header names one of `keys`. In a workbook, `book.xlsx#Visits` picks a sheet."""
    file, _, wanted = path.name.rpartition("#")
    if path.exists() or not file:
        file, wanted = path.name, ""
    grids = read_grids(path.parent / file)
    if wanted:
        if not (named := {name: grid for name, grid in grids.items() if plain(name) == plain(wanted)}):
            raise InputError(f'{path.parent / file} has no sheet "{wanted}"; it has {", ".join(grids)}')
        grids = named
    headers = {name: line for name, grid in grids.items() if (line := _header_line(grid, set(map(plain, keys))))}
    if not headers:
        raise InputError(f"{path} has no header line with a column called {' or '.join(list(keys)[:3])}")
    name, line = next(iter(headers.items()))
    if len(headers) > 1:
        raise InputError(f'{path} has tables on the sheets {", ".join(headers)}; choose one, as in "{path}#{name}"')
    return _sheet_under(path, grids[name], line)


def _header_line(grid: Grid, keys: set[str]) -> int | None:
    """The fullest of the first lines that name a key; a title may name one too."""
    filled = {
        line: sum(map(bool, row))
        for line, row in itertools.islice(grid.items(), HEAD_ROWS)
        if keys.intersection(map(plain, row))
    }
    if not filled:
        return None
    line = max(filled, key=filled.__getitem__)
    # Headings that are merged down two lines show on both, and the upper line is then the header.
    above = line - 1
    if above in filled and len(grid[above]) == len(grid[line]) and _is_second_header(grid[above], grid[line]):
        return above
    return line


def _sheet_under(path: Path, grid: Grid, header_line: int) -> Sheet:
    header = grid[header_line]
    width = len(header)
    rows = {}
    for line, row in grid.items():
        if line > header_line and row != header:
            if any(row[width:]):
                raise InputError(
                    f"{path}, line {line}: more cells than the header has; put quotes around text that holds the "
                    "separator, and give every column a heading"
                )
            rows[line] = row if len(row) == width else (row + [""] * width)[:width]
    names = [" ".join(name.split()) for name in header]
    if rows and _is_line_of_units(header, rows[first := next(iter(rows))]):
        units = [cell.strip("()[]") for cell in rows.pop(first)]
        names = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=True)]
    elif rows and _is_second_header(header, rows[first := next(iter(rows))]):
        names = _joined_headings(names, rows.pop(first))
    elif _repeated_name(names) and (above := [row for line, row in grid.items() if line < header_line]):
        names = _joined_headings((above[-1] + [""] * width)[:width], names)
    if repeated := _repeated_name(names):
        raise InputError(f"{path} has more than one column called {repeated}; give each its own name")
    return Sheet(names, rows)


def _is_line_of_units(header: list[str], row: list[str]) -> bool:
    """Whether `row` has nothing but units, each under a heading, and none under the first."""
    filled = [(name, cell.strip("()[]")) for name, cell in zip(header, row, strict=True) if cell]
    return not row[0] and all(name and len(cell) > 1 and unit_named(cell) for name, cell in filled)


def _is_second_header(header: list[str], row: list[str]) -> bool:
    """Whether `row` is a second line of headings: it divides those that span columns, and is blank under the rest."""
    spanned = {place for place in range(1, len(header)) if not header[place] and row[place]}
    single = [place for place, name in enumerate(header) if name and place + 1 not in spanned]
    return bool(spanned and single) and all(row[place] in ("", header[place]) for place in single)


def _joined_headings(upper: list[str], lower: list[str]) -> list[str]:
    """Two lines of headings as one. An upper heading spans the blanks to its right."""
    names, group = [], ""
    for above, below in zip(upper, lower, strict=True):
        group = above or group
        names.append(f"{group} {below}".strip() if below and below != group else above)
    return names


def _repeated_name(names: list[str]) -> str | None:
    seen = set()
    for name in filter(None, names):
        if name.casefold() in seen:
            return name
        seen.add(name.casefold())
    return None
