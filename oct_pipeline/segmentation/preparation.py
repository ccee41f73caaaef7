"""What happens to B-scans before a network sees them, in training and inference alike."""

from torch import Tensor
from torch.nn import functional

from oct_pipeline.intensity import to_linear, with_gain

BLOCK_ROWS, BLOCK_COLUMNS = 8, 16
PEAK_GREY = 200.0
# A darker image holds no retina, and more gain would only turn its noise into something like one.
_DARKEST_PEAK_GREY = 70.0


def block_means(images: Tensor) -> Tensor:
    """Float greys (image, 1, row, column) averaged over blocks, which removes the speckle."""
    return functional.avg_pool2d(images, (BLOCK_ROWS, BLOCK_COLUMNS), ceil_mode=True)


def levelling_gain(blocks: Tensor) -> Tensor:
    """For each image, the gain that brings its typical brightest band to `PEAK_GREY`; shape (image, 1, 1, 1)."""
    peak = blocks.amax(dim=2, keepdim=True).quantile(0.6, dim=3, keepdim=True)
    return to_linear(PEAK_GREY) / to_linear(peak.clamp(min=_DARKEST_PEAK_GREY))


def level_gain(images: Tensor) -> Tensor:
    """Float greys (image, 1, row, column) with each image's own gain removed."""
    return with_gain(images, levelling_gain(block_means(images)))


def resample(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Float images (image, 1, row, column) at another pixel size, covering the same area."""
    if tuple(images.shape[2:]) == size:
        return images
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


def rescale_rows(rows: Tensor, factor: float) -> Tensor:
    """Row positions on an image with `factor` times as many rows."""
    return (rows + 0.5) * factor - 0.5


def stretch_columns(values: Tensor, columns: int) -> Tensor:
    """Linear interpolation of (any, any, column) to another number of columns over the same length."""
    return functional.interpolate(values, columns, mode="linear")


def channels_last(images: Tensor) -> Tensor:
    """One-channel images with the strides that make convolutions choose their faster, channels-last kernels."""
    return images[:, 0, :, :, None].permute(0, 3, 1, 2)
