"""Opening image files: B-scans, localizers and label masks."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from oct_pipeline.errors import InputError
from oct_pipeline.readers.bounded_file import BoundedFile
from oct_pipeline.readers.image_cleaning import as_displayed

IMAGE_SUFFIXES = (".tif", ".tiff", ".bmp", ".png", ".jpg", ".jpeg")
MIN_SIDE, MAX_SIDE = 16, 8192
MAX_BSCANS = 2048
MAX_VOXELS = 1_000_000_000
MAX_IMAGE_MB = 512
COLORED = 1 << 24
# A pixel has colour if its channels differ by more than compression makes them, and an image if this many do.
_COLOR_DIFFERENCE = 24
_MAX_COLORED_PIXELS = 20
_DAMAGED = (OSError, SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, Image.DecompressionBombError)
_QUARTER_TURNS = (5, 6, 7, 8)


def check_size(bscans: int, rows: int, ascans: int) -> None:
    """Refuse an impossible or enormous scan before any memory is set aside for it."""
    sides = MIN_SIDE <= rows <= MAX_SIDE and MIN_SIDE <= ascans <= MAX_SIDE
    if not (sides and 1 <= bscans <= MAX_BSCANS and bscans * rows * ascans <= MAX_VOXELS):
        raise InputError(
            f"{bscans} B-scans of {ascans} x {rows} pixels is outside the limits: up to {MAX_BSCANS} B-scans, "
            f"sides of {MIN_SIDE} to {MAX_SIDE} pixels and {MAX_VOXELS:,} pixels in all"
        )


def image_size(path: Path) -> tuple[int, int]:
    """Rows and columns as a viewer shows them, from the file's header alone."""
    with _open(path) as image:
        # Pillow turns a TIFF by itself, and would decode a PNG to find its tags.
        is_turned = image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.width, image.height) if is_turned else (image.height, image.width)


def is_lossy(path: Path) -> bool:
    with _open(path) as image:
        return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def read_image(path: Path) -> np.ndarray:
    """An 8-bit B-scan as greys (row, ascan)."""
    with _open(path) as stored:
        if stored.mode.startswith(("I", "F")):
            raise InputError(f'"{path.name}" has more than 8 bits a pixel, so its intensity scale is unknown')
        if getattr(stored, "is_animated", False):
            raise InputError(f'"{path.name}" holds several pages; save each B-scan as a file of its own')
        image = _upright(stored)
        if _has_color(image):
            raise InputError(
                f'"{path.name}" has colour in it, such as drawn lines, a fundus panel or false colour, which is no '
                "measurement; export the B-scan alone, in grey and without overlays"
            )
        return np.asarray(image.convert("L"))


def read_picture(path: Path) -> np.ndarray:
    """Any image as greys (y, x), whether or not it has colour."""
    with _open(path) as image:
        return np.asarray(_upright(image).convert("L"))


def read_label_image(path: Path) -> np.ndarray:
    """Each pixel's value or palette index (row, ascan). A colour that is not a grey is `COLORED` plus 0xRRGGBB."""
    with _open(path) as stored:
        if stored.format == "JPEG":
            raise InputError(f'"{path.name}" is a JPEG, which blurs class values; save masks as PNG')
        image = _upright(stored)
        values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image).astype(np.int32)
    return values if values.ndim == 2 else color_value(values)


def color_value(rgb: np.ndarray) -> np.ndarray:
    """Colours (..., 3) as `read_label_image` gives them."""
    return np.where(np.ptp(rgb, axis=-1) == 0, rgb[..., 0], COLORED + rgb @ [1 << 16, 1 << 8, 1])


def blank_pixels(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Greys and validity for a scan of which only the headers are wanted: all invalid, and taking no memory."""
    return np.broadcast_to(np.uint8(0), shape), np.broadcast_to(False, shape)


def read_images(paths: Sequence[Path], *, pixels: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """B-scans of one size as greys and a validity mask, both (bscan, row, ascan)."""
    size = image_size(paths[0])
    check_size(len(paths), *size)
    if not pixels:
        return blank_pixels(len(paths), *size)
    images = [read_image(paths[0])]
    for path in paths[1:]:
        images.append(read_image(path))
        check_same_size(path, images[-1].shape, paths[0], images[0].shape)
    return as_displayed(np.stack(images))


def check_same_size(path: Path, size: tuple[int, ...], first: Path, first_size: tuple[int, ...]) -> None:
    if size != first_size:
        raise InputError(
            f'"{path.name}" is {size[1]} x {size[0]} pixels but "{first.name}" is '
            f"{first_size[1]} x {first_size[0]}; the B-scans of one volume have one size"
        )


def _upright(image: Image.Image) -> Image.Image:
    """The image mirrored or turned as its EXIF tag tells a viewer to."""
    check_size(1, image.height, image.width)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _has_color(image: Image.Image) -> bool:
    if image.mode in ("1", "L", "LA"):
        return False
    red, green, blue = map(np.asarray, image.convert("RGB").split())
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return int(np.count_nonzero(spread > _COLOR_DIFFERENCE)) > _MAX_COLORED_PIXELS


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
