"""The best connected path of each surface across a B-scan, by dynamic programming."""

from collections.abc import Collection
from typing import NamedTuple

import numba
import numpy as np

from oct_pipeline.anatomy import Anatomy

# No column counts for more than this against a path, so that one shadowed A-scan cannot tear it.
_WORST = 12.0


class PathPriors(NamedTuple):
    """The anatomy table as arrays for compiled code. All but `order` have one value for each surface."""

    order: np.ndarray
    """The surfaces to trace, the surest first."""
    depth: np.ndarray
    stiffness: np.ndarray
    follows: np.ndarray
    """The index of the surface that it follows, or -1 for the curve of the eye."""
    max_gap: np.ndarray


def path_priors(anatomy: Anatomy, taught: Collection[str]) -> PathPriors:
    names, surfaces = anatomy.surface_names, anatomy.surfaces
    return PathPriors(
        order=np.array([index for index in anatomy.search_order if names[index] in taught], np.int64),
        depth=np.array([surface.depth for surface in surfaces], np.float64),
        stiffness=np.array([surface.stiffness for surface in surfaces], np.float32),
        follows=np.array([names.index(s.follows) if s.follows in taught else -1 for s in surfaces], np.int64),
        max_gap=np.array([surface.max_gap_cells for surface in surfaces], np.int64),
    )


@numba.njit(cache=True, nogil=True)
def best_paths(
    scores: np.ndarray, peaks: np.ndarray, presence: np.ndarray, bowl: np.ndarray, priors: PathPriors
) -> np.ndarray:
    """The row of each surface in each column, shape (image, surface, column), never crossing.

    `scores` are log-odds (image, row, column, surface). `peaks`, each column's highest score, and `presence`, the
    probability that the surface is in that column at all, are (image, surface, column). Following `bowl`, the
    curve of the eye in whole rows (image, column), is free; leaving it is not.
    """
    images, height, width, surfaces = scores.shape
    paths = np.zeros((images, surfaces, width), np.int64)
    total = np.empty((width, height), np.float32)
    for image in range(images):
        first = np.zeros((surfaces, width), np.int64)
        last = np.full((surfaces, width), height - 1)
        for surface in priors.order:
            guide = bowl[image]
            if priors.follows[surface] >= 0:
                guide = paths[image, priors.follows[surface]]
                if priors.max_gap[surface]:
                    first[surface] = np.maximum(first[surface], guide - priors.max_gap[surface])
                    last[surface] = np.minimum(last[surface], guide + priors.max_gap[surface])
            for x in range(width):
                peak, weight = peaks[image, surface, x], presence[image, surface, x]
                for y in range(first[surface, x], last[surface, x] + 1):
                    total[x, y] = weight * min(peak - scores[image, y, x, surface], np.float32(_WORST))
            path = paths[image, surface]
            _trace(total, first[surface], last[surface], guide, priors.stiffness[surface], path)
            for other in range(surfaces):
                if priors.depth[other] > priors.depth[surface]:
                    first[other] = np.maximum(first[other], path)
                else:
                    last[other] = np.minimum(last[other], path)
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
        # The last column is free to end anywhere; each other one pays for its step to the next.
        level, price = 0, np.float32(0)
        if x < width - 1:
            level, price = path[x + 1] - bowl[x + 1] + bowl[x], stiffness
        best = np.float32(np.inf)
        path[x] = first[x]
        for y in range(first[x], last[x] + 1):
            cost = total[x, y] + price * np.float32(abs(y - level))
            if cost < best:
                best, path[x] = cost, y
