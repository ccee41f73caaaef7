"""The 27 en-face maps."""

import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.biomarkers.between_surfaces import means_between, pixels_between
from oct_pipeline.biomarkers.reflectivity import REFERENCE_DEPTH_UM, normalising_gain
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.columns import MAPS
from oct_pipeline.intensity import with_gain
from oct_pipeline.scan import Geometry, Scan, Surfaces
from oct_pipeline.tensors import to_device

# A thinner layer is absent: it has a thickness but no intensity.
MIN_LAYER_PX = 0.5
# No device samples more finely, and a window counted in finer steps would not fit in memory.
_FINEST_FILTER_UM = 3.0
_CHUNK = {"cpu": 8, "cuda": 128}

# For each chunk of one scan's B-scans under one set of settings: the rows last projected, and their maps.
Projected = dict[int, tuple[Tensor, Tensor]]


def en_face_maps(
    scan: Scan, surfaces: Surfaces, settings: Settings, projected: Projected | None = None
) -> dict[str, Tensor]:
    """The maps in `MAPS`, each (bscan, ascan) on the surfaces' device: thicknesses in microns, the rest in greys.

    `projected`, if kept between calls, spares the B-scans whose surfaces are as they were.
    """
    projected = {} if projected is None else projected
    device, step = surfaces.rows.device, _CHUNK[surfaces.rows.device.type]
    chunks = zip(
        to_device(scan.grey, device).split(step),
        to_device(scan.valid, device).split(step),
        surfaces.rows.split(step, dim=1),
        strict=True,
    )
    for index, (grey, valid, rows) in enumerate(chunks):
        if index not in projected or not rows.allclose(projected[index][0], rtol=0, atol=0, equal_nan=True):
            projected[index] = rows, _project(grey, valid, rows, scan.geometry.axial_um, settings)
    stacked = torch.cat([maps for _, maps in projected.values()], dim=1)
    maps = dict(zip(MAPS, stacked, strict=True))
    maps["subrpe_rsap"] = _median_filter(maps["subrpe_rsap"], scan.geometry, settings.rsap_window_um)
    return maps


def retinal_thickness(surfaces: Surfaces, *, axial_um: float) -> Tensor:
    """ILM to BM in microns, shape (bscan, ascan)."""
    return (surfaces.rows[BM] - surfaces.rows[ILM]) * axial_um


def _project(stored: Tensor, valid: Tensor, rows: Tensor, axial_um: float, settings: Settings) -> Tensor:
    """The 27 maps of a few B-scans, as (map, bscan, ascan)."""
    thickness_px = rows.diff(dim=0)
    slab_px = settings.subrpe_depth_um / axial_um
    slab_bottom = rows[BM] + slab_px
    reach = torch.cat([rows, slab_bottom[None], rows[ILM, None] + REFERENCE_DEPTH_UM[1] / axial_um])
    first = int(reach.nan_to_num(stored.shape[1] - 1).min().clamp(0, stored.shape[1] - 1))
    used = slice(first, max(int(reach.nan_to_num(0).max()), first) + 2)
    rows, slab_bottom = rows - first, slab_bottom - first

    # Padding is NaN, so that it empties whatever it reaches into.
    grey = stored[:, used].float().where(valid[:, used], torch.nan)
    if settings.reflectivity == "normalised":
        grey = with_gain(grey, normalising_gain(grey, rows[ILM], axial_um=axial_um))
    *means, retina_mean, subrpe_mean = means_between(
        grey, torch.cat([rows[:-1], rows[[ILM, BM]]]), torch.cat([rows[1:], rows[BM, None], slab_bottom[None]])
    )
    maps = []
    for layer, mean in enumerate(means):
        present = (thickness_px[layer] >= MIN_LAYER_PX) & mean.isfinite()
        values = pixels_between(grey, rows[layer], rows[layer + 1])
        intensities = torch.stack([mean, values.amin(dim=1), values.amax(dim=1)])
        maps += [thickness_px[layer] * axial_um, *intensities.where(present, torch.nan)]
    # What bridging adds is averaged over whole pixels, on top of the slab's exact mean.
    values = pixels_between(grey, rows[BM].ceil(), rows[BM].ceil() + max(int(slab_px), 1))
    lift = (bridge_maxima(values) - values).sum(dim=1) / slab_px
    return torch.stack([*maps, subrpe_mean, subrpe_mean + lift, retina_mean])


def bridge_maxima(values: Tensor) -> Tensor:
    """Profiles (bscan, depth, ascan) raised to the straight lines that join their ends and their local maxima."""
    profiles = values.transpose(1, 2).contiguous()
    depth = profiles.shape[2]
    rise = functional.pad(profiles.diff(dim=2), (1, 1))
    before, after = rise[..., :-1], rise[..., 1:]
    # Only the ends of a plateau count, so that the flat floor of a lumen is no maximum.
    peak = (before >= 0) & (after <= 0) & (before != after)
    index = torch.arange(depth, device=values.device)
    above = torch.where(peak, index, 0).cummax(dim=2).values
    under = torch.where(peak, index, depth - 1).flip(2).cummin(dim=2).values.flip(2)
    share = (index - above) / (under - above).clamp(min=1)
    return profiles.gather(2, above).lerp(profiles.gather(2, under), share).maximum(profiles).transpose(1, 2)


def _median_filter(values: Tensor, geometry: Geometry, window_um: float) -> Tensor:
    """The median of the known values within a square of side `window_um`; missing values stay missing."""
    across = int(window_um / 2 / max(geometry.bscan_um, _FINEST_FILTER_UM)) if geometry.pattern == "volume" else 0
    along = int(window_um / 2 / max(geometry.lateral_um, _FINEST_FILTER_UM))
    padded = functional.pad(values, (along, along, across, across), value=torch.nan)
    windows = padded.unfold(0, 2 * across + 1, 1).unfold(1, 2 * along + 1, 1).flatten(2)
    return windows.nanquantile(0.5, dim=2).where(values.isfinite(), torch.nan)
