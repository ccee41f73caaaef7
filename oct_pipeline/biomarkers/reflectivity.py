"""Greys between surfaces, and removing each B-scan's gain from them."""

import torch
from torch import Tensor

from oct_pipeline.intensity import to_linear

REFERENCE_DEPTH_UM = (40.0, 100.0)
REFERENCE_GREY = 128.0


def slab(grey: Tensor, top: Tensor, bottom: Tensor) -> tuple[Tensor, Tensor]:
    """The pixels of `grey` (bscan, row, ascan) between two surfaces, and the share of each that lies between them.

    Both have shape (bscan, depth, ascan). An A-scan's shares are NaN if a surface is missing or outside the image.
    """
    height = grey.shape[1]
    inside = (top >= -0.5) & (bottom <= height - 0.5)
    top, bottom = top.where(inside, 0)[:, None], bottom.where(inside, 0)[:, None]
    first = (top + 0.5).floor().clamp(max=height - 1)
    last = (bottom - 0.5).ceil().maximum(first)
    rows = first + torch.arange(int((last - first).max()) + 1, device=grey.device)[:, None]
    shares = ((rows + 0.5).minimum(bottom) - (rows - 0.5).maximum(top)).clamp_(min=0)
    return grey.gather(1, rows.minimum(last).long()), shares.add_(torch.where(inside, 0, torch.nan)[:, None])


def weighted_mean(values: Tensor, shares: Tensor) -> Tensor:
    return (values * shares).sum(dim=1) / shares.sum(dim=1)


def normalising_gain(grey: Tensor, ilm: Tensor, *, axial_um: float) -> Tensor:
    """The gain that brings each B-scan's reference to `REFERENCE_GREY`; shape (bscan, 1, 1), NaN without an ILM.

    The reference is the linear reflectivity 40 to 100 um under the ILM, as a median over the A-scans. That tissue lies
    under the nerve fibres, whose brightness depends on the beam's angle, and above the reach of macular degeneration.
    """
    values, shares = slab(grey, *(ilm + depth_um / axial_um for depth_um in REFERENCE_DEPTH_UM))
    reference = weighted_mean(to_linear(values), shares).nanquantile(0.5, dim=1)
    return (to_linear(REFERENCE_GREY) / reference)[:, None, None]
