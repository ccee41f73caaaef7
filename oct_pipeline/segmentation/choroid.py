"""Deciding where the choroid can be measured, and steadying it across a volume."""

import dataclasses

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import BM, CSI, ILM, RPE
from oct_pipeline.scan import Geometry, Surfaces

MIN_CONFIDENCE = 0.5
STRETCH_MM = 1.0
NEIGHBOURHOOD_MM = 0.26
_MOST_NEIGHBOURS = 9
# The choroid is in shadow where, over this width, its inner part has under this share of the retina's brightness.
SHADOW_MM, SHADOW_SHARE = 0.3, 0.55


def steady_choroid(surfaces: Surfaces, geometry: Geometry) -> Surfaces:
    """Give each A-scan the median choroidal thickness of the B-scans within 0.26 mm.

    The CSI is unmeasurable where fewer than half of those B-scans show it with confidence. A B-scan shows it only
    where it does so along most of a millimetre, since a short piece is usually the floor of one vessel.
    """
    rows, confidence = surfaces.rows.clone(), surfaces.confidence
    sure = (confidence[CSI] >= MIN_CONFIDENCE) & rows[CSI].isfinite()
    reach = int(STRETCH_MM / 2 * 1000 / geometry.lateral_um)
    share = functional.avg_pool1d(sure.float(), 2 * reach + 1, 1, reach, count_include_pad=False)
    thickness = (rows[CSI] - rows[BM]).where(sure & (share > 0.5), torch.nan)
    distance = np.abs(geometry.offsets_mm[:, None] - geometry.offsets_mm)
    if geometry.pattern == "radial":
        distance = 2 * NEIGHBOURHOOD_MM * (1 - np.eye(geometry.bscans))
    nearest = np.argsort(distance, axis=1, kind="stable")[:, :_MOST_NEIGHBOURS]
    close = torch.from_numpy(np.take_along_axis(distance, nearest, 1) <= NEIGHBOURHOOD_MM).to(rows.device)[..., None]
    around = thickness[torch.from_numpy(nearest)].where(close, torch.nan)
    seen = 2 * around.isfinite().sum(dim=1) >= close.sum(dim=1)
    rows[CSI] = rows[BM] + around.nanquantile(0.5, dim=1).where(seen, torch.nan)
    return dataclasses.replace(surfaces, rows=rows)


def without_shadowed_choroid(surfaces: Surfaces, grey: Tensor, geometry: Geometry) -> Surfaces:
    """Make the CSI unmeasurable where too little light reaches the choroid, as under a tall detachment or blood.

    A network carries its line on through a shadow, and is sure of it. `grey` is (bscan, row, ascan).
    """
    rows = surfaces.rows.clone()
    rows[CSI, choroid_light(surfaces, grey, geometry) < SHADOW_SHARE] = torch.nan
    return dataclasses.replace(surfaces, rows=rows)


def choroid_light(surfaces: Surfaces, grey: Tensor, geometry: Geometry) -> Tensor:
    """The brightest of the inner choroid (bscan, ascan), where 0 is its B-scan's vitreous and 1 its typical retina."""
    ilm, rpe, bm = (surfaces.rows[surface][:, None] for surface in (ILM, RPE, BM))
    steps = torch.linspace(0, 1, 6, device=grey.device)[:, None]

    def greys_at(rows: Tensor) -> Tensor:
        inside = (rows >= 0) & (rows <= grey.shape[1] - 1)
        return grey.gather(1, rows.where(inside, 0).round().long()).float().where(inside, torch.nan)

    def typical(rows: Tensor) -> Tensor:
        return greys_at(rows).nanmean(dim=1).nanmedian(dim=1, keepdim=True).values

    vitreous = typical(ilm - (30 + 60 * steps) / geometry.axial_um).nan_to_num(0)
    retina = typical(ilm + (0.1 + 0.4 * steps) * (rpe - ilm))
    choroid = greys_at(bm + (10 + 60 * steps) / geometry.axial_um)
    reach = int(SHADOW_MM / 2 * 1000 / geometry.lateral_um)
    total, known = (
        functional.avg_pool1d(part, 2 * reach + 1, 1, reach)
        for part in (choroid.nan_to_num(0), choroid.isfinite().float())
    )
    brightest = (total / known.clamp(min=1e-3)).amax(dim=1)
    return (brightest - vitreous) / (retina - vitreous).clamp(min=1)
