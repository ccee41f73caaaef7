"""DICOM Ophthalmic Tomography: a scan is one multi-frame file, a concatenation, or a series of single frames."""

import contextlib
import datetime
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, uid

from oct_pipeline.errors import InputError
from oct_pipeline.readers import heyex
from oct_pipeline.readers.dicom_file import check_frames, parsing, read_frames, read_header, read_meta
from oct_pipeline.readers.dicom_frames import Frame, frame_count, frames_of
from oct_pipeline.readers.dicom_geometry import pixel_size_um, place_frames
from oct_pipeline.readers.image_cleaning import as_displayed, erase_lettering
from oct_pipeline.readers.image_files import blank_pixels, check_size
from oct_pipeline.scan import SPECTRALIS, GreyCurve, Localizer, Scan, has_spectralis_rows

TOMOGRAPHY = uid.OphthalmicTomographyImageStorage
_ANGIOGRAPHY = (
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage,
    uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage,
)
LOCALIZERS = (uid.OphthalmicPhotography8BitImageStorage, uid.OphthalmicPhotography16BitImageStorage)
SCANS = (TOMOGRAPHY, *_ANGIOGRAPHY)
# What `export` writes as the maker, and as the derivation of a scan whose greys are not known to be HEYEX's.
OWN_MANUFACTURER = "oct-pipeline"
CURVE_NOTES: dict[GreyCurve, str] = {"assumed": "Grey curve assumed", "unknown": "Grey curve unknown"}
# What stands for the time of acquisition, which may not be empty, when it is not known.
NO_DATE = "19000101"
_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_MAYBE_LOSSY_SYNTAXES = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
_ZEISS_UID_ROOT = "1.2.276.0.75."
_NATIVE_CIRRUS = "a native Zeiss Cirrus file, whose pixels are scrambled; convert it with the maker's own software"


class _File(NamedTuple):
    path: Path
    data: Dataset
    pixel_offset: int


def may_be_native_cirrus(sop_class: str) -> bool:
    return sop_class == uid.RawDataStorage or sop_class.startswith(_ZEISS_UID_ROOT)


def is_from_zeiss(data: Dataset) -> bool:
    return "zeiss" in str(data.get("Manufacturer", "")).lower()


def read_dicom(path: Path, *companions: Path, pixels: bool = True) -> Scan:
    """Read a scan. `companions` are its further parts in order, and its localizer if there is one."""
    with parsing():
        localizer_path = next((one for one in companions if read_meta(one).MediaStorageSOPClassUID in LOCALIZERS), None)
        files = [_File(one, *read_header(one)) for one in (path, *companions) if one != localizer_path]
        data = files[0].data
        _refuse_other_objects(data)
        shape = sum(frame_count(file.data) for file in files), int(data.Rows), int(data.Columns)
        check_size(*shape)
        frames = [frame for file in files for frame in frames_of(file.data)]
        for file in files:
            _check_pixels(file, shape[1:])

        maker = _maker(data)
        axial_um, lateral_um = pixel_size_um(frames, may_be_spectralis=maker in ("", SPECTRALIS))
        device = maker or (SPECTRALIS if has_spectralis_rows(axial_um) else "unknown")
        fundus = _localizer_header(localizer_path)
        stated_height_mm, stated_width_mm = _localizer_pixel_mm(fundus)
        geometry, warnings, pixel_mm = place_frames(
            frames,
            ascans=shape[2],
            axial_um=axial_um,
            lateral_um=lateral_um,
            localizer_aspect=stated_height_mm / stated_width_mm,
        )
        if data.get("Manufacturer") == OWN_MANUFACTURER:
            # The patient positions that `export` writes are exact.
            warnings = ()
        sides = [frame.get("FrameAnatomySequence", "FrameLaterality") for frame in frames]
        eye = heyex.one_eye([data.get("ImageLaterality"), data.get("Laterality"), *sides])
        warnings = heyex.header_warnings(geometry, lateral_um * stated_width_mm / pixel_mm[0], eye) + warnings
        warnings += _missing_parts(files)

        grey, valid, is_rescaled = _read_pixels(files) if pixels else (*blank_pixels(*shape), False)
        curve = _grey_curve(data, device)
        if device != SPECTRALIS and curve != "assumed":
            warnings += ("other_device (the model and the intensity scale are the Spectralis's)",)
        elif device == SPECTRALIS and not has_spectralis_rows(axial_um):
            warnings += (f"doubtful_scale (rows of {axial_um:.2f} um are not a Spectralis's)",)
        if is_rescaled and curve != "unknown":
            curve = "unknown"
            warnings += ("unknown_grey_curve (the pixels have more than 8 bits, so intensities are left empty)",)
        if is_lossy := any(_is_lossy(file.data) for file in files):
            warnings += (heyex.LOSSY_WARNING,)
        field_degrees = float(fundus.get("HorizontalFieldOfView") or np.nan)
        return Scan(
            grey,
            valid,
            geometry,
            eye,
            patient=str(data.get("PatientID") or "").strip(),
            date=_date(data),
            warnings=warnings,
            mm_per_degree=int(fundus.get("Columns") or 0) * pixel_mm[0] / field_degrees,
            localizer=_read_localizer(localizer_path, pixel_mm) if pixels and localizer_path else None,
            device="" if curve == "assumed" else device,
            grey_curve=curve,
            lossy=is_lossy,
        )


def _refuse_other_objects(data: Dataset) -> None:
    if data.SOPClassUID in _ANGIOGRAPHY:
        raise InputError("angiography, not a macular structural scan")
    if may_be_native_cirrus(data.SOPClassUID) and is_from_zeiss(data):
        raise InputError(_NATIVE_CIRRUS)
    if data.SOPClassUID != TOMOGRAPHY:
        raise InputError("DICOM other than Ophthalmic Tomography, not a macular structural scan")
    of_frame = Frame(data, 0).get("FrameAnatomySequence", "AnatomicRegionSequence")
    for regions in (data.get("AnatomicRegionSequence"), data.get("PrimaryAnatomicStructureSequence"), of_frame):
        heyex.refuse_other_structure(" ".join(str(region.get("CodeMeaning", "")) for region in regions or ()))


def _check_pixels(file: _File, size: tuple[int, int]) -> None:
    if (file.data.Rows, file.data.Columns) != size:
        raise InputError("the parts of the scan have B-scans of different sizes")
    is_zeiss_jpeg_2000 = is_from_zeiss(file.data) and file.data.file_meta.TransferSyntaxUID in (
        uid.JPEG2000TransferSyntaxes
    )
    try:
        with parsing():
            check_frames(file.path, file.data, file.pixel_offset, (frame_count(file.data), *size))
    except InputError as error:
        if is_zeiss_jpeg_2000:
            raise InputError(_NATIVE_CIRRUS) from error
        raise


def _maker(data: Dataset) -> str:
    """The device that took the scan; empty if the file does not say."""
    if data.get("Manufacturer") == OWN_MANUFACTURER:
        data = (data.get("ContributingEquipmentSequence") or [Dataset()])[0]
    name = " ".join(f"{data.get('Manufacturer') or ''} {data.get('ManufacturerModelName') or ''}".split())
    return SPECTRALIS if re.search("heidelberg|spectralis", name, re.IGNORECASE) else name


def _grey_curve(data: Dataset, device: str) -> GreyCurve:
    for curve, note in CURVE_NOTES.items():
        if data.get("DerivationDescription") == note:
            return curve
    return "heyex" if device == SPECTRALIS else "unknown"


def _is_lossy(data: Dataset) -> bool:
    syntax, stated = data.file_meta.TransferSyntaxUID, data.get("LossyImageCompression")
    return stated == "01" or syntax in _LOSSY_SYNTAXES or (syntax in _MAYBE_LOSSY_SYNTAXES and stated != "00")


def _missing_parts(files: list[_File]) -> tuple[str, ...]:
    first = files[0].data
    if first.get("ConcatenationUID"):
        numbers = {int(file.data.get("InConcatenationNumber") or 1) for file in files}
        expected = range(1, max(int(first.get("InConcatenationTotalNumber") or 0), *numbers) + 1)
    else:
        numbers = {int(file.data.get("InstanceNumber") or 0) for file in files}
        # A lone frame is a line scan, whatever its number. A localizer may have taken number 1.
        start = min(numbers) if len(files) == 1 or min(numbers) <= 2 else 1
        expected = range(start, max(numbers) + 1)
    if len(expected) <= len(numbers):
        return ()
    lost = [str(number) for number in expected[: len(numbers) + 20] if number not in numbers]
    return (f"missing_bscans (the scan is split over files, and lacks number {', '.join(lost)})",)


def _read_pixels(files: list[_File]) -> tuple[np.ndarray, np.ndarray, bool]:
    """Greys, validity, and whether the values had to be squeezed into 8 bits."""
    stored = np.concatenate([read_frames(file.path, frame_count(file.data)) for file in files])
    grey, is_rescaled = _as_8_bits(stored)
    if files[0].data.get("PhotometricInterpretation") == "MONOCHROME1":
        grey = ~grey
    grey, valid = as_displayed(grey)
    if any(file.data.get("BurnedInAnnotation") == "YES" for file in files):
        erase_lettering(grey, valid)
    return grey, valid, is_rescaled


def _as_8_bits(stored: np.ndarray) -> tuple[np.ndarray, bool]:
    """8-bit greys that were only widened come back exactly. Others are scaled by the bits that they use."""
    spare_bits = int(stored.max()).bit_length() - 8
    if spare_bits <= 0:
        return stored.astype(np.uint8, copy=False), False
    for factor in (257, 256, 1 << spare_bits):
        if not (stored % factor).any():
            return (stored // factor).astype(np.uint8), False
    return (stored >> spare_bits).astype(np.uint8), True


def _localizer_header(path: Path | None) -> Dataset:
    """Empty if there is none or it is damaged: a scan does without its localizer."""
    with contextlib.suppress(InputError), parsing():
        if path:
            return read_header(path)[0]
    return Dataset()


def _localizer_pixel_mm(fundus: Dataset) -> tuple[float, float]:
    """The stated height and width; NaN if the file gives none, or zeros."""
    with contextlib.suppress(ValueError, TypeError):
        height_mm, width_mm = map(float, fundus.get("PixelSpacing"))
        if height_mm > 0 and width_mm > 0:
            return height_mm, width_mm
    return np.nan, np.nan


def _read_localizer(path: Path, pixel_mm: tuple[float, float]) -> Localizer | None:
    with contextlib.suppress(InputError), parsing():
        data, offset = read_header(path)
        shape = frame_count(data), int(data.Rows), int(data.Columns)
        check_size(*shape)
        check_frames(path, data, offset, shape, in_color=data.SamplesPerPixel == 3)
        picture = read_frames(path, 1)[0]
        # The green of a colour photograph shows the vessels best.
        grey, _ = _as_8_bits(picture[..., 1] if picture.ndim == 3 else picture)
        return heyex.localizer_if_any(grey, pixel_mm)
    return None


def _date(data: Dataset) -> datetime.date | None:
    for keyword in ("StudyDate", "AcquisitionDateTime", "SeriesDate"):
        with contextlib.suppress(ValueError):
            if (day := str(data.get(keyword))[:8]) != NO_DATE:
                return datetime.date.fromisoformat(day)
    return None
