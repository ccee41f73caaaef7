"""NGBoost for counts: a whole distribution for each eye."""

import itertools
from typing import Any

import numpy as np

from oct_pipeline.studies.forecast.distributions import NegativeBinomial, Tilted, ranked_probability_score
from oct_pipeline.studies.forecast.forecasters import Forecaster

DEPTHS, ROUNDS = (1, 3), (10, 20, 35, 50, 75, 100, 150, 200)
# Trees that fit their rows too closely make a forecast too narrow. A power under 1 widens the tilted one again.
_POWERS = {"negative_binomial": (1.0,), "tilted": (1.0, 0.85, 0.7, 0.55)}
_FAMILIES: dict[str, Any] = {"negative_binomial": NegativeBinomial, "tilted": Tilted}


class NGBoostForecaster(Forecaster):
    """Forecasts the whole distribution of a count by NGBoost.

    The depth, the number of trees and, under `auto`, the distribution are chosen by the ranked probability score.

    Importance is the percentage of the fall in squared error that the trees of the first parameter owe to a column.

    Args:
        inner_folds: Folds of patients that make those choices.
        seed: Fixes those folds and the trees.
        distribution: `negative_binomial`, `tilted` (the training counts' own, reweighted) or `auto`.

    >>> import numpy as np
    >>> thickness_um = np.arange(200.0, 400.0, 5)[:, None]
    >>> model = NGBoostForecaster(inner_folds=2).fit(thickness_um, thickness_um[:, 0] // 40)
    >>> int(model.predict_pmf([[300.0]]).argmax())
    7
    """

    def __init__(self, inner_folds: int = 5, seed: int = 0, distribution: str = "auto") -> None:
        super().__init__(inner_folds, seed)
        self.distribution = distribution

    def shap_values(self, x: Any) -> np.ndarray:
        """Each column's share, (row, column), in the distance of a row's mean from that of the average row.

        Tree SHAP divides each parameter exactly, and the mean's slope between the two rows turns that into counts.
        """
        scaled = self._scaled(x)
        shares = np.array([grown.shap_values(scaled) for grown in self.trees_])
        ends = self._parameters(scaled)
        places, weights = np.polynomial.legendre.leggauss(8)
        slopes = np.zeros((2, len(scaled)))
        for place, weight in zip((places + 1) / 2, weights / 2, strict=True):
            on_the_way = ends - place * shares.sum(axis=2).T
            for parameter, step in enumerate(1e-5 * np.eye(2)):
                rise = (self._pmf(on_the_way + step) - self._pmf(on_the_way - step)) @ self.family_.support
                slopes[parameter] += weight * rise / 2e-5
        return (slopes[..., None] * shares).sum(axis=0)

    def _training_target(self, y: np.ndarray) -> np.ndarray:
        # Rounding at random leaves counts as they are, and keeps the mean of any other target.
        return np.floor(y + np.random.default_rng(self.seed).uniform(0, 1 - 1e-9, len(y)))

    def _shapes(self) -> list[tuple[str, int]]:
        return list(itertools.product(_FAMILIES if self.distribution == "auto" else [self.distribution], DEPTHS))

    def _trial(
        self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, new: np.ndarray, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        from oct_pipeline.studies.forecast.ngboost_fit import boost

        means, losses = [], []
        for name, depth in self._shapes():
            family = _FAMILIES[name](y)
            grown = boost(family, x, y, depth=depth, rounds=ROUNDS[-1], seed=self.seed)
            for parameters in family.start + np.stack([each.sums(new, ROUNDS) for each in grown], axis=2):
                for power in _POWERS[name]:
                    pmf = _widened(family.pmf(parameters), power)
                    means.append(pmf @ family.support)
                    losses.append(ranked_probability_score(pmf, truth))
        return np.array(means), np.array(losses)

    def _fit_candidate(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, candidate: int) -> None:
        from oct_pipeline.studies.forecast.ngboost_fit import boost

        candidates = [(*shape, k, power) for shape in self._shapes() for k in ROUNDS for power in _POWERS[shape[0]]]
        name, depth, rounds, self.power_ = candidates[candidate]
        self.family_ = _FAMILIES[name](y)
        self.trees_ = boost(self.family_, x, y, depth=depth, rounds=rounds, seed=self.seed)
        gains = self.trees_[0].gains(x.shape[1])
        self.setting_ = f"{name}, depth {depth}, {rounds} trees"
        self.importance_ = 100 * gains / (gains.sum() or 1)

    def _calibrate(self, held_out_means: np.ndarray, held_out_losses: np.ndarray, y: np.ndarray) -> float:
        # The spread was learnt with the mean, and the losses are already ranked probability scores.
        return float(held_out_losses.mean())

    def _distribution(self, x: np.ndarray) -> np.ndarray:
        return self._pmf(self._parameters(x))

    def _pmf(self, parameters: np.ndarray) -> np.ndarray:
        return _widened(self.family_.pmf(parameters), self.power_)

    def _parameters(self, x: np.ndarray) -> np.ndarray:
        return self.family_.start + np.vstack([grown.sums(x) for grown in self.trees_]).T

    def _mean(self, x: np.ndarray) -> np.ndarray:
        return self._distribution(x) @ self.family_.support


def _widened(pmf: np.ndarray, power: float) -> np.ndarray:
    weights = pmf**power
    return weights / weights.sum(axis=1, keepdims=True)
