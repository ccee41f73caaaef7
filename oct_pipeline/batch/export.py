"""`export`: a results folder's scans, masks and surfaces for other tools."""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from oct_pipeline.batch.reopen_results import Revisited, revisit
from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.files import write_csv, write_file
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.scan import Scan

Format = Literal["nifti", "dicom"]
_LIBRARIES = {"nifti": "nibabel", "dicom": "highdicom"}


@dataclass(frozen=True, eq=False)
class Exported:
    files: list[Path]
    failures: pd.DataFrame


def export(
    results: str | Path,
    *,
    out: str | Path,
    format: Format = "nifti",
    exports: str | Path | None = None,
    progress: bool = False,
) -> Exported:
    """Write every scan of `results` that did not fail QC into `out`, as files named `<scan_id>-<content>`.

    Surfaces are as corrected in `review`. The images are read from the exports; `exports` says where they are, if
    they have moved.
    """
    if format not in _LIBRARIES:
        raise InputError(f'format is "{format}"; choose nifti or dicom')
    if not importlib.util.find_spec(_LIBRARIES[format]):
        raise MissingExtraError(f"exporting as {format}", format)
    if (Path(out) / "features.csv").exists():
        raise InputError(f"{out} holds results, whose list of failures would be overwritten; choose another folder")
    files, failures = [], []
    table = read_features(Path(results))
    if (table["qc"] == "fail").all():
        raise InputError(f"no scan in {results} has the qc pass or review")
    items = revisit(Path(results), table[table["qc"] != "fail"], exports=exports)
    for item in track(items, "Scans", console=Console(stderr=True), disable=not progress):
        if isinstance(item, Failure):
            failures.append(item)
            continue
        for name, content in _contents(item, format).items():
            files.append(Path(out) / f"{item.scan_id}-{name}")
            write_file(files[-1], content)
    result = Exported(files, pd.DataFrame(failures, columns=["source", "reason"]))
    write_csv(Path(out) / "failures.csv", result.failures)
    return result


def _contents(item: Revisited, format: Format) -> dict[str, bytes]:
    """The scan's files; or those of each B-scan, as a line scan, if the format has no way to place them together."""
    scan, rows, geometry = item.scan, item.lines.surfaces.rows.numpy(), item.scan.geometry
    write: Callable[[Scan, np.ndarray], dict[str, bytes]]
    if format == "nifti":
        from oct_pipeline.writers.nifti import fits_a_grid, nifti_files

        write, together = nifti_files, fits_a_grid(geometry)
    else:
        from oct_pipeline.writers.dicom import dicom_files

        corrected = bool(item.lines.edited_bscans.any())
        write = functools.partial(
            dicom_files, scan_id=item.scan_id, segmenter=item.lines.segmenter, corrected=corrected
        )
        together = geometry.pattern != "radial"
    if together:
        return write(scan, rows)
    files: dict[str, bytes] = {}
    for index in range(geometry.bscans):
        line = dataclasses.replace(geometry, starts_mm=geometry.starts_mm[[index]], ends_mm=geometry.ends_mm[[index]])
        one = dataclasses.replace(scan, grey=scan.grey[[index]], valid=scan.valid[[index]], geometry=line)
        files |= {f"b{index + 1:03}-{name}": content for name, content in write(one, rows[:, [index]]).items()}
    return files
