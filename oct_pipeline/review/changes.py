"""What the browser may ask for, and the step that each request adds to the journal."""

import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, StringConstraints

from oct_pipeline.corrections.apply import place_of
from oct_pipeline.corrections.journal import SURFACE_EDITS, Action, Record, Step, Stretch, pin_lines
from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.errors import InputError
from oct_pipeline.review.carrying import carried

MAX_NAME, MAX_REASON, MAX_REACH = 100, 2000, 20
_MAX_MISS_MM = 1.0


class Change(Record):
    action: Action | Literal["carry"]
    revision: str
    """The journal's revision that the reader was looking at."""
    who: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME)]
    why: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_REASON)] = ""
    stretches: tuple[Stretch, ...] = Field((), max_length=7)
    center_mm: tuple[float, float] | None = None
    reach: int = Field(1, ge=1, le=MAX_REACH)
    """For `carry`: how many B-scans on each side."""


def step_for(change: Change, reviewed: Reviewed, out: Path) -> Step:
    """Raises `InputError` if the change does not fit the scan as it stands."""
    journal, action = reviewed.journal, change.action
    fields: dict[str, Any] = {"action": action}
    if action in SURFACE_EDITS:
        fields["stretches"] = _checked(change, reviewed)
    elif action == "carry":
        if not (last := carriable(reviewed)):
            raise InputError("there is no edit to carry: edit a stretch of a volume's B-scan first")
        stretches = [part for one in last.stretches for part in carried(one, reviewed, reach=change.reach)]
        if not stretches:
            raise InputError("the neighbouring B-scans have been drawn by hand there, and are left as they are")
        fields = {"action": last.action, "stretches": stretches, "carried": True}
    elif action == "center":
        fields["place"] = change.center_mm and _place(np.array(change.center_mm), reviewed)
    elif action in ("undo", "redo") and not journal.stacks()[action == "redo"]:
        raise InputError(f"there is nothing to {action}")
    elif action in ("reject", "note") and not change.why:
        raise InputError("say why the scan is rejected" if action == "reject" else "the note is empty")
    elif action == "accept":
        if reviewed.row["qc"] == "fail" and not change.why:
            raise InputError("say why the scan is accepted although it has failed")
        fields["lines"] = journal.pin or pin_lines(out, reviewed.stored)
    now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    return Step(who=change.who, when=now, why=change.why, **fields)


def carriable(reviewed: Reviewed) -> Step | None:
    """The last edit that was made by hand, if the scan has neighbouring B-scans."""
    by_hand = [step for step in reviewed.journal.in_force(*SURFACE_EDITS) if not step.carried]
    return by_hand[-1] if by_hand and reviewed.scan.geometry.pattern == "volume" else None


def _checked(change: Change, reviewed: Reviewed) -> tuple[Stretch, ...]:
    bscans, height, ascans = reviewed.scan.grey.shape
    if not change.stretches:
        raise InputError("name the stretch to edit")
    for stretch in change.stretches:
        if bool(stretch.rows) != (change.action == "draw"):
            raise InputError("a drawn stretch needs rows, and no other takes any")
        if stretch.bscan >= bscans or stretch.stop > ascans or not all(0 <= row <= height - 1 for row in stretch.rows):
            raise InputError(f"the stretch lies outside the scan of {bscans} x {height} x {ascans} pixels")
    if change.action == "restore" and not any(reviewed.lines.edited[one.index].any() for one in change.stretches):
        raise InputError("that stretch has not been edited")
    return change.stretches


def _place(point_mm: np.ndarray, reviewed: Reviewed) -> tuple[float, float]:
    geometry = reviewed.scan.geometry
    if np.abs(geometry.positions_mm() - point_mm).max(axis=2).min() > _MAX_MISS_MM:
        raise InputError(f"the fovea must lie within {_MAX_MISS_MM:g} mm of the scanned area")
    return place_of(point_mm, geometry)
