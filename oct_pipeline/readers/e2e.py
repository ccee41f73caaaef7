"""The series in an E2E container. The format is reverse-engineered; docs/exports.md says what has been checked."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy import ndimage

from oct_pipeline.errors import InputError
from oct_pipeline.readers import heyex
from oct_pipeline.readers.e2e_container import Container, open_container
from oct_pipeline.readers.heyex import record
from oct_pipeline.readers.image_files import check_size, unread
from oct_pipeline.scan import Eye, Geometry, Scan

FIELD, EYE_DATA, PATIENT, EYE, ACQUISITION = 5, 7, 9, 11, 39
BSCAN, GAINS, ALIGNMENT, LINE, IMAGE = 10004, 10010, 10012, 10019, 0x40000000
# Names and the birth date are left undeclared, so that they are never decoded.
PAYLOADS = {
    FIELD: record(26, degrees=("<u2", 24)),
    EYE_DATA: record(25, eye=("S1", 0), eye_beside=("S1", 16), cornea_mm=("<f8", 17)),
    PATIENT: record(127, id=("S25", 102)),
    EYE: record(15, eye=("S1", 14)),
    ACQUISITION: record(465, cornea_mm=("<f8", 457)),
    BSCAN: record(
        160,
        rows=("<u4", 4),
        ascans=("<u4", 8),
        ends_degrees=("(2,2)<f4", 12),
        gain=("<f4", 32),
        axial_mm=("<f4", 36),
        bscans=("<u4", 64),
        index=("<u4", 68),
        kind=("<u4", 72),
        ticks=("<u8", 88),
        focus=("<f8", 136),
        quality_db=("<f4", 156),
    ),
    ALIGNMENT: record(40, x=("<f4", 12), shear=("<f4", 28), y=("<f4", 36)),
    LINE: record(36, id=("<u4", 4), length=("<u4", 12)),
    IMAGE: record(20, rows=("<u4", 12), ascans=("<u4", 16)),
}
DIOPTRES_PER_STEP, USUAL_CORNEA_MM = 0.001043, 7.7
_CIRCLE, _GAINS_OFFSET = 2, 16


def mm_per_degree(*, cornea_mm: float, focus_dioptres: float) -> float:
    """HEYEX's lateral scale, after Garway-Heath et al. 1998."""
    return 1.02302 / (17.21 / cornea_mm + 1.247 + focus_dioptres / 17.455)


@cache
def pixel_values() -> np.ndarray:
    """The value of each 16-bit code: six bits of exponent above ten of fraction. The last code is padding."""
    exponent, fraction = np.divmod(np.arange(1 << 16), 1024)
    values = np.where(exponent > 0, (1 + fraction / 1024) * 2.0 ** (exponent - 63), 0).astype(np.float32)
    values[-1] = np.nan
    return values


@dataclass(frozen=True, eq=False)
class E2eSeries:
    """`own` are the series' records; `inherited` are its patient's and its study's."""

    container: Container
    patient: int
    study: int
    own: np.ndarray
    inherited: np.ndarray

    def read(self, *, pixels: bool = True) -> Scan:
        with self.container.path.open("rb") as file:
            images = {int(h["slice"]): h for h in self.own if h["type"] == IMAGE and h["sub_index"] == 1}
            described = dict(self._all(file, BSCAN))
            if not images and not described:
                raise InputError("the series holds no OCT B-scans")
            slices = sorted(images.keys() & described.keys())
            if not slices:
                raise InputError("the series' B-scans, or the records of their positions, are missing from the file")
            bscans = np.array([described[number] for number in slices])
            if (bscans["kind"] == _CIRCLE).any():
                raise InputError(heyex.CIRCLE_SCAN)
            shape = self._shape(file, bscans, [images[number] for number in slices])
            eye = heyex.one_eye(heyex.text_field(fields["eye"]) for _, fields in self._all(file, EYE))
            scale = self._scale(file, bscans, eye)
            field = next((int(f["degrees"]) for _, f in self._all(file, FIELD) if 10 <= f["degrees"] <= 110), 30)
            starts, ends = ((heyex.present(bscans["ends_degrees"]).astype(float) + field / 2) * scale).swapaxes(0, 1)
            geometry = Geometry(starts, ends, shape[2], float(bscans["axial_mm"][0]) * 1000, "computed")
            grey, valid = unread(*shape)
            lines: dict[str, np.ndarray] = {}
            if pixels:
                shifts = self._shifts(file, slices, shape)
                grey, valid = self._pixels(file, [images[n] for n in slices], self._gains(file, bscans), shifts, shape)
                lines = self._lines(file, slices, shifts, shape[2])
            patients = self._all(file, PATIENT, self.inherited)
        heyex.refuse_angiography(grey)
        return Scan(
            grey,
            valid,
            geometry,
            eye,
            patient=heyex.text_field(patients[0][1]["id"]) if patients else "",
            date=heyex.day_of_ticks(int(bscans["ticks"][0])),
            device_lines=lines,
            device_quality_db=heyex.median_quality(bscans["quality_db"]),
            warnings=heyex.doubts(geometry, np.nan, eye) + _missing(bscans, slices, images.keys() | described.keys()),
            mm_per_degree=scale,
        )

    def _all(self, file: BinaryIO, kind: int, among: np.ndarray | None = None) -> list[tuple[int, np.void]]:
        """The slice and the fields of each record of a kind that is long enough to hold them."""
        headers, layout = self.own if among is None else among, PAYLOADS[kind]
        return [
            (int(header["slice"]), np.frombuffer(self.container.payload(file, header, layout.itemsize), layout)[0])
            for header in headers[(headers["type"] == kind) & (headers["size"] >= layout.itemsize)]
        ]

    def _shape(self, file: BinaryIO, bscans: np.ndarray, images: list[np.void]) -> tuple[int, int, int]:
        shape = len(bscans), int(bscans["rows"][0]), int(bscans["ascans"][0])
        check_size(*shape)
        if np.ptp(heyex.present(bscans["axial_mm"])) > 0:
            raise InputError("the B-scans state different axial scales")
        for number, (header, described) in enumerate(zip(images, bscans, strict=True), 1):
            if header["size"] < PAYLOADS[IMAGE].itemsize + 2 * shape[1] * shape[2]:
                raise InputError(f"truncated: B-scan {number} has too few bytes for {shape[2]} x {shape[1]} pixels")
            ((_, image),) = self._all(file, IMAGE, np.array([header]))
            if {(int(one["rows"]), int(one["ascans"])) for one in (image, described)} != {shape[1:]}:
                raise InputError(f"B-scan {number} is not of the size that the series states")
        # Records that overlap would let a small file claim any amount of memory.
        if 2 * np.prod(shape) > self.container.path.stat().st_size:
            raise InputError("the series claims more pixels than the file can hold")
        return shape

    def _scale(self, file: BinaryIO, bscans: np.ndarray, eye: Eye) -> float:
        radii = [float(fields["cornea_mm"]) for _, fields in self._all(file, ACQUISITION)]
        for among in (self.own, *(self.inherited[self.inherited["study"] == study] for study in (self.study, -1))):
            radii = [radius for radius in radii if 5 <= radius <= 12] or [
                float(fields["cornea_mm"])
                for _, fields in self._all(file, EYE_DATA, among)
                if heyex.one_eye(heyex.text_field(fields[name]) for name in ("eye", "eye_beside")) in (eye, "unknown")
            ]
        radii = [radius for radius in radii if 5 <= radius <= 12] or [USUAL_CORNEA_MM]
        focus = float(bscans["focus"][0]) * DIOPTRES_PER_STEP
        if max(radii) - min(radii) > 0.005 or not abs(focus) <= 35:
            raise InputError("the focus or the corneal radius is damaged or ambiguous, so the lateral scale is unknown")
        return mm_per_degree(cornea_mm=radii[0], focus_dioptres=focus)

    def _gains(self, file: BinaryIO, bscans: np.ndarray) -> np.ndarray:
        """Each B-scan's factor to the values of a .vol file; 1 where the file gives none."""
        gains = np.ones(len(bscans))
        for header in self.own[self.own["type"] == GAINS]:
            listed = self.container.payload(file, header, 1 << 16)[_GAINS_OFFSET:]
            denominators = np.r_[heyex.present(np.frombuffer(listed, "<f4", len(listed) // 4)), np.nan]
            own = denominators[bscans["index"].clip(max=len(denominators) - 1)]
            ratios = heyex.present(bscans["gain"]) / np.where(own > 0, own, np.nan)
            gains = np.where((ratios > 1e-3) & (ratios < 1e5), ratios, gains)
        return gains

    def _shifts(self, file: BinaryIO, slices: list[int], shape: tuple[int, int, int]) -> np.ndarray:
        """For each output A-scan, its source column and the rows by which its source is lower: (bscan, 2, ascan)."""
        alignments, columns = dict(self._all(file, ALIGNMENT)), np.arange(shape[2])
        shifts = []
        for number in slices:
            x, shear, y = alignments[number].tolist() if number in alignments else (0, 0, 0)
            if not (abs(x) < shape[2] and abs(y) < shape[1] and abs(shear) < 2):
                raise InputError("the alignment of a B-scan is damaged")
            shifts.append([columns + x, y + shear * (columns - shape[2] / 2)])
        return np.array(shifts, float)

    def _pixels(
        self, file: BinaryIO, images: list[np.void], gains: np.ndarray, shifts: np.ndarray, shape: tuple[int, int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        grey, valid = np.empty(shape, np.uint8), np.empty(shape, bool)
        for index, (header, gain, (columns, lower)) in enumerate(zip(images, gains, shifts, strict=True)):
            payload = self.container.payload(file, header)
            codes = np.frombuffer(payload, "<u2", shape[1] * shape[2], PAYLOADS[IMAGE].itemsize).reshape(shape[1:])
            linear = np.minimum(pixel_values() * np.float32(gain), 1).take(codes)
            if columns[0] or lower.any():
                where = np.broadcast_arrays(np.arange(shape[1])[:, None] + lower, columns)
                # Padding is carried as a negative value too large to be outweighed, since NaN times 0 would spread.
                linear = ndimage.map_coordinates(np.nan_to_num(linear, nan=-1e9), where, order=1, cval=-1)
                linear[linear < 0] = np.nan
            grey[index], valid[index] = heyex.grey_and_valid(linear)
        return grey, valid

    def _lines(self, file: BinaryIO, slices: list[int], shifts: np.ndarray, width: int) -> dict[str, np.ndarray]:
        lines: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(slices), width), np.nan, np.float32))
        layout, places = PAYLOADS[LINE], {number: index for index, number in enumerate(slices)}
        for header in self.own[(self.own["type"] == LINE) & (self.own["size"] >= layout.itemsize + 4 * width)]:
            payload = self.container.payload(file, header, layout.itemsize + 4 * width)
            (slot, length), index = np.frombuffer(payload, layout, 1)[0].tolist(), places.get(int(header["slice"]))
            if index is not None and slot < len(heyex.LINE_SLOTS) and length == width:
                rows = heyex.present(np.frombuffer(payload, "<f4", width, layout.itemsize))
                moved = np.interp(shifts[index, 0], np.arange(width), rows, np.nan, np.nan) - shifts[index, 1]
                lines[heyex.LINE_SLOTS[slot]][index] = moved
        return heyex.drawn_lines(lines)


def _missing(bscans: np.ndarray, slices: list[int], named: set[int]) -> tuple[str, ...]:
    """A warning if the series declares, or its slice ids (which step by two) imply, B-scans that are not there."""
    declared = max(int(bscans["bscans"][0]), len(named), (slices[-1] - slices[0]) // 2 + 1)
    if declared <= len(slices):
        return ()
    found = set(bscans["index"].tolist()) if len(set(bscans["index"])) == len(slices) else {n // 2 for n in slices}
    lost = [str(index + 1) for index in range(min(declared, len(slices) + 20)) if index not in found]
    return (f"missing_bscans (the series declares {declared} B-scans and lacks number {', '.join(lost)})",)


def list_series(path: Path) -> list[E2eSeries]:
    """Every series that has an image or a B-scan's description, of every study and patient in the file."""
    container = open_container(path)
    records = container.records
    groups: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for index, key in enumerate(records[["patient", "study", "series"]].tolist()):
        groups[key].append(index)
    general = records[(records["series"] < 0) | (records["type"] == PATIENT)]
    found = [
        E2eSeries(container, patient, study, own, general[general["patient"] == patient])
        for (patient, study, series), indices in sorted(groups.items())
        if series >= 0 and np.isin((own := records[indices])["type"], (IMAGE, BSCAN)).any()
    ]
    if not found:
        raise InputError("the E2E file holds no series with images")
    return found
