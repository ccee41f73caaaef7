"""The classification procedure as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data

from oct_pipeline.presets import validated
from oct_pipeline.studies.classify.model_selection import SELECTED, develop
from oct_pipeline.studies.config import ClassifyConfig


class TunedClassifier(ClassifierMixin, BaseEstimator):
    """Compares, tunes, calibrates and thresholds as a study does, on the rows given to `fit`.

    `settings` are keys of a classification study, such as `{"models": ["lasso", "xgboost"], "score": "f1"}`.
    """

    def __init__(self, settings: dict[str, Any] | None = None) -> None:
        self.settings = settings

    def fit(self, x: Any, y: Any, groups: Any = None) -> Self:
        x, y = validate_data(self, x, y, dtype=float, ensure_all_finite="allow-nan")
        unused = {"kind": "classify", "target": "y", "patient": "groups", "predictors": ["*"]}
        config = validated(ClassifyConfig, unused | (self.settings or {}), source="settings")
        self.classes_, codes = np.unique(y, return_inverse=True)
        groups = np.arange(len(y)) if groups is None else np.asarray(groups)
        self.model_ = develop(x, codes, groups, np.arange(x.shape[1]), config).models[SELECTED]
        return self

    def predict_proba(self, x: Any) -> np.ndarray:
        return self.model_.predict_proba(
            validate_data(self, x, dtype=float, ensure_all_finite="allow-nan", reset=False)
        )

    def predict(self, x: Any) -> np.ndarray:
        return self.classes_[
            self.model_.predict(validate_data(self, x, dtype=float, ensure_all_finite="allow-nan", reset=False))
        ]
