"""Whether a step can stand beside steps that its reader had not seen."""

from collections.abc import Iterable

from oct_pipeline.corrections.journal import Journal
from oct_pipeline.corrections.steps import DECISIONS, Step


def first_conflict(step: Step, journal: Journal, unseen: Iterable[int]) -> int | None:
    """The number of the first of the journal's `unseen` steps that `step` would override or vouch for unawares."""
    for number in unseen:
        if _conflicts(step, journal.steps[number], journal.acted_on(number)):
            return number
    return None


def _conflicts(step: Step, unseen: Step, its_target: Step | None) -> bool:
    if "note" in (step.action, unseen.action):
        return False
    if step.action in ("accept", "refresh"):
        return True
    if step.action in ("undo", "redo"):
        # The reader has worked in another tab, so the step that they mean is no longer their last.
        return unseen.who == step.who
    other = its_target or unseen
    if step.action in DECISIONS:
        return other.action in DECISIONS
    if step.action == "center":
        return other.action == "center"
    if step.action == "carry":
        # It goes round whatever was done by hand, seen or not.
        return False
    lines_overlap = any(mine.overlaps(theirs) for mine in step.stretches for theirs in other.stretches)
    return lines_overlap or any(mine.overlaps(theirs) for mine in step.patches for theirs in other.patches)
