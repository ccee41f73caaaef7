"""How our retinal thickness agrees with HEYEX's, as the parts of a Bland-Altman plot."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from oct_pipeline.scan import SUBFIELDS

_MOST_POINTS = 1500
_MEAN_STEP_UM, _DIFFERENCE_STEP_UM = 50, 10


class Agreement(NamedTuple):
    """In microns. A difference is ours less HEYEX's, in one subfield of HEYEX's own grid."""

    points: list[tuple[float, float, bool]]
    """Mean, difference, and whether the subfield is the central one."""
    scans: int
    subfields: int
    bias: float
    limits: tuple[float, float]
    """The bias less and plus 1.96 standard deviations; NaN for a single pair."""
    mean_range: tuple[float, float]
    difference_range: tuple[float, float]


def device_agreement(features: pd.DataFrame) -> Agreement | None:
    """None if no scan has both values."""
    ours, theirs = (
        features[[f"{whose}_thickness_{subfield}_mean" for subfield in SUBFIELDS]].to_numpy(float)
        for whose in ("retina_on_device_grid", "device_retina")
    )
    scans, subfields = np.nonzero(np.isfinite(ours + theirs))
    if not scans.size:
        return None
    means, differences = ((ours + theirs) / 2)[scans, subfields], (ours - theirs)[scans, subfields]
    bias, reach = differences.mean(), 1.96 * pd.Series(differences).std()
    # Of very many points, the outliers are all drawn and the others thinned out.
    by_distance = np.argsort(-np.abs(differences - bias))
    outliers, others = np.split(by_distance, [_MOST_POINTS // 3])
    shown = [*outliers, *others[:: len(others) // _MOST_POINTS + 1]]
    return Agreement(
        points=[(means[index], differences[index], subfields[index] == 0) for index in shown],
        scans=len(set(scans)),
        subfields=len(scans),
        bias=bias,
        limits=(bias - reach, bias + reach),
        mean_range=_round_range(means, _MEAN_STEP_UM),
        difference_range=_round_range(np.r_[differences, 0, bias - reach, bias + reach], _DIFFERENCE_STEP_UM),
    )


def _round_range(values: np.ndarray, step: float) -> tuple[float, float]:
    return step * (np.ceil(np.nanmin(values) / step) - 1), step * (np.floor(np.nanmax(values) / step) + 1)
