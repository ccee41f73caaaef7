"""A scan as the files that HEYEX would export for it."""

import io
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from PIL import Image

from oct_pipeline.intensity import to_linear
from oct_pipeline.readers import vol
from oct_pipeline.readers.heyex import ETDRS_GRID_TYPE, EXAM_EPOCH, LINE_SLOTS, TICKS_PER_DAY, VISIT_EPOCH
from oct_pipeline.scan import Localizer, Scan

_LOCALIZER_PX = 768
_VOL_MISSING = float(np.finfo(np.float32).max)


def vol_file(scan: Scan) -> bytes:
    """The content of the .vol file that HEYEX would export for a scan.

    Args:
        scan: any scan, with its device lines, grid and localizer if it has them.

    >>> from pathlib import Path
    >>> from oct_pipeline import Geometry, SimulatedEye, read_scans
    >>> line = Geometry.raster(bscans=1, ascans=128, axial_um=3.872, lateral_um=46, bscan_um=0)
    >>> _ = Path("eye.vol").write_bytes(vol_file(SimulatedEye(eye="OS").scan(line)[0]))
    >>> read_scans("eye.vol")[0].eye
    'OS'
    """
    localizer = _localizer_or_blank(scan)
    count, height, width = scan.grey.shape
    geometry = scan.geometry
    slots = max((LINE_SLOTS.index(name) + 1 for name in scan.device_lines), default=0)
    block_bytes = vol.BSCAN_HEADER.itemsize + 4 * slots * width
    date = scan.date or VISIT_EPOCH
    parts = [localizer.grey.tobytes()]
    for index in range(count):
        lines = np.full((slots, width), np.nan, "<f4")
        for name, rows in scan.device_lines.items():
            lines[LINE_SLOTS.index(name)] = rows[index]
        linear = np.where(scan.valid[index], np.minimum(to_linear(scan.grey[index].astype(float)), 1), _VOL_MISSING)
        block = _pack(
            vol.BSCAN_HEADER,
            version=b"HSF-BS-103",
            block_bytes=block_bytes,
            start_mm=geometry.starts_mm[index],
            end_mm=geometry.ends_mm[index],
            line_count=slots,
            line_offset=vol.BSCAN_HEADER.itemsize,
            quality_db=np.nan_to_num(scan.device_quality_db, nan=_VOL_MISSING),
        )
        parts += [block, np.nan_to_num(lines, nan=_VOL_MISSING).tobytes(), linear.astype("<f4").tobytes()]
    header = _pack(
        vol.HEADER,
        version=b"HSF-OCT-103",
        ascans=width,
        bscans=count,
        rows=height,
        lateral_mm=geometry.lateral_um / 1000,
        bscan_mm=np.nan_to_num(geometry.bscan_um) / 1000,
        axial_mm=geometry.axial_um / 1000,
        localizer_size=localizer.grey.shape[::-1],
        localizer_mm=localizer.pixel_mm,
        field_degrees=30,
        eye=b"" if scan.eye == "unknown" else scan.eye.encode(),
        exam_ticks=(date - EXAM_EPOCH).days * TICKS_PER_DAY,
        pattern={"line": 1, "volume": 3, "radial": 5}[geometry.pattern],
        block_bytes=block_bytes,
        patient=scan.patient.encode("latin-1"),
        visit_days=(date - VISIT_EPOCH).days,
        grid_type=ETDRS_GRID_TYPE if scan.device_grid else 0,
        grid_offset=vol.HEADER.itemsize + sum(map(len, parts)) if scan.device_grid else 0,
    )
    if scan.device_grid:
        parts.append(
            _pack(vol.GRID, type=ETDRS_GRID_TYPE, diameters_mm=(1, 3, 6), center_mm=scan.device_grid.center_mm)
        )
    return b"".join([header, *parts])


def _localizer_or_blank(scan: Scan) -> Localizer:
    pixel_mm = scan.geometry.lateral_um / 1000
    return scan.localizer or Localizer(np.zeros((_LOCALIZER_PX, _LOCALIZER_PX), np.uint8), (pixel_mm, pixel_mm))


def _pack(record: np.dtype, **fields: object) -> bytes:
    packed = np.zeros(1, record)
    for name, value in fields.items():
        packed[name] = value
    return packed.tobytes()


def xml_files(scan: Scan, *, suffix: Literal["tif", "bmp", "png"] = "tif") -> dict[str, bytes]:
    """The files of an XML export by name. As in HEYEX's, scales are rounded and image names do not sort in order."""
    count, height, width = scan.grey.shape
    geometry = scan.geometry
    localizer = _localizer_or_blank(scan)
    root = Element("HEDX")
    patient = _add(root, "BODY/Patient")
    _add(patient, "PatientID", scan.patient)
    study = _add(patient, "Study")
    if scan.date:
        _fill(_add(study, "StudyDate/Date"), Year=scan.date.year, Month=scan.date.month, Day=scan.date.day)
    series = _fill(_add(study, "Series"), Type="Volume" if count > 1 else "Section", NumImages=count + 1)
    if scan.device_grid:
        x, y = scan.device_grid.center_mm / localizer.pixel_mm
        _fill(_add(_fill(_add(series, "ThicknessGrid"), Type=ETDRS_GRID_TYPE), "CenterPos/Coord"), X=x, Y=y)

    files = {}
    lateral_mm = f"{geometry.lateral_um / 1000:.4f}"
    for number, grey in enumerate([localizer.grey, *scan.grey]):
        name = f"{(number + 1) * 0x9E3779B1 % 2**32:08X}.{suffix}"
        files[name] = _image_file(grey, suffix)
        image = _fill(_add(series, "Image"), ImageNumber=number, Laterality={"OD": "R", "OS": "L"}.get(scan.eye, ""))
        _add(image, "ImageType/Type", "OCT" if number else "LOCALIZER")
        _add(image, "ImageData/ExamURL", f"file:///C:\\Export\\{name}")
        context = _add(image, "OphthalmicAcquisitionContext")
        if number == 0:
            # Only a scale that it shares with the B-scans can be worked out again once it is rounded.
            x_mm, y_mm = (lateral_mm if np.isclose(mm * 1000, geometry.lateral_um) else mm for mm in localizer.pixel_mm)
            _fill(context, Width=grey.shape[1], Height=grey.shape[0], ScaleX=x_mm, ScaleY=y_mm, Angle=30)
            continue
        _fill(context, Width=width, Height=height, ScaleX=lateral_mm, ScaleY=f"{geometry.axial_um / 1000:.4f}")
        if np.isfinite(scan.device_quality_db):
            _add(context, "ImageQuality", scan.device_quality_db)
        for end, (x, y) in (("Start", geometry.starts_mm[number - 1]), ("End", geometry.ends_mm[number - 1])):
            _fill(_add(context, f"{end}/Coord"), X=f"{x:.3f}", Y=f"{y:.3f}")
        segmentation = _add(image, "Segmentation")
        for line, rows in scan.device_lines.items():
            array = " ".join(f"{row:.6f}" for row in rows[number - 1].tolist()).replace("nan", "3e+038")
            _fill(_add(segmentation, "SegLine"), Name=line, Enabled="true", Array=array)
    return files | {"export.xml": tostring(root)}


def _add(parent: Element, path: str, text: object = "") -> Element:
    for tag in path.split("/"):
        parent = SubElement(parent, tag)
    parent.text = str(text)
    return parent


def _fill(parent: Element, **children: object) -> Element:
    for tag, text in children.items():
        _add(parent, tag, text)
    return parent


def _image_file(grey: np.ndarray, suffix: str) -> bytes:
    file = io.BytesIO()
    options = {"compression": "tiff_lzw"} if suffix == "tif" else {}
    Image.fromarray(grey).convert("RGB").save(file, Image.registered_extensions()[f".{suffix}"], **options)
    return file.getvalue()
