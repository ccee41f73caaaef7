"""The volume of each lesion class within the circles of the ETDRS grid."""

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.biomarkers.etdrs import AREAS_MM2, GridValues
from oct_pipeline.scan import Surfaces

# How many subfields each circle holds, counted from the centre.
_SUBFIELDS_WITHIN = (1, 5, 9)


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


def circle_totals(grid: GridValues, *, min_coverage: float) -> np.ndarray:
    """Each map times the area, summed over the measured part of the 1, 3 and 6 mm circles; shape (map, circle).

    Heights in microns give nanolitres, and maps of 0 and 1 give square millimetres. A total is NaN on a line scan, and
    if under `min_coverage` of any of the circle's subfields was measured.
    """
    # Lesions are local, so nothing is inferred for unmeasured parts.
    in_subfields = np.where(grid.coverage >= min_coverage, grid.mean * grid.coverage * AREAS_MM2, np.nan)
    return np.stack([in_subfields[:, :count].sum(axis=1) for count in _SUBFIELDS_WITHIN], axis=1)
