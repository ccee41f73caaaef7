"""Multiple imputation by bootstrapped EM under a multivariate normal, the method of R's Amelia."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.studies.trajectory.mixed_model import number_eyes

_TOLERANCE, _MOST_STEPS, _MOST_DRAWS = 1e-4, 500, 100
# Rows' worth of prior that the columns are unrelated. It keeps a resample that lacks a rare category invertible.
_PRIOR_ROWS = 0.5
_ROWS_AT_ONCE, _SWEEPS = 20_000, 3


class Normal:
    """A multivariate normal, fitted by EM to weighted rows with gaps."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        frame = pd.DataFrame(values)
        self.centre = frame.mean().fillna(0).to_numpy()
        self.scale = frame.std().where(lambda sd: sd > 1e-12, 1).to_numpy()
        weights = np.ones(len(values)) if weights is None else weights
        z, weights = ((values - self.centre) / self.scale)[weights > 0], weights[weights > 0]
        gaps = _Gaps(z)
        self.mean, self.covariance = np.zeros(z.shape[1]), np.eye(z.shape[1])
        for _ in range(_MOST_STEPS):
            filled, covariances = gaps.given(self)
            mean = weights @ filled / weights.sum()
            scatter = ((filled - mean).T * weights) @ (filled - mean) + _PRIOR_ROWS * np.eye(len(mean))
            scatter[np.ix_(gaps.columns, gaps.columns)] += np.tensordot(
                np.bincount(gaps.pattern, weights), covariances, 1
            )
            covariance = scatter / (weights.sum() + _PRIOR_ROWS)
            change = max(np.abs(mean - self.mean).max(), np.abs(covariance - self.covariance).max())
            self.mean, self.covariance = mean, covariance
            if change < _TOLERANCE:
                break

    def expected(self, values: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows with each gap at its expected value, and the variance that the gaps leave in `row @ direction`."""
        gaps = _Gaps((values - self.centre) / self.scale)
        filled, covariances = gaps.given(self)
        along = (direction * self.scale)[gaps.columns]
        return (
            np.where(np.isnan(values), self.centre + self.scale * filled, values),
            (covariances @ along @ along)[gaps.pattern],
        )

    def draw(self, values: np.ndarray, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The rows with their gaps drawn. A row outside `bounds` (2, column) is drawn again, and at last cut."""
        gaps = _Gaps((values - self.centre) / self.scale)
        filled, covariances = gaps.given(self)
        roots = np.linalg.cholesky(covariances + np.eye(len(gaps.columns)) * ~gaps.patterns[:, None])
        drawn = values.copy()
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        for _ in range(_MOST_DRAWS):
            z = filled[rows]
            z[:, gaps.columns] += gaps.applied(roots, rng.normal(size=(len(rows), len(gaps.columns))), rows)
            drawn[rows] = np.where(np.isnan(values[rows]), self.centre + self.scale * z, values[rows])
            rows = rows[(np.isnan(values[rows]) & ((drawn[rows] < bounds[0]) | (drawn[rows] > bounds[1]))).any(axis=1)]
            if not len(rows):
                break
        return np.where(np.isnan(values), drawn.clip(*bounds), values)

    def draw_levels(self, values: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A category's 0/1 `columns` for rows that lack them, by Bayes's rule as in linear discriminant analysis.

        Amelia draws the columns as numbers and takes those for chances, which weakens the category's effect.
        """
        gaps = _Gaps((values - self.centre) / self.scale)
        filled, covariances = gaps.given(self)
        own = np.searchsorted(gaps.columns, columns)
        levels = np.eye(len(columns) + 1)[:, 1:]
        corners = (levels - self.centre[columns]) / self.scale[columns]
        shares = (self.centre + self.scale * self.mean)[columns]
        near, usual = corners - filled[:, None, columns], corners - self.mean[columns]
        given = np.einsum("rki,rij,rkj->rk", near, np.linalg.inv(covariances[:, own][:, :, own])[gaps.pattern], near)
        alone = (usual @ np.linalg.inv(self.covariance[np.ix_(columns, columns)]) * usual).sum(axis=1)
        logits = np.log(np.r_[1 - shares.sum(), shares].clip(1e-300)) - (given - alone) / 2
        return levels[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]


class _Gaps:
    """Rows sorted by which of the incomplete `columns` they lack, so that each pattern is solved once."""

    def __init__(self, z: np.ndarray) -> None:
        self.missing, self.known = np.isnan(z), np.nan_to_num(z)
        self.columns = np.flatnonzero(self.missing.any(axis=0))
        self.patterns, self.pattern = np.unique(self.missing[:, self.columns], axis=0, return_inverse=True)
        self.incomplete = np.flatnonzero(self.missing.any(axis=1))

    def given(self, normal: Normal) -> tuple[np.ndarray, np.ndarray]:
        """The rows with expected values in their gaps, and each pattern's covariance there."""
        precision = np.linalg.inv(normal.covariance)
        both = self.patterns[:, :, None] & self.patterns[:, None]
        covariances = np.linalg.inv(
            np.where(both, precision[np.ix_(self.columns, self.columns)], np.eye(len(self.columns)))
        )
        covariances *= both
        centred = (self.known - normal.mean) * ~self.missing
        rows = self.incomplete
        centred[np.ix_(rows, self.columns)] -= self.applied(
            covariances, centred[rows] @ precision[:, self.columns], rows
        )
        return centred + normal.mean, covariances

    def applied(self, matrices: np.ndarray, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each row's vector times the matrix of its pattern."""
        parts = np.array_split(np.arange(len(rows)), 1 + len(rows) // _ROWS_AT_ONCE)
        return np.vstack([np.einsum("rij,rj->ri", matrices[self.pattern[rows[part]]], vectors[part]) for part in parts])


@dataclass(frozen=True, eq=False)
class Imputer:
    """`owner` gives each column's predictor; `nominal` marks the 0/1 columns, and `bounds` is (2, column).

    With `by_patient`, patients rather than rows are resampled. A value that never changes within a patient is imputed
    once for each patient, and one that never changes within an eye once for each eye. The eye's other visits, and the
    fellow eye, inform the rest. Without, rows are independent, as in Amelia.
    """

    owner: np.ndarray
    nominal: np.ndarray
    bounds: np.ndarray
    by_patient: bool

    def complete(
        self,
        x: np.ndarray,
        y: np.ndarray,
        time: np.ndarray,
        groups: np.ndarray,
        eyes: np.ndarray | None = None,
        *,
        seed: list[int],
    ) -> np.ndarray:
        """One completed copy of `x`."""
        rng = np.random.default_rng(seed)
        known = np.column_stack([y, time])
        if not self.by_patient:
            return self._draw(x, known, _resampled_counts(len(y), rng), rng)
        eye, patient_of_eye = number_eyes(groups, eyes)
        patient = patient_of_eye[eye]
        weights = _resampled_counts(patient.max() + 1, rng)
        two_eyes = len(patient_of_eye) > len(weights)

        of_eye = self._steady_columns(x, eye)
        eye_outcomes = _means(known, eye)
        eye_values = _means(x, eye)
        if two_eyes:
            of_patient = of_eye & self._steady_columns(pd.DataFrame(x).groupby(eye).first().to_numpy(), patient_of_eye)
            x = self._fill_once(x, of_patient, patient, _means(known, patient), weights, rng)
            # The fellow eye's predictors help too, but not those that it shares with this eye.
            fellow = _fellow_means(np.hstack([eye_outcomes[:, :1], eye_values[:, ~of_patient]]), patient_of_eye)
            eye_outcomes = np.hstack([eye_outcomes, fellow])
        x = self._fill_once(x, of_eye, eye, eye_outcomes, weights[patient_of_eye], rng)
        if not np.isnan(x).any():
            return x
        completed = x
        for _ in range(_SWEEPS):
            # What the other visits hold is itself imputed, so each sweep builds on the last.
            changing = np.column_stack([y, completed[:, ~of_eye]])
            helpers = [known, _others_lines(changing, time, eye)]
            if two_eyes:
                helpers.append(_fellow_means(_means(changing, eye), patient_of_eye)[eye])
            completed = self._draw(x, np.hstack(helpers), weights[patient], rng)
        return completed

    def _steady_columns(self, x: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """The columns of predictors that are known more than once for some unit, and never differ within one."""
        within = pd.DataFrame(x).groupby(unit)
        changes = (within.max() > within.min()).any().to_numpy() | (within.count().max() < 2).to_numpy()
        return ~np.isin(self.owner, self.owner[changes])

    def _fill_once(
        self,
        x: np.ndarray,
        columns: np.ndarray,
        unit: np.ndarray,
        helpers: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """`x` with the gaps in `columns` filled by one value for each unit: its known one, or else a draw."""
        means = _means(x, unit)
        if np.isnan(means[:, columns]).any():
            means = self._draw(means, helpers, weights, rng)
        return np.where(columns & np.isnan(x), means[unit], x)

    def _draw(self, x: np.ndarray, helpers: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = np.hstack([x, helpers])
        bounds = np.hstack([self.bounds, np.tile([[-np.inf], [np.inf]], helpers.shape[1])])
        normal = Normal(values, weights.astype(float))
        for predictor in np.unique(self.owner[self.nominal & np.isnan(x).any(axis=0)]):
            columns = np.flatnonzero(self.owner == predictor)
            rows = np.flatnonzero(np.isnan(x[:, columns[0]]))
            values[np.ix_(rows, columns)] = normal.draw_levels(values[rows], columns, rng)
        return normal.draw(values, bounds, rng)[:, : x.shape[1]]


def _resampled_counts(size: int, rng: np.random.Generator) -> np.ndarray:
    return np.bincount(rng.integers(size, size=size), minlength=size)


def _means(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).groupby(unit).mean().to_numpy()


def _fellow_means(values: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """From a row for each eye: the values of the patient's other eye, as deviations, and 0 where there is none."""
    centred = pd.DataFrame(values - np.nanmean(values, axis=0)).fillna(0)
    return (centred.groupby(patient).transform("sum") - centred).to_numpy()


def _others_lines(values: np.ndarray, time: np.ndarray, eye: np.ndarray) -> np.ndarray:
    """For each column: the mean of the eye's other visits, and what their slope adds at this visit's time."""
    seen, z = np.isfinite(values), ((time - time.mean()) / time.std())[:, None]
    terms = (seen, seen * z, seen * z**2, np.nan_to_num(values), np.nan_to_num(values) * z)
    count, times, squares, total, product = (
        pd.DataFrame(term).groupby(eye).transform("sum").to_numpy() - term for term in terms
    )
    count = np.where(count > 0, count, np.nan)
    # One is added to the spread of the times, to steady the slope of a few close visits.
    slope = (product - total * times / count) / (squares - times**2 / count + 1)
    return np.hstack([total / count, slope * (z - times / count)])
