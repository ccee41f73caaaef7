"""The en-face maps from which the endpoints are summed."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from oct_pipeline.anatomy import BM, EZ, RPE
from oct_pipeline.biomarkers.endpoints import atrophy
from oct_pipeline.biomarkers.endpoints.drusen import drusen_ped_height_um, normal_rpe_um
from oct_pipeline.biomarkers.endpoints.outer_greys import outer_greys
from oct_pipeline.biomarkers.endpoints.pixels import Pixels
from oct_pipeline.biomarkers.endpoints.vascularity import lumen_thickness_um
from oct_pipeline.biomarkers.lesion_volumes import lesion_heights_um
from oct_pipeline.biomarkers.maps import Projected
from oct_pipeline.endpoint_columns import INNER_LAYERS
from oct_pipeline.scan import Geometry, Scan, Surfaces

# Most healthy eyes have some atrophy round the optic disc, which is no endpoint of the macula.
DISC_MARGIN_UM = 500.0


def endpoint_maps(scan: Scan, surfaces: Surfaces, *, projected: Projected | None = None) -> dict[str, Tensor]:
    """Float maps (bscan, ascan) on the surfaces' device, NaN where not measurable. None depends on the grid's centre.

    They are `{lesion}_height` and `drusen_ped_height` in microns; `{ez_loss|hypertransmission|atrophy}_extent`, 0 or
    1; and `{rnfl|gcipl|inl|lumen}_thickness` in microns. A lesion or inner layer that was not segmented has no map.
    `projected` is the cache of `measure`.
    """
    geometry = scan.geometry
    pixels = Pixels.of(scan, surfaces.rows.device)
    if scan.grey_curve == "unknown":
        pixels = Pixels(pixels.grey, torch.zeros_like(pixels.valid))
    maps = {f"{name}_height": um for name, um in lesion_heights_um(surfaces, axial_um=geometry.axial_um).items()}
    outer = _outer_retina_maps(pixels, surfaces, geometry)
    maps |= {name: torch.from_numpy(values).to(surfaces.rows) for name, values in outer.items()}
    for layer in surfaces.anatomy.layers:
        if layer.name in INNER_LAYERS:
            thickness_px = surfaces.rows_of(layer.bottom) - surfaces.rows_of(layer.top)
            maps[f"{layer.name}_thickness"] = thickness_px * geometry.axial_um
    lumen_um = lumen_thickness_um(pixels, surfaces.rows, geometry, cache={} if projected is None else projected)
    return maps | {"lumen_thickness": lumen_um}


def _outer_retina_maps(pixels: Pixels, surfaces: Surfaces, geometry: Geometry) -> dict[str, np.ndarray]:
    rows = surfaces.rows.masked_fill(_near(surfaces, "disc", geometry, margin_um=DISC_MARGIN_UM), torch.nan)
    ez_to_rpe_um = ((rows[RPE] - rows[EZ]) * geometry.axial_um).cpu().numpy()
    rpedc_um = ((rows[BM] - rows[RPE]) * geometry.axial_um).cpu().numpy()
    greys = outer_greys(pixels, rows, axial_um=geometry.axial_um)
    has_lost_ez = atrophy.ez_loss(ez_to_rpe_um, rpedc_um, greys, geometry)

    if "shrm" in surfaces.lesions:
        rpedc_um = rpedc_um - _pixels_in_rpedc(surfaces.lesions["shrm"], rows).cpu().numpy() * geometry.axial_um
    normal_um = normal_rpe_um(rpedc_um, has_ez=~has_lost_ez)
    excess = atrophy.excess_transmission(greys)
    transmits = atrophy.hypertransmission(excess, has_lost_ez, geometry)
    # A macular hole lets light through to an RPE that is still there.
    in_hole = _near(surfaces, "hole", geometry, margin_um=0).cpu().numpy()
    has_lost_rpe = atrophy.rpe_loss(rpedc_um, greys, geometry, normal_um=normal_um) & ~in_hole
    is_atrophic = atrophy.atrophy(has_lost_ez, has_lost_rpe, transmits, geometry)
    return {
        "drusen_ped_height": drusen_ped_height_um(rpedc_um, geometry, normal_um=normal_um),
        "ez_loss_extent": np.where(np.isfinite(ez_to_rpe_um), has_lost_ez, np.nan),
        "hypertransmission_extent": np.where(np.isfinite(excess), transmits, np.nan),
        "atrophy_extent": np.where(np.isfinite(excess + rpedc_um), is_atrophic, np.nan),
    }


def _pixels_in_rpedc(mask: Tensor, rows: Tensor) -> Tensor:
    """How many of a lesion's pixels lie between the RPE and BM, shape (bscan, ascan). A reader may mark it above."""
    depth = torch.arange(mask.shape[1], device=mask.device)[:, None]
    counts = torch.zeros_like(rows[BM])
    for index, bscan in enumerate(mask):
        if bscan.count_nonzero():
            counts[index] = (bscan & (depth >= rows[RPE, index]) & (depth < rows[BM, index])).sum(dim=0)
    return counts


def _near(surfaces: Surfaces, landmark: str, geometry: Geometry, *, margin_um: float) -> Tensor:
    """The A-scans (bscan, ascan) in a landmark or within a margin of it; none if the model does not know it."""
    if landmark not in surfaces.landmarks:
        return torch.zeros_like(surfaces.rows[BM], dtype=torch.bool)
    across = int(margin_um / geometry.bscan_um) if geometry.pattern == "volume" else 0
    along = int(margin_um / geometry.lateral_um)
    inside = (surfaces.landmarks[landmark] > 0.5).cpu().numpy()
    return torch.from_numpy(ndimage.maximum_filter(inside, (2 * across + 1, 2 * along + 1))).to(surfaces.rows.device)
