"""How uncertain a volume is because the retina between the B-scans was not seen."""

import numpy as np

from oct_pipeline.scan import MAX_GAP_MM, Geometry


def sampling_error_nl(height_um: np.ndarray, geometry: Geometry) -> float:
    """The standard error of the volume under a map (bscan, ascan) of a volume or a radial scan.

    This is Gundersen and Jensen's (1987) estimator for evenly spaced sections, which rests on how much each B-scan's
    part of the volume differs from those of its next two neighbours. It holds no error of segmentation.
    """
    if not (height_um > 0).any():
        return 0.0
    lateral_mm = geometry.lateral_um / 1000
    if geometry.pattern == "radial":
        lines = geometry.ends_mm - geometry.starts_mm
        order = np.argsort(np.arctan2(lines[:, 1], lines[:, 0]) % np.pi)
        radii_mm = np.abs(np.arange(geometry.ascans) - (geometry.ascans - 1) / 2) * lateral_mm
        parts_nl = np.nansum(height_um[order] * radii_mm, axis=1) * lateral_mm * np.pi / geometry.bscans
    else:
        order = np.argsort(geometry.offsets_mm)
        widths_mm = np.gradient(geometry.offsets_mm[order]).clip(max=MAX_GAP_MM)
        # Spokes come round to the first again, and parallel B-scans do not.
        parts_nl = np.pad(np.nansum(height_um[order], axis=1) * lateral_mm * widths_mm, (0, 2))
    same, next_one, next_but_one = (parts_nl @ np.roll(parts_nl, shift) for shift in range(3))
    return float(np.sqrt(max(3 * same - 4 * next_one + next_but_one, 0) / 12))
