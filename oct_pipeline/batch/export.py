"""`export`: a results folder's scans, masks and surfaces for other tools."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
from rich.console import Console
from rich.progress import track

from oct_pipeline.batch.bundle import write_bundle
from oct_pipeline.batch.export_folder import (
    claim_export_folder,
    remove_files_not_rewritten,
    remove_scans_other_than,
    write_index,
    write_legend,
)
from oct_pipeline.batch.find_images import export_places
from oct_pipeline.batch.reopen_results import ReopenedScan, reopen_scans
from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.files import write_csv, write_file
from oct_pipeline.results.failures import Failure, failure_table
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.results.layout import FAILURES_FILE
from oct_pipeline.writers.scan_files import scan_files

Format = Literal["nifti", "dicom", "bundle"]
_LIBRARIES = {"nifti": "nibabel", "dicom": "highdicom"}


@dataclass(frozen=True, eq=False)
class Exported:
    """The scans' files that were written, and `source` and `reason` for each scan that could not be."""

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
    """Write every scan that did not fail QC, with any corrections, as files named `<scan_id>-<content>`.

    `index.csv` lists the files, and `legend.csv` says what their numbers stand for. Files that an earlier export left
    of scans since rejected or dropped are removed.

    Args:
        results: the folder that `run` wrote.
        out: a new or empty folder, or an earlier export of these results.
        format: `nifti` or `dicom`; or `bundle`, a new folder with all scans that `review` opens without the exports.
        exports: where the exports are, if they have moved. The images are read from them again.
        progress: show a progress bar.

    >>> import oct_pipeline as op
    >>> geometry = op.Geometry.raster(bscans=1, ascans=256, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> _ = Path("line.vol").write_bytes(op.vol_file(op.SimulatedEye(seed=1).scan(geometry)[0]))
    >>> results = op.run("line.vol", out="to-export").out
    >>> export(results, out="masks").files[0].name.endswith("-image.nii.gz")
    True
    """
    if format == "bundle":
        return _export_bundle(Path(results), Path(out), exports=exports, progress=progress)
    if format not in _LIBRARIES:
        raise InputError(f'format is "{format}"; choose nifti, dicom or bundle')
    if not importlib.util.find_spec(_LIBRARIES[format]):
        raise MissingExtraError(f"exporting as {format}", format)
    results, out = Path(results), Path(out)
    table = read_features(results)
    usable = table[table["qc"] != "fail"]
    # Refuses, before anything is written, results whose exports cannot be reached.
    export_places(results, exports)
    if out.exists() or len(usable):
        claim_export_folder(out, results, table, exports=exports)
        remove_scans_other_than(out, set(usable["scan_id"]))
        write_index(out, [], table)
    if usable.empty:
        raise InputError(f"no scan in {results} has the qc pass or review")

    files: list[Path] = []
    failures: list[Failure] = []
    anatomies = {}
    items = reopen_scans(results, usable, exports=exports)
    for item in track(items, "Scans", len(usable), console=Console(stderr=True), disable=not progress):
        if isinstance(item, Failure):
            failures.append(item)
            continue
        anatomies[item.scan_id] = item.segmentation.surfaces.anatomy
        for name, content in _contents(item, format).items():
            files.append(out / f"{item.scan_id}-{name}")
            write_file(files[-1], content)
    remove_files_not_rewritten(out, files)
    write_index(out, files, table)
    write_legend(out, anatomies)
    write_csv(out / FAILURES_FILE, failure_table(failures))
    return Exported(files, failure_table(failures))


def _export_bundle(results: Path, out: Path, *, exports: str | Path | None, progress: bool) -> Exported:
    """Failed scans go too, since a reader may accept them."""
    table = read_features(results)
    export_places(results, exports)
    items = reopen_scans(results, table, exports=exports)
    shown = track(items, "Scans", total=len(table), console=Console(stderr=True), disable=not progress)
    images, failures = write_bundle(results, out, table, shown)
    return Exported(images, failure_table(failures))


def _contents(item: ReopenedScan, format: Literal["nifti", "dicom"]) -> dict[str, bytes]:
    return scan_files(
        item.scan,
        item.segmentation.surfaces,
        format=format,
        scan_id=item.scan_id,
        segmenter=item.segmentation.segmenter,
        corrected=bool(item.segmentation.edited_bscans.any()),
    )
