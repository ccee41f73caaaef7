"""What the browser may ask for, and the step that each request adds to the journal."""

import datetime
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, StringConstraints

from oct_pipeline.corrections.accepted_copies import write_copy
from oct_pipeline.corrections.apply import fits, place_of
from oct_pipeline.corrections.conflicts import first_conflict
from oct_pipeline.corrections.lesion_edits import lesion_at
from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.corrections.step_words import step_words
from oct_pipeline.corrections.steps import LINE_EDITS, Action, Patch, Record, Step, Stretch
from oct_pipeline.errors import InputError
from oct_pipeline.review.carry_edits import carried_stretches

MAX_NAME, MAX_REASON, MAX_REACH = 100, 2000, 20
_MAX_PARTS = 64
_MAX_MISS_MM = 1.0
# What a reader is told when a field that they type in is not valid.
FIELD_ADVICE = {
    "who": f"enter your name as the reader, in up to {MAX_NAME} characters",
    "why": f"a reason or a note may have up to {MAX_REASON} characters",
    "reach": f"carry to between 1 and {MAX_REACH} B-scans on each side",
}


class Conflict(Exception):
    """The change would override, or vouch for, a step that its reader has not seen."""


class ChangeRequest(Record):
    action: Action
    revision: str
    """The journal's revision that the reader was looking at."""
    who: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME)]
    why: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_REASON)] = ""
    stretches: tuple[Stretch, ...] = Field((), max_length=_MAX_PARTS)
    patches: tuple[Patch, ...] = Field((), max_length=_MAX_PARTS)
    center_mm: tuple[float, float] | None = None
    reach: int = Field(1, ge=1, le=MAX_REACH)
    """For `carry`: how many B-scans on each side."""
    pixel: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0)
    """For `remove`: the B-scan, row and A-scan of a pixel of the lesion."""
    through_volume: bool = False
    """For `remove`: whether the lesion also goes from the other B-scans that it reaches into."""


def step_for(change: ChangeRequest, reviewed: Reviewed, out: Path, *, steps_seen: int) -> Step:
    """The step for a change by a reader who has seen the journal's first `steps_seen` steps.

    Raises `InputError` if it does not fit the scan, and `Conflict` if it does not fit the later steps.
    """
    journal, segmentation = reviewed.journal, reviewed.segmentation
    now = datetime.datetime.now(datetime.UTC)
    step = Step(action=change.action, who=change.who, when=now, why=change.why, **_fields(change, reviewed))
    if not fits(step, segmentation.model):
        raise _outside(reviewed)
    number = first_conflict(step, journal, range(steps_seen, len(journal.steps)))
    if number is not None:
        words = step_words(journal, number, segmentation.surfaces.anatomy)
        raise Conflict(f"Not saved: {journal.steps[number].who} has changed this scan meanwhile. {words}.")
    _check_is_meant(step, reviewed)
    if step.action == "accept":
        copy = journal.accepted_copy or write_copy(
            out, segmentation.model, segmenter=segmentation.segmenter, model_sha256=segmentation.model_sha256
        )
        return step.model_copy(update={"lines": copy})
    return step


def _fields(change: ChangeRequest, reviewed: Reviewed) -> dict[str, Any]:
    """What the step holds beside its action, reader, time and reason."""
    action, journal = change.action, reviewed.journal
    if action in LINE_EDITS:
        return {"stretches": _checked_stretches(change, reviewed)}
    if action == "carry":
        return {"stretches": carried_stretches(reviewed, change.who, reach=change.reach)}
    if action in ("brush", "erase"):
        return {"patches": _checked_patches(change, reviewed)}
    if action == "remove":
        return {"patches": _clicked_lesion(change, reviewed)}
    if action == "center":
        return {"place": change.center_mm and _place(np.array(change.center_mm), reviewed)}
    if action in ("undo", "redo"):
        targets = journal.undoable() if action == "undo" else journal.redoable()
        if change.who not in targets:
            raise InputError(f"{change.who} has nothing to {action} on this scan")
        return {"target": targets[change.who]}
    if action == "reject" and not change.why:
        raise InputError("say why the scan is rejected")
    if action == "note" and not change.why:
        raise InputError("the note is empty")
    return {}


def _checked_stretches(change: ChangeRequest, reviewed: Reviewed) -> tuple[Stretch, ...]:
    if not change.stretches:
        raise InputError("name the stretch to edit")
    for stretch in change.stretches:
        if stretch.surface not in reviewed.segmentation.surfaces.anatomy.surface_names:
            raise InputError(f'this scan has no surface called "{stretch.surface}"')
        if stretch.edit or bool(stretch.rows) != (change.action == "draw"):
            raise InputError("a drawn stretch needs rows, and no other takes any")
        if not all(0 <= row <= reviewed.scan.grey.shape[1] - 1 for row in stretch.rows):
            raise _outside(reviewed)
    return change.stretches


def _checked_patches(change: ChangeRequest, reviewed: Reviewed) -> tuple[Patch, ...]:
    lesions = reviewed.segmentation.surfaces.lesions
    if not lesions:
        raise InputError("this scan was segmented without lesions; run it with a model that knows them")
    if not change.patches:
        raise InputError("name the pixels to edit")
    for patch in change.patches:
        if patch.lesion not in lesions and (patch.lesion or change.action == "brush"):
            raise InputError(f'this scan has no lesion class called "{patch.lesion}"')
    return change.patches


def _clicked_lesion(change: ChangeRequest, reviewed: Reviewed) -> list[Patch]:
    if any(index >= size for index, size in zip(change.pixel, reviewed.scan.grey.shape, strict=True)):
        raise _outside(reviewed)
    masks = {name: mask.numpy() for name, mask in reviewed.segmentation.surfaces.lesions.items()}
    patches = lesion_at(masks, change.pixel, through_volume=change.through_volume)
    if not patches:
        raise InputError("there is no lesion at that point; click inside one")
    return patches


def _check_is_meant(step: Step, reviewed: Reviewed) -> None:
    """A stray stroke must not withdraw an acceptance, and a failed scan is accepted only with a reason."""
    segmentation = reviewed.segmentation
    if step.action == "restore":
        names, edited = segmentation.surfaces.anatomy.surface_names, segmentation.edited
        if not any(edited[names.index(part.surface), part.bscan, part.columns].any() for part in step.stretches):
            raise InputError("that stretch has not been edited")
    if step.action == "erase":
        shape, masks = reviewed.scan.grey.shape[1:], segmentation.surfaces.lesions.values()
        if not any(mask[patch.bscan].numpy()[patch.mask(shape)].any() for patch in step.patches for mask in masks):
            raise InputError("there is no lesion there to erase")
    if step.action == "accept" and reviewed.row["qc"] == "fail" and not step.why:
        raise InputError("say why the scan is accepted although it has failed")


def _outside(reviewed: Reviewed) -> InputError:
    return InputError("the edit lies outside the scan of {} x {} x {} pixels".format(*reviewed.scan.grey.shape))


def _place(point_mm: np.ndarray, reviewed: Reviewed) -> tuple[float, float]:
    geometry = reviewed.scan.geometry
    if np.abs(geometry.positions_mm() - point_mm).max(axis=2).min() > _MAX_MISS_MM:
        raise InputError(f"the fovea must lie within {_MAX_MISS_MM:g} mm of the scanned area")
    return place_of(point_mm, geometry)
