"""Running a model over a scan."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import CSI
from oct_pipeline.intensity import with_gain
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Scan, Surfaces
from oct_pipeline.segmentation.choroid import steady_choroid
from oct_pipeline.segmentation.decoding import decode
from oct_pipeline.segmentation.model_file import Model, load_model
from oct_pipeline.segmentation.networks import (
    CELL_PX,
    COLUMN_MULTIPLE,
    LATERAL_UM,
    ROW_MULTIPLE,
    DeepLab,
    fold_normalisation,
)
from oct_pipeline.segmentation.preparation import (
    BLOCK_ROWS,
    block_means,
    channels_last,
    levelling_gain,
    resample,
    rescale_rows,
    stretch_columns,
)
from oct_pipeline.tensors import DeviceName, choose_device, to_device

# Version of the method. Raise it with any change that can move a line or a mask: stored scans are then segmented again.
METHOD_VERSION = 1

# On a CPU a small batch stays in the cache; a GPU wants a whole volume.
_BATCH = {"cpu": 2, "cuda": 64}
_ROWS_ABOVE_RETINA, _ROWS_UNDER_RPE, _EDGE_ROWS = 24, 168, 20
_WIDE_CROP_COLUMNS = 512


class Segmenter:
    """A model made ready for inference. Calling it on a `Scan` gives the scan's `Surfaces`, on `device`.

    `model` is a shipped model's name, a model file, or the folder that `train` wrote.
    """

    def __init__(self, model: str | Path | Model = "compact", *, device: DeviceName = "auto") -> None:
        self.device = choose_device(device)
        self.model = copy.deepcopy(model) if isinstance(model, Model) else load_model(model)
        self.model.network.eval()
        self._dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        fold_normalisation(self.model.network)
        self.model.network.to(self.device, self._dtype).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, scan: Scan) -> Surfaces:
        _, height, width = scan.grey.shape
        zoom = scan.geometry.axial_um / SPECTRALIS_AXIAL_UM
        size = (
            height if abs(zoom - 1) < 0.02 else round(height * zoom),
            max(round(width * scan.geometry.lateral_um / LATERAL_UM / COLUMN_MULTIPLE), 1) * COLUMN_MULTIPLE,
        )
        batches = to_device(scan.grey, self.device).split(_BATCH[self.device.type])
        found = torch.cat([self._segment(resample(batch[:, None].float(), size)) for batch in batches], dim=1)
        rows, confidence, presence = (stretch_columns(part, width).transpose(0, 1) for part in found)
        rows = rescale_rows(rows, height / size[0])

        scanned = to_device(np.asarray(scan.valid.any(axis=1)), self.device)
        measurable = scanned & (presence > 0.5) & (rows > 0) & (rows < height - 1)
        return steady_choroid(Surfaces(rows.where(measurable, torch.nan), confidence * scanned), scan.geometry)

    def _segment(self, images: Tensor) -> Tensor:
        """Rows, confidence and presence, stacked as (3, image, surface, cell)."""
        blocks = block_means(images)
        gain = levelling_gain(blocks)
        tops, heights = tissue_windows(with_gain(blocks, gain))
        images = functional.pad(images, (0, 0, 0, -images.shape[2] % ROW_MULTIPLE))
        found: dict[int, Tensor] = {}
        # Only windows of one height share a batch, so that a B-scan's result does not depend on its neighbours.
        for height in set(heights):
            group = [index for index, other in enumerate(heights) if other == height]
            windows = torch.stack([images[index, :, tops[index] : tops[index] + height] for index in group])
            windows = channels_last(with_gain(windows, gain[group]).to(self._dtype))
            decoded = torch.stack(decode(self._scores(windows), self.model.surfaces), dim=1)
            # A network that has not seen the choroid end may end it at the edge of what it was shown.
            decoded[:, 1:, CSI] *= decoded[:, :1, CSI] < height - _EDGE_ROWS
            for index, one in zip(group, decoded, strict=True):
                one[0] += tops[index]
                found[index] = one
        return torch.stack([found[index] for index in range(len(images))], dim=1)

    def _scores(self, windows: Tensor) -> Tensor:
        """The network's scores. A DeepLabv3 that learnt from narrow crops leans on their sides, so it gets strips."""
        network, width = self.model.network, windows.shape[3]
        strip = self.model.training.get("crop_columns", width)
        if not isinstance(network, DeepLab) or strip >= min(width, _WIDE_CROP_COLUMNS):
            return network.surface_scores(windows)
        rise = torch.arange(1, strip // CELL_PX + 1, device=windows.device).float()
        tent = rise.minimum(rise.flip(0))
        total = weights = tent.new_zeros(())
        for start in (*range(0, width - strip, strip // 2), width - strip):
            margins = (start // CELL_PX, (width - strip - start) // CELL_PX)
            total = total + functional.pad(tent * network.surface_scores(windows[..., start : start + strip]), margins)
            weights = weights + functional.pad(tent, margins)
        return total / weights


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
