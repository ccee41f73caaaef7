"""Laying a later visit on its baseline: by the localizers' vessels, by the vessels' shadows, or by the fovea."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from skimage.transform import SimilarityTransform

from oct_pipeline.comparison.vessel_matching import match_vessels
from oct_pipeline.comparison.visit import Visit

Match = Literal["vessels", "fovea", "different_eye", "none"]
# An axial length changes a scan's scale by up to a third. A larger difference is another field of view.
_LIKELY_RESCALING = (0.03, 0.35)
_PLAIN_FOVEA, _FOVEAS_APART_MM = 0.8, 0.3


@dataclass(frozen=True, eq=False)
class Registration:
    match: Match
    by: Literal["localizer", "shadows", "fovea", ""] = ""
    to_baseline: SimilarityTransform | None = None
    """From the later scan's millimetres to the baseline's. None if the visits could not be laid on each other."""
    correlation: float = np.nan
    """Of the two pictures of vessels, at their best match."""

    @property
    def rotation_degrees(self) -> float:
        """How far the fundus has turned anticlockwise on the picture since the baseline. Only vessels show it."""
        return float(np.degrees(self.to_baseline.rotation)) if self.to_baseline and self.match == "vessels" else np.nan

    @property
    def scale(self) -> float:
        """How much larger the fundus is in the later scan's millimetres."""
        return float(1 / self.to_baseline.scale) if self.to_baseline and self.match == "vessels" else np.nan


def register_by_vessels(baseline: Visit, later: Visit) -> Registration:
    """`vessels` if they match; `different_eye` if they are plain in both scans and do not; otherwise `none`."""
    by: Literal["localizer", "shadows"]
    for by in ("localizer", "shadows"):
        if by == "localizer":
            before, after = baseline.localizer_vessels, later.localizer_vessels
        else:
            before, after = baseline.shadow_vessels, later.shadow_vessels
        if before is None or after is None:
            continue
        found = match_vessels(before, after, scales=_likely_scales(baseline, later))
        if found.is_same_eye:
            # Marks of the instrument match too, and would hold the two scans in place.
            has_vessels = before.long_share > 0 or after.long_share > 0
            if has_vessels and not (by == "shadows" and _parts_plain_foveas(baseline, later, found.to_baseline)):
                return Registration("vessels", by, found.to_baseline, found.correlation)
        elif before.is_clear and after.is_clear:
            return Registration("different_eye", by, None, found.correlation)
    return Registration("none")


def register_by_fovea(baseline_fovea_mm: np.ndarray | None, later: Visit) -> Registration:
    if baseline_fovea_mm is None or later.fovea_mm is None:
        return Registration("none")
    return Registration("fovea", "fovea", SimilarityTransform(translation=baseline_fovea_mm - later.fovea_mm))


def _parts_plain_foveas(baseline: Visit, later: Visit, to_baseline: SimilarityTransform) -> bool:
    """Whether a match is at odds with two foveas that leave no doubt."""
    if any(row["center"] != "fovea" or row["fovea_confidence"] < _PLAIN_FOVEA for row in (baseline.row, later.row)):
        return False
    return bool(np.linalg.norm(to_baseline(later.center_mm) - baseline.center_mm) > _FOVEAS_APART_MM)


def _likely_scales(baseline: Visit, later: Visit) -> list[float]:
    """No change of scale; and the change in the field's width, since one visit may have had an axial length."""
    ratio = _field_mm(baseline) / _field_mm(later)
    least, most = _LIKELY_RESCALING
    return [1.0, ratio] if least < abs(np.log(ratio)) < most else [1.0]


def _field_mm(visit: Visit) -> float:
    localizer, geometry = visit.stored.localizer, visit.stored.geometry
    return float(localizer.size_mm[0]) if localizer else geometry.ascans * geometry.lateral_um / 1000
