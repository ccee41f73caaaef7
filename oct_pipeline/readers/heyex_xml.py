"""HEYEX's XML export, with its images in the same folder."""

import contextlib
import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from oct_pipeline.errors import InputError
from oct_pipeline.readers.heyex import (
    CIRCLE_SCAN,
    ETDRS_GRID_TYPE,
    LOSSY_WARNING,
    drawn_lines,
    header_warnings,
    localizer_if_any,
    nan_for_missing,
    one_eye,
    refuse_other_structure,
    unrounded_axial_um,
)
from oct_pipeline.readers.image_files import is_lossy, read_images, read_picture
from oct_pipeline.readers.source import Series
from oct_pipeline.scan import SUBFIELDS, DeviceGrid, Geometry, Localizer, Scan

MAX_XML_MB = 256
MAX_XML_DEPTH = 64
MAX_XML_ELEMENTS = 5_000_000
MAX_LINE_NAMES = 32
# Some data sets keep only a part of each export's XML.
_PART_ROOTS = ("BODY", "Patient", "Study", "Series")
ZONES = dict(zip(("C0", "N1", "S1", "T1", "I1", "N2", "S2", "T2", "I2"), SUBFIELDS, strict=True))
_CONTEXT = "OphthalmicAcquisitionContext"
_PARSE_ERRORS = (ParseError, ValueError, LookupError)


@dataclass(frozen=True)
class XmlSeries:
    """One series of an XML export, whose images have not been opened yet."""

    folder: Path
    patient: Element
    study: Element
    series: Element

    def read(self, *, pixels: bool = True) -> Scan:
        images = self._images("OCT")
        if not images:
            raise InputError("the series holds no OCT B-scans")
        if _text(self.series, "Type").lower() == "circle" or images[0].find(f"{_CONTEXT}/Radius") is not None:
            raise InputError(CIRCLE_SCAN)
        refuse_other_structure(_text(self.series, "ExaminedStructure"))
        geometry = _geometry(images)
        eye = one_eye(element.text for element in self.series.iter("Laterality"))
        files = self._files(images)
        grey, valid = read_images(files, pixels=pixels)
        stated = {(_number(image, f"{_CONTEXT}/Height"), _number(image, f"{_CONTEXT}/Width")) for image in images}
        if stated != {grey.shape[1:]}:
            raise InputError(
                f"the images are {grey.shape[2]} x {grey.shape[1]} pixels, which is not what the XML states; "
                "they were resized or belong to another export"
            )
        stated_lateral_mm = _number(images[0], f"{_CONTEXT}/ScaleX", math.nan)
        warnings = header_warnings(geometry, stated_lateral_mm * 1000, eye) + self._unlisted()
        if lossy := is_lossy(files[0]):
            warnings += (LOSSY_WARNING,)
        return Scan(
            grey,
            valid,
            geometry,
            eye,
            patient=_text(self.patient, "PatientID"),
            date=self._date(),
            device_lines=_lines(images, geometry.ascans),
            device_grid=self._grid(geometry, stated_lateral_mm),
            device_quality_db=float(np.median([_number(i, f"{_CONTEXT}/ImageQuality", math.nan) for i in images])),
            warnings=warnings,
            mm_per_degree=self._mm_per_degree(geometry, stated_lateral_mm),
            localizer=self._read_localizer(geometry, stated_lateral_mm) if pixels else None,
            lossy=lossy,
        )

    def _read_localizer(self, geometry: Geometry, stated_lateral_mm: float) -> Localizer | None:
        """None if it is missing, damaged or resized: a scan does without its localizer."""
        with contextlib.suppress(InputError):
            for path in self._files(self._images("LOCALIZER")[:1]):
                grey = read_picture(path)
                if grey.shape == (self._localizer("Height"), self._localizer("Width")):
                    return localizer_if_any(grey, self._localizer_mm(geometry, stated_lateral_mm))
        return None

    def _images(self, kind: str) -> list[Element]:
        return [image for image in self.series.findall("Image") if _text(image, "ImageType/Type").upper() == kind]

    def _files(self, images: list[Element]) -> list[Path]:
        names = [_file_name(_text(image, "ImageData/ExamURL")) for image in images]
        files = {path.name.casefold(): path for path in self.folder.iterdir()}
        if lost := [f'"{name}" (B-scan {n})' for n, name in enumerate(names, 1) if name.casefold() not in files]:
            raise InputError(
                f"{len(lost)} of its {len(names)} B-scan images are missing from the folder: {', '.join(lost[:5])}; "
                "renamed images can only be read as plain images, in a folder without the XML"
            )
        return [files[name.casefold()] for name in names]

    def _date(self) -> datetime.date | None:
        with contextlib.suppress(ValueError, OverflowError):
            return datetime.date(*(int(_text(self.study, f"StudyDate/Date/{p}")) for p in ("Year", "Month", "Day")))
        return None

    def _unlisted(self) -> tuple[str, ...]:
        images = self.series.findall("Image")
        declared = int(_number(self.series, "NumImages", 0))
        if declared <= len(images):
            return ()
        listed = {_number(image, "ImageNumber", _number(image, "ID", -1)) for image in images}
        missing = [str(number) for number in range(min(declared, len(images) + 20)) if number not in listed]
        return (f"missing_bscans (the series declares {declared} images and lacks number {', '.join(missing)})",)

    def _localizer(self, name: str) -> float:
        localizers = self._images("LOCALIZER")
        return _number(localizers[0], f"{_CONTEXT}/{name}", math.nan) if localizers else math.nan

    def _localizer_mm(self, geometry: Geometry, stated_lateral_mm: float) -> np.ndarray:
        scale_mm = np.array([self._localizer(f"Scale{axis}") for axis in "XY"])
        # The stated scale is rounded; where the B-scans share it, their coordinates give it in full.
        if abs(stated_lateral_mm * 1000 / geometry.lateral_um - 1) < 0.01:
            scale_mm[scale_mm == stated_lateral_mm] = geometry.lateral_um / 1000
        return scale_mm

    def _mm_per_degree(self, geometry: Geometry, stated_lateral_mm: float) -> float:
        field_mm = self._localizer("Width") * self._localizer_mm(geometry, stated_lateral_mm)[0]
        return float(field_mm / (self._localizer("Angle") or math.nan))

    def _grid(self, geometry: Geometry, stated_lateral_mm: float) -> DeviceGrid | None:
        grid, scale_mm = self.series.find("ThicknessGrid"), self._localizer_mm(geometry, stated_lateral_mm)
        if grid is None or grid.find("CenterPos") is None or not np.isfinite(scale_mm).all():
            return None
        zones = grid.findall("Zone") if _number(grid, "Type", 0) == ETDRS_GRID_TYPE else []
        thickness_um = {
            ZONES[name]: 1000 * _number(zone, "AvgThickness", math.nan)
            for zone in zones
            if (name := _text(zone, "Name")) in ZONES
        }
        return DeviceGrid(_point(grid, "CenterPos") * scale_mm, thickness_um)


def may_be_export(path: Path) -> bool:
    """False for XML that is plainly not HEYEX's. A file too damaged to tell may be an export."""
    return _root_tag(path) in ("HEDX", *_PART_ROOTS)


def owns_images(path: Path, images: Sequence[Path]) -> bool:
    """Whether the images beside the XML are its own, rather than a plain stack.

    Those beside a whole export are, even when it cannot be read. A part of an export must name one of them.
    """
    if _root_tag(path) == "HEDX":
        return True
    with contextlib.suppress(InputError, OSError):
        named = {_file_name(element.text or "").casefold() for element in _parse(path).iter("ExamURL")}
        return any(image.name.casefold() in named for image in images)
    return False


def _root_tag(path: Path) -> str:
    # A pipe would never answer.
    with contextlib.suppress(*_PARSE_ERRORS, OSError):
        if path.is_file():
            with path.open("rb") as file:
                # The parser takes a large bite at a time, and an archive has thousands of these.
                if b"<HEDX" not in file.peek()[:512]:
                    _, root = next(ElementTree.iterparse(file, ("start",)))
                    return root.tag
    return "HEDX"


def _file_name(url: str) -> str:
    """The XML holds Windows paths from the exporting machine."""
    return re.split(r"[\\/]", url.strip())[-1]


def list_series(path: Path) -> list[Series]:
    """Every series of every study and patient in the file. Levels that a part of an export lacks are left blank."""
    root = _parse(path)
    for inner, outer in (("Series", "Study"), ("Study", "Patient")):
        if root.tag == inner:
            wrapper = Element(outer)
            wrapper.append(root)
            root = wrapper
    found = [
        Series(XmlSeries(path.parent, patient, study, series).read, patient, study)
        for patient in root.iter("Patient")
        for study in patient.findall("Study")
        for series in study.findall("Series")
    ]
    if not found:
        raise InputError("not a HEYEX export with scans: the XML holds no HEDX/BODY/Patient/Study/Series")
    return found


def _parse(path: Path) -> Element:
    if path.stat().st_size > MAX_XML_MB * 1e6:
        raise InputError(f"the XML is larger than the limit of {MAX_XML_MB} MB")
    depth = 0
    try:
        with path.open("rb") as file:
            for events, (event, element) in enumerate(ElementTree.iterparse(file, ("start", "end"))):
                depth += 1 if event == "start" else -1
                if depth == 0:
                    return element
                if depth > MAX_XML_DEPTH or events > 2 * MAX_XML_ELEMENTS:
                    break
    except _PARSE_ERRORS as error:
        raise InputError(f"the XML is truncated or damaged: {error}") from error
    raise InputError(f"the XML is past the limits of {MAX_XML_DEPTH} levels and {MAX_XML_ELEMENTS:,} elements")


def _geometry(images: list[Element]) -> Geometry:
    starts, ends = (np.array([_point(image, f"{_CONTEXT}/{end}") for image in images]) for end in ("Start", "End"))
    scales = {_number(image, f"{_CONTEXT}/ScaleY") for image in images}
    if len(scales) > 1:
        raise InputError("the B-scans state different axial scales")
    return Geometry(
        starts, ends, max(int(_number(images[0], f"{_CONTEXT}/Width")), 1), unrounded_axial_um(scales.pop())
    )


def _lines(images: list[Element], width: int) -> dict[str, np.ndarray]:
    lines: dict[str, np.ndarray] = {}
    for index, image in enumerate(images):
        for line in image.findall("Segmentation/SegLine"):
            name = re.sub(r"[^\w+-]", "_", _text(line, "Name").upper())
            values = _text(line, "Array").replace(",", ".").split()
            if not name or not values or _text(line, "Enabled").lower() == "false":
                continue
            if name not in lines:
                if len(lines) == MAX_LINE_NAMES:
                    raise InputError(f"the XML names over {MAX_LINE_NAMES} layer lines, which is the limit")
                lines[name] = np.full((len(images), width), np.nan, np.float32)
            try:
                lines[name][index] = nan_for_missing(np.array(values, float).reshape(width))
            except ValueError as error:
                raise InputError(f'the "{name}" line of B-scan {index + 1} is not {width} numbers') from error
    return drawn_lines(lines)


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _number(element: Element, path: str, default: float | None = None) -> float:
    with contextlib.suppress(ValueError):
        if abs(value := float(_text(element, path).replace(",", "."))) < 1e9:
            return value
    if default is None:
        raise InputError(f"the XML gives no number for {element.tag}/{path}, and none is guessed")
    return default


def _point(element: Element, path: str) -> np.ndarray:
    return np.array([_number(element, f"{path}/Coord/{axis}") for axis in "XY"])
