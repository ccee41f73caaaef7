"""The frozen values that every stage shares."""

from __future__ import annotations

import datetime
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from oct_pipeline.anatomy import SEVEN_SURFACES, SURFACES, Anatomy
from oct_pipeline.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

SUBFIELDS = (
    "central",
    *(f"{ring}_{side}" for ring in ("inner", "outer") for side in ("nasal", "superior", "temporal", "inferior")),
)

SPECTRALIS = "Heidelberg Spectralis"
SPECTRALIS_AXIAL_UM = 3.87167
SPECTRALIS_ROWS = 496
SPECTRALIS_WIDTHS = (384, 512, 768, 1024, 1536)
MAX_EXTENT_MM = 100
MAX_DEPTH_MM = 32
# Retina between B-scans further apart than this counts as not scanned; so does a wider wedge of a radial scan.
MAX_GAP_MM = 0.6
MAX_WEDGE_DEGREES = 31

# The smallest and largest believable spacing: of rows, of A-scans, and of B-scans.
SPACING_LIMITS_UM = {"axial": (0.5, 30), "lateral": (1, 200), "B-scan": (1, 2000)}

Eye = Literal["OD", "OS", "unknown"]
GreyCurve = Literal["heyex", "assumed", "unknown"]


def has_spectralis_rows(axial_um: float) -> bool:
    """Whether rows of this height are a Spectralis's, however the number was rounded."""
    return abs(axial_um / SPECTRALIS_AXIAL_UM - 1) < 0.01


def check_spacing(*, axial_um: float, lateral_um: float, bscan_um: float | None = None) -> None:
    """Raise `InputError` for a spacing that no OCT scan has. Most such spacings are in millimetres."""
    for (axis, (low, high)), given_um in zip(SPACING_LIMITS_UM.items(), (axial_um, lateral_um, bscan_um), strict=True):
        if given_um is not None and not low <= given_um <= high:
            raise InputError(
                f"the {axis} spacing of {given_um:g} um is outside {low} to {high} um; "
                "check its unit: spacings are in microns"
            )


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where each A-scan lies on the fundus.

    Positions are (x, y) in millimetres as on the localizer: x runs to the image's right, y from superior to inferior.

    Args:
        starts_mm: the outer edge of each B-scan's first column, shape (bscan, 2).
        ends_mm: that of its last column.
        ascans: the number of columns.
        axial_um: the height of a row, in microns.
        scale_source: whether the scale was `read` from the export, `computed`, or `supplied` by the user.

    >>> geometry = Geometry.raster(bscans=49, ascans=512, axial_um=3.872, lateral_um=11.5, bscan_um=120)
    >>> geometry.pattern, geometry.direction, round(geometry.bscan_um)
    ('volume', 'horizontal-inferior-first', 120)
    """

    starts_mm: np.ndarray
    ends_mm: np.ndarray
    ascans: int
    axial_um: float
    scale_source: Literal["read", "computed", "supplied"] = "read"

    def __post_init__(self) -> None:
        shape = np.shape(self.starts_mm)
        if shape != np.shape(self.ends_mm) or shape[1:] != (2,) or shape[0] < 1 or self.ascans < 1:
            raise InputError("starts_mm and ends_mm must both have the shape (B-scans, 2), and ascans be 1 or more")
        if not (np.abs([self.starts_mm, self.ends_mm]) < 1000).all():
            raise InputError("the B-scan coordinates are missing or damaged; export the scan again")
        check_spacing(axial_um=self.axial_um, lateral_um=self.lateral_um)
        if (extent_mm := np.ptp(np.vstack([self.starts_mm, self.ends_mm]), axis=0).max()) > MAX_EXTENT_MM:
            raise InputError(
                f"the scan spans {extent_mm:.0f} mm, over the limit of {MAX_EXTENT_MM} mm; check the spacing"
            )
        middles = (self.starts_mm + self.ends_mm) / 2
        lengths = np.linalg.norm(self.ends_mm - self.starts_mm, axis=1)
        strays = (np.ptp(lengths), np.ptp(middles, axis=0).max())
        if self.pattern == "radial" and max(strays) > 0.02 * lengths[0]:
            raise InputError("the B-scans are neither parallel lines nor a star of lines, all of one length")
        places = self._spokes()[0] if self.pattern == "radial" else np.sort(self.offsets_mm)
        if self.bscans > 1 and np.diff(places).min() < 1e-4:
            raise InputError("two B-scans lie at the same position, so this is neither a volume nor a line scan")

    @classmethod
    def raster(
        cls,
        *,
        bscans: int,
        ascans: int,
        axial_um: float,
        lateral_um: float,
        bscan_um: float,
        along: tuple[float, float] = (1, 0),
        across: tuple[float, float] = (0, -1),
        center_mm: tuple[float, float] = (0, 0),
    ) -> Geometry:
        """Evenly spaced B-scans. Columns run `along`, B-scans step `across`; the defaults are HEYEX's order."""
        steps_mm = (np.arange(bscans) - (bscans - 1) / 2) * bscan_um / 1000
        middles = np.add(center_mm, np.outer(steps_mm, across))
        half = np.multiply(along, ascans * lateral_um / 2000)
        return cls(middles - half, middles + half, ascans, axial_um, "supplied")

    @property
    def bscans(self) -> int:
        return len(self.starts_mm)

    @property
    def pattern(self) -> Literal["line", "volume", "radial"]:
        lines = self.ends_mm - self.starts_mm
        parallel = np.linalg.norm(lines - lines[0], axis=1).max() <= 0.02 * np.linalg.norm(lines[0])
        if self.bscans == 1:
            return "line"
        return "volume" if parallel else "radial"

    @property
    def lateral_um(self) -> float:
        return float(np.linalg.norm(self.ends_mm - self.starts_mm, axis=1).mean() * 1000 / self.ascans)

    @property
    def along(self) -> np.ndarray:
        """The unit vector along the B-scans, from the first column to the last; the first B-scan's if radial."""
        lines = self.ends_mm - self.starts_mm
        line = lines[0] if self.pattern == "radial" else lines.mean(axis=0)
        return line / np.linalg.norm(line)

    @property
    def across(self) -> np.ndarray:
        """A unit vector at right angles to the B-scans, whatever their order."""
        return np.array([-self.along[1], self.along[0]])

    @property
    def offsets_mm(self) -> np.ndarray:
        """Each B-scan's position along `across`."""
        return (self.starts_mm + self.ends_mm) / 2 @ self.across

    @property
    def bscan_um(self) -> float:
        """Mean distance between neighbouring B-scans; NaN unless they are parallel."""
        return float(np.ptp(self.offsets_mm) * 1000 / (self.bscans - 1)) if self.pattern == "volume" else np.nan

    @property
    def center_mm(self) -> np.ndarray:
        """The middle of the scanned area."""
        middles = (self.starts_mm + self.ends_mm) / 2
        return (middles[self.offsets_mm.argmin()] + middles[self.offsets_mm.argmax()]) / 2

    @property
    def direction(self) -> str:
        """The nearest axis and, for a volume, the side of the first B-scan: `horizontal-inferior-first`, say."""
        if self.pattern == "radial":
            return "radial"
        horizontal = abs(self.along[0]) >= abs(self.along[1])
        if self.bscans == 1:
            return "horizontal" if horizontal else "vertical"
        x, y = self.starts_mm[0] - self.starts_mm[-1]
        if horizontal:
            return "horizontal-inferior-first" if y > 0 else "horizontal-superior-first"
        return "vertical-right-first" if x > 0 else "vertical-left-first"

    def positions_mm(self) -> np.ndarray:
        """The centre of every A-scan, shape (bscan, ascan, 2)."""
        share = (np.arange(self.ascans) + 0.5) / self.ascans
        return self.starts_mm[:, None] + share[:, None] * (self.ends_mm - self.starts_mm)[:, None]

    def locate(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For points (..., 2): the two B-scans around each, their linear weights, and the fractional column on each.

        All three have shape (2, ...). Weights are NaN beyond the outermost B-scans and in wide gaps. On a line scan a
        point is projected on the line, however far from it.
        """
        if self.pattern == "radial":
            return self._locate_on_spokes(points_mm)
        order = np.argsort(self.offsets_mm)
        offsets = points_mm @ self.across
        if self.bscans == 1:
            place = np.zeros_like(offsets)
        else:
            known = self.offsets_mm[order]
            inside = (offsets > known[0] - 1e-9) & (offsets < known[-1] + 1e-9)
            place = np.where(inside, np.interp(offsets, known, np.arange(self.bscans)), np.nan)
        lower = np.nan_to_num(place).astype(int)
        bscans = order[np.stack([lower, np.minimum(lower + 1, self.bscans - 1)])]
        share = np.where(np.diff(self.offsets_mm[bscans], axis=0)[0] <= MAX_GAP_MM, place - lower, np.nan)
        along_mm = points_mm @ self.along - (self.starts_mm @ self.along)[bscans]
        return bscans, np.stack([1 - share, share]), along_mm * 1000 / self.lateral_um - 0.5

    def _spokes(self) -> tuple[np.ndarray, np.ndarray]:
        """The halves of a radial scan's B-scans by angle: the angles, and indices that count the end halves first."""
        lines = self.ends_mm - self.starts_mm
        angles = np.arctan2(*np.vstack([lines, -lines]).T[::-1]) % (2 * np.pi)
        order = np.argsort(angles)
        return np.r_[angles[order], angles[order[0]] + 2 * np.pi], np.r_[order, order[0]]

    def _locate_on_spokes(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        angles, spokes = self._spokes()
        x, y = np.moveaxis(points_mm - self.center_mm, -1, 0)
        radius, angle = np.hypot(x, y), (np.arctan2(y, x) - angles[0]) % (2 * np.pi) + angles[0]
        lower = (np.searchsorted(angles, angle, "right") - 1).clip(0, len(angles) - 2)
        wedge = angles[lower + 1] - angles[lower]
        scanned = (wedge <= np.radians(MAX_WEDGE_DEGREES)) | (wedge * radius <= MAX_GAP_MM)
        share = np.where(scanned, (angle - angles[lower]) / wedge, np.nan)
        half, bscans = np.divmod(spokes[np.stack([lower, lower + 1])], self.bscans)
        columns = (self.ascans - 1) / 2 + (1 - 2 * half) * radius * 1000 / self.lateral_um
        return bscans, np.stack([1 - share, share]), columns


@dataclass(frozen=True, eq=False)
class DeviceGrid:
    """The thickness grid saved by HEYEX. `thickness_um` is keyed by subfield, and empty unless the grid is ETDRS."""

    center_mm: np.ndarray
    thickness_um: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Localizer:
    """The fundus picture on which a scan's B-scans are placed. Its vessels identify a person.

    Args:
        grey: uint8 (y, x), superior up and not mirrored.
        pixel_mm: the width and the height of a pixel. The picture's top left corner is (0, 0) in the millimetres of
            `Geometry`, so the centre of `grey[y, x]` lies at (x + 0.5, y + 0.5) times this.

    >>> localizer = Localizer(np.zeros((768, 768), np.uint8), pixel_mm=(0.0125, 0.0125))
    >>> localizer.to_pixels(np.array([4.8, 0.0])).round(3).tolist()
    [383.5, -0.5]
    """

    grey: np.ndarray
    pixel_mm: tuple[float, float]

    @property
    def size_mm(self) -> np.ndarray:
        """Width and height."""
        return np.multiply(self.grey.shape[::-1], self.pixel_mm)

    def to_pixels(self, points_mm: np.ndarray) -> np.ndarray:
        """Points (..., 2) as (x, y) indices into `grey`, with pixel centres at whole numbers."""
        return points_mm / np.array(self.pixel_mm) - 0.5

    def scaled(self, factor: float) -> Localizer:
        """The same picture for a geometry whose lateral scale was multiplied by `factor`."""
        return Localizer(self.grey, (self.pixel_mm[0] * factor, self.pixel_mm[1] * factor))


@dataclass(frozen=True, eq=False)
class Scan:
    """One volume, radial or line scan, in the export's own B-scan order and columns. `read_scans` makes these.

    Args:
        grey: uint8 (bscan, row, ascan), on HEYEX's logarithmic scale, and black where `valid` is false.
        valid: bool of the same shape; false for padding.
        geometry: where the A-scans lie.
        eye: `OD`, `OS` or `unknown`.
        patient: the clinic's id; empty if there is none.
        date: the day of the visit.
        device_lines: rows (bscan, ascan) by HEYEX's names (`ILM`, `BM`, ...), NaN where missing.
        device_grid: the thickness grid that HEYEX saved.
        device_quality_db: the device's own figure for the signal.
        warnings: what the reader found amiss; each sends the scan to review.
        mm_per_degree: the scale that the device assumed for this eye, where the export shows it.
        axial_length_mm: the measured length of the eye, if that has replaced the device's scale.
        localizer: the fundus picture, where the export has one.
        device: the maker and model; empty for plain images, which do not say.
        grey_curve: `heyex`; `assumed` to be that, as for plain images; or `unknown`, which leaves intensities empty.
        lossy: whether the pixels have been through lossy compression.
        age_years: the patient's age at the scan, where a manifest gives it.

    >>> grey = np.zeros((25, 496, 512), np.uint8)
    >>> geometry = Geometry.raster(bscans=25, ascans=512, axial_um=3.872, lateral_um=11.5, bscan_um=240)
    >>> Scan(grey, np.ones(grey.shape, bool), geometry, "OS", patient="007")
    Scan(volume of 25 x 496 x 512, eye OS, patient '007', date None)
    """

    grey: np.ndarray
    valid: np.ndarray
    geometry: Geometry
    eye: Eye
    patient: str = ""
    date: datetime.date | None = None
    device_lines: Mapping[str, np.ndarray] = field(default_factory=dict)
    device_grid: DeviceGrid | None = None
    device_quality_db: float = np.nan
    warnings: tuple[str, ...] = ()
    mm_per_degree: float = np.nan
    axial_length_mm: float = np.nan
    localizer: Localizer | None = None
    device: str = SPECTRALIS
    grey_curve: GreyCurve = "heyex"
    lossy: bool = False
    age_years: float = np.nan

    def __post_init__(self) -> None:
        for name, choices in (("eye", get_args(Eye)), ("grey_curve", get_args(GreyCurve))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}; give exactly one of {', '.join(choices)}")
        if not isinstance(self.patient, str) or not isinstance(self.date, datetime.date | None):
            raise InputError("patient must be text, and date a datetime.date or None")
        self._check_arrays()
        if (depth_mm := self.grey.shape[1] * self.geometry.axial_um / 1000) > MAX_DEPTH_MM:
            raise InputError(
                f"the scan is {depth_mm:.0f} mm deep, over the limit of {MAX_DEPTH_MM} mm; check the spacing"
            )

    def _check_arrays(self) -> None:
        if not isinstance(self.grey, np.ndarray) or self.grey.dtype != np.uint8:
            raise InputError("grey must be a numpy array of uint8: HEYEX's greys from 0 to 255, not linear values")
        en_face = (self.geometry.bscans, self.geometry.ascans)
        if self.grey.ndim != 3 or self.grey.shape[::2] != en_face:
            raise InputError(
                f"grey has the shape {self.grey.shape}, but its geometry needs ({en_face[0]}, rows, {en_face[1]}): "
                "B-scans, rows, A-scans"
            )
        if not isinstance(self.valid, np.ndarray) or (self.valid.dtype, self.valid.shape) != (bool, self.grey.shape):
            raise InputError("valid must be a numpy array of bool, of the same shape as grey")
        for name, rows in self.device_lines.items():
            if np.shape(rows) != en_face:
                raise InputError(f'the device line "{name}" has the shape {np.shape(rows)}, not {en_face}')

    def __repr__(self) -> str:
        size = " x ".join(map(str, self.grey.shape))
        return f"Scan({self.geometry.pattern} of {size}, eye {self.eye}, patient {self.patient!r}, date {self.date})"

    def _repr_png_(self) -> bytes:
        """A notebook shows the middle B-scan."""
        from PIL import Image

        Image.fromarray(self.grey[len(self.grey) // 2]).save(file := io.BytesIO(), "PNG")
        return file.getvalue()


@dataclass(frozen=True, eq=False)
class Surfaces:
    """A scan's segmentation: the seven surfaces in depth order, and whatever else the model knows. None cross.

    Args:
        rows: float32 (surface, bscan, ascan) for the seven: 0-based pixel rows with pixel centres at whole numbers,
            NaN where unmeasurable.
        confidence: of the same shape, from 0 to 1; NaN for lines that come without one.
        extra_rows: rows (bscan, ascan) of each surface beyond the seven, by name.
        extra_confidence: their confidence, likewise.
        lesions: a boolean mask (bscan, row, ascan) of each lesion class that was sought, by name.
        landmarks: for `fovea`, `hole` and `disc`, how likely each A-scan (bscan, ascan) is to lie in it, from 0 to 1.
        anatomy: the rows of the anatomy table for all of these.

    >>> import torch
    >>> rows = torch.arange(100.0, 170, 10)[:, None, None].expand(7, 1, 512)
    >>> float(Surfaces(rows, torch.ones_like(rows)).rows_of("bm")[0, 0])
    150.0
    """

    rows: Tensor
    confidence: Tensor
    extra_rows: Mapping[str, Tensor] = field(default_factory=dict)
    extra_confidence: Mapping[str, Tensor] = field(default_factory=dict)
    lesions: Mapping[str, Tensor] = field(default_factory=dict)
    landmarks: Mapping[str, Tensor] = field(default_factory=dict)
    anatomy: Anatomy = SEVEN_SURFACES

    @classmethod
    def from_stacked(cls, rows: Tensor, confidence: Tensor, anatomy: Anatomy, **others: Any) -> Surfaces:
        """From arrays (surface, bscan, ascan) that hold every surface of `anatomy`, in its order."""
        count = len(SURFACES)
        extra_rows = dict(zip(anatomy.extra_names, rows[count:], strict=True))
        extra_confidence = dict(zip(anatomy.extra_names, confidence[count:], strict=True))
        return cls(rows[:count], confidence[:count], extra_rows, extra_confidence, anatomy=anatomy, **others)

    def stacked(self) -> tuple[Tensor, Tensor]:
        """Rows and confidence (surface, bscan, ascan) of every surface of `anatomy`, in its order."""
        import torch

        names = self.anatomy.extra_names
        rows = torch.stack([*self.rows, *(self.extra_rows[name] for name in names)])
        confidence = torch.stack([*self.confidence, *(self.extra_confidence[name] for name in names)])
        return rows, confidence

    def rows_of(self, name: str) -> Tensor:
        """The rows (bscan, ascan) of one surface, whether it is one of the seven or not."""
        return self.rows[SURFACES.index(name)] if name in SURFACES else self.extra_rows[name]
