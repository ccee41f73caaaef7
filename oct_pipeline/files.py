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
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Arrow formats whole columns, ten times as fast as `to_csv`; its own writer would put quotes around all text.
    """
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(separator.join(_cells(pd.Series(table.columns, dtype=object), digits, separator).to_pylist()) + "\n")
        for start in range(0, len(table), _ROWS_AT_ONCE):
            columns = [
                _cells(values, digits, separator) for _, values in table.iloc[start : start + _ROWS_AT_ONCE].items()
            ]
            file.write("\n".join(pc.binary_join_element_wise(*columns, separator).to_pylist()) + "\n")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """As CSV, TSV or Parquet, by the name's ending."""
    if path.suffix.lower() == ".parquet":
        with replacing(path) as partial:
            table.to_parquet(partial, index=False)
    else:
        write_csv(path, table, digits=15, separator="\t" if path.suffix.lower() == ".tsv" else ",")


def _cells(values: pd.Series, digits: int, separator: str) -> pa.Array:
    if values.dtype.kind == "f":
        numbers = values.to_numpy(float, na_value=np.nan)
        with np.errstate(all="ignore"):
            places = digits - 1 - np.floor(np.log10(np.abs(numbers)))
            up, down = 10 ** places.clip(0), 10 ** (-places).clip(0)
            rounded = np.rint(numbers * up / down) * down / up
        return (
            pa.array(np.where(np.isfinite(rounded), rounded, numbers), from_pandas=True).cast(pa.string()).fill_null("")
        )
    texts = pa.array(values.astype(str).to_numpy(object), pa.string(), mask=values.isna().to_numpy()).fill_null("")
    if values.dtype.kind not in "OU":
        return texts
    texts = pc.replace_substring_regex(texts, f"^({FORMULA_START})", r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, f'["\r\n{separator}]'), quoted, texts)
