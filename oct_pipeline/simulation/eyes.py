"""Whole simulated eyes, scanned in any pattern."""

from dataclasses import dataclass

import numpy as np

from oct_pipeline.anatomy import CSI, ILM
from oct_pipeline.errors import InputError
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Eye, Geometry, Scan
from oct_pipeline.simulation.anatomy import healthy_anatomy
from oct_pipeline.simulation.lesions import lesions_along
from oct_pipeline.simulation.painting import paint_lesions
from oct_pipeline.simulation.rendering import render_bscan


@dataclass(frozen=True, eq=False)
class SimulatedBscan:
    """Float greys (row, ascan) and true rows (surface, ascan), which are NaN under the ILM in the optic disc."""

    grey: np.ndarray
    rows: np.ndarray
    csi_contrast: np.ndarray
    """For each A-scan, the step across the CSI in units of the noise."""


@dataclass(frozen=True, kw_only=True)
class SimulatedEye:
    """An eye whose anatomy, lesions and image quality all follow from `seed`.

    `lesions` are any of `drusen`, `ped`, `srf`, `shrm`, `cysts`, `atrophy` and `scar`. A `myopic` eye has a thin
    choroid and a deep bowl. `fovea_mm` is on the localizer.
    """

    seed: int = 0
    eye: Eye = "OD"
    lesions: tuple[str, ...] = ()
    myopic: bool = False
    fovea_mm: tuple[float, float] = (0, 0)

    def bscan(
        self, points_mm: np.ndarray, *, height: int, bm_row: float, rng: np.random.Generator, level: bool = False
    ) -> SimulatedBscan:
        """One B-scan through `points_mm` (ascan, 2), with the subfoveal BM (or, if `level`, its mean) at `bm_row`."""
        lateral_um = float(np.linalg.norm(points_mm[1] - points_mm[0]) * 1000)
        from_fovea = (points_mm - self.fovea_mm) * (-1 if self.eye == "OS" else 1, 1)
        anatomy = healthy_anatomy(self.seed, from_fovea, myopic=self.myopic)
        top_um = bm_row * SPECTRALIS_AXIAL_UM - level * anatomy.surfaces_um[-2].mean()
        rows = (anatomy.surfaces_um + top_um) / SPECTRALIS_AXIAL_UM
        borders = (anatomy.inner_borders_um + top_um) / SPECTRALIS_AXIAL_UM
        look = np.random.default_rng([self.seed, 2])
        grey, csi_contrast = render_bscan(
            rows, borders, anatomy.disc, height=height, lateral_um=lateral_um, look=look, rng=rng
        )
        if self.lesions:
            lesions = lesions_along(self.seed, from_fovea, self.lesions)
            # One stream for every B-scan, so that a lesion is of the same kind all the way through.
            style = np.random.default_rng([self.seed, 3])
            grey, rows = paint_lesions(grey, rows, lesions, lateral_um=lateral_um, rng=style)
        rows[ILM + 1 : CSI + 1, anatomy.disc] = np.nan
        return SimulatedBscan(grey, rows.astype(np.float32), csi_contrast)

    def scan(self, geometry: Geometry, *, height: int = 496) -> tuple[Scan, np.ndarray]:
        """The scan that a Spectralis would take, and its true rows (surface, bscan, ascan)."""
        if abs(geometry.axial_um / SPECTRALIS_AXIAL_UM - 1) > 1e-3:
            raise InputError(f"the simulator draws rows of {SPECTRALIS_AXIAL_UM} um, not {geometry.axial_um:g} um")
        rng = np.random.default_rng([self.seed, 4])
        grey = np.empty((geometry.bscans, height, geometry.ascans), np.uint8)
        rows = np.empty((CSI + 1, geometry.bscans, geometry.ascans), np.float32)
        for index, points_mm in enumerate(geometry.positions_mm()):
            bscan = self.bscan(points_mm, height=height, bm_row=0.62 * height, rng=rng)
            grey[index], rows[:, index] = bscan.grey, bscan.rows
        return Scan(grey, np.ones(grey.shape, bool), geometry, self.eye), rows
