"""Filling gaps and scaling, learnt from training rows."""

from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler


class Standardizer(TransformerMixin, BaseEstimator):
    """Medians for missing values, then z-scores within ± `limit`. A column that is empty or constant becomes 0.

    scikit-learn's `SimpleImputer` and `StandardScaler` learn them. Only the three arrays are kept, as saved studies
    have always held them.
    """

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit

    def fit(self, x: np.ndarray, y: Any = None) -> Self:
        with config_context(skip_parameter_validation=True, transform_output="default"):
            self.median_ = SimpleImputer(strategy="median", keep_empty_features=True).fit(x).statistics_
            filled = self.fill(x)
            scaler = StandardScaler().fit(filled)
        self.mean_ = scaler.mean_
        self.slope_ = np.where(np.ptp(filled, axis=0) > 0, 1 / scaler.scale_, 0)
        return self

    def fill(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), self.median_, x)

    def transform(self, x: np.ndarray) -> np.ndarray:
        scores = (self.fill(x) - self.mean_) * self.slope_
        return scores.clip(-self.limit, self.limit) if self.limit else scores
