"""A scan's page: a summary that prints on one sheet, then B-scans with their segmentation, and the maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oct_pipeline import clinic_words
from oct_pipeline.biomarkers.etdrs import side_directions
from oct_pipeline.biomarkers.lesion_volumes import lesion_heights_um
from oct_pipeline.biomarkers.measurement import Measurement
from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.biomarkers.segmentation_checks import ascan_confidence
from oct_pipeline.reports import drawing
from oct_pipeline.reports.feature_tables import feature_tables, point_table
from oct_pipeline.scan import SUBFIELDS, Scan, Surfaces

_MAP_PX, _MAP_HALF_WIDTH_MM = 160, 3.3
_EVENLY_SPACED_BSCANS, _PICTURE_PX = 11, 400
_LABEL_RADIUS_MM = {"central": 0, "inner": 1, "outer": 2.25}


def scan_page(scan: Scan, surfaces: Surfaces, measurement: Measurement, row: Mapping[str, Any]) -> str:
    """Self-contained HTML. `row` is the scan's row of the feature table."""
    has_area = scan.geometry.bscans > 1
    tables = feature_tables(row, surfaces.anatomy, subfields=SUBFIELDS)
    if has_area:
        tables.append(point_table(row, surfaces.anatomy))
    return drawing.template("scan.html").render(
        row=row,
        anatomy=surfaces.anatomy,
        tables=sorted(tables, key=lambda table: -len(table.heads)),
        bscans=_bscans(scan, surfaces, measurement),
        maps=_maps(scan, surfaces, measurement) if has_area else {},
        half_width=_MAP_HALF_WIDTH_MM,
        missing_color=drawing.MISSING_COLOR,
        label_places=_label_places_mm(scan),
        edges={"OD": ("T", "N"), "OS": ("N", "T")}.get(scan.eye, ("", "")),
    )


def thickness_and_reflectivity_maps(
    surfaces: Surfaces, measurement: Measurement, *, axial_um: float
) -> dict[str, Tensor]:
    """The retina's thickness, the measurement's maps, and the thickness of any further layer."""
    maps = {"retina_thickness": measurement.retina_thickness_um, **measurement.maps}
    for layer in surfaces.anatomy.layers:
        if f"{layer.name}_thickness" not in maps:
            maps[f"{layer.name}_thickness"] = (surfaces.rows_of(layer.bottom) - surfaces.rows_of(layer.top)) * axial_um
    return maps


def is_depth_map(name: str) -> bool:
    """Whether a map is in microns. The others are in grey levels."""
    return name.endswith(("_thickness", "_height"))


def central_picture(scan: Scan, measurement: Measurement) -> bytes:
    """The B-scan through the grid's centre as a JPEG, for the reports of studies."""
    grey, geometry = scan.grey[central_bscan(scan, measurement)], scan.geometry
    aspect = grey.shape[1] * geometry.lateral_um / (drawing.DEPTH_STRETCH * len(grey) * geometry.axial_um)
    return drawing.jpeg(grey, size=(_PICTURE_PX, int(np.clip(_PICTURE_PX / aspect, 32, 2 * _PICTURE_PX))))


def central_bscan(scan: Scan, measurement: Measurement) -> int:
    """The index of the B-scan nearest to the grid's centre."""
    geometry = scan.geometry
    nearest = int(np.abs(geometry.offsets_mm - measurement.center_mm @ geometry.across).argmin())
    return 0 if geometry.pattern == "radial" else nearest


def _bscans(scan: Scan, surfaces: Surfaces, measurement: Measurement) -> list[dict[str, Any]]:
    """The B-scan through the grid's centre, the least confident one, and an even sample of the rest."""
    geometry = scan.geometry
    rows = surfaces.stacked()[0].cpu().numpy()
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
            **drawing.bscan_picture(
                scan.grey[index],
                rows[:, index],
                geometry,
                whole=failed,
                anatomy=surfaces.anatomy,
                lesions={name: mask[index].cpu().numpy() for name, mask in surfaces.lesions.items()},
            ),
        }
        for index, note in notes.items()
    ]


def _maps(scan: Scan, surfaces: Surfaces, measurement: Measurement) -> dict[str, dict[str, Any]]:
    """Every map as on the fundus, superior up, around the grid's centre. Lesions that were found come first."""
    axial_um = scan.geometry.axial_um
    heights_um = lesion_heights_um(surfaces, axial_um=axial_um)
    maps = {f"{name}_height": height for name, height in heights_um.items() if (height > 0).any()}
    maps |= thickness_and_reflectivity_maps(surfaces, measurement, axial_um=axial_um)
    stack = torch.stack([values.to(surfaces.rows) for values in maps.values()])
    upright = sample_upright(
        stack, scan.geometry, measurement.center_mm, half_width_mm=_MAP_HALF_WIDTH_MM, pixels=_MAP_PX
    )
    pictures = {}
    for name, values in zip(maps, upright, strict=True):
        colors = drawing.THICKNESS_COLORS if is_depth_map(name) else drawing.GREY_COLORS
        image, low, high = drawing.heat_map(values, colors)
        pictures[name] = {
            "image": image,
            "low": low,
            "high": high,
            "colors": ",".join(colors),
            "label": clinic_words.map_label(name, surfaces.anatomy),
            "unit": clinic_words.unit_words("um" if is_depth_map(name) else "grey"),
        }
    return pictures


def _label_places_mm(scan: Scan) -> dict[str, np.ndarray]:
    """Where each subfield's value is written, from the grid's centre."""
    sides = side_directions(scan.eye) | {"": np.zeros(2)}
    places = {}
    for subfield in SUBFIELDS:
        ring, _, side = subfield.partition("_")
        places[subfield] = _LABEL_RADIUS_MM[ring] * sides[side]
    return places
