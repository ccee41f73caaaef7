"""The 27 en-face maps."""

import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.biomarkers.reflectivity import normalising_gain, slab, weighted_mean
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.intensity import with_gain
from oct_pipeline.scan import BM, ILM, LAYERS, Geometry, Scan, Surfaces
from oct_pipeline.tensors import to_device

MAPS = (
    *(f"{layer}_{kind}" for layer in LAYERS for kind in ("thickness", "mean", "min", "max")),
    "subrpe_mean",
    "subrpe_rsap",
    "retina_mean",
)
# A thinner layer is absent: it has a thickness but no intensity.
MIN_LAYER_PX = 0.5
_CHUNK = {"cpu": 8, "cuda": 128}


def en_face_maps(scan: Scan, surfaces: Surfaces, settings: Settings) -> dict[str, Tensor]:
    """The maps in `MAPS`, each (bscan, ascan) on the surfaces' device: thicknesses in microns, the rest in greys."""
    device, step = surfaces.rows.device, _CHUNK[surfaces.rows.device.type]
    chunks = zip(
        to_device(scan.grey, device).split(step),
        to_device(scan.valid, device).split(step),
        surfaces.rows.split(step, dim=1),
        strict=True,
    )
    stacked = torch.cat([_project(*chunk, scan.geometry.axial_um, settings) for chunk in chunks], dim=1)
    maps = dict(zip(MAPS, stacked, strict=True))
    maps["subrpe_rsap"] = _median_filter(maps["subrpe_rsap"], scan.geometry, settings.rsap_window_um)
    return maps


def retinal_thickness(surfaces: Surfaces, *, axial_um: float) -> Tensor:
    """ILM to BM in microns, shape (bscan, ascan)."""
    return (surfaces.rows[BM] - surfaces.rows[ILM]) * axial_um


def _project(stored: Tensor, valid: Tensor, rows: Tensor, axial_um: float, settings: Settings) -> Tensor:
    # Padding is NaN, so that it empties whatever it reaches into.
    grey = stored.float() if valid.all() else stored.float().masked_fill_(~valid, torch.nan)
    normalise = settings.reflectivity == "normalised"
    gain = normalising_gain(grey, rows[ILM], axial_um=axial_um) if normalise else None

    def between(top: Tensor, bottom: Tensor) -> tuple[Tensor, Tensor]:
        values, shares = slab(grey, top, bottom)
        return values if gain is None else with_gain(values, gain), shares

    maps = []
    for top, bottom in zip(rows[:-1], rows[1:], strict=True):  # noqa: RUF007
        values, shares = between(top, bottom)
        mean = weighted_mean(values, shares)
        # Extremes come from pixels that lie mostly in the layer, or else from the one that holds most of it.
        foreign = shares < shares.amax(dim=1, keepdim=True).clamp(max=0.5)
        extremes = (
            values.masked_fill(foreign, torch.inf).amin(dim=1),
            values.masked_fill(foreign, -torch.inf).amax(dim=1),
        )
        present = (bottom - top >= MIN_LAYER_PX) & mean.isfinite()
        maps += [(bottom - top) * axial_um, *(one.where(present, torch.nan) for one in (mean, *extremes))]
    values, shares = between(rows[BM], rows[BM] + settings.subrpe_depth_um / axial_um)
    maps += [weighted_mean(values, shares), weighted_mean(bridge_maxima(values), shares)]
    return torch.stack([*maps, weighted_mean(*between(rows[ILM], rows[BM]))])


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
    across = int(window_um / 2 / geometry.bscan_um) if geometry.bscans > 1 else 0
    along = int(window_um / 2 / geometry.lateral_um)
    padded = functional.pad(values, (along, along, across, across), value=torch.nan)
    windows = padded.unfold(0, 2 * across + 1, 1).unfold(1, 2 * along + 1, 1).flatten(2)
    return windows.nanquantile(0.5, dim=2).where(values.isfinite(), torch.nan)
