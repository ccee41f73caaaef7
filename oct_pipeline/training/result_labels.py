"""Labels from a results folder: the scans as readers corrected them."""

import dataclasses
import logging
from pathlib import Path

import numpy as np

from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.batch.reopen_results import ReopenedScan, reopen_scans
from oct_pipeline.biomarkers.segmentation_checks import DOUBTFUL_CONFIDENCE
from oct_pipeline.errors import InputError
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.training.labels import ABSENT, LabelledScan, fovea_label, labelled_bscans, mask_labels

_MOST_WEIGHT = 10.0


def labels_from_results(
    folder: Path, exports: str | Path | None, manifest: str | Path | None, *, reviewed_only: bool
) -> tuple[list[LabelledScan], list[Failure]]:
    """The scans that a reader accepted; if there are none, the confident surfaces of those that passed QC.

    Beside accepted scans, unreviewed ones would teach the model its own faults again.
    """
    table = read_features(folder)
    accepted = table["review"] == "accepted"
    if accepted.any():
        message = "Using the scans that a reader accepted: %d of %d"
        logging.getLogger("oct_pipeline").warning(message, accepted.sum(), len(table))
    elif reviewed_only:
        raise InputError(
            f"no scan in {folder} was accepted in `review`, so its lines are a model's own and would score as perfect; "
            "review some scans first, or give labelled data"
        )
    elif not (table["qc"] == "pass").any():
        raise InputError(f"no scan in {folder} has the qc pass, or was accepted in `review`")
    chosen = table[accepted if accepted.any() else table["qc"] == "pass"]
    # Of two copies, a corrected one counts.
    chosen = chosen.sort_values("corrected", ascending=False, kind="stable")
    volumes: dict[str, list[tuple[LabelledScan, bool]]] = {}
    failures = []
    for item in reopen_scans(folder, chosen, exports=exports, manifest=manifest):
        if isinstance(item, Failure):
            failures.append(item)
        else:
            volumes.setdefault(item.scan_id.partition("-")[0], _bscans(item, accepted=bool(accepted.any())))
    return _stressing_edits([pair for volume in volumes.values() for pair in volume]), failures


def _bscans(item: ReopenedScan, *, accepted: bool) -> list[tuple[LabelledScan, bool]]:
    """Each B-scan with its labels, and whether a reader changed it."""
    surfaces = item.segmentation.surfaces
    rows, confidence = (values.numpy() for values in surfaces.stacked())
    rows = np.where(item.segmentation.edited & np.isnan(rows), ABSENT, rows)
    if not accepted:
        rows[confidence < DOUBTFUL_CONFIDENCE] = np.nan
    anatomy = surfaces.anatomy
    edited = np.array(item.segmentation.edited_bscans)
    landmarks = {name: values.numpy() for name, values in surfaces.landmarks.items()}
    if item.segmentation.center_mm is not None:
        distance_mm = np.linalg.norm(item.scan.geometry.positions_mm() - item.segmentation.center_mm, axis=2)
        landmarks["fovea"] = fovea_label(distance_mm)
        anatomy = anatomy.merged(KNOWN_ANATOMY.select(["fovea"]))
        edited |= landmarks["fovea"].max(axis=1) > 0.5
    pairs = []
    for index, scan in enumerate(labelled_bscans(item.source, item.scan_id, item.scan, rows, anatomy)):
        lesions = {name: mask_labels(mask[index].numpy()) for name, mask in surfaces.lesions.items()}
        in_bscan = {name: values[index] for name, values in landmarks.items()}
        pairs.append((dataclasses.replace(scan, lesions=lesions, landmarks=in_bscan), bool(edited[index])))
    return pairs


def _stressing_edits(scans: list[tuple[LabelledScan, bool]]) -> list[LabelledScan]:
    """The few corrected B-scans hold all that is new, so they are weighted to get up to half of the draws."""
    count = sum(edited for _, edited in scans)
    weight = min(max((len(scans) - count) / max(count, 1), 1.0), _MOST_WEIGHT)
    return [dataclasses.replace(scan, weight=weight) if edited else scan for scan, edited in scans]
