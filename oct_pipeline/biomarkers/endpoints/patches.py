"""Turning marks on single A-scans into patches of the fundus. Every array has the shape (bscan, ascan)."""

import math

import numpy as np
from scipy import ndimage
from skimage.measure import label

from oct_pipeline.scan import MAX_GAP_MM, Geometry


def running_mean(values: np.ndarray, geometry: Geometry, *, window_um: float) -> np.ndarray:
    """The mean of the known values in a window along each B-scan; missing values stay missing."""
    size = 2 * int(window_um / 2 / geometry.lateral_um) + 1
    known = np.isfinite(values)
    total, weight = (ndimage.uniform_filter1d(part.astype(float), size) for part in (np.where(known, values, 0), known))
    return np.divide(total, weight, out=np.full(values.shape, np.nan), where=known)


def by_majority(marked: np.ndarray, geometry: Geometry, *, window_um: float) -> np.ndarray:
    """Marks that most A-scans in a window along the B-scan share. This removes speckle and moves no edge."""
    return running_mean(marked, geometry, window_um=window_um) > 0.5


def patches_holding(marked: np.ndarray, seeds: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The connected patches of `marked` that hold a seed. Patches join across the neighbouring B-scans of a volume."""
    order = np.argsort(geometry.offsets_mm)
    is_apart = (np.diff(geometry.offsets_mm[order]) > MAX_GAP_MM) | (geometry.pattern != "volume")
    # B-scans are laid out by position, with an empty row between those that are not neighbours.
    places = np.empty(geometry.bscans, int)
    places[order] = np.r_[0, np.cumsum(1 + is_apart)]
    laid_out = np.zeros((places.max() + 1, geometry.ascans), bool)
    laid_out[places] = marked
    patches = label(laid_out, connectivity=1)[places]
    return np.isin(patches, patches[seeds & marked])


def wide_patches(marked: np.ndarray, geometry: Geometry, *, width_um: float) -> np.ndarray:
    """The connected patches of `marked` that are at least `width_um` wide on some B-scan."""
    ascans = math.ceil(width_um / geometry.lateral_um - 1e-6)
    return patches_holding(marked, ndimage.minimum_filter1d(marked, ascans, mode="constant"), geometry)
