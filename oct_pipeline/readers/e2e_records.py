"""The types of an E2E file's records, and their layouts. docs/exports.md says what has met a real file."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from oct_pipeline.readers.e2e_container import ReadPayload
from oct_pipeline.readers.heyex import record

IMAGE_INFO = 3
FIELD = 5
EYE_DATA = 7
PATIENT = 9
SERIES_INFO = 11
ACQUISITION = 39
OTHER_SERIES_INFO = 59
STRUCTURE_NAME = 9005
BSCAN = 10004
GAINS = 10010
ALIGNMENT = 10012
LINE = 10019
STAR_ALIGNMENT = 10022
IMAGE = 0x40000000
# The sub-index of an image.
FUNDUS_IMAGE, BSCAN_IMAGE = 0, 1

# Names and the birth date are left undeclared, so that they are never decoded.
PATIENT_LAYOUT = record(127, id=("S25", 102))
FIELD_LAYOUT = record(26, degrees=("<u2", 24))
EYE_DATA_LAYOUT = record(25, eye=("S1", 0), eye_beside=("S1", 16), cornea_mm=("<f8", 17))
ACQUISITION_LAYOUT = record(465, cornea_mm=("<f8", 457))
STRUCTURE_LAYOUT = record(16, structure=("u1", 15))
BSCAN_LAYOUT = record(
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
)
ALIGNMENT_LAYOUT = record(40, scale=("<f4", 4), x=("<f4", 12), shear=("<f4", 28), y=("<f4", 36))
LINE_LAYOUT = record(36, revision=("<u4", 0), id=("<u4", 4), length=("<u4", 12))
IMAGE_LAYOUT = record(20, rows=("<u4", 12), ascans=("<u4", 16))
# Where each type of record has the eye's letter. The later group counts only if the earlier gives none.
EYE_OFFSETS = ({SERIES_INFO: 14, OTHER_SERIES_INFO: 14}, {IMAGE_INFO: 4, FIELD: 2})
# The codes of what lies away from the macula.
OTHER_STRUCTURES = {3: "ONH", 6: "cornea", 10: "sclera", 11: "chamber angle", 13: "anterior", 14: "peripapillary"}


@dataclass(frozen=True, eq=False)
class Records:
    """Some records of an open container."""

    headers: np.ndarray
    payload: ReadPayload

    def where(self, mask: np.ndarray) -> "Records":
        return Records(self.headers[mask], self.payload)

    def of_type(self, kind: int) -> np.ndarray:
        return self.headers[self.headers["type"] == kind]

    def parse(self, header: np.void, layout: np.dtype) -> np.void:
        return np.frombuffer(self.payload(header, layout.itemsize), layout)[0]

    def by_slice(self, kind: int, layout: np.dtype) -> list[tuple[int, np.void]]:
        """The slice and the fields of each record of a type that is long enough to hold them."""
        headers = self.of_type(kind)
        return [(int(one["slice"]), self.parse(one, layout)) for one in headers[headers["size"] >= layout.itemsize]]

    def fields(self, kind: int, layout: np.dtype) -> list[np.void]:
        return [fields for _, fields in self.by_slice(kind, layout)]


@cache
def pixel_values() -> np.ndarray:
    """The value of each 16-bit code: six bits of exponent above ten of fraction. The last code is padding."""
    exponent, fraction = np.divmod(np.arange(1 << 16), 1024)
    values = np.where(exponent > 0, (1 + fraction / 1024) * 2.0 ** (exponent - 63), 0).astype(np.float32)
    values[-1] = np.nan
    return values
