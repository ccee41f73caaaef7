"""Everything that is measured on one segmented scan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from torch import Tensor

from oct_pipeline.biomarkers.features import feature_row
from oct_pipeline.biomarkers.fovea import Fovea, find_fovea
from oct_pipeline.biomarkers.maps import Projected, en_face_maps, retinal_thickness
from oct_pipeline.biomarkers.quality import Quality, judge
from oct_pipeline.biomarkers.settings import Center, Settings
from oct_pipeline.columns import CENTRAL_SUBFIELDS, FEATURES
from oct_pipeline.scan import Scan, Surfaces


@dataclass(frozen=True, eq=False)
class Measurement:
    maps: Mapping[str, Tensor]
    """The 27 maps, each (bscan, ascan)."""
    retina_thickness_um: Tensor
    fovea: Fovea
    center: Center | Literal["manual"]
    """What the grid was really centred on, after any fall-back."""
    center_mm: np.ndarray
    quality: Quality
    features: Mapping[str, float]
    """All NaN if the scan failed."""
    reflectivity: str
    """The method behind the intensities. Rows that differ in it are not comparable."""


def measure(
    scan: Scan,
    surfaces: Surfaces,
    settings: Settings | None = None,
    *,
    center_mm: np.ndarray | None = None,
    accepted: bool = False,
    projected: Projected | None = None,
) -> Measurement:
    """The maps, grid centre, quality verdict and features of a scan.

    `center_mm` is a fovea placed by hand. A scan that a reader has `accepted` passes whatever the rules find, unless
    its export is itself in doubt, which no look at the lines can settle. `projected` is as for `en_face_maps`.
    """
    settings, geometry = settings or Settings(), scan.geometry
    maps = en_face_maps(scan, surfaces, settings, projected)
    retina_um = retinal_thickness(surfaces, axial_um=geometry.axial_um)
    fovea = find_fovea(surfaces, geometry)
    center, center_mm, doubts = _choose_center(scan, fovea, settings.center, center_mm)
    features = feature_row(
        maps | {"retina_thickness": retina_um},
        geometry,
        center_mm=center_mm,
        eye=scan.eye,
        min_coverage=settings.min_coverage,
    )
    thin = [name for name in CENTRAL_SUBFIELDS if features[f"coverage_{name}"] < settings.min_coverage]
    if geometry.bscans > 1 and thin:
        doubts += (f"low_coverage ({', '.join(thin)})",)
    quality = judge(scan, surfaces, center_mm=center_mm, doubts=doubts)
    if accepted:
        quality = replace(quality, verdict="review" if scan.warnings else "pass")
    if quality.verdict == "fail":
        features = dict.fromkeys(FEATURES, np.nan)
    return Measurement(maps, retina_um, fovea, center, center_mm, quality, features, settings.reflectivity)


def _choose_center(
    scan: Scan, fovea: Fovea, wanted: Center, placed_mm: np.ndarray | None
) -> tuple[Center | Literal["manual"], np.ndarray, tuple[str, ...]]:
    if placed_mm is not None:
        return "manual", placed_mm, ()
    if wanted == "fovea" and fovea.found:
        return wanted, fovea.position_mm, ()
    if wanted == "device" and scan.device_grid:
        return wanted, scan.device_grid.center_mm, ()
    missing = {"fovea": "fovea_not_found", "device": "no_device_grid"}.get(wanted)
    return "scan", scan.geometry.center_mm, (f"{missing} (the grid is on the scan's centre)",) if missing else ()
