"""Whether a scan's features can be trusted."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from oct_pipeline.anatomy import BM, EZ, ILM, OPL, RPE
from oct_pipeline.scan import Geometry, Scan, Surfaces

Verdict = Literal["pass", "review", "fail"]

MIN_RETINA_SHARE = 0.4
FAIL_CONFIDENCE = 0.5
# An A-scan is doubtful under this confidence, and a scan needs review when this share of them is.
DOUBTFUL_CONFIDENCE, REVIEW_DOUBTFUL_SHARE = 0.5, 0.05
# Most features come from within this distance of the centre, so a small part of a volume can spoil them there.
CORE_MM, REVIEW_CORE_SHARE, REVIEW_LAYER_SHARE = 1.5, 0.1, 0.25
MIN_QUALITY_DB = 15
MAX_TYPICAL_JUMP_UM, MAX_SUDDEN_JUMP_UM = 15.0, 30.0
MIN_RETINA_UM, MAX_RETINA_UM = 150, 700


@dataclass(frozen=True)
class Quality:
    verdict: Verdict
    reasons: tuple[str, ...]
    confidence: float
    """Mean over the A-scans with a retina of the least confident of ILM, RPE and BM; NaN for the device's lines."""


def ascan_confidence(surfaces: Surfaces) -> torch.Tensor:
    """The least confident of ILM, RPE and BM, shape (bscan, ascan); NaN where there is no retina."""
    has_retina = surfaces.rows[[ILM, BM]].isfinite().all(dim=0)
    return surfaces.confidence[[ILM, BM]].amin(dim=0).fmin(surfaces.confidence[RPE]).where(has_retina, torch.nan)


def judge(scan: Scan, surfaces: Surfaces, *, center_mm: np.ndarray, doubts: tuple[str, ...]) -> Quality:
    """Weigh the segmentation and the signal. `doubts` are reasons for review that were found elsewhere."""
    retina_share = float(surfaces.rows[[ILM, BM]].isfinite().all(dim=0).float().mean())
    per_ascan = ascan_confidence(surfaces)
    confidence = float(per_ascan.nanmean())
    doubtful = float((per_ascan < DOUBTFUL_CONFIDENCE).float().mean())
    typical_um, sudden_um = neighbour_jumps_um(surfaces, scan.geometry)
    broken = typical_um > MAX_TYPICAL_JUMP_UM or sudden_um > MAX_SUDDEN_JUMP_UM
    jump = f"(neighbouring B-scans differ by {max(typical_um, sudden_um):.0f} um)"
    # Only a stack can have been put together from several eyes.
    is_stack = scan.geometry.scale_source == "supplied"

    failures = {
        f"no_retina (ILM and BM found in {retina_share:.0%} of the A-scans)": retina_share < MIN_RETINA_SHARE,
        f"segmentation_failed (confidence {confidence:.2f})": confidence < FAIL_CONFIDENCE,
        f"not_one_eye {jump}": is_stack and broken,
    }
    if failed := tuple(reason for reason, holds in failures.items() if holds):
        return Quality("fail", failed + scan.warnings, confidence)
    median_um = float((surfaces.rows[BM] - surfaces.rows[ILM]).nanmedian()) * scan.geometry.axial_um
    core = torch.from_numpy(np.linalg.norm(scan.geometry.positions_mm() - center_mm, axis=2) <= CORE_MM).to(
        per_ascan.device
    )
    in_core = float((per_ascan[core] < DOUBTFUL_CONFIDENCE).float().mean())
    inner = float((surfaces.confidence[[OPL, EZ]][:, core] < DOUBTFUL_CONFIDENCE).any(dim=0).float().mean())
    concerns = {
        f"unusual_thickness (median {median_um:.0f} um)": not MIN_RETINA_UM < median_um < MAX_RETINA_UM,
        f"low_confidence (in {doubtful:.0%} of the A-scans)": doubtful > REVIEW_DOUBTFUL_SHARE,
        f"low_central_confidence (in {in_core:.0%} of the central 3 mm)": in_core > REVIEW_CORE_SHARE,
        f"uncertain_layers (OPL or EZ in {inner:.0%} of the central 3 mm)": inner > REVIEW_LAYER_SHARE,
        f"low_signal ({scan.device_quality_db:.0f} dB)": 0 < scan.device_quality_db < MIN_QUALITY_DB,
        f"discontinuous {jump}": broken,
    }
    reasons = (*(reason for reason, holds in concerns.items() if holds), *doubts, *scan.warnings)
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
