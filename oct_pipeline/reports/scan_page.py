"""A scan's page: a summary that prints on one sheet, then B-scans with their segmentation, and the maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from oct_pipeline import clinic_words
from oct_pipeline.biomarkers.endpoints.foveal_line import foveal_bscan
from oct_pipeline.biomarkers.etdrs import side_directions
from oct_pipeline.biomarkers.measurement import Measurement
from oct_pipeline.biomarkers.segmentation_checks import ascan_confidence
from oct_pipeline.reports import drawing, map_pictures
from oct_pipeline.reports.color_scales import MARK_COLORS, color_scale
from oct_pipeline.reports.feature_tables import feature_tables, point_table
from oct_pipeline.reports.headline_endpoints import headline_endpoints
from oct_pipeline.scan import SUBFIELDS, Eye, Scan, Surfaces

_MARK_STEP = 0.025
_BSCANS_SHOWN, _PICTURE_PX = 13, 400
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
        half_width=map_pictures.HALF_WIDTH_MM,
        localizer=_localizer_uri(scan, measurement) if has_area else "",
        headlines=headline_endpoints(row, surfaces.anatomy),
        mark_colors=MARK_COLORS,
        missing_color=drawing.MISSING_COLOR,
        label_places=label_places_mm(scan.eye),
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
    return foveal_bscan(scan.geometry, measurement.center_mm)


def _bscans(scan: Scan, surfaces: Surfaces, measurement: Measurement) -> list[dict[str, Any]]:
    """The B-scan through the grid's centre, the least confident, the worst of each lesion, and an even sample."""
    geometry = scan.geometry
    rows = surfaces.stacked()[0].cpu().numpy()
    confidence = ascan_confidence(surfaces).nanmean(dim=1).cpu().numpy()
    central = central_bscan(scan, measurement)
    notes = {central: "through the grid's centre"}
    if np.isfinite(confidence).any():
        notes.setdefault(int(np.nanargmin(confidence)), "least confident")
    for name, values in measurement.endpoint_maps.items():
        if name.endswith(("_height", "_extent")) and (values > 0).any():
            words = clinic_words.map_label(name, surfaces.anatomy).group.lower()
            notes.setdefault(int(values.nansum(dim=1).argmax()), f"most {words}")
    for index in np.linspace(0, geometry.bscans - 1, max(_BSCANS_SHOWN - len(notes), 2)).round().astype(int).tolist():
        notes.setdefault(index, "")
    line = geometry.ends_mm[central] - geometry.starts_mm[central]
    along_mm = (measurement.center_mm - geometry.starts_mm[central]) @ line / np.linalg.norm(line)
    failed = measurement.quality.verdict == "fail"
    pictures = [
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
    for index, picture in zip(notes, pictures, strict=True):
        picture["paths"] += _marks(measurement, index, picture)
    return pictures


def _marks(measurement: Measurement, index: int, picture: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A bar along the foot of a B-scan's picture for each endpoint that is not drawn as a lesion."""
    bars = []
    for place, (name, color) in enumerate(MARK_COLORS.items(), 1):
        values = measurement.endpoint_maps[f"{name}_height" if name == "drusen_ped" else f"{name}_extent"]
        row = picture["top"] + picture["height"] * (1 - _MARK_STEP * place)
        if data := drawing.line_path(np.where(values[index].cpu().numpy() > 0, row, np.nan)):
            bars.append({"data": data, "color": color, "dashed": False, "fill": False, "bar": True})
    return bars


def _maps(scan: Scan, surfaces: Surfaces, measurement: Measurement) -> dict[str, dict[str, Any]]:
    """Every map round the grid's centre. Of the endpoints' maps, only those that show something."""
    endpoints = {name: values for name, values in measurement.endpoint_maps.items() if (values > 0).any()}
    maps = endpoints | thickness_and_reflectivity_maps(surfaces, measurement, axial_um=scan.geometry.axial_um)
    return {
        name: {
            "image": map_pictures.map_uri(values, color_scale(name)),
            "scale": color_scale(name),
            "label": clinic_words.map_label(name, surfaces.anatomy),
            "is_endpoint": name in endpoints,
        }
        for name, values in map_pictures.upright_maps(maps, scan.geometry, measurement.center_mm).items()
    }


def _localizer_uri(scan: Scan, measurement: Measurement) -> str:
    if scan.localizer is None:
        return ""
    return drawing.jpeg_uri(map_pictures.localizer_square(scan.localizer, measurement.center_mm))


def label_places_mm(eye: Eye) -> dict[str, np.ndarray]:
    """Where each subfield's value is written, from the grid's centre."""
    sides = side_directions(eye) | {"": np.zeros(2)}
    places = {}
    for subfield in SUBFIELDS:
        ring, _, side = subfield.partition("_")
        places[subfield] = _LABEL_RADIUS_MM[ring] * sides[side]
    return places
