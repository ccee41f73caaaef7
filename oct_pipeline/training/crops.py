"""Cutting training crops out of labelled B-scans, at the networks' pixel size."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset
from torchvision.transforms.v2 import functional as transforms

from oct_pipeline.anatomy import BM
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM
from oct_pipeline.segmentation.network import CELL_PX, LATERAL_UM, Targets
from oct_pipeline.training.labels import ABSENT, UNLABELLED, LabelledScan


class Crops(Dataset[tuple[Tensor, Targets]]):
    """Images (1, row, column) with their labels. All the scans must have the same anatomy.

    With a `seed`, `count` crops are drawn by weight and bent, tilted, scaled and mirrored at random. Without one,
    each scan gives one plain crop from its middle.
    """

    def __init__(
        self, scans: Sequence[LabelledScan], *, size: tuple[int, int], count: int = 0, seed: Sequence[int] = ()
    ) -> None:
        self.scans, self.size, self.seed = scans, size, seed
        self.picks = np.arange(len(scans))
        if seed:
            # Evenly spaced draws from a shuffled list: with equal weights, an epoch is one pass over the scans.
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(scans))
            ends = np.cumsum([scans[index].weight for index in order])
            self.picks = rng.permutation(
                order[np.searchsorted(ends, (np.arange(count) + rng.random()) / count * ends[-1])]
            )

    def __len__(self) -> int:
        return len(self.picks)

    def __getitem__(self, index: int) -> tuple[Tensor, Targets]:
        rng = np.random.default_rng([*self.seed, index]) if self.seed else None
        return crop(self.scans[self.picks[index]], self.size, rng)


def crop(scan: LabelledScan, size: tuple[int, int], rng: np.random.Generator | None) -> tuple[Tensor, Targets]:
    """One crop around the retina; see `Crops`."""
    height, width = size
    source_height, source_width = scan.grey.shape
    x_step, y_step = LATERAL_UM / scan.lateral_um, SPECTRALIS_AXIAL_UM / scan.axial_um
    across = np.linspace(-1, 1, width)
    bend, x_place, y_place = np.zeros(width), 0.5, 0.2
    if rng is not None:
        x_step *= np.exp(rng.uniform(-0.22, 0.22))
        y_step *= np.exp(rng.uniform(-0.12, 0.12))
        # One crop in ten is as steep and curved as a highly myopic eye.
        tilt, curve = rng.laplace(0, 0.035), rng.normal(0, 0.012)
        if rng.random() < 0.1:
            tilt, curve = rng.uniform(-0.22, 0.22), rng.uniform(-0.03, 0.18)
        bend = (tilt * across + curve * across**2 * width / 256) * width * y_step
        # Staphylomas and eye movement leave gentle waves, of 2 to 6 mm.
        if rng.random() < 0.25:
            period = rng.uniform(180, 520)
            amplitude = rng.normal(0, 5) * (period / 350) ** 2
            bend += amplitude * np.sin(np.pi * (across * width / period + rng.uniform(0, 2)))
        x_place = np.clip(rng.uniform(-0.2, 1.2), -0.03, 1.03)
        y_place = rng.uniform(0, 1) ** 1.5
    half = x_step * (width - 1) / 2
    columns = half + x_place * (source_width - 1 - 2 * half) + x_step * across * (width - 1) / 2

    rows = _at_columns(scan.rows, columns) - bend
    retina = rows[: BM + 1][np.isfinite(rows[: BM + 1])]
    highest, lowest = np.percentile(retina, [1, 99]) if retina.size else (source_height / 2, source_height / 2)
    # Where only deep surfaces are labelled, the retina above them still has to fit.
    highest = min(highest, lowest - 85 * y_step)
    spare = height * y_step - (lowest - highest)
    top = highest - (8 + y_place * min(0.6 * spare, 110) if spare > 20 else y_place * spare)

    # Averaging first keeps the speckle of a dense scan as inference will see it.
    image = torch.from_numpy(scan.grey).float()[None, None]
    image = transforms.resize(
        image, [source_height, min(round(source_width * scan.lateral_um / LATERAL_UM), source_width)]
    )
    y = torch.from_numpy(top + bend).float() + y_step * torch.arange(height)[:, None]
    x = torch.from_numpy(columns).float().expand(height, width)
    grid = torch.stack([(2 * x + 1) / source_width - 1, (2 * y + 1) / source_height - 1], dim=2)
    image = functional.grid_sample(image, grid[None], "bicubic", align_corners=False)[0].clamp_(0, 255)

    rows = (rows - top) / y_step
    rows[(rows < -2) | (rows > height + 1)] = ABSENT
    rows[(rows < 0) | ((rows > height - 1) & (rows < ABSENT))] = np.nan
    targets = Targets(torch.from_numpy(rows).float(), _lesion_shares(scan, grid), _landmark_cells(scan, columns))
    if rng is not None and rng.random() < 0.5:
        image = transforms.horizontal_flip(image)
        targets = Targets(*(transforms.horizontal_flip(labels) for labels in targets))
    return image, targets


def _lesion_shares(scan: LabelledScan, grid: Tensor) -> Tensor:
    """The share of each cell (lesion, row, column) that each lesion fills, for a crop sampled at `grid`."""
    cell_grid = (grid[::CELL_PX, ::CELL_PX] + grid[CELL_PX - 1 :: CELL_PX, CELL_PX - 1 :: CELL_PX])[None] / 2
    shares = torch.full((len(scan.anatomy.lesions), *cell_grid.shape[1:3]), torch.nan)
    for index, name in enumerate(scan.anatomy.lesion_names):
        mask = scan.lesions.get(name)
        if mask is None:
            continue
        if not mask.any():
            shares[index] = 0
            continue
        values = torch.from_numpy(np.stack([mask == 1, mask == UNLABELLED])).float()
        if len(mask) == 1:
            values = values.expand(-1, len(scan.grey), -1)
        share, unlabelled = functional.grid_sample(values[None], cell_grid, align_corners=False)[0]
        shares[index] = share.where(unlabelled < 0.3, torch.nan)
    return shares


def _landmark_cells(scan: LabelledScan, columns: np.ndarray) -> Tensor:
    """The landmarks' labels (landmark, cell) for a crop whose pixels lie at the scan's fractional `columns`."""
    unlabelled = np.full(scan.grey.shape[1], np.nan)
    values = np.array([scan.landmarks.get(name, unlabelled) for name in scan.anatomy.landmarks])
    cells = columns.reshape(-1, CELL_PX).mean(axis=1)
    return torch.from_numpy(_at_columns(values.reshape(-1, len(unlabelled)), cells)).float()


def _at_columns(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Labels at fractional columns: interpolated between two rows, the nearest label elsewhere, NaN off the image."""
    last = rows.shape[1] - 1
    left = np.clip(np.floor(columns).astype(int), 0, last - 1)
    share = np.clip(columns - left, 0, 1)
    with np.errstate(invalid="ignore"):
        between = rows[:, left] * (1 - share) + rows[:, left + 1] * share
    labels = np.where(np.isfinite(between), between, rows[:, left + (share > 0.5)])
    return np.where((columns < -0.5) | (columns > last + 0.5), np.nan, labels)
