"""Applying a reader's edits of surfaces to the model's lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.biomarkers.segmentation_checks import DOUBTFUL_CONFIDENCE
from oct_pipeline.corrections.steps import Step

# Where a line comes from.
FROM_MODEL, BY_HAND, CARRIED = 0, 1, 2
# Nobody has looked at a carried line, so it is doubtful; but only just, since carrying must not make a scan fail.
CARRIED_CONFIDENCE = DOUBTFUL_CONFIDENCE - 0.01


class EditedLines(NamedTuple):
    """Arrays (surface, bscan, ascan), with the surfaces in the anatomy's order."""

    rows: np.ndarray
    origin: np.ndarray
    """`FROM_MODEL`, `BY_HAND` or `CARRIED`."""
    confidence: np.ndarray
    """That of the edits; NaN where there is none."""


def edit_lines(model_rows: np.ndarray, steps: Sequence[Step], anatomy: Anatomy = SEVEN_SURFACES) -> EditedLines:
    """The lines after `steps`. Edits of a surface that `anatomy` lacks are passed over.

    A drawn line pushes aside the surfaces that it would cross. They spring back if it is redrawn or restored.
    """
    order = anatomy.depth_order
    levels = {anatomy.surface_names[index]: level for level, index in enumerate(order)}
    edits = [(step, edit, part) for step in steps for edit, part in step.line_edits() if part.surface in levels]
    rows = model_rows[order]
    latest = np.full(rows.shape, -1, np.int32)
    for number, (_, edit, stretch) in enumerate(edits):
        latest[levels[stretch.surface], stretch.bscan, stretch.columns] = -1 if edit == "restore" else number
    for number, (_, _, stretch) in enumerate(edits):
        level, stack = levels[stretch.surface], rows[:, stretch.bscan, stretch.columns]
        holds = latest[level, stretch.bscan, stretch.columns] == number
        line = np.where(holds, np.array(stretch.rows or np.nan, np.float32), np.nan)
        np.copyto(stack[:level], line, where=stack[:level] > line)
        np.copyto(stack[level + 1 :], line, where=stack[level + 1 :] < line)
        np.copyto(stack[level], line, where=holds)

    # The last entry of each list is for A-scans without an edit, whose number is -1.
    origins = [BY_HAND if step.by_hand else CARRIED for step, *_ in edits] + [FROM_MODEL]
    confidences = [CARRIED_CONFIDENCE if step.action == "carry" else 1 for step, *_ in edits] + [np.nan]
    back = np.argsort(order)
    latest = latest[back]
    return EditedLines(rows[back], np.array(origins, np.uint8)[latest], np.array(confidences, np.float32)[latest])
