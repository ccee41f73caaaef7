"""What the browser is told: plain values and arrays, in the export's own B-scan order and columns."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from oct_pipeline.anatomy import DEVICE_LINES, SURFACES
from oct_pipeline.biomarkers.etdrs import RADII_MM, side_directions
from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.biomarkers.segmentation_checks import DOUBTFUL_CONFIDENCE, ascan_confidence
from oct_pipeline.columns import MAPS, POINTS, THICKNESS_LAYERS, map_column
from oct_pipeline.corrections.journal import Step
from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.errors import InputError
from oct_pipeline.reports import drawing
from oct_pipeline.reports.overview import worst_first
from oct_pipeline.reports.scan_page import central_bscan
from oct_pipeline.review.changes import MAX_NAME, MAX_REACH, MAX_REASON, carriable
from oct_pipeline.scan import SUBFIELDS, Eye

MAP_PX = 256
_QUEUED = ["scan_id", "source", "patient", "eye", "date", "qc", "qc_reasons", "review", "corrected", "bscans"]
_MAPS = {"retina_thickness": map_column("retina_thickness"), **{name: map_column(name) for name in MAPS}}


def vocabulary() -> dict[str, Any]:
    """Names, colours and limits, so that the front end repeats none."""
    maps = [{"name": name, **column._asdict()} for name, column in _MAPS.items()]
    maps.insert(1, {"name": "confidence", "meaning": "confidence in the least sure of ILM, RPE and BM", "unit": ""})
    return {
        "surfaces": [
            {"name": name, "color": color, "device": line}
            for name, color, line in zip(SURFACES, drawing.SURFACE_COLORS, DEVICE_LINES, strict=True)
        ],
        "layers": THICKNESS_LAYERS,
        "subfields": SUBFIELDS,
        "points": list(POINTS),
        "maps": maps,
        "map_px": MAP_PX,
        "radii_mm": RADII_MM,
        "thickness_colors": drawing.THICKNESS_COLORS,
        "depth_stretch": drawing.DEPTH_STRETCH,
        "doubtful": DOUBTFUL_CONFIDENCE,
        "limits": {"name": MAX_NAME, "reason": MAX_REASON, "reach": MAX_REACH},
    }


def queue_view(table: pd.DataFrame) -> dict[str, Any]:
    """The scans, worst first."""
    listed = worst_first(table[[*_QUEUED, "segmentation_confidence"]])
    return {"columns": list(listed), "rows": listed.to_numpy().tolist()}


def scan_view(reviewed: Reviewed) -> dict[str, Any]:
    scan, lines, journal, stored = reviewed.scan, reviewed.lines, reviewed.journal, reviewed.stored
    geometry, (done, undone) = scan.geometry, journal.stacks()
    doubt = bscan_doubt(reviewed)
    last = carriable(reviewed)
    middle_mm, half_width_mm = _map_frame(reviewed)
    return {
        "row": reviewed.row,
        "revision": journal.revision,
        "shape": scan.grey.shape,
        "occupied_rows": _occupied_rows(reviewed),
        "starts_mm": geometry.starts_mm.tolist(),
        "ends_mm": geometry.ends_mm.tolist(),
        "center_mm": reviewed.measurement.center_mm.tolist(),
        "map_middle_mm": middle_mm.tolist(),
        "map_half_width_mm": half_width_mm,
        "sides": sides(scan.eye),
        "doubt": doubt.tolist(),
        "central_bscan": (central := central_bscan(scan, reviewed.measurement)),
        "least_certain_bscan": int(doubt.argmax()) if doubt.any() else central,
        "edited": lines.edited.any(axis=(0, 2)).tolist(),
        "device_lines": [name for name in DEVICE_LINES if name in stored.device_lines],
        "device_thickness_um": stored.device_thickness_um,
        "newer_lines": not np.array_equal(lines.model_rows, stored.surfaces, equal_nan=True),
        "can": {"undo": bool(done), "redo": bool(undone)},
        "carriable": last and _told(last),
        "history": [
            _told(step) | {"undone": number not in done and step.action not in ("undo", "redo", "note")}
            for number, step in enumerate(journal.steps)
        ],
    }


def _occupied_rows(reviewed: Reviewed) -> list[float]:
    """The rows that a fitted view must show."""
    known = reviewed.lines.model_rows[:, :, ::8]
    known = known[np.isfinite(known)]
    whole = not known.size or reviewed.stored.provenance["qc"] == "fail"
    return [0, reviewed.scan.grey.shape[1]] if whole else np.percentile(known, [0.1, 99.9]).tolist()


def sides(eye: Eye) -> dict[str, list[float]]:
    """The way to each side on the fundus. An unknown eye has no nasal or temporal one."""
    known = {side: way.tolist() for side, way in side_directions(eye).items()}
    return {side: way for side, way in known.items() if eye != "unknown" or side in ("superior", "inferior")}


def bscan_doubt(reviewed: Reviewed) -> np.ndarray:
    """For each B-scan, one less its mean confidence. A-scans in which no retina was found count as wholly doubtful."""
    lines = reviewed.lines
    confidence = ascan_confidence(reviewed.surfaces).numpy()
    lost = np.isnan(reviewed.measurement.retina_thickness_um.numpy()) & ~lines.edited.any(axis=0)
    doubt = np.where(lost, 1, np.nan_to_num(1 - confidence))
    imaged = reviewed.scan.valid.any(axis=1)
    return (doubt * imaged).sum(axis=1) / imaged.sum(axis=1).clip(min=1)


def _told(step: Step) -> dict[str, Any]:
    return {
        **step.model_dump(include={"action", "who", "when", "why", "carried", "place"}),
        "surfaces": list(dict.fromkeys(stretch.surface for stretch in step.stretches)),
        "bscans": sorted({stretch.bscan for stretch in step.stretches}),
    }


def bscan_lines(reviewed: Reviewed, bscan: int) -> np.ndarray:
    """Shape (5, surface, ascan): the rows, their confidence, where they were edited, the model's, the device's."""
    lines, device = reviewed.lines, reviewed.stored.device_lines
    missing = np.full(lines.rows.shape[2], np.nan)
    parts = [part[:, bscan] for part in (lines.rows, lines.confidence, lines.edited, lines.model_rows)]
    return np.stack([*parts, [device[name][bscan] if name in device else missing for name in DEVICE_LINES]])


def en_face(reviewed: Reviewed, name: str) -> np.ndarray:
    """A map as on the fundus, superior up."""
    measurement = reviewed.measurement
    maps = {"retina_thickness": measurement.retina_thickness_um, "confidence": ascan_confidence(reviewed.surfaces)}
    maps |= measurement.maps
    if name not in maps:
        raise InputError(f'there is no map called "{name}"')
    middle_mm, half_width_mm = _map_frame(reviewed)
    values = torch.stack([maps[name]])
    return sample_upright(values, reviewed.scan.geometry, middle_mm, half_width_mm=half_width_mm, pixels=MAP_PX)[0]


def _map_frame(reviewed: Reviewed) -> tuple[np.ndarray, float]:
    """A square that holds the whole scan and a centred grid. It stays put when the fovea is moved."""
    geometry = reviewed.scan.geometry
    reach_mm = np.abs(np.vstack([geometry.starts_mm, geometry.ends_mm]) - geometry.center_mm).max()
    return geometry.center_mm, float(max(reach_mm, RADII_MM[-1]) * 1.1)
