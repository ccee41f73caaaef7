"""B-scan image files, and the padding in them."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from oct_pipeline.errors import InputError
from oct_pipeline.readers.bounded_file import BoundedFile

IMAGE_SUFFIXES = (".tif", ".tiff", ".bmp", ".png", ".jpg", ".jpeg")
MAX_SIDE, MAX_BSCANS, MAX_VOXELS = 8192, 2048, 1_000_000_000
MIN_SIDE, MAX_IMAGE_MB = 16, 512
_DAMAGED = (OSError, SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, Image.DecompressionBombError)
COLORED = 1 << 24
_BRIGHT, _WHITE, _PURE_WHITE = 160, 245, 254
_TALL = 33


def check_size(bscans: int, rows: int, ascans: int) -> None:
    """Refuse an impossible or enormous scan before any memory is set aside for it."""
    sides = MIN_SIDE <= rows <= MAX_SIDE and MIN_SIDE <= ascans <= MAX_SIDE
    if not (sides and 1 <= bscans <= MAX_BSCANS and bscans * rows * ascans <= MAX_VOXELS):
        raise InputError(
            f"{bscans} B-scans of {ascans} x {rows} pixels is outside the limits: up to {MAX_BSCANS} B-scans, "
            f"sides of {MIN_SIDE} to {MAX_SIDE} pixels and {MAX_VOXELS:,} pixels in all"
        )


def image_size(path: Path) -> tuple[int, int]:
    """Rows and columns, from the file's header alone."""
    with _open(path) as image:
        return image.height, image.width


def read_image(path: Path) -> np.ndarray:
    """An 8-bit image as greys (row, ascan)."""
    with _open(path) as image:
        check_size(1, image.height, image.width)
        if image.mode.startswith(("I", "F")):
            raise InputError(f'"{path.name}" has more than 8 bits a pixel, so its intensity scale is unknown')
        if getattr(image, "is_animated", False):
            raise InputError(f'"{path.name}" holds several pages; save each B-scan as a file of its own')
        return np.asarray(image.convert("L"))


def read_label_image(path: Path) -> np.ndarray:
    """Each pixel's value or palette index (row, ascan). A colour that is not a grey is `COLORED` plus 0xRRGGBB."""
    with _open(path) as image:
        check_size(1, image.height, image.width)
        if image.format == "JPEG":
            raise InputError(f'"{path.name}" is a JPEG, which blurs class values; save masks as PNG')
        values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image).astype(np.int32)
    return values if values.ndim == 2 else color_value(values)


def color_value(rgb: np.ndarray) -> np.ndarray:
    """Colours (..., 3) as `read_label_image` gives them."""
    return np.where(np.ptp(rgb, axis=-1) == 0, rgb[..., 0], COLORED + rgb @ [1 << 16, 1 << 8, 1])


def unread(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Greys and validity for a scan of which only the headers are wanted: all invalid, and taking no memory."""
    return np.broadcast_to(np.uint8(0), shape), np.broadcast_to(False, shape)


def read_images(paths: Sequence[Path], *, pixels: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """B-scans of one size as greys and a validity mask, both (bscan, row, ascan)."""
    size = image_size(paths[0])
    check_size(len(paths), *size)
    if not pixels:
        return unread(len(paths), *size)
    images = []
    for path in paths:
        images.append(image := read_image(path))
        if image.shape != size:
            raise InputError(
                f'"{path.name}" is {image.shape[1]} x {image.shape[0]} pixels but "{paths[0].name}" is '
                f"{size[1]} x {size[0]}; the B-scans of one volume have one size"
            )
    return as_displayed(np.stack(images))


def as_displayed(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exported images (bscan, row, ascan), made white on black and masked in place, with the mask of real pixels.

    Most of a B-scan is empty, so the images are black on white if most of what is not pure white is bright.
    """
    sample = grey[:: max(len(grey) // 8, 1), ::3, ::3]
    shaded = sample[sample < _PURE_WHITE]
    if (sample > _BRIGHT).mean() > 0.5 and shaded.size and np.median(shaded) > _BRIGHT - 30:
        np.invert(grey, out=grey)
    return grey, mask_padding(grey)


def mask_padding(grey: np.ndarray) -> np.ndarray:
    """Blacken, in place, what aligning the B-scans left at their edges; returns the mask of real pixels.

    Padding is white wedges that touch the border, and wholly black columns. Black above or below the retina cannot be
    told from a true zero, and stays valid.
    """
    valid = np.ones(grey.shape, bool)
    for image, real in zip(grey, valid, strict=True):
        if sum(int((edge >= _WHITE).sum()) for edge in _edges(image)) >= 24:
            regions, _ = ndimage.label(image >= _WHITE)
            touching, length = np.unique(np.concatenate(_edges(regions)), return_counts=True)
            # A bright band of retina meets the border too, but only over a few rows.
            wedges = np.isin(regions, touching[(touching > 0) & (length >= 24)])
            # Where such a band runs into a wedge, it is told apart by being neither tall nor at the top or bottom.
            wedges = np.pad(ndimage.binary_dilation(wedges, iterations=2), ((_TALL, _TALL), (0, 0)), "edge")
            real &= ~ndimage.grey_opening(wedges, (_TALL, 1))[_TALL:-_TALL]
            image *= real
        real &= image.any(axis=0)
    return valid


def _edges(image: np.ndarray) -> list[np.ndarray]:
    return [image[0], image[-1], image[:, 0], image[:, -1]]


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        with BoundedFile(path, MAX_IMAGE_MB) as file, Image.open(file) as image:
            yield image
    except InputError:
        raise
    except _DAMAGED as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f'cannot open "{path.name}": {cause}') from error
        raise InputError(f'"{path.name}" is truncated, damaged or not an image') from error
