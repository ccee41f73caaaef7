"""Thickness at single points: under the fovea, and at set distances from it."""

import numpy as np
from torch import Tensor

from oct_pipeline.biomarkers.etdrs import side_directions
from oct_pipeline.biomarkers.sampling import sample
from oct_pipeline.columns import DISTANCES_MM
from oct_pipeline.scan import Eye, Geometry

_MAX_TILT_DEGREES = 20
_MAX_MISS_MM = 0.25


def point_values(values: Tensor, geometry: Geometry, *, center_mm: np.ndarray, eye: Eye) -> dict[str, float]:
    """A map (bscan, ascan) at `subfoveal` and at `{side}_{distance}`; NaN where a point was not scanned.

    A line scan within 20 degrees of an axis gives that axis's points, at their distances along the line.
    """
    sides = side_directions(eye)
    if geometry.bscans == 1:
        if abs((center_mm - geometry.center_mm) @ geometry.across) > _MAX_MISS_MM:
            center_mm = np.full(2, np.nan)
        for side, direction in sides.items():
            cosine = direction @ geometry.along
            aligned = abs(cosine) >= np.cos(np.radians(_MAX_TILT_DEGREES))
            sides[side] = geometry.along * (np.sign(cosine) if aligned else np.nan)
    points = {"subfoveal": center_mm} | {
        f"{side}_{name}": center_mm + distance * direction
        for name, distance in DISTANCES_MM.items()
        for side, direction in sides.items()
    }
    on_scan = {name: point for name, point in points.items() if np.isfinite(point).all()}
    found = sample(values[None], geometry, np.array(list(on_scan.values())))[0].tolist() if on_scan else []
    return dict.fromkeys(points, np.nan) | dict(zip(on_scan, found, strict=True))
