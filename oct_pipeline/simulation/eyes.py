"""Whole simulated eyes, scanned in any pattern."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from oct_pipeline.anatomy import CSI, ILM
from oct_pipeline.errors import InputError
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Eye, Geometry, Scan
from oct_pipeline.simulation.healthy_shape import healthy_shape
from oct_pipeline.simulation.lesions import Lesions, lesions_along
from oct_pipeline.simulation.localizers import localizer_points_mm, render_localizer, vessel_shadow
from oct_pipeline.simulation.painting import paint_lesions
from oct_pipeline.simulation.rendering import render_bscan


@dataclass(frozen=True, eq=False)
class SimulatedBscan:
    """Float greys (row, ascan), and the truth. `rows` (surface, ascan) are the ten surfaces of `PAINTED_ANATOMY`.

    In the optic disc they are NaN under the ILM.
    """

    grey: np.ndarray
    rows: np.ndarray
    csi_contrast: np.ndarray
    """For each A-scan, the step across the CSI in units of the noise."""
    masks: dict[str, np.ndarray]
    """The painted lesions (row, ascan), by name; empty in a healthy eye."""
    disc: np.ndarray


@dataclass(frozen=True, kw_only=True)
class SimulatedEye:
    """An eye whose anatomy, lesions and image quality all follow from `seed`.

    Args:
        seed: which eye it is.
        eye: `OD`, `OS` or `unknown`.
        lesions: any of `drusen`, `ped`, `srf`, `shrm`, `cysts`, `atrophy` and `scar`.
        myopic: gives it a thin choroid and a deep bowl.
        fovea_mm: the fovea's place on the localizer, in millimetres.
        localizer: gives it retinal vessels that stay with the eye, and its scans a localizer that shows them. The
            localizer spans 0 to 8.8 mm, so put the fovea and the scan near (4.4, 4.4).
        turn_degrees: how far the fundus is turned anticlockwise about the fovea, as by a tilt of the head.
        lesion_scale: multiplies the width, the height and the distance from the fovea of every lesion.
        visit: another number gives the same eye with other noise and lighting.

    >>> line = Geometry.raster(bscans=1, ascans=128, axial_um=3.87167, lateral_um=46, bscan_um=0)
    >>> scan, true_rows = SimulatedEye(seed=1, lesions=("drusen",)).scan(line)
    >>> scan.grey.shape, true_rows.shape
    ((1, 496, 128), (7, 1, 128))
    """

    seed: int = 0
    eye: Eye = "OD"
    lesions: tuple[str, ...] = ()
    myopic: bool = False
    fovea_mm: tuple[float, float] = (0, 0)
    localizer: bool = False
    turn_degrees: float = 0.0
    lesion_scale: float = 1.0
    visit: int = 0

    def from_fovea_mm(self, points_mm: np.ndarray) -> np.ndarray:
        """Points (..., 2) on the localizer as places in the eye: millimetres nasal and inferior of its fovea."""
        cosine, sine = np.cos(np.radians(self.turn_degrees)), np.sin(np.radians(self.turn_degrees))
        upright = (points_mm - self.fovea_mm) @ np.array([[cosine, sine], [-sine, cosine]])
        return upright * (-1 if self.eye == "OS" else 1, 1)

    def bscan(
        self, points_mm: np.ndarray, *, height: int, bm_row: float, rng: np.random.Generator, level: bool = False
    ) -> SimulatedBscan:
        """One B-scan through `points_mm` (ascan, 2), with the subfoveal BM (or, if `level`, its mean) at `bm_row`."""
        lateral_um = float(np.linalg.norm(points_mm[1] - points_mm[0]) * 1000)
        from_fovea = self.from_fovea_mm(points_mm)
        shape = healthy_shape(self.seed, from_fovea, myopic=self.myopic)
        top_um = bm_row * SPECTRALIS_AXIAL_UM - level * shape.surfaces_um[-2].mean()
        rows = (shape.surfaces_um + top_um) / SPECTRALIS_AXIAL_UM
        borders = (shape.inner_borders_um + top_um) / SPECTRALIS_AXIAL_UM
        look = np.random.default_rng([self.seed, 2])
        shadow = vessel_shadow(self.seed, self.eye, from_fovea) if self.localizer else None
        grey, csi_contrast = render_bscan(
            rows, borders, shape.disc, height=height, lateral_um=lateral_um, look=look, rng=rng, shadow=shadow
        )
        rnfl, _, ipl, inl = borders
        rows = np.vstack([rows, rnfl, ipl, inl])
        masks: dict[str, np.ndarray] = {}
        if self.lesions:
            lesions = self._lesions(from_fovea)
            # One stream for every B-scan, so that a lesion is of the same kind all the way through.
            style = np.random.default_rng([self.seed, 3])
            grey, rows, masks = paint_lesions(grey, rows, lesions, lateral_um=lateral_um, rng=style)
        rows[ILM + 1 :, shape.disc] = np.nan
        return SimulatedBscan(grey, rows.astype(np.float32), csi_contrast, masks, shape.disc)

    def _lesions(self, from_fovea_mm: np.ndarray) -> Lesions:
        lesions = lesions_along(self.seed, from_fovea_mm / self.lesion_scale, self.lesions)
        heights = {name: um * self.lesion_scale for name, um in vars(lesions).items() if name.endswith("_um")}
        return dataclasses.replace(lesions, **heights)

    def scan(self, geometry: Geometry, *, height: int = 496) -> tuple[Scan, np.ndarray]:
        """The scan that a Spectralis would take, and its true rows (surface, bscan, ascan)."""
        if abs(geometry.axial_um / SPECTRALIS_AXIAL_UM - 1) > 1e-3:
            raise InputError(f"the simulator draws rows of {SPECTRALIS_AXIAL_UM} um, not {geometry.axial_um:g} um")
        rng = np.random.default_rng([self.seed, 4, self.visit] if self.visit else [self.seed, 4])
        grey = np.empty((geometry.bscans, height, geometry.ascans), np.uint8)
        rows = np.empty((CSI + 1, geometry.bscans, geometry.ascans), np.float32)
        for index, points_mm in enumerate(geometry.positions_mm()):
            bscan = self.bscan(points_mm, height=height, bm_row=0.62 * height, rng=rng)
            grey[index] = bscan.grey
            rows[:, index] = bscan.rows[: CSI + 1]
        localizer = None
        if self.localizer:
            localizer = render_localizer(self.seed, self.eye, self.from_fovea_mm(localizer_points_mm()), rng)
        return Scan(grey, np.ones(grey.shape, bool), geometry, self.eye, localizer=localizer), rows
