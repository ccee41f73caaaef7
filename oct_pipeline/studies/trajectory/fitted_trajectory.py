"""The saved model of a trajectory study. It predicts a new eye, or updates that by the patient's visits so far."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from oct_pipeline.studies.trajectory.imputation import Normal
from oct_pipeline.studies.trajectory.mixed_model import Fit, shrinkage
from oct_pipeline.studies.trajectory.pooling import total_covariance


class FittedTrajectory:
    """The `fits` of the imputations, pooled. They were made on the marked `columns` of the matrices `copies`."""

    # A model saved in format 1 has neither attribute. It was fitted with one line for both eyes, and predicts so.
    line_for_each_eye = False
    patient_variance = 0.0

    def __init__(self, fits: Sequence[Fit], columns: np.ndarray, copies: Sequence[np.ndarray]) -> None:
        kept = np.flatnonzero(np.r_[True, columns])
        self.beta = np.zeros(len(columns) + 1)
        self.beta[kept] = np.mean([np.nan_to_num(fit.beta) for fit in fits], axis=0)
        self.covariance = np.zeros((len(self.beta), len(self.beta)))
        self.covariance[np.ix_(kept, kept)] = np.nan_to_num(total_covariance(fits))
        self.random = np.mean([fit.random for fit in fits], axis=0)
        self.patient_variance = float(np.mean([fit.patient_variance for fit in fits]))
        self.residual = float(np.mean([fit.residual for fit in fits]))
        self.predictors = Normal(np.vstack(copies))
        self.line_for_each_eye = True

    def design(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The design matrix, with each missing predictor at its expected value; and the variance that the gaps add."""
        filled, gap_variance = self.predictors.expected(x, self.beta[1:])
        return np.column_stack([np.ones(len(x)), filled]), gap_variance

    def predict(
        self, x: np.ndarray, time: np.ndarray, groups: np.ndarray, eyes: np.ndarray, y: np.ndarray
    ) -> pd.DataFrame:
        """`mean` and `sd` of each row's outcome, given the patient's rows at earlier times that have a `y`.

        `eyes` numbers the eyes across all patients, and `earlier_visits` counts those rows of the row's own eye. The
        spread is that of a single measurement: it includes the uncertainty of the eye's line and of the coefficients.
        `likelihood` has the notation.
        """
        lines = eyes if self.line_for_each_eye else groups
        design, gap_variance = self.design(x)
        z = np.column_stack([np.ones(len(x)), time])
        ratio = self.random / self.residual
        # Z'[Z, design, residual] of each row that has an outcome.
        columns = np.column_stack([z, design, np.nan_to_num(y - design @ self.beta)]) * np.isfinite(y)[:, None]
        products = z[:, :, None] * columns[:, None]
        before, through = _running_sums(products, lines, time)

        gain = np.einsum("ri,rij->rj", z, shrinkage(ratio, before[:, :, :2]))
        from_eye = np.einsum("ri,rij->rj", gain, before)
        learnt = from_eye[:, 2:]
        unexplained = (gain * z).sum(axis=1)
        if self.patient_variance:
            # What each visit adds to its eye's evidence about the patient, shared among the rows of that visit.
            rows_at_visit = pd.Series(time).groupby([lines, time]).transform("size").to_numpy()
            added = (_about_patient(ratio, through) - _about_patient(ratio, before)) / rows_at_visit[:, None]
            evidence = _running_sums(added, groups, time)[0]
            tau = self.patient_variance / self.residual
            k = tau / (1 + tau * evidence[:, 0])
            # The share of the patient's intercept that the eye's own line has not already taken up.
            left_over = 1 - from_eye[:, 0]
            learnt = learnt + (left_over * k)[:, None] * evidence[:, 2:]
            unexplained += left_over**2 * k

        lever = design - learnt[:, :-1]
        variance = self.residual * (1 + unexplained) + ((lever @ self.covariance) * lever).sum(axis=1) + gap_variance
        return pd.DataFrame(
            {
                "mean": design @ self.beta + learnt[:, -1],
                "sd": np.sqrt(variance),
                "earlier_visits": before[:, 0, 0].round().astype(int),
            }
        )


def _running_sums(values: np.ndarray, units: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the sum over its unit's rows at earlier times; and that with the rows at its own time added."""
    visits = pd.DataFrame(values.reshape(len(values), -1)).groupby([units, time])
    through = visits.sum().groupby(level=0).cumsum()
    before = through.groupby(level=0).shift(fill_value=0)
    place = visits.ngroup()
    return before.to_numpy()[place].reshape(values.shape), through.to_numpy()[place].reshape(values.shape)


def _about_patient(ratio: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The first row of (I - A M) `sums`, whose first two columns are A."""
    return sums[:, 0] - np.einsum(
        "ri,rij,rjk->rk", sums[:, 0, :2], shrinkage(ratio, sums[:, :, :2]), sums, optimize=True
    )
