"""One eye over time: its visits' features, and the change in thickness between two of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from oct_pipeline.anatomy import BM, ILM, LAYERS
from oct_pipeline.biomarkers.etdrs import RADII_MM, grid_values
from oct_pipeline.biomarkers.fovea import find_fovea
from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.columns import FEATURES, THICKNESS_LAYERS
from oct_pipeline.corrections.apply import replay
from oct_pipeline.corrections.journal import read_journal
from oct_pipeline.errors import InputError
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.scan_file import read_result
from oct_pipeline.review.views import MAP_PX, sides
from oct_pipeline.scan import SUBFIELDS, Geometry, Surfaces

HALF_WIDTH_MM = RADII_MM[-1] * 1.1
_TOLD = ["scan_id", "source", "date", "qc", "review", "corrected", "pattern", "center", "segmenter"]
_MAX_SCALE_CHANGE = 0.02


def same_eye(table: pd.DataFrame, row: dict[str, Any]) -> pd.DataFrame:
    """The dated scans of the row's eye, oldest first. A blank id or an unknown eye joins with nothing."""
    known = bool(row["patient"]) and row["eye"] != "unknown"
    chosen = table[known & (table["patient"] == row["patient"]) & (table["eye"] == row["eye"]) & table["date"].notna()]
    return chosen.sort_values("date", kind="stable")


def visits_view(table: pd.DataFrame, row: dict[str, Any]) -> dict[str, Any]:
    visits = same_eye(table, row)
    return {
        "visits": visits[[*_TOLD, *FEATURES]].to_dict("records"),
        "units": {name: column.unit for name, column in FEATURES.items()},
    }


@dataclass(frozen=True, eq=False)
class _Thickness:
    """A layer at one visit, around that visit's own fovea."""

    upright_um: np.ndarray
    subfields_um: np.ndarray
    geometry: Geometry


def difference_view(out: Path, table: pd.DataFrame, earlier: dict[str, Any], later: dict[str, Any], layer: str) -> dict:
    """Both thickness maps with their foveas in the middle, and the later less the earlier."""
    if layer not in THICKNESS_LAYERS:
        raise InputError(f'there is no layer called "{layer}"')
    if not {earlier["scan_id"], later["scan_id"]} <= set(same_eye(table, later)["scan_id"]):
        raise InputError("these are not two visits of one eye")
    before, after = (_thickness(out, row, layer) for row in (earlier, later))
    cautions = []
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


def _thickness(out: Path, row: dict[str, Any], layer: str) -> _Thickness:
    if row["qc"] == "fail" or row["pattern"] == "line":
        raise InputError(f"the scan of {row['date']} {'has failed' if row['qc'] == 'fail' else 'is a single line'}")
    stored = read_result(scan_files(out, row["scan_id"]).result)
    lines, geometry = replay(out, stored, read_journal(out, row["scan_id"])), stored.geometry
    rows, center_mm = torch.from_numpy(lines.rows), lines.center_mm
    if center_mm is None:
        # Whatever the run centred its grid on, two visits can only be aligned by their anatomy.
        fovea = find_fovea(Surfaces(rows, torch.from_numpy(lines.confidence)), geometry)
        if not fovea.found:
            raise InputError(f"the fovea was not found in the scan of {row['date']}; open that scan and place it")
        center_mm = fovea.position_mm
    top, bottom = (ILM, BM) if layer == "retina" else (LAYERS.index(layer), LAYERS.index(layer) + 1)
    thickness_um = (rows[bottom] - rows[top])[None] * geometry.axial_um
    grid = grid_values(thickness_um, geometry, center_mm=center_mm, eye=row["eye"])
    covered = grid.coverage[0] >= stored.provenance["settings"]["min_coverage"]
    upright = sample_upright(thickness_um, geometry, center_mm, half_width_mm=HALF_WIDTH_MM, pixels=MAP_PX)[0]
    return _Thickness(upright, np.where(covered, grid.mean[0], np.nan), geometry)
