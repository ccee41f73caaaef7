"""The classification procedure as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from oct_pipeline.errors import InputError
from oct_pipeline.presets import validated
from oct_pipeline.studies.classify.model_selection import develop
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.estimators.patient_groups import TunedByPatient, patients_of_rows
from oct_pipeline.studies.findings import SELECTED


class TunedClassifier(ClassifierMixin, TunedByPatient):
    """Compares, tunes, calibrates and thresholds as a study does, on the rows given to `fit`.

    `predict` applies the tuned threshold, so it does not always give the likeliest class.

    Args:
        settings: Keys of a classification study, such as `{"models": ["lasso", "xgboost"], "score": "f1"}`.

    >>> import numpy as np
    >>> choroid_um = np.arange(100.0, 300.0, 5)[:, None]
    >>> long_eye = np.where(choroid_um[:, 0] < 180, "long", "usual")
    >>> model = TunedClassifier({"models": ["logistic"]}).fit(choroid_um, long_eye, groups=np.arange(40) // 2)
    >>> model.predict([[120.0], [260.0]]).tolist()
    ['long', 'usual']
    """

    def __init__(self, settings: dict[str, Any] | None = None) -> None:
        self.settings = settings

    def fit(self, x: Any, y: Any, groups: Any = None) -> Self:
        """`groups` has each row's patient; without it, every row is another patient."""
        x, y = validate_data(self, x, y, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=2)
        check_classification_targets(y)
        unused = {"kind": "classify", "target": "y", "patient": "groups", "predictors": ["*"]}
        config = validated(ClassifyConfig, unused | (self.settings or {}), source="settings")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise InputError("y has only one class")
        self.model_ = develop(x, codes, patients_of_rows(groups, y), np.arange(x.shape[1]), config).models[SELECTED]
        return self

    def predict_proba(self, x: Any) -> np.ndarray:
        x = self._checked(x)
        return self.model_.predict_proba(x)

    def predict(self, x: Any) -> np.ndarray:
        x = self._checked(x)
        return self.classes_[self.model_.predict(x)]

    def _checked(self, x: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, x, dtype=float, ensure_all_finite="allow-nan", reset=False)
