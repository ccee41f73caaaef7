"""A scan as the even, rectangular grid of voxels that other programs expect."""

import numpy as np

from oct_pipeline.scan import Geometry

# Exports round their coordinates to a micron.
_TOLERANCE_MM = 0.005


def grid_step_mm(geometry: Geometry) -> np.ndarray:
    """From one B-scan to the next, at right angles to them. A line scan is as thick as an A-scan is wide."""
    if geometry.bscans == 1:
        return geometry.across * geometry.lateral_um / 1000
    return geometry.across * np.diff(geometry.offsets_mm).mean()


def fits_a_grid(geometry: Geometry) -> bool:
    """Whether the B-scans are parallel, evenly spaced and not staggered."""
    even = geometry.starts_mm[0] + np.outer(np.arange(geometry.bscans), grid_step_mm(geometry))
    return geometry.pattern != "radial" and np.abs(geometry.starts_mm - even).max() <= _TOLERANCE_MM
