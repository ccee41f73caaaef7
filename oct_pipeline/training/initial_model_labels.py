"""In fine-tuning, the initial model's own answers stand in for whatever the user did not label.

Without them, those outputs would drift unseen.
"""

import dataclasses
from collections.abc import Collection

import numpy as np

from oct_pipeline.anatomy import CSI
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.training.labels import ABSENT, LabelledScan, mask_labels

_MIN_CONFIDENCE = 0.7
_UNSEEN_CONFIDENCE = 0.1


def with_initial_model_labels(scan: LabelledScan, segmenter: Segmenter, names: Collection[str]) -> LabelledScan:
    """The scan with the model's answers for the surfaces, lesions and landmarks in `names`.

    A line is used where the model is sure of it and it crosses none of the user's. The user's labels always stay.
    """
    found = segmenter(scan.as_scan())
    anatomy = scan.anatomy
    rows = np.full_like(scan.rows, np.nan)
    found_rows, found_confidence = (values[:, 0].cpu().numpy() for values in found.stacked())
    for name, line, confidence in zip(found.anatomy.surface_names, found_rows, found_confidence, strict=True):
        if name in names:
            index = anatomy.surface_names.index(name)
            rows[index] = np.where(confidence > _MIN_CONFIDENCE, line, np.nan)
            if index == CSI:
                rows[index, confidence < _UNSEEN_CONFIDENCE] = ABSENT

    order = anatomy.depth_order
    given = np.where(np.isfinite(scan.rows), scan.rows, np.nan)[order]
    deepest_above = np.fmax.accumulate(given)
    highest_under = np.fmin.accumulate(given[::-1])[::-1]
    crosses = np.isfinite(rows[order]) & ((rows[order] < deepest_above) | (rows[order] > highest_under))
    rows[order] = np.where(crosses, np.nan, rows[order])

    lesions = {name: mask_labels(mask[0].cpu().numpy()) for name, mask in found.lesions.items() if name in names}
    landmarks = {name: values[0].cpu().numpy() for name, values in found.landmarks.items() if name in names}
    return dataclasses.replace(
        scan,
        rows=np.where(np.isnan(scan.rows), rows, scan.rows),
        lesions={**lesions, **scan.lesions},
        landmarks={**landmarks, **scan.landmarks},
    )
