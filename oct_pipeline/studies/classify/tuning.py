"""Tuning a learner on inner folds that are scaled and oversampled once, whatever is tried on them."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from oct_pipeline.errors import InputError
from oct_pipeline.studies.classify.learners import Learner, Settings
from oct_pipeline.studies.classify.metrics import call_metrics, macro_auc
from oct_pipeline.studies.data.folds import patient_folds
from oct_pipeline.studies.estimators.standardizer import Standardizer

# Laboratory values have outliers that would otherwise steer a linear model.
Z_LIMIT = 5


def oversampled(z: np.ndarray, y: np.ndarray, method: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows with each class brought up to the largest. A method that cannot work gives way to the next simpler."""
    if method == "none":
        return z, y
    from imblearn import over_sampling

    neighbours = min(5, np.bincount(y).min() - 1)
    if method == "random" or neighbours < 1:
        return over_sampling.RandomOverSampler(random_state=seed).fit_resample(z, y)
    if method == "smote":
        return over_sampling.SMOTE(random_state=seed, k_neighbors=neighbours).fit_resample(z, y)
    try:
        return over_sampling.ADASYN(random_state=seed, n_neighbors=neighbours).fit_resample(z, y)
    except (ValueError, RuntimeError):
        # The classes are too nearly balanced, or do not touch.
        return oversampled(z, y, "smote", seed)


@dataclass(frozen=True, eq=False)
class Trial:
    """`held_out` has each row's scores from the fold that left it out; `columns` are those that the learner saw."""

    settings: Settings
    oversampling: str
    columns: np.ndarray
    score: float
    held_out: np.ndarray


class InnerFolds:
    """The inner folds of patients, and the score of any learner on them."""

    def __init__(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, *, count: int, score: str, seed: int) -> None:
        self.y = y
        self.seed = seed
        self._measure = score
        rarest = min(len(set(groups[y == label])) for label in range(y.max() + 1))
        self.splits = patient_folds(groups, max(min(count, rarest), 2), seed=seed, classes=y)
        if any(len(set(y[train])) <= y.max() for train, _ in self.splits):
            raise InputError(
                "a class is so rare that some training rows lack it; use more folds, or join it to another"
            )
        self.z = [Standardizer(Z_LIMIT).fit(x[train]).transform(x) for train, _ in self.splits]
        self._training: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}

    def training(self, oversampling: str) -> list[tuple[np.ndarray, np.ndarray]]:
        if oversampling not in self._training:
            pairs = zip(self.z, self.splits, strict=True)
            self._training[oversampling] = [
                oversampled(z[a], self.y[a], oversampling, self.seed) for z, (a, _) in pairs
            ]
        return self._training[oversampling]

    def score(self, held_out: np.ndarray) -> float:
        """The mean over the folds of the AUC or of F1, which is weighted for more than two classes."""
        parts = [(self.y[rows], held_out[rows]) for _, rows in self.splits]
        if self._measure == "f1":
            return float(
                np.mean([np.nan_to_num(call_metrics(y, s.argmax(axis=1), s.shape[1])["f1"]) for y, s in parts])
            )
        return float(np.nanmean([macro_auc(y, softmax(s, axis=1))(np.ones(len(y))) for y, s in parts]))

    def attempt(self, learner: Learner, settings: Settings, oversampling: str, columns: np.ndarray) -> Trial:
        """The best variant of the settings; of equal ones, the simplest."""
        variants = learner.variants(settings)
        held_out = np.empty((len(variants), len(self.y), self.y.max() + 1))
        for (known, y), z, (_, rows) in zip(self.training(oversampling), self.z, self.splits, strict=True):
            held_out[:, rows] = learner.trial(settings, known[:, columns], y, z[np.ix_(rows, columns)], self.seed)
        found = np.round([self.score(each) for each in held_out], 12)
        return Trial(variants[found.argmax()], oversampling, columns, found.max(), held_out[found.argmax()].copy())


class Tuner:
    """Searches of one learner under one oversampling. No settings are tried twice."""

    def __init__(self, folds: InnerFolds, learner: Learner, oversampling: str, columns: np.ndarray) -> None:
        self._folds = folds
        self._learner = learner
        self._oversampling = oversampling
        self._columns = columns
        self._trials: dict[tuple[float, ...], Trial] = {}

    def run(self, search: str | None, budget: int) -> Trial:
        """The best of about `budget` fits, each scoring all of its variants; without a search, the usual fit."""
        spans = self._learner.spans
        if not spans or not search:
            return self._attempt(tuple(span.usual for span in spans.values()))
        searches = {"grid": self._grid, "random": self._random, "tpe": self._tpe, "stepwise": self._stepwise}
        return max(searches[search](budget), key=lambda trial: trial.score)

    def _attempt(self, values: tuple[float, ...]) -> Trial:
        if values not in self._trials:
            settings = dict(zip(self._learner.spans, values, strict=True))
            self._trials[values] = self._folds.attempt(self._learner, settings, self._oversampling, self._columns)
        return self._trials[values]

    def _at(self, places: np.ndarray | list[float]) -> Trial:
        return self._attempt(
            tuple(span.at(place) for span, place in zip(self._learner.spans.values(), places, strict=True))
        )

    def _grid(self, budget: int) -> list[Trial]:
        return list(map(self._attempt, grid(self._learner, budget)))

    def _random(self, budget: int) -> list[Trial]:
        return list(map(self._at, np.random.default_rng(self._folds.seed).random((budget, len(self._learner.spans)))))

    def _stepwise(self, budget: int) -> list[Trial]:
        """One setting at a time, with the others at their best so far."""
        best = self.run(None, 1)
        spans = self._learner.spans
        for name, span in spans.items():
            steps = max(budget // len(spans), 2)
            for step in range(steps):
                changed = best.settings | {name: span.at((step + 0.5) / steps)}
                best = max(best, self._attempt(tuple(changed[key] for key in spans)), key=lambda trial: trial.score)
        return [best]

    def _tpe(self, budget: int) -> list[Trial]:
        """Half as many fits as the other searches, as in the axial-length paper, guided by all earlier ones."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        spans = self._learner.spans
        found = []
        space: dict = dict.fromkeys(spans, optuna.distributions.FloatDistribution(0, 1))
        sampler = optuna.samplers.TPESampler(seed=self._folds.seed, n_startup_trials=max(budget // 6, 2))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in self._trials.values():
            places = {name: span.place(trial.settings[name]) for name, span in spans.items()}
            study.add_trial(optuna.trial.create_trial(params=places, distributions=space, value=trial.score))
        for _ in range(math.ceil(budget / 2)):
            asked = study.ask(space)
            found.append(self._at([asked.params[name] for name in spans]))
            study.tell(asked, found[-1].score)
        return found


def grid(learner: Learner, budget: int) -> list[tuple[float, ...]]:
    """The finest even grid of at most `budget` points."""
    counts = [1] * len(learner.spans)
    for place in itertools.cycle(range(len(counts))):
        if math.prod(counts) // counts[place] * (counts[place] + 1) > budget:
            break
        counts[place] += 1
    levels = (
        [span.usual] if count == 1 else sorted({span.at((step + 0.5) / count) for step in range(count)})
        for span, count in zip(learner.spans.values(), counts, strict=True)
    )
    return list(itertools.product(*levels))
