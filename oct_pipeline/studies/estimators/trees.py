"""Regression trees in numba, for forests and as NGBoost's base learner.

A search fits millions of trees on about a hundred rows, where scikit-learn spends most of its time on checking and
sorting. Here each column is ranked once, into at most 256 bins, and a node visits only the bins that its rows fill.
`benchmarks/libraries.py trees` compares them with LightGBM's.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

_BINS = 256
_ROWS_AT_ONCE = 32
# The fields of a node. A leaf's feature is -1, and a right child follows the left one.
FEATURE, THRESHOLD, LEFT, VALUE, WEIGHT, GAIN = range(6)
compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


class Binned(NamedTuple):
    """`codes` is (column, row); `low` and `high` (column, bin) are the least and greatest value in each bin."""

    codes: np.ndarray
    low: np.ndarray
    high: np.ndarray


def binned(x: np.ndarray) -> Binned:
    """The columns of `x`, which has no gaps, ranked once for all the trees that will be grown on it."""
    columns = np.ascontiguousarray(x.T)
    return Binned(*_bin(columns, np.argsort(columns, axis=1)))


class Trees:
    """Trees one after another in `nodes` (node, field); tree t is `starts[t]` to `starts[t + 1]`."""

    def __init__(self, trees: list[np.ndarray]) -> None:
        self.nodes = np.concatenate(trees) if trees else np.empty((0, 6))
        self.starts = np.cumsum([0, *map(len, trees)])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def sums(self, x: np.ndarray, counts: Any = None) -> np.ndarray:
        """The sum of the first so many trees, (count, row), for rising `counts`; by default of all."""
        counts = np.array([len(self)] if counts is None else counts).clip(max=len(self))
        return _sums(self.nodes, self.starts, np.ascontiguousarray(x, float), counts)

    def gains(self, columns: int) -> np.ndarray:
        """The fall in squared error due to each column."""
        splits = self.nodes[self.nodes[:, FEATURE] >= 0]
        return np.bincount(splits[:, FEATURE].astype(int), splits[:, GAIN], columns)

    def shap_values(self, x: np.ndarray) -> np.ndarray:
        """Each column's share in the sum of the trees, (row, column), by the shap library's Tree SHAP."""
        import shap

        trees = []
        for nodes in np.split(self.nodes, self.starts[1:-1]):
            left = np.where(nodes[:, FEATURE] < 0, -1, nodes[:, LEFT]).astype(int)
            children = {"children_left": left, "children_right": left + (left >= 0), "children_default": left}
            fields = {"features": nodes[:, FEATURE].astype(int), "thresholds": nodes[:, THRESHOLD].copy()}
            trees.append(
                children | fields | {"values": nodes[:, [VALUE]], "node_sample_weight": nodes[:, WEIGHT].copy()}
            )
        return shap.TreeExplainer({"trees": trees, "base_offset": 0.0}).shap_values(x, check_additivity=False)


def forest(
    data: Binned,
    y: np.ndarray,
    groups: np.ndarray,
    *,
    trees: int,
    tried: int,
    min_leaf: int,
    min_split: int = 2,
    max_depth: int = 64,
    seed: int,
) -> Trees:
    """Breiman's forest, with patients (`groups`, numbered from 0) drawn whole. `tried` is his mtry."""
    return Trees(_forest(*data, y.astype(float), groups, trees, tried, max_depth, min_leaf, min_split, seed))


@compiled
def _bin(columns: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width, size = columns.shape
    codes = np.empty((width, size), np.uint8)
    low, high = np.zeros((width, _BINS)), np.zeros((width, _BINS))
    for column in range(width):
        values = columns[column][order[column]]
        # With few distinct values each gets a bin; with more, the bins hold equal numbers of rows.
        exact = (values[1:] != values[:-1]).sum() < _BINS
        code = 0
        low[column, 0] = values[0]
        for place in range(size):
            if place and values[place] != values[place - 1] and (exact or place * _BINS // size > code):
                code += 1
                low[column, code] = values[place]
            codes[column, order[column, place]] = code
            high[column, code] = values[place]
    return codes, low, high


@compiled
def grow(
    codes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    rows: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    tried: int,
    max_depth: int,
    min_leaf: int,
    min_split: int,
    seed: int,
) -> np.ndarray:
    """One tree's nodes. `y` and `weights` go with `rows`; each split is the best among `tried` random columns."""
    rows, weights = rows.copy(), weights.copy()
    moments = y * weights
    most = min(2 * len(rows), 2 << min(max_depth, 40))
    nodes = np.zeros((most, 6))
    # Each node's first row, the end of its rows, and its depth.
    spans = np.zeros((most, 3), np.int64)
    spans[0, 1] = len(rows)
    # Each bin's weight and moment, and a bit for each bin that holds any row.
    totals = np.zeros((_BINS, 2))
    filled = np.zeros(_BINS // 64, np.uint64)
    columns = np.arange(len(codes))
    state = np.uint64(seed)
    one = np.uint64(1)
    count = 1
    node = -1
    while node + 1 < count:
        node += 1
        start, stop, depth = spans[node]
        weight = moment = square = 0.0
        for i in range(start, stop):
            weight, moment, square = weight + weights[i], moment + moments[i], square + moments[i] ** 2 / weights[i]
        nodes[node, FEATURE], nodes[node, VALUE], nodes[node, WEIGHT] = -1, moment / weight, weight
        if depth == max_depth or weight < max(min_split, 2 * min_leaf) or square - moment**2 / weight <= 1e-12 * square:
            continue
        best, best_column, last_left, first_right = 1e-12, -1, 0, 0
        for turn in range(min(tried, len(columns))):
            # A linear congruential generator draws the next column without replacement.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            pick = turn + (np.int64(state >> np.uint64(33)) * (len(columns) - turn) >> 31)
            columns[turn], columns[pick] = columns[pick], columns[turn]
            column = columns[turn]
            for i in range(np.uint64(start), np.uint64(stop)):
                code = np.uint64(codes[column, np.uint64(rows[i])])
                totals[code, 0] += weights[i]
                totals[code, 1] += moments[i]
                filled[code >> np.uint64(6)] |= one << (code & np.uint64(63))
            left_weight = left_moment = 0.0
            previous = 0
            for word in range(len(filled)):
                bits, filled[word] = filled[word], 0
                while bits:
                    code = np.uint64(64 * word) + trailing_zeros(bits)  # type: ignore[call-arg]
                    bits &= bits - one
                    # The fall in squared error is lead / (sizes x weight).
                    lead = (left_moment * weight - moment * left_weight) ** 2
                    sizes = left_weight * (weight - left_weight)
                    if lead > best * sizes and min_leaf <= left_weight <= weight - min_leaf:
                        best, best_column, last_left, first_right = lead / sizes, column, previous, np.int64(code)
                    left_weight, left_moment = left_weight + totals[code, 0], left_moment + totals[code, 1]
                    totals[code, 0] = totals[code, 1] = 0.0
                    previous = np.int64(code)
        if best_column < 0:
            continue
        middle = start
        for i in range(start, stop):
            if codes[best_column, rows[i]] <= last_left:
                rows[i], rows[middle] = rows[middle], rows[i]
                weights[i], weights[middle] = weights[middle], weights[i]
                moments[i], moments[middle] = moments[middle], moments[i]
                middle += 1
        nodes[node, FEATURE], nodes[node, LEFT], nodes[node, GAIN] = best_column, count, best / weight
        nodes[node, THRESHOLD] = (high[best_column, last_left] + low[best_column, first_right]) / 2
        spans[count, 0], spans[count, 1], spans[count + 1, 0], spans[count + 1, 1] = start, middle, middle, stop
        spans[count : count + 2, 2] = depth + 1
        count += 2
    return nodes[:count].copy()


@compiled
def _drawn(groups: np.ndarray, seed: int) -> np.ndarray:
    """How often each row is in a tree's sample."""
    np.random.seed(seed)  # noqa: NPY002  (numba's own generator, one for each thread)
    counts = np.zeros(groups.max() + 1)
    for _ in range(len(counts)):
        counts[int(np.random.random() * len(counts))] += 1  # noqa: NPY002
    return counts[groups]


@compiled
def _forest(
    codes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    trees: int,
    tried: int,
    max_depth: int,
    min_leaf: int,
    min_split: int,
    seed: int,
) -> list[np.ndarray]:
    grown = [np.empty((0, 6))] * trees
    for tree in range(trees):
        own = _tree_seed(seed, tree)
        weights = _drawn(groups, own)
        rows = np.flatnonzero(weights)
        grown[tree] = grow(codes, low, high, rows, y[rows], weights[rows], tried, max_depth, min_leaf, min_split, own)
    return grown


@compiled
def _tree_seed(seed: int, tree: int) -> int:
    return (seed * 1_000_003 + tree * 2_654_435_761) % 2**32


@compiled
def _leaf(nodes: np.ndarray, root: int, x: np.ndarray, row: int, swapped: int, donor: int) -> float:
    """The value for a row of `x` that takes the column `swapped` from the row `donor`."""
    node = root
    while nodes[node, FEATURE] >= 0:
        column = int(nodes[node, FEATURE])
        node = root + int(nodes[node, LEFT]) + (x[donor if column == swapped else row, column] > nodes[node, THRESHOLD])
    return nodes[node, VALUE]


@compiled
def _sums(nodes: np.ndarray, starts: np.ndarray, x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # A leaf leads to itself, so that several rows can descend side by side. The processor overlaps their steps.
    features = np.maximum(nodes[:, FEATURE], 0).astype(np.uint32)
    thresholds = np.where(nodes[:, FEATURE] < 0, np.inf, nodes[:, THRESHOLD])
    lefts = np.arange(len(nodes)).astype(np.uint32)
    for tree in range(len(starts) - 1):
        for node in range(starts[tree], starts[tree + 1]):
            if nodes[node, FEATURE] >= 0:
                lefts[node] = starts[tree] + nodes[node, LEFT]

    sums = np.empty((len(counts), len(x)))
    for first in range(0, len(x), _ROWS_AT_ONCE):
        rows = x[first : first + _ROWS_AT_ONCE]
        reached = np.empty(len(rows), np.uint32)
        total = np.zeros(len(rows))
        done = 0
        for place, count in enumerate(counts):
            for tree in range(done, count):
                reached[:] = starts[tree]
                moved = True
                while moved:
                    moved = False
                    for row in range(len(rows)):
                        at = reached[row]
                        reached[row] = lefts[at] + np.uint32(rows[row, features[at]] > thresholds[at])
                        moved |= lefts[at] != at
                for row in range(len(rows)):
                    total[row] += nodes[reached[row], VALUE]
            sums[place, first : first + len(rows)] = total
            done = count
    return sums


@compiled
def tree_values(nodes: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.array([_leaf(nodes, 0, x, row, -1, 0) for row in range(len(x))])


@compiled
def permutation_importance(
    nodes: np.ndarray, starts: np.ndarray, x: np.ndarray, y: np.ndarray, groups: np.ndarray, seed: int
) -> np.ndarray:
    """For the forest grown with these arguments: by what percentage shuffling a column raises the out-of-bag error."""
    rises = np.zeros(x.shape[1])
    total = 1e-300
    # For each column, the last turn at which it was shuffled.
    seen = np.zeros(x.shape[1], np.int64)
    turn = 0
    for tree in range(len(starts) - 1):
        rows = np.flatnonzero(_drawn(groups, _tree_seed(seed, tree)) == 0)
        donors = np.random.permutation(rows)  # noqa: NPY002
        root = starts[tree]
        for place in range(len(rows)):
            row = int(rows[place])
            node = root
            turn += 1
            error = (y[row] - _leaf(nodes, root, x, row, -1, 0)) ** 2
            total += error
            # Only a column on the row's own path can change its leaf.
            while nodes[node, FEATURE] >= 0:
                column = int(nodes[node, FEATURE])
                if seen[column] != turn:
                    seen[column] = turn
                    rises[column] += (y[row] - _leaf(nodes, root, x, row, column, donors[place])) ** 2 - error
                node = root + int(nodes[node, LEFT]) + (x[row, column] > nodes[node, THRESHOLD])
    return 100 * rises / total
