"""Plain images: a folder is a volume, and a single image a line scan."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers.image_cleaning import erase_lettering, has_fundus_panel
from oct_pipeline.readers.image_files import check_same_size, image_size, is_lossy, read_images
from oct_pipeline.readers.image_order import order_images
from oct_pipeline.readers.manifest import DIRECTIONS, Details
from oct_pipeline.scan import SPECTRALIS_ROWS, SPECTRALIS_WIDTHS, Geometry, Scan, check_spacing, has_spectralis_rows

_LOCALIZER = re.compile(r"(?<![a-z])(locali[sz]er|fundus|slo|n?ir)(?![a-z])", re.IGNORECASE)
# The Spectralis's 30 degree lens reaches about 11 mm, in the longest eyes.
_LONGEST_BSCAN_MM = 12
_EACH_IMAGE = "if each image is a scan of its own, use --each-image"


def read_stack(files: Sequence[Path], details: Details, *, pixels: bool = True) -> Scan:
    """Read images in the order of the numbers in their names."""
    if details.eye is None or details.spacing_um is None:
        raise InputError(_no_scale_message(files))
    axial_um, lateral_um, bscan_um = details.spacing_um
    sizes = {path: image_size(path) for path in files}
    files = _without_localizer(sizes)
    is_volume = len(files) > 1
    try:
        if is_volume:
            _check_volume(details, {path: sizes[path] for path in files})
        files, places, warnings = order_images(files)
    except InputError as error:
        raise InputError(f"{error}; or, {_EACH_IMAGE}") from error

    grey, valid = read_images(files, pixels=pixels)
    if pixels:
        if has_fundus_panel(grey[0], valid[0]):
            raise InputError(
                f'"{files[0].name}" shows the fundus beside the B-scan, as a picture saved from HEYEX does; '
                "export the scan as XML or .vol, or crop the pictures to the B-scan alone"
            )
        erase_lettering(grey, valid)
        warnings += _repeats(grey)
    along, across = DIRECTIONS[details.direction or "horizontal"]
    whole = Geometry.raster(
        bscans=places[-1] + 1,
        ascans=grey.shape[2],
        axial_um=axial_um,
        lateral_um=lateral_um,
        bscan_um=bscan_um if is_volume else 0,
        along=along,
        across=across,
    )
    geometry = dataclasses.replace(whole, starts_mm=whole.starts_mm[places], ends_mm=whole.ends_mm[places])
    if is_volume and not details.direction:
        warnings += ("assumed_geometry (horizontal and inferior first, since no --direction was given)",)
    warnings += _size_warnings(geometry, rows=grey.shape[1])
    lossy = any(map(is_lossy, files))
    return Scan(grey, valid, geometry, details.eye, warnings=warnings, device="", grey_curve="assumed", lossy=lossy)


def _no_scale_message(files: Sequence[Path]) -> str:
    message = "plain images carry no eye or scale: give --eye and --spacing AXIAL LATERAL BSCAN, or a --manifest"
    if xml := next((path for path in sorted(files[0].parent.iterdir()) if path.suffix.lower() == ".xml"), None):
        message += f'; "{xml.name}" beside them was not used for them, though it may hold those details'
    return f"{message}; {_EACH_IMAGE}" if len(files) > 1 else message


def _without_localizer(sizes: dict[Path, tuple[int, int]]) -> list[Path]:
    """Leave out the one image that is named as a localizer, or the one square image among oblong ones."""
    named = [path for path in sizes if _LOCALIZER.search(path.stem)]
    square = [path for path, (rows, columns) in sizes.items() if rows == columns]
    for candidates in (named, square):
        if len(candidates) == 1 and len(sizes) > 1:
            return [path for path in sizes if path not in candidates]
    return list(sizes)


def _check_volume(details: Details, sizes: dict[Path, tuple[int, int]]) -> None:
    first = next(iter(sizes))
    for path, size in sizes.items():
        check_same_size(path, size, first, sizes[first])
    if not details.spacing_um or not details.has_bscan_spacing:
        raise InputError(f"{len(sizes)} images in a folder are a volume, which needs the spacing between its B-scans")
    axial_um, lateral_um, bscan_um = details.spacing_um
    check_spacing(axial_um=axial_um, lateral_um=lateral_um, bscan_um=bscan_um)
    if details.direction == "vertical":
        raise InputError("say where a vertical volume begins: --direction vertical-left-first or vertical-right-first")


def _repeats(grey: np.ndarray) -> tuple[str, ...]:
    """A copy that was renamed into the series pushes every later B-scan out of its place."""
    first_seen: dict[bytes, int] = {}
    for number, image in enumerate(grey, 1):
        first = first_seen.setdefault(hashlib.sha1(image.data, usedforsecurity=False).digest(), number)
        if first != number and image.any():
            return (f"repeated_bscans (B-scans {first} and {number} are the same image)",)
    return ()


def _size_warnings(geometry: Geometry, *, rows: int) -> tuple[str, ...]:
    """Sizes that a Spectralis's images only have once they are resized, when its spacing no longer holds."""
    if not has_spectralis_rows(geometry.axial_um):
        return ()
    length_mm = geometry.ascans * geometry.lateral_um / 1000
    if length_mm > _LONGEST_BSCAN_MM:
        return (f"doubtful_scale (B-scans {length_mm:.1f} mm long are stretched, or the lateral spacing is wrong)",)
    factor = rows / SPECTRALIS_ROWS
    keeps_a_shape = any(abs(width * factor - geometry.ascans) <= 1 for width in SPECTRALIS_WIDTHS)
    # Half of the rows is a likely crop. Halving the size as well shows in the retina's thickness.
    if keeps_a_shape and abs(factor - 1) > 0.02 and factor != 0.5:
        return (f"doubtful_scale ({geometry.ascans} x {rows} pixels is a Spectralis image resized to {factor:.0%})",)
    return ()
