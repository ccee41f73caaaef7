"""Surfaces from a mask that gives each pixel a layer."""

from collections.abc import Mapping

import numpy as np

from oct_pipeline.anatomy import Anatomy

Spans = Mapping[int, tuple[str, str]]
"""For each value of a mask, the surfaces above and under it."""


def rows_from_labels(labels: np.ndarray, layers: Spans, lesions: Spans, anatomy: Anatomy) -> dict[str, np.ndarray]:
    """The row of every surface that bounds one of `layers`, in each A-scan of `labels` (ascan, row).

    A surface is put where the fewest pixels end up on its wrong side, so stray pixels do not move it. A lesion counts
    as the tissue that it lies in. An A-scan without labels has NaN, as has the choroid's border without a choroid.
    """
    height = labels.shape[1]
    spans = {value: [anatomy.surface(name).depth for name in span] for value, span in {**lesions, **layers}.items()}
    top, bottom = _tissue(np.isin(labels, list(spans)))
    depth = np.arange(height)
    outside = (depth < top[:, None]).astype(np.int8) - (depth >= bottom[:, None])
    rows = {}
    for name in dict.fromkeys(name for span in layers.values() for name in span):
        here = anatomy.surface(name).depth
        # 1 for a value that lies above the surface, -1 for one under it, and 0 for one that tells nothing.
        sides = np.zeros(max(int(labels.max(initial=0)), *spans) + 1, np.int8)
        for value, (upper, lower) in spans.items():
            sides[value] = int(lower <= here) - int(upper >= here)
        edges = _running_sums(np.where(outside == 0, sides[labels], outside)).argmax(axis=1)
        rows[name] = np.where(bottom > top, edges - 0.5, np.nan).astype(np.float32)
    if {"bm", "csi"} <= rows.keys():
        rows["csi"][(rows["csi"] <= rows["bm"]) | (bottom == height)] = np.nan
    return rows


def _tissue(is_labelled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In each A-scan, the first row and the row after the last of the stretch that is most fully labelled."""
    sums = _running_sums(2 * is_labelled.astype(np.int8) - 1)
    bottom = (sums - np.minimum.accumulate(sums, axis=1)).argmax(axis=1)
    top = np.where(np.arange(sums.shape[1]) <= bottom[:, None], sums, sums.shape[1]).argmin(axis=1)
    return top, bottom


def _running_sums(values: np.ndarray) -> np.ndarray:
    """The sum above each edge between rows, the top edge included."""
    return np.pad(values.cumsum(axis=1, dtype=np.int16), ((0, 0), (1, 0)))
