"""An E2E series' pixels and layer lines, given the gain and the alignment that HEYEX would give them."""

from collections import defaultdict

import numpy as np
from scipy import ndimage

from oct_pipeline.errors import InputError
from oct_pipeline.readers import e2e_records as types
from oct_pipeline.readers import heyex
from oct_pipeline.readers.e2e_records import Records
from oct_pipeline.readers.image_files import MAX_SIDE
from oct_pipeline.scan import Localizer

_GAINS_OFFSET = 16


def read_alignment(records: Records, slices: list[int], shape: tuple[int, int, int]) -> np.ndarray:
    """For each output A-scan, its source column and the rows by which its source is lower: (bscan, 2, ascan)."""
    _, height, width = shape
    alignments = dict(records.by_slice(types.ALIGNMENT, types.ALIGNMENT_LAYOUT))
    alignments |= dict(records.by_slice(types.STAR_ALIGNMENT, types.ALIGNMENT_LAYOUT))
    from_middle = np.arange(width) - width / 2
    sources = []
    for number in slices:
        scale, x, shear, y = alignments[number].tolist() if number in alignments else (1, 0, 0, 0)
        scale = scale or 1
        if not (0.5 < scale < 2 and abs(x) < width and abs(y) < height and abs(shear) < 2):
            raise InputError("the alignment of a B-scan is damaged")
        sources.append([width / 2 + scale * from_middle + x, y + shear * from_middle])
    return np.array(sources, float)


def read_pixels(
    records: Records, images: list[np.void], bscans: np.ndarray, alignment: np.ndarray, shape: tuple[int, int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Greys and validity, both (bscan, row, ascan)."""
    _, height, width = shape
    grey, valid = np.empty(shape, np.uint8), np.empty(shape, bool)
    start = types.IMAGE_LAYOUT.itemsize
    for index, gain in enumerate(_gains(records, bscans)):
        payload = records.payload(images[index], start + 2 * height * width)
        codes = np.frombuffer(payload, "<u2", offset=start).reshape(height, width)
        linear = np.minimum(types.pixel_values() * np.float32(gain), 1).take(codes)
        columns, lower = alignment[index]
        if (columns != np.arange(width)).any() or lower.any():
            where = np.broadcast_arrays(np.arange(height)[:, None] + lower, columns)
            # Padding is carried as a negative value too large to be outweighed, since NaN times 0 would spread.
            linear = ndimage.map_coordinates(np.nan_to_num(linear, nan=-1e9), where, order=1, cval=-1)
            linear[linear < 0] = np.nan
        grey[index], valid[index] = heyex.grey_and_valid(linear)
    return grey, valid


def _gains(records: Records, bscans: np.ndarray) -> np.ndarray:
    """Each B-scan's factor to the values of a .vol file; 1 where the file gives none."""
    gains = np.ones(len(bscans))
    for header in records.of_type(types.GAINS):
        listed = records.payload(header, 1 << 16)[_GAINS_OFFSET:]
        denominators = np.r_[heyex.nan_for_missing(np.frombuffer(listed, "<f4", len(listed) // 4)), np.nan]
        own = denominators[bscans["index"].clip(max=len(denominators) - 1)]
        ratios = heyex.nan_for_missing(bscans["gain"]) / np.where(own > 0, own, np.nan)
        gains = np.where((ratios > 1e-3) & (ratios < 1e5), ratios, gains)
    return gains


def read_lines(records: Records, slices: list[int], alignment: np.ndarray) -> dict[str, np.ndarray]:
    """The device's lines by name, as rows (bscan, ascan). Of two records of one line, the later revision counts."""
    width, start = alignment.shape[2], types.LINE_LAYOUT.itemsize
    lines: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(slices), width), np.nan, np.float32))
    places = {number: index for index, number in enumerate(slices)}
    headers = records.of_type(types.LINE)
    found = [(records.parse(one, types.LINE_LAYOUT), one) for one in headers[headers["size"] >= start + 4 * width]]
    for fields, header in sorted(found, key=lambda pair: pair[0]["revision"]):
        index = places.get(int(header["slice"]))
        if index is not None and fields["id"] < len(heyex.LINE_SLOTS) and fields["length"] == width:
            rows = heyex.nan_for_missing(np.frombuffer(records.payload(header, start + 4 * width), "<f4", offset=start))
            columns, lower = alignment[index]
            moved = np.interp(columns, np.arange(width), rows, np.nan, np.nan) - lower
            lines[heyex.LINE_SLOTS[fields["id"]]][index] = moved
    return heyex.drawn_lines(lines)


def read_localizer(records: Records, field_mm: float) -> Localizer | None:
    """The series' fundus picture, which is a square as wide as the field."""
    start = types.IMAGE_LAYOUT.itemsize
    images = records.of_type(types.IMAGE)
    for header in images[(images["sub_index"] == types.FUNDUS_IMAGE) & (images["size"] > start)]:
        side, width = records.parse(header, types.IMAGE_LAYOUT).tolist()
        if 0 < side == width <= MAX_SIDE and header["size"] >= start + side**2:
            grey = np.frombuffer(records.payload(header, start + side**2), np.uint8, offset=start)
            return heyex.localizer_if_any(grey.reshape(side, side), (field_mm / side, field_mm / side))
    return None
