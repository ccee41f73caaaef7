"""Taking the tilt and the bowl out of a B-scan, so that what a network sees does not depend on how the eye was held."""

import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.segmentation.preparation import BLOCK_COLUMNS, BLOCK_ROWS


def bend_rows(blocks: Tensor, columns: int) -> Tensor:
    """How far each column (image, column) lies under the image's mean level, from its gain-levelled `blocks`.

    It is a parabola through the centres of brightness, so it moves exactly as the image is sheared or bowed.
    """
    blocks = blocks[:, 0]
    background = blocks.flatten(1).quantile(0.25, dim=1)[:, None, None]
    brightness = (blocks - background).clamp(min=0)
    peak = brightness.amax(dim=1)
    weights = (brightness / peak[:, None].clamp(min=1)) ** 4
    depth = (torch.arange(blocks.shape[1], device=blocks.device) + 0.5) * BLOCK_ROWS
    centers = (weights * depth[:, None]).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-6)
    # Columns in a shadow, in padding or beyond the retina have little say.
    trust = (peak / peak.quantile(0.7, dim=1, keepdim=True).clamp(min=1)).clamp(max=1) ** 6 + 1e-4

    at_blocks = _parabola_terms((torch.arange(blocks.shape[2], device=blocks.device) + 0.5) * BLOCK_COLUMNS, columns)
    weighted = at_blocks.T * trust[:, None]
    steadying = 1e-3 * torch.diag(blocks.new_tensor([0, 1, 1]))
    terms = torch.linalg.solve(weighted @ at_blocks + steadying, weighted @ centers[..., None])
    bend = (_parabola_terms(torch.arange(columns, device=blocks.device) + 0.5, columns) @ terms)[..., 0]
    return bend - bend.mean(dim=1, keepdim=True)


def _parabola_terms(column: Tensor, columns: int) -> Tensor:
    across = 2 * column / columns - 1
    return torch.stack([torch.ones_like(across), across, across**2], dim=1)


def shifted_up(images: Tensor, rows: Tensor) -> Tensor:
    """Images (image, 1, row, column) with each column raised by `rows` (image, column).

    Whatever lies outside the images is black.
    """
    padded = functional.pad(images, (0, 0, 1, 1))
    whole = rows.floor()
    index = whole.long()[:, None, None] + torch.arange(1, images.shape[2] + 2, device=images.device)[:, None]
    taken = padded.gather(2, index.clamp_(0, padded.shape[2] - 1))
    return taken[:, :, :-1].lerp(taken[:, :, 1:], (rows - whole)[:, None, None])
