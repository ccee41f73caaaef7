"""The names of the files and folders in a results folder."""

import re
from pathlib import Path
from typing import NamedTuple

TABLE_FILE = "features.parquet"
CSV_FILE = "features.csv"
ENDPOINTS_FILE = "endpoints.csv"
COLUMNS_FILE = "columns.csv"
FAILURES_FILE = "failures.csv"
REPORT_FILE = "report.html"
INPUTS_FILE = "inputs.json"
SOURCES_FILE = "sources.jsonl"
FLAGS_FILE = "flags.json"
_TABLES = (TABLE_FILE, CSV_FILE, ENDPOINTS_FILE, COLUMNS_FILE, FAILURES_FILE)
OWN_FILES = (*_TABLES, REPORT_FILE, INPUTS_FILE, SOURCES_FILE, FLAGS_FILE)

SCANS = "scans"
PAGES = "pages"
PROGRESS = "progress"
CORRECTIONS = "corrections"
REVIEWED = "reviewed"
OWN_FOLDERS = (SCANS, PAGES, PROGRESS, CORRECTIONS, REVIEWED)


class ScanFiles(NamedTuple):
    """All that is made for one scan. Its journal is a reader's work, and is not among them."""

    result: Path
    """The model's output, which no review changes."""
    page: Path
    picture: Path
    reviewed: Path

    def remove(self) -> None:
        for path in self:
            path.unlink(missing_ok=True)


def scan_files(out: Path, scan_id: str) -> ScanFiles:
    return ScanFiles(
        result=out / SCANS / f"{scan_id}.h5",
        page=out / PAGES / f"{scan_id}.html",
        picture=out / PAGES / f"{scan_id}.jpg",
        reviewed=out / REVIEWED / f"{scan_id}.h5",
    )


def is_scan_id(text: object) -> bool:
    """An id becomes part of file names, so one that is read from a file is checked first."""
    return isinstance(text, str) and re.fullmatch(r"s[0-9a-f]+(-\d+)?", text) is not None
