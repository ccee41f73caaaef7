"""Applying a reader's edits to the model's lesions."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from oct_pipeline.corrections.steps import Patch, Step
from oct_pipeline.scan import Surfaces

# Pixels that touch at a corner belong to one lesion. Between B-scans, only those at the same place do.
_IN_PLANE = np.ones((3, 3), bool)
_IN_VOLUME = np.stack([np.pad([[True]], 1), _IN_PLANE, np.pad([[True]], 1)])


def edit_lesions(model: Surfaces, steps: Sequence[Step]) -> dict[str, np.ndarray]:
    """Each class's mask (bscan, row, ascan) after `steps`. No edit of a line changes a lesion.

    What is brushed takes its pixels from the other classes. Edits of a class that the model lacks are passed over.
    """
    masks = {name: mask.numpy().copy() for name, mask in model.lesions.items()}
    for step in steps:
        for patch in step.patches:
            if patch.lesion and patch.lesion not in masks:
                continue
            if step.action == "remove":
                _remove(masks[patch.lesion][patch.bscan], patch)
                continue
            for name, mask in masks.items():
                if step.action == "brush" or patch.lesion in ("", name):
                    _fill(mask[patch.bscan], patch, step.action == "brush" and name == patch.lesion)
    return masks


def lesion_at(masks: Mapping[str, np.ndarray], pixel: tuple[int, int, int], *, through_volume: bool) -> list[Patch]:
    """The connected lesion that holds the pixel (bscan, row, ascan), on its own B-scan or on all; or nothing."""
    name = next((name for name, mask in masks.items() if mask[pixel]), None)
    if name is None:
        return []
    bscan, row, ascan = pixel
    first, stop = (0, None) if through_volume else (bscan, bscan + 1)
    labels, _ = ndimage.label(masks[name][first:stop], _IN_VOLUME)
    chosen = labels == labels[bscan - first, row, ascan]
    return [Patch.from_mask(mask, lesion=name, bscan=index) for index, mask in enumerate(chosen, first) if mask.any()]


def _fill(bscan: np.ndarray, patch: Patch, value: bool) -> None:
    for ascan, top, stop in patch.runs:
        bscan[top:stop, ascan] = value


def _remove(bscan: np.ndarray, patch: Patch) -> None:
    """Another model outlines the lesion a little otherwise, so whatever lies mostly within the patch goes whole."""
    runs = np.array(patch.runs)
    around = np.s_[
        max(runs[:, 1].min() - 1, 0) : runs[:, 2].max() + 1, max(runs[:, 0].min() - 1, 0) : runs[:, 0].max() + 2
    ]
    area = patch.mask(bscan.shape)
    if (bscan[around] & ~area[around]).any():
        labels, count = ndimage.label(bscan, _IN_PLANE)
        within = np.bincount(labels[area], minlength=count + 1) > np.bincount(labels.ravel()) / 2
        bscan[within[labels]] = False
    _fill(bscan, patch, False)
