"""An even lattice over a scan, on which the fovea is sought whatever the scan's pattern."""

import numpy as np
from scipy import ndimage

from oct_pipeline.scan import Geometry

STEP_MM = 0.05


def lattice(geometry: Geometry) -> np.ndarray:
    """Evenly spaced points over the scan, shape (across, along, 2)."""
    length_mm = geometry.ascans * geometry.lateral_um / 1000
    extents_mm = length_mm if geometry.pattern == "radial" else np.ptp(geometry.offsets_mm), length_mm
    across, along = (np.arange(-(half := int(extent / 2 / STEP_MM)), half + 1) * STEP_MM for extent in extents_mm)
    return geometry.center_mm + across[:, None, None] * geometry.across + along[:, None] * geometry.along


def blur(values: np.ndarray, sd_mm: float) -> np.ndarray:
    """A Gaussian mean of the known values on the lattice; NaN stays NaN."""
    known = np.isfinite(values)
    total, weight = (ndimage.gaussian_filter(part, sd_mm / STEP_MM) for part in (np.nan_to_num(values), 1.0 * known))
    return np.where(known, total / np.maximum(weight, 1e-9), np.nan)
