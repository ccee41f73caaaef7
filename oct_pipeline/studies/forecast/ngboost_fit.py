"""The ngboost library, run with this project's count distributions and trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ngboost import NGBoost
from ngboost.distns.distn import RegressionDistn
from ngboost.scores import LogScore

from oct_pipeline.studies.estimators import trees
from oct_pipeline.studies.forecast.distributions import NegativeBinomial, Tilted

LEARNING_RATE, ROW_SHARE = 0.03, 0.5
# One odd row in a small leaf can ask for an enormous step.
_LONGEST_STEP = 3.0


def boost(
    family: NegativeBinomial | Tilted, x: np.ndarray, y: np.ndarray, *, depth: int, rounds: int, seed: int
) -> list[trees.Trees]:
    """For each of the two parameters, trees whose sum is its distance from `family.start`."""
    model = _Booster(_distribution(family), x, depth, rounds, seed)
    # The base learner holds the ranked columns, so the library need only hand it row numbers.
    model.fit(np.arange(len(y))[:, None], y, train_loss_monitor=lambda *_: 0.0)
    grown = [trees.Trees([pair[parameter].nodes for pair in model.base_models]) for parameter in range(2)]
    for each in grown:
        each.nodes[:, trees.VALUE] *= -LEARNING_RATE
    return grown


def _distribution(family: NegativeBinomial | Tilted) -> type:
    class Score(LogScore):
        def d_score(self, y: np.ndarray) -> np.ndarray:
            gradient, self.information = family.derivatives(self._params.T, y)
            return gradient

        def metric(self) -> np.ndarray:
            return self.information

    class Count(RegressionDistn):
        n_params, scores = 2, (Score,)

        @staticmethod
        def fit(y: np.ndarray) -> np.ndarray:
            return family.start

    return Count


@dataclass
class _Tree:
    """A base learner as the library sees it: asked for row numbers, it gives its values for those training rows."""

    nodes: np.ndarray
    x: np.ndarray

    @cached_property
    def values(self) -> np.ndarray:
        return trees.tree_values(self.nodes, self.x)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows[:, 0]]


class _Booster(NGBoost):
    """NGBoost that grows our trees, and takes every step at full length."""

    def __init__(self, distribution: type, x: np.ndarray, depth: int, rounds: int, seed: int) -> None:
        super().__init__(
            distribution,
            n_estimators=rounds,
            learning_rate=LEARNING_RATE,
            minibatch_frac=ROW_SHARE,
            verbose=False,
            tol=0,
            random_state=seed,
        )
        self._x = np.ascontiguousarray(x)
        self._binned = trees.binned(x)
        # The columns tried at a split, the depth, the least leaf and the least node that is split.
        self._shape = (max(x.shape[1] // 2, 4), depth, int(np.clip(len(x) // 60, 4, 50)), 2)

    def fit_base(self, rows: np.ndarray, gradients: np.ndarray, sample_weight: Any = None) -> np.ndarray:
        pair: list[_Tree] = []
        for gradient in np.ascontiguousarray(gradients.T):
            seed = self.random_state * 1_000_003 + 2 * len(self.base_models) + len(pair)
            nodes = trees.grow(*self._binned, rows[:, 0].copy(), gradient, np.ones(len(rows)), *self._shape, seed)
            nodes[:, trees.VALUE] = np.minimum(np.maximum(nodes[:, trees.VALUE], -_LONGEST_STEP), _LONGEST_STEP)
            pair.append(_Tree(nodes, self._x))
        self.base_models.append(pair)
        return np.array([tree.predict(rows) for tree in pair]).T

    def line_search(self, *arguments: Any, **options: Any) -> float:
        """A natural gradient is already a scoring step of the right length."""
        self.scalings.append(1.0)
        return 1.0
