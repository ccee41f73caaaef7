"""A fitted classifier, from a matrix with gaps to probabilities, calls and explanations."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oct_pipeline.studies.classify.calibration import Calibration
from oct_pipeline.studies.classify.custom_learners import scores
from oct_pipeline.studies.classify.metrics import log_odds
from oct_pipeline.studies.classify.shapley import shapley_values


@dataclass(eq=False)
class Preparation:
    """Turns a matrix into z-scores without gaps. `owner` gives each column's predictor."""

    imputer: Any
    scaler: Any
    kept: np.ndarray
    owner: np.ndarray
    background: np.ndarray

    def transform(self, x: np.ndarray) -> np.ndarray:
        x = np.where(self.kept, x, np.nan)
        return self.scaler.transform(self.imputer.transform(x) if self.imputer else x)


@dataclass(eq=False)
class Classifier:
    """One `estimator` on some `columns`, or else the mean of `members`, whose calls can be put to a `vote`."""

    setting: str
    preparation: Preparation
    columns: np.ndarray
    calibration: Calibration
    estimator: Any = None
    members: list[Classifier] = field(default_factory=list)
    vote: bool = False
    classes: list[str] = field(default_factory=list)

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return self.proba_of_scaled(self.preparation.transform(x))

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The number of each row's class."""
        return self.calls_of_scaled(self.preparation.transform(x))

    def proba_of_scaled(self, z: np.ndarray) -> np.ndarray:
        """`predict_proba` of rows that `preparation` has already transformed."""
        if self.members:
            raw = np.mean([np.log(member.proba_of_scaled(z) + 1e-300) for member in self.members], axis=0)
        else:
            raw = scores(self.estimator, z[:, self.columns])
        return np.exp(self.calibration.log_proba(raw))

    def calls_of_scaled(self, z: np.ndarray) -> np.ndarray:
        probabilities = self.proba_of_scaled(z)
        own = self.calibration.calls(probabilities)
        if not self.vote:
            return own
        one_vote = np.eye(probabilities.shape[1])
        # The mean probability breaks a tie.
        return (sum(one_vote[member.calls_of_scaled(z)] for member in self.members) + one_vote[own] / 2).argmax(axis=1)

    def shap_values(self, x: np.ndarray) -> np.ndarray:
        """Each predictor's share in the log odds of each class, (row, predictor, class)."""
        z = self.preparation.transform(x)
        background, owner = self.preparation.background, self.preparation.owner
        return shapley_values(lambda mixed: log_odds(self.proba_of_scaled(mixed)), z, background, owner, self.columns)
