"""Quality checks of the segmentation itself: whether it found a retina, and how confident it is."""

from typing import NamedTuple

import numpy as np
import torch

from oct_pipeline.anatomy import BM, EZ, ILM, OPL, RPE
from oct_pipeline.scan import Geometry, Scan, Surfaces

MIN_RETINA_SHARE = 0.4
FAIL_CONFIDENCE = 0.5
# An A-scan is doubtful under this confidence, and a scan needs review when this share of them is.
DOUBTFUL_CONFIDENCE = 0.5
REVIEW_DOUBTFUL_SHARE = 0.15
# Most features come from within this distance of the centre, so a small part of a volume can spoil them there.
CORE_MM = 1.5
REVIEW_CORE_SHARE = 0.15
REVIEW_LAYER_SHARE = 0.25
# A hole that is very wide, or still has a roof, gets a faint answer from the model; other eyes seldom get this much.
SUSPECTED_HOLE = 0.1
MIN_RETINA_UM, MAX_RETINA_UM = 150, 700


class Reasons(NamedTuple):
    """Why a scan fails, and why it needs review. Each reason is a code, then its figures in brackets."""

    to_fail: tuple[str, ...] = ()
    to_review: tuple[str, ...] = ()


def ascan_confidence(surfaces: Surfaces) -> torch.Tensor:
    """The least confident of ILM, RPE and BM, shape (bscan, ascan); NaN where there is no retina."""
    has_retina = surfaces.rows[[ILM, BM]].isfinite().all(dim=0)
    return surfaces.confidence[[ILM, BM]].amin(dim=0).fmin(surfaces.confidence[RPE]).where(has_retina, torch.nan)


def hole_width_um(surfaces: Surfaces, geometry: Geometry) -> float:
    """The most that any B-scan shows of a full-thickness hole: A-scans that the model names so, and left bare."""
    if "hole" not in surfaces.landmarks:
        return 0.0
    is_bare = (surfaces.landmarks["hole"] > 0.5) & ~(surfaces.rows[RPE] > surfaces.rows[ILM])
    return float(is_bare.sum(dim=1).max()) * geometry.lateral_um


def check_segmentation(scan: Scan, surfaces: Surfaces, center_mm: np.ndarray) -> Reasons:
    """What is wrong or doubtful in the surfaces of a scan whose grid is centred on `center_mm`."""
    retina_share = float(surfaces.rows[[ILM, BM]].isfinite().all(dim=0).float().mean())
    per_ascan = ascan_confidence(surfaces)
    confidence = float(per_ascan.nanmean())
    failures = []
    if retina_share < MIN_RETINA_SHARE:
        failures.append(f"no_retina (ILM and BM found in {retina_share:.0%} of the A-scans)")
    if confidence < FAIL_CONFIDENCE:
        failures.append(f"segmentation_failed (confidence {confidence:.2f})")
    if failures:
        return Reasons(to_fail=tuple(failures))

    median_um = float((surfaces.rows[BM] - surfaces.rows[ILM]).nanmedian()) * scan.geometry.axial_um
    distance_mm = np.linalg.norm(scan.geometry.positions_mm() - center_mm, axis=2)
    core = torch.from_numpy(distance_mm <= CORE_MM).to(per_ascan.device)
    doubtful = float((per_ascan < DOUBTFUL_CONFIDENCE).float().mean())
    in_core = float((per_ascan[core] < DOUBTFUL_CONFIDENCE).float().mean())
    inner = float((surfaces.confidence[[OPL, EZ]][:, core] < DOUBTFUL_CONFIDENCE).any(dim=0).float().mean())
    concerns = []
    if (hole_um := hole_width_um(surfaces, scan.geometry)) > 0:
        concerns.append(f"macular_hole ({hole_um:.0f} um wide)")
    elif "hole" in surfaces.landmarks and surfaces.landmarks["hole"].max() > SUSPECTED_HOLE:
        concerns.append("macular_hole (suspected, and the lines may run across it)")
    if not MIN_RETINA_UM < median_um < MAX_RETINA_UM:
        concerns.append(f"unusual_thickness (median {median_um:.0f} um)")
    if doubtful > REVIEW_DOUBTFUL_SHARE:
        concerns.append(f"low_confidence (in {doubtful:.0%} of the A-scans)")
    if in_core > REVIEW_CORE_SHARE:
        concerns.append(f"low_central_confidence (in {in_core:.0%} of the central 3 mm)")
    if inner > REVIEW_LAYER_SHARE:
        concerns.append(f"uncertain_layers (OPL or EZ in {inner:.0%} of the central 3 mm)")
    return Reasons(to_review=tuple(concerns))
