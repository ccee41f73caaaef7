"""Following a drawn line through the tissue of neighbouring B-scans."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import ndimage, stats

from oct_pipeline.anatomy import BM, CSI, SEVEN_SURFACES, Anatomy
from oct_pipeline.corrections.steps import Stretch
from oct_pipeline.scan import Geometry, Scan

# The depth profile that is matched reaches this far to either side of the line, and is sought this far away.
_PROFILE_UM, _SEARCH_UM = 40.0, 50.0
_SMOOTHING_UM = 60.0
# A move to the end of the search must lower the mismatch by this share of the typical one.
_INERTIA = 0.3
# These keep their course under a lesion, whose brighter edges would draw a matched line along.
_STIFF = (BM, CSI)
_LEAST_ANCHORS, _MOST_ANCHORS = 8, 64


def track_line(
    stretch: Stretch, scan: Scan, model_rows: np.ndarray, bscans: Iterable[int], anatomy: Anatomy = SEVEN_SURFACES
) -> Iterator[np.ndarray]:
    """A drawn stretch's rows in each of `bscans`, which lead away from its own one by one."""
    surface, previous = anatomy.surface_names.index(stretch.surface), stretch.bscan
    line, columns = np.array(stretch.rows), np.arange(stretch.start, stretch.stop)
    for bscan in bscans:
        guess = line + _eye_movement(model_rows[:, bscan] - model_rows[:, previous], surface, columns)
        if surface not in _STIFF:
            guess = _match_tissue(scan.grey[previous], scan.grey[bscan], columns, line, guess, scan.geometry)
        line = guess.clip(0, scan.grey.shape[1] - 1)
        previous = bscan
        yield line


def _eye_movement(change: np.ndarray, surface: int, columns: np.ndarray) -> np.ndarray:
    """The shift and tilt at `columns`, from the change (surface, ascan) in the model's rows between two B-scans.

    The model's line is wrong within the stretch, so that serves only if there is too little beside it.
    """
    beside = change.copy()
    beside[:, columns] = np.nan
    # The CSI is too faint to show the eye's movement.
    for values in (beside[BM if surface == CSI else surface], *beside, *change):
        known = np.flatnonzero(np.isfinite(values))
        if len(known) >= max(_LEAST_ANCHORS, len(values) // 8):
            known = known[:: len(known) // _MOST_ANCHORS + 1]
            line = stats.siegelslopes(values[known], known)
            return line.intercept + line.slope * columns
    return np.zeros(len(columns))


def _match_tissue(
    source: np.ndarray, target: np.ndarray, columns: np.ndarray, line: np.ndarray, guess: np.ndarray, geometry: Geometry
) -> np.ndarray:
    """The rows near `guess` where the B-scan `target` looks most as `source` does around `line`."""
    half, search = (max(round(um / geometry.axial_um), 1) for um in (_PROFILE_UM, _SEARCH_UM))
    along = _SMOOTHING_UM / geometry.lateral_um

    def flattened(grey: np.ndarray, rows: np.ndarray, reach: int) -> np.ndarray:
        points = np.broadcast_arrays(rows + np.arange(-reach, reach + 1)[:, None], columns)
        values = ndimage.map_coordinates(grey, points, float, order=1, mode="nearest")
        return ndimage.gaussian_filter(values, (0.7, along / 2), mode="nearest")

    windows = np.lib.stride_tricks.sliding_window_view(flattened(target, guess, half + search), 2 * half + 1, axis=0)
    # The variance of the difference is blind to each B-scan's gain.
    mismatch = ndimage.gaussian_filter1d((windows - flattened(source, line, half).T).var(axis=2), along, axis=1)
    moves = np.arange(-search, search + 1)
    cost = mismatch + (_INERTIA * np.median(mismatch) + 1e-6) * (moves[:, None] / search) ** 2
    best = ndimage.median_filter(moves[cost.argmin(axis=0)].astype(float), 2 * round(along) + 1, mode="nearest")
    return guess + ndimage.gaussian_filter1d(best, along / 2, mode="nearest")
