"""DICOM Ophthalmic Tomography: one multi-frame instance is one scan."""

import contextlib
import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from oct_pipeline.errors import InputError
from oct_pipeline.readers.dicom_file import check_frames, parsing, read_frames, read_header, read_meta
from oct_pipeline.readers.heyex import CIRCLE_SCAN, doubts, one_eye, unrounded_axial_um
from oct_pipeline.readers.image_files import as_displayed, check_size, unread
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Geometry, Scan

TOMOGRAPHY = uid.OphthalmicTomographyImageStorage
_ANGIOGRAPHY = (
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage,
    uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage,
)
LOCALIZERS = (uid.OphthalmicPhotography8BitImageStorage, uid.OphthalmicPhotography16BitImageStorage)
SCANS = (TOMOGRAPHY, *_ANGIOGRAPHY)


def identify(path: Path) -> tuple[str, str] | None:
    """A file's SOP class, with its own UID or, for a scan, its localizer's. None if it cannot be read as DICOM."""
    with contextlib.suppress(InputError, OSError), parsing():
        meta = read_meta(path)
        kind = str(meta.MediaStorageSOPClassUID)
        if kind != TOMOGRAPHY:
            return kind, str(meta.get("MediaStorageSOPInstanceUID", ""))
        linked = ""
        with contextlib.suppress(InputError), parsing():
            linked = _group(read_header(path)[0], 0, "OphthalmicFrameLocationSequence").get(
                "ReferencedSOPInstanceUID", ""
            )
        return kind, str(linked)
    return None


def read_dicom(path: Path, localizer: Path | None = None, *, pixels: bool = True) -> Scan:
    """Read a scan. Its localizer, if there is one, gives the field's angle and a second opinion on the scale."""
    with parsing():
        data, start = read_header(path)
        if data.SOPClassUID != TOMOGRAPHY:
            kind = "angiography" if data.SOPClassUID in _ANGIOGRAPHY else "DICOM other than Ophthalmic Tomography"
            raise InputError(f"{kind}, not a macular structural scan")
        if "ConcatenationUID" in data:
            raise InputError("one part of a scan that is split over several files; export it as one")
        shape = int(data.get("NumberOfFrames") or 1), int(data.Rows), int(data.Columns)
        check_size(*shape)
        if len(data.get("PerFrameFunctionalGroupsSequence", [None] * shape[0])) != shape[0]:
            raise InputError(f"the file declares {shape[0]} B-scans but describes another number")
        frames = range(shape[0])
        sides = [_group(data, frame, "FrameAnatomySequence").get("FrameLaterality") for frame in frames]
        eye = one_eye([data.get("ImageLaterality"), data.get("Laterality"), *sides])
        check_frames(path, data, start, shape)
        geometry, mm_per_pixel, assumed = _geometry(data, shape)
        grey, valid = as_displayed(read_frames(path, data, shape[0])) if pixels else unread(*shape)
        stated_um, mm_per_degree = _from_localizer(localizer, mm_per_pixel, geometry)
        patient = str(data.get("PatientID") or "").strip()
        return Scan(
            grey,
            valid,
            geometry,
            eye,
            patient=patient,
            date=_date(data),
            warnings=doubts(geometry, stated_um, eye) + assumed,
            mm_per_degree=mm_per_degree,
        )


def _group(data: Dataset, frame: int, keyword: str) -> Dataset:
    """A frame's functional group, its own or the shared one; empty if there is neither."""
    own, shared = data.get("PerFrameFunctionalGroupsSequence", []), data.get("SharedFunctionalGroupsSequence", [])
    for groups in (own[frame] if frame < len(own) else Dataset(), *shared):
        if groups.get(keyword):
            return groups.get(keyword)[0]
    return Dataset()


def _each(data: Dataset, keyword: str, name: str, length: int) -> np.ndarray | None:
    """An attribute of a functional group as (frame, length); None unless every frame has it."""
    found: list[Any] = [_group(data, frame, keyword).get(name) for frame in range(int(data.get("NumberOfFrames") or 1))]
    rows = [np.atleast_1d(np.array(values, float)) for values in found if values not in (None, "")]
    if name == "ReferenceCoordinates" and any(len(row) > length for row in rows):
        raise InputError(CIRCLE_SCAN)
    return np.array(rows) if len(rows) == len(found) and {len(row) for row in rows} == {length} else None


def _geometry(data: Dataset, shape: tuple[int, int, int]) -> tuple[Geometry, float, tuple[str, ...]]:
    """The geometry, the localizer's pixel size if the B-scans are placed on it, and a warning if they are not."""
    corners = _each(data, "OphthalmicFrameLocationSequence", "ReferenceCoordinates", 4)
    axial_um, lateral_um = _spacing_um(data)
    length_mm = shape[2] * lateral_um / 1000
    if corners is not None and corners.any():
        starts, ends = corners[:, [1, 0]], corners[:, [3, 2]]
        length_px = float(np.linalg.norm(ends - starts, axis=1).mean())
        scale = length_mm / length_px if length_px > 0 else np.nan
        return Geometry(starts * scale, ends * scale, shape[2], axial_um), scale, ()

    positions = _each(data, "PlanePositionSequence", "ImagePositionPatient", 3)
    axes = _each(data, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    if positions is not None and axes is not None and (shape[0] == 1 or np.ptp(positions[:, [0, 2]], axis=0).any()):
        # Seen from the front, the patient's left is the image's right and superior is up.
        starts, along = (values[:, [0, 2]] * (1, -1) for values in (positions, axes))
        if np.allclose(np.linalg.norm(along, axis=1), 1, atol=0.01):
            starts = starts - along * lateral_um / 2000
            warning = "assumed_geometry (positions are the file's nominal patient coordinates)"
            return Geometry(starts, starts + along * length_mm, shape[2], axial_um), np.nan, (warning,)

    measures = _group(data, 0, "PixelMeasuresSequence")
    name = next((name for name in ("SpacingBetweenSlices", "SliceThickness") if measures.get(name)), "")
    if shape[0] > 1 and not name:
        raise InputError("the file gives neither the B-scans' positions nor their spacing, and none is guessed")
    bscan_um = 1000 * float(measures.get(name)) if shape[0] > 1 else 0
    whole = Geometry.raster(
        bscans=shape[0], ascans=shape[2], axial_um=axial_um, lateral_um=lateral_um, bscan_um=bscan_um
    )
    spaced = f", inferior first, {name} apart" if shape[0] > 1 else ""
    return (
        Geometry(whole.starts_mm, whole.ends_mm, shape[2], axial_um),
        np.nan,
        (f"assumed_geometry (horizontal{spaced})",),
    )


def _spacing_um(data: Dataset) -> tuple[float, float]:
    spacings = _each(data, "PixelMeasuresSequence", "PixelSpacing", 2)
    if spacings is None:
        raise InputError("the file gives no PixelSpacing in its functional groups, and none is guessed")
    if (np.ptp(spacings, axis=0) > 0.01 * spacings[0]).any():
        raise InputError("the pixel size varies between the B-scans, as in an optic-disc protocol")
    axial_um, lateral_um = (spacings.mean(axis=0) * 1000).tolist()
    # Some converters swap the two; a Spectralis is known by its row height, which they may also round.
    if abs(lateral_um / SPECTRALIS_AXIAL_UM - 1) < 0.01 < abs(axial_um / SPECTRALIS_AXIAL_UM - 1):
        axial_um, lateral_um = lateral_um, axial_um
    return unrounded_axial_um(axial_um / 1000), lateral_um


def _from_localizer(path: Path | None, mm_per_pixel: float, geometry: Geometry) -> tuple[float, float]:
    """The A-scans' width by the localizer's own scale, and millimetres per degree; NaN for what it does not say."""
    with contextlib.suppress(InputError), parsing():
        if path:
            data, _ = read_header(path)
            stated_mm = float((data.get("PixelSpacing") or (np.nan, np.nan))[1])
            degrees = float(data.get("HorizontalFieldOfView") or np.nan)
            return geometry.lateral_um * stated_mm / mm_per_pixel, int(data.Columns) * mm_per_pixel / degrees
    return np.nan, np.nan


def _date(data: Dataset) -> datetime.date | None:
    for keyword in ("StudyDate", "AcquisitionDateTime", "SeriesDate"):
        with contextlib.suppress(ValueError):
            return datetime.date.fromisoformat(str(data.get(keyword))[:8])
    return None
