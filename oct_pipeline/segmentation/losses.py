"""The terms of the networks' losses. `Targets` in network.py describes the labels."""

import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import Anatomy
from oct_pipeline.segmentation.network import CELL_PX
from oct_pipeline.segmentation.preparation import rescale_rows

# A surface's target is spread over this many cells above and below its label.
_REACH = 5
_SIDE_WEIGHT = 0.4
_LESION_ENTROPY_WEIGHT, _LESION_DICE_WEIGHT = 0.7, 0.6
_LANDMARK_WEIGHT, _FOVEA_PLACE_WEIGHT = 1.5, 0.3
# Added to both sides of the Dice ratio, so that a batch with a few cells of a lesion does not decide a whole step.
_DICE_FLOOR_CELLS = 60


def side_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """Cross-entropy of each cell's side of each surface. Unlike `surface_loss`, it grows with the size of a miss."""
    rows = _in_cells(rows, 2 * CELL_PX)[:, :, None]
    placed = rows.isfinite()
    under = (torch.arange(logits.shape[2], device=rows.device)[:, None] - rows.where(placed, 0) + 0.5).clamp(0, 1)
    entropy = functional.binary_cross_entropy_with_logits(logits, under, reduction="none").sum(dim=2, keepdim=True)
    return _SIDE_WEIGHT * (entropy * placed).sum() / placed.sum().clamp(min=1)


def _in_cells(rows: Tensor, cell_px: int) -> Tensor:
    return rescale_rows(rows.unflatten(2, (-1, cell_px)).mean(dim=3), 1 / cell_px)


def surface_loss(scores: Tensor, rows: Tensor, anatomy: Anatomy) -> Tensor:
    """Cross-entropy over each column's rows and "nowhere", plus the error of the sub-pixel position."""
    rows = _in_cells(rows, CELL_PX)
    placed, labelled = rows.isfinite(), ~rows.isnan()
    target = torch.where(placed, rows, 0)[:, :, None]
    cells = target.round().long() + torch.arange(-_REACH, _REACH + 1, device=rows.device)[:, None]
    inside = (cells >= 0) & (cells < scores.shape[2])
    near = scores.gather(2, cells.clamp(0, scores.shape[2] - 1))
    spread = scores.new_tensor([surface.target_sd_cells for surface in anatomy.surfaces])[:, None, None]
    wanted = (-0.5 * ((cells - target) / spread) ** 2).masked_fill(~inside, -1e4).softmax(dim=2)
    entropy = functional.softplus(scores.logsumexp(dim=2)) - placed * (wanted * near).sum(dim=2)
    miss = (near.masked_fill(~inside, -1e4).softmax(dim=2) * (cells - target)).sum(dim=2).abs()
    return ((entropy + placed * miss / spread[:, 0]) * labelled).sum() / labelled.sum().clamp(min=1)


def layer_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """Cross-entropy plus Dice over pixel classes, from `rows` in depth order.

    Between unlabelled surfaces, any class that fits counts as right.
    """
    _, classes, height, _ = logits.shape
    depth = torch.arange(height, device=rows.device)[:, None]
    # The deepest surface alone is taught as unseen, by a choroid that runs to the bottom of the image.
    known = torch.cat([rows[:, :-1].isfinite(), ~rows[:, -1:].isnan()], dim=1)[:, :, None]
    under = depth >= rows[:, :, None]
    surface = torch.arange(classes - 1, device=rows.device)[:, None, None]
    first = torch.where(known & under, surface + 1, 0).amax(dim=1, keepdim=True)
    last = torch.where(known & ~under, surface, classes - 1).amin(dim=1, keepdim=True).maximum(first)
    label = torch.arange(classes, device=rows.device)[:, None, None]
    allowed = (label >= first) & (label <= last)

    log_probability = logits.log_softmax(dim=1)
    entropy = -log_probability.masked_fill(~allowed, -1e4).logsumexp(dim=1).mean()
    certain = first == last
    truth, predicted = allowed & certain, log_probability.exp() * certain
    area = truth.sum(dim=(0, 2, 3))
    dice = 2 * (predicted * truth).sum(dim=(0, 2, 3)) / (predicted.sum(dim=(0, 2, 3)) + area).clamp(min=1)
    return entropy + ((1 - dice) * (area > 0)).sum() / (area > 0).sum().clamp(min=1)


def lesion_loss(logits: Tensor, shares: Tensor) -> Tensor:
    """Cross-entropy for each labelled column, plus each class's Dice pooled over the batch."""
    if not logits.shape[1]:
        return logits.new_zeros(())
    labelled = ~shares.isnan()
    truth = shares.nan_to_num(0)
    entropy = (functional.binary_cross_entropy_with_logits(logits, truth, reduction="none") * labelled).sum()
    found = logits.sigmoid() * labelled
    overlap = (found * truth).sum(dim=(0, 2, 3))
    dice = (2 * overlap + _DICE_FLOOR_CELLS) / ((found + truth).sum(dim=(0, 2, 3)) + _DICE_FLOOR_CELLS)
    return _LESION_ENTROPY_WEIGHT * entropy / logits[:, :, 0].numel() + _LESION_DICE_WEIGHT * (1 - dice).mean()


def landmark_loss(logits: Tensor, targets: Tensor, anatomy: Anatomy) -> Tensor:
    """Cross-entropy of each column. For the fovea, also that of where along the B-scan it lies."""
    if not anatomy.landmarks:
        return logits.new_zeros(())
    labelled = ~targets.isnan()
    truth = targets.nan_to_num(0)
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none") * labelled
    loss = _LANDMARK_WEIGHT * entropy.mean(dim=(0, 2)).sum()
    if "fovea" in anatomy.landmarks:
        fovea = anatomy.landmarks.index("fovea")
        place = functional.logsigmoid(logits[:, fovea]).masked_fill(~labelled[:, fovea], -1e4).log_softmax(dim=1)
        wanted = truth[:, fovea] / truth[:, fovea].sum(dim=1, keepdim=True).clamp(min=1e-3)
        divergence = (torch.xlogy(wanted, wanted) - wanted * place).sum(dim=1)
        # A crop that only grazes the fovea says little about its place.
        loss = loss + _FOVEA_PLACE_WEIGHT * (divergence * truth[:, fovea].amax(dim=1).sqrt()).mean()
    return loss
