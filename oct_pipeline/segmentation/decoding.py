"""From a network's scores to sub-pixel, ordered surfaces."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import BM, RPE, SEVEN_SURFACES, Anatomy
from oct_pipeline.segmentation.bruchs_membrane import fit_bowl, stiffen
from oct_pipeline.segmentation.network import CELL_PX
from oct_pipeline.segmentation.ordering import in_order
from oct_pipeline.segmentation.paths import best_paths, path_priors
from oct_pipeline.segmentation.preparation import rescale_rows

# Confidence in BM falls as a Gaussian of this width in the distance that stiffening moved it.
_BM_DOUBT_CELLS = 3.0


def decode(
    scores: Tensor, anatomy: Anatomy = SEVEN_SURFACES, taught: Collection[str] | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows in pixels, confidence and presence, each (image, surface, column), from a network's `Scores.surfaces`.

    Presence is the probability that a surface is in a column at all, and confidence that it lies close to its row.
    A surface that the network was not `taught` is NaN, and has no say in where the others go.
    """
    scores = scores.float().contiguous(memory_format=torch.channels_last)
    cells_last = scores.permute(0, 2, 3, 1)
    peaks = cells_last.amax(dim=1, keepdim=True)
    # The floor keeps clear of denormal numbers, which are slow.
    odds = (cells_last - peaks).clamp_(min=-30).exp_().sum(dim=1).log_().add_(peaks[:, 0]).transpose(1, 2)
    presence = odds.sigmoid()
    taught = anatomy.surface_names if taught is None else taught
    known = np.isin(anatomy.surface_names, list(taught))
    priors = path_priors(anatomy, taught)
    bowl = _bowl(scores[:, BM], odds[:, BM])
    found = best_paths(_on_host(cells_last), _on_host(peaks[:, 0].transpose(1, 2)), _on_host(presence), bowl, priors)
    paths = torch.from_numpy(found).to(scores.device)

    reach = [surface.reach_cells for surface in anatomy.surfaces]
    smoothing = scores.new_tensor([surface.smoothing_cells for surface in anatomy.surfaces])
    steps = torch.arange(-max(reach), max(reach) + 1, device=scores.device)[:, None]
    cells = paths[:, :, None] + steps
    outside = (cells < 0) | (cells >= scores.shape[2]) | (steps.abs() > scores.new_tensor(reach)[:, None, None])
    near = scores.gather(2, cells.clamp(0, scores.shape[2] - 1)).masked_fill_(outside, -torch.inf)
    confidence = (near.logsumexp(dim=2) - functional.softplus(odds)).exp().clamp(max=1)
    rows = _smooth((near.softmax(dim=2) * cells).sum(dim=2), confidence + 0.02, smoothing)
    untaught = np.flatnonzero(~known).tolist()
    rows[:, untaught] = confidence[:, untaught] = torch.nan
    if known[BM]:
        stiff = rows.new_tensor(stiffen(*map(_on_host, (rows[:, BM], rows[:, RPE], confidence[:, BM]))))
        confidence[:, BM] *= (-0.5 * ((stiff - rows[:, BM]) / _BM_DOUBT_CELLS) ** 2).exp()
        rows[:, BM] = stiff
    presence = _smooth(presence, torch.ones_like(presence), smoothing).clamp(0, 1)
    return in_order(rescale_rows(rows, CELL_PX), anatomy), confidence, presence


def _on_host(values: Tensor) -> np.ndarray:
    return values.contiguous().cpu().numpy()


def _bowl(scores: Tensor, odds: Tensor) -> np.ndarray:
    """The curve of the eye (image, column): in whole cells, from BM's likeliest rows."""
    peaks, likeliest = scores.max(dim=1)
    trust = (peaks - functional.softplus(odds)).exp().nan_to_num()
    return fit_bowl(_on_host(likeliest), _on_host(trust)).round().astype(np.int64)


def _smooth(values: Tensor, weights: Tensor, sd_cells: Tensor) -> Tensor:
    """A weighted Gaussian mean along the columns. Reflecting through the end points keeps a slope straight."""
    reach = min(10, values.shape[2] - 1)
    offsets = torch.arange(-reach, reach + 1, device=values.device)
    kernels = (-0.5 * (offsets / sd_cells[:, None]) ** 2).clamp(min=-30).exp()
    values = 2 * functional.pad(values, (reach, reach), "replicate") - functional.pad(values, (reach, reach), "reflect")
    weights = functional.pad(weights, (reach, reach), "reflect").unfold(2, len(offsets), 1) * kernels[:, None]
    return (values.unfold(2, len(offsets), 1) * weights).sum(dim=3) / weights.sum(dim=3)
