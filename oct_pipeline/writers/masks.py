"""Surfaces as a layer for each pixel."""

import numpy as np

from oct_pipeline.anatomy import LAYERS


def layer_mask(rows: np.ndarray, height: int) -> np.ndarray:
    """From rows (surface, bscan, ascan): 1 to 6 where a pixel's centre lies in that layer, otherwise 0.

    The shape is (bscan, row, ascan). A layer is left out wherever either of its surfaces is unmeasurable.
    """
    depth = np.arange(height, dtype=np.float32)[:, None]
    mask = np.zeros((rows.shape[1], height, rows.shape[2]), np.uint8)
    # A B-scan at a time stays in the processor's cache. Layers never overlap, so they can be added.
    for bscan, lines in zip(mask, rows.swapaxes(0, 1), strict=True):
        for layer in range(len(LAYERS)):
            bscan += ((depth >= lines[layer]) & (depth < lines[layer + 1])).view(np.uint8) * np.uint8(layer + 1)
    return mask
