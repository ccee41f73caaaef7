"""Pictures of an eye's retinal vessels and little else, from a localizer or from the shadows in a volume."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from skimage import feature, measure, morphology

from oct_pipeline.biomarkers.sampling import sample
from oct_pipeline.scan import Geometry, Localizer

PIXEL_MM = 0.025
# Between B-scans that lie further apart, a shadow cannot be followed from one to the next.
MAX_BSCAN_UM = 260
# Only the middle of a wider picture is used: the fundus is curved, and the time grows with the area.
_MAX_SIDE_MM, _MIN_SIDE_MM = 12.0, 2.0
_WIDEST_VESSEL_MM = 0.225
# Shadows are clearest on the outer bands. The device's own lines give only the second pair of maps.
_SHADOW_MAPS = (("is_mean", "os_mean", "rpedc_mean"), ("retina_mean", "subrpe_mean"))
_LONG_VESSEL_MM = 1.0
_CLEAR_SHARE = 0.15
# Shadows in B-scans further apart than this may fail to match though they are of one eye.
_CLEAR_BSCAN_UM = 150
_BLUR_OF_SPACING = 0.35


@dataclass(frozen=True, eq=False)
class VesselMap:
    """`strength` (y, x) is positive on vessels, has a local mean of zero, and is NaN where nothing was seen."""

    strength: np.ndarray
    origin_mm: np.ndarray
    """The centre of the first pixel, in the millimetres of the scan's `Geometry`."""
    blur_mm: float = 0.0
    """How much the map was blurred to bridge the gaps between B-scans."""

    @cached_property
    def long_share(self) -> float:
        """The share of the strongest tenth of the pixels that lies in long lines. In noise it is near zero."""
        strongest = self.strength > np.nanquantile(self.strength, 0.9)
        regions = measure.regionprops(measure.label(strongest))
        least_px = (_LONG_VESSEL_MM + 10 * self.blur_mm) / PIXEL_MM
        in_long_lines = sum(region.num_pixels for region in regions if np.hypot(*region.image.shape) > least_px)
        return in_long_lines / max(strongest.sum(), 1)

    @property
    def is_clear(self) -> bool:
        """Whether the vessels are so plain that another clear picture of the same eye must match them."""
        return self.long_share >= _CLEAR_SHARE and self.blur_mm <= _BLUR_OF_SPACING * _CLEAR_BSCAN_UM / 1000


def localizer_vessels(localizer: Localizer | None) -> VesselMap | None:
    """The vessels of a localizer, whatever its lighting. None if there is none, or it is blank or tiny."""
    if localizer is None or localizer.size_mm.min() < _MIN_SIDE_MM:
        return None
    points_mm = _pixel_centers_mm(np.zeros(2), localizer.size_mm)
    x, y = np.moveaxis(localizer.to_pixels(points_mm), 2, 0)
    smooth = ndimage.gaussian_filter(localizer.grey.astype(np.float32), PIXEL_MM / 2 / max(localizer.pixel_mm))
    grey = ndimage.map_coordinates(smooth, [y, x], order=1, mode="nearest")
    # Taking the grey closing away leaves only what is dark and narrow: no lighting, no reflex, no edge.
    width_px = round(_WIDEST_VESSEL_MM / PIXEL_MM)
    footprint = morphology.footprint_rectangle((width_px, width_px))
    narrow = morphology.black_tophat(np.log(grey + 10), footprint)
    hessian = feature.hessian_matrix(-narrow, sigma=1.3, mode="nearest", use_gaussian_derivatives=False)
    across, along = feature.hessian_matrix_eigvals(hessian)
    ridges = np.maximum(across - np.abs(along), 0)
    # The device fills the margins of an averaged picture with black.
    seen = ndimage.minimum_filter(grey, 7) > 0.5
    return _evened(np.where(seen, ridges, np.nan), points_mm[0, 0])


def shadow_vessels(maps: Mapping[str, np.ndarray], geometry: Geometry) -> VesselMap | None:
    """The vessels' shadows in a volume's en-face maps (bscan, ascan). None unless its B-scans lie close together."""
    if geometry.pattern != "volume" or geometry.bscan_um > MAX_BSCAN_UM:
        return None
    bands = (np.mean([maps[name] for name in names], axis=0) for names in _SHADOW_MAPS)
    grey = next((band for band in bands if np.isfinite(band).mean() > 0.5), None)
    corners_mm = np.vstack([geometry.starts_mm, geometry.ends_mm])
    if grey is None or np.ptp(corners_mm, axis=0).min() < _MIN_SIDE_MM:
        return None
    # Each B-scan is filtered alone, as it has its own gain.
    known = np.isfinite(grey)
    ascans_per_mm = 1000 / geometry.lateral_um
    smooth = ndimage.gaussian_filter1d(np.where(known, grey, np.nanmedian(grey)), 0.015 * ascans_per_mm)
    footprint = np.ones((1, 2 * round(_WIDEST_VESSEL_MM * ascans_per_mm / 2) + 1), bool)
    narrow = np.where(known, morphology.black_tophat(smooth, footprint), np.nan)

    points_mm = _pixel_centers_mm(corners_mm.min(axis=0), corners_mm.max(axis=0))
    upright = sample(torch.from_numpy(narrow)[None], geometry, points_mm)[0].numpy()
    blur_mm = _BLUR_OF_SPACING * geometry.bscan_um / 1000
    return _evened(blurred(upright, blur_mm), points_mm[0, 0], blur_mm)


def blurred(values: np.ndarray, sd_mm: float, *, pixel_mm: float = PIXEL_MM) -> np.ndarray:
    """A picture smoothed over its known values. Missing values stay missing."""
    known = np.isfinite(values)
    total = ndimage.gaussian_filter(np.where(known, values, 0), sd_mm / pixel_mm, truncate=2.5)
    weight = ndimage.gaussian_filter(known.astype(np.float32), sd_mm / pixel_mm, truncate=2.5)
    return np.where(known, total / np.maximum(weight, 1e-6), np.nan)


def _pixel_centers_mm(low_mm: np.ndarray, high_mm: np.ndarray) -> np.ndarray:
    """A square grid (y, x, 2) over the middle of the rectangle between two corners."""
    counts = (np.minimum(high_mm - low_mm, _MAX_SIDE_MM) / PIXEL_MM).astype(int)
    steps = [(np.arange(count) - (count - 1) / 2) * PIXEL_MM for count in counts]
    return (low_mm + high_mm) / 2 + np.stack(np.meshgrid(*steps), axis=2)


def _evened(vessels: np.ndarray, origin_mm: np.ndarray, blur_mm: float = 0.0) -> VesselMap | None:
    """Limits the weight of any one place, and removes the broad layout, which all eyes share."""
    known = vessels[np.isfinite(vessels)]
    if len(known) * PIXEL_MM**2 < _MIN_SIDE_MM**2 or (strong := np.quantile(known, 0.95)) < 1e-5:
        return None
    limited = np.tanh(vessels / strong).astype(np.float32)
    return VesselMap(limited - blurred(limited, 0.15 + blur_mm), origin_mm, blur_mm)
