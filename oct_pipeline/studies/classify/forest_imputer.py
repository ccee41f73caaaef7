"""miceforest as a transformer that can be fitted inside a fold, and saved."""

import warnings
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from oct_pipeline.studies.estimators.standardizer import Standardizer

_ROUNDS, _HELPERS, _MOST_ROWS, _TREES = 2, 10, 1000, 20


class ForestImputer(TransformerMixin, BaseEstimator):
    """Chained equations with miceforest's forests, each on the ten columns most correlated with its own.

    Only the last round's forests are kept, as text, so the saved model holds no training rows. A gap gets the forest's
    mean: that suits prediction, and miceforest's mean matching fails with LightGBM 4.7.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, x: np.ndarray, y: object = None) -> Self:
        import miceforest

        self.medians_ = Standardizer().fit(x)
        z = self.medians_.transform(x)
        usable = np.flatnonzero((self.medians_.slope_ > 0) & (np.isfinite(x).sum(axis=0) >= 10))
        likeness = np.abs(z.T @ z[:, usable])
        helpers = {
            f"c{column}": [f"c{other}" for other in usable[np.argsort(-likeness[column])] if other != column][:_HELPERS]
            for column in usable
            if np.isnan(x[:, column]).any() and len(usable) > 1
        }
        self.forests_: dict[str, str] = {}
        if helpers:
            frame = pd.DataFrame(x[:, usable], columns=[f"c{column}" for column in usable])
            rows = {name: min(_MOST_ROWS, int(frame[name].count())) for name in helpers}
            with warnings.catch_warnings(action="ignore"):
                kernel = miceforest.ImputationKernel(
                    frame, variable_schema=helpers, mean_match_candidates=0, data_subset=rows, random_state=self.seed
                )
                kernel.mice(
                    _ROUNDS, num_iterations=_TREES, num_leaves=16, min_data_in_leaf=5, max_bin=63, num_threads=1
                )
            self.forests_ = {name: kernel.get_model(name, 0).model_to_string() for name in kernel.imputation_order}
        return self

    def transform(self, x: np.ndarray) -> np.ndarray:
        from lightgbm import Booster

        filled = self.medians_.fill(x)
        gaps = np.isnan(x)
        forests = {
            int(name[1:]): Booster(model_str=text)
            for name, text in self.forests_.items()
            if gaps[:, int(name[1:])].any()
        }
        for column, forest in list(forests.items()) * _ROUNDS:
            given = filled[np.ix_(gaps[:, column], [int(name[1:]) for name in forest.feature_name()])]
            filled[gaps[:, column], column] = forest.predict(given, num_threads=1)
        return filled
