"""The best connected path of each surface across a B-scan, by dynamic programming."""

import numba
import numpy as np

from oct_pipeline.anatomy import BM, CSI, ELM, EZ, ILM, OPL, RPE

# The surest first; each is confined by those found before it.
SEARCH_ORDER = (ILM, BM, RPE, EZ, ELM, OPL, CSI)
# Inner segments are never longer than this (about 45 um), so the ELM rides on the EZ.
_MAX_IS_CELLS = 6
# Log-likelihood that a path pays for each cell that it leaves the bowl. BM stays flat under any lesion.
_STIFFNESS = (0.8, 1.0, 0.8, 0.8, 0.8, 6.0, 2.5)
# No column counts for more than this against a path, so that one shadowed A-scan cannot tear it.
_WORST = 12.0


@numba.njit(cache=True, nogil=True)
def best_paths(
    scores: np.ndarray, peaks: np.ndarray, presence: np.ndarray, bowl: np.ndarray, taught: np.ndarray
) -> np.ndarray:
    """The row of each `taught` surface in each column, shape (image, surface, column), never crossing.

    `scores` are log-odds (image, row, column, surface). `peaks`, each column's highest score, and `presence`, the
    probability that the surface is in that column at all, are (image, surface, column). Following `bowl`, the
    curve of the eye in whole rows (image, column), is free; leaving it is not.
    """
    images, height, width, surfaces = scores.shape
    paths = np.zeros((images, surfaces, width), np.int64)
    total = np.empty((width, height), np.float32)
    for image in range(images):
        first, last = np.zeros((surfaces, width), np.int64), np.full((surfaces, width), height - 1)
        for surface in SEARCH_ORDER:
            if not taught[surface]:
                continue
            guide = bowl[image]
            if surface == ELM and taught[EZ]:
                guide = paths[image, EZ]
                first[ELM] = np.maximum(first[ELM], guide - _MAX_IS_CELLS)
            for x in range(width):
                peak, weight = peaks[image, surface, x], presence[image, surface, x]
                for y in range(first[surface, x], last[surface, x] + 1):
                    total[x, y] = weight * min(peak - scores[image, y, x, surface], np.float32(_WORST))
            path = paths[image, surface]
            _trace(total, first[surface], last[surface], guide, np.float32(_STIFFNESS[surface]), path)
            for x in range(width):
                for other in range(surfaces):
                    if other > surface:
                        first[other, x] = max(first[other, x], path[x])
                    else:
                        last[other, x] = min(last[other, x], path[x])
    return paths


@numba.njit(cache=True, nogil=True)
def _trace(
    total: np.ndarray, first: np.ndarray, last: np.ndarray, bowl: np.ndarray, stiffness: np.float32, path: np.ndarray
) -> None:
    """Fill `path` with the cheapest route through the costs `total` (column, row), which are summed in place."""
    width = len(total)
    reach = np.empty(total.shape[1], np.float32)
    for x in range(1, width):
        # Two sweeps give the cheapest way out of the last column, since a step's price is linear in its size.
        low, high = first[x - 1], last[x - 1]
        best = np.float32(np.inf)
        for y in range(low, high + 1):
            reach[y] = best = min(best + stiffness, total[x - 1, y])
        for y in range(high - 1, low - 1, -1):
            reach[y] = best = min(best + stiffness, reach[y])
        for y in range(first[x], last[x] + 1):
            level = y - bowl[x] + bowl[x - 1]
            nearest = min(max(level, low), high)
            total[x, y] += reach[nearest] + stiffness * np.float32(abs(level - nearest))
    for x in range(width - 1, -1, -1):
        level, price = (path[x + 1] - bowl[x + 1] + bowl[x], stiffness) if x < width - 1 else (0, np.float32(0))
        best, path[x] = np.float32(np.inf), first[x]
        for y in range(first[x], last[x] + 1):
            cost = total[x, y] + price * np.float32(abs(y - level))
            if cost < best:
                best, path[x] = cost, y
