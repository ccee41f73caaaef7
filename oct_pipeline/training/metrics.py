"""How well one B-scan's surfaces agree with its labels, and means over patients with their intervals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.anatomy import BM, ILM, LAYERS, SURFACES

_BOUNDS = {name: (index, index + 1) for index, name in enumerate(LAYERS)} | {"retina": (ILM, BM)}
# The range in which each measure can lie.
MEASURES = {
    "error_um": (0, np.inf),
    "bias_um": (-np.inf, np.inf),
    "measured": (0, 1),
    "invented": (0, 1),
    "dice": (0, 1),
}


class Tally(NamedTuple):
    """A measure as a fraction, so that B-scans pool by adding."""

    name: str
    measure: str
    total: float
    over: float


def tallies(found: np.ndarray, labels: np.ndarray, *, axial_um: float) -> Iterator[Tally]:
    """Compare rows (surface, ascan). Errors count where the model gave a row; `measured` says how often it did.

    `invented` is the share of A-scans labelled absent in which it gave one anyway. Dice is computed from the rows
    without rounding, and a layer that the model leaves unmeasured counts as missed.
    """
    for name, rows, label in zip(SURFACES, found, labels, strict=True):
        given, labelled, absent = np.isfinite(rows), np.isfinite(label), np.isinf(label)
        miss_um = (rows - label)[given & labelled].astype(float) * axial_um
        yield Tally(name, "error_um", np.abs(miss_um).sum(), miss_um.size)
        yield Tally(name, "bias_um", miss_um.sum(), miss_um.size)
        yield Tally(name, "measured", miss_um.size, labelled.sum())
        yield Tally(name, "invented", (given & absent).sum(), absent.sum())
    for name, bounds in _BOUNDS.items():
        labelled = np.isfinite(labels[list(bounds)]).all(axis=0)
        (top, bottom), (true_top, true_bottom) = found[list(bounds)][:, labelled], labels[list(bounds)][:, labelled]
        overlap = np.nansum((np.minimum(bottom, true_bottom) - np.maximum(top, true_top)).clip(0))
        yield Tally(name, "dice", 2 * overlap, np.nansum(bottom - top) + (true_bottom - true_top).clip(0).sum())


def pooled(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Tallies added within each group of `by`, as a `value` for each name and measure that has one."""
    sums = table.groupby([*by, "name", "measure"], sort=False)[["total", "over"]].sum().query("over > 0")
    return (sums["total"] / sums["over"]).rename("value").reset_index()


def over_patients(patients: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean over patients, who count equally, with Student's 95 % interval; NaN for one patient."""
    summary = patients.groupby(["name", "measure"], sort=False)["value"].agg(["mean", "sem", "size"]).reset_index()
    half = summary["sem"] * stats.t.ppf(0.975, summary["size"] - 1)
    low, high = np.transpose([MEASURES[measure] for measure in summary["measure"]])
    ends = {"lower_95": (summary["mean"] - half).clip(low, high), "upper_95": (summary["mean"] + half).clip(low, high)}
    summary = summary[["name", "measure", "mean"]].assign(**ends, patients=summary["size"])
    return summary.sort_values(
        "name", key=lambda names: names.map([*SURFACES, *_BOUNDS].index), kind="stable", ignore_index=True
    )
