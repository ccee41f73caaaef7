"""Removing the gain that the device gives each B-scan, without adding structure to the maps."""

import math

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.biomarkers.band_brightness import INNER_RETINA, OUTER_BANDS
from oct_pipeline.intensity import to_linear

REFERENCE_GREY = 128.0
REFERENCE_RING_MM = (1.0, 2.0)
_RING_WIDTH_MM = 0.1
_ROUNDS = 8
_ASCANS_USED = 256


def log_gains(brightness: Tensor, eccentricity_mm: np.ndarray) -> Tensor:
    """The logarithm of the gain that normalises each B-scan, shape (bscan,); NaN for one without a retina.

    The B-scans are first brought to one level. Then one gain for them all makes the inner retina read
    `REFERENCE_GREY`, as a median over the ring `REFERENCE_RING_MM`, or over the whole scan if that misses the ring.

    Args:
        brightness: from `band_brightness`.
        eccentricity_mm: each A-scan's distance from the fovea, shape (bscan, ascan).
    """
    step = max(brightness.shape[2] // _ASCANS_USED, 1)
    levels = _bscan_levels(brightness[OUTER_BANDS, :, ::step], eccentricity_mm[:, ::step])
    inner = brightness[INNER_RETINA] - levels[:, None]
    nearest, furthest = REFERENCE_RING_MM
    in_ring = inner[torch.from_numpy((eccentricity_mm >= nearest) & (eccentricity_mm <= furthest)).to(inner.device)]
    reference = (in_ring if in_ring.isfinite().any() else inner).nanmedian()
    return math.log(to_linear(REFERENCE_GREY)) - reference - levels


def _bscan_levels(layers: Tensor, eccentricity_mm: np.ndarray) -> Tensor:
    """How much brighter each B-scan is than the rest of the scan at the same distances from the fovea.

    This is a median polish of layers (layer, bscan, ascan) into a level for each B-scan and a profile over rings for
    each layer. Like is compared with like, so the fovea leaves no band, and no error adds up from B-scan to B-scan.
    The inner retina is left out, because its nerve fibres are not alike all round the fovea.
    """
    rings = (eccentricity_mm / _RING_WIDTH_MM).astype(int)
    members = torch.from_numpy(_ring_members(rings.ravel())).to(layers.device)
    ring_of_ascan = torch.from_numpy(rings).to(layers.device)
    layers = layers[layers.isfinite().flatten(1).any(dim=1)]
    if not len(layers):
        return layers.new_full((len(rings),), torch.nan)

    def levels_over(profiles: Tensor) -> Tensor:
        return (layers - profiles).transpose(0, 1).flatten(1).nanmedian(dim=1).values

    # This start moves exactly with the gains, as every later step does, so the outcome does not depend on them.
    levels = layers.nanmean(dim=2).nanmean(dim=0)
    for _ in range(_ROUNDS):
        levelled = torch.nn.functional.pad((layers - levels[:, None]).flatten(1), (0, 1), value=torch.nan)
        levels = levels_over(levelled[:, members].nanmedian(dim=2).values[:, ring_of_ascan])
    return levels


def _ring_members(rings: np.ndarray) -> np.ndarray:
    """The indices of each ring's A-scans, shape (ring, member), filled up with -1."""
    counts = np.bincount(rings)
    members = np.full((len(counts), counts.max()), -1)
    members[np.arange(counts.max()) < counts[:, None]] = np.argsort(rings, kind="stable")
    return members
