"""Which B-scans of a scan need a reader's eye most."""

import numpy as np

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import CSI
from oct_pipeline.biomarkers.segmentation_checks import CORE_MM, DOUBTFUL_CONFIDENCE, ascan_confidence
from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.reports.scan_page import central_bscan

_REASONS_AT_CENTER = {"fovea_not_found", "no_device_grid", "low_coverage", "macular_hole"}
_REASONS_NEAR_CENTER = {"low_central_confidence", "uncertain_layers"}
_REASONS_BETWEEN_BSCANS = {"discontinuous", "not_one_eye"}


def bscan_doubt(reviewed: Reviewed) -> np.ndarray:
    """For each B-scan, one less its mean confidence. A-scans in which no retina was found count as wholly doubtful."""
    segmentation = reviewed.segmentation
    confidence = ascan_confidence(segmentation.surfaces).numpy()
    lost = np.isnan(reviewed.measurement.retina_thickness_um.numpy()) & ~segmentation.edited.any(axis=0)
    if "disc" in segmentation.surfaces.landmarks:
        lost &= segmentation.surfaces.landmarks["disc"].numpy() < 0.5
    doubt = np.where(lost, 1, np.nan_to_num(1 - confidence))
    imaged = reviewed.scan.valid.any(axis=1)
    return (doubt * imaged).sum(axis=1) / imaged.sum(axis=1).clip(min=1)


def opening_bscan(reviewed: Reviewed, doubt: np.ndarray) -> int:
    """The B-scan that shows why quality control flagged the scan; if no reason names a place, the most doubtful."""
    codes = {reason.code for reason in clinic_words.reasons(reviewed.row["qc_reasons"])}
    central = central_bscan(reviewed.scan, reviewed.measurement)
    if codes & _REASONS_AT_CENTER:
        return central
    if codes & _REASONS_NEAR_CENTER:
        doubt = _doubtful_near_center(reviewed)
    elif codes & _REASONS_BETWEEN_BSCANS:
        doubt = _jump_from_previous(reviewed)
    return int(doubt.argmax()) if doubt.any() else central


def _doubtful_near_center(reviewed: Reviewed) -> np.ndarray:
    """For each B-scan, how many A-scans near the grid's centre have a doubtful retinal surface."""
    distance_mm = np.linalg.norm(reviewed.scan.geometry.positions_mm() - reviewed.measurement.center_mm, axis=2)
    doubtful = (reviewed.segmentation.surfaces.confidence[:CSI].numpy() < DOUBTFUL_CONFIDENCE).any(axis=0)
    return (doubtful & (distance_mm <= CORE_MM)).sum(axis=1)


def _jump_from_previous(reviewed: Reviewed) -> np.ndarray:
    """For each B-scan, the median change in retinal thickness from the one before."""
    change_um = reviewed.measurement.retina_thickness_um.diff(dim=0).abs()
    return np.r_[0, change_um.nanmedian(dim=1).values.nan_to_num(0).numpy()]
