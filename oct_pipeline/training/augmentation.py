"""Changes of appearance that move no surface; they run on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import CSI
from oct_pipeline.intensity import GREYS_PER_NEPER, to_linear
from oct_pipeline.training.labels import ABSENT


def vary_appearance(images: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Greys (image, 1, row, column) as other eyes, devices and export settings might show them, and their labels.

    The labels (image, surface, column) change only where added noise drowns the CSI.
    """
    count, _, height, width = images.shape
    device = images.device

    def uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, 1, device=device)

    def sometimes(chance: float) -> Tensor:
        return (uniform(0, 1) < chance).float()

    def field(rows: int, columns: int) -> Tensor:
        coarse = torch.randn(count, 1, rows, columns, device=device)
        return functional.interpolate(coarse, (height, width), mode="bilinear")

    blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    images = torch.lerp(images, blurred, sometimes(0.4) * uniform(-0.6, 1)).clamp_(min=0)

    # Signal is lost in the linear domain (roll-off, floaters, vignetting), and the noise floor rises beneath it.
    loss = uniform(0, 0.3) * field(3, 2) + uniform(0, 0.5) * field(1, 6) - sometimes(0.3) * uniform(0, 1.3)
    loss -= sometimes(0.12) * uniform(1, 2.5) * field(1, 4).clamp(0, 1)
    slant = torch.linspace(-1, 1, width, device=device)
    from_floater = (slant - uniform(-1, 1)) * width / uniform(8, 70)
    loss -= sometimes(0.12) * uniform(0.8, 3) * (-from_floater.square().clamp(max=30)).exp()
    signal = torch.expm1(images / GREYS_PER_NEPER) * loss.exp()
    noise = field(round(height / 1.5), width) * 1.2
    grain = torch.lerp(noise.flip(2), field(round(height / 2.5), round(width / 1.8)) * 1.5, sometimes(0.5))
    speckle = sometimes(0.5) * uniform(0, 0.6)
    # From a well-averaged scan to a single frame whose noise is a fiftieth of the brightest band.
    peak = signal.amax(dim=2, keepdim=True).mean(dim=3, keepdim=True)
    floor = sometimes(0.5) * peak * 10 ** uniform(-4.2, -1.75)
    rows = _without_drowned_csi(rows, signal, floor)
    signal = signal * (speckle * grain).exp() + floor * (noise + uniform(-0.3, 1))
    images = GREYS_PER_NEPER * signal.clamp_(min=0).log1p_()

    # Older exports and many viewers show the fourth root of the linear value.
    fourth_root = 255 * to_linear(images - 0.5).clamp_(min=0).sqrt_().sqrt_()
    images = torch.lerp(images, fourth_root * uniform(1, 1.25), sometimes(0.4))
    images = 200 * (images / 200) ** uniform(-0.2, 0.2).exp() * uniform(0.88, 1.1)

    # Black wedges, as alignment leaves them along the top and bottom.
    row = torch.arange(height, device=device)[:, None]
    top = sometimes(0.2) * (uniform(-10, 8) + uniform(-10, 10) * slant)
    bottom = height - sometimes(0.2) * (uniform(-10, 15) + uniform(-15, 15) * slant)
    return images.clamp_(0, 255) * ((row >= top) & (row < bottom)), rows


def _without_drowned_csi(rows: Tensor, signal: Tensor, floor: Tensor) -> Tensor:
    csi = rows[:, CSI]
    placed = csi.isfinite()
    at_csi = signal[:, 0].gather(1, csi.where(placed, 0).long().clamp(0, signal.shape[2] - 1)[:, None])[:, 0]
    drowning = floor[:, 0, 0] * placed.sum(dim=1, keepdim=True) / (at_csi * placed).sum(dim=1, keepdim=True)
    rows = rows.clone()
    rows[:, CSI] = csi.masked_fill(placed & (drowning > 0.5), torch.nan).masked_fill(placed & (drowning > 2.5), ABSENT)
    return rows
