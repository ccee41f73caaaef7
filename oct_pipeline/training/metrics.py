"""How well one B-scan's segmentation agrees with its labels, and means over patients with their intervals."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.anatomy import Anatomy
from oct_pipeline.biomarkers.fovea import find_fovea
from oct_pipeline.scan import Surfaces
from oct_pipeline.training.labels import UNLABELLED, LabelledScan

# The range in which each measure can lie.
MEASURES = {
    "error_um": (0, np.inf),
    "bias_um": (-np.inf, np.inf),
    "measured": (0, 1),
    "invented": (0, 1),
    "dice": (0, 1),
}
# A B-scan is said to show a lesion from this many pixels.
_FEWEST_LESION_PIXELS = 30
# A fovea's label is this high only on a B-scan that passes within about 0.2 mm of it.
_THROUGH_THE_FOVEA = 0.8


class Tally(NamedTuple):
    """A measure as a fraction, so that B-scans pool by adding."""

    name: str
    measure: str
    total: float
    over: float


def tallies(found: Surfaces, scan: LabelledScan) -> Iterator[Tally]:
    """Compare a line scan's segmentation with each of its labels. What the model does not know counts as missed."""
    yield from surface_tallies(rows_like(found, scan.anatomy), scan.rows, scan.anatomy, axial_um=scan.axial_um)
    for name, labels in scan.lesions.items():
        mask = found.lesions[name][0].cpu().numpy() if name in found.lesions else np.zeros(scan.grey.shape, bool)
        yield from _lesion_tallies(name, mask, np.broadcast_to(labels, mask.shape))
    for name, labels in scan.landmarks.items():
        if name == "fovea":
            yield from _fovea_tallies(found, scan)
        else:
            inside = found.landmarks[name][0].cpu().numpy() > 0.5 if name in found.landmarks else labels < 0
            yield _dice(name, inside & ~np.isnan(labels), labels > 0.5)


def rows_like(found: Surfaces, anatomy: Anatomy) -> np.ndarray:
    """A line scan's rows (surface, ascan) for the surfaces of `anatomy`; NaN for those that were not sought."""
    rows = np.full((len(anatomy.surfaces), found.rows.shape[2]), np.nan, np.float32)
    for index, name in enumerate(anatomy.surface_names):
        if name in found.anatomy.surface_names:
            rows[index] = found.rows_of(name)[0].cpu().numpy()
    return rows


def surface_tallies(found: np.ndarray, labels: np.ndarray, anatomy: Anatomy, *, axial_um: float) -> Iterator[Tally]:
    """Compare rows (surface, ascan). Errors count where the model gave a row; `measured` says how often it did.

    `invented` is the share of A-scans labelled absent in which it gave one anyway. Dice is computed from the rows
    without rounding, and a layer that the model leaves unmeasured counts as missed.
    """
    for name, rows, label in zip(anatomy.surface_names, found, labels, strict=True):
        given, labelled, absent = np.isfinite(rows), np.isfinite(label), np.isinf(label)
        miss_um = (rows - label)[given & labelled].astype(float) * axial_um
        yield Tally(name, "error_um", np.abs(miss_um).sum(), miss_um.size)
        yield Tally(name, "bias_um", miss_um.sum(), miss_um.size)
        yield Tally(name, "measured", miss_um.size, labelled.sum())
        yield Tally(name, "invented", (given & absent).sum(), absent.sum())
    for layer in anatomy.layers:
        bounds = [anatomy.surface_names.index(name) for name in (layer.top, layer.bottom)]
        labelled = np.isfinite(labels[bounds]).all(axis=0)
        top, bottom = found[bounds][:, labelled]
        true_top, true_bottom = labels[bounds][:, labelled]
        overlap = np.nansum((np.minimum(bottom, true_bottom) - np.maximum(top, true_top)).clip(0))
        yield Tally(layer.name, "dice", 2 * overlap, np.nansum(bottom - top) + (true_bottom - true_top).clip(0).sum())


def _lesion_tallies(name: str, mask: np.ndarray, labels: np.ndarray) -> Iterator[Tally]:
    """`invented` is the share of B-scans labelled as free of the lesion in which the model shows it."""
    mask = mask & (labels != UNLABELLED)
    yield _dice(name, mask, labels == 1)
    if not labels.any():
        yield Tally(name, "invented", mask.sum() >= _FEWEST_LESION_PIXELS, 1)


def _dice(name: str, found: np.ndarray, labelled: np.ndarray) -> Tally:
    return Tally(name, "dice", 2 * (found & labelled).sum(), found.sum() + labelled.sum())


def _fovea_tallies(found: Surfaces, scan: LabelledScan) -> Iterator[Tally]:
    labels = np.nan_to_num(scan.landmarks["fovea"])
    geometry = scan.as_scan().geometry
    fovea = find_fovea(found, geometry)
    if labels.max() >= _THROUGH_THE_FOVEA:
        yield Tally("fovea", "measured", fovea.found, 1)
        if fovea.found:
            miss_mm = np.linalg.norm(fovea.position_mm - geometry.positions_mm()[0, labels.argmax()])
            yield Tally("fovea", "error_um", 1000 * float(miss_mm), 1)
    elif (scan.landmarks["fovea"] == 0).all():
        yield Tally("fovea", "invented", fovea.found, 1)


def pooled(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Tallies added within each group of `by`, as a `value` for each name and measure that has one."""
    sums = table.groupby([*by, "name", "measure"], sort=False)[["total", "over"]].sum().query("over > 0")
    return (sums["total"] / sums["over"]).rename("value").reset_index()


def over_patients(patients: pd.DataFrame, anatomy: Anatomy) -> pd.DataFrame:
    """Each measure's mean over patients, who count equally, with Student's 95 % interval; NaN for one patient."""
    summary = mean_and_interval(patients.groupby(["model", "name", "measure"], sort=False)["value"])
    low, high = np.transpose([MEASURES[measure] for measure in summary["measure"]])
    for end in ("lower_95", "upper_95"):
        summary[end] = summary[end].clip(low, high)
    order = [*anatomy.surface_names, *(layer.name for layer in anatomy.layers), *anatomy.names]
    summary = summary.sort_values("name", key=lambda names: names.map(order.index), kind="stable", ignore_index=True)
    return summary[["name", "measure", "mean", "lower_95", "upper_95", "patients", "model"]]


def mean_and_interval(values: Any) -> pd.DataFrame:
    """For grouped values, one from each patient: the mean, Student's 95 % interval and the number of patients."""
    summary = values.agg(mean="mean", sem="sem", patients="size").reset_index()
    half = summary.pop("sem") * stats.t.ppf(0.975, summary["patients"] - 1)
    return summary.assign(lower_95=summary["mean"] - half, upper_95=summary["mean"] + half)
