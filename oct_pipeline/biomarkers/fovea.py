"""Finding the fovea: by the model where it knows the fovea, and otherwise by its pit."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from oct_pipeline.biomarkers.foveal_pit import Pit, find_pit
from oct_pipeline.biomarkers.lattice import STEP_MM, blur, lattice
from oct_pipeline.biomarkers.sampling import sample
from oct_pipeline.scan import Geometry, Surfaces

MIN_CONFIDENCE = 0.4
# A pit is believed this near the scan's centre, a plain pit up to the second distance, and none beyond.
_NEAR_MM, _FURTHEST_MM = 0.75, 2.0
# The model's evidence counts as belonging to its peak within this distance.
_PEAK_MM = 0.55
# The model's answer is at least this high at a fovea that it is sure of.
_SURE_PEAK = 0.8
# The fovea lies about 3.5 mm from the disc's edge; nothing nearer than this can be the fovea.
_FROM_DISC_MM = 1.5
# A plain pit that is this close to the model's answer is the same place, measured more finely.
_SAME_PLACE_MM = 0.25


@dataclass(frozen=True, eq=False)
class Fovea:
    """The best candidate on the localizer, and a confidence from 0 to 1."""

    position_mm: np.ndarray
    confidence: float

    @property
    def found(self) -> bool:
        return self.confidence >= MIN_CONFIDENCE


def find_fovea(surfaces: Surfaces, geometry: Geometry) -> Fovea:
    pit = find_pit(surfaces, geometry)
    if "fovea" not in surfaces.landmarks:
        return _from_pit(pit, geometry)
    fovea = _from_model(surfaces, geometry)
    if pit.is_plain and np.linalg.norm(pit.position_mm - fovea.position_mm) <= _SAME_PLACE_MM:
        return Fovea(pit.position_mm, fovea.confidence)
    return fovea


def _from_pit(pit: Pit, geometry: Geometry) -> Fovea:
    """Beside a swollen fovea, and at the optic disc, there are dips that look like a pit.

    So the further a pit lies from where the patient was fixating, the plainer it has to be.
    """
    from_center_mm = np.linalg.norm(pit.position_mm - geometry.center_mm)
    if from_center_mm <= (_FURTHEST_MM if pit.is_plain else _NEAR_MM):
        return Fovea(pit.position_mm, pit.confidence)
    return Fovea(pit.position_mm, min(pit.confidence, MIN_CONFIDENCE / 2))


def _from_model(surfaces: Surfaces, geometry: Geometry) -> Fovea:
    """The middle of the highest peak of the model's answer, over all the B-scans together.

    Confidence is the share of the evidence that lies in that peak, and is less if the peak is low.
    """
    points = lattice(geometry)
    nearness = surfaces.landmarks["fovea"]
    disc = surfaces.landmarks.get("disc", torch.zeros_like(nearness))
    nearness_map, disc_map = sample(torch.stack([nearness, disc]), geometry, points).cpu().numpy()
    score = np.nan_to_num(blur(nearness_map, 0.1))
    in_disc = np.nan_to_num(blur(disc_map, 0.2)) > 0.6
    if in_disc.any():
        score[ndimage.distance_transform_edt(~in_disc, STEP_MM) < _FROM_DISC_MM] = 0
    best = np.unravel_index(score.argmax(), score.shape)
    if score[best] <= 0:
        return Fovea(geometry.center_mm, 0.0)
    in_peak = np.linalg.norm(points - points[best], axis=2) <= _PEAK_MM
    top = (score - 0.4 * score[best]).clip(min=0)
    position = np.average(points[in_peak], axis=0, weights=top[in_peak])
    share = top[in_peak].sum() / top.sum()
    return Fovea(position, float(share**2 * min(score[best] / _SURE_PEAK, 1)))
