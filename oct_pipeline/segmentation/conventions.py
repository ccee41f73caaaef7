"""What the anatomy demands of a segmentation: in a macular hole, in the optic disc, and of each lesion."""

import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import RPE
from oct_pipeline.scan import Geometry, Surfaces
from oct_pipeline.segmentation.ordering import compartment

# A hole and the disc are at least this wide. Anything narrower is more likely a shadow.
_NARROWEST_UM = {"hole": 45.0, "disc": 250.0}


def apply_conventions(surfaces: Surfaces, geometry: Geometry) -> Surfaces:
    """Close every layer above the RPE in a hole, empty the disc, and keep each lesion between its surfaces."""
    anatomy = surfaces.anatomy
    rows, confidence = surfaces.stacked()
    in_hole = landmark_mask(surfaces, "hole", geometry)
    in_disc = landmark_mask(surfaces, "disc", geometry)
    above_rpe = [index for index, surface in enumerate(anatomy.surfaces) if surface.depth < RPE]
    rows[above_rpe] = rows[RPE].where(in_hole, rows[above_rpe])
    confidence[above_rpe] = confidence[RPE].where(in_hole, confidence[above_rpe])
    rows[:, in_disc] = torch.nan

    has_tissue = rows.isfinite().any(dim=0)
    lesions = {}
    for lesion in anatomy.lesions:
        mask = surfaces.lesions[lesion.name].contiguous()
        shown = mask.flatten(1).view(torch.uint8).amax(dim=1).nonzero()[:, 0]
        allowed = compartment(lesion, rows[:, shown], anatomy, height=mask.shape[1]) & has_tissue[shown, None]
        mask[shown] &= allowed
        lesions[lesion.name] = mask
    return Surfaces.from_stacked(rows, confidence, anatomy, lesions=lesions, landmarks=surfaces.landmarks)


def landmark_mask(surfaces: Surfaces, name: str, geometry: Geometry) -> Tensor:
    """The A-scans (bscan, ascan) that lie in a `hole` or in the `disc`; none if the model does not look for it."""
    if name not in surfaces.landmarks:
        return torch.zeros_like(surfaces.rows[0], dtype=torch.bool)
    reach = int(_NARROWEST_UM[name] / 2 / geometry.lateral_um)
    inside = (surfaces.landmarks[name] > 0.5).float()
    eroded = -functional.max_pool1d(-inside, 2 * reach + 1, 1, reach)
    return functional.max_pool1d(eroded, 2 * reach + 1, 1, reach) > 0
