"""The lasso, principal component and forest forecasters, and what all forecasters share."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from oct_pipeline.errors import InputError
from oct_pipeline.studies.data.folds import patient_folds
from oct_pipeline.studies.estimators import trees
from oct_pipeline.studies.estimators.patient_groups import TunedByPatient, patients_of_rows
from oct_pipeline.studies.estimators.standardizer import Standardizer
from oct_pipeline.studies.forecast.distributions import Tilted, ranked_probability_score

MAX_COUNT = 500
LAMBDAS = np.linspace(1.5, 1e-4, 100)
MOST_COMPONENTS = 20
# The paper's mtry for its 270 features. Other tables get the same shares.
TRIED_OF_270 = (20, 40, 80, 160)


def check_counts(y: np.ndarray, name: str = "the target") -> None:
    if len(wrong := y[(y < 0) | (y % 1 != 0) | (y > MAX_COUNT)]):
        raise InputError(f"a forecast is of a whole number from 0 to {MAX_COUNT}, but {name} has {wrong[0]:g}")


class Forecaster(RegressorMixin, TunedByPatient):
    """Chooses among its candidates by `inner_folds` folds of the patients in `groups`. Missing values get medians.

    After `fit`, `setting_` describes the choice, `inner_score_` is its ranked probability score in the inner folds,
    and `importance_` has a value for each column.
    """

    # Models saved in format 1 were all fitted to counts.
    _fitted_to_counts = True

    def __init__(self, inner_folds: int = 5, seed: int = 0) -> None:
        self.inner_folds = inner_folds
        self.seed = seed

    def fit(self, x: Any, y: Any, groups: Any = None) -> Self:
        """`groups` has each row's patient; without it, every row is another patient.

        `y` is from 0 to 500. If it is not in whole numbers, only `predict` can be used.
        """
        x, y = validate_data(
            self, x, y, dtype=float, ensure_all_finite="allow-nan", y_numeric=True, ensure_min_samples=2
        )
        y = y.astype(float)
        check_counts(np.floor(y))
        self._fitted_to_counts = bool((y % 1 == 0).all())
        y = self._training_target(y)
        groups = patients_of_rows(groups, y)
        trials = []
        for train, test in patient_folds(groups, self.inner_folds, seed=self.seed):
            scaler = Standardizer().fit(x[train])
            known, new = scaler.transform(x[train]), scaler.transform(x[test])
            trials.append((y[test], *self._trial(known, y[train], _numbered(groups[train]), new, y[test])))
        truth, means, losses = map(np.hstack, zip(*trials, strict=True))
        best = int(losses.mean(axis=1).round(12).argmin())
        self.scaler_ = Standardizer().fit(x)
        self._fit_candidate(self.scaler_.transform(x), y, groups, best)
        self.inner_score_ = self._calibrate(means[best], losses[best], truth)
        return self

    def predict(self, x: Any) -> np.ndarray:
        """The mean of each row's forecast."""
        return self._mean(self._scaled(x)).clip(0)

    def predict_pmf(self, x: Any) -> np.ndarray:
        """The probability of each count from 0 up, (row, count)."""
        scaled = self._scaled(x)
        if not self._fitted_to_counts:
            raise InputError("the target was not in whole numbers, so the forecast has a mean but no distribution")
        return self._distribution(scaled)

    def shap_values(self, x: Any) -> np.ndarray:
        """Each column's share, (row, column), in the distance of a row's mean from that of the average row."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _scaled(self, x: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.scaler_.transform(validate_data(self, x, dtype=float, ensure_all_finite="allow-nan", reset=False))

    def _training_target(self, y: np.ndarray) -> np.ndarray:
        return y

    def _distribution(self, x: np.ndarray) -> np.ndarray:
        return self.family_.around(self._mean(x).clip(0), self.narrowing_)

    def _trial(
        self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, new: np.ndarray, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every candidate's predictions for `new` and their losses, each (candidate, row)."""
        means = self._candidate_means(x, y, groups, new).clip(0)
        return means, np.abs(means - truth)

    def _calibrate(self, held_out_means: np.ndarray, held_out_losses: np.ndarray, y: np.ndarray) -> float:
        """Sets the spread of the forecasts, and gives the ranked probability score of the held-out ones."""
        self.family_: Any = Tilted(y)
        self.narrowing_ = self.family_.best_narrowing(held_out_means, y)
        return float(ranked_probability_score(self.family_.around(held_out_means, self.narrowing_), y).mean())

    def _candidate_means(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, new: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _fit_candidate(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, candidate: int) -> None:
        raise NotImplementedError

    def _mean(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class _Linear(Forecaster):
    coef_: np.ndarray
    intercept_: float

    def shap_values(self, x: Any) -> np.ndarray:
        # The SHAP values of a linear model are its terms, once the columns are centred.
        return self._scaled(x) * self.coef_

    def _path(self, x: np.ndarray, centred: np.ndarray) -> np.ndarray:
        """Every candidate's coefficients, (candidate, column)."""
        raise NotImplementedError

    def _candidate_means(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, new: np.ndarray) -> np.ndarray:
        return y.mean() + self._path(x, y - y.mean()) @ new.T

    def _mean(self, x: np.ndarray) -> np.ndarray:
        return self.intercept_ + x @ self.coef_


class LassoForecaster(_Linear):
    """Forecasts a count by the lasso on z-scores, choosing among 100 penalties. Importance is the absolute coefficient.

    Args:
        inner_folds: Folds of patients that choose the penalty.
        seed: Fixes those folds.

    >>> import numpy as np
    >>> thickness_um = np.arange(200.0, 400.0, 5)[:, None]
    >>> injections = thickness_um[:, 0] // 40
    >>> model = LassoForecaster().fit(thickness_um, injections, groups=np.arange(40) // 2)
    >>> model.predict([[300.0]]).round()
    array([7.])
    """

    def _path(self, x: np.ndarray, centred: np.ndarray) -> np.ndarray:
        # The path is straight between its knots, so one run of LARS gives every penalty exactly.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            knots, _, path = lars_path(x, centred, Gram=x.T @ x, method="lasso", alpha_min=LAMBDAS[-1], max_iter=2000)
        place = np.interp(-LAMBDAS, -knots, np.arange(len(knots)))
        below = place.astype(int)
        return (path[:, below] + (place - below) * (path[:, np.ceil(place).astype(int)] - path[:, below])).T

    def _fit_candidate(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, candidate: int) -> None:
        self.intercept_ = y.mean()
        self.coef_ = self._path(x, y - y.mean())[candidate]
        self.setting_ = f"lambda {LAMBDAS[candidate]:.3g}"
        self.importance_ = np.abs(self.coef_)


class PCRForecaster(_Linear):
    """Forecasts a count by regression on 1 to 20 principal components.

    Importance is the sum of a column's absolute coefficients in the components, weighted by the variance each explains.

    Args:
        inner_folds: Folds of patients that choose the number of components.
        seed: Fixes those folds.

    >>> import numpy as np
    >>> thickness_um = np.arange(200.0, 400.0, 5)[:, None]
    >>> model = PCRForecaster().fit(thickness_um, thickness_um[:, 0] // 40)
    >>> model.setting_, model.predict([[300.0]]).round()
    ('1 components', array([7.]))
    """

    def _parts(self, x: np.ndarray, centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's coefficients and explained sum of squares. Components beyond the rank have none."""
        wide = x.shape[1] > len(x)
        squares, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
        kept = np.flatnonzero(squares > max(1e-10 * squares[-1], 1e-12))[::-1][:MOST_COMPONENTS]
        squares, vectors = squares[kept], vectors[:, kept]
        axes = x.T @ vectors / np.sqrt(squares) if wide else vectors
        slopes = centred @ x @ axes / squares
        beyond = (0, MOST_COMPONENTS - len(kept))
        return np.pad((axes * slopes).T, (beyond, (0, 0))), np.pad(slopes**2 * squares, beyond)

    def _path(self, x: np.ndarray, centred: np.ndarray) -> np.ndarray:
        return self._parts(x, centred)[0].cumsum(axis=0)

    def _fit_candidate(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, candidate: int) -> None:
        parts, explained = (values[: candidate + 1] for values in self._parts(x, y - y.mean()))
        self.intercept_ = y.mean()
        self.coef_ = parts.sum(axis=0)
        self.setting_ = f"{candidate + 1} components"
        self.importance_ = explained @ np.abs(parts) / (explained.sum() or 1)


class ForestForecaster(Forecaster):
    """Forecasts a count by a random forest of 500 trees, choosing among four values of mtry.

    Importance is the percentage by which shuffling a column raises the out-of-bag squared error.

    Args:
        inner_folds: Folds of patients that choose mtry.
        seed: Fixes those folds and the trees.
        tuning_trees: Trees in each forest of the inner folds.

    >>> import numpy as np
    >>> thickness_um = np.arange(200.0, 400.0, 5)[:, None]
    >>> model = ForestForecaster().fit(thickness_um, thickness_um[:, 0] // 40)
    >>> model.predict([[300.0]]).round()
    array([7.])
    """

    def __init__(self, inner_folds: int = 5, seed: int = 0, tuning_trees: int = 100) -> None:
        super().__init__(inner_folds, seed)
        self.tuning_trees = tuning_trees

    def shap_values(self, x: Any) -> np.ndarray:
        return self.trees_.shap_values(self._scaled(x)) / len(self.trees_)

    def _tried(self) -> list[int]:
        return sorted({max(round(tried / 270 * self.n_features_in_), 1) for tried in TRIED_OF_270})

    def _grow(self, data: trees.Binned, y: np.ndarray, groups: np.ndarray, tried: int, count: int) -> trees.Trees:
        # R's forest splits no node of five rows. On thousands of rows, larger leaves are quicker and no worse.
        leaf = 1 + len(y) // 400
        return trees.forest(data, y, groups, trees=count, tried=tried, min_leaf=leaf, min_split=6, seed=self.seed)

    def _candidate_means(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, new: np.ndarray) -> np.ndarray:
        data, count = trees.binned(x), self.tuning_trees
        return np.vstack([self._grow(data, y, groups, tried, count).sums(new) / count for tried in self._tried()])

    def _fit_candidate(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, candidate: int) -> None:
        self.trees_ = grown = self._grow(trees.binned(x), y, groups, self._tried()[candidate], 500)
        self.setting_ = f"mtry {self._tried()[candidate]}"
        self.importance_ = trees.permutation_importance(
            grown.nodes, grown.starts, np.ascontiguousarray(x), y, groups, self.seed
        )

    def _mean(self, x: np.ndarray) -> np.ndarray:
        return self.trees_.sums(x)[0] / len(self.trees_)


def _numbered(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1]
