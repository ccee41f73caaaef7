"""What HEYEX's export formats have in common."""

import datetime
import re
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import ndimage

from oct_pipeline.errors import InputError
from oct_pipeline.intensity import to_grey
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Eye, Geometry, Localizer

ETDRS_GRID_TYPE = 3
# Each format has its own marker for "missing"; all lie above this.
MISSING_ABOVE = 1e30
LINE_SLOTS = "ILM BM RNFL GCL IPL INL OPL ONL ELM IOS OPT CHO VIT ANT PR1 PR2 RPE IPL+ IPL-".split()  # noqa: SIM905
VISIT_EPOCH, EXAM_EPOCH = datetime.date(1899, 12, 30), datetime.date(1601, 1, 1)
TICKS_PER_DAY = 864_000_000_000
EYES: dict[str, Eye] = {"R": "OD", "OD": "OD", "L": "OS", "OS": "OS"}
CIRCLE_SCAN = "a circle scan, not a macular structural scan"
LOSSY_WARNING = "lossy_compression (the pixels were compressed with loss, which changes intensities)"
_OTHER_STRUCTURES = {
    "the optic disc": r"(?<![a-z])onh(?![a-z])|optic.?(nerve|dis[ck])|peripapillary",
    "the front of the eye": r"cornea|sclera|anterior|chamber|\biris\b|\blens\b|ciliary",
}
_SOLID_ROWS = 12


def record(size: int, /, **fields: tuple[object, int]) -> np.dtype:
    """The layout of a binary record of `size` bytes, from each field's type and offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


def text_field(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("latin-1").strip()


def one_eye(stated: Iterable[object]) -> Eye:
    """The eye that all of a series' statements agree on."""
    eyes = {EYES[name] for text in stated if (name := str(text).strip().upper()) in EYES}
    if len(eyes) > 1:
        raise InputError("the series is marked as both the right and the left eye")
    return eyes.pop() if eyes else "unknown"


def unrounded_axial_um(stated_mm: float) -> float:
    """The Spectralis's row height if `stated_mm` is a rounding of it, which can be 0.7 % off; otherwise as stated."""
    roundings = [round(SPECTRALIS_AXIAL_UM / 1000, decimals) for decimals in range(4, 9)]
    return SPECTRALIS_AXIAL_UM if np.isclose(stated_mm, roundings, rtol=1e-7, atol=0).any() else stated_mm * 1000


def day_of(days: float) -> datetime.date | None:
    """The date `days` after `VISIT_EPOCH`; None if that is no believable date."""
    return VISIT_EPOCH + datetime.timedelta(int(days)) if 1 <= days < 100_000 else None


def day_of_ticks(ticks: int) -> datetime.date | None:
    return day_of(ticks // TICKS_PER_DAY - (VISIT_EPOCH - EXAM_EPOCH).days)


def grey_and_valid(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Raw values through HEYEX's 8-bit curve, and where they are not missing."""
    valid = np.abs(linear) < MISSING_ABOVE
    return to_grey(np.where(valid, linear, 0)), valid


def localizer_if_any(grey: np.ndarray, pixel_mm: Iterable[float]) -> Localizer | None:
    """None for a picture that is blank, as anonymising leaves it, or that has no believable scale."""
    width_mm, height_mm = map(float, pixel_mm)
    has_scale = 1e-4 < width_mm < 10 and 1e-4 < height_mm < 10
    return Localizer(np.array(grey), (width_mm, height_mm)) if has_scale and grey.size and np.ptp(grey) else None


def refuse_other_structure(name: str) -> None:
    """Raise if an export names the structure that was examined, and that is not the macula."""
    for words, pattern in _OTHER_STRUCTURES.items():
        if re.search(pattern, name.lower()) and not re.search("macula|fovea", name.lower()):
            raise InputError(f"a scan of {words}, not a macular structural scan")


def refuse_angiography(grey: np.ndarray) -> None:
    """Flow has the header of a structural scan, but is bright in specks where a retina is bright without a break."""
    sample = grey[:: max(len(grey) // 4, 1), :, ::4]
    solid = ndimage.minimum_filter1d(sample, _SOLID_ROWS, axis=1).max(axis=1) > 25
    if solid.mean() < 0.25 and (sample.max(axis=1) > 150).mean() > 0.5:
        raise InputError("angiography, to judge by its pixels, not a macular structural scan")


def median_quality(values: np.ndarray) -> float:
    known = nan_for_missing(values)
    return float(np.nanmedian(known)) if np.isfinite(known).any() else np.nan


def nan_for_missing(values: np.ndarray) -> np.ndarray:
    """Values as float32, with NaN for the missing ones."""
    return np.where(np.abs(values) < MISSING_ABOVE, values, np.nan).astype(np.float32)


def drawn_lines(lines: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The layer lines that have at least one point."""
    return {name: rows for name, rows in lines.items() if np.isfinite(rows).any()}


def header_warnings(geometry: Geometry, stated_lateral_um: float, eye: Eye) -> tuple[str, ...]:
    """Warnings about a header that is incomplete or contradicts itself."""
    found = []
    if abs(stated_lateral_um / geometry.lateral_um - 1) > 0.02:
        found.append(
            f"scale_conflict (the export states {stated_lateral_um:.2f} um an A-scan but its coordinates give "
            f"{geometry.lateral_um:.2f}, which is used)"
        )
    if eye == "unknown":
        found.append("eye_not_stated")
    return tuple(found)
