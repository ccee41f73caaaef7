"""An eye's baseline and later visits, on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from oct_pipeline.comparison.registration import Registration, register_by_fovea, register_by_vessels
from oct_pipeline.comparison.visit import Row, Visit, read_visit
from oct_pipeline.errors import InputError

KnownRegistrations = dict[tuple[str, ...], Registration]


@dataclass(frozen=True, eq=False)
class GridCenter:
    position_mm: np.ndarray
    """In the baseline's millimetres."""
    kind: str
    """As the feature table's `center`: manual, fovea, scan or device."""
    scan_id: str
    """The scan on which it was placed or found."""


class Series:
    """Visits are read when they are needed and are not kept, so a long series takes no more memory than a short one."""

    def __init__(
        self, folder: Path, baseline: Row, later: Sequence[Row], *, known: KnownRegistrations | None = None
    ) -> None:
        """`known`, if kept between series of one folder, saves matching the same vessels again."""
        self.baseline = read_visit(folder, baseline)
        self.later = later
        self._rows = {row["scan_id"]: row for row in later}
        self._read = lru_cache(2)(lambda scan_id: read_visit(folder, self._rows[scan_id]))
        self._known = {} if known is None else known

    def visit(self, row: Row) -> Visit:
        return self._read(row["scan_id"])

    def registration(self, row: Row) -> Registration:
        by_vessels = self._register_by_vessels(row)
        if by_vessels.match != "none":
            return by_vessels
        fovea_mm = self.center.position_mm if self.center.kind in ("manual", "fovea") else self.baseline.fovea_mm
        return register_by_fovea(fovea_mm, self.visit(row))

    @cached_property
    def center(self) -> GridCenter:
        """A reader's fovea, or else the most reliable one, among the visits that vessels tie to the baseline.

        If `run` was told to centre its grids elsewhere, only a reader's fovea replaces the baseline's own centre.
        """
        baseline = self.baseline
        with_fovea = [row for row in (baseline.row, *self.later) if row["center"] in ("manual", "fovea")]
        for row in sorted(with_fovea, key=_doubt_in_fovea):
            if row is baseline.row:
                break
            try:
                to_baseline = self._register_by_vessels(row).to_baseline
            except InputError:
                # The visit is reported when its own turn comes.
                continue
            if to_baseline:
                return GridCenter(to_baseline(self.visit(row).center_mm)[0], row["center"], row["scan_id"])
        return GridCenter(baseline.center_mm, baseline.row["center"], baseline.row["scan_id"])

    def _register_by_vessels(self, row: Row) -> Registration:
        key = (*state_of(self.baseline.row), *state_of(row))
        if key not in self._known:
            self._known[key] = register_by_vessels(self.baseline, self.visit(row))
        return self._known[key]


def state_of(row: Row) -> tuple[str, str]:
    """Stands for a scan under one state of its review."""
    return row["scan_id"], row["review_revision"]


def _doubt_in_fovea(row: Row) -> tuple[bool, bool, bool, float]:
    """A line scan places the fovea only along itself. Among equals the earliest visit counts, so the grid stays put."""
    is_placed = row["center"] == "manual"
    confidence = 1.0 if is_placed else round(row["fovea_confidence"], 1)
    return row["pattern"] == "line", not is_placed, not is_placed and row["qc"] != "pass", -confidence
