"""The choroid's vessels, by Niblack's threshold."""

from functools import partial

import numpy as np
import torch
from skimage.filters import threshold_niblack
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import BM, CSI
from oct_pipeline.biomarkers.endpoints.pixels import Pixels
from oct_pipeline.biomarkers.maps import Projected, cached
from oct_pipeline.intensity import to_linear
from oct_pipeline.scan import Geometry

# The choroid is first put on cells of one size, so that speckle weighs the same whatever the export's pixels.
CELL_DEPTH_UM, CELL_WIDTH_UM = 12.0, 36.0
# The window, in cells: 156 um deep and 612 um wide.
WINDOW = (13, 17)
# A cell is lumen if it is darker than its window's mean plus this many of its standard deviations.
NIBLACK_K = 0.2
# Niblack's threshold is taken on logarithmic greys. Here they are black at this share of the B-scan's mean choroid,
# so that they do not depend on its gain.
_BLACK_SHARE = 0.1
_DEEPEST_UM = 1200.0
_BSCANS_AT_ONCE = 8


def lumen_thickness_um(pixels: Pixels, rows: Tensor, geometry: Geometry, *, cache: Projected) -> Tensor:
    """How much of each A-scan's choroid is lumen, shape (bscan, ascan); NaN where the choroid is not measurable."""
    parts = []
    for first in range(0, geometry.bscans, _BSCANS_AT_ONCE):
        few = slice(first, first + _BSCANS_AT_ONCE)
        bm, csi = rows[BM, few], rows[CSI, few]
        compute = partial(_lumen_um, Pixels(pixels.grey[few], pixels.valid[few]), bm, csi, geometry)
        parts.append(cached(cache, ("lumen", first), (bm, csi), compute))
    return torch.cat(parts)


def _lumen_um(pixels: Pixels, bm: Tensor, csi: Tensor, geometry: Geometry) -> Tensor:
    thickness_um = (csi - bm) * geometry.axial_um
    if not (thickness_um > 0).any():
        return torch.full_like(bm, torch.nan)
    deepest_um = min(float(thickness_um.nan_to_num(0).max()), _DEEPEST_UM)
    depths_um = (torch.arange(int(deepest_um / CELL_DEPTH_UM) + WINDOW[0] // 2 + 1).to(bm) + 0.5) * CELL_DEPTH_UM
    depths_um = depths_um[:, None]
    # Under its lower border the choroid is mirrored, so that a window holds neither sclera nor RPE.
    span_um = thickness_um[:, None]
    mirrored_um = span_um - (depths_um % (2 * span_um) - span_um).abs()
    linear = to_linear(pixels.at(bm[:, None] + mirrored_um / geometry.axial_um))
    is_known = ~linear.isnan()
    counted = (is_known & (depths_um - CELL_DEPTH_UM / 2 < span_um)).float()

    columns = max(round(geometry.ascans * geometry.lateral_um / CELL_WIDTH_UM), 1)
    cells = _resized(linear.nan_to_num(0), columns) / _resized(is_known.float(), columns)
    # What was not measured takes the mean at its depth, and so hardly moves the threshold beside it.
    cells = cells.where(~cells.isnan(), cells.nanmean(dim=2, keepdim=True)).nan_to_num(0)
    means = (linear.nan_to_num(0) * counted).sum(dim=(1, 2)) / counted.sum(dim=(1, 2))
    greys = (cells / (_BLACK_SHARE * means[:, None, None])).log1p().cpu().numpy()
    is_lumen = np.stack([bscan < threshold_niblack(bscan, WINDOW, k=-NIBLACK_K) for bscan in greys])
    lumen = _resized(torch.from_numpy(is_lumen).to(bm), geometry.ascans)
    return thickness_um * (lumen * counted).sum(dim=1) / counted.sum(dim=1)


def _resized(values: Tensor, columns: int) -> Tensor:
    return functional.adaptive_avg_pool1d(values, columns)
