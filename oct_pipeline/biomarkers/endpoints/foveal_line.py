"""The endpoints of one B-scan: a line scan, or the B-scan of a volume that passes through the grid's centre."""

from collections.abc import Mapping

import numpy as np

from oct_pipeline.scan import MAX_GAP_MM, Geometry

CENTRAL_MM, SUBFOVEAL_MM = 1.0, 1.5
# Lesions count on the whole B-scan, if enough of this central part of it was measured.
_MACULA_MM = 6.0
# Of the spokes of a radial scan, the most horizontal is taken unless another passes this much closer.
_HORIZONTAL_BONUS_MM = 0.05


def foveal_bscan(geometry: Geometry, center_mm: np.ndarray) -> int:
    """The index of the B-scan that passes closest to `center_mm`."""
    lines = geometry.ends_mm - geometry.starts_mm
    horizontality = np.abs(lines[:, 0]) / np.linalg.norm(lines, axis=1)
    return int((_misses_mm(geometry, center_mm) - _HORIZONTAL_BONUS_MM * horizontality).argmin())


def has_foveal_bscan(geometry: Geometry, center_mm: np.ndarray) -> bool:
    return bool(_misses_mm(geometry, center_mm).min() <= MAX_GAP_MM / 2)


def line_values(
    maps: Mapping[str, np.ndarray], geometry: Geometry, *, center_mm: np.ndarray, min_coverage: float
) -> dict[str, float]:
    """The `line_*` columns and `cvi_subfoveal`, from maps (bscan, ascan). The unmeasurable is NaN or left out."""
    if not has_foveal_bscan(geometry, center_mm):
        return {}
    index = foveal_bscan(geometry, center_mm)
    line = geometry.ends_mm[index] - geometry.starts_mm[index]
    distances_mm = np.abs((geometry.positions_mm()[index] - center_mm) @ line / np.linalg.norm(line))
    lateral_mm = geometry.lateral_um / 1000

    def central_mean(values: np.ndarray, width_mm: float) -> float:
        weights_mm = (width_mm / 2 - distances_mm + lateral_mm / 2).clip(0, lateral_mm) * np.isfinite(values)
        is_covered = weights_mm.sum() >= min_coverage * width_mm - 1e-9
        return np.average(np.nan_to_num(values), weights=weights_mm) if is_covered else np.nan

    row = {}
    in_macula = distances_mm <= _MACULA_MM / 2
    for name, whole_map in maps.items():
        subject, _, kind = name.rpartition("_")
        values = whole_map[index]
        if kind == "thickness":
            row[f"line_{subject}_thickness_1mm"] = central_mean(values, CENTRAL_MM)
        elif in_macula.any() and np.isfinite(values[in_macula]).mean() >= min_coverage:
            row[f"line_{subject}_width_um"] = (values > 0).sum() * geometry.lateral_um
            if kind == "height":
                row[f"line_{subject}_area_mm2"] = np.nansum(values) / 1000 * lateral_mm
                row[f"line_{subject}_height_um"] = np.nanmax(values)
    if row.get("line_atrophy_width_um", 0) > 0:
        nearest_mm = distances_mm[maps["atrophy_extent"][index] > 0].min()
        row["line_atrophy_fovea_distance_um"] = max(nearest_mm - lateral_mm / 2, 0) * 1000
    if "lumen_thickness" in maps and np.isfinite(maps["choroid_thickness"][index, distances_mm.argmin()]):
        lumen_um, choroid_um = maps["lumen_thickness"][index], maps["choroid_with_lumen_thickness"][index]
        row["cvi_subfoveal"] = central_mean(lumen_um, SUBFOVEAL_MM) / central_mean(choroid_um, SUBFOVEAL_MM)
    return row


def _misses_mm(geometry: Geometry, point_mm: np.ndarray) -> np.ndarray:
    """How far each B-scan's line passes from a point."""
    lines, to_point = geometry.ends_mm - geometry.starts_mm, point_mm - geometry.starts_mm
    return np.abs(lines[:, 0] * to_point[:, 1] - lines[:, 1] * to_point[:, 0]) / np.linalg.norm(lines, axis=1)
