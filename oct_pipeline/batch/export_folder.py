"""The folder that `export` writes: its index and legend, and removing files that are out of date."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_csv
from oct_pipeline.outputs import check_output_folder, read_marker, write_marker
from oct_pipeline.writers.legend import LegendLine, legend_lines

INDEX_FILE, LEGEND_FILE = "index.csv", "legend.csv"
_SCAN_FILE = re.compile(
    r"(?P<scan_id>s[0-9a-f]{15}(-\d+)?)-(b(?P<bscan>\d{3,})-)?(?P<content>[a-z][-\w]*)\.(?P<suffix>nii\.gz|dcm)"
)
_ABOUT_A_SCAN = ["scan_id", "source", "patient", "eye", "date", "qc", "review", "corrected"]


def claim_export_folder(out: Path, results: Path, table: pd.DataFrame, *, exports: str | Path | None) -> None:
    """An export folder mirrors one results folder, so the files of another would be taken for stale ones."""
    check_output_folder(out, "export", inputs=[results, exports])
    mark = hashlib.sha256(os.fsencode(results.resolve())).hexdigest()[:16]
    held = {parts["scan_id"] for _, parts in _scan_files(out)}
    if held and held.isdisjoint(table["scan_id"]) and read_marker(out).get("results") != mark:
        raise InputError(f"{out} holds the export of other results; choose another folder")
    write_marker(out, "export", results=mark)


def remove_scans_other_than(out: Path, scan_ids: Collection[str]) -> None:
    for path, parts in _scan_files(out):
        if parts["scan_id"] not in scan_ids:
            path.unlink()


def remove_files_not_rewritten(out: Path, written: Collection[Path]) -> None:
    """Of the scans just written: files in the same format that an earlier model or layout left."""
    names = {path.name for path in written}
    files = list(_scan_files(out))
    rewritten = {(parts["scan_id"], parts["suffix"]) for path, parts in files if path.name in names}
    for path, parts in files:
        if path.name not in names and (parts["scan_id"], parts["suffix"]) in rewritten:
            path.unlink()


def write_index(out: Path, written: Iterable[Path], table: pd.DataFrame) -> None:
    """A line for each file of this export: what it holds, and of which scan."""
    lines = [
        (path.name, parts["content"], int(parts["bscan"]) if parts["bscan"] else None, parts["scan_id"])
        for path in written
        if (parts := _SCAN_FILE.fullmatch(path.name))
    ]
    files = pd.DataFrame(lines, columns=["file", "content", "bscan", "scan_id"])
    files = files.astype({"bscan": "Int64", "scan_id": table["scan_id"].dtype})
    write_csv(out / INDEX_FILE, files.merge(table[_ABOUT_A_SCAN], on="scan_id"))


def write_legend(out: Path, anatomies: Mapping[str, Anatomy]) -> None:
    """What each number in the files stands for. A line names a scan only if it does not hold for all of them."""
    legends = {anatomy: legend_lines(anatomy) for anatomy in dict.fromkeys(anatomies.values() or [SEVEN_SURFACES])}
    shared = [line for line in next(iter(legends.values())) if all(line in other for other in legends.values())]
    lines = [(*line, "") for line in shared]
    for scan_id, anatomy in anatomies.items():
        lines += [(*line, scan_id) for line in legends[anatomy] if line not in shared]
    write_csv(out / LEGEND_FILE, pd.DataFrame(lines, columns=[*LegendLine._fields, "scan_id"]))


def _scan_files(out: Path) -> Iterator[tuple[Path, re.Match[str]]]:
    for path in sorted(out.glob("s*")):
        if parts := _SCAN_FILE.fullmatch(path.name):
            yield path, parts
