"""Each learner: how it is made, what is tuned, and which setting one fit can score at several values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble, kernel_approximation, linear_model, naive_bayes, neural_network, pipeline, svm, tree

from oct_pipeline.studies.classify.custom_learners import AdaBoost, ForestClassifier, TabPFN, by_class, scores

Settings = dict[str, float]
Shape = tuple[int, ...]
# Past this many rows the exact kernel, whose cost grows with their square, gives way to Nyström's approximation.
_MOST_KERNEL_ROWS = 2000


class Span(NamedTuple):
    """A setting's range on a log scale, and its value when it is not searched. Whole ends mean whole values."""

    low: float
    usual: float
    high: float

    def at(self, place: float) -> float:
        value = self.low * (self.high / self.low) ** place
        return round(value) if isinstance(self.low, int) else float(f"{value:.3g}")

    def place(self, value: float) -> float:
        return float(np.clip(np.log(value / self.low) / np.log(self.high / self.low), 0, 1))


@dataclass(frozen=True)
class Learner:
    """`make` takes the shape of the training matrix, a seed and the settings.

    `stages` are the values of the setting `stage` that one pass scores: tree counts, which `staged` reads from a
    single fitted model, or else penalties, along which each fit starts from the last.
    """

    make: Callable[..., Any]
    spans: Mapping[str, Span] = field(default_factory=dict)
    stage: str = ""
    stages: tuple[Any, ...] = ()
    staged: Callable[[Any, np.ndarray, tuple[int, ...]], Iterable[np.ndarray]] | None = None

    def variants(self, settings: Settings) -> list[Settings]:
        return [settings | {self.stage: value} for value in self.stages] or [settings]

    def fit(self, settings: Settings, z: np.ndarray, y: np.ndarray, seed: int) -> Any:
        return self.make(z.shape, seed, **settings).fit(z, y)

    def trial(self, settings: Settings, z: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> np.ndarray:
        """The scores of `new` under each variant of the settings, (variant, row, class)."""
        variants = self.variants(settings)
        if self.staged:
            return np.array(list(self.staged(self.fit(variants[-1], z, y, seed), new, self.stages)))
        estimator = self.fit(variants[0], z, y, seed)
        found = [scores(estimator, new)]
        for variant in variants[1:]:
            estimator.set_params(C=self.make(z.shape, seed, **variant).C, warm_start=True)
            found.append(scores(estimator.fit(z, y), new))
        return np.array(found)


def _logistic(shape: Shape, seed: int, penalty: float, l1_ratio: float = 0) -> Any:
    solver = {"solver": "saga", "tol": 3e-3, "max_iter": 200} if l1_ratio else {"max_iter": 200}
    return linear_model.LogisticRegression(C=1 / (penalty * shape[0]), l1_ratio=l1_ratio, random_state=seed, **solver)


def _svm(shape: Shape, seed: int, cost: float, width: float) -> Any:
    gamma = 1 / (width * shape[1])
    if shape[0] <= _MOST_KERNEL_ROWS:
        return svm.SVC(C=cost, gamma=gamma)
    features = kernel_approximation.Nystroem(gamma=gamma, n_components=200, random_state=seed)
    return pipeline.make_pipeline(features, svm.LinearSVC(C=cost, dual=False, tol=1e-3))


def _lightgbm(shape: Shape, seed: int, trees: int, depth: int, learning_rate: float) -> Any:
    from lightgbm import LGBMClassifier

    fixed: Any = {
        "colsample_bytree": 0.7,
        "max_bin": 63,
        "n_jobs": 1,
        "verbose": -1,
        "deterministic": True,
        "force_col_wise": True,
    }
    shape_of_tree: Any = {"max_depth": depth, "num_leaves": 2**depth, "min_child_samples": _leaf(shape)}
    return LGBMClassifier(n_estimators=trees, learning_rate=learning_rate, random_state=seed, **shape_of_tree, **fixed)


def _xgboost(shape: Shape, seed: int, trees: int, depth: int, learning_rate: float) -> Any:
    from xgboost import XGBClassifier

    fixed: Any = {"subsample": 0.8, "colsample_bytree": 0.7, "max_bin": 64, "n_jobs": 1}
    return XGBClassifier(n_estimators=trees, max_depth=depth, learning_rate=learning_rate, random_state=seed, **fixed)


def _gradient_boosting(shape: Shape, seed: int, trees: int, depth: int, learning_rate: float) -> Any:
    fixed: Any = {"min_samples_leaf": _leaf(shape), "max_bins": 63, "early_stopping": False, "random_state": seed}
    return ensemble.HistGradientBoostingClassifier(
        max_iter=trees, max_depth=depth, learning_rate=learning_rate, **fixed
    )


def _leaf(shape: Shape) -> int:
    return int(np.clip(shape[0] // 30, 2, 40))


def _by_decisions(model: Any, new: np.ndarray, counts: tuple[int, ...]) -> Iterable[np.ndarray]:
    decisions = list(model.staged_decision_function(new))
    return (by_class(decisions[count - 1]) for count in counts)


_PENALTIES = (0.1, 0.03, 0.01, 0.003, 0.001)
_BOOSTED = {"depth": Span(1, 2, 6), "learning_rate": Span(0.02, 0.06, 0.2)}
_ROUNDS = (25, 50, 100, 150)

LEARNERS = {
    "logistic": Learner(_logistic, {}, "penalty", (1, 0.1, 0.01, 0.001, 0.0001)),
    "lasso": Learner(lambda shape, seed, penalty: _logistic(shape, seed, penalty, 1), {}, "penalty", _PENALTIES),
    "elastic_net": Learner(_logistic, {"l1_ratio": Span(0.1, 0.5, 0.95)}, "penalty", _PENALTIES),
    "naive_bayes": Learner(lambda shape, seed: naive_bayes.GaussianNB(var_smoothing=1e-4)),
    "tree": Learner(
        lambda shape, seed, depth: tree.DecisionTreeClassifier(
            criterion="entropy", max_depth=depth, min_samples_leaf=_leaf(shape), random_state=seed
        ),
        {"depth": Span(1, 3, 6)},
    ),
    "linear_svm": Learner(
        lambda shape, seed, cost: svm.LinearSVC(C=cost, dual=False), {"cost": Span(0.003, 1.0, 30.0)}
    ),
    "svm": Learner(_svm, {"cost": Span(0.1, 1.0, 100.0), "width": Span(0.5, 2.0, 30.0)}),
    "neural_network": Learner(
        lambda shape, seed, penalty, units: neural_network.MLPClassifier(
            (units,), alpha=penalty, solver="lbfgs", max_iter=60, random_state=seed
        ),
        {"penalty": Span(0.1, 3.0, 30.0), "units": Span(3, 8, 32)},
    ),
    "random_forest": Learner(
        lambda shape, seed, trees, columns, leaf: ForestClassifier(trees, columns, leaf, seed),
        {"columns": Span(0.1, 0.25, 0.7), "leaf": Span(0.002, 0.008, 0.04)},
        "trees",
        (50, 100, 200),
        lambda model, new, counts: np.log(model.staged_proba(new, counts) + 1e-9),
    ),
    "adaboost": Learner(
        lambda shape, seed, trees, depth, learning_rate: AdaBoost(trees, depth, learning_rate),
        {"learning_rate": Span(0.1, 0.5, 1.5), "depth": Span(1, 1, 3)},
        "trees",
        (10, 25, 50, 100),
        AdaBoost.staged_decisions,
    ),
    "gradient_boosting": Learner(_gradient_boosting, _BOOSTED, "trees", _ROUNDS, _by_decisions),
    "lightgbm": Learner(
        _lightgbm,
        _BOOSTED,
        "trees",
        _ROUNDS,
        lambda model, new, counts: (by_class(model.predict(new, raw_score=True, num_iteration=k)) for k in counts),
    ),
    "xgboost": Learner(
        _xgboost,
        _BOOSTED,
        "trees",
        _ROUNDS,
        lambda model, new, counts: (np.log(model.predict_proba(new, iteration_range=(0, k)) + 1e-9) for k in counts),
    ),
    "tabpfn": Learner(lambda shape, seed: TabPFN(seed)),
}
