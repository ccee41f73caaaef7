"""Making sure that an estimator's inner folds know the patients when scikit-learn runs the outer ones."""

import inspect
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from oct_pipeline.errors import InputError

_OUTER_LOOPS = {
    "cross_validate",
    "cross_val_predict",
    "fit",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
}


class TunedByPatient(BaseEstimator):
    """An estimator that tunes itself on inner folds of the `groups` given to `fit`, and accepts missing values.

    With scikit-learn's metadata routing it asks for the groups by itself. Without, `cross_val_score(groups=...)` and
    `GridSearchCV.fit(groups=...)` give them to the outer folds only, and the inner folds would split a patient's rows.
    That call is refused.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __sklearn_clone__(self) -> Any:
        # `fit` cannot tell, as it may run in another process. The clone is always made beneath the outer loop.
        if not get_config()["enable_metadata_routing"] and _an_outer_loop_withholds_groups():
            raise InputError(
                f"{type(self).__name__} tunes itself on inner folds, which need the patients too, but scikit-learn "
                "gives groups= to the outer folds only. Call sklearn.set_config(enable_metadata_routing=True) first, "
                'and pass params={"groups": groups} to cross_val_score, or groups=groups to a search\'s fit'
            )
        return super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def patients_of_rows(groups: Any, y: np.ndarray) -> np.ndarray:
    """Each row's patient as a number from 0. Without `groups`, every row is another patient."""
    if groups is None:
        return np.arange(len(y))
    patients = pd.factorize(np.asarray(groups).ravel(), sort=True)[0]
    if len(patients) != len(y) or patients.min() < 0:
        raise InputError("groups must name a patient for every row")
    if patients.max() == 0:
        raise InputError("groups names a single patient, and the inner folds need at least two")
    return patients


def _an_outer_loop_withholds_groups() -> bool:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("sklearn.model_selection") or frame.f_code.co_name not in _OUTER_LOOPS:
            continue
        groups, passed_on = frame.f_locals.get("groups"), dict(frame.f_locals.get("params") or {})
        if frame.f_code.co_name == "fit":
            groups = passed_on.pop("groups", None)
        if groups is not None and not any(name.endswith("groups") for name in passed_on):
            return True
    return False
