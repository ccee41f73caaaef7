"""Greys (bscan, row, ascan) between two surfaces. Padding is NaN."""

import torch
from torch import Tensor

# A thinner layer is absent: it has a thickness but no intensity.
MIN_LAYER_PX = 0.5


def means_between(grey: Tensor, tops: Tensor, bottoms: Tensor) -> Tensor:
    """The mean between each pair of surfaces (pair, bscan, ascan), with boundary pixels counted by their share.

    NaN where a surface is missing or outside the image, or where the span holds padding.
    """
    height = grey.shape[1]
    edges = torch.cat([tops, bottoms]).transpose(0, 1) + 0.5
    inside = (edges >= 0) & (edges <= height)
    row = edges.nan_to_num(0).clamp(0, height - 1).long()

    def sums(values: Tensor) -> Tensor:
        down_to_edge = values.cumsum(dim=1).gather(1, row) - values.gather(1, row) * (row + 1 - edges)
        upper, lower = down_to_edge.where(inside, torch.nan).transpose(0, 1).chunk(2)
        return lower - upper

    return (sums(grey.nan_to_num(0)) / (bottoms - tops)).where(sums(grey.isnan().float()) < 1e-3, torch.nan)


def pixels_between(grey: Tensor, top: Tensor, bottom: Tensor) -> Tensor:
    """The pixels whose centres lie between two surfaces, as (bscan, depth, ascan); the last repeats to fill `depth`.

    A span that holds no centre gives the pixel at its middle. Where a surface is missing, the values mean nothing.
    """
    first, last = top.ceil(), bottom.ceil() - 1
    middle, empty = ((top + bottom) / 2).round(), first > last
    known = middle.isfinite()
    first, last = (
        middle.where(empty, end).where(known, 0).clamp(0, grey.shape[1] - 1).long()[:, None] for end in (first, last)
    )
    steps = torch.arange(int((last - first).max()) + 1, device=grey.device)[:, None]
    return grey.gather(1, (first + steps).clamp_(max=last))
