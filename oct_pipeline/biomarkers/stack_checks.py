"""Quality checks of how a scan was put together: whether its B-scans are of one eye, in order, and on their scale."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.anatomy import BM, EZ, ILM
from oct_pipeline.biomarkers.segmentation_checks import MIN_RETINA_SHARE, Reasons
from oct_pipeline.scan import SPECTRALIS_ROWS, SPECTRALIS_WIDTHS, Geometry, Scan, Surfaces, has_spectralis_rows

MAX_TYPICAL_JUMP_UM = 15.0
MAX_SUDDEN_JUMP_UM = 30.0
# B-scans are in order if neighbours differ by less than this share of what distant B-scans do.
MAX_ORDERED_RATIO = 0.7
_UNRELATED_RATIO = 0.9
_MAX_UNRELATED_JUMP_UM = 12.0
_MIN_BSCANS_FOR_ORDER = 7
_MIN_SPAN_FOR_ORDER_MM = 0.7
_MIN_SHUFFLED_JUMP_UM = 2.0
# B-scans further apart, and retinas more swollen, are allowed more change.
_USUAL_GAP_MM = 0.12
_USUAL_THICKEST_UM = 400.0
# In real eyes, diseased ones included, these two rarely pass their limits together.
_THINNEST_RETINA_UM, _THINNEST_EZ_TO_BM_UM = 270, 55
_THICKEST_RETINA_UM, _THICKEST_EZ_TO_BM_UM = 340, 73
_ZOOMED_EZ_TO_BM_UM = 80


class Jumps(NamedTuple):
    """Differences between B-scans in microns, less what their spacing and any swelling allow."""

    typical_um: float = 0.0
    sudden_um: float = 0.0
    ratio_to_distant: float = np.nan
    """The typical difference of neighbours over that of B-scans a third of the scan apart; NaN in a small scan."""


def check_stack(scan: Scan, surfaces: Surfaces) -> Reasons:
    """Only plain images can have been mixed, shuffled or resized; an export with a break goes to review."""
    jumps = neighbour_jumps(surfaces, scan.geometry)
    # Disease makes neighbours differ, but distant B-scans then differ far more. Different eyes differ all alike.
    if jumps.ratio_to_distant < MAX_ORDERED_RATIO:
        typical_limit_um = np.inf
    elif jumps.ratio_to_distant > _UNRELATED_RATIO:
        typical_limit_um = _MAX_UNRELATED_JUMP_UM
    else:
        typical_limit_um = MAX_TYPICAL_JUMP_UM
    is_broken = jumps.sudden_um > MAX_SUDDEN_JUMP_UM or jumps.typical_um > typical_limit_um
    differ = f"neighbouring B-scans differ by {max(jumps.typical_um, jumps.sudden_um):.0f} um"
    if scan.geometry.scale_source != "supplied":
        return Reasons(to_review=(f"discontinuous ({differ})",) if is_broken else ())
    if is_broken:
        return Reasons(to_fail=(f"not_one_eye ({differ}, so for separate scans use --each-image)",))
    concerns = []
    if jumps.ratio_to_distant >= MAX_ORDERED_RATIO and jumps.typical_um > _MIN_SHUFFLED_JUMP_UM:
        concerns.append("doubtful_order (neighbouring B-scans are hardly more alike than distant ones)")
    if not any(text.startswith("doubtful_scale") for text in scan.warnings) and _looks_resized(scan, surfaces):
        concerns.append(f"doubtful_scale (images of {scan.grey.shape[1]} rows whose retina looks resized)")
    return Reasons(to_review=tuple(concerns))


def _looks_resized(scan: Scan, surfaces: Surfaces) -> bool:
    """Images of a size that the Spectralis does not give may be cropped, which is harmless, or resized."""
    _, height, width = scan.grey.shape
    axial_um = scan.geometry.axial_um
    if (height == SPECTRALIS_ROWS and width in SPECTRALIS_WIDTHS) or not has_spectralis_rows(axial_um):
        return False
    retina_um = float((surfaces.rows[BM] - surfaces.rows[ILM]).nanmedian()) * axial_um
    # Low quantiles pass over drusen and fluid.
    outer_um = (surfaces.rows[BM] - surfaces.rows[EZ]) * axial_um
    lowest_um, low_um = (float(outer_um.nanquantile(share)) for share in (0.1, 0.3))
    if height > SPECTRALIS_ROWS:
        return retina_um > _THICKEST_RETINA_UM and low_um > _THICKEST_EZ_TO_BM_UM
    # A crop that was then enlarged must stand out further, since a large lesion thickens both as well.
    is_zoomed = retina_um > _THICKEST_RETINA_UM and lowest_um > _ZOOMED_EZ_TO_BM_UM
    is_shrunk = height < SPECTRALIS_ROWS and retina_um < _THINNEST_RETINA_UM and low_um < _THINNEST_EZ_TO_BM_UM
    return is_zoomed or is_shrunk


def neighbour_jumps(surfaces: Surfaces, geometry: Geometry) -> Jumps:
    """The typical and the most sudden break between neighbouring B-scans; none unless the B-scans are parallel."""
    lines_um = surfaces.rows[[ILM, BM]][:, np.argsort(geometry.offsets_mm), ::4] * geometry.axial_um
    has_retina = lines_um.isfinite().all(dim=0).float().mean(dim=1) >= MIN_RETINA_SHARE
    count = int(has_retina.sum())
    if count < 2 or geometry.pattern == "radial":
        return Jumps()
    ilm, bm = lines_um[:, has_retina]
    thickness = bm - ilm
    first = torch.arange(count - 1)
    neighbours = _differences_um(thickness, bm, first, first + 1)
    # A break must also show across the next B-scan on either side, so that one bad B-scan is not one.
    from_before = _differences_um(thickness, bm, (first - 1).clamp(min=0), first + 1)
    to_after = _differences_um(thickness, bm, first, (first + 2).clamp(max=count - 1))
    breaks = np.minimum.reduce([neighbours, from_before, to_after])

    gaps_mm = np.diff(np.sort(geometry.offsets_mm)[has_retina.cpu().numpy()])
    swelling = max(float(thickness.nanquantile(0.9, dim=1).median()) / _USUAL_THICKEST_UM, 1)
    breaks = np.pad(breaks / np.sqrt(np.maximum(gaps_mm / _USUAL_GAP_MM, 1)) / swelling, 1)
    # A lesion changes several B-scans in a row; another eye changes all of them, or one alone.
    sudden = breaks[1:-1] - np.maximum(breaks[:-2], breaks[2:])

    ratio = np.nan
    if count >= _MIN_BSCANS_FOR_ORDER and gaps_mm.sum() >= _MIN_SPAN_FOR_ORDER_MM:
        lag = max(count // 3, 3)
        distant = _differences_um(thickness, bm, torch.arange(count - lag), torch.arange(lag, count))
        ratio = float(np.median(neighbours) / max(np.median(distant), 1e-6))
    return Jumps(float(np.median(breaks[1:-1])), float(sudden.max()), ratio)


def _differences_um(thickness: Tensor, bm: Tensor, first: Tensor, second: Tensor) -> np.ndarray:
    """For pairs of B-scans, the median change in thickness plus that in BM's shape, less any shift and tilt."""
    shift = bm[first] - bm[second]
    columns = torch.arange(shift.shape[1]).to(shift).where(shift.isfinite(), torch.nan)
    x = columns - columns.nanmean(dim=1, keepdim=True)
    y = shift - shift.nanmean(dim=1, keepdim=True)
    tilt = (x * y).nansum(dim=1) / (x * x).nansum(dim=1)
    changes = torch.stack([thickness[first] - thickness[second], y - x * tilt[:, None]])
    return changes.abs().nanmedian(dim=2).values.sum(dim=0).nan_to_num(0).cpu().numpy()
