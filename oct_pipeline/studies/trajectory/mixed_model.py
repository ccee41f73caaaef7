"""The linear mixed model with an intercept for each patient, and a correlated intercept and slope for each eye."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from oct_pipeline.errors import InputError
from oct_pipeline.studies.trajectory import likelihood, optimiser

# Small tables can have more than one maximum, so a single fit tries several starts.
_STARTS = (optimiser.START, (3.0, 1.0, 2.0, 0.3), (0.3, -0.2, 0.05, 2.0))
_TOLERANCE = 1e-11


def number_eyes(groups: np.ndarray, eyes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's eye, and each eye's patient, both numbered from 0 in the order of the patients.

    `eyes` need only tell a patient's eyes apart. Without it, each patient has one.
    """
    patient = np.unique(groups, return_inverse=True)[1]
    side = np.zeros(len(patient), int) if eyes is None else np.unique(eyes, return_inverse=True)[1]
    _, first_row, eye = np.unique(patient * (side.max() + 1) + side, return_index=True, return_inverse=True)
    return eye, patient[first_row]


@dataclass(frozen=True, eq=False)
class Sums:
    """All that the likelihood needs of a table; see `likelihood`. The columns are the intercept, x's, then y.

    Each column and time are z-scores here, so that no unit matters to the optimiser.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    patient: np.ndarray
    """Each eye's patient, or empty if no patient has two."""
    rows: int
    centres: np.ndarray
    scales: np.ndarray
    time_to_z: np.ndarray
    """Turns (1, time) into (1, its z-score)."""

    @classmethod
    def of(
        cls, x: np.ndarray, y: np.ndarray, time: np.ndarray, groups: np.ndarray, eyes: np.ndarray | None = None
    ) -> Sums:
        columns = np.column_stack([np.ones(len(y)), x, y])
        varies = np.ptp(columns, axis=0) > 0
        centres = np.r_[0, np.where(varies, columns.mean(axis=0), columns[0])[1:]]
        scales = np.where(varies, columns.std(axis=0), 1)
        columns = (columns - centres) / scales
        spread = time.std() or 1.0
        z = (time - time.mean()) / spread
        eye, patient = number_eyes(groups, eyes)
        member = sparse.csr_array((np.ones(len(y)), (eye, np.arange(len(y)))))
        a = np.array([member @ z**power for power in range(3)])
        b = np.ascontiguousarray(np.vstack([member @ columns, member @ (columns * z[:, None])]).T)
        if patient.max() + 1 == len(patient):
            patient = patient[:0]
        time_to_z = np.array([[1, 0], [-time.mean() / spread, 1 / spread]])
        # Unsigned numbers spare numba its check for negative indices.
        return cls(a, b, columns.T @ columns, patient.astype(np.uint32), len(y), centres, scales, time_to_z)

    @property
    def variance_parameters(self) -> int:
        """Three of the eyes' lines, the residual's and, if any patient has two eyes, the patients'."""
        return 5 if len(self.patient) else 4

    def without(self, patient: int, x: np.ndarray, y: np.ndarray) -> Sums:
        """The sums without the patient at this place, whose rows are `x` and `y`."""
        own = (np.column_stack([np.ones(len(y)), x, y]) - self.centres) / self.scales
        eyes = np.flatnonzero(self.patient == patient) if len(self.patient) else np.array([patient])
        a, b = self.a.copy(), self.b.copy()
        a[:, eyes] = 0
        b[:, np.r_[eyes, eyes + a.shape[1]]] = 0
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
    """The covariance of an eye's intercept (at time 0) and slope."""
    patient_variance: float
    """Of the intercept that a patient's eyes share. It is 0 if no patient has two, when `random` includes it."""
    residual: float
    """A variance."""
    loglik: float
    df: int
    flags: int
    theta: np.ndarray

    def fixed(self, x: np.ndarray) -> np.ndarray:
        return self.beta[0] + x @ np.nan_to_num(self.beta[1:])

    def effects(
        self, x: np.ndarray, y: np.ndarray, time: np.ndarray, groups: np.ndarray, eyes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Best linear unbiased predictions, for each row: its patient's intercept, and its eye's whole line (row, 2).

        The line is an intercept, which includes the patient's, and a slope.
        """
        eye, patient = number_eyes(groups, eyes)
        z = np.column_stack([np.ones(len(y)), time])
        products, residuals = np.zeros((len(patient), 2, 2)), np.zeros((len(patient), 2))
        np.add.at(products, eye, z[:, :, None] * z[:, None])
        np.add.at(residuals, eye, z * (y - self.fixed(x))[:, None])
        gain = shrinkage(self.random / self.residual, products)
        # The first row of I - A M weights an eye's sums as evidence about its patient.
        weights = np.eye(2)[0] - np.einsum("ei,eij->ej", products[:, 0], gain)
        information = np.bincount(patient, (weights * products[:, 0]).sum(axis=1))
        ratio = self.patient_variance / self.residual
        shared = (ratio * np.bincount(patient, (weights * residuals).sum(axis=1)) / (1 + ratio * information))[patient]
        lines = np.einsum("eij,ej->ei", gain, residuals - shared[:, None] * products[:, 0])
        lines[:, 0] += shared
        return shared[eye], lines[eye]

    def r2(self, x: np.ndarray, time: np.ndarray) -> tuple[float, float]:
        """Marginal and conditional, after Nakagawa and Schielzeth, with Johnson's mean variance for the slopes."""
        fixed = self.fixed(x).var(ddof=1)
        of_eyes = np.mean(self.random[0, 0] + 2 * self.random[0, 1] * time + self.random[1, 1] * time**2)
        total = fixed + self.patient_variance + of_eyes + self.residual
        return fixed / total, 1 - self.residual / total


def shrinkage(ratio: np.ndarray, products: np.ndarray) -> np.ndarray:
    """M = (I + D A)⁻¹ D for each A in `products`: what turns Z'r into an eye's effects, and their variance over σ²."""
    return np.linalg.solve(np.eye(2) + ratio @ products, np.broadcast_to(ratio, products.shape))


def fit(sums: Sums, *, reml: bool, start: np.ndarray | None = None) -> Fit:
    width = len(sums.c)
    work = likelihood.scratch(sums.b)
    attempts = []
    for values in _STARTS if start is None else [start]:
        theta = np.array(values[: sums.variance_parameters - 1])
        factor = np.zeros((width, width))
        arguments = (sums.a, sums.b, sums.c, sums.patient, sums.rows, np.arange(width), reml, _TOLERANCE, work, factor)
        attempts.append((*optimiser.minimise(theta, *arguments), theta, factor))
    deviance, rank, flags, theta, factor = min(attempts, key=lambda attempt: attempt[0])

    # The rest turns z-scores back into the table's units.
    kept = np.flatnonzero(np.diag(factor)[:-1])
    unit = sums.scales[-1]
    free = sums.rows - rank if reml else sums.rows
    residual = (factor[-1, -1] * unit) ** 2 / free
    to_units = np.diag(1 / sums.scales[kept])
    to_units[0, 1:] = -(sums.centres / sums.scales)[kept[1:]]
    root = to_units @ linalg.solve_triangular(factor[np.ix_(kept, kept)], np.eye(rank), lower=True).T
    beta = np.full(width - 1, np.nan)
    beta[kept] = unit * root @ factor[-1, kept]
    beta[0] += sums.centres[-1]
    covariance = np.full((width - 1, width - 1), np.nan)
    covariance[np.ix_(kept, kept)] = residual * root @ root.T
    spread = sums.time_to_z.T @ np.array([[theta[0], 0], [theta[1], theta[2]]])
    loglik = -deviance / 2 - free * np.log(unit)
    if reml:
        loglik -= np.log(sums.scales[kept]).sum()
    return Fit(
        beta=beta,
        covariance=covariance,
        random=residual * spread @ spread.T,
        patient_variance=residual * theta[3] ** 2 if len(sums.patient) else 0.0,
        residual=residual,
        loglik=loglik,
        df=rank + sums.variance_parameters,
        flags=flags,
        theta=theta,
    )


def check_design(x: np.ndarray, y: np.ndarray, time: np.ndarray, groups: np.ndarray, eyes: np.ndarray | None) -> None:
    """Refuse a table on which the variances have no finite estimate."""
    visits = pd.Series(time).groupby(number_eyes(groups, eyes)[0]).nunique()
    if (visits >= 3).sum() < 3:
        raise InputError("a slope for each eye needs at least three eyes with three visits at different times")
    if np.ptp(y) == 0 or fit(Sums.of(x, y, time, groups, eyes), reml=False).residual < 1e-7 * y.var():
        raise InputError(
            "the predictors and a straight line for each eye give the outcome exactly; "
            "leave out any predictor that is made from it"
        )


class MixedModel(RegressorMixin, BaseEstimator):
    """`y ~ x + (1 | groups) + (time | groups:eyes)`, as lme4's `lmer` fits it.

    Without `eyes`, or if no patient has two, the model is `y ~ x + (time | groups)`. `x` has no gaps, and holds time
    too if that is to be a fixed effect. Results are in the units of `y`, `x` and `time`.

    After `fit`: `intercept_`, `coef_`, `se_` (the intercept's first), `covariance_`, `random_covariance_` (of an eye's
    intercept and slope), `patient_variance_`, `residual_variance_`, `loglik_`, `r2_marginal_`, `r2_conditional_`,
    `singular_`, and `effects_`, which has each line's intercept and slope by patient, or by (patient, eye).

    Args:
        reml: Fit by restricted maximum likelihood. Use False to compare models with different predictors.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> eye = np.arange(400) // 4
    >>> years = np.tile([0.0, 1, 2, 3], 100)
    >>> letters = 70 - 2 * years + rng.normal(0, 8, 100)[eye] + rng.normal(0, 3, 400)
    >>> model = MixedModel().fit(years[:, None], letters, time=years, groups=eye // 2, eyes=eye % 2)
    >>> model.coef_.round()
    array([-2.])
    """

    __metadata_request__fit: ClassVar = {"time": True, "groups": True, "eyes": True}

    def __init__(self, reml: bool = True) -> None:
        self.reml = reml

    def fit(self, x: Any, y: Any, *, time: Any, groups: Any, eyes: Any = None) -> Self:
        """`time`, `groups` (the patient) and `eyes` (such as "OD" and "OS") have a value for each row."""
        x, y = validate_data(self, x, y, dtype=float, y_numeric=True, ensure_min_features=0)
        time, groups = np.asarray(time, float), np.asarray(groups)
        eyes = None if eyes is None else np.asarray(eyes)
        given = [values for values in (time, groups, eyes) if values is not None]
        if any(values.shape != y.shape or pd.isna(values).any() for values in given) or np.isinf(time).any():
            raise InputError("time, groups and any eyes must each have a value for every row")
        check_design(x, y, time, groups, eyes)
        self.fit_ = found = fit(Sums.of(x, y, time, groups, eyes), reml=self.reml)
        self.intercept_ = found.beta[0]
        self.coef_ = found.beta[1:]
        self.se_ = np.sqrt(np.diag(found.covariance))
        self.covariance_ = found.covariance
        self.random_covariance_ = found.random
        self.patient_variance_ = found.patient_variance
        self.residual_variance_ = found.residual
        self.loglik_ = found.loglik
        self.singular_ = bool(found.flags & optimiser.SINGULAR)
        self.r2_marginal_, self.r2_conditional_ = found.r2(x, time)
        shared, lines = found.effects(x, y, time, groups, eyes)
        self.patient_effects_ = dict(zip(groups.tolist(), shared, strict=True))
        self.effects_ = dict(zip(_line_keys(groups, eyes), lines, strict=True))
        self._has_eyes = eyes is not None
        return self

    def predict(self, x: Any, *, time: Any = None, groups: Any = None, eyes: Any = None) -> np.ndarray:
        """For an average eye. With `time`, `groups` and any `eyes`, known eyes get their own lines.

        The unseen eye of a known patient gets the patient's intercept.
        """
        check_is_fitted(self)
        mean = self.fit_.fixed(validate_data(self, x, dtype=float, reset=False, ensure_min_features=0))
        if groups is None:
            return mean
        if time is None or (eyes is not None) != self._has_eyes:
            raise InputError("with groups, predict needs time too, and eyes if and only if fit was given them")
        lines = np.array(
            [
                self.effects_.get(key, (self.patient_effects_.get(patient, 0), 0))
                for patient, key in zip(np.asarray(groups).tolist(), _line_keys(groups, eyes), strict=True)
            ]
        )
        return mean + lines[:, 0] + lines[:, 1] * np.asarray(time, float)


def _line_keys(groups: Any, eyes: Any) -> list[Any]:
    patients = np.asarray(groups).tolist()
    return patients if eyes is None else list(zip(patients, np.asarray(eyes).tolist(), strict=True))
