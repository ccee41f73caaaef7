"""HEYEX's XML export, with its images in the same folder."""

import contextlib
import datetime
import math
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from oct_pipeline.errors import InputError
from oct_pipeline.readers.heyex import ETDRS_GRID_TYPE, doubts, drawn_lines, present
from oct_pipeline.readers.images import read_images
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, SUBFIELDS, DeviceGrid, Eye, Geometry, Scan

MAX_XML_MB = 256
ZONES = dict(zip(("C0", "N1", "S1", "T1", "I1", "N2", "S2", "T2", "I2"), SUBFIELDS, strict=True))
_CONTEXT = "OphthalmicAcquisitionContext"
_EYES: dict[str, Eye] = {"R": "OD", "OD": "OD", "L": "OS", "OS": "OS"}
_PARSE_ERRORS = (ParseError, ValueError, LookupError)


@dataclass(frozen=True)
class XmlSeries:
    """One series of an XML export, whose images have not been opened yet."""

    folder: Path
    patient: Element
    study: Element
    series: Element

    def read(self) -> Scan:
        images = self._images("OCT")
        if not images:
            raise InputError("the series holds no OCT B-scans")
        if _text(self.series, "Type").lower() == "circle" or images[0].find(f"{_CONTEXT}/Radius") is not None:
            raise InputError("a circle scan, not a macular volume or line scan")
        geometry, eye = _geometry(images), self._eye()
        grey, valid = read_images(self._files(images))
        stated = {(_number(image, f"{_CONTEXT}/Height"), _number(image, f"{_CONTEXT}/Width")) for image in images}
        if stated != {grey.shape[1:]}:
            raise InputError(
                f"the images are {grey.shape[2]} x {grey.shape[1]} pixels, which is not what the XML states; "
                "they were resized or belong to another export"
            )
        stated_lateral_mm = _number(images[0], f"{_CONTEXT}/ScaleX", math.nan)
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
            warnings=doubts(geometry, stated_lateral_mm * 1000, eye) + self._unlisted(),
        )

    def _images(self, kind: str) -> list[Element]:
        return [image for image in self.series.findall("Image") if _text(image, "ImageType/Type").upper() == kind]

    def _files(self, images: list[Element]) -> list[Path]:
        # The XML holds Windows paths from the exporting machine.
        names = [re.split(r"[\\/]", _text(image, "ImageData/ExamURL"))[-1] for image in images]
        files = {path.name.casefold(): path for path in self.folder.iterdir()}
        if lost := [f"{name} (B-scan {n})" for n, name in enumerate(names, 1) if name.casefold() not in files]:
            raise InputError(
                f"{len(lost)} of its {len(names)} B-scan images are missing from the folder: {', '.join(lost[:5])}"
            )
        return [files[name.casefold()] for name in names]

    def _eye(self) -> Eye:
        stated = {_EYES.get((element.text or "").strip().upper()) for element in self.series.iter("Laterality")}
        eyes = [eye for eye in stated if eye]
        if len(eyes) > 1:
            raise InputError("the series is marked as both the right and the left eye")
        return eyes[0] if eyes else "unknown"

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

    def _grid(self, geometry: Geometry, stated_lateral_mm: float) -> DeviceGrid | None:
        grid, localizers = self.series.find("ThicknessGrid"), self._images("LOCALIZER")
        if grid is None or grid.find("CenterPos") is None or not localizers:
            return None
        scale_mm = np.array([_number(localizers[0], f"{_CONTEXT}/Scale{axis}") for axis in "XY"])
        # The stated scale is rounded; where the B-scans share it, their coordinates give it in full.
        if abs(stated_lateral_mm * 1000 / geometry.lateral_um - 1) < 0.01:
            scale_mm[scale_mm == stated_lateral_mm] = geometry.lateral_um / 1000
        zones = grid.findall("Zone") if _number(grid, "Type", 0) == ETDRS_GRID_TYPE else []
        thickness_um = {
            ZONES[name]: 1000 * _number(zone, "AvgThickness", math.nan)
            for zone in zones
            if (name := _text(zone, "Name")) in ZONES
        }
        return DeviceGrid(_point(grid, "CenterPos") * scale_mm, thickness_um)


def is_other_xml(path: Path) -> bool:
    """True for XML that is plainly not HEYEX's. A file too damaged to tell may be an export."""
    with contextlib.suppress(*_PARSE_ERRORS, OSError), path.open("rb") as file:
        return next(ElementTree.iterparse(file, ("start",)))[1].tag != "HEDX"
    return False


def list_series(path: Path) -> list[XmlSeries]:
    """Every series of every study and patient in the file."""
    if path.stat().st_size > MAX_XML_MB * 1e6:
        raise InputError(f"the XML is larger than the limit of {MAX_XML_MB} MB")
    try:
        root = ElementTree.parse(path).getroot()
    except _PARSE_ERRORS as error:
        raise InputError(f"the XML is truncated or damaged: {error}") from error
    found = [
        XmlSeries(path.parent, patient, study, series)
        for patient in root.findall("BODY/Patient")
        for study in patient.findall("Study")
        for series in study.findall("Series")
    ]
    if not found:
        raise InputError("not a HEYEX export with scans: the XML holds no HEDX/BODY/Patient/Study/Series")
    return found


def _geometry(images: list[Element]) -> Geometry:
    starts, ends = (np.array([_point(image, f"{_CONTEXT}/{end}") for image in images]) for end in ("Start", "End"))
    scales = {_number(image, f"{_CONTEXT}/ScaleY") for image in images}
    if len(scales) > 1:
        raise InputError("the B-scans state different axial scales")
    axial_mm = scales.pop()
    if any(axial_mm == round(SPECTRALIS_AXIAL_UM / 1000, decimals) for decimals in range(4, 9)):
        axial_mm = SPECTRALIS_AXIAL_UM / 1000
    return Geometry(starts, ends, max(int(_number(images[0], f"{_CONTEXT}/Width")), 1), axial_mm * 1000)


def _lines(images: list[Element], width: int) -> dict[str, np.ndarray]:
    lines: dict[str, np.ndarray] = {}
    for index, image in enumerate(images):
        for line in image.findall("Segmentation/SegLine"):
            name, values = _text(line, "Name").upper(), _text(line, "Array").replace(",", ".").split()
            if not values or _text(line, "Enabled").lower() == "false":
                continue
            if name not in lines:
                lines[name] = np.full((len(images), width), np.nan, np.float32)
            try:
                lines[name][index] = present(np.array(values, float).reshape(width))
            except ValueError as error:
                raise InputError(f"the {name} line of B-scan {index + 1} is not {width} numbers") from error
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
