"""SHAP values of any classifier, with a category's columns as one player.

Every row is explained along the same few orders from the same background rows. The values of a row then add up
exactly, those of an additive model are exact, and a dependence plot has no sampling noise but that of interactions.
The rows go to the model together, which `benchmarks/libraries.py shapley` compares with shap's explainer.
"""

from collections.abc import Callable

import numpy as np

BACKGROUND_ROWS = 12
_CELLS_AT_ONCE = 4_000_000


def background(z: np.ndarray, owner: np.ndarray, *, seed: int, count: int = BACKGROUND_ROWS) -> np.ndarray:
    """Made-up rows with evenly spaced quantiles of each predictor, so that a saved model holds no patient's row."""
    rng = np.random.default_rng(seed)
    rows = np.empty((count, z.shape[1]))
    places = ((np.arange(count) + 0.5) / count * len(z)).astype(int)
    for predictor in np.unique(owner):
        block = z[:, owner == predictor]
        rows[:, owner == predictor] = block[np.lexsort(block.T)][rng.permutation(places)]
    return rows


def shapley_values(
    predict: Callable[[np.ndarray], np.ndarray], z: np.ndarray, starts: np.ndarray, owner: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """(row, predictor, output), summing to `predict(z)` less its mean over the background `starts`.

    Only the predictors of the columns `used` can have a share.
    """
    players = np.unique(owner[used])
    rng = np.random.default_rng(0)
    shares = np.zeros((len(z), owner.max() + 1, predict(starts[:1]).shape[1]))
    for start in starts:
        forward = rng.permutation(players)
        orders = np.array([forward, forward[::-1]])
        # (order, step, column): whether the column has the row's value yet, rather than the background's.
        joined = np.cumsum(np.pad(orders[:, :, None] == owner, ((0, 0), (1, 0), (0, 0))), axis=1) > 0
        for rows in np.array_split(np.arange(len(z)), min(1 + len(z) * joined.size // _CELLS_AT_ONCE, len(z))):
            mixed = np.where(joined, z[rows, None, None], start)
            steps = np.diff(predict(mixed.reshape(-1, z.shape[1])).reshape(*mixed.shape[:3], -1), axis=2)
            for turn, order in enumerate(orders):
                shares[rows[:, None], order] += steps[:, turn]
    return shares / (2 * len(starts))
