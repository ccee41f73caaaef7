"""Heidelberg's raw export (.vol): volumes and line scans."""

import datetime
from pathlib import Path
from typing import BinaryIO

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.intensity import to_grey
from oct_pipeline.readers.heyex import ETDRS_GRID_TYPE, MISSING_ABOVE, doubts, drawn_lines, present
from oct_pipeline.readers.images import check_size
from oct_pipeline.scan import DeviceGrid, Eye, Geometry, Scan


def _record(size: int, **fields: tuple[object, int]) -> np.dtype:
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


# The birth date and database number are left undeclared, so that they are never read.
HEADER = _record(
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
BSCAN_HEADER = _record(
    256,
    version=("S12", 0),
    block_bytes=("<i4", 12),
    start_mm=("2<f8", 16),
    end_mm=("2<f8", 32),
    line_count=("<i4", 48),
    line_offset=("<i4", 52),
    quality_db=("<f4", 56),
)
GRID = _record(132, type=("<i4", 0), diameters_mm=("3<f8", 4), center_mm=("2<f8", 28))
LINE_SLOTS = "ILM BM RNFL GCL IPL INL OPL ONL ELM IOS OPT CHO VIT ANT PR1 PR2 RPE IPL+ IPL-".split()  # noqa: SIM905
VISIT_EPOCH, EXAM_EPOCH = datetime.date(1899, 12, 30), datetime.date(1601, 1, 1)
TICKS_PER_DAY = 864_000_000_000
# How the files that eyepy writes begin.
_EYEPY = b"ep-v"
_UNSUPPORTED_PATTERNS = {2: "a circle scan", 5: "a radial scan"}
_EYES: dict[str, Eye] = {"OD": "OD", "OS": "OS"}


def read_vol(path: Path) -> Scan:
    """Read a .vol file; its linear values are passed through HEYEX's 8-bit curve."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header = _read_header(file, size)
        count, height, width = (int(header[key]) for key in ("bscans", "rows", "ascans"))
        first = HEADER.itemsize + int(header["localizer_size"].prod(dtype=np.int64))
        block_bytes = _block_bytes(file, header, first)
        _require(size, first + count * (block_bytes + 4 * height * width), f"holding its {count} B-scans")
        file.seek(first)
        grey = np.empty((count, height, width), np.uint8)
        valid = np.empty(grey.shape, bool)
        blocks = np.empty(count, BSCAN_HEADER)
        lines = np.full((len(LINE_SLOTS), count, width), np.nan, np.float32)
        for index in range(count):
            block = file.read(block_bytes)
            blocks[index] = np.frombuffer(block, BSCAN_HEADER, 1)[0]
            found = _read_lines(block, blocks[index], width, index)
            lines[: len(found), index] = found
            linear = np.frombuffer(file.read(4 * height * width), "<f4").reshape(height, width)
            valid[index] = np.abs(linear) < MISSING_ABOVE
            grey[index] = to_grey(np.where(valid[index], linear, 0))
        grid = _read_grid(file, header, size)

    geometry = Geometry(blocks["start_mm"].copy(), blocks["end_mm"].copy(), width, float(header["axial_mm"]) * 1000)
    eye = _EYES.get(_text(header["eye"]).upper(), "unknown")
    quality = present(blocks["quality_db"])
    return Scan(
        grey,
        valid,
        geometry,
        eye,
        patient=_text(header["patient"]),
        date=_date(header),
        device_lines=drawn_lines(dict(zip(LINE_SLOTS, lines, strict=True))),
        device_grid=grid,
        device_quality_db=float(np.nanmedian(quality)) if np.isfinite(quality).any() else np.nan,
        warnings=doubts(geometry, float(header["lateral_mm"]) * 1000, eye),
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
    if pattern := _UNSUPPORTED_PATTERNS.get(int(header["pattern"])):
        raise InputError(f"{pattern}, not a macular volume or line scan")
    check_size(int(header["bscans"]), int(header["rows"]), int(header["ascans"]))
    if (header["localizer_size"] < 0).any():
        raise InputError("the header is damaged: it gives the localizer a negative size")
    return header


def _block_bytes(file: BinaryIO, header: np.void, first: int) -> int:
    """The size of each B-scan's header. eyepy states it correctly only there, not in the file's header."""
    size = int(header["block_bytes"])
    if header["version"].startswith(_EYEPY):
        file.seek(first)
        size = int(
            np.frombuffer(file.read(BSCAN_HEADER.itemsize).ljust(BSCAN_HEADER.itemsize), BSCAN_HEADER)[0]["block_bytes"]
        )
    if size < BSCAN_HEADER.itemsize:
        raise InputError("the header is damaged: it gives an impossible size for the B-scans' headers")
    return size


def _read_lines(block: bytes, header: np.void, width: int, index: int) -> np.ndarray:
    count, offset = int(header["line_count"]), int(header["line_offset"])
    if min(count, offset) < 0 or offset + 4 * count * width > len(block):
        raise InputError(f"the header of B-scan {index + 1} is damaged")
    return present(np.frombuffer(block, "<f4", count * width, offset).reshape(count, width)[: len(LINE_SLOTS)])


def _read_grid(file: BinaryIO, header: np.void, size: int) -> DeviceGrid | None:
    """The centre of a circular grid. Its thicknesses are left, since the order of its sectors is not known."""
    if not (1 <= header["grid_type"] <= ETDRS_GRID_TYPE and 0 < header["grid_offset"] <= size - GRID.itemsize):
        return None
    file.seek(header["grid_offset"])
    center_mm = np.frombuffer(file.read(GRID.itemsize), GRID)[0]["center_mm"].copy()
    return DeviceGrid(center_mm) if (np.abs(center_mm) < 1000).all() else None


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("latin-1").strip()


def _date(header: np.void) -> datetime.date | None:
    """The visit's date, which is local and is what XML exports give; the exam's time, in UTC, stands in for it."""
    exam_days = int(header["exam_ticks"]) // TICKS_PER_DAY - (VISIT_EPOCH - EXAM_EPOCH).days
    for days in (float(header["visit_days"]), exam_days):
        if 1 <= days < 100_000:
            return VISIT_EPOCH + datetime.timedelta(int(days))
    return None
