"""Everything that is measured on one segmented scan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from torch import Tensor

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.biomarkers.endpoints.maps import endpoint_maps
from oct_pipeline.biomarkers.endpoints.missing_reasons import missing_reasons
from oct_pipeline.biomarkers.endpoints.row import device_row, endpoint_row
from oct_pipeline.biomarkers.features import feature_row
from oct_pipeline.biomarkers.fovea import Fovea, find_fovea
from oct_pipeline.biomarkers.maps import Projected, project, retinal_thickness
from oct_pipeline.biomarkers.quality import Quality, judge
from oct_pipeline.biomarkers.settings import Center, Settings
from oct_pipeline.columns import CENTRAL_SUBFIELDS
from oct_pipeline.endpoint_columns import DEVICE_COLUMNS
from oct_pipeline.errors import InputError
from oct_pipeline.scan import Scan, Surfaces


@dataclass(frozen=True, eq=False)
class Measurement:
    """What `measure` gives for one scan.

    Args:
        maps: the 27 maps by name, each (bscan, ascan): thicknesses in microns, intensities in greys.
        retina_thickness_um: ILM to BM, (bscan, ascan).
        fovea: the best candidate for the fovea, whether or not the grid is on it.
        center: what the grid is centred on, after any fall-back.
        center_mm: that centre, in the millimetres of `Geometry`.
        quality: the `verdict` (pass, review or fail) and its `reasons`.
        features: the row of features by column; all NaN if the scan failed. The device's own thicknesses are
            here only if the export has them.
        reflectivity: the method behind the intensities. Rows that differ in it are not comparable.
        endpoint_maps: the map (bscan, ascan) of each endpoint: `{lesion}_height` and `{layer}_thickness` in microns,
            and `{lesion}_extent` as 0 or 1.
        missing_reasons: why features are NaN, in words; empty if the scan failed.

    >>> from oct_pipeline import Geometry, Segmenter, SimulatedEye
    >>> line = Geometry.raster(bscans=1, ascans=512, axial_um=3.872, lateral_um=11.5, bscan_um=0)
    >>> scan, _ = SimulatedEye(seed=1).scan(line)
    >>> measurement = measure(scan, Segmenter()(scan))
    >>> tuple(measurement.maps["onl_thickness"].shape), measurement.reflectivity
    ((1, 512), 'normalised-2')
    """

    maps: Mapping[str, Tensor]
    retina_thickness_um: Tensor
    fovea: Fovea
    center: Center | Literal["manual"]
    center_mm: np.ndarray
    quality: Quality
    features: Mapping[str, float]
    reflectivity: str
    endpoint_maps: Mapping[str, Tensor]
    missing_reasons: str


def measure(
    scan: Scan,
    surfaces: Surfaces,
    settings: Settings | None = None,
    *,
    center_mm: np.ndarray | None = None,
    accepted: bool = False,
    projected: Projected | None = None,
) -> Measurement:
    """The maps, grid centre, quality verdict and features of a segmented scan.

    Args:
        scan: the images and their geometry.
        surfaces: the scan's segmentation.
        settings: how to measure; the defaults if None.
        center_mm: a fovea placed by hand, as (x, y) in the millimetres of `Geometry`. It overrules `settings.center`.
        accepted: whether a reader has accepted the scan. It then passes whatever the checks find, unless its export
            has warnings, which no look at the lines can settle.
        projected: an empty dictionary, kept between calls on one scan with one `settings`, saves repeated work.

    >>> from oct_pipeline import Geometry, Segmenter, SimulatedEye
    >>> line = Geometry.raster(bscans=1, ascans=512, axial_um=3.872, lateral_um=11.5, bscan_um=0)
    >>> scan, _ = SimulatedEye(seed=1).scan(line)
    >>> 150 < measure(scan, Segmenter()(scan)).features["retina_center_point"] < 300
    True
    """
    settings = settings or Settings()
    geometry = scan.geometry
    _check_fit(scan, surfaces, center_mm)
    fovea = find_fovea(surfaces, geometry)
    # Intensities are levelled round the fovea wherever the grid is, so that `settings.center` changes no map.
    _, fovea_mm, _ = _choose_center(scan, fovea, "fovea", center_mm)
    center, center_mm, grid_reasons = _choose_center(scan, fovea, settings.center, center_mm)
    projection = project(scan, surfaces, settings, fovea_mm=fovea_mm, projected=projected)
    retina_um = retinal_thickness(surfaces, axial_um=geometry.axial_um)
    layers = projection.maps | {"retina_thickness": retina_um}
    endpoints = endpoint_maps(scan, surfaces, projected=projected)
    coverage = settings.min_coverage
    features = feature_row(layers, geometry, center_mm=center_mm, eye=scan.eye, min_coverage=coverage)
    features |= endpoint_row(layers | endpoints, geometry, center_mm=center_mm, eye=scan.eye, min_coverage=coverage)
    features |= device_row(scan, retina_um, min_coverage=coverage)
    uncovered = [name for name in CENTRAL_SUBFIELDS if features[f"coverage_{name}"] < settings.min_coverage]
    if geometry.bscans > 1 and uncovered:
        grid_reasons += (f"low_coverage ({', '.join(uncovered)})",)
    quality = judge(scan, surfaces, projection, center_mm=center_mm, grid_reasons=grid_reasons)
    if accepted:
        quality = replace(quality, verdict="review" if scan.warnings else "pass")
    if quality.verdict == "fail":
        features = dict.fromkeys(features, np.nan)
        missing = ""
    else:
        missing = missing_reasons(features, scan, surfaces, center_mm=center_mm, min_coverage=coverage)
    if not (scan.device_grid and scan.device_grid.thickness_um):
        features = {name: value for name, value in features.items() if name not in DEVICE_COLUMNS}
    method = settings.reflectivity_method(scan.grey_curve)
    return Measurement(
        projection.maps, retina_um, fovea, center, center_mm, quality, features, method, endpoints, missing
    )


def _check_fit(scan: Scan, surfaces: Surfaces, center_mm: np.ndarray | None) -> None:
    needed = (len(SURFACES), scan.geometry.bscans, scan.geometry.ascans)
    if tuple(surfaces.rows.shape) != needed:
        raise InputError(f"the surfaces have the shape {tuple(surfaces.rows.shape)}, but this scan needs {needed}")
    if center_mm is not None and not (np.shape(center_mm) == (2,) and (np.abs(center_mm) < 1000).all()):
        raise InputError("center_mm must be two numbers, x and y in millimetres")


def _choose_center(
    scan: Scan, fovea: Fovea, wanted: Center, placed_mm: np.ndarray | None
) -> tuple[Center | Literal["manual"], np.ndarray, tuple[str, ...]]:
    """What the grid is centred on, where that is, and a reason for review if it is not what was wanted."""
    if placed_mm is not None:
        return "manual", np.asarray(placed_mm, float), ()
    if wanted == "scan":
        return wanted, scan.geometry.center_mm, ()
    if wanted == "fovea" and fovea.found:
        return wanted, fovea.position_mm, ()
    if wanted == "device" and scan.device_grid:
        return wanted, scan.device_grid.center_mm, ()
    code = "fovea_not_found" if wanted == "fovea" else "no_device_grid"
    return "scan", scan.geometry.center_mm, (f"{code} (the grid is on the scan's centre)",)
