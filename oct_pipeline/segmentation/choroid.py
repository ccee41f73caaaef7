"""Deciding where the choroid can be measured, and steadying it across a volume."""

import dataclasses

import numpy as np
import torch
from torch.nn import functional

from oct_pipeline.anatomy import BM, CSI
from oct_pipeline.scan import Geometry, Surfaces

MIN_CONFIDENCE = 0.5
STRETCH_MM = 1.0
NEIGHBOURHOOD_MM = 0.26
_MOST_NEIGHBOURS = 9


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
