"""Drusen and pigment epithelial detachments: the RPE lifted above its normal course."""

import numpy as np

from oct_pipeline.biomarkers.endpoints.patches import patches_holding
from oct_pipeline.scan import Geometry

# A patch is where the RPE is lifted by the first height, if it reaches the second. Both are our choice.
EDGE_UM, PEAK_UM = 8.0, 19.0
# The thicknesses that a flat RPE can have, and the one that is assumed if a scan shows too little of it.
FLAT_RPE_UM, TYPICAL_RPE_UM = (12.0, 55.0), 40.0
_MIN_FLAT_SHARE = 0.03
_THINNEST_PERCENTILE = 15
_ROUNDS = 3


def normal_rpe_um(rpedc_um: np.ndarray, has_ez: np.ndarray) -> float:
    """How thick the RPE-drusen complex is where this eye's RPE lies flat.

    The eye's median would be lifted by a large detachment, and its minimum lowered by atrophy. So this starts among
    the thinnest A-scans that have a believable thickness and an ellipsoid zone, and moves to the median of their like.
    """
    thinnest, thickest = FLAT_RPE_UM
    flat_um = rpedc_um[has_ez & (rpedc_um >= thinnest) & (rpedc_um <= thickest)]
    if flat_um.size <= _MIN_FLAT_SHARE * np.isfinite(rpedc_um).sum():
        return TYPICAL_RPE_UM
    normal_um = np.percentile(flat_um, _THINNEST_PERCENTILE, method="nearest")
    for _ in range(_ROUNDS):
        normal_um = np.median(flat_um[np.abs(flat_um - normal_um) <= EDGE_UM])
    return float(normal_um)


def drusen_ped_height_um(rpedc_um: np.ndarray, geometry: Geometry, *, normal_um: float) -> np.ndarray:
    """The whole lift within the patches and 0 outside them, shape (bscan, ascan); NaN where `rpedc_um` is."""
    lift_um = rpedc_um - normal_um
    in_patch = patches_holding(lift_um >= EDGE_UM, lift_um >= PEAK_UM, geometry)
    return np.where(in_patch | np.isnan(lift_um), lift_um, 0)
