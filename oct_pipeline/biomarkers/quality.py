"""Whether a scan's features can be trusted."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from oct_pipeline.scan import BM, ILM, RPE, Geometry, Scan, Surfaces

Verdict = Literal["pass", "review", "fail"]

MIN_RETINA_SHARE = 0.4
FAIL_CONFIDENCE = 0.5
# An A-scan is doubtful under this confidence, and a scan needs review when this share of them is.
DOUBTFUL_CONFIDENCE, REVIEW_DOUBTFUL_SHARE = 0.5, 0.05
MIN_QUALITY_DB = 15
MAX_JUMP_UM = 30.0


@dataclass(frozen=True)
class Quality:
    verdict: Verdict
    reasons: tuple[str, ...]
    confidence: float
    """Mean over the A-scans with a retina of the least confident of ILM, RPE and BM; NaN for the device's lines."""


def ascan_confidence(surfaces: Surfaces) -> torch.Tensor:
    """The least confident of ILM, RPE and BM, shape (bscan, ascan); NaN where there is no retina."""
    has_retina = surfaces.rows[[ILM, BM]].isfinite().all(dim=0)
    return surfaces.confidence[[ILM, RPE, BM]].amin(dim=0).where(has_retina, torch.nan)


def judge(scan: Scan, surfaces: Surfaces, *, doubts: tuple[str, ...]) -> Quality:
    """Weigh the segmentation and the signal. `doubts` are reasons for review that were found elsewhere."""
    retina_share = float(surfaces.rows[[ILM, BM]].isfinite().all(dim=0).float().mean())
    per_ascan = ascan_confidence(surfaces)
    confidence = float(per_ascan.nanmean())
    doubtful = float((per_ascan < DOUBTFUL_CONFIDENCE).float().mean())
    jump_um = neighbour_jump_um(surfaces, scan.geometry)
    jump = f"(neighbouring B-scans differ by {jump_um:.0f} um)"
    # Only a stack can have been put together from several eyes.
    is_stack = scan.geometry.scale_source == "supplied"

    failures = {
        f"no_retina (ILM and BM found in {retina_share:.0%} of the A-scans)": retina_share < MIN_RETINA_SHARE,
        f"segmentation_failed (confidence {confidence:.2f})": confidence < FAIL_CONFIDENCE,
        f"not_one_eye {jump}": is_stack and jump_um > MAX_JUMP_UM,
    }
    if failed := tuple(reason for reason, holds in failures.items() if holds):
        return Quality("fail", failed + scan.warnings, confidence)
    concerns = {
        f"low_confidence (in {doubtful:.0%} of the A-scans)": doubtful > REVIEW_DOUBTFUL_SHARE,
        f"low_signal ({scan.device_quality_db:.0f} dB)": 0 < scan.device_quality_db < MIN_QUALITY_DB,
        f"discontinuous {jump}": jump_um > MAX_JUMP_UM,
    }
    reasons = (*(reason for reason, holds in concerns.items() if holds), *doubts, *scan.warnings)
    return Quality("review" if reasons else "pass", reasons, confidence)


def neighbour_jump_um(surfaces: Surfaces, geometry: Geometry) -> float:
    """The largest lasting break between neighbouring B-scans, in microns; 0 for a line scan.

    Two B-scans differ by the median change in retinal thickness plus that in BM's shape, once the shift and tilt of
    eye movement are taken out. A break must also show across the next B-scan on either side, so one bad B-scan is
    not one. B-scans over 0.12 mm apart are allowed proportionally more change.
    """
    order = np.argsort(geometry.offsets_mm)
    ilm, bm = surfaces.rows[[ILM, BM]].cpu().numpy()[:, order, ::4] * geometry.axial_um
    seen = np.isfinite(bm - ilm).mean(axis=1) >= MIN_RETINA_SHARE
    ilm, bm, offsets = ilm[seen], bm[seen], geometry.offsets_mm[order][seen]

    def difference(a: int, b: int) -> float:
        thickening, shift = (bm - ilm)[a] - (bm - ilm)[b], bm[a] - bm[b]
        columns = np.flatnonzero(np.isfinite(thickening))
        if len(columns) < 3:
            return 0.0
        bend = shift[columns] - np.polyval(np.polyfit(columns, shift[columns], 1), columns)
        return float(np.median(np.abs(thickening[columns])) + np.median(np.abs(bend)))

    last = len(offsets) - 1
    breaks = [
        min(difference(a, b) for a, b in ((i, i + 1), (max(i - 1, 0), i + 1), (i, min(i + 2, last))))
        / max((offsets[i + 1] - offsets[i]) / 0.12, 1) ** 0.5
        for i in range(last)
    ]
    return max(breaks, default=0.0)
