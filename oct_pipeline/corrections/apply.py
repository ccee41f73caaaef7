"""A journal's steps laid over the model's output."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oct_pipeline.corrections.journal import SURFACE_EDITS, Journal, Step, pinned_lines
from oct_pipeline.errors import InputError
from oct_pipeline.results.scan_file import StoredScan
from oct_pipeline.scan import Geometry


@dataclass(frozen=True, eq=False)
class Lines:
    """A scan's surfaces after review. Arrays are (surface, bscan, ascan)."""

    rows: np.ndarray
    confidence: np.ndarray
    edited: np.ndarray
    """True where a reader drew the surface, or marked it unmeasurable."""
    model_rows: np.ndarray
    segmenter: str
    model_sha256: str | None
    center_mm: np.ndarray | None
    """The fovea, if a reader placed it."""

    @property
    def corrected(self) -> bool:
        return self.center_mm is not None or bool(self.edited.any())


def replay(out: Path, stored: StoredScan, journal: Journal) -> Lines:
    """The edits lie over the lines that were last accepted, if any were; otherwise over the latest run's."""
    pin, steps = journal.pin, journal.in_force(*SURFACE_EDITS)
    model_rows, confidence = pinned_lines(out, pin) if pin else (stored.surfaces, stored.confidence)
    _, bscans, ascans = stored.surfaces.shape
    strays = any(part.bscan >= bscans or part.stop > ascans for step in steps for part in step.stretches)
    if strays or model_rows.shape != stored.surfaces.shape:
        raise InputError("its corrections are of a scan of another size; remove them")
    rows, edited = edited_rows(model_rows, steps)
    origin, axes = _frame(stored.geometry)
    return Lines(
        rows,
        # The device's lines have no confidence, and a few drawn A-scans should not stand for the whole scan's.
        confidence if np.isnan(confidence).all() else np.where(edited, np.float32(1), confidence),
        edited,
        model_rows,
        pin.segmenter if pin else stored.provenance["segmenter"],
        pin.model_sha256 if pin else stored.provenance["model_sha256"],
        None if journal.place is None else origin + axes @ journal.place,
    )


def edited_rows(model_rows: np.ndarray, steps: Sequence[Step]) -> tuple[np.ndarray, np.ndarray]:
    """The rows after `steps`, and where they were edited.

    A drawn line pushes aside the surfaces that it would cross. They spring back if it is redrawn or restored.
    """
    stretches = [(step.action, stretch) for step in steps for stretch in step.stretches]
    latest = np.full(model_rows.shape, -1, np.int32)
    for turn, (action, stretch) in enumerate(stretches):
        latest[stretch.index] = -1 if action == "restore" else turn
    rows = model_rows.copy()
    for turn, (_, stretch) in enumerate(stretches):
        surface, bscan, columns = stretch.index
        live, part = latest[stretch.index] == turn, rows[:, bscan, columns]
        line = np.where(live, np.array(stretch.rows or np.nan, np.float32), np.nan)
        np.copyto(part[:surface], line, where=part[:surface] > line)
        np.copyto(part[surface + 1 :], line, where=part[surface + 1 :] < line)
        np.copyto(part[surface], line, where=live)
    return rows, latest >= 0


def place_of(point_mm: np.ndarray, geometry: Geometry) -> tuple[float, float]:
    """A point in the scan's own frame; for a line scan, the nearest point on the line."""
    origin, axes = _frame(geometry)
    along, across = np.linalg.lstsq(axes, point_mm - origin)[0].round(6).tolist()
    return along, across


def _frame(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The first B-scan's start, and as columns the ways from it to that B-scan's end and to the last one's start."""
    origin = geometry.starts_mm[0]
    return origin, np.stack([geometry.ends_mm[0] - origin, geometry.starts_mm[-1] - origin], axis=1)
