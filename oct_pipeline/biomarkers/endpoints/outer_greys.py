"""How bright the bands of the outer retina and the choroid are, on a scale that no gain or grey curve moves much."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.anatomy import BM, EZ, ILM, RPE
from oct_pipeline.biomarkers.endpoints.pixels import Pixels

# For each band: its surface, the microns under that at which it begins and ends, and how many samples it gets.
_BANDS = {
    "onl": (EZ, -45, -25, 2),
    "inner_segments": (EZ, -10, -2, 2),
    "ez": (EZ, 2, 8, 2),
    "under_ez": (EZ, 12, 20, 2),
    "rpe": (RPE, 2, 18, 4),
    "under_bm": (BM, 10, 200, 12),
}
_RETINA_SAMPLES = 8
_MIN_CONTRAST_GREYS = 15.0


class OuterGreys(NamedTuple):
    """Maps (bscan, ascan). 0 is the B-scan's median retina, and 1 is the scan's contrast of the RPE over the ONL."""

    retina: np.ndarray
    """From the ILM to the ellipsoid zone."""
    onl: np.ndarray
    inner_segments: np.ndarray
    ez: np.ndarray
    under_ez: np.ndarray
    rpe: np.ndarray
    under_bm: np.ndarray


def outer_greys(pixels: Pixels, rows: Tensor, *, axial_um: float) -> OuterGreys:
    """The bands under the seven surfaces `rows`. All is NaN in a scan that has no contrast."""
    greys = {"retina": pixels.mean_between(rows[ILM], rows[EZ], samples=_RETINA_SAMPLES)}
    for name, (surface, top_um, bottom_um, samples) in _BANDS.items():
        top, bottom = rows[surface] + top_um / axial_um, rows[surface] + bottom_um / axial_um
        greys[name] = pixels.mean_between(top, bottom, samples=samples)
    # The device gives each B-scan a gain of its own, which adds the same to all of its greys.
    levels = greys["retina"].nanmedian(dim=1, keepdim=True).values
    bands = OuterGreys(*(torch.stack(list(greys.values())) - levels).cpu().numpy())
    contrast = bright_rpe(bands.rpe) - known_percentile(bands.onl, 50)
    return OuterGreys(*np.divide(bands, contrast if contrast >= _MIN_CONTRAST_GREYS else np.nan))


def bright_rpe(rpe: np.ndarray) -> float:
    """The brightness of an intact RPE, which holds even if most of the scan has lost it."""
    return known_percentile(rpe, 75)


def known_percentile(values: np.ndarray, percent: float) -> float:
    """NaN, without a warning, if no value is known."""
    known = values[np.isfinite(values)]
    return float(np.percentile(known, percent)) if known.size else np.nan
