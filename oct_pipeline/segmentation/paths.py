"""The best connected path of each surface across a B-scan, by dynamic programming."""

import numba
import numpy as np

from oct_pipeline.scan import BM, CSI, ELM, EZ, ILM, OPL, RPE

_NONE = -1
# (surface, the surface above it, the surface below it): the surest first, each confined by those already found.
SEARCH_ORDER = (
    (ILM, _NONE, _NONE),
    (BM, ILM, _NONE),
    (RPE, ILM, BM),
    (EZ, ILM, RPE),
    (ELM, ILM, EZ),
    (OPL, ILM, ELM),
    (CSI, BM, _NONE),
)
# Log-likelihood that a path pays for each cell that it leaves the bowl. BM stays flat under any lesion.
_STIFFNESS = (0.8, 1.0, 0.8, 0.8, 0.8, 3.0, 2.5)
# No column counts for more than this against a path, so that one shadowed A-scan cannot tear it.
_WORST = 12.0


@numba.njit(cache=True, nogil=True)
def best_paths(scores: np.ndarray, peaks: np.ndarray, presence: np.ndarray, bowl: np.ndarray) -> np.ndarray:
    """The row of each surface in each column, shape (image, surface, column), never crossing.

    `scores` are log-odds (image, row, column, surface). `peaks`, each column's highest score, and `presence`, the
    probability that the surface is in that column at all, are (image, surface, column). Following `bowl`, the
    curve of the eye in whole rows (image, column), is free; leaving it is not.
    """
    images, height, width, surfaces = scores.shape
    paths = np.empty((images, surfaces, width), np.int64)
    total = np.empty((width, height), np.float32)
    for image in range(images):
        for surface, above, under in SEARCH_ORDER:
            first = paths[image, above] if above != _NONE else np.zeros(width, np.int64)
            last = paths[image, under] if under != _NONE else np.full(width, height - 1)
            for x in range(width):
                peak, weight = peaks[image, surface, x], presence[image, surface, x]
                for y in range(first[x], last[x] + 1):
                    total[x, y] = weight * min(peak - scores[image, y, x, surface], np.float32(_WORST))
            _trace(total, first, last, bowl[image], np.float32(_STIFFNESS[surface]), paths[image, surface])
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
