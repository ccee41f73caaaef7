"""Writing files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

FORMULA_START = r"[=+\-@\t\r]"
_ROWS_AT_ONCE = 10_000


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
    """As UTF-8, with numbers to `digits` significant digits. Text that would run as a formula gets an apostrophe first.

    Formatting whole columns in Arrow is several times as fast as pandas's `to_csv` (`benchmarks/verbs.py csv`).
    Arrow's own writer would put quotes around all text, and not just where it is needed.
    """
    headings = _text_cells(pd.Series(table.columns, dtype=object), separator)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(separator.join(headings.to_pylist()) + "\n")
        for start in range(0, len(table), _ROWS_AT_ONCE):
            columns = _cells(table.iloc[start : start + _ROWS_AT_ONCE], digits, separator)
            lines = pc.binary_join_element_wise(*columns, separator)
            file.write("\n".join(lines.to_pylist()) + "\n")


def write_table(path: Path, table: pd.DataFrame, *, digits: int = 15) -> None:
    """As CSV, TSV or Parquet, by the name's ending."""
    if path.suffix.lower() == ".parquet":
        with replacing(path) as partial:
            table.to_parquet(partial, index=False)
    else:
        write_csv(path, table, digits=digits, separator="\t" if path.suffix.lower() == ".tsv" else ",")


def _cells(table: pd.DataFrame, digits: int, separator: str) -> list[pa.Array]:
    """Each column as text. All columns of floats are formatted in one go, as a feature table has hundreds."""
    floats = [position for position, dtype in enumerate(table.dtypes) if dtype.kind == "f"]
    numbers = _rounded(table.iloc[:, floats].to_numpy(float, na_value=np.nan).ravel("F"), digits)
    texts = pa.array(numbers, from_pandas=True).cast(pa.string()).fill_null("")
    formatted = {position: texts.slice(index * len(table), len(table)) for index, position in enumerate(floats)}
    return [
        formatted[position] if position in formatted else _text_cells(table.iloc[:, position], separator)
        for position in range(table.shape[1])
    ]


def _text_cells(values: pd.Series, separator: str) -> pa.Array:
    texts = pa.array(values.astype(str).to_numpy(object), pa.string(), mask=values.isna().to_numpy()).fill_null("")
    if values.dtype.kind not in "OU":
        return texts
    texts = pc.replace_substring_regex(texts, f"^({FORMULA_START})", r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    needs_quotes = pc.match_substring_regex(texts, f'["\r\n{separator}]')
    return pc.if_else(needs_quotes, quoted, texts)


def _rounded(numbers: np.ndarray, digits: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        decimals = digits - 1 - np.floor(np.log10(np.abs(numbers)))
        # Only positive powers of ten are exact.
        up = 10 ** decimals.clip(0)
        down = 10 ** (-decimals).clip(0)
        rounded = np.rint(numbers * up / down) * down / up
    return np.where(np.isfinite(rounded), rounded, numbers)
