"""Whether a scan's features can be trusted."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.biomarkers.segmentation_checks import MIN_RETINA_SHARE, ascan_confidence, check_segmentation
from oct_pipeline.scan import Geometry, Scan, Surfaces

Verdict = Literal["pass", "review", "fail"]

MIN_QUALITY_DB = 15
MAX_TYPICAL_JUMP_UM, MAX_SUDDEN_JUMP_UM = 15.0, 30.0


@dataclass(frozen=True)
class Quality:
    verdict: Verdict
    reasons: tuple[str, ...]
    confidence: float
    """Mean over the A-scans with a retina of the least confident of ILM, RPE and BM; NaN for the device's lines."""


def judge(scan: Scan, surfaces: Surfaces, *, center_mm: np.ndarray, doubts: tuple[str, ...]) -> Quality:
    """Weigh the segmentation and the signal. `doubts` are reasons for review that were found elsewhere."""
    confidence = float(ascan_confidence(surfaces).nanmean())
    to_fail, to_review = check_segmentation(scan, surfaces, center_mm)
    if 0 < scan.device_quality_db < MIN_QUALITY_DB:
        to_review += (f"low_signal ({scan.device_quality_db:.0f} dB)",)
    typical_um, sudden_um = neighbour_jumps_um(surfaces, scan.geometry)
    if typical_um > MAX_TYPICAL_JUMP_UM or sudden_um > MAX_SUDDEN_JUMP_UM:
        jump = f"(neighbouring B-scans differ by {max(typical_um, sudden_um):.0f} um)"
        # Only a stack can have been put together from several eyes.
        if scan.geometry.scale_source == "supplied":
            to_fail += (f"not_one_eye {jump}",)
        else:
            to_review += (f"discontinuous {jump}",)
    if to_fail:
        return Quality("fail", to_fail + scan.warnings, confidence)
    reasons = (*to_review, *doubts, *scan.warnings)
    return Quality("review" if reasons else "pass", reasons, confidence)


def neighbour_jumps_um(surfaces: Surfaces, geometry: Geometry) -> tuple[float, float]:
    """The typical and the most sudden break between neighbouring B-scans, in microns; 0 unless they are parallel.

    Two B-scans differ by the median change in retinal thickness plus that in BM's shape, once the shift and tilt of
    eye movement are taken out. A break must also show across the next B-scan on either side, so one bad B-scan is
    not one. B-scans over 0.12 mm apart are allowed more change.
    """
    rows = surfaces.rows[[ILM, BM]][:, np.argsort(geometry.offsets_mm), ::4] * geometry.axial_um
    seen = (rows[1] - rows[0]).isfinite().float().mean(dim=1) >= MIN_RETINA_SHARE
    if seen.sum() < 2 or geometry.pattern == "radial":
        return 0.0, 0.0
    ilm, bm = rows[:, seen]
    thickness = bm - ilm

    def difference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        shift = bm[a] - bm[b]
        columns = torch.arange(shift.shape[1]).to(shift).where(shift.isfinite(), torch.nan)
        x, y = columns - columns.nanmean(dim=1, keepdim=True), shift - shift.nanmean(dim=1, keepdim=True)
        bend = y - x * ((x * y).nansum(dim=1) / (x * x).nansum(dim=1))[:, None]
        return torch.stack([thickness[a] - thickness[b], bend]).abs().nanmedian(dim=2).values.sum(dim=0)

    i = torch.arange(len(bm) - 1)
    pairs = ((i, i + 1), ((i - 1).clamp(min=0), i + 1), (i, (i + 2).clamp(max=len(i))))
    breaks = torch.stack([difference(*pair) for pair in pairs]).amin(dim=0).nan_to_num(0).cpu().numpy()
    gaps_mm = np.diff(np.sort(geometry.offsets_mm)[seen.cpu().numpy()])
    breaks = np.pad(breaks / np.sqrt(np.maximum(gaps_mm / 0.12, 1)), 1)
    # A lesion changes several B-scans in a row; another eye changes all of them, or one alone.
    sudden = breaks[1:-1] - np.maximum(breaks[:-2], breaks[2:])
    return float(np.median(breaks[1:-1])), float(sudden.max())
