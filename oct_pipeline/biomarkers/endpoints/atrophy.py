"""Loss of the ellipsoid zone, hypertransmission, and atrophy as the CAM group defines it (Sadda et al. 2018).

Each is a boolean map (bscan, ascan). Brightness is on the scale of `OuterGreys`. The width of 250 um is the CAM
group's; the other thresholds are our choice.
"""

import numpy as np

from oct_pipeline.biomarkers.endpoints.outer_greys import OuterGreys, bright_rpe, known_percentile
from oct_pipeline.biomarkers.endpoints.patches import by_majority, patches_holding, running_mean, wide_patches
from oct_pipeline.scan import Geometry

MIN_ATROPHY_UM = 250.0
# The ellipsoid zone is lost if it lies this close to the RPE, or has under this share of the RPE's contrast.
MIN_EZ_TO_RPE_UM = 15.0
MIN_EZ_CONTRAST = 0.1
# On a lesion of this thickness it is lost too if the picture goes on brightening under it, so that it is no band.
LESION_UM, MERGING_RISE = 60.0, 0.05
_LONGEST_OUTER_SEGMENTS_UM = 40.0
# A patch of such loss must be as wide as atrophy, unless the two lines all but meet over this lesser width.
COLLAPSED_UM, MIN_COLLAPSE_WIDTH_UM = 6.0, 100.0
# Where the RPE has less contrast, the A-scan is in a shadow and its brightness tells nothing.
_MIN_RPE_CONTRAST = 0.4
_EZ_WINDOW_UM = 80.0
# How much more light than expected must pass BM. Less will do where lost photoreceptors bear it out.
TRANSMISSION, TRANSMISSION_UNDER_EZ_LOSS = 0.25, 0.05
_CHOROID_WINDOW_UM = 200.0
# The RPE is lost if it has under this share of its normal thickness, or is this much dimmer than an intact one.
MIN_RPE_SHARE, RPE_DIMMING = 0.7, 0.03


def ez_loss(ez_to_rpe_um: np.ndarray, rpedc_um: np.ndarray, greys: OuterGreys, geometry: Geometry) -> np.ndarray:
    """Where the outer segments have collapsed, or the line of the ellipsoid zone follows no bright band of its own."""
    ez_contrast, rpe_contrast, contrast_under_ez = (
        running_mean(band - greys.inner_segments, geometry, window_um=_EZ_WINDOW_UM)
        for band in (greys.ez, greys.rpe, greys.under_ez)
    )
    has_faded = (rpe_contrast > _MIN_RPE_CONTRAST) & (ez_contrast < MIN_EZ_CONTRAST * rpe_contrast)
    lies_on_lesion = (rpedc_um > LESION_UM) & (ez_to_rpe_um < _LONGEST_OUTER_SEGMENTS_UM)
    has_merged = lies_on_lesion & (contrast_under_ez > ez_contrast + MERGING_RISE)
    is_lost = by_majority((ez_to_rpe_um < MIN_EZ_TO_RPE_UM) | has_faded | has_merged, geometry, window_um=_EZ_WINDOW_UM)
    has_collapsed = wide_patches(ez_to_rpe_um < COLLAPSED_UM, geometry, width_um=MIN_COLLAPSE_WIDTH_UM)
    return patches_holding(is_lost, has_collapsed | wide_patches(is_lost, geometry, width_um=MIN_ATROPHY_UM), geometry)


def excess_transmission(greys: OuterGreys) -> np.ndarray:
    """How much brighter than expected the choroid is.

    The expectation is midway between the scan's darker choroid and the retina above. The first allows for the eye's
    pigment, and the second for shadows and for atrophy that fills the scan.
    """
    return greys.under_bm - (known_percentile(greys.under_bm, 25) + greys.retina) / 2


def hypertransmission(excess: np.ndarray, has_lost_ez: np.ndarray, geometry: Geometry) -> np.ndarray:
    is_bright = excess > np.where(has_lost_ez, TRANSMISSION_UNDER_EZ_LOSS, TRANSMISSION)
    is_bright = by_majority(is_bright, geometry, window_um=_CHOROID_WINDOW_UM)
    return wide_patches(is_bright, geometry, width_um=MIN_ATROPHY_UM)


def rpe_loss(rpedc_um: np.ndarray, greys: OuterGreys, geometry: Geometry, *, normal_um: float) -> np.ndarray:
    """Where the RPE is thinned or dimmed."""
    is_lost = (rpedc_um < MIN_RPE_SHARE * normal_um) | (greys.rpe < bright_rpe(greys.rpe) - RPE_DIMMING)
    return by_majority(is_lost, geometry, window_um=_CHOROID_WINDOW_UM)


def atrophy(has_lost_ez: np.ndarray, has_lost_rpe: np.ndarray, transmits: np.ndarray, geometry: Geometry) -> np.ndarray:
    return wide_patches(has_lost_ez & has_lost_rpe & transmits, geometry, width_um=MIN_ATROPHY_UM)
