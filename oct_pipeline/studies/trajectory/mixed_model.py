"""The linear mixed model with a correlated random intercept and slope."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import validate_data

from oct_pipeline.errors import InputError
from oct_pipeline.studies.trajectory import likelihood

# Small tables can have more than one maximum, so a single fit tries several starts.
_STARTS = (likelihood.START, (3.0, 1.0, 2.0), (0.3, -0.2, 0.05))
_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class Sums:
    """All that the likelihood needs of a table; see `likelihood`. The columns are the intercept, x's, then y.

    Each column and time are z-scores here, so that no unit matters to the optimiser.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    rows: int
    centres: np.ndarray
    scales: np.ndarray
    time_to_z: np.ndarray
    """Turns (1, time) into (1, its z-score)."""

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, time: np.ndarray, groups: np.ndarray) -> Sums:
        columns = np.column_stack([np.ones(len(y)), x, y])
        varies = np.ptp(columns, axis=0) > 0
        centres = np.r_[0, np.where(varies, columns.mean(axis=0), columns[0])[1:]]
        scales, spread = np.where(varies, columns.std(axis=0), 1), time.std() or 1.0
        columns, z = (columns - centres) / scales, (time - time.mean()) / spread
        patient = np.unique(groups, return_inverse=True)[1]
        member = sparse.csr_array((np.ones(len(y)), (patient, np.arange(len(y)))))
        a = np.array([member @ z**power for power in range(3)])
        b = np.ascontiguousarray(np.vstack([member @ columns, member @ (columns * z[:, None])]).T)
        time_to_z = np.array([[1, 0], [-time.mean() / spread, 1 / spread]])
        return cls(a, b, columns.T @ columns, len(y), centres, scales, time_to_z)

    def without(self, patient: int, x: np.ndarray, y: np.ndarray) -> Sums:
        """The sums without the patient at this place, whose rows are `x` and `y`."""
        own = (np.column_stack([np.ones(len(y)), x, y]) - self.centres) / self.scales
        a, b = self.a.copy(), self.b.copy()
        a[:, patient] = b[:, [patient, patient + a.shape[1]]] = 0
        return dataclasses.replace(self, a=a, b=b, c=self.c - own.T @ own, rows=self.rows - len(y))

    def log_likelihood(self, deviance: Any) -> Any:
        """In y's own unit, from an ML deviance."""
        return -deviance / 2 - self.rows * np.log(self.scales[-1])


@dataclass(frozen=True, eq=False)
class Fit:
    """In the table's own units. `beta` has the intercept first, and NaN for a column that others make up."""

    beta: np.ndarray
    covariance: np.ndarray
    random: np.ndarray
    """The covariance of a patient's intercept (at time 0) and slope."""
    residual: float
    """A variance."""
    loglik: float
    df: int
    flags: int
    theta: np.ndarray

    def fixed(self, x: np.ndarray) -> np.ndarray:
        return self.beta[0] + x @ np.nan_to_num(self.beta[1:])

    def effects(self, x: np.ndarray, y: np.ndarray, time: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The best linear unbiased prediction of each patient's intercept and slope, in the order of `np.unique`."""
        patient, z = np.unique(groups, return_inverse=True)[1], np.stack([np.ones(len(y)), time], axis=1)
        products, residuals = np.zeros((patient.max() + 1, 2, 2)), np.zeros((patient.max() + 1, 2))
        np.add.at(products, patient, z[:, :, None] * z[:, None])
        np.add.at(residuals, patient, z * (y - self.fixed(x))[:, None])
        return (shrinkage(self.random / self.residual, products) @ residuals[..., None])[..., 0]

    def r2(self, x: np.ndarray, time: np.ndarray) -> tuple[float, float]:
        """Marginal and conditional, after Nakagawa and Schielzeth, with Johnson's mean variance for the slopes."""
        fixed = self.fixed(x).var(ddof=1)
        random = np.mean(self.random[0, 0] + 2 * self.random[0, 1] * time + self.random[1, 1] * time**2)
        return fixed / (fixed + random + self.residual), (fixed + random) / (fixed + random + self.residual)


def shrinkage(ratio: np.ndarray, products: np.ndarray) -> np.ndarray:
    """(I + D A)⁻¹ D for each A in `products`: what turns Z'r into a patient's effects, and their variance over σ²."""
    return np.linalg.solve(np.eye(2) + ratio @ products, np.broadcast_to(ratio, products.shape))


def fit(sums: Sums, *, reml: bool, start: np.ndarray | None = None) -> Fit:
    width = len(sums.c)
    work, attempts = np.empty((9, sums.b.shape[1])), []
    for theta in map(np.array, _STARTS if start is None else [start]):
        factor = np.zeros((width, width))
        arguments = (sums.a, sums.b, sums.c, sums.rows, np.arange(width), reml, _TOLERANCE, work, factor)
        attempts.append((*likelihood.minimise(theta, *arguments), theta, factor))
    deviance, rank, flags, theta, factor = min(attempts, key=lambda attempt: attempt[0])

    kept, unit, free = np.flatnonzero(np.diag(factor)[:-1]), sums.scales[-1], sums.rows - reml * rank
    residual = (factor[-1, -1] * unit) ** 2 / free
    to_units = np.diag(1 / sums.scales[kept])
    to_units[0, 1:] = -(sums.centres / sums.scales)[kept[1:]]
    root = to_units @ linalg.solve_triangular(factor[np.ix_(kept, kept)], np.eye(rank), lower=True).T
    beta, covariance = np.full(width - 1, np.nan), np.full((width - 1, width - 1), np.nan)
    beta[kept], covariance[np.ix_(kept, kept)] = unit * root @ factor[-1, kept], residual * root @ root.T
    beta[0] += sums.centres[-1]
    spread = sums.time_to_z.T @ np.array([[theta[0], 0], [theta[1], theta[2]]])
    loglik = -deviance / 2 - free * np.log(unit) - reml * np.log(sums.scales[kept]).sum()
    return Fit(beta, covariance, residual * spread @ spread.T, residual, loglik, rank + 4, flags, theta)


def check_design(x: np.ndarray, y: np.ndarray, time: np.ndarray, groups: np.ndarray) -> None:
    """Refuse a table on which the variances have no finite estimate."""
    patient = np.unique(groups, return_inverse=True)[1]
    visits = np.bincount(np.unique(np.stack([patient, time]), axis=1)[0].astype(int))
    if (visits >= 3).sum() < 3:
        raise InputError("a slope for each patient needs at least three patients with three visits at different times")
    sums = Sums.of(x, y, time, groups)
    if np.ptp(y) == 0 or fit(sums, reml=False).residual < 1e-7 * y.var():
        raise InputError(
            "the predictors and a straight line for each patient give the outcome exactly; "
            "leave out any predictor that is made from it"
        )


class MixedModel(RegressorMixin, BaseEstimator):
    """`y ~ x + (time | groups)`, as lme4's `lmer` fits it. `x` has no gaps, and holds time too if that is to be fixed.

    After `fit`: `intercept_`, `coef_`, `se_` (the intercept's first), `covariance_`, `random_covariance_`,
    `residual_variance_`, `loglik_`, `r2_marginal_`, `r2_conditional_`, `effects_` by patient, and `singular_`.
    """

    def __init__(self, reml: bool = True) -> None:
        self.reml = reml

    def fit(self, x: Any, y: Any, *, time: Any, groups: Any) -> Self:
        x, y = validate_data(self, x, y, dtype=float, y_numeric=True, ensure_min_features=0)
        time, (patients, groups) = np.asarray(time, float), np.unique(np.asarray(groups), return_inverse=True)
        if time.shape != y.shape or groups.shape != y.shape or not np.isfinite(time).all():
            raise InputError("time and groups must each have a value for every row")
        check_design(x, y, time, groups)
        self.fit_ = found = fit(Sums.of(x, y, time, groups), reml=self.reml)
        self.intercept_, self.coef_, self.se_ = found.beta[0], found.beta[1:], np.sqrt(np.diag(found.covariance))
        self.covariance_, self.random_covariance_, self.residual_variance_ = (
            found.covariance,
            found.random,
            found.residual,
        )
        self.loglik_, self.singular_ = found.loglik, bool(found.flags & likelihood.SINGULAR)
        self.r2_marginal_, self.r2_conditional_ = found.r2(x, time)
        self.effects_ = dict(zip(patients.tolist(), found.effects(x, y, time, groups), strict=True))
        return self

    def predict(self, x: Any, *, time: Any = None, groups: Any = None) -> np.ndarray:
        """For an average patient; with `time` and `groups`, known patients get their own lines."""
        mean = self.fit_.fixed(validate_data(self, x, dtype=float, reset=False, ensure_min_features=0))
        if groups is None:
            return mean
        effects = np.array([self.effects_.get(patient, (0, 0)) for patient in groups])
        return mean + effects[:, 0] + effects[:, 1] * np.asarray(time, float)
