"""Running a model over a scan."""

import copy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import CSI
from oct_pipeline.intensity import with_gain
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Scan, Surfaces
from oct_pipeline.segmentation.choroid import steady_choroid, without_shadowed_choroid
from oct_pipeline.segmentation.conventions import apply_conventions
from oct_pipeline.segmentation.decoding import decode
from oct_pipeline.segmentation.flattening import bend_rows, shifted_up
from oct_pipeline.segmentation.model_file import Model, load_model
from oct_pipeline.segmentation.network import CELL_PX, COLUMN_MULTIPLE, LATERAL_UM, ROW_MULTIPLE, fold_normalisation
from oct_pipeline.segmentation.preparation import (
    block_means,
    channels_last,
    levelling_gain,
    resample,
    rescale_rows,
    stretch_columns,
)
from oct_pipeline.segmentation.windows import tissue_windows
from oct_pipeline.tensors import DeviceName, choose_device, to_device

# Version of the segmentation method. Stored surfaces of another version are computed again.
METHOD_VERSION = 2
# On a CPU a small batch stays in the cache; a GPU wants a whole volume.
_BATCH = {"cpu": 2, "cuda": 64}
# A network that has not seen the choroid end may end it this close to the edge of what it was shown.
_EDGE_ROWS = 20


class _Found(NamedTuple):
    """What was found in some B-scans, in the scan's own pixels."""

    rows: Tensor
    confidence: Tensor
    presence: Tensor
    """These three are (bscan, surface, ascan)."""
    landmarks: Tensor
    """Probabilities (bscan, landmark, ascan)."""
    lesions: Tensor
    """Masks (bscan, lesion, row, ascan)."""


class Segmenter:
    """A model made ready for inference. Calling it on a `Scan` gives the scan's `Surfaces`, on `device`.

    Args:
        model: a shipped model's name, a model file, or the folder that `train` wrote.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.

    >>> from oct_pipeline import Geometry, SimulatedEye
    >>> line = Geometry.raster(bscans=1, ascans=256, axial_um=3.87167, lateral_um=11.5, bscan_um=0)
    >>> scan, _ = SimulatedEye().scan(line)
    >>> tuple(Segmenter(device="cpu")(scan).rows.shape)
    (7, 1, 256)
    """

    def __init__(self, model: str | Path | Model = "compact", *, device: DeviceName = "auto") -> None:
        self.device = choose_device(device)
        self.model = copy.deepcopy(model) if isinstance(model, Model) else load_model(model)
        self.model.network.eval()
        self._dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        self._batch = _BATCH[self.device.type]
        fold_normalisation(self.model.network)
        self.model.network.to(self.device, self._dtype).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, scan: Scan) -> Surfaces:
        anatomy = self.model.network.anatomy
        grey = to_device(scan.grey, self.device)
        found = self._segment_in_batches(grey, _network_size(scan))
        rows, confidence, presence, landmarks, lesions = (part.transpose(0, 1) for part in found)
        scanned = to_device(np.asarray(scan.valid.any(axis=1)), self.device)
        measurable = scanned & (presence > 0.5) & (rows > 0) & (rows < scan.grey.shape[1] - 1)
        surfaces = Surfaces.from_stacked(
            rows.where(measurable, torch.nan),
            confidence * scanned,
            anatomy,
            lesions=dict(zip(anatomy.lesion_names, lesions, strict=True)),
            landmarks=dict(zip(anatomy.landmarks, landmarks * scanned, strict=True)),
        )
        surfaces = steady_choroid(apply_conventions(surfaces, scan.geometry), scan.geometry)
        return without_shadowed_choroid(surfaces, grey, scan.geometry)

    def _segment_in_batches(self, grey: Tensor, size: tuple[int, int]) -> _Found:
        """If the GPU runs out of memory, this scan and later ones go on in batches of half the size."""
        while True:
            try:
                batches = [self._segment(batch, size) for batch in grey.split(self._batch)]
                return _Found(*(torch.cat(parts) for parts in zip(*batches, strict=True)))
            except torch.OutOfMemoryError:
                if self._batch == 1:
                    raise
                self._batch = max(min(self._batch, len(grey)) // 2, 1)

    def _segment(self, grey: Tensor, size: tuple[int, int]) -> _Found:
        """Segment B-scans (bscan, row, ascan), which the network is shown at `size`."""
        count, height, width = grey.shape
        network = self.model.network
        anatomy = network.anatomy
        images = resample(grey[:, None].float(), size)
        blocks = block_means(images)
        gain = levelling_gain(blocks)
        bend = images.new_zeros(count, size[1])
        if self.model.flattens:
            bend = bend_rows(with_gain(blocks, gain), size[1])
            images = shifted_up(images, bend)
            blocks = block_means(images)
        tops, heights = tissue_windows(with_gain(blocks, gain))
        images = functional.pad(images, (0, 0, 0, -images.shape[2] % ROW_MULTIPLE))

        cells = size[1] // CELL_PX
        lines = images.new_empty(3, count, len(anatomy.surfaces), cells)
        landmarks = images.new_empty(count, len(anatomy.landmarks), cells)
        lesions = grey.new_zeros((count, len(anatomy.lesions), height, width), dtype=torch.bool)
        # Only windows of one height share a batch, so that a B-scan's result does not depend on its neighbours.
        for window_rows in set(heights):
            group = [index for index, other in enumerate(heights) if other == window_rows]
            windows = torch.stack([images[index, :, tops[index] : tops[index] + window_rows] for index in group])
            windows = channels_last(with_gain(windows, gain[group]).to(self._dtype))
            scores = network.scores_as_trained(windows, self.model.training)
            decoded = torch.stack(decode(scores.surfaces, anatomy, self.model.surfaces))
            # For each column, the image's row at which the window begins.
            starts = (bend[group] + bend.new_tensor([tops[index] for index in group])[:, None])[:, None]
            cell_starts = stretch_columns(starts, cells)
            seen_rows = (images.shape[2] - cell_starts[:, 0]).clamp(max=window_rows)
            decoded[1:, :, CSI] *= decoded[0, :, CSI] < seen_rows - _EDGE_ROWS
            decoded[0] += cell_starts
            lines[:, group] = decoded
            landmarks[group] = scores.landmarks.float().sigmoid()
            if anatomy.lesions:
                lesions[group] = _lesion_masks(scores.lesions.float(), starts, size, (height, width))

        rows, confidence, presence = (stretch_columns(part, width) for part in lines)
        landmarks = stretch_columns(landmarks, width) if anatomy.landmarks else rows[:, :0]
        return _Found(rescale_rows(rows, height / size[0]), confidence, presence, landmarks, lesions)


def _network_size(scan: Scan) -> tuple[int, int]:
    """The rows and columns that a B-scan has at the networks' pixel size."""
    _, height, width = scan.grey.shape
    zoom = scan.geometry.axial_um / SPECTRALIS_AXIAL_UM
    rows = height if abs(zoom - 1) < 0.02 else round(height * zoom)
    columns = max(round(width * scan.geometry.lateral_um / LATERAL_UM / COLUMN_MULTIPLE), 1) * COLUMN_MULTIPLE
    return rows, columns


def _lesion_masks(logits: Tensor, starts: Tensor, size: tuple[int, int], shape: tuple[int, int]) -> Tensor:
    """Masks (image, lesion, row, ascan) of a scan's own `shape`, from log-odds on windows that begin at `starts`."""
    count, classes, cell_rows, _ = logits.shape
    masks = logits.new_zeros((count, classes, *shape), dtype=torch.bool)
    # Most B-scans have no lesion, and only the others are enlarged.
    image, lesion = (logits.flatten(2).amax(dim=2) > 0).nonzero(as_tuple=True)
    if len(image):
        wide = stretch_columns(logits[image, lesion], shape[1])
        wide = functional.pad(wide, (0, 0, 1, 1), value=-1.0)
        network_rows = rescale_rows(torch.arange(shape[0], device=logits.device).float(), size[0] / shape[0])
        cell = rescale_rows(network_rows[:, None] - stretch_columns(starts[image], shape[1]), 1 / CELL_PX) + 1
        cell = cell.clamp(0, cell_rows + 0.999)
        upper = cell.long()
        masks[image, lesion] = wide.gather(1, upper).lerp(wide.gather(1, upper + 1), cell - upper) > 0
    return masks
