"""One eye over time: its visits' features, and the change in thickness between two of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.biomarkers.etdrs import RADII_MM, grid_values
from oct_pipeline.biomarkers.fovea import find_fovea
from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.corrections.apply import replay
from oct_pipeline.corrections.journal import read_journal
from oct_pipeline.errors import InputError
from oct_pipeline.reports.feature_tables import unit_of
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.provenance import read_anatomy
from oct_pipeline.results.scan_file import read_result
from oct_pipeline.review.scan_view import MAP_PX, sides
from oct_pipeline.scan import SUBFIELDS, Geometry
from oct_pipeline.tables.ids import patient_key

HALF_WIDTH_MM = RADII_MM[-1] * 1.1
_VISIT_COLUMNS = ["scan_id", "source", "date", "qc", "review", "corrected", "pattern", "center", "segmenter"]
_FIRST_IN_MENU = ["retina_thickness_central_mean", "retina_center_point"]
_MAX_SCALE_CHANGE = 0.02


def _eye_keys(table: pd.DataFrame) -> pd.Series:
    """A key for each row's eye. It is missing without an id, an eye or a date, so that the row joins with nothing."""
    known = (table["patient"] != "") & (table["eye"] != "unknown") & table["date"].notna()
    return (table["eye"] + table["patient"].map(patient_key)).where(known)


def visit_counts(table: pd.DataFrame) -> dict[str, int]:
    """For each scan, on how many days its eye was scanned."""
    counts = table["date"].groupby(_eye_keys(table)).transform("nunique").fillna(0)
    return dict(zip(table["scan_id"], map(int, counts), strict=True))


def same_eye(table: pd.DataFrame, row: dict[str, Any]) -> pd.DataFrame:
    """The scans of the row's eye, oldest first."""
    keys = _eye_keys(table)
    own = keys[table["scan_id"] == row["scan_id"]].dropna()
    return table[keys.isin(own)].sort_values("date", kind="stable")


def visits_view(out: Path, table: pd.DataFrame, row: dict[str, Any]) -> dict[str, Any]:
    """The eye's visits, with the features and the layers that any of them has values for."""
    visits = same_eye(table, row)
    anatomy = read_anatomy(scan_files(out, row["scan_id"]).result)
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
    return {
        "visits": visits[[*_VISIT_COLUMNS, *(feature["name"] for feature in features)]].to_dict("records"),
        "features": features,
        "layers": [{"name": layer.name, "words": layer.words} for layer in layers],
    }


@dataclass(frozen=True, eq=False)
class _Thickness:
    """A layer at one visit, around that visit's own fovea."""

    upright_um: np.ndarray
    subfields_um: np.ndarray
    geometry: Geometry


def difference_view(out: Path, table: pd.DataFrame, rows: list[dict[str, Any]], layer: str) -> dict[str, Any]:
    """Two visits' thickness maps around their foveas, and the later less the earlier. `rows` may be in any order."""
    scan_ids = {row["scan_id"] for row in rows}
    if len(scan_ids) < 2:
        raise InputError("choose two different scans")
    if not scan_ids <= set(same_eye(table, rows[0])["scan_id"]):
        raise InputError("these are not two visits of one eye")
    earlier, later = sorted(rows, key=lambda row: row["date"])
    before, after = (_thickness(out, row, layer) for row in (earlier, later))
    cautions = []
    if earlier["date"] == later["date"]:
        cautions.append("Both scans are of one day, so this shows how well the measurement repeats, not change.")
    if earlier["segmenter"] != later["segmenter"]:
        cautions.append("The two visits were segmented by different models.")
    widths_mm = [one.geometry.lateral_um * one.geometry.ascans / 1000 for one in (before, after)]
    if abs(widths_mm[1] / widths_mm[0] - 1) > _MAX_SCALE_CHANGE:
        cautions.append(
            "The B-scans are {:.2f} and {:.2f} mm long: the pattern or the scale differs.".format(*widths_mm)
        )
    parts = {
        "earlier": (before.upright_um, before.subfields_um),
        "later": (after.upright_um, after.subfields_um),
        "change": (after.upright_um - before.upright_um, after.subfields_um - before.subfields_um),
    }
    return {
        "half_width_mm": HALF_WIDTH_MM,
        "sides": sides(later["eye"]),
        "cautions": cautions,
        **{
            name: {
                "map_um": upright.astype(float).round(1).ravel().tolist(),
                "subfields_um": dict(zip(SUBFIELDS, means.tolist(), strict=True)),
            }
            for name, (upright, means) in parts.items()
        },
    }


def _thickness(out: Path, row: dict[str, Any], layer_name: str) -> _Thickness:
    if row["qc"] == "fail":
        raise InputError(f"the scan of {row['date']} has failed")
    if row["pattern"] == "line":
        raise InputError(f"the scan of {row['date']} is a single line")
    stored = read_result(scan_files(out, row["scan_id"]).result)
    segmentation = replay(out, stored, read_journal(out, row["scan_id"]))
    surfaces, geometry = segmentation.surfaces, stored.geometry
    layer = next((layer for layer in surfaces.anatomy.layers if layer.name == layer_name), None)
    if not layer:
        raise InputError(f"the scan of {row['date']} was segmented without that layer")
    center_mm = segmentation.center_mm
    if center_mm is None:
        # Whatever the run centred its grid on, two visits can only be aligned by their anatomy.
        fovea = find_fovea(surfaces, geometry)
        if not fovea.found:
            raise InputError(f"the fovea was not found in the scan of {row['date']}; open that scan and place it")
        center_mm = fovea.position_mm
    thickness_um = (surfaces.rows_of(layer.bottom) - surfaces.rows_of(layer.top))[None] * geometry.axial_um
    grid = grid_values(thickness_um, geometry, center_mm=center_mm, eye=row["eye"])
    covered = grid.coverage[0] >= stored.provenance["settings"]["min_coverage"]
    upright = sample_upright(thickness_um, geometry, center_mm, half_width_mm=HALF_WIDTH_MM, pixels=MAP_PX)[0]
    return _Thickness(upright, np.where(covered, grid.mean[0], np.nan), geometry)
