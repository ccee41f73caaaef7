"""The verdict on a scan, from the checks of its segmentation, its stack and its signal."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from oct_pipeline.biomarkers.maps import Projection
from oct_pipeline.biomarkers.segmentation_checks import ascan_confidence, check_segmentation
from oct_pipeline.biomarkers.signal_checks import check_signal
from oct_pipeline.biomarkers.stack_checks import check_stack
from oct_pipeline.scan import Scan, Surfaces

Verdict = Literal["pass", "review", "fail"]


@dataclass(frozen=True)
class Quality:
    """The `qc` and `qc_reasons` of a row."""

    verdict: Verdict
    reasons: tuple[str, ...]
    confidence: float
    """Mean over the A-scans with a retina of the least confident of ILM, RPE and BM; NaN for the device's lines."""


def judge(
    scan: Scan, surfaces: Surfaces, projection: Projection, *, center_mm: np.ndarray, grid_reasons: tuple[str, ...]
) -> Quality:
    """Run every check. `grid_reasons` are reasons for review that came up in placing the grid."""
    confidence = float(ascan_confidence(surfaces).nanmean())
    segmentation = check_segmentation(scan, surfaces, center_mm)
    stack = check_stack(scan, surfaces)
    if failures := segmentation.to_fail + stack.to_fail:
        return Quality("fail", failures + scan.warnings, confidence)
    signal = check_signal(scan, projection.brightness, projection.log_gain, center_mm)
    reasons = (*segmentation.to_review, *signal, *stack.to_review, *grid_reasons, *scan.warnings)
    return Quality("review" if reasons else "pass", reasons, confidence)
