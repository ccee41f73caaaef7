"""Heidelberg's raw export (.vol): volumes, radial scans and line scans."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers.heyex import (
    CIRCLE_SCAN,
    ETDRS_GRID_TYPE,
    LINE_SLOTS,
    day_of,
    day_of_ticks,
    drawn_lines,
    grey_and_valid,
    header_warnings,
    localizer_if_any,
    median_quality,
    nan_for_missing,
    one_eye,
    record,
    refuse_angiography,
    refuse_other_structure,
    text_field,
)
from oct_pipeline.readers.image_files import MAX_SIDE, blank_pixels, check_size
from oct_pipeline.scan import DeviceGrid, Geometry, Localizer, Scan

# The birth date and database number are left undeclared, so that they are never read.
HEADER = record(
    2048,
    version=("S12", 0),
    ascans=("<i4", 12),
    bscans=("<i4", 16),
    rows=("<i4", 20),
    lateral_mm=("<f8", 24),
    bscan_mm=("<f8", 32),
    axial_mm=("<f8", 40),
    localizer_size=("2<i4", 48),
    localizer_mm=("2<f8", 56),
    field_degrees=("<i4", 72),
    eye=("S4", 84),
    exam_ticks=("<u8", 88),
    pattern=("<i4", 96),
    block_bytes=("<i4", 100),
    patient=("S24", 140),
    visit_days=("<f8", 200),
    grid_type=("<i4", 208),
    grid_offset=("<i4", 212),
)
BSCAN_HEADER = record(
    256,
    version=("S12", 0),
    block_bytes=("<i4", 12),
    start_mm=("2<f8", 16),
    end_mm=("2<f8", 32),
    line_count=("<i4", 48),
    line_offset=("<i4", 52),
    quality_db=("<f4", 56),
)
GRID = record(132, type=("<i4", 0), diameters_mm=("3<f8", 4), center_mm=("2<f8", 28))
# How the files that eyepy writes begin.
_EYEPY = b"ep-v"
_CIRCLE = 2
_OPTIC_DISC_PROTOCOL = 6
MAX_BLOCK_BYTES = 1 << 22


def read_vol(path: Path, *, pixels: bool = True) -> Scan:
    """Read a .vol file; its linear values are passed through HEYEX's 8-bit curve."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header = _read_header(file, size)
        count, height, width = (int(header[key]) for key in ("bscans", "rows", "ascans"))
        first = HEADER.itemsize + int(header["localizer_size"].prod(dtype=np.int64))
        block_bytes = _block_bytes(file, header, first)
        _require(size, first + count * (block_bytes + 4 * height * width), f"holding its {count} B-scans")
        shape = (count, height, width)
        grey, valid = (np.empty(shape, np.uint8), np.empty(shape, bool)) if pixels else blank_pixels(*shape)
        blocks = np.empty(count, BSCAN_HEADER)
        lines = np.full((len(LINE_SLOTS), count, width), np.nan, np.float32)
        for index in range(count):
            file.seek(first + index * (block_bytes + 4 * height * width))
            block = file.read(block_bytes)
            blocks[index] = np.frombuffer(block, BSCAN_HEADER, 1)[0]
            found = _read_lines(block, blocks[index], width, index)
            lines[: len(found), index] = found
            if pixels:
                linear = np.frombuffer(file.read(4 * height * width), "<f4").reshape(height, width)
                grey[index], valid[index] = grey_and_valid(linear)
        grid = _read_grid(file, header, size)
        localizer = _read_localizer(file, header) if pixels else None

    geometry = Geometry(blocks["start_mm"].copy(), blocks["end_mm"].copy(), width, float(header["axial_mm"]) * 1000)
    eye = one_eye([text_field(header["eye"])])
    refuse_angiography(grey)
    field_mm = float(header["localizer_size"][0]) * float(header["localizer_mm"][0])
    degrees = int(header["field_degrees"])
    return Scan(
        grey,
        valid,
        geometry,
        eye,
        patient=text_field(header["patient"]),
        # The visit's date is local, and is what XML exports give; the exam's time is in UTC.
        date=day_of(float(header["visit_days"])) or day_of_ticks(int(header["exam_ticks"])),
        device_lines=drawn_lines(dict(zip(LINE_SLOTS, lines, strict=True))),
        device_grid=grid,
        device_quality_db=median_quality(blocks["quality_db"]),
        warnings=header_warnings(geometry, float(header["lateral_mm"]) * 1000, eye),
        mm_per_degree=field_mm / degrees if degrees > 0 else np.nan,
        localizer=localizer,
    )


def _require(size: int, needed: int, purpose: str) -> None:
    if size < needed:
        raise InputError(f"truncated: {purpose} takes {needed:,} bytes, but the file has {size:,}")


def _read_header(file: BinaryIO, size: int) -> np.void:
    raw = file.read(HEADER.itemsize)
    if not (b"HSF-OCT-".startswith(raw[:8]) or raw.startswith(_EYEPY)):
        raise InputError("not a Heidelberg .vol file: it does not begin with HSF-OCT")
    _require(size, HEADER.itemsize, "its header")
    header = np.frombuffer(raw, HEADER)[0]
    if header["pattern"] == _CIRCLE:
        raise InputError(CIRCLE_SCAN)
    if header["pattern"] == _OPTIC_DISC_PROTOCOL:
        refuse_other_structure("optic disc")
    check_size(int(header["bscans"]), int(header["rows"]), int(header["ascans"]))
    if (header["localizer_size"] < 0).any():
        raise InputError("the header is damaged: it gives the localizer a negative size")
    return header


def _block_bytes(file: BinaryIO, header: np.void, first: int) -> int:
    """The size of each B-scan's header. eyepy states it correctly only there, not in the file's header."""
    size = int(header["block_bytes"])
    if header["version"].startswith(_EYEPY):
        file.seek(first)
        block = file.read(BSCAN_HEADER.itemsize).ljust(BSCAN_HEADER.itemsize)
        size = int(np.frombuffer(block, BSCAN_HEADER)[0]["block_bytes"])
    if not BSCAN_HEADER.itemsize <= size <= MAX_BLOCK_BYTES:
        raise InputError("the header is damaged: it gives an impossible size for the B-scans' headers")
    return size


def _read_lines(block: bytes, header: np.void, width: int, index: int) -> np.ndarray:
    count, offset = int(header["line_count"]), int(header["line_offset"])
    if min(count, offset) < 0 or offset + 4 * count * width > len(block):
        raise InputError(f"the header of B-scan {index + 1} is damaged")
    return nan_for_missing(np.frombuffer(block, "<f4", count * width, offset).reshape(count, width)[: len(LINE_SLOTS)])


def _read_localizer(file: BinaryIO, header: np.void) -> Localizer | None:
    width, height = header["localizer_size"].tolist()
    if max(width, height) > MAX_SIDE:
        return None
    file.seek(HEADER.itemsize)
    grey = np.frombuffer(file.read(width * height), np.uint8).reshape(height, width)
    return localizer_if_any(grey, header["localizer_mm"])


def _read_grid(file: BinaryIO, header: np.void, size: int) -> DeviceGrid | None:
    """The centre of a circular grid. Its thicknesses are left, since the order of its sectors is not known."""
    if not (1 <= header["grid_type"] <= ETDRS_GRID_TYPE and 0 < header["grid_offset"] <= size - GRID.itemsize):
        return None
    file.seek(header["grid_offset"])
    center_mm = np.frombuffer(file.read(GRID.itemsize), GRID)[0]["center_mm"].copy()
    return DeviceGrid(center_mm) if (np.abs(center_mm) < 1000).all() else None
