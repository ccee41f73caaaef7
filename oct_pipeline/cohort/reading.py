"""The one reader of clinic tables: CSV, TSV, workbooks and Parquet."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable, Conventions
from oct_pipeline.errors import InputError
from oct_pipeline.tables.csv_and_workbooks import WORKBOOKS, check_size
from oct_pipeline.tables.headers import Sheet, plain, read_sheet

TableSource: TypeAlias = str | Path | pd.DataFrame
MAX_PARQUET_MB = 1000
_SUMMARY = re.compile(
    r"(grand|sub)?(totals?|sum|average|avg|mean|median|sd|std|stdev|standarddeviation|sem|min|max|minimum|maximum|count)"
)


def read_clinic_table(source: TableSource, *, keys: Collection[str], conventions: Conventions) -> ClinicTable:
    """The table whose header names one of `keys`, without its titles, summary rows and footnotes."""
    if isinstance(source, pd.DataFrame):
        return _typed("the table", source, conventions)
    path = Path(source)
    if path.suffix.lower() in (".parquet", ".pq"):
        check_size(path, MAX_PARQUET_MB)
        try:
            return _typed(str(path), pd.read_parquet(path), conventions)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a Parquet table that can be read: {error}") from error
    sheet = read_sheet(path, keys=keys)
    notes = _drop_footer(sheet)
    if not sheet.rows:
        raise InputError(f"{path} has a header but no rows")
    columns = enumerate(zip(sheet.names, zip(*sheet.rows.values(), strict=True), strict=True), 1)
    cells = pd.DataFrame(
        {
            name or f"column_{place}": pd.array(texts, "string")
            for place, (name, texts) in columns
            if name or any(texts)
        },
        index=list(sheet.rows),
    )
    typed = any(suffix in path.name.lower() for suffix in WORKBOOKS)
    return ClinicTable(str(path), cells, conventions, [f"{path.name}: {note}" for note in notes], typed)


def _typed(name: str, frame: pd.DataFrame, conventions: Conventions) -> ClinicTable:
    frame = frame.reset_index(drop=not any(key and key not in frame for key in frame.index.names))
    frame = frame.rename(columns=str).set_axis(np.arange(1, len(frame) + 1))
    if frame.columns.has_duplicates:
        raise InputError(f"{name} has more than one column called {frame.columns[frame.columns.duplicated()][0]}")
    if frame.empty:
        raise InputError(f"{name} has no rows")
    loose = [column for column, dtype in frame.dtypes.items() if dtype.kind == "O"]
    frame[loose] = frame[loose].astype(object).infer_objects()
    texts = {column: "string" for column in loose if frame[column].dtype.kind == "O"}
    return ClinicTable(name, frame.astype(texts), conventions, typed=True)


def _drop_footer(sheet: Sheet) -> list[str]:
    """Take from the end of the sheet the rows of averages and totals, and remarks that stand alone on a line."""
    notes = []
    while len(sheet.rows) > 1:
        line, row = next(reversed(sheet.rows.items()))
        filled = [text for text in row if text]
        is_remark = len(filled) == 1 < len(row) and bool(re.search(r"^[*†]|:|\w\s+\w+\s+\w", filled[0]))
        # A patient may be called SD, but then other rows are likely to say so too.
        is_summary = _SUMMARY.fullmatch(plain(filled[0])) and (
            sum(other[row.index(filled[0])] == filled[0] for other in sheet.rows.values()) == 1
        )
        if not is_remark and not (is_summary and len(filled) < len(row) + (len(filled[0]) > 3)):
            break
        notes.append(f'line {line} ("{filled[0][:40]}") was taken for a footer and left out')
        del sheet.rows[line]
    return notes[::-1]
