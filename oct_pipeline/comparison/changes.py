"""What has changed between a baseline and one later visit: a row of `changes.csv`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oct_pipeline.biomarkers.endpoints.row import endpoint_row
from oct_pipeline.biomarkers.features import feature_row
from oct_pipeline.columns import FEATURES, MAPS
from oct_pipeline.comparison.registration import Registration
from oct_pipeline.comparison.series import GridCenter, Series
from oct_pipeline.comparison.shared_retina import PlacedMaps, moved, on_shared_retina
from oct_pipeline.comparison.vessel_matching import MAX_TURN_DEGREES
from oct_pipeline.comparison.visit import Row, Visit
from oct_pipeline.scan import SUBFIELDS

DAYS_A_YEAR = 365.25
# Scans that differ in one of these were measured in different ways, and the difference would pass for change.
METHOD_COLUMNS = ("segmenter", "settings", "method")
_GROWING = re.compile(r"(atrophy_mm2|drusen_ped_mm2|drusen_ped_nl)_[136]mm")
_NOTES = {
    "different_eye": "the vessels are not the baseline's; check the patient id and the eye of both scans",
    "none": "neither vessels nor a fovea tie it to the baseline; place the fovea of both scans in `review`",
}


@dataclass(frozen=True, eq=False)
class Pair:
    """A later visit laid on its baseline."""

    baseline: Visit
    later: Visit
    registration: Registration
    center: GridCenter

    @classmethod
    def of(cls, series: Series, row: Row) -> "Pair":
        return cls(series.baseline, series.visit(row), series.registration(row), series.center)

    @property
    def days(self) -> int:
        return (self.later.row["date"] - self.baseline.row["date"]).days

    @property
    def obstacle(self) -> str:
        """Why no change can be given; empty if one can."""
        if self.registration.to_baseline is None:
            return _NOTES[self.registration.match]
        if differing := [name for name in METHOD_COLUMNS if self.baseline.row[name] != self.later.row[name]]:
            return (
                f"the two scans differ in {' and '.join(differing)}; "
                "a scan that was accepted keeps its older model until that decision is withdrawn in `review`"
            )
        return ""

    @property
    def cautions(self) -> list[str]:
        """What a reader of the change should know."""
        before, after = self.baseline.row, self.later.row
        cautions = []
        if before["image_id"] and before["image_id"] == after["image_id"]:
            cautions.append("both scans have the same images")
        elif self.days == 0:
            cautions.append("both scans are of one day, so this shows how well the measurement repeats")
        if self.registration.match == "fovea":
            cautions.append("aligned on the fovea alone, so a turn of the head or a wrong id would go unnoticed")
        if self.center.kind == "scan" and self.baseline.settings.center != "scan":
            cautions.append("no visit gives a centre, so the grid is on the middle of the baseline scan")
        if before["reflectivity"] != after["reflectivity"]:
            cautions.append("the intensities of the two scans are not comparable")
        if before["device"] != after["device"]:
            cautions.append("the scans are from different devices")
        return cautions

    def shared(self, names: Iterable[str] | None = None) -> tuple[PlacedMaps, PlacedMaps]:
        """Both visits' maps, or those named, in the baseline's millimetres and on the retina that both cover."""
        assert self.registration.to_baseline
        before = self.baseline.maps
        chosen = before if names is None else {name: before[name] for name in names if name in before}
        geometry = moved(self.later.stored.geometry, self.registration.to_baseline)
        return on_shared_retina(
            PlacedMaps(chosen, self.baseline.stored.geometry), PlacedMaps(self.later.maps, geometry)
        )

    def measured(self) -> tuple[dict[str, float], dict[str, float]]:
        """The features and endpoints of the baseline and of the later visit, on one grid and the shared retina."""
        before, after = (_measure_on_grid(placed, self.baseline, self.center) for placed in self.shared())
        if self.baseline.row["reflectivity"] != self.later.row["reflectivity"]:
            after |= {name: np.nan for name, column in FEATURES.items() if column.unit == "grey"}
        if not self._has_parallel_bscans():
            after |= {name: np.nan for name in after if name.startswith("line_") or name == "cvi_subfoveal"}
        return before, after

    def _has_parallel_bscans(self) -> bool:
        """If not, the foveal B-scans of the two visits cross different retina."""
        cosine = self.baseline.stored.geometry.along @ self.later.stored.geometry.along
        return bool(abs(cosine) >= np.cos(np.radians(MAX_TURN_DEGREES)))


def baseline_values(series: Series) -> Mapping[str, float]:
    """The baseline's features and endpoints on the grid of the series, over all that it covers."""
    baseline = series.baseline
    if series.center.scan_id == baseline.row["scan_id"]:
        return baseline.row
    return _measure_on_grid(PlacedMaps(baseline.maps, baseline.stored.geometry), baseline, series.center)


def _measure_on_grid(placed: PlacedMaps, baseline: Visit, center: GridCenter) -> dict[str, float]:
    """The features and endpoints of maps that lie in the baseline's millimetres."""
    grid: dict[str, Any] = {
        "center_mm": center.position_mm,
        "eye": baseline.row["eye"],
        "min_coverage": baseline.settings.min_coverage,
    }
    of_layers = {name: placed.maps[name] for name in (*MAPS, "retina_thickness")}
    return feature_row(of_layers, placed.geometry, **grid) | endpoint_row(placed.maps, placed.geometry, **grid)


def is_compared(feature: str) -> bool:
    """Coverage and standard errors describe the scan rather than the eye. HEYEX's grid is its own."""
    return not re.fullmatch(r"coverage_.*|(retina_on_)?device_.*|.*_se|missing_reasons", feature)


def change_row(pair: Pair) -> dict[str, Any]:
    """The pair's row of `changes.csv`. It lacks the changes if there is an obstacle."""
    before, after = ({}, {}) if pair.obstacle else pair.measured()
    baseline, later, registration = pair.baseline.row, pair.later.row, pair.registration
    shift_mm = np.full(2, np.nan)
    if registration.to_baseline:
        shift_mm = registration.to_baseline.inverse(pair.center.position_mm)[0] - pair.center.position_mm
    row = {
        "scan_id": later["scan_id"],
        "baseline_scan_id": baseline["scan_id"],
        "source": later["source"],
        "patient": later["patient"],
        "eye": later["eye"],
        "date": later["date"],
        "baseline_date": baseline["date"],
        "days": pair.days,
        "match": registration.match,
        "registered_by": registration.by,
        "rotation_degrees": round(registration.rotation_degrees, 3),
        "shift_x_mm": round(shift_mm[0], 4),
        "shift_y_mm": round(shift_mm[1], 4),
        "scale": round(registration.scale, 4),
        "vessel_correlation": round(registration.correlation, 3),
        "center": pair.center.kind,
        "center_scan_id": pair.center.scan_id,
        "pattern": "line" if "line" in (baseline["pattern"], later["pattern"]) else later["pattern"],
        "qc": "pass" if baseline["qc"] == later["qc"] == "pass" else "review",
        "notes": pair.obstacle or "; ".join(pair.cautions),
    }
    for subfield in SUBFIELDS:
        row[f"shared_{subfield}"] = after.get(f"coverage_{subfield}", np.nan)
    for name in filter(is_compared, before):
        row[f"{name}_change"] = after.get(name, np.nan) - before[name]
    return row | growth_a_year(before, after, years=pair.days / DAYS_A_YEAR)


def growth_columns(features: Iterable[str]) -> dict[str, str]:
    """Each column of growth a year, with the feature that it is made from."""
    columns = {}
    for name in filter(_GROWING.fullmatch, features):
        columns[f"{name}_per_year"] = name
        if name.startswith("atrophy"):
            columns[f"{name.replace('mm2', 'sqrt_mm')}_per_year"] = name
    return columns


def growth_a_year(before: Mapping[str, float], after: Mapping[str, float], *, years: float) -> dict[str, float]:
    """The square root of an area of atrophy grows at a rate that depends little on the lesion's size."""
    growth = {}
    for column, name in growth_columns(before).items():
        first, last = np.array([before[name], after.get(name, np.nan)]) ** (0.5 if "_sqrt_" in column else 1)
        growth[column] = (last - first) / years if years else np.nan
    return growth
