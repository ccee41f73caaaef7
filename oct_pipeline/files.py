"""Writing files whole or not at all."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

FORMULA_START = r"[=+\-@\t\r]"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only once it is written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_csv(path: Path, table: pd.DataFrame, *, digits: int = 7, separator: str = ",") -> None:
    """As UTF-8, with numbers to `digits` significant digits and text in quotes.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    headings = io.StringIO()
    csv.writer(headings, delimiter=separator, lineterminator="\n").writerow(_texts(table.columns).to_pylist())
    columns = {str(position): _cells(values, digits) for position, (_, values) in enumerate(table.items())}
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(headings.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns), file, options)


def write_table(path: Path, table: pd.DataFrame, *, digits: int = 15) -> None:
    """As CSV, TSV or Parquet, by the name's ending."""
    if path.suffix.lower() == ".parquet":
        with replacing(path) as partial:
            table.to_parquet(partial, index=False)
    else:
        write_csv(path, table, digits=digits, separator="\t" if path.suffix.lower() == ".tsv" else ",")


def _cells(values: pd.Series, digits: int) -> pa.Array:
    if values.dtype.kind == "f":
        return pa.array(_rounded(values.to_numpy(float, na_value=np.nan), digits), from_pandas=True)
    if values.dtype.kind in "iu":
        return pa.array(values)
    return _texts(values)


def _rounded(numbers: np.ndarray, digits: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        decimals = digits - 1 - np.floor(np.log10(np.abs(numbers)))
        # Only positive powers of ten are exact.
        up = 10 ** decimals.clip(0)
        down = 10 ** (-decimals).clip(0)
        rounded = np.rint(numbers * up / down) * down / up
    return np.where(np.isfinite(rounded), rounded, numbers)


def _texts(values: pd.Series | pd.Index) -> pa.Array:
    texts = values.astype(str).to_numpy(object)
    is_empty = np.asarray(values.isna()) | (texts == "")
    return pc.replace_substring_regex(pa.array(texts, pa.string(), mask=is_empty), f"^({FORMULA_START})", r"'\1")
