"""Applying a journal to the model's output."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from oct_pipeline.corrections.accepted_copies import read_copy
from oct_pipeline.corrections.journal import Journal
from oct_pipeline.corrections.lesion_edits import edit_lesions
from oct_pipeline.corrections.line_edits import FROM_MODEL, edit_lines
from oct_pipeline.corrections.steps import CORRECTIONS, Step
from oct_pipeline.errors import InputError
from oct_pipeline.results.scan_file import StoredScan
from oct_pipeline.scan import Geometry, Surfaces


@dataclass(frozen=True, eq=False)
class CorrectedSegmentation:
    """A scan's surfaces, lesions and fovea after review. Arrays of surfaces are in the order of `surfaces.anatomy`."""

    surfaces: Surfaces
    model: Surfaces
    """The model's own output, to which the corrections were applied."""
    origin: np.ndarray
    """For each (surface, bscan, ascan), whether the line is the model's, by hand or carried: see `line_edits`."""
    lesions_edited: np.ndarray
    """True for each B-scan on which a reader brushed, erased or removed a lesion."""
    center_mm: np.ndarray | None
    """The fovea, if a reader placed it."""
    segmenter: str
    model_sha256: str | None

    @property
    def edited(self) -> np.ndarray:
        """True at each (surface, bscan, ascan) where a reader drew the line or marked it unmeasurable."""
        return self.origin != FROM_MODEL

    @property
    def edited_bscans(self) -> np.ndarray:
        """True for each B-scan with an edit of a surface or a lesion."""
        return self.edited.any(axis=(0, 2)) | self.lesions_edited

    @property
    def corrected(self) -> bool:
        return self.center_mm is not None or bool(self.edited_bscans.any())


def replay(out: Path, stored: StoredScan, journal: Journal, model: Surfaces | None = None) -> CorrectedSegmentation:
    """The corrections are applied to `model_output`. A caller that has read it already passes it as `model`."""
    model = model or model_output(out, stored, journal)
    steps, anatomy = journal.in_force(*CORRECTIONS), model.anatomy
    if model.rows.shape != stored.surfaces.shape or not all(fits(step, model) for step in steps):
        raise InputError("its corrections are of a scan of another size; remove them")
    model_rows, confidence = (part.numpy() for part in model.stacked())
    lines = edit_lines(model_rows, steps, anatomy)
    # The device's lines have no confidence, and a few drawn A-scans should not stand for the whole scan's.
    if not np.isnan(confidence).all():
        confidence = np.where(lines.origin == FROM_MODEL, confidence, lines.confidence)
    lesions = edit_lesions(model, steps)
    surfaces = Surfaces.from_stacked(
        torch.from_numpy(lines.rows),
        torch.from_numpy(confidence),
        anatomy,
        lesions={name: torch.from_numpy(mask) for name, mask in lesions.items()},
        landmarks=model.landmarks,
    )
    patches = [patch for step in steps for patch in step.patches if lesions and patch.lesion in ("", *lesions)]
    copy = journal.accepted_copy
    return CorrectedSegmentation(
        surfaces=surfaces,
        model=model,
        origin=lines.origin,
        lesions_edited=np.isin(np.arange(stored.geometry.bscans), [patch.bscan for patch in patches]),
        center_mm=None if journal.place is None else _point_mm(journal.place, stored.geometry),
        segmenter=copy.segmenter if copy else stored.provenance["segmenter"],
        model_sha256=copy.model_sha256 if copy else stored.provenance["model_sha256"],
    )


def model_output(out: Path, stored: StoredScan, journal: Journal) -> Surfaces:
    """The output that was last accepted, if any was; otherwise the latest run's."""
    return read_copy(out, journal.accepted_copy) if journal.accepted_copy else stored.segmentation()


def fits(step: Step, model: Surfaces) -> bool:
    """Whether the step's stretches and patches lie within the scan."""
    _, bscans, ascans = model.rows.shape
    extents = [patch.extent for patch in step.patches]
    too_deep = any(rows > mask.shape[1] for rows, _ in extents for mask in model.lesions.values())
    stops = [stretch.stop for stretch in step.stretches] + [stop for _, stop in extents]
    return not too_deep and max(step.bscans, default=0) < bscans and max(stops, default=0) <= ascans


def place_of(point_mm: np.ndarray, geometry: Geometry) -> tuple[float, float]:
    """A point in the scan's own frame; for a line scan, the nearest point on the line."""
    origin, axes = _frame(geometry)
    along, across = np.linalg.lstsq(axes, point_mm - origin)[0].round(6).tolist()
    return along, across


def _point_mm(place: tuple[float, float], geometry: Geometry) -> np.ndarray:
    origin, axes = _frame(geometry)
    return origin + axes @ place


def _frame(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The first B-scan's start, and as columns the ways from it to that B-scan's end and to the last one's start."""
    origin = geometry.starts_mm[0]
    return origin, np.stack([geometry.ends_mm[0] - origin, geometry.starts_mm[-1] - origin], axis=1)
