"""The feature table and the files beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.columns import FEATURES, Column
from oct_pipeline.errors import InputError
from oct_pipeline.files import replacing, write_csv
from oct_pipeline.results.layout import CSV_FILE, TABLE_FILE

FORMAT_VERSION = 1

_IDENTITY = {
    "scan_id": Column("Names the scan's files. Made from its content; a copy of an earlier scan ends in -2, -3, ..."),
    "source": Column("The export's path, from the input's own name down"),
    "patient": Column("The export's or the manifest's patient id; empty if neither gives one"),
    "eye": Column("OD (right), OS (left) or unknown"),
    "date": Column("The day of the visit", "YYYY-MM-DD"),
    "qc": Column("pass, review, or fail (the features are then empty)"),
    "qc_reasons": Column("What quality control found, and why a reader rejected the scan; separated by semicolons"),
}
_METHOD = {
    "pattern": Column("volume, radial or line"),
    "direction": Column("The axis of the B-scans, and the side of the first"),
    "bscans": Column("Number of B-scans"),
    "axial_um": Column("Height of a pixel", "um"),
    "lateral_um": Column("Width of a pixel", "um"),
    "bscan_um": Column("Mean distance between B-scans", "um"),
    "scale_source": Column("read from the export, computed (E2E, or from an axial length), or supplied by the user"),
    "device_quality_db": Column("The device's own signal quality, as a median over the B-scans", "dB"),
    "segmentation_confidence": Column("Mean confidence in the least sure of ILM, RPE and BM", "0-1"),
    "center": Column("What the grid is centred on: fovea, scan, device, or manual (placed by a reader)"),
    "center_x_mm": Column("The grid's centre, to the right of the scan's centre on the fundus image", "mm"),
    "center_y_mm": Column("The grid's centre, inferior to the scan's centre", "mm"),
    "fovea_confidence": Column("Confidence in the best candidate for the fovea; under 0.4 it is not used", "0-1"),
    "segmenter": Column("The network and the start of its file's SHA-256, or device"),
    "reflectivity": Column("normalised (each B-scan's gain removed) or raw"),
    "axial_length_mm": Column("The eye's measured length, where it has replaced the device's lateral scale", "mm"),
}
_REVIEW = {
    "review": Column("A reader's decision: accepted, rejected (the features are then empty), or empty"),
    "corrected": Column("True if a reader changed a surface or placed the fovea"),
    "reviewer": Column("Who made the last change or decision"),
    "review_revision": Column("Stands for the state of corrections/<scan_id>.json that the row was made from"),
}
COLUMNS = _IDENTITY | FEATURES | _METHOD | _REVIEW
UNREVIEWED = {"review": "", "corrected": False, "reviewer": "", "review_revision": ""}


def feature_table(rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    """The table of rows whose values are in the order of `COLUMNS`."""
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    table.attrs["format_version"] = FORMAT_VERSION
    return table


def read_features(out: Path) -> pd.DataFrame:
    """A results folder's table as `feature_table` gives it, whichever release wrote it."""
    if not (path := out / TABLE_FILE).is_file():
        raise InputError(f"{out} is not a results folder: it has no {TABLE_FILE}")
    try:
        table = pd.read_parquet(path)
    except ValueError as error:
        raise InputError(f"{path} is damaged; repeat `run` to write it again") from error
    if table.attrs.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer oct-pipeline; upgrade to open it")
    later = {"axial_length_mm": np.nan} | UNREVIEWED
    table = table.copy().assign(**{name: value for name, value in later.items() if name not in table})
    # An id becomes part of file names.
    if table.empty or COLUMNS.keys() - set(table) or not table["scan_id"].str.fullmatch(r"s[0-9a-f]+(-\d+)?").all():
        raise InputError(f"{path} is not as `run` wrote it; repeat `run` to write it again")
    table["date"] = pd.Series([None if pd.isna(day) else day for day in table["date"].tolist()], dtype=object)
    return table


def write_features(out: Path, table: pd.DataFrame) -> None:
    write_parquet(out, table)
    write_text_tables(out, table)


def write_parquet(out: Path, table: pd.DataFrame) -> None:
    dated = table.assign(date=table["date"].astype("date32[pyarrow]"))
    with replacing(out / TABLE_FILE) as partial:
        # Measurements hardly repeat, so a dictionary of them would only take time.
        dated.to_parquet(partial, index=False, use_dictionary=False)


def write_text_tables(out: Path, table: pd.DataFrame) -> None:
    write_csv(out / CSV_FILE, table)
    write_csv(
        out / "columns.csv", pd.DataFrame(COLUMNS.values()).assign(column=list(COLUMNS))[["column", *Column._fields]]
    )
