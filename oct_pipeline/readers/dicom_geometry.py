"""Where the B-scans of a DICOM scan lie on the fundus."""

from typing import NamedTuple

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers.dicom_frames import Frame, numbers_of_each
from oct_pipeline.readers.heyex import CIRCLE_SCAN, unrounded_axial_um
from oct_pipeline.scan import Geometry, has_spectralis_rows

_LOCATION = "OphthalmicFrameLocationSequence"
_MEASURES = "PixelMeasuresSequence"
_SPACINGS = ("SpacingBetweenSlices", "SliceThickness")


class Placement(NamedTuple):
    geometry: Geometry
    warnings: tuple[str, ...] = ()
    localizer_pixel_mm: tuple[float, float] = (np.nan, np.nan)
    """The width and height that a localizer's pixel must have, if the B-scans are placed on one."""


def pixel_size_um(frames: list[Frame], *, may_be_spectralis: bool) -> tuple[float, float]:
    """Axial and lateral."""
    spacings = numbers_of_each(frames, _MEASURES, "PixelSpacing", 2)
    if spacings is None:
        raise InputError("the file gives no PixelSpacing for its B-scans, and none is guessed")
    if (np.ptp(spacings, axis=0) > 0.01 * spacings[0]).any():
        raise InputError("the pixel size varies between the B-scans, as in an optic-disc protocol")
    axial_um, lateral_um = (spacings.mean(axis=0) * 1000).tolist()
    if not may_be_spectralis:
        return axial_um, lateral_um
    # Some converters swap the two; a Spectralis is known by its row height, which they may also round.
    if has_spectralis_rows(lateral_um) and not has_spectralis_rows(axial_um):
        axial_um, lateral_um = lateral_um, axial_um
    return unrounded_axial_um(axial_um / 1000), lateral_um


def place_frames(
    frames: list[Frame], *, ascans: int, axial_um: float, lateral_um: float, localizer_aspect: float
) -> Placement:
    """By their coordinates on the localizer; failing those, by their patient positions or their spacing.

    `localizer_aspect` is a localizer pixel's height over its width, or NaN if that is not known.
    """
    if any(np.size(frame.get(_LOCATION, "ReferenceCoordinates")) > 4 for frame in frames):
        raise InputError(CIRCLE_SCAN)
    length_mm = ascans * lateral_um / 1000
    corners = numbers_of_each(frames, _LOCATION, "ReferenceCoordinates", 4)
    if corners is not None and corners.any():
        aspect = localizer_aspect if np.isfinite(localizer_aspect) else 1.0
        # The file gives the row first.
        starts, ends = (_unrounded(corners)[:, columns] * (1, aspect) for columns in ([1, 0], [3, 2]))
        length = float(np.linalg.norm(ends - starts, axis=1).mean())
        scale = length_mm / length if length > 0 else np.nan
        geometry = Geometry(starts * scale, ends * scale, ascans, axial_um)
        warnings = () if np.isfinite(localizer_aspect) else _spacing_conflict(frames[0], geometry)
        return Placement(geometry, warnings, (scale, scale * aspect))

    positions = numbers_of_each(frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    axes = numbers_of_each(frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    if positions is not None and axes is not None and (len(frames) == 1 or np.ptp(positions[:, [0, 2]], axis=0).any()):
        # Seen from the front, the patient's left is the image's right and superior is up.
        firsts, along = (values[:, [0, 2]] * (1, -1) for values in (positions, axes))
        if np.allclose(np.linalg.norm(along, axis=1), 1, atol=0.01):
            starts = firsts - along * lateral_um / 2000
            warning = "assumed_geometry (positions are the file's nominal patient coordinates)"
            return Placement(Geometry(starts, starts + along * length_mm, ascans, axial_um), (warning,))

    bscan_um, assumed = 0.0, "horizontal"
    if len(frames) > 1:
        name, bscan_um = _stated_spacing_um(frames[0])
        if not name:
            raise InputError("the file gives neither the B-scans' positions nor their spacing, and none is guessed")
        assumed += f", inferior first, {name} apart"
    even = Geometry.raster(
        bscans=len(frames), ascans=ascans, axial_um=axial_um, lateral_um=lateral_um, bscan_um=bscan_um
    )
    return Placement(Geometry(even.starts_mm, even.ends_mm, ascans, axial_um), (f"assumed_geometry ({assumed})",))


def _unrounded(corners: np.ndarray) -> np.ndarray:
    """The even raster that whole-number coordinates (frame, 4) are a rounding of, if there is one."""
    if len(corners) < 3 or (corners % 1).any():
        return corners
    steps = np.vander(np.arange(len(corners)), 2)
    even = steps @ np.linalg.lstsq(steps, corners)[0]
    return even if np.abs(even - corners).max() < 1 else corners


def _stated_spacing_um(frame: Frame) -> tuple[str, float]:
    for name in _SPACINGS:
        if spacing_mm := frame.get(_MEASURES, name):
            return name, 1000 * float(spacing_mm)
    return "", np.nan


def _spacing_conflict(frame: Frame, geometry: Geometry) -> tuple[str, ...]:
    """A localizer's pixels are taken as square unless it says otherwise. A stated spacing can disprove that."""
    if geometry.pattern != "volume":
        return ()
    name, stated_um = _stated_spacing_um(frame)
    found_um = float(np.median(np.diff(np.sort(geometry.offsets_mm)))) * 1000
    # Some files give the beam's width as their SliceThickness.
    is_spacing = name == "SpacingBetweenSlices" or stated_um > 0.55 * found_um
    if is_spacing and abs(stated_um / found_um - 1) > 0.05:
        return (
            f"scale_conflict ({name} is {stated_um:.0f} um but the coordinates give {found_um:.0f}, which is used)",
        )
    return ()
