"""Choosing the part of each B-scan that a network is shown."""

import torch
from torch import Tensor

from oct_pipeline.segmentation.network import ROW_MULTIPLE
from oct_pipeline.segmentation.preparation import BLOCK_ROWS

_ROWS_ABOVE_RETINA, _ROWS_UNDER_RPE = 24, 168


def tissue_windows(blocks: Tensor) -> tuple[list[int], list[int]]:
    """The first row and the height of the part of each image that holds retina and choroid.

    Both are multiples of the networks' stride, so that where a window begins barely changes what they see.
    """
    blocks = blocks[:, 0]
    count = blocks.shape[1]
    background = blocks.flatten(1).quantile(0.25, dim=1)[:, None, None]
    above_background = blocks - background
    peak = above_background.amax(dim=1, keepdim=True)
    typical = peak.median(dim=2, keepdim=True).values
    index = torch.arange(count, device=blocks.device)[:, None]
    # Two blocks in a row, since the posterior hyaloid is as bright as retina but thin.
    solid = torch.minimum(above_background, above_background.roll(-1, dims=1))
    first = torch.where(solid >= 0.3 * typical, index, count - 1).amin(dim=(1, 2))
    last = torch.where((above_background >= 0.8 * peak) & (peak >= 0.5 * typical), index, 0).amax(dim=(1, 2))
    tops = (first.minimum(last) * BLOCK_ROWS - _ROWS_ABOVE_RETINA).clamp(min=0) // ROW_MULTIPLE
    bottoms = -(-(last * BLOCK_ROWS + _ROWS_UNDER_RPE).clamp(max=count * BLOCK_ROWS) // ROW_MULTIPLE)
    return (tops * ROW_MULTIPLE).tolist(), ((bottoms - tops) * ROW_MULTIPLE).tolist()
