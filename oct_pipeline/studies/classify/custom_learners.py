"""Our own forest, AdaBoost and bagging, the TabPFN wrapper, and any learner's scores in one form."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.studies.estimators import trees


def scores(estimator: Any, z: np.ndarray) -> np.ndarray:
    """(row, class): the higher the likelier, roughly on the scale of log odds."""
    if isinstance(estimator, GaussianNB):
        # Naive Bayes can be absurdly sure, which would swamp a calibration.
        joint = estimator.predict_joint_log_proba(z)
        return np.arcsinh(joint - joint.max(axis=1, keepdims=True))
    if hasattr(estimator, "decision_function"):
        return by_class(estimator.decision_function(z))
    return np.log(estimator.predict_proba(z) + (0.01 if isinstance(estimator, DecisionTreeClassifier) else 1e-9))


def by_class(decisions: np.ndarray) -> np.ndarray:
    """A decision function with a column for each class, also where there are only two."""
    return np.column_stack([np.zeros(len(decisions)), decisions]) if decisions.ndim == 1 else decisions


def _fitted_classes(y: np.ndarray) -> np.ndarray:
    """Each class gets a model against the rest, but of two only the second needs one."""
    classes = np.unique(y)
    return classes[1:] if len(classes) == 2 else classes


class ForestClassifier(ClassifierMixin, BaseEstimator):
    """A random forest with Gini splits; for more than two classes, one for each against the rest.

    `max_features` is a share of the columns, and `min_samples_leaf` a share of the rows.
    """

    def __init__(
        self, n_estimators: int = 200, max_features: float = 0.3, min_samples_leaf: float = 0.005, seed: int = 0
    ):
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.seed = seed

    def fit(self, z: np.ndarray, y: np.ndarray) -> Self:
        self.classes_ = np.unique(y)
        data = trees.binned(z)
        tried = max(int(self.max_features * z.shape[1]), 1)
        leaf = int(np.ceil(self.min_samples_leaf * len(y)))
        self.forests_ = [
            trees.forest(
                data, y == label, np.arange(len(y)), trees=self.n_estimators, tried=tried, min_leaf=leaf, seed=self.seed
            )
            for label in _fitted_classes(y)
        ]
        return self

    def staged_proba(self, z: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:
        """(count, row, class) from the first so many trees."""
        shares = np.stack([forest.sums(z, counts) / np.array(counts)[:, None] for forest in self.forests_], axis=2)
        shares = (np.concatenate([1 - shares, shares], axis=2) if len(self.forests_) == 1 else shares) + 0.005
        return shares / shares.sum(axis=2, keepdims=True)

    def predict_proba(self, z: np.ndarray) -> np.ndarray:
        return self.staged_proba(z, (self.n_estimators,))[0]

    def predict(self, z: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(z).argmax(axis=1)]


class AdaBoost(BaseEstimator):
    """scikit-learn's AdaBoost on quicker trees; for more than two classes, one for each against the rest."""

    def __init__(self, n_estimators: int = 50, max_depth: int = 1, learning_rate: float = 1.0) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate

    def fit(self, z: np.ndarray, y: np.ndarray) -> Self:
        z = np.ascontiguousarray(z)
        self.boosted_ = [self._boost(z, trees.binned(z), y == label) for label in _fitted_classes(y)]
        return self

    def _boost(self, z: np.ndarray, data: trees.Binned, truth: np.ndarray) -> trees.Trees:
        weights = np.ones(len(z))
        rows = np.arange(len(z))
        target = truth.astype(float)
        grown = []
        for _ in range(self.n_estimators):
            nodes = trees.grow(*data, rows, target, weights, z.shape[1], self.max_depth, 0, 0, 0)
            wrong = (trees.tree_values(nodes, z) > 0.5) != truth
            error = weights @ wrong / len(z)
            vote = self.learning_rate * np.log((1 - error) / error) if error else 1.0
            nodes[:, trees.VALUE] = np.where(nodes[:, trees.VALUE] > 0.5, vote, -vote)
            grown.append(nodes)
            if not 0 < error < 0.5:
                break
            weights = np.maximum(weights * np.exp(vote * wrong), 1e-9)
            weights /= weights.mean()
        return trees.Trees(grown)

    def staged_decisions(self, z: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:
        """(count, row, class): each side's share of the votes of the first so many trees."""
        votes = []
        for each in self.boosted_:
            total = np.abs(each.nodes[each.starts[:-1], trees.VALUE]).cumsum()[np.minimum(counts, len(each)) - 1]
            votes.append(each.sums(z, counts) / (total[:, None] + 1e-12))
        return np.stack([-votes[0], votes[0]] if len(votes) == 1 else votes, axis=2)

    def decision_function(self, z: np.ndarray) -> np.ndarray:
        return self.staged_decisions(z, (self.n_estimators,))[0]


class Bagged(BaseEstimator):
    """Bagging within each class, so that no sample lacks a rare one."""

    def __init__(self, estimator: Any, seed: int = 0) -> None:
        self.estimator = estimator
        self.seed = seed

    def fit(self, z: np.ndarray, y: np.ndarray) -> Self:
        rng = np.random.default_rng(self.seed)
        members = [np.flatnonzero(y == label) for label in np.unique(y)]
        samples = (np.concatenate([rng.choice(rows, len(rows)) for rows in members]) for _ in range(20))
        self.estimators_ = [clone(self.estimator).fit(z[rows], y[rows]) for rows in samples]
        return self

    def decision_function(self, z: np.ndarray) -> np.ndarray:
        return np.mean([scores(estimator, z) for estimator in self.estimators_], axis=0)


class TabPFN(BaseEstimator):
    """TabPFN reads its training rows when it predicts, so those rows are what is fitted and saved."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    @staticmethod
    def library() -> Any:
        try:
            import tabpfn
        except ImportError as error:
            raise MissingExtraError("the model tabpfn", "tabpfn") from error
        return tabpfn

    def fit(self, z: np.ndarray, y: np.ndarray) -> Self:
        self.z_, self.y_ = z, y
        return self

    def predict_proba(self, z: np.ndarray) -> np.ndarray:
        model = self.library().TabPFNClassifier(random_state=self.seed)
        try:
            return model.fit(self.z_, self.y_).predict_proba(z)
        except Exception as error:
            # Most often its weights, which are behind a licence, could not be fetched.
            raise InputError(f"tabpfn failed: {error}") from error
