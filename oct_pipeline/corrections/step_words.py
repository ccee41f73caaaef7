"""A journal's steps in words."""

import numpy as np

from oct_pipeline.anatomy import Anatomy
from oct_pipeline.clinic_words import layer_words
from oct_pipeline.corrections.journal import Journal
from oct_pipeline.corrections.steps import Step

_WORDS = {
    "draw": "Drew {surfaces} on {bscans}",
    "unmeasurable": "Marked {surfaces} unmeasurable on {bscans}",
    "restore": "Restored {surfaces} on {bscans}",
    "carry": "Carried an edit of {surfaces} to {bscans}",
    "brush": "Brushed {lesions} on {bscans}",
    "erase": "Erased {lesions} on {bscans}",
    "remove": "Removed {lesions} from {bscans}",
    "center": "Placed the fovea",
    "accept": "Accepted",
    "reject": "Rejected",
    "reopen": "Withdrew the decision",
    "refresh": "Took the latest run's lines",
    "note": "Note",
    "undo": "Undid",
    "redo": "Redid",
}


def step_words(journal: Journal, number: int, anatomy: Anatomy) -> str:
    """Such as "Drew BM on B-scan 21". An undo or a redo names the step that it acted on."""
    words = _own_words(journal.steps[number], anatomy)
    target = journal.acted_on(number)
    return f"{words} “{_own_words(target, anatomy)}”" if target else words


def _own_words(step: Step, anatomy: Anatomy) -> str:
    if step.action == "center" and step.place is None:
        return "Went back to the automatic centre"
    surfaces = dict.fromkeys(stretch.surface.upper() for stretch in step.stretches)
    lesions = dict.fromkeys(layer_words(patch.lesion, anatomy).lower() or "lesions" for patch in step.patches)
    pattern = _WORDS["carry" if step.carried else step.action]
    return pattern.format(surfaces=", ".join(surfaces), lesions=", ".join(lesions), bscans=bscan_words(step.bscans))


def bscan_words(bscans: list[int]) -> str:
    """Such as "B-scans 3 to 5, 8". Readers count from 1."""
    runs = np.split(np.add(bscans, 1), np.flatnonzero(np.diff(bscans) > 1) + 1) if bscans else []
    spans = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)
    return f"B-scans {spans}" if len(bscans) > 1 else f"B-scan {spans}"
