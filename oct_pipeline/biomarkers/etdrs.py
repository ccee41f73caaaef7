"""The ETDRS grid: circles of 1, 3 and 6 mm, the rings cut into quadrants along the diagonals."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.biomarkers.sampling import sample
from oct_pipeline.scan import SUBFIELDS, Eye, Geometry

RADII_MM = (0.5, 1.5, 3.0)
AREAS_MM2 = np.pi * np.array([0.25, *[0.5] * 4, *[6.75 / 4] * 4])
_RINGS, _SPOKES = 48, 96


@dataclass(frozen=True, eq=False)
class GridValues:
    """Shape (map, subfield). `coverage` is the share of the area in which the map is known."""

    mean: np.ndarray
    sd: np.ndarray
    coverage: np.ndarray


def side_directions(eye: Eye) -> dict[str, np.ndarray]:
    """Unit vectors on the localizer. Nasal is to the right in a right eye; an unknown eye is laid out as one."""
    nasal = np.array([-1.0 if eye == "OS" else 1.0, 0])
    superior = np.array([0, -1.0])
    return {"nasal": nasal, "superior": superior, "temporal": -nasal, "inferior": -superior}


def grid_values(maps: Tensor, geometry: Geometry, *, center_mm: np.ndarray, eye: Eye) -> GridValues:
    """Area-weighted statistics of maps (map, bscan, ascan) in the nine subfields. A line scan covers no area."""
    if geometry.bscans == 1:
        nothing = np.full((len(maps), len(SUBFIELDS)), np.nan)
        return GridValues(nothing, nothing, np.zeros_like(nothing))
    sides = side_directions(eye)
    columns = []
    for subfield in SUBFIELDS:
        ring, _, side = subfield.partition("_")
        radii = {"central": (0, RADII_MM[0]), "inner": RADII_MM[:2], "outer": RADII_MM[1:]}[ring]
        middle, span = (np.arctan2(*sides[side][::-1]), np.pi / 2) if side else (0, 2 * np.pi)
        radius = radii[0] + (radii[1] - radii[0]) * (np.arange(_RINGS) + 0.5) / _RINGS
        angle = middle + span * ((np.arange(_SPOKES) + 0.5) / _SPOKES - 0.5)
        points = center_mm + radius[:, None, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
        values = sample(maps, geometry, points).flatten(1).double()
        area = values.isfinite() * values.new_tensor(np.repeat(radius / radius.sum() / _SPOKES, _SPOKES))
        coverage = area.sum(dim=1)
        mean = (values * area).nansum(dim=1) / coverage
        variance = ((values - mean[:, None]) ** 2 * area).nansum(dim=1) / coverage
        columns.append(torch.stack([mean, variance.sqrt(), coverage]))
    means, sds, coverages = torch.stack(columns, dim=2).cpu().numpy()
    return GridValues(means, sds, coverages.round(6))
