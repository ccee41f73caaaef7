"""Labelled B-scans."""

import dataclasses
import hashlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.scan import Geometry, Scan

# In an array of rows NaN means "not labelled"; this means "labelled as not there to be seen".
ABSENT = np.inf
# A lesion's mask holds 1 for the lesion, 0 for anything else, and this for pixels that are not labelled.
UNLABELLED = -1
NO_LESION = np.zeros((1, 1), np.int8)
# The fovea's label falls off as a Gaussian of this width in the distance from its centre.
FOVEA_SD_MM = 0.3


@dataclass(frozen=True, eq=False)
class LabelledScan:
    """A B-scan as uint8 greys (row, ascan), with whatever is labelled in it."""

    name: str
    patient: str
    grey: np.ndarray
    rows: np.ndarray
    """Shape (surface, ascan), for the surfaces of `anatomy`."""
    axial_um: float
    lateral_um: float
    weight: float = 1.0
    split: str = ""
    volume: str = ""
    """For a B-scan of an export, the scan's id."""
    lesions: Mapping[str, np.ndarray] = field(default_factory=dict)
    """An int8 mask for each labelled class. To spare memory it may be any shape that broadcasts to the image's."""
    landmarks: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each labelled landmark, a value from 0 to 1 for each A-scan, or NaN."""
    anatomy: Anatomy = SEVEN_SURFACES

    def as_scan(self) -> Scan:
        """The B-scan as a line scan of an unknown eye."""
        geometry = Geometry.raster(
            bscans=1, ascans=self.grey.shape[1], axial_um=self.axial_um, lateral_um=self.lateral_um, bscan_um=0
        )
        return Scan(self.grey[None], np.broadcast_to(self.grey.any(axis=0), (1, *self.grey.shape)), geometry, "unknown")

    @property
    def image_id(self) -> str:
        """Equal for the same pixels, under whatever name or patient."""
        return hashlib.sha256(np.ascontiguousarray(self.grey).data).hexdigest()[:16]

    @property
    def labelled_names(self) -> set[str]:
        """The surfaces, lesions and landmarks of which it says anything, even that they are absent."""
        labelled = ~np.isnan(self.rows).all(axis=1)
        surfaces = itertools.compress(self.anatomy.surface_names, labelled)
        return {*surfaces, *self.lesions, *self.landmarks}

    @property
    def shown_names(self) -> set[str]:
        """The surfaces, lesions and landmarks of which it labels an example, rather than only an absence."""
        placed = np.isfinite(self.rows).any(axis=1)
        names = set(itertools.compress(self.anatomy.surface_names, placed))
        return names | {name for name, labels in {**self.lesions, **self.landmarks}.items() if (labels > 0.5).any()}

    def with_anatomy(self, anatomy: Anatomy, *, keep: Collection[str] | None = None) -> "LabelledScan":
        """With its rows in the order of `anatomy`, and only those labels that `anatomy` and `keep` name."""
        names = set(anatomy.names if keep is None else keep) & set(anatomy.names)
        rows = np.full((len(anatomy.surfaces), self.grey.shape[1]), np.nan, np.float32)
        for name, line in zip(self.anatomy.surface_names, self.rows, strict=True):
            if name in names:
                rows[anatomy.surface_names.index(name)] = line
        lesions = {name: mask for name, mask in self.lesions.items() if name in names}
        landmarks = {name: values for name, values in self.landmarks.items() if name in names}
        return dataclasses.replace(self, rows=rows, lesions=lesions, landmarks=landmarks, anatomy=anatomy)


def fovea_label(distance_mm: np.ndarray) -> np.ndarray:
    """The label of A-scans that lie at these distances from the fovea's centre."""
    return np.exp(-0.5 * (distance_mm / FOVEA_SD_MM) ** 2).astype(np.float32)


def anatomy_of(scans: Sequence[LabelledScan]) -> Anatomy:
    """Every row that any of the scans has."""
    anatomy = SEVEN_SURFACES
    for other in dict.fromkeys(scan.anatomy for scan in scans):
        anatomy = anatomy.merged(other)
    return anatomy


def labelled_bscans(name: str, scan_id: str, scan: Scan, rows: np.ndarray, anatomy: Anatomy) -> list[LabelledScan]:
    """Each B-scan of a scan, labelled with its part of `rows` (surface, bscan, ascan)."""
    rows = np.where(scan.valid.any(axis=1), rows, np.nan).astype(np.float32)
    return [
        LabelledScan(
            f"{name}, B-scan {index + 1}",
            scan.patient,
            grey,
            rows[:, index],
            scan.geometry.axial_um,
            scan.geometry.lateral_um,
            volume=scan_id,
            anatomy=anatomy,
        )
        for index, grey in enumerate(scan.grey)
    ]


def mask_labels(mask: np.ndarray) -> np.ndarray:
    """A boolean mask (row, ascan) as a lesion's labels."""
    return mask.astype(np.int8) if mask.any() else NO_LESION
