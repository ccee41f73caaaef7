"""The one reader of clinic tables: CSV, TSV, workbooks and Parquet."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.conventions import Conventions
from oct_pipeline.errors import InputError
from oct_pipeline.tables.csv_and_workbooks import WORKBOOKS, check_size
from oct_pipeline.tables.headers import Sheet, plain, read_sheet

TableSource: TypeAlias = str | Path | pd.DataFrame
MAX_PARQUET_MB = 1000
_STATISTIC = (
    r"(grand |sub-? ?)?totals?|sum(me|mary)?|gesamt|overall|all (patients|eyes)|average|avg|mean|mittelwert|moyenne"
    r"|median|sd|std|stdev|st(andar)?d\.? ?dev(iation)?|sem|min|max|minimum|maximum|range|iqr|count|n(?= ?=)"
)
# The word, alone or with a remark: "Total (n=40)", "Mean ± SD", "Subtotal North", "North total". Not the id "SD-01".
_SUMMARY = re.compile(rf"({_STATISTIC})\.?(\s*[(\[:=±+/,].*|\s+\D.*)?|.*\s(sub)?total", re.IGNORECASE)


def read_clinic_table(source: TableSource, *, keys: Collection[str], conventions: Conventions) -> ClinicTable:
    """The table whose header names one of `keys`, without its titles, summary rows and footnotes."""
    if isinstance(source, pd.DataFrame):
        return _from_frame("the table", source, conventions)
    path = Path(source)
    if path.suffix.lower() in (".parquet", ".pq"):
        check_size(path, MAX_PARQUET_MB)
        try:
            return _from_frame(str(path), pd.read_parquet(path), conventions)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a Parquet table that can be read: {error}") from error
    sheet = read_sheet(path, keys=keys)
    footer = _drop_footer(sheet)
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
    table = ClinicTable(str(path), cells, conventions, typed=typed)
    _list_left_out(table, footer)
    return table


def without_summary_rows(table: ClinicTable, patient: str) -> ClinicTable:
    """The table without any row whose id, in the column `patient`, is a word such as Total or Mean."""
    # Short words such as SD and Max could be a patient's initials or name.
    labels = [text for text in table.distinct(patient) if _is_summary_label(text) and len(plain(text)) > 3]
    if not labels:
        return table
    texts = pd.Series(table.texts(patient), table.cells.index)
    is_summary = texts.isin(labels)
    _list_left_out(table, texts[is_summary].to_dict())
    if is_summary.all():
        raise InputError(f"{table.name} has no rows but totals and averages")
    return table.with_cells(table.cells[~is_summary.to_numpy()])


def _list_left_out(table: ClinicTable, first_cells: dict[int, str]) -> None:
    for line, text in sorted(first_cells.items()):
        table.left_out[line] = f'"{text[:40]}" is a total or a note, and no patient'
        table.notes.append(
            f'{Path(table.name).name}: line {line} ("{text[:40]}") is a total or a note, and was left out'
        )


def _is_summary_label(text: str) -> bool:
    return bool(_SUMMARY.fullmatch(text.strip()))


def _from_frame(name: str, frame: pd.DataFrame, conventions: Conventions) -> ClinicTable:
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


def _drop_footer(sheet: Sheet) -> dict[int, str]:
    """Take the rows of averages, totals and remarks from the end of the sheet. Gives each one's first cell, by line."""
    dropped = {}
    while len(sheet.rows) > 1:
        line, row = next(reversed(sheet.rows.items()))
        filled = [text for text in row if text]
        first = filled[0]
        is_remark = len(filled) == 1 < len(row) and bool(re.search(r"^[*†]|:|\s=\s|\w\s+\w+\s+\w", first))
        # A patient may be called SD, but then the row is likely to be full, or other rows say SD too.
        could_be_patient = len(first) <= 3 and len(filled) == len(row)
        is_summary = _is_summary_label(first) and not could_be_patient and _occurs_once(sheet, row.index(first), first)
        if not is_remark and not is_summary:
            break
        dropped[line] = first
        del sheet.rows[line]
    return dropped


def _occurs_once(sheet: Sheet, place: int, text: str) -> bool:
    return sum(row[place] == text for row in sheet.rows.values()) == 1
