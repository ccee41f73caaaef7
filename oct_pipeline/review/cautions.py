"""What a reader should know about the corrections of a scan."""

from collections.abc import Iterator

import numpy as np

from oct_pipeline.corrections.remeasure import Reviewed
from oct_pipeline.corrections.step_words import bscan_words

# A brush often strays over a line, so a lesion is out of place only if this share of it is.
_MISPLACED_SHARE = 0.25


def cautions(reviewed: Reviewed) -> list[str]:
    return [*_unused_corrections(reviewed), *_misplaced_lesions(reviewed)]


def _unused_corrections(reviewed: Reviewed) -> Iterator[str]:
    """Surfaces and lesion classes may have been corrected under a model that had them."""
    steps = reviewed.journal.in_force()
    edited = {part.surface for step in steps for part in step.stretches}
    edited |= {patch.lesion for step in steps for patch in step.patches}
    if unused := sorted(edited - {"", *reviewed.segmentation.surfaces.anatomy.names}):
        yield f"Corrections of {', '.join(unused).upper()} are kept but not used: this model does not segment that."


def _misplaced_lesions(reviewed: Reviewed) -> Iterator[str]:
    """A line may have been drawn, or a lesion brushed, by another convention than the anatomy table's."""
    surfaces = reviewed.segmentation.surfaces
    edited = np.flatnonzero(reviewed.segmentation.edited_bscans).tolist()
    for name, mask in surfaces.lesions.items():
        lesion = surfaces.anatomy.lesion(name)
        pixels = {bscan: np.nonzero(mask[bscan].numpy()) for bscan in edited}
        for bound, is_outside, side in ((lesion.top, np.less, "over"), (lesion.bottom, np.greater, "under")):
            if not bound:
                continue
            line = surfaces.rows_of(bound).numpy()
            bscans = [
                bscan
                for bscan, (rows, ascans) in pixels.items()
                if is_outside(rows, line[bscan, ascans]).sum() > _MISPLACED_SHARE * len(rows)
            ]
            if bscans:
                yield (
                    f"The {bound.upper()} line should pass {side} {lesion.words.lower()}, and on {bscan_words(bscans)} "
                    "it does not. Layer thicknesses rely on that: undo, redraw the line, or erase the lesion."
                )
