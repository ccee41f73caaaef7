"""Carrying a reader's edit from one B-scan of a volume to its neighbours."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from oct_pipeline.corrections.journal import Journal
from oct_pipeline.corrections.line_edits import BY_HAND, CARRIED
from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.corrections.steps import LINE_EDITS, Step, Stretch
from oct_pipeline.errors import InputError
from oct_pipeline.review.track_line import track_line

# A hand that traces the model's line strays from it by up to this much.
_TREMOR_UM = 6.0
# In a neighbour, the model's fault may be this many times as large, and may reach this much further to each side.
_FAULT_GROWTH, _FAULT_SPREAD_UM = 1.5, 100.0


def steps_to_carry(journal: Journal, who: str) -> list[Step]:
    """The reader's last edit of lines: their latest strokes on one B-scan, back to their previous carry."""
    own = [step for step in journal.in_force(*LINE_EDITS, "carry") if step.who == who]
    strokes = list(itertools.dropwhile(lambda step: not step.by_hand, reversed(own)))
    return list(itertools.takewhile(lambda step: step.by_hand and step.bscans == strokes[0].bscans, strokes))[::-1]


def carried_stretches(reviewed: Reviewed, who: str, *, reach: int) -> list[Stretch]:
    """The reader's last edit, on `reach` B-scans to each side. Nothing that was done by hand is changed."""
    geometry, anatomy = reviewed.scan.geometry, reviewed.segmentation.surfaces.anatomy
    steps = steps_to_carry(reviewed.journal, who)
    if not steps or geometry.pattern != "volume":
        raise InputError("there is no edit to carry: edit a surface on a B-scan of a volume first")
    order = np.argsort(geometry.offsets_mm).tolist()
    found: list[Stretch] = []
    for stretch in _joined(steps, geometry.ascans):
        if stretch.surface not in anatomy.surface_names:
            continue
        place = order.index(stretch.bscan)
        for side in (order[place + 1 :][:reach], order[:place][::-1][:reach]):
            found += _carry_line(stretch, reviewed, side) if stretch.rows else _carry_mark(stretch, reviewed, side)
    if not found:
        raise InputError(
            "nothing was carried: the neighbouring B-scans were edited by hand there, or the edit would not change them"
        )
    return found


def _joined(steps: list[Step], ascans: int) -> Iterator[Stretch]:
    """What several strokes come to: the latest holds at each A-scan, and those that touch become one."""
    edits = [(edit, stretch) for step in steps for edit, stretch in step.line_edits()]
    for surface, bscan in dict.fromkeys((stretch.surface, stretch.bscan) for _, stretch in edits):
        kinds, rows = np.full(ascans, "", object), np.full(ascans, np.nan)
        for edit, stretch in edits:
            if (stretch.surface, stretch.bscan) == (surface, bscan):
                kinds[stretch.columns] = edit
                rows[stretch.columns] = stretch.rows or np.nan
        whole = Stretch(surface=surface, bscan=bscan, start=0, stop=ascans)
        for edit in LINE_EDITS:
            yield from _parts(whole.model_copy(update={"edit": edit}), bscan, kinds == edit, rows)


def _parts(stretch: Stretch, bscan: int, wanted: np.ndarray, rows: np.ndarray | None = None) -> Iterator[Stretch]:
    """The same edit on `bscan`, for each run of the stretch's A-scans that is `wanted`."""
    for (run,) in ndimage.find_objects(ndimage.label(wanted)[0]):
        drawn = rows[run].tolist() if rows is not None and stretch.edit == "draw" else ()
        place = {"bscan": bscan, "start": stretch.start + run.start, "stop": stretch.start + run.stop}
        yield stretch.model_copy(update=place | {"rows": tuple(drawn)})


def _carry_mark(stretch: Stretch, reviewed: Reviewed, bscans: list[int]) -> Iterator[Stretch]:
    """An unmeasurable stretch goes round hand work, and a restored one takes back only what was carried."""
    segmentation = reviewed.segmentation
    origin = segmentation.origin[segmentation.surfaces.anatomy.surface_names.index(stretch.surface), :, stretch.columns]
    for bscan in bscans:
        wanted = origin[bscan] == CARRIED if stretch.edit == "restore" else origin[bscan] != BY_HAND
        yield from _parts(stretch, bscan, wanted)


def _carry_line(stretch: Stretch, reviewed: Reviewed, bscans: list[int]) -> Iterator[Stretch]:
    """A drawn line follows the tissue. It stops at a B-scan with a line by hand, which is the better guide there."""
    segmentation, scan = reviewed.segmentation, reviewed.scan
    anatomy = segmentation.surfaces.anatomy
    surface = anatomy.surface_names.index(stretch.surface)
    model_rows = segmentation.model.stacked()[0].numpy()
    by_hand = segmentation.origin[:, :, stretch.columns] == BY_HAND
    hand_rows = np.where(by_hand, segmentation.surfaces.stacked()[0].numpy()[:, :, stretch.columns], np.nan)
    level = anatomy.depth_order.index(surface)
    above, below = anatomy.depth_order[:level], anatomy.depth_order[level + 1 :]

    model_lines = model_rows[surface, :, stretch.columns]
    most_up, most_down = _allowed_moves(np.array(stretch.rows) - model_lines[stretch.bscan], reviewed)
    open_bscans = list(itertools.takewhile(lambda bscan: np.isnan(hand_rows[surface, bscan]).all(), bscans))
    for bscan, tracked in zip(open_bscans, track_line(stretch, scan, model_rows, open_bscans, anatomy), strict=True):
        line = np.fmin(np.fmax(tracked, model_lines[bscan] - most_up), model_lines[bscan] + most_down).round(2)
        # Crossing another surface's line by hand would push that aside.
        line = np.fmax.reduce([line, *hand_rows[above, bscan]])
        line = np.fmin.reduce([line, *hand_rows[below, bscan]])
        wanted = (most_up + most_down > 0) & ~by_hand[surface, bscan]
        yield from _parts(stretch, bscan, wanted, line)


def _allowed_moves(correction: np.ndarray, reviewed: Reviewed) -> tuple[np.ndarray, np.ndarray]:
    """By how many rows a neighbour's line may move up, and down, at each A-scan of a stretch.

    It is the correction that is carried: where the reader agreed with the model, the neighbours keep their lines.
    """
    geometry, height = reviewed.scan.geometry, reviewed.scan.grey.shape[1]
    window = 2 * round(_FAULT_SPREAD_UM / 2 / geometry.lateral_um) + 1
    limits = []
    for sign in (-1, 1):
        # Where the model had no line, any move is allowed.
        fault = np.nan_to_num(sign * correction, nan=height)
        fault = np.where(fault * geometry.axial_um > _TREMOR_UM, fault, 0)
        spread = ndimage.uniform_filter1d(ndimage.maximum_filter1d(fault, window), window)
        limits.append((_FAULT_GROWTH * spread).round(2))
    return limits[0], limits[1]
