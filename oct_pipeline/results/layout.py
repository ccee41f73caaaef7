"""The names of the files and folders in a results folder."""

from pathlib import Path
from typing import NamedTuple

TABLE_FILE, CSV_FILE, COLUMNS_FILE = "features.parquet", "features.csv", "columns.csv"
INPUTS_FILE, PROGRESS, CORRECTIONS, REVIEWED = "inputs.json", "progress", "corrections", "reviewed"
SCAN_ID = r"s[0-9a-f]+(?:-\d+)?"
OWN_FOLDERS = ("scans", "pages", PROGRESS, CORRECTIONS, REVIEWED)


class ScanFiles(NamedTuple):
    result: Path
    """The model's output, which no review changes."""
    page: Path
    picture: Path
    reviewed: Path


def scan_files(out: Path, scan_id: str) -> ScanFiles:
    names = (f"scans/{scan_id}.h5", f"pages/{scan_id}.html", f"pages/{scan_id}.jpg", f"{REVIEWED}/{scan_id}.h5")
    return ScanFiles(*(out / name for name in names))
