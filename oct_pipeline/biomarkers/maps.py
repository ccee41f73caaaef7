"""The 27 en-face maps."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.biomarkers.band_brightness import REACH_ABOVE_ILM_UM, band_brightness
from oct_pipeline.biomarkers.between_surfaces import MIN_LAYER_PX, means_between, pixels_between
from oct_pipeline.biomarkers.fixed_band_gain import REFERENCE_DEPTH_UM, fixed_band_gain
from oct_pipeline.biomarkers.reflectivity import log_gains
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.columns import INTENSITY_MAPS, MAPS
from oct_pipeline.intensity import with_gain
from oct_pipeline.scan import Geometry, Scan, Surfaces
from oct_pipeline.tensors import to_device

# No device samples more finely, and a window counted in finer steps would not fit in memory.
_FINEST_FILTER_UM = 3.0
_BSCANS_PER_CHUNK = {"cpu": 8, "cuda": 128}
# Pixels get their gain in steps of this size, and the maps get the small remainder. A corrected line nudges every
# B-scan's gain, and would otherwise have them all projected again.
_LOG_GAIN_STEP = 0.1

# A cache for one scan under one set of settings. For each stage and chunk of B-scans: its inputs, and its result.
Projected = dict[tuple[str, int], tuple[tuple[Tensor, ...], Tensor]]


class Projection(NamedTuple):
    """The 27 maps, with the results of `band_brightness` and `log_gains` that they were made with."""

    maps: dict[str, Tensor]
    brightness: Tensor
    log_gain: Tensor


class _Chunk(NamedTuple):
    """A few B-scans as they are stored, and their surfaces."""

    grey: Tensor
    valid: Tensor
    rows: Tensor

    def cropped(self, top: Tensor, bottom: Tensor) -> tuple[Tensor, Tensor]:
        """Float greys of the rows from `top` to `bottom`, and the surfaces on them. Padding is NaN."""
        last_row = self.grey.shape[1] - 1
        first = int(top.nan_to_num(last_row).min().clamp(0, last_row))
        used = slice(first, max(int(bottom.nan_to_num(0).max()), first) + 2)
        return self.grey[:, used].float().where(self.valid[:, used], torch.nan), self.rows - first


def project(
    scan: Scan, surfaces: Surfaces, settings: Settings, *, fovea_mm: np.ndarray, projected: Projected | None = None
) -> Projection:
    """The maps in `MAPS`, each (bscan, ascan) on the surfaces' device: thicknesses in microns, the rest in greys.

    `projected`, if kept between calls, spares the B-scans whose surfaces and gains are as they were.
    """
    cache = {} if projected is None else projected
    axial_um = scan.geometry.axial_um
    chunks = list(_chunks(scan, surfaces))
    bands = [
        cached(cache, ("bands", index), (chunk.rows,), partial(_bands, chunk, axial_um))
        for index, chunk in enumerate(chunks)
    ]
    brightness = torch.cat(bands, dim=1)
    log_gain = log_gains(brightness, np.linalg.norm(scan.geometry.positions_mm() - fovea_mm, axis=2))

    stepped = torch.zeros_like(log_gain)
    if settings.levels_bscans:
        stepped = (log_gain / _LOG_GAIN_STEP).round() * _LOG_GAIN_STEP
    parts = [
        cached(cache, ("maps", index), (chunk.rows, gain), partial(_project, chunk, gain, axial_um, settings))
        for index, (chunk, gain) in enumerate(zip(chunks, stepped.split(len(chunks[0].grey)), strict=True))
    ]
    maps = dict(zip(MAPS, torch.cat(parts, dim=1), strict=True))
    for name in INTENSITY_MAPS:
        if scan.grey_curve == "unknown":
            maps[name] = torch.full_like(maps[name], torch.nan)
        elif settings.levels_bscans:
            maps[name] = _at_gain(maps[name], (log_gain - stepped).exp()[:, None])
    maps["subrpe_rsap"] = _median_filter(maps["subrpe_rsap"], scan.geometry, settings.rsap_window_um)
    return Projection(maps, brightness, log_gain)


def retinal_thickness(surfaces: Surfaces, *, axial_um: float) -> Tensor:
    """ILM to BM in microns, shape (bscan, ascan)."""
    return (surfaces.rows[BM] - surfaces.rows[ILM]) * axial_um


def _chunks(scan: Scan, surfaces: Surfaces) -> Iterator[_Chunk]:
    device = surfaces.rows.device
    size = _BSCANS_PER_CHUNK[device.type]
    greys, valids = to_device(scan.grey, device).split(size), to_device(scan.valid, device).split(size)
    return map(_Chunk, greys, valids, surfaces.rows.split(size, dim=1))


def cached(cache: Projected, key: tuple[str, int], inputs: tuple[Tensor, ...], compute: Callable[[], Tensor]) -> Tensor:
    is_current = key in cache and all(
        now.allclose(before, rtol=0, atol=0, equal_nan=True) for now, before in zip(inputs, cache[key][0], strict=True)
    )
    if not is_current:
        cache[key] = tuple(values.clone() for values in inputs), compute()
    return cache[key][1]


def _at_gain(grey: Tensor, gain: Tensor) -> Tensor:
    """Black stays black: the device has cut off what lay under zero, and no gain brings it back."""
    return with_gain(grey, gain).mul_(grey.clamp(max=1))


def _bands(chunk: _Chunk, axial_um: float) -> Tensor:
    retina = chunk.rows[: BM + 1]
    return band_brightness(*chunk.cropped(retina - REACH_ABOVE_ILM_UM / axial_um, retina), axial_um=axial_um)


def _project(chunk: _Chunk, log_gain: Tensor, axial_um: float, settings: Settings) -> Tensor:
    """The 27 maps of a few B-scans, as (map, bscan, ascan). Padding empties whatever reaches into it."""
    thickness_px = chunk.rows.diff(dim=0)
    slab_px = settings.subrpe_depth_um / axial_um
    bottoms = [*chunk.rows, chunk.rows[BM] + slab_px, chunk.rows[ILM] + REFERENCE_DEPTH_UM[1] / axial_um]
    grey, rows = chunk.cropped(chunk.rows, torch.stack(bottoms))
    slab_bottom = rows[BM] + slab_px
    if settings.levels_bscans:
        grey = _at_gain(grey, log_gain.exp()[:, None, None])
    elif settings.reflectivity == "normalised":
        grey = with_gain(grey, fixed_band_gain(grey, rows[ILM], axial_um=axial_um))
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
