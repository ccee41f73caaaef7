"""What the browser is told about one scan: plain values and arrays, in the export's own B-scan order and columns."""

from typing import Any

import numpy as np
import torch

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import Anatomy, Lesion, Surface
from oct_pipeline.biomarkers.etdrs import RADII_MM, side_directions
from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.biomarkers.segmentation_checks import ascan_confidence
from oct_pipeline.columns import CENTRAL_SUBFIELDS
from oct_pipeline.corrections.accepted_copies import same_segmentation
from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.corrections.step_words import step_words
from oct_pipeline.errors import InputError
from oct_pipeline.reports.color_scales import MARK_COLORS
from oct_pipeline.reports.feature_tables import feature_tables
from oct_pipeline.reports.scan_page import central_bscan
from oct_pipeline.review.carry_edits import steps_to_carry
from oct_pipeline.review.cautions import cautions
from oct_pipeline.review.doubt import bscan_doubt, opening_bscan
from oct_pipeline.scan import Eye

MAP_PX = 256
# By the last word of a map's name: its kind of colour scale, and its unit. All other maps are of reflectivity.
_SCALES = {
    "thickness": ("depth", "um"),
    "height": ("depth", "um"),
    "extent": ("share", ""),
    "confidence": ("confidence", ""),
}


def scan_view(reviewed: Reviewed) -> dict[str, Any]:
    scan, segmentation, journal = reviewed.scan, reviewed.segmentation, reviewed.journal
    geometry, anatomy = scan.geometry, segmentation.surfaces.anatomy
    doubt = bscan_doubt(reviewed)
    middle_mm, half_width_mm = _map_frame(reviewed)
    localizer = scan.localizer and {"size_mm": scan.localizer.size_mm.tolist(), "width": scan.localizer.grey.shape[1]}
    carriers = [who for who in journal.correctors if geometry.pattern == "volume" and steps_to_carry(journal, who)]
    return {
        "row": reviewed.row,
        "revision": journal.revision,
        "surfaces": [_surface_row(surface, anatomy) for surface in anatomy.surfaces],
        "lesions": [_anatomy_row(anatomy.lesion(name)) for name in segmentation.surfaces.lesions],
        "maps": _map_menu(reviewed),
        "tables": feature_tables(reviewed.row, anatomy, subfields=CENTRAL_SUBFIELDS),
        "shape": scan.grey.shape,
        "occupied_rows": _occupied_rows(reviewed),
        "starts_mm": geometry.starts_mm.tolist(),
        "ends_mm": geometry.ends_mm.tolist(),
        "center_mm": reviewed.measurement.center_mm.tolist(),
        "map_middle_mm": middle_mm.tolist(),
        "map_half_width_mm": half_width_mm,
        "localizer": localizer,
        "sides": sides(scan.eye),
        "doubt": doubt.tolist(),
        "central_bscan": central_bscan(scan, reviewed.measurement),
        "opening_bscan": opening_bscan(reviewed, doubt),
        "edited": segmentation.edited_bscans.tolist(),
        "has_device_lines": any(surface.device_line in reviewed.stored.device_lines for surface in anatomy.surfaces),
        "newer_lines": not same_segmentation(segmentation.model, reviewed.latest_output),
        "cautions": cautions(reviewed),
        "marks": _marks(reviewed),
        "undo": [{"who": who, "step": number} for who, number in journal.undoable().items()],
        "redo": [{"who": who, "step": number} for who, number in journal.redoable().items()],
        "can_carry": carriers,
        "history": _history(reviewed),
    }


def sides(eye: Eye) -> dict[str, list[float]]:
    """The way to each side on the fundus. An unknown eye has no nasal or temporal one."""
    known = {side: way.tolist() for side, way in side_directions(eye).items()}
    return {side: way for side, way in known.items() if eye != "unknown" or side in ("superior", "inferior")}


def bscan_lines(reviewed: Reviewed, bscan: int) -> np.ndarray:
    """Shape (5, surface, ascan): the rows, their confidence, their origin, the model's rows, and the device's."""
    segmentation, device_lines = reviewed.segmentation, reviewed.stored.device_lines
    rows, confidence = segmentation.surfaces.stacked()
    parts = [part[:, bscan] for part in (rows, confidence, segmentation.origin, segmentation.model.stacked()[0])]
    missing = np.full(rows.shape[1:], np.nan)
    device = [device_lines.get(surface.device_line, missing)[bscan] for surface in segmentation.model.anatomy.surfaces]
    return np.stack([*parts, device])


def bscan_lesions(reviewed: Reviewed, bscan: int) -> np.ndarray:
    """Shape (row, ascan): 0 where there is no lesion, and otherwise its class's place in the view's list, from 1."""
    labels = np.zeros(reviewed.scan.grey.shape[1:], np.uint8)
    for label, mask in enumerate(reviewed.segmentation.surfaces.lesions.values(), 1):
        labels[mask[bscan].numpy()] = label
    return labels


def en_face(reviewed: Reviewed, name: str) -> np.ndarray:
    """A map as on the fundus, superior up."""
    maps, geometry = _maps(reviewed), reviewed.scan.geometry
    if name not in maps:
        raise InputError(f'there is no map called "{name}"')
    middle_mm, half_width_mm = _map_frame(reviewed)
    return sample_upright(torch.stack([maps[name]]), geometry, middle_mm, half_width_mm=half_width_mm, pixels=MAP_PX)[0]


def _anatomy_row(row: Surface | Lesion) -> dict[str, Any]:
    return {"name": row.name, "words": row.words, "color": row.color, "key": row.key}


def _maps(reviewed: Reviewed) -> dict[str, torch.Tensor]:
    measurement = reviewed.measurement
    confidence = ascan_confidence(reviewed.segmentation.surfaces)
    first = {"retina_thickness": measurement.retina_thickness_um, "confidence": confidence}
    return {**first, **measurement.endpoint_maps, **measurement.maps}


def _map_menu(reviewed: Reviewed) -> list[dict[str, str]]:
    """Each map's words, unit and kind of colour scale, with the maps of one layer together."""
    items = []
    for name in _maps(reviewed):
        label = clinic_words.map_label(name, reviewed.segmentation.surfaces.anatomy)
        if name == "confidence":
            label = clinic_words.Label("Segmentation", "confidence in ILM, RPE and BM")
        scale, unit = _SCALES.get(name.rpartition("_")[2], ("grey", "grey"))
        items.append({"name": name, **label._asdict(), "scale": scale, "unit": clinic_words.unit_words(unit)})
    groups = [item["group"] for item in items]
    return sorted(items, key=lambda item: groups.index(item["group"]))


def _occupied_rows(reviewed: Reviewed) -> list[float]:
    """The rows that a fitted view must show."""
    known = reviewed.segmentation.model.rows[:, :, ::8].numpy()
    known = known[np.isfinite(known)]
    if not known.size or reviewed.stored.provenance["qc"] == "fail":
        return [0, reviewed.scan.grey.shape[1]]
    return np.percentile(known, [0.1, 99.9]).tolist()


def _marks(reviewed: Reviewed) -> list[dict[str, Any]]:
    """The endpoints that follow from the lines and the image. For each B-scan, where each starts and stops."""
    maps, marks = reviewed.measurement.endpoint_maps, []
    for name, color in MARK_COLORS.items():
        found = maps[f"{name}_extent" if f"{name}_extent" in maps else f"{name}_height"].numpy() > 0
        edges = [np.flatnonzero(np.diff(ascans, prepend=False, append=False)) for ascans in found]
        runs = [places.reshape(-1, 2).tolist() for places in edges]
        marks.append({"words": clinic_words.layer_words(name), "color": color, "runs": runs})
    return marks


def _surface_row(surface: Surface, anatomy: Anatomy) -> dict[str, Any]:
    """With where its line passes at lesions: "under subretinal fluid", say."""
    over = [f"over {lesion.words.lower()}" for lesion in anatomy.lesions if lesion.top == surface.name]
    under = [f"under {lesion.words.lower()}" for lesion in anatomy.lesions if lesion.bottom == surface.name]
    return _anatomy_row(surface) | {"depth": surface.depth, "passes": " and ".join([*over, *under])}


def _history(reviewed: Reviewed) -> list[dict[str, Any]]:
    journal, anatomy = reviewed.journal, reviewed.segmentation.surfaces.anatomy
    in_force = set(journal.numbers_in_force())
    return [
        {
            **step.model_dump(include={"action", "who", "when", "why"}),
            "words": step_words(journal, number, anatomy),
            "bscans": (journal.acted_on(number) or step).bscans,
            "undone": number not in in_force and step.action not in ("undo", "redo", "note"),
        }
        for number, step in enumerate(journal.steps)
    ]


def _map_frame(reviewed: Reviewed) -> tuple[np.ndarray, float]:
    """A square that holds the whole scan and a centred grid. It stays put when the fovea is moved."""
    geometry = reviewed.scan.geometry
    reach_mm = np.abs(np.vstack([geometry.starts_mm, geometry.ends_mm]) - geometry.center_mm).max()
    return geometry.center_mm, float(max(reach_mm, RADII_MM[-1]) * 1.1)
