"""Finding the foveal pit from the surfaces alone."""

from typing import NamedTuple

import numpy as np

from oct_pipeline.anatomy import BM, ILM, OPL
from oct_pipeline.biomarkers.lattice import STEP_MM, blur, lattice
from oct_pipeline.biomarkers.sampling import sample
from oct_pipeline.scan import Geometry, Surfaces

_RIM_MM = 0.9
_FULL_DEPTH_UM = 100.0
_PLAIN_CONFIDENCE, _PLAIN_FLOOR_UM = 0.8, 70.0


class Pit(NamedTuple):
    position_mm: np.ndarray
    confidence: float
    is_plain: bool
    """Deep, unrivalled and with a thin floor, as in an eye without oedema."""


def find_pit(surfaces: Surfaces, geometry: Geometry) -> Pit:
    """Look for a pit in the inner retina that has a rim on every side.

    The thinnest retina is often elsewhere: in atrophy, at the edge of the scan, or anywhere but over a lesion. The
    inner layers part at the fovea whatever lies beneath them. Without an OPL line, ILM to BM has to serve.
    Confidence grows with the pit's depth and falls if a second pit rivals it.
    """
    rows = surfaces.rows
    layered = bool(rows[OPL].isfinite().sum() > rows[BM].isfinite().sum() / 2)
    points = lattice(geometry)
    thickness_um = ((rows[OPL] if layered else rows[BM]) - rows[ILM]) * geometry.axial_um
    floor = blur(sample(thickness_um[None], geometry, points)[0].cpu().numpy(), 0.08)
    rim = _rim(blur(floor, 0.12), is_line=geometry.bscans == 1)
    depth = np.nan_to_num(rim - floor).clip(min=0)
    if layered:
        # A dip between two swellings is deep too, but its floor is not thin.
        depth *= np.nan_to_num(2 * depth / np.maximum(rim, 1)).clip(max=1)
    # Fixation is usually near the scan's centre, which settles close calls.
    score = depth / (1 + (np.linalg.norm(points - geometry.center_mm, axis=2) / 4) ** 2)
    best = np.unravel_index(score.argmax(), score.shape)
    if score[best] <= 0:
        return Pit(geometry.center_mm, 0.0, is_plain=False)
    distance = np.linalg.norm(points - points[best], axis=2)
    rival = score[distance > _RIM_MM].max(initial=0) / score[best]
    bottom = np.nan_to_num(floor[best] + 0.3 * depth[best] - floor).clip(min=0) * (distance < 0.5)
    position = np.average(points.reshape(-1, 2), axis=0, weights=bottom.ravel() + 1e-6 * (distance.ravel() == 0))
    confidence = min(depth[best] / _FULL_DEPTH_UM, 1) * (1 - rival**2)
    is_plain = confidence >= _PLAIN_CONFIDENCE and (not layered or floor[best] <= _PLAIN_FLOOR_UM)
    return Pit(position, float(confidence), is_plain=bool(is_plain))


def _rim(values: np.ndarray, *, is_line: bool) -> np.ndarray:
    """The low side of a ring around each point; NaN where much of the ring was not scanned."""
    reach = round(_RIM_MM / STEP_MM)
    padded = np.pad(values, reach, constant_values=np.nan)
    angles = np.linspace(0, 2 * np.pi, 2 if is_line else 12, endpoint=False)
    shifts = reach + np.round(reach * np.stack([np.sin(angles), np.cos(angles)], axis=1)).astype(int)
    ring = np.stack([padded[y : y + values.shape[0], x : x + values.shape[1]] for y, x in shifts])
    low_side = np.sort(ring, axis=0)[0 if is_line else 1]
    return np.where(np.isfinite(ring).mean(axis=0) > 0.55, low_side, np.nan)
