"""The ETDRS grid: circles of 1, 3 and 6 mm, the rings cut into quadrants along the diagonals."""

from dataclasses import dataclass
from functools import cache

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
    offsets_mm, areas = _cells(eye)
    values = sample(maps, geometry, center_mm + offsets_mm).permute(1, 2, 0).double()
    weights = values.new_tensor(areas)[:, None]
    coverage = weights @ (~values.isnan()).double()
    mean = weights @ values.nan_to_num(0) / coverage
    variance = weights @ (values - mean).square_().nan_to_num_(0) / coverage
    means, sds, coverages = torch.cat([mean, variance.sqrt(), coverage], dim=1).permute(1, 2, 0).cpu().numpy()
    return GridValues(means, sds, coverages.round(4))


@cache
def _cells(eye: Eye) -> tuple[np.ndarray, np.ndarray]:
    """Each subfield cut along rings and spokes: centres (subfield, cell, 2) and shares of its area (subfield, cell)."""
    sides = side_directions(eye)
    centers, areas = [], []
    for subfield in SUBFIELDS:
        ring, _, side = subfield.partition("_")
        inner, outer = {"central": (0, RADII_MM[0]), "inner": RADII_MM[:2], "outer": RADII_MM[1:]}[ring]
        middle, span = (np.arctan2(*sides[side][::-1]), np.pi / 2) if side else (0, 2 * np.pi)
        radius = inner + (outer - inner) * (np.arange(_RINGS) + 0.5) / _RINGS
        angle = middle + span * ((np.arange(_SPOKES) + 0.5) / _SPOKES - 0.5)
        centers.append((radius[:, None, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)).reshape(-1, 2))
        areas.append(np.repeat(radius / radius.sum() / _SPOKES, _SPOKES))
    return np.array(centers), np.array(areas)
