"""Agreement of predictions with counts, allowing for visits within eyes within patients."""

from typing import NamedTuple

import numpy as np
from scipy import optimize


class NestedFit(NamedTuple):
    coefficients: np.ndarray
    variance: float
    """Of patients, eyes and visits together."""


def nested_fit(x: np.ndarray, y: np.ndarray, patients: np.ndarray, eyes: np.ndarray) -> NestedFit:
    """The maximum-likelihood fit of `y ~ x + (1 | patient) + (1 | eye)`. An eye's number is unique across patients."""
    first, eye = np.unique(eyes, return_index=True, return_inverse=True)[1:]
    patient = np.unique(patients[first], return_inverse=True)[1]
    both = np.column_stack([x, y])
    visits = np.bincount(eye)
    sums = np.transpose([np.bincount(eye, column) for column in both.T])
    products = both.T @ both
    # A level that never repeats cannot be told from the one within it.
    present = np.array([visits.max() > 1, np.bincount(patient).max() > 1])

    def solve(ratios: np.ndarray) -> tuple[float, NestedFit]:
        of_eye, of_patient = present * ratios**2
        shrunk = 1 / (1 + of_eye * visits)
        weight = np.bincount(patient, visits * shrunk)
        pooled = np.transpose([np.bincount(patient, column * shrunk) for column in sums.T])
        cross = (
            products - of_eye * (sums.T * shrunk) @ sums - of_patient * (pooled.T / (1 + of_patient * weight)) @ pooled
        )
        coefficients = np.linalg.lstsq(cross[:-1, :-1], cross[:-1, -1], rcond=1e-12)[0]
        residual = max((cross[-1, -1] - cross[-1, :-1] @ coefficients) / len(y), 1e-12)
        deviance = len(y) * np.log(residual) - np.log(shrunk).sum() + np.log1p(of_patient * weight).sum()
        return deviance, NestedFit(coefficients, residual * (1 + of_eye + of_patient))

    if not present.any():
        return solve(np.zeros(2))[1]
    best = optimize.minimize(lambda ratios: solve(ratios)[0], [0.7, 0.7], method="Nelder-Mead", bounds=[(-30, 30)] * 2)
    return solve(best.x)[1]


def marginal_r2(observed: np.ndarray, predicted: np.ndarray, patients: np.ndarray, eyes: np.ndarray) -> float:
    """Nakagawa's, for the counts on the predictions. Predictions that run the wrong way explain nothing."""
    fit = nested_fit(np.column_stack([np.ones(len(observed)), predicted]), observed, patients, eyes)
    explained = np.var(max(fit.coefficients[1], 0) * predicted, ddof=1)
    return float(explained / (explained + fit.variance))


def limits_of_agreement(differences: np.ndarray, patients: np.ndarray, eyes: np.ndarray) -> np.ndarray:
    """The lower limit, the mean difference and the upper limit."""
    fit = nested_fit(np.ones((len(differences), 1)), differences, patients, eyes)
    return fit.coefficients[0] + np.array([-1.96, 0, 1.96]) * np.sqrt(fit.variance)
