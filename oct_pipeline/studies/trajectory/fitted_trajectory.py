"""A fitted trajectory: for a new patient, or updated by the visits so far."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from oct_pipeline.studies.trajectory.imputation import Normal
from oct_pipeline.studies.trajectory.mixed_model import Fit, shrinkage
from oct_pipeline.studies.trajectory.pooling import total_covariance


class FittedTrajectory:
    """The `fits` of the imputations, pooled. They were made on the marked `columns` of the matrices `copies`."""

    def __init__(self, fits: Sequence[Fit], columns: np.ndarray, copies: Sequence[np.ndarray]) -> None:
        kept = np.flatnonzero(np.r_[True, columns])
        self.beta, self.covariance = np.zeros(len(columns) + 1), np.zeros((len(columns) + 1,) * 2)
        self.beta[kept] = np.mean([np.nan_to_num(fit.beta) for fit in fits], axis=0)
        self.covariance[np.ix_(kept, kept)] = np.nan_to_num(total_covariance(fits))
        self.random = np.mean([fit.random for fit in fits], axis=0)
        self.residual = float(np.mean([fit.residual for fit in fits]))
        self.predictors = Normal(np.vstack(copies))

    def design(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows after a column of ones, a missing predictor as the others suggest; and the variance that leaves."""
        filled, doubt = self.predictors.expected(x, self.beta[1:])
        return np.column_stack([np.ones(len(x)), filled]), doubt

    def predict(self, x: np.ndarray, time: np.ndarray, groups: np.ndarray, y: np.ndarray) -> pd.DataFrame:
        """`mean` and `sd` of each row's outcome, given the patient's `earlier_visits` that have a `y`.

        The spread is that of a single measurement: it includes the doubt about the patient and the coefficients.
        """
        design, doubt = self.design(x)
        z, seen = np.column_stack([np.ones(len(x)), time]), np.isfinite(y)
        both = np.column_stack([z, design, np.nan_to_num(y - design @ self.beta)]) * seen[:, None]
        visits = pd.DataFrame((z[:, :, None] * both[:, None]).reshape(len(x), -1)).groupby([groups, time])
        at_each = visits.sum()
        earlier = at_each.groupby(level=0).cumsum().groupby(level=0).shift(fill_value=0)
        sums = earlier.to_numpy()[visits.ngroup()].reshape(len(x), 2, -1)
        gain = (z[:, None] @ shrinkage(self.random / self.residual, sums[:, :, :2]))[:, 0]
        learnt = np.einsum("ri,rij->rj", gain, sums[:, :, 2:])
        lever = design - learnt[:, :-1]
        variance = (
            self.residual * (1 + (gain * z).sum(axis=1)) + ((lever @ self.covariance) * lever).sum(axis=1) + doubt
        )
        mean = design @ self.beta + learnt[:, -1]
        return pd.DataFrame(
            {"mean": mean, "sd": np.sqrt(variance), "earlier_visits": sums[:, 0, 0].round().astype(int)}
        )
