"""From en-face maps to the endpoints of a scan's row."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.biomarkers.endpoints.foveal_line import line_values
from oct_pipeline.biomarkers.endpoints.sampling_error import sampling_error_nl
from oct_pipeline.biomarkers.etdrs import RADII_MM, grid_values
from oct_pipeline.biomarkers.lesion_volumes import circle_totals
from oct_pipeline.biomarkers.sampling import sample
from oct_pipeline.endpoint_columns import CIRCLES, INNER_LAYERS, endpoint_columns
from oct_pipeline.scan import SUBFIELDS, Eye, Geometry, Scan


def endpoint_row(
    maps: Mapping[str, Tensor], geometry: Geometry, *, center_mm: np.ndarray, eye: Eye, min_coverage: float
) -> dict[str, float]:
    """Every endpoint that depends on the grid's centre. Zero means that none was found, and NaN not measurable.

    Args:
        maps: those of `endpoint_maps`, the six layers' thicknesses and `retina_thickness`. Others are ignored.
        geometry: where the maps' A-scans lie.
        center_mm: the grid's centre.
        eye: with `unknown`, nasal and temporal values are NaN.
        min_coverage: the share of a subfield that must be measured.
    """
    maps = {name: values for name, values in maps.items() if name.endswith(("_height", "_extent", "_thickness"))}
    if "lumen_thickness" in maps:
        maps["choroid_with_lumen_thickness"] = maps["choroid_thickness"] + 0 * maps["lumen_thickness"]
    arrays = {name: values.cpu().numpy() for name, values in maps.items()}
    row = line_values(arrays, geometry, center_mm=center_mm, min_coverage=min_coverage)
    if "cvi_subfoveal" in row and sample(maps["choroid_thickness"][None], geometry, center_mm).isnan():
        del row["cvi_subfoveal"]
    if geometry.bscans > 1:
        row |= _grid_row(maps, geometry, center_mm=center_mm, eye=eye, min_coverage=min_coverage)
        row |= _from_ascans(arrays, row, geometry, center_mm)
    lesions = tuple(name.removesuffix("_height") for name in maps if name.endswith("_height"))
    return _by_eye({name: row.get(name, np.nan) for name in endpoint_columns(lesions)}, eye)


def device_row(scan: Scan, retina_um: Tensor, *, min_coverage: float) -> dict[str, float]:
    """HEYEX's own thicknesses, and ours on the same grid, so that a difference is not one of centring."""
    theirs, ours = np.full((2, len(SUBFIELDS)), np.nan)
    if scan.device_grid and scan.device_grid.thickness_um:
        theirs = np.array([scan.device_grid.thickness_um.get(subfield, np.nan) for subfield in SUBFIELDS])
        grid = grid_values(retina_um[None], scan.geometry, center_mm=scan.device_grid.center_mm, eye=scan.eye)
        ours = np.where(grid.coverage >= min_coverage, grid.mean, np.nan)[0]
    row = _by_subfield("device_retina_thickness_{}_mean", theirs)
    return _by_eye(row | _by_subfield("retina_on_device_grid_thickness_{}_mean", ours), scan.eye)


def _grid_row(
    maps: Mapping[str, Tensor], geometry: Geometry, *, center_mm: np.ndarray, eye: Eye, min_coverage: float
) -> dict[str, float]:
    """Volumes and areas in the circles, and the inner layers and the vascularity index in the subfields."""
    thicknesses = [f"{layer}_thickness" for layer in (*INNER_LAYERS, "lumen", "choroid_with_lumen")]
    used = {name: values for name, values in maps.items() if name in thicknesses or not name.endswith("_thickness")}
    if (height_um := used.get("drusen_ped_height")) is not None:
        used["drusen_ped_extent"] = (height_um > 0).to(height_um).where(height_um.isfinite(), torch.nan)
    if not used:
        return {}
    grid = grid_values(torch.stack(list(used.values())), geometry, center_mm=center_mm, eye=eye)
    means = dict(zip(used, np.where(grid.coverage >= min_coverage, grid.mean, np.nan), strict=True))
    row: dict[str, float] = {}
    for name, totals in zip(used, circle_totals(grid, min_coverage=min_coverage), strict=True):
        subject, _, kind = name.rpartition("_")
        if kind == "thickness":
            row |= _by_subfield(name + "_{}_mean", means[name])
        else:
            # A micron over a square millimetre is a nanolitre.
            unit = "nl" if kind == "height" else "mm2"
            row |= {f"{subject}_{unit}_{circle}": total for circle, total in zip(CIRCLES, totals, strict=True)}
    if "lumen_thickness" in means:
        row |= _by_subfield("cvi_{}", means["lumen_thickness"] / means["choroid_with_lumen_thickness"])
    return row


def _from_ascans(
    maps: Mapping[str, np.ndarray], totals: Mapping[str, float], geometry: Geometry, center_mm: np.ndarray
) -> dict[str, float]:
    """The volumes' errors, the tallest drusen and the nearest atrophy, which need the A-scans themselves."""
    distances_mm = np.linalg.norm(geometry.positions_mm() - center_mm, axis=2)
    row = {}
    for name, height_um in maps.items():
        for circle, radius_mm in zip(CIRCLES, RADII_MM, strict=True):
            volume = f"{name.removesuffix('_height')}_nl_{circle}"
            if np.isfinite(totals.get(volume, np.nan)):
                row[f"{volume}_se"] = sampling_error_nl(height_um * (distances_mm <= radius_mm), geometry)
    in_grid = distances_mm <= RADII_MM[-1]
    # Many volumes cover too little of the outer ring for a total, but still show the tallest and the nearest lesion.
    if np.isfinite(totals.get("drusen_ped_nl_3mm", np.nan)):
        row["drusen_ped_height_um"] = np.nanmax(maps["drusen_ped_height"][in_grid], initial=0)
    if np.isfinite(totals.get("atrophy_mm2_1mm", np.nan)):
        row["atrophy_fovea_distance_um"] = _distance_um(maps["atrophy_extent"], geometry, center_mm, distances_mm)
    return row


def _distance_um(extent: np.ndarray, geometry: Geometry, center_mm: np.ndarray, distances_mm: np.ndarray) -> float:
    """From the centre to the nearest marked A-scan within the grid: 0 if the centre is marked, NaN if none is."""
    marked_mm = distances_mm[(extent > 0) & (distances_mm <= RADII_MM[-1])]
    if not marked_mm.size:
        return np.nan
    at_center = float(sample(torch.from_numpy(extent)[None], geometry, center_mm))
    return 0.0 if at_center >= 0.5 else float(marked_mm.min() * 1000)


def _by_subfield(pattern: str, values: np.ndarray) -> dict[str, float]:
    return {pattern.format(subfield): value for subfield, value in zip(SUBFIELDS, values, strict=True)}


def _by_eye(row: Mapping[str, float], eye: Eye) -> dict[str, float]:
    """Without a known eye, nobody can tell nasal from temporal."""
    sided = ("_nasal", "_temporal") if eye == "unknown" else ()
    return {name: np.nan if any(side in name for side in sided) else float(value) for name, value in row.items()}
