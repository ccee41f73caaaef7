"""Reading a scan's pixels along its surfaces."""

from typing import NamedTuple

import torch
from torch import Tensor

from oct_pipeline.scan import Scan
from oct_pipeline.tensors import to_device


class Pixels(NamedTuple):
    """A scan's greys and its mask of real pixels (bscan, row, ascan), on the device of its surfaces."""

    grey: Tensor
    valid: Tensor

    @classmethod
    def of(cls, scan: Scan, device: torch.device) -> "Pixels":
        return cls(to_device(scan.grey, device), to_device(scan.valid, device))

    def at(self, rows: Tensor) -> Tensor:
        """The greys nearest to `rows` (bscan, sample, ascan); NaN in padding, outside the image, and for a NaN row."""
        nearest = rows.round()
        inside = nearest.nan_to_num(0).clamp_(0, self.grey.shape[1] - 1)
        index = inside.long()
        is_real = self.valid.gather(1, index) & (inside == nearest)
        return self.grey.gather(1, index).float().masked_fill_(~is_real, torch.nan)

    def mean_between(self, top: Tensor, bottom: Tensor, *, samples: int) -> Tensor:
        """The mean of evenly spaced samples between two lines (bscan, ascan); NaN if over half of them are missing."""
        shares = (torch.arange(samples, device=top.device)[:, None] + 0.5) / samples
        greys = self.at(top[:, None] + shares * (bottom - top)[:, None])
        known = (~greys.isnan()).float().sum(dim=1)
        return (greys.nan_to_num_(0).sum(dim=1) / known).where(2 * known >= samples, torch.nan)
