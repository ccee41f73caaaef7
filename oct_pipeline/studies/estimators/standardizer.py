"""Filling gaps and scaling, learnt from training rows."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin


class Standardizer(TransformerMixin, BaseEstimator):
    """Medians for missing values, then z-scores within ± `limit`. A column that is empty or constant becomes 0.

    It does the work of scikit-learn's `SimpleImputer` and `StandardScaler` without their checks of the input, since
    every inner fold fits one. `benchmarks/libraries.py standardizer` compares the two.
    """

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit

    def fit(self, x: np.ndarray, y: Any = None) -> Self:
        # NaN sorts last, so a column's known values come first.
        ordered = np.sort(x, axis=0)
        known = np.isfinite(x).sum(axis=0)
        middle = np.take_along_axis(ordered, np.array([(known - 1).clip(0) // 2, known // 2]), axis=0)
        self.median_ = np.nan_to_num(middle.mean(axis=0))
        filled = self.fill(x)
        self.mean_ = filled.mean(axis=0)
        self.slope_ = np.divide(1, filled.std(axis=0), np.zeros(x.shape[1]), where=np.ptp(filled, axis=0) > 0)
        return self

    def fill(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), self.median_, x)

    def transform(self, x: np.ndarray) -> np.ndarray:
        scores = (self.fill(x) - self.mean_) * self.slope_
        return scores.clip(-self.limit, self.limit) if self.limit else scores
