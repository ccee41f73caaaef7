"""Surfaces as a label for each pixel."""

import itertools
from typing import NamedTuple

import numpy as np

from oct_pipeline.anatomy import LAYERS, SEVEN_SURFACES, Anatomy
from oct_pipeline.scan import Surfaces


class Label(NamedTuple):
    name: str
    words: str


def layer_labels() -> list[Label]:
    words = {layer.name: layer.words for layer in SEVEN_SURFACES.layers}
    return [Label(name, words[name]) for name in LAYERS]


def layer_mask(surfaces: Surfaces, height: int) -> np.ndarray:
    """uint8 (bscan, row, ascan): the six layers, 1 to 6 in depth order."""
    return _between(surfaces.rows.cpu().numpy(), height)


def slab_labels(anatomy: Anatomy) -> list[Label]:
    ordered = [anatomy.surfaces[index] for index in anatomy.depth_order]
    return [
        Label(f"{top.name}_to_{bottom.name}", f"{top.words} to {bottom.words}")
        for top, bottom in itertools.pairwise(ordered)
    ]


def slab_mask(surfaces: Surfaces, height: int) -> np.ndarray:
    """As `layer_mask`, for the tissue between each surface and the next when the extra surfaces are among them."""
    rows, _ = surfaces.stacked()
    return _between(rows[surfaces.anatomy.depth_order].cpu().numpy(), height)


def _between(rows: np.ndarray, height: int) -> np.ndarray:
    """From rows (surface, bscan, ascan): n where a pixel's centre lies between surfaces n - 1 and n.

    It is 0 wherever either of those is unmeasurable.
    """
    depth = np.arange(height, dtype=np.float32)[:, None]
    mask = np.zeros((rows.shape[1], height, rows.shape[2]), np.uint8)
    # A B-scan at a time stays in the processor's cache.
    for bscan, lines in zip(mask, rows.swapaxes(0, 1), strict=True):
        for number, (top, bottom) in enumerate(itertools.pairwise(lines), 1):
            np.putmask(bscan, (depth >= top) & (depth < bottom), number)
    return mask
