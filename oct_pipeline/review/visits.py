"""The Visits screen: one eye's features over time, and the change in thickness between two visits, as in `compare`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.biomarkers.etdrs import RADII_MM, grid_values
from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.comparison.baselines import eye_keys, series_of_eye
from oct_pipeline.comparison.changes import Pair, baseline_values, change_row, is_compared
from oct_pipeline.comparison.series import KnownRegistrations, Series, state_of
from oct_pipeline.comparison.shared_retina import PlacedMaps
from oct_pipeline.comparison.visit import Row
from oct_pipeline.errors import InputError
from oct_pipeline.reports.feature_tables import unit_of
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.provenance import read_anatomy
from oct_pipeline.review.scan_view import MAP_PX, sides
from oct_pipeline.scan import SUBFIELDS

HALF_WIDTH_MM = RADII_MM[-1] * 1.1
_VISIT_COLUMNS = ["scan_id", "source", "date", "qc", "review", "corrected", "pattern"]
_FIRST_IN_MENU = ["retina_thickness_central_mean", "retina_center_point"]
_MATCH_WORDS = {"vessels": "Vessels", "fovea": "Fovea only", "different_eye": "A different eye", "none": "Not aligned"}


def visit_counts(table: pd.DataFrame) -> dict[str, int]:
    """For each scan, on how many days its eye was scanned."""
    counts = table["date"].groupby(eye_keys(table)).transform("nunique").fillna(0)
    return dict(zip(table["scan_id"], map(int, counts), strict=True))


def same_eye(table: pd.DataFrame, row: Row) -> pd.DataFrame:
    """The scans of the row's eye, oldest first."""
    keys = eye_keys(table)
    own = keys[table["scan_id"] == row["scan_id"]].dropna()
    return table[keys.isin(own)].sort_values("date", kind="stable")


class VisitsScreen:
    """Keeps what it has matched and measured, so that after a correction only that visit is done again."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._registrations: KnownRegistrations = {}
        self._changes: dict[tuple[object, ...], Row] = {}

    def trends(self, table: pd.DataFrame, row: Row) -> dict[str, Any]:
        """The eye's visits on one grid, with the features and the layers that any of them has values for."""
        visits = same_eye(table, row)
        anatomy = read_anatomy(scan_files(self._out, row["scan_id"]).result)
        measured = visits.columns[visits.notna().any()]
        names = dict.fromkeys([*(name for name in _FIRST_IN_MENU if name in measured), *measured])
        labels = {name: clinic_words.column_label(name, anatomy) for name in names}
        features = [
            {"name": name, **label._asdict(), "unit": unit_of(name).words, "digits": max(unit_of(name).digits, 1)}
            for name, label in labels.items()
            if label.group
        ]
        layers = [layer for layer in KNOWN_ANATOMY.layers if f"{layer.name}_thickness_central_mean" in measured]
        layers.sort(key=lambda layer: layer.name != "retina")
        shown = [feature["name"] for feature in features]
        on_one_grid = self._on_one_grid(visits, list(filter(is_compared, shown)))
        listed = visits[[*_VISIT_COLUMNS, *shown]].assign(match="", note="").to_dict("records")
        return {
            "visits": [visit | on_one_grid.get(visit["scan_id"], {}) for visit in listed],
            "features": features,
            "layers": [{"name": layer.name, "words": layer.words} for layer in layers],
        }

    def difference(self, table: pd.DataFrame, rows: list[Row], layer: str) -> dict[str, Any]:
        """Two visits' thickness maps on one grid, and the later less the earlier. `rows` may be in any order."""
        visits = same_eye(table, rows[0])
        _check_pair(rows, visits)
        earlier, later = sorted(rows, key=lambda row: row["date"])
        # Any of the eye's other visits may have the best fovea.
        others = visits[(visits["qc"] != "fail") & (visits["scan_id"] != earlier["scan_id"])].to_dict("records")
        pair = Pair.of(Series(self._out, earlier, others, known=self._registrations), later)
        if pair.obstacle:
            raise InputError(_sentence(pair.obstacle))
        shared = pair.shared([f"{layer}_thickness"])
        if not shared[0].maps:
            raise InputError("these scans were segmented without that layer")
        before, after = (_thickness_um(placed, pair) for placed in shared)
        parts = {"earlier": before, "later": after, "change": (after[0] - before[0], after[1] - before[1])}
        return {
            "half_width_mm": HALF_WIDTH_MM,
            "sides": sides(later["eye"]),
            "match": pair.registration.match,
            "cautions": list(map(_sentence, pair.cautions)),
            **{
                name: {
                    "map_um": upright.astype(float).round(1).ravel().tolist(),
                    "subfields_um": dict(zip(SUBFIELDS, means.tolist(), strict=True)),
                }
                for name, (upright, means) in parts.items()
            },
        }

    def _on_one_grid(self, visits: pd.DataFrame, names: list[str]) -> dict[str, dict[str, Any]]:
        """By scan: its match, a note, and for each feature the baseline's value plus the change since then."""
        rows = {row["scan_id"]: row for row in visits.to_dict("records")}
        found = {}
        for baseline_id, later_ids in series_of_eye(visits).items():
            later = [rows[scan_id] for scan_id in later_ids]
            series = Series(self._out, rows[baseline_id], later, known=self._registrations)
            first = dict.fromkeys(names, np.nan) | dict(baseline_values(series))
            found[baseline_id] = {name: first[name] for name in names} | {"match": "Baseline"}
            for row in later:
                change = self._change(series, row)
                values = {name: first[name] + change.get(f"{name}_change", np.nan) for name in names}
                found[row["scan_id"]] = values | {"match": _MATCH_WORDS[change["match"]], "note": change["notes"]}
        return found

    def _change(self, series: Series, row: Row) -> Row:
        key = (state_of(series.baseline.row), state_of(row), *series.center.position_mm)
        if key in self._changes:
            return self._changes[key]
        pair = Pair.of(series, row)
        change = change_row(pair)
        if pair.baseline.has_current_maps and pair.later.has_current_maps:
            self._changes[key] = change
        return change


def _check_pair(rows: list[Row], visits: pd.DataFrame) -> None:
    scan_ids = {row["scan_id"] for row in rows}
    if len(scan_ids) < 2:
        raise InputError("choose two different scans")
    if not scan_ids <= set(visits["scan_id"]):
        raise InputError("these are not two visits of one eye")
    for row in rows:
        if row["qc"] == "fail":
            raise InputError(f"the scan of {row['date']} has failed")
        if row["pattern"] == "line":
            raise InputError(f"the scan of {row['date']} is a single line")


def _thickness_um(placed: PlacedMaps, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
    """The one map of `placed` as a picture round the grid's centre, and its mean in each subfield."""
    (values,) = placed.maps.values()
    center_mm = pair.center.position_mm
    grid = grid_values(values[None], placed.geometry, center_mm=center_mm, eye=pair.baseline.row["eye"])
    upright = sample_upright(values[None], placed.geometry, center_mm, half_width_mm=HALF_WIDTH_MM, pixels=MAP_PX)
    return upright[0], np.where(grid.coverage[0] >= pair.baseline.settings.min_coverage, grid.mean[0], np.nan)


def _sentence(note: str) -> str:
    return f"{note[0].upper()}{note[1:].replace(' in `review`', '')}."
