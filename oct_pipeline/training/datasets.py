"""Labelled B-scans from whatever the user brings: a labelled folder, a results folder, or exports with device lines."""

import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path

import numpy as np

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.batch.reopen_results import revisit
from oct_pipeline.batch.sources import is_output, load
from oct_pipeline.biomarkers.segmentation_checks import DOUBTFUL_CONFIDENCE
from oct_pipeline.errors import InputError
from oct_pipeline.readers.discovery import discover
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.manifest_matching import match_manifest
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.results.identity import content_id
from oct_pipeline.results.layout import TABLE_FILE
from oct_pipeline.scan import Scan
from oct_pipeline.segmentation.device_lines import device_rows
from oct_pipeline.training.label_folder import INDEX_FILE, read_labelled
from oct_pipeline.training.labels import ABSENT, LabelledScan

_MOST_WEIGHT = 10.0


def read_dataset(
    data: Path,
    *,
    manifest: str | Path | None = None,
    exports: str | Path | None = None,
    surfaces: Collection[str] = SURFACES,
) -> tuple[list[LabelledScan], list[Failure]]:
    """The B-scans with labels for any of `surfaces`, and the exports that gave none.

    `manifest` supplies patients for exports; `exports` is where the exports of a results folder are now.
    """
    is_results = (data / TABLE_FILE).is_file() and not (data / INDEX_FILE).is_file()
    if exports and not is_results:
        raise InputError(f"--exports goes with a results folder, and {data} is not one")
    if is_results:
        scans, failures = _from_results(data, exports, manifest)
    elif (data / INDEX_FILE).is_file():
        if manifest:
            raise InputError(f"--manifest is for exports; {data / INDEX_FILE} names its own patients")
        scans, failures = read_labelled(data), []
    else:
        scans, failures = _from_exports(data, manifest)
    for scan in scans:
        scan.rows[~np.isin(SURFACES, list(surfaces))] = np.nan
    scans = [scan for scan in scans if not np.isnan(scan.rows).all()]
    if not scans:
        cause = f" ({failures[0].source}: {failures[0].reason})" if failures else ""
        raise InputError(f"found no labelled B-scan in {data}{cause}")
    return scans, failures


def _from_exports(data: Path, manifest: str | Path | None) -> tuple[list[LabelledScan], list[Failure]]:
    found = discover([data], skip_folder=lambda folder: folder != data.absolute() and is_output(folder))
    sources = [source for source in found if source.kind != "stack"]
    if not sources:
        raise InputError(
            f"{data} has no {INDEX_FILE} (columns: image, patient, axial_um, lateral_um), "
            "and holds neither the results of `run` nor exports"
        )
    sources, details, problems = match_manifest(Path(manifest), sources) if manifest else (sources, {}, [])
    failures = [Failure(*problem) for problem in problems]
    volumes: dict[str, list[LabelledScan]] = {}
    for item in load(sources, details, Details()):
        if isinstance(item, Failure):
            failures.append(item)
        elif not item.scan.device_lines:
            failures.append(Failure(item.source.name, f"{item.where}holds no lines from the device"))
        else:
            name, scan_id = (
                item.source.name + (f", series {item.series + 1}" if item.where else ""),
                content_id(item.scan),
            )
            volumes.setdefault(scan_id, _bscans(name, scan_id, item.scan, device_rows(item.scan).numpy()))
    return [scan for volume in volumes.values() for scan in volume], failures


def _from_results(
    folder: Path, exports: str | Path | None, manifest: str | Path | None
) -> tuple[list[LabelledScan], list[Failure]]:
    """The scans that a reader accepted; if there are none, the confident surfaces of those that passed QC.

    Beside accepted scans, unreviewed ones would teach the model its own faults again.
    """
    table = read_features(folder)
    accepted = table["review"] == "accepted"
    if accepted.any():
        message = "Using the scans that a reader accepted: %d of %d"
        logging.getLogger("oct_pipeline").warning(message, accepted.sum(), len(table))
    elif not (table["qc"] == "pass").any():
        raise InputError(f"no scan in {folder} has the qc pass, or was accepted in `review`")
    volumes: dict[str, list[tuple[LabelledScan, bool]]] = {}
    failures = []
    chosen = table[accepted if accepted.any() else table["qc"] == "pass"]
    # Of two copies, a corrected one counts.
    chosen = chosen.sort_values("corrected", ascending=False, kind="stable")
    for item in revisit(folder, chosen, exports=exports, manifest=manifest):
        if isinstance(item, Failure):
            failures.append(item)
            continue
        lines = item.lines
        rows = lines.surfaces.rows.numpy()
        rows = np.where(lines.edited[: len(SURFACES)] & np.isnan(rows), ABSENT, rows)
        if not accepted.any():
            rows[lines.surfaces.confidence.numpy() < DOUBTFUL_CONFIDENCE] = np.nan
        edited = lines.edited_bscans
        bscans = zip(_bscans(item.source, item.scan_id, item.scan, rows), edited, strict=True)
        volumes.setdefault(item.scan_id.partition("-")[0], list(bscans))
    return _stressing_edits([pair for volume in volumes.values() for pair in volume]), failures


def _stressing_edits(scans: list[tuple[LabelledScan, bool]]) -> list[LabelledScan]:
    """The few corrected B-scans hold all that is new, so they are weighted to get up to half of the draws."""
    count = sum(bool(edited) for _, edited in scans)
    weight = min(max((len(scans) - count) / max(count, 1), 1.0), _MOST_WEIGHT)
    return [dataclasses.replace(scan, weight=weight) if edited else scan for scan, edited in scans]


def _bscans(name: str, scan_id: str, scan: Scan, rows: np.ndarray) -> list[LabelledScan]:
    rows = np.where(scan.valid.any(axis=1), rows, np.nan).astype(np.float32)
    sizes = (scan.geometry.axial_um, scan.geometry.lateral_um)
    return [
        LabelledScan(f"{name}, B-scan {index + 1}", scan.patient, grey, rows[:, index], *sizes, volume=scan_id)
        for index, grey in enumerate(scan.grey)
    ]
