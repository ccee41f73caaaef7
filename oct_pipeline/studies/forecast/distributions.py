"""Distributions of a count, each with two parameters a row, and the scores of a forecast.

A `pmf` is (row, count) over 0 to a limit well above the training counts; the last column takes any tail.
"""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

LEVELS = (20, 40, 60, 80)
# Counts' worth of a smooth curve that each possible value adds to the observed shares.
_SMOOTHING = 10


def _support(y: np.ndarray) -> np.ndarray:
    return np.arange(int(1.3 * y.max()) + 7)


class NegativeBinomial:
    """The paper's distribution, by log mean and log size. Its variance is never under its mean."""

    name = "negative_binomial"

    def __init__(self, y: np.ndarray) -> None:
        mean = max(y.mean(), 0.01)
        self.support = _support(y)
        self.start = np.log([mean, mean**2 / max(y.var() - mean, 0.02 * mean)])

    def _mean_and_size(self, parameters: np.ndarray) -> np.ndarray:
        return np.exp(parameters.clip(-6, 9)).T

    def pmf(self, parameters: np.ndarray) -> np.ndarray:
        mean, size = self._mean_and_size(parameters)[..., None]
        steps = np.log((self.support[:-1] + size) / self.support[1:] * mean / (mean + size))
        pmf = np.exp(np.cumsum(np.hstack([-size * np.log1p(mean / size), steps]), axis=1))
        pmf[:, -1] += (1 - pmf.sum(axis=1)).clip(0)
        return pmf

    def derivatives(self, parameters: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log score's gradient (row, 2) and the Fisher information (row, 2, 2)."""
        mean, size = self._mean_and_size(parameters)
        share = size / (mean + size)
        by_size = special.digamma(y + size) - special.digamma(size) + np.log(share) + (mean - y) / (mean + size)
        information = np.zeros((len(y), 2, 2))
        # The size's information is that of a normal approximation. It vanishes towards the Poisson, hence the floor.
        information[:, 0, 0], information[:, 1, 1] = mean * share, (1 - share) ** 2 / 2 + 0.02
        return np.stack([share * (mean - y), -size * by_size], axis=1), information


class Tilted:
    """The training counts' own distribution h, reweighted: p(y) ∝ h(y) exp(a z + b z²), with z the z-score of y.

    `a` moves it and `b` narrows or widens it, so it can be less spread than a Poisson, and it keeps peaks such as
    no injection at all, or the seven or eight of a fixed protocol.
    """

    name = "tilted"

    def __init__(self, y: np.ndarray) -> None:
        self.support = _support(y)
        self.start = np.zeros(2)
        counts = np.bincount(y.astype(int), minlength=len(self.support))
        spread = max(y.std(), 0.5)
        distance = self.support[:, None] - self.support
        kernel = np.exp(-0.5 * (distance / max(spread * len(y) ** -0.2, 0.6)) ** 2)
        kernel += 0.01 * np.exp(-0.5 * (distance / (1.5 * spread)) ** 2) + 1e-12
        smooth = (kernel / kernel.sum(axis=0)) @ counts / len(y)
        self.log_base = np.log(counts + _SMOOTHING * len(counts) * smooth)
        z = (self.support - y.mean()) / spread
        # Far from the data the square grows no further, so that a wide forecast cannot run off to the limit.
        self.statistics = np.stack([z, np.minimum(z**2, 9) / 2])

    def pmf(self, parameters: np.ndarray) -> np.ndarray:
        logits = self.statistics.T @ parameters.T + self.log_base[:, None]
        weights = np.exp(logits - logits.max(axis=0))
        return (weights / weights.sum(axis=0)).T

    def derivatives(self, parameters: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pmf, statistics = self.pmf(parameters), self.statistics
        expected = pmf @ statistics.T
        second = (pmf @ (statistics[:, None] * statistics).reshape(4, -1).T).reshape(-1, 2, 2)
        information = second - expected[:, :, None] * expected[:, None] + 0.02 * np.eye(2)
        return expected - statistics.T[y.astype(int)], information

    def around(self, means: np.ndarray, narrowing: float) -> np.ndarray:
        """The distributions that have these means, and this `b`."""
        means = means.clip(0.02, self.support[-1] - 0.5)
        parameters = np.stack([np.zeros(len(means)), np.full(len(means), narrowing)], axis=1)
        low, high = np.full(len(means), -60.0), np.full(len(means), 60.0)
        # Newton's method on `a`, with bisection wherever it would leave the bracket.
        for _ in range(40):
            pmf = self.pmf(parameters)
            mean = pmf @ self.support
            miss = mean - means
            slope = pmf @ self.support**2 - mean**2
            if np.abs(miss).max() < 1e-6:
                break
            now = parameters[:, 0]
            low, high = np.where(miss < 0, now, low), np.where(miss > 0, now, high)
            newton = now - miss / (slope * (self.statistics[0, 1] - self.statistics[0, 0]) + 1e-12)
            parameters[:, 0] = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        return pmf

    def best_narrowing(self, means: np.ndarray, y: np.ndarray) -> float:
        """The `b` under which distributions around held-out predictions score best."""

        def loss(narrowing: float) -> float:
            return float(ranked_probability_score(self.around(means, narrowing), y).mean())

        return float(optimize.minimize_scalar(loss, bounds=(-30, 1), options={"xatol": 0.05}).x)


def quantile(pmf: np.ndarray, share: float) -> np.ndarray:
    return (pmf.cumsum(axis=1) < share - 1e-12).sum(axis=1)


def interval(pmf: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the central interval that holds at least `level` percent."""
    return quantile(pmf, 0.5 - level / 200), quantile(pmf, 0.5 + level / 200)


def ranked_probability_score(pmf: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The CRPS of a count. For a forecast of one value it is the absolute error."""
    reached = np.arange(pmf.shape[1]) >= y[:, None]
    return ((pmf.cumsum(axis=1) - reached) ** 2).sum(axis=1) + (y - pmf.shape[1]).clip(0)


def interval_score(lower: np.ndarray, upper: np.ndarray, y: np.ndarray, level: int) -> np.ndarray:
    """Gneiting and Raftery's: the width, and a penalty for the distance by which `y` lies outside."""
    return upper - lower + 200 / (100 - level) * ((lower - y).clip(0) + (y - upper).clip(0))


def cumulative(pmf: np.ndarray, y: np.ndarray) -> np.ndarray:
    """P(Y ≤ y) for each row."""
    return (pmf * (np.arange(pmf.shape[1]) <= np.reshape(y, (-1, 1)))).sum(axis=1)
