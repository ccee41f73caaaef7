"""The feature table: its columns, its one reader, and writing it as Parquet and CSV."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.clinic_words import column_words
from oct_pipeline.columns import FEATURES, Column
from oct_pipeline.endpoint_columns import LINE_ENDPOINTS, TRIAL_ENDPOINTS, endpoint_columns
from oct_pipeline.errors import InputError, NewerFormatError
from oct_pipeline.files import replacing, write_csv
from oct_pipeline.results.layout import COLUMNS_FILE, CSV_FILE, ENDPOINTS_FILE, TABLE_FILE, is_scan_id, scan_files
from oct_pipeline.results.provenance import read_anatomy, read_provenance
from oct_pipeline.results.versions import TABLE_FORMAT, method_text, settings_text

_IDENTITY = {
    "scan_id": Column("Names the scan's files. Made from its content; a further copy of a scan ends in -2, -3, ..."),
    "source": Column("The export's path, from the input's own name down"),
    "patient": Column("The export's or the manifest's patient id; empty if neither gives one"),
    "eye": Column("OD (right), OS (left) or unknown"),
    "date": Column("The day of the visit", "YYYY-MM-DD"),
    "qc": Column("pass, review, or fail (the features are then empty)"),
    "qc_reasons": Column("What quality control found, and why a reader rejected the scan; separated by semicolons"),
}
_METHOD = {
    "missing_reasons": Column("Why values of a scan that did not fail are empty"),
    "pattern": Column("volume, radial or line"),
    "direction": Column("The axis of the B-scans, and the side of the first"),
    "bscans": Column("Number of B-scans"),
    "axial_um": Column("Height of a pixel", "um"),
    "lateral_um": Column("Width of a pixel", "um"),
    "bscan_um": Column("Mean distance between B-scans", "um"),
    "scale_source": Column("read from the export, computed (E2E, or from an axial length), or supplied by the user"),
    "device": Column("The device that the export names; empty for plain images; simulated in the demo"),
    "device_quality_db": Column("The device's own signal quality, as a median over the B-scans", "dB"),
    "segmentation_confidence": Column("Mean confidence in the least sure of ILM, RPE and BM", "0-1"),
    "center": Column("What the grid is centred on: fovea, scan, device, or manual (placed by a reader)"),
    "center_x_mm": Column("The grid's centre, to the right of the scan's centre on the fundus image", "mm"),
    "center_y_mm": Column("The grid's centre, inferior to the scan's centre", "mm"),
    "fovea_confidence": Column("Confidence in the best candidate for the fovea; under 0.4 it is not used", "0-1"),
    "segmenter": Column("The network and the start of its file's SHA-256, or device"),
    "reflectivity": Column("How intensities were made, with the method's version; rows that differ are not comparable"),
    "settings": Column("The other settings of `run` that move a feature"),
    "method": Column("The versions of the methods of segmenting and of measuring"),
    "age": Column("The patient's age at the scan, if the manifest gives it", "years"),
    "image_id": Column("Made from the pixels alone, so it is the same for every copy of a scan"),
    "axial_length_mm": Column("The eye's measured length, where it has replaced the device's lateral scale", "mm"),
}
_REVIEW = {
    "review": Column("A reader's decision: accepted, rejected (the features are then empty), or empty"),
    "corrected": Column("True if a reader changed a surface or placed the fovea"),
    "reviewer": Column("Who accepted or rejected the scan; without a decision, who corrected it last"),
    "corrected_by": Column("Everyone whose corrections are in force, separated by semicolons"),
    "review_revision": Column("Stands for the state of corrections/<scan_id>.json that the row was made from"),
}
COLUMNS = _IDENTITY | FEATURES | _METHOD | _REVIEW
UNREVIEWED = {"review": "", "corrected": False, "reviewer": "", "corrected_by": "", "review_revision": ""}
# What stands in a column that an older table lacks, if that is not NaN.
_FOR_OLDER_TABLES = {"device": "", "image_id": "", "missing_reasons": ""} | UNREVIEWED


def feature_table(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """The table of these rows. Columns beyond `COLUMNS`, such as those of a user's own lesion, follow the features."""
    others = dict.fromkeys(name for row in rows for name in row if name not in COLUMNS)
    table = pd.DataFrame(rows, columns=_in_order(others))
    table.attrs["format_version"] = TABLE_FORMAT
    return table


def _in_order(names: Iterable[str]) -> list[str]:
    return [*_IDENTITY, *FEATURES, *(name for name in names if name not in COLUMNS), *_METHOD, *_REVIEW]


def feature_names(table: pd.DataFrame) -> list[str]:
    """The table's measurements: every column that is not about a scan's identity, method or review."""
    return [name for name in table.columns if name in FEATURES or name not in COLUMNS]


def under_review(row: Mapping[str, Any], reviewed: Mapping[str, Any]) -> dict[str, Any]:
    """A run's row with a review's values. It keeps none of its own measurements, which may be of another model."""
    return {name: value for name, value in row.items() if name in COLUMNS and name not in FEATURES} | dict(reviewed)


def read_features(results: str | Path) -> pd.DataFrame:
    """The feature table of a results folder, whichever release wrote it.

    It has every column of today's tables; those that it was written without are empty. Missing text is "", and `date`
    holds `datetime.date` or None.

    Args:
        results: the folder that `run` wrote, or its `features.parquet`.
    """
    path = Path(results) if Path(results).suffix == ".parquet" else Path(results) / TABLE_FILE
    if not path.is_file():
        raise InputError(f"{results} is not a results folder of `run`: it has no {TABLE_FILE}")
    try:
        table = pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged; repeat `run` to write it again") from error
    if table.attrs.get("format_version", TABLE_FORMAT) > TABLE_FORMAT:
        raise NewerFormatError(path)
    if table.empty or _IDENTITY.keys() - set(table) or not table["scan_id"].map(is_scan_id).all():
        raise InputError(f"{path} is not as `run` wrote it; repeat `run` to write it again")

    defaults = _FOR_OLDER_TABLES if "method" in table else _FOR_OLDER_TABLES | _older_method(path.parent, table)
    lacking = {name: defaults.get(name, np.nan) for name in COLUMNS if name not in table}
    table = pd.concat([table, pd.DataFrame(lacking, table.index)], axis=1)[_in_order(table.columns)].copy()
    days = pd.to_datetime(table["date"]).tolist()
    table["date"] = pd.Series([None if pd.isna(day) else day.date() for day in days], table.index, dtype=object)
    table.attrs["format_version"] = TABLE_FORMAT
    return table


def _older_method(folder: Path, table: pd.DataFrame) -> dict[str, str]:
    """A table of 0.3.0 came from one run, so any of its stored scans tells the settings of all."""
    for scan_id in table["scan_id"]:
        with contextlib.suppress(InputError):
            provenance = read_provenance(scan_files(folder, scan_id).result)
            if "method_versions" not in provenance:
                return {"settings": settings_text(provenance["settings"]), "method": method_text(provenance)}
    return {"settings": "", "method": method_text({})}


def write_features(out: Path, table: pd.DataFrame) -> None:
    write_parquet(out, table)
    write_text_tables(out, table)


def write_parquet(out: Path, table: pd.DataFrame) -> None:
    dated = table.assign(date=table["date"].astype("date32[pyarrow]"))
    with replacing(out / TABLE_FILE) as partial:
        # Measurements hardly repeat, so a dictionary of them would only take time.
        dated.to_parquet(partial, index=False, use_dictionary=False)


def write_text_tables(out: Path, table: pd.DataFrame) -> None:
    write_endpoints(out, table)
    write_csv(out / CSV_FILE, table)
    write_csv(out / COLUMNS_FILE, _column_dictionary(out, table))


def write_endpoints(out: Path, table: pd.DataFrame) -> None:
    """The short table that a trial reports, with the volumes of a user's own lesions."""
    endpoints = [*TRIAL_ENDPOINTS, *(name for name in table if name not in COLUMNS and re.search("_nl_.mm$", name))]
    if (table["pattern"] == "line").any():
        endpoints += LINE_ENDPOINTS
    identity = [name for name in _IDENTITY if name != "qc_reasons"]
    remarks = ["qc_reasons", "missing_reasons", "review", "corrected"]
    write_csv(out / ENDPOINTS_FILE, table[[*identity, *endpoints, *remarks]])


def _column_dictionary(out: Path, table: pd.DataFrame) -> pd.DataFrame:
    anatomy = KNOWN_ANATOMY
    with contextlib.suppress(InputError):
        anatomy = read_anatomy(scan_files(out, table["scan_id"].iloc[0]).result)
    lesions = [name.removesuffix("_nl_1mm") for name in table.columns if name.endswith("_nl_1mm")]
    described = endpoint_columns(lesions, anatomy) | COLUMNS
    labels = {name: column_words(name, anatomy) for name in table.columns}
    lines = [(name, *described.get(name, Column(label)), label) for name, label in labels.items()]
    return pd.DataFrame(lines, columns=["column", *Column._fields, "label"])
