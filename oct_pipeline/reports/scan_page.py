"""A scan's page: B-scans with their surfaces, the maps, and the grid with its values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from oct_pipeline.biomarkers.etdrs import side_directions
from oct_pipeline.biomarkers.measurement import Measurement
from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.biomarkers.segmentation_checks import ascan_confidence
from oct_pipeline.columns import POINTS, THICKNESS_LAYERS, map_column
from oct_pipeline.reports import drawing
from oct_pipeline.scan import SUBFIELDS, Scan, Surfaces

_MAP_PX, _MAP_HALF_WIDTH_MM = 160, 3.3
_EVENLY_SPACED_BSCANS, _PICTURE_PX = 11, 400
_LABEL_RADIUS_MM = {"central": 0, "inner": 1, "outer": 2.25}


def scan_page(scan: Scan, surfaces: Surfaces, measurement: Measurement, row: Mapping[str, Any]) -> str:
    """Self-contained HTML. `row` is the scan's row of the feature table."""
    sides = side_directions(scan.eye) | {"": np.zeros(2)}
    labels = {name: _LABEL_RADIUS_MM[name.partition("_")[0]] * sides[name.partition("_")[2]] for name in SUBFIELDS}
    return drawing.template("scan.html").render(
        row=row,
        bscans=_bscans(scan, surfaces, measurement),
        maps=_maps(scan, measurement) if scan.geometry.bscans > 1 else {},
        half_width=_MAP_HALF_WIDTH_MM,
        missing_color=drawing.MISSING_COLOR,
        labels=labels,
        layers=THICKNESS_LAYERS,
        device_um=scan.device_grid.thickness_um if scan.device_grid else {},
        points=POINTS,
        edges={"OD": ("T", "N"), "OS": ("N", "T")}.get(scan.eye, ("", "")),
    )


def central_picture(scan: Scan, measurement: Measurement) -> bytes:
    """The B-scan through the grid's centre as a JPEG, for the reports of studies."""
    grey, geometry = scan.grey[central_bscan(scan, measurement)], scan.geometry
    aspect = grey.shape[1] * geometry.lateral_um / (drawing.DEPTH_STRETCH * len(grey) * geometry.axial_um)
    return drawing.jpeg(grey, size=(_PICTURE_PX, int(np.clip(_PICTURE_PX / aspect, 32, 2 * _PICTURE_PX))))


def central_bscan(scan: Scan, measurement: Measurement) -> int:
    geometry = scan.geometry
    nearest = int(np.abs(geometry.offsets_mm - measurement.center_mm @ geometry.across).argmin())
    return 0 if geometry.pattern == "radial" else nearest


def _bscans(scan: Scan, surfaces: Surfaces, measurement: Measurement) -> list[dict[str, Any]]:
    """The B-scan through the grid's centre, the least confident one, and an even sample of the rest."""
    geometry = scan.geometry
    rows = surfaces.rows.cpu().numpy()
    confidence = ascan_confidence(surfaces).nanmean(dim=1).cpu().numpy()
    central = central_bscan(scan, measurement)
    notes = {central: "through the grid's centre"}
    if np.isfinite(confidence).any():
        notes.setdefault(int(np.nanargmin(confidence)), "least confident")
    for index in np.linspace(0, geometry.bscans - 1, _EVENLY_SPACED_BSCANS).round().astype(int).tolist():
        notes.setdefault(index, "")
    along_mm = (measurement.center_mm - geometry.starts_mm[central]) @ geometry.along
    failed = measurement.quality.verdict == "fail"
    return [
        {
            "number": index + 1,
            "note": note,
            "confidence": confidence[index],
            "center": along_mm * 1000 / geometry.lateral_um if index == central else None,
            **drawing.bscan_picture(scan.grey[index], rows[:, index], geometry, whole=failed),
        }
        for index, note in notes.items()
    ]


def _maps(scan: Scan, measurement: Measurement) -> dict[str, dict[str, Any]]:
    """Every map as on the fundus, superior up, around the grid's centre."""
    maps = {"retina_thickness": measurement.retina_thickness_um, **measurement.maps}
    stack, center_mm = torch.stack(list(maps.values())), measurement.center_mm
    upright = sample_upright(stack, scan.geometry, center_mm, half_width_mm=_MAP_HALF_WIDTH_MM, pixels=_MAP_PX)
    pictures = {}
    for name, values in zip(maps, upright, strict=True):
        column = map_column(name)
        colors = drawing.THICKNESS_COLORS if column.unit == "um" else drawing.GREY_COLORS
        image, low, high = drawing.heat_map(values, colors)
        pictures[name] = {"image": image, "low": low, "high": high, "colors": ",".join(colors), "column": column}
    return pictures
