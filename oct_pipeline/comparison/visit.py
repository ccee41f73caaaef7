"""One stored scan as a comparison needs it, with its readers' corrections."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from oct_pipeline.biomarkers.fovea import find_fovea
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.comparison.vessel_maps import VesselMap, localizer_vessels, shadow_vessels
from oct_pipeline.corrections.apply import replay
from oct_pipeline.corrections.journal import read_journal, revisions
from oct_pipeline.errors import InputError
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.provenance import read_provenance
from oct_pipeline.results.scan_file import StoredScan, read_result
from oct_pipeline.results.source_index import SourceIndex
from oct_pipeline.scan import Surfaces

Row = Mapping[str, Any]
"""A scan's row of the feature table."""


@dataclass(frozen=True, eq=False)
class Visit:
    row: Row
    stored: StoredScan
    settings: Settings
    surfaces: Surfaces
    center_mm: np.ndarray
    """The centre of the scan's own grid."""
    has_current_maps: bool = True
    """False in the moments between a reader's correction and the writing of the scan's new maps."""

    @cached_property
    def thickness_maps(self) -> dict[str, Tensor]:
        """`{layer}_thickness` in microns (bscan, ascan), for every layer that was segmented."""
        rows_of, axial_um = self.surfaces.rows_of, self.stored.geometry.axial_um
        layers = self.surfaces.anatomy.layers
        return {f"{layer.name}_thickness": (rows_of(layer.bottom) - rows_of(layer.top)) * axial_um for layer in layers}

    @property
    def maps(self) -> dict[str, Tensor]:
        """Every en-face map (bscan, ascan) from which a feature or an endpoint is made."""
        stored = {
            name: torch.from_numpy(values) for name, values in (self.stored.maps | self.stored.endpoint_maps).items()
        }
        if not self.has_current_maps:
            stored = {name: torch.full_like(values, torch.nan) for name, values in stored.items()}
        return stored | self.thickness_maps

    @cached_property
    def fovea_mm(self) -> np.ndarray | None:
        """The fovea as placed or found, whatever the grid is on."""
        if self.row["center"] in ("manual", "fovea"):
            return self.center_mm
        fovea = find_fovea(self.surfaces, self.stored.geometry)
        return fovea.position_mm if fovea.found else None

    @cached_property
    def localizer_vessels(self) -> VesselMap | None:
        return localizer_vessels(self.stored.localizer)

    @cached_property
    def shadow_vessels(self) -> VesselMap | None:
        return shadow_vessels(self.stored.maps, self.stored.geometry)


def read_visit(folder: Path, row: Row) -> Visit:
    """The scan of a row. Its lines and its centre are as its readers left them."""
    files = scan_files(folder, row["scan_id"])
    settings = Settings.from_stored(read_provenance(files.result)["settings"])
    if row["review_revision"] and not is_measured_again(folder, row["scan_id"], row["review_revision"]):
        stored = read_result(files.result)
        corrected = replay(folder, stored, read_journal(folder, row["scan_id"]))
        center_mm = stored.center_mm if corrected.center_mm is None else corrected.center_mm
        return Visit(row, stored, settings, corrected.surfaces, center_mm, has_current_maps=False)
    stored = read_result(files.reviewed if row["review_revision"] else files.result)
    return Visit(row, stored, settings, stored.segmentation(), stored.center_mm)


def check_up_to_date(folder: Path, table: pd.DataFrame) -> None:
    """Refuse a folder whose table, stored maps and readers' journals do not all agree."""
    SourceIndex(folder).check_one_method()
    journals = revisions(folder)
    for scan_id, source, in_table in table[["scan_id", "source", "review_revision"]].itertuples(index=False):
        if journals.get(scan_id, "") != in_table or (in_table and not is_measured_again(folder, scan_id, in_table)):
            raise InputError(
                f"the review of {source} has not reached the results in {folder}; "
                "open the folder in `review`, or repeat `run`"
            )


def is_measured_again(folder: Path, scan_id: str, revision: str) -> bool:
    """Whether the scan's file in `reviewed/` is of this revision of its journal."""
    with contextlib.suppress(InputError, KeyError):
        return read_provenance(scan_files(folder, scan_id).reviewed)["row"]["review_revision"] == revision
    return False
