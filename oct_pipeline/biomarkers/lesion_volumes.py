"""The volume of each lesion class within the circles of the ETDRS grid."""

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.biomarkers.etdrs import AREAS_MM2, grid_values
from oct_pipeline.scan import Geometry, Surfaces

# Each circle, and how many subfields it holds, counted from the centre.
_SUBFIELDS_WITHIN = {"1mm": 1, "3mm": 5, "6mm": 9}


def lesion_heights_um(surfaces: Surfaces, *, axial_um: float) -> dict[str, Tensor]:
    """For each lesion class, the depth that it fills in every A-scan, shape (bscan, ascan).

    It is NaN where the retina could not be measured, unless a lesion is marked there.
    """
    has_retina = surfaces.rows[[ILM, BM]].isfinite().all(dim=0)
    heights_um = {}
    for name, mask in surfaces.lesions.items():
        # A B-scan at a time, since summing a whole mask would first copy it as wider numbers.
        pixels = torch.stack([bscan.sum(dim=0, dtype=torch.int16) for bscan in mask])
        heights_um[name] = (pixels * axial_um).where(has_retina | (pixels > 0), torch.nan)
    return heights_um


def lesion_volumes(
    surfaces: Surfaces, geometry: Geometry, *, center_mm: np.ndarray, min_coverage: float
) -> dict[str, float]:
    """`{lesion}_nl_{1mm|3mm|6mm}` for each lesion class that was sought.

    A volume is the lesion's height, interpolated between the B-scans and summed over the measured part of the circle.
    Zero means that none was found. It is NaN on a line scan, and if under `min_coverage` of any of the circle's
    subfields was measured.
    """
    heights_um = lesion_heights_um(surfaces, axial_um=geometry.axial_um)
    if not heights_um:
        return {}
    # A whole circle is the same in either eye.
    grid = grid_values(torch.stack(list(heights_um.values())), geometry, center_mm=center_mm, eye="unknown")
    # A micron over a square millimetre is a nanolitre. Lesions are local, so nothing is inferred for unmeasured parts.
    subfields_nl = np.where(grid.coverage >= min_coverage, grid.mean * grid.coverage * AREAS_MM2, np.nan)
    return {
        f"{name}_nl_{circle}": float(volumes_nl[:count].sum())
        for name, volumes_nl in zip(heights_um, subfields_nl, strict=True)
        for circle, count in _SUBFIELDS_WITHIN.items()
    }
