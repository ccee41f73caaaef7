"""Quality checks of the signal, from the pixels: they work in every format, with or without the device's own figure."""

import math

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.biomarkers.band_brightness import INNER_RETINA, OUTER_BANDS, RETINAL_SURFACE, VITREOUS
from oct_pipeline.biomarkers.etdrs import RADII_MM
from oct_pipeline.intensity import GREYS_PER_NEPER, to_linear
from oct_pipeline.scan import Scan

MIN_QUALITY_DB = 15
# The brightest layer must stand this far above the vitreous, which counts as no darker than the floor: in most
# of the scan, and in any one place. A thick lesion is dull, so the second limit is lower.
MIN_TYPICAL_CONTRAST_GREYS = 115
MIN_LOCAL_CONTRAST_GREYS = 60
NOISE_FLOOR_GREY = 20.0
# An A-scan is in shadow if its retina is this much darker than the scan's at every depth.
SHADOW_GREYS = 35
MAX_WEAK_SHARE = 0.25


def check_signal(scan: Scan, brightness: Tensor, log_gain: Tensor, center_mm: np.ndarray) -> tuple[str, ...]:
    """Reasons for review: a signal that is weak all over, or in much of the centre or of an inner subfield.

    `brightness` is from `band_brightness`, and `log_gain` from `log_gains`.
    """
    if 0 < scan.device_quality_db < MIN_QUALITY_DB:
        return (f"low_signal ({scan.device_quality_db:.0f} dB)",)
    is_weak = in_shadow(brightness, log_gain).cpu().numpy()
    # Another maker's greys are on an unknown curve, so only differences within the scan mean anything.
    if scan.grey_curve != "unknown":
        contrast = contrast_greys(brightness)
        if (typical := float(contrast.nanmedian())) < MIN_TYPICAL_CONTRAST_GREYS:
            return (f"low_signal (the retina is only {typical:.0f} greys above the noise)",)
        is_weak |= (contrast < MIN_LOCAL_CONTRAST_GREYS).cpu().numpy()
    share = max(float(is_weak[zone].mean()) for zone in _central_zones(scan, center_mm))
    return (f"weak_central_signal (in {share:.0%} of a central subfield)",) if share > MAX_WEAK_SHARE else ()


def contrast_greys(brightness: Tensor) -> Tensor:
    """How far each A-scan's brightest layer stands above its B-scan's vitreous, shape (bscan, ascan)."""
    floor = math.log(to_linear(NOISE_FLOOR_GREY))
    noise = brightness[VITREOUS].nanmedian(dim=1, keepdim=True).values.nan_to_num(floor).clamp(min=floor)
    return (_brightest(brightness[RETINAL_SURFACE:]) - noise) * GREYS_PER_NEPER


def in_shadow(brightness: Tensor, log_gain: Tensor) -> Tensor:
    """Where something in front of the retina darkens all of it. A lesion leaves the retina above it bright."""
    levelled = (brightness + log_gain[:, None]) * GREYS_PER_NEPER
    depths = torch.stack([levelled[RETINAL_SURFACE], levelled[INNER_RETINA], _brightest(levelled[OUTER_BANDS])])
    usual = depths.flatten(1).nanmedian(dim=1).values[:, None, None]
    # A band that is absent, as the inner retina is at the fovea, is not bright.
    return depths[-1].isfinite() & ~(depths > usual - SHADOW_GREYS).any(dim=0)


def _brightest(bands: Tensor) -> Tensor:
    return bands.nan_to_num(-torch.inf).amax(dim=0).where(bands.isfinite().any(dim=0), torch.nan)


def _central_zones(scan: Scan, center_mm: np.ndarray) -> list[np.ndarray]:
    """Masks (bscan, ascan) of the whole scan, the central subfield and each inner subfield that was scanned."""
    x_mm, y_mm = np.moveaxis(scan.geometry.positions_mm() - center_mm, 2, 0)
    radius_mm = np.hypot(x_mm, y_mm)
    ring = (radius_mm > RADII_MM[0]) & (radius_mm <= RADII_MM[1])
    quadrant = np.round(np.arctan2(y_mm, x_mm) / (np.pi / 2)) % 4
    quadrants = [ring & (quadrant == number) for number in range(4)]
    return [zone for zone in (np.ones_like(ring), radius_mm <= RADII_MM[0], *quadrants) if zone.any()]
