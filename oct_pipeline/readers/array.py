"""A scan from an array in memory."""

from collections.abc import Sequence

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers.image_cleaning import mask_padding
from oct_pipeline.readers.manifest import DIRECTIONS, Details
from oct_pipeline.scan import Geometry, Scan, check_spacing


def scan_from_array(grey: np.ndarray, *, spacing_um: Sequence[float], eye: str, direction: str | None = None) -> Scan:
    """A `Scan` of B-scans that are already in memory. The array is copied.

    Args:
        grey: (row, ascan) for a line scan or (bscan, row, ascan) for a volume, vitreous up. The values are greys as
            HEYEX displays them, from 0 to 255, or as floats from 0 to 1.
        spacing_um: microns between rows, between columns and, for a volume, between B-scans.
        eye: `OD`, `OS` or `unknown`.
        direction: how the B-scans lie, as for `run`. A volume needs it; HEYEX's is `horizontal-inferior-first`.

    >>> scan = scan_from_array(np.full((496, 512), 30, np.uint8), spacing_um=(3.87, 11.5), eye="OD")
    >>> scan.grey.shape, scan.geometry.pattern
    ((1, 496, 512), 'line')
    """
    details = Details.parse(eye=eye, spacing_um=spacing_um, direction=direction)
    if details.eye is None or details.spacing_um is None:
        raise InputError("an array carries no eye or scale: give eye and spacing_um")
    greys = _as_greys(np.asarray(grey))
    axial_um, lateral_um, bscan_um = details.spacing_um
    if len(greys) > 1:
        if not details.has_bscan_spacing or details.direction in (None, "horizontal", "vertical"):
            raise InputError(
                "a volume needs three spacings, and a direction such as horizontal-inferior-first, which is HEYEX's"
            )
        check_spacing(axial_um=axial_um, lateral_um=lateral_um, bscan_um=bscan_um)
    along, across = DIRECTIONS[details.direction or "horizontal"]
    geometry = Geometry.raster(
        bscans=len(greys),
        ascans=greys.shape[2],
        axial_um=axial_um,
        lateral_um=lateral_um,
        bscan_um=bscan_um,
        along=along,
        across=across,
    )
    valid = mask_padding(greys)
    return Scan(greys, valid, geometry, details.eye, device="", grey_curve="assumed")


def _as_greys(values: np.ndarray) -> np.ndarray:
    """uint8 (bscan, row, ascan)."""
    if values.ndim not in (2, 3) or min(values.shape[-2:]) < 16 or not values.size:
        raise InputError(
            f"the array has the shape {values.shape}; give (row, ascan) or (bscan, row, ascan), without colour channels"
        )
    if values.dtype.kind not in "uif" or not (values.min() >= 0 and values.max() <= 255):
        raise InputError("the array must hold greys from 0 to 255, or floats from 0 to 1, and no NaN")
    scale = 255 if values.dtype.kind == "f" and values.max() <= 1 else 1
    greys = np.rint(values * scale) if values.dtype.kind == "f" else values
    return np.array(greys, np.uint8, order="C", ndmin=3)
