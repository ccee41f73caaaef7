"""Everything that is learnt from training rows: screen, impute, compare, tune, select, calibrate, threshold."""

from __future__ import annotations

import dataclasses
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning

from oct_pipeline.errors import InputError
from oct_pipeline.studies.classify import shapley
from oct_pipeline.studies.classify.calibration import Calibration
from oct_pipeline.studies.classify.classifier import Classifier, Preparation
from oct_pipeline.studies.classify.custom_learners import Bagged, scores
from oct_pipeline.studies.classify.forest_imputer import ForestImputer
from oct_pipeline.studies.classify.learners import LEARNERS, Learner
from oct_pipeline.studies.classify.screening import screen
from oct_pipeline.studies.classify.tuning import Z_LIMIT, InnerFolds, Trial, Tuner, oversampled
from oct_pipeline.studies.config import SIMPLE_LEARNERS, ClassifyConfig
from oct_pipeline.studies.estimators.standardizer import Standardizer
from oct_pipeline.studies.findings import SELECTED

_ROWS_FOR_RANKING, _BACKGROUND_FOR_RANKING = 200, 4


@dataclass(frozen=True, eq=False)
class Developed:
    """`models` has the `selected` one first; `winner` names its origin; `log` has rows for the report's tables."""

    models: dict[str, Classifier]
    winner: str
    log: dict[str, list[dict[str, Any]]]


def develop(
    x: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    owner: np.ndarray,
    config: ClassifyConfig,
    measured: np.ndarray | None = None,
) -> Developed:
    """`measured` is what the classes were cut from, if anything; the screen prefers it to them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return _Development(x, y, groups, owner, config, y if measured is None else measured).result()


class _Development:
    """The state of `develop`: the prepared rows, the inner folds, and each model with its best trial."""

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        groups: np.ndarray,
        owner: np.ndarray,
        config: ClassifyConfig,
        measured: np.ndarray,
    ) -> None:
        self.config = config
        self.y = y
        self.owner = owner
        self.log: dict[str, list[dict[str, Any]]] = {"search": [], "screening": [], "forward_selection": []}
        kept = np.isnan(x).mean(axis=0) <= config.max_missing
        x = np.where(kept, x, np.nan)
        # The forests see no outcome, and are too slow to fit again in each inner fold.
        imputer = ForestImputer(config.seed).fit(x) if config.imputer == "miceforest" else None
        x = imputer.transform(x) if imputer else x
        scaler = Standardizer(Z_LIMIT).fit(x)
        self.z = scaler.transform(x)
        self.columns = np.flatnonzero(scaler.slope_)
        if not len(self.columns):
            raise InputError("no predictor varies in the training rows, or all are missing more often than max_missing")
        if config.screen:
            table = screen(self.z[:, self.columns], measured.astype(float)).assign(column=self.columns)
            self.log["screening"] = table.to_dict("records")
            self.columns = self.columns[table["dropped"] == ""]
        self.preparation = Preparation(
            imputer, scaler, kept, owner, shapley.background(self.z, owner, seed=config.seed)
        )
        self.folds = InnerFolds(x, y, groups, count=config.inner_folds, score=config.score, seed=config.seed)
        self.trials: dict[str, Trial] = {}
        self.models: dict[str, Classifier] = {}

    def result(self) -> Developed:
        config = self.config
        for name in [name for name in config.models if name in LEARNERS]:
            self.trials[name] = self._tuned(name, config.oversampling, config.search or (None,))
            self.models[name] = self._fitted(LEARNERS[name], self.trials[name])
        # TabPFN is there to be compared with: explaining it would take hours.
        ranked = sorted(self.trials, key=lambda name: (name == "tabpfn", -self.trials[name].score))
        learners = [name for name in ranked if name != "tabpfn"]
        for name in [name for name in config.models if name not in LEARNERS]:
            if name in ("average", "vote"):
                self._combine(name, learners[:2] if name == "average" else learners)
            else:
                self._wrap(name, next(learner for learner in learners if learner in SIMPLE_LEARNERS))
            self._record(name, "", self.trials[name])
        winner = max(self.trials, key=lambda name: (name != "tabpfn", self.trials[name].score))
        selected = self.models[winner]
        if winner in learners and (config.refine or config.forward_selection):
            best = self.trials[winner]
            if config.refine:
                best = max(
                    best, self._tuned(winner, (best.oversampling,), config.refine), key=lambda trial: trial.score
                )
            selected = self._fitted(
                LEARNERS[winner], self._forward_selection(winner, best) if config.forward_selection else best
            )
        selected = dataclasses.replace(selected, setting=f"{winner}: {selected.setting}".removesuffix(": "))
        return Developed({SELECTED: selected} | {name: self.models[name] for name in config.models}, winner, self.log)

    def _tuned(self, name: str, oversamplings: tuple[str, ...], searches: tuple[str | None, ...]) -> Trial:
        found = []
        for oversampling in oversamplings:
            tuner = Tuner(self.folds, LEARNERS[name], oversampling, self.columns)
            for search in searches:
                found.append(tuner.run(search, self.config.budget))
                self._record(name, search or "none", found[-1])
        return max(found, key=lambda trial: trial.score)

    def _record(self, name: str, search: str, trial: Trial) -> None:
        row = {"model": name, "search": search, "oversampling": trial.oversampling, self.config.score: trial.score}
        self.log["search"].append(row | {"settings": _described(trial.settings)})

    def _fitted(self, learner: Learner, trial: Trial, remark: str = "") -> Classifier:
        z, y = oversampled(self.z, self.y, trial.oversampling, self.config.seed)
        estimator = learner.fit(trial.settings, z[:, trial.columns], y, self.config.seed)
        remarks = [remark, _described(trial.settings)]
        if trial.oversampling != "none":
            remarks.append(f"{trial.oversampling} oversampling")
        if len(trial.columns) < len(self.columns):
            remarks.append(f"{len(set(self.owner[trial.columns]))} predictors")
        calibration = Calibration(trial.held_out, self.y, self.config.threshold)
        return Classifier(", ".join(filter(None, remarks)), self.preparation, trial.columns, calibration, estimator)

    def _combine(self, name: str, members: list[str]) -> None:
        """The average or the vote of the tuned learners `members`."""
        logs = np.mean(
            [self.models[member].calibration.log_proba(self.trials[member].held_out) for member in members], axis=0
        )
        calibration = Calibration(logs, self.y, self.config.threshold)
        self.trials[name] = Trial({}, "none", self.columns, round(self.folds.score(logs), 12), logs)
        models = [self.models[member] for member in members]
        self.models[name] = Classifier(
            " + ".join(members), self.preparation, self.columns, calibration, None, models, name == "vote"
        )

    def _wrap(self, name: str, base: str) -> None:
        """AdaBoost or bagging of the tuned learner `base`."""
        best = self.trials[base]

        def make(shape: tuple[int, ...], seed: int) -> Any:
            estimator = LEARNERS[base].make(shape, seed, **best.settings)
            if name == "bagged_best":
                return Bagged(estimator, seed)
            # AdaBoost's row weights add up to 1, which would multiply a penalty by the number of rows.
            if hasattr(estimator, "C"):
                estimator.C *= shape[0]
            return AdaBoostClassifier(estimator, n_estimators=20, learning_rate=0.5, random_state=seed)

        self.trials[name] = self.folds.attempt(Learner(make), {}, best.oversampling, self.columns)
        self.models[name] = self._fitted(Learner(make), self.trials[name], base)

    def _forward_selection(self, name: str, best: Trial) -> Trial:
        """The fewest leading predictors, by SHAP on the inner folds' held-out rows, that reach the best score."""
        learner = dataclasses.replace(LEARNERS[name], stages=(), staged=None)
        folds = self.folds
        shares = []
        owner = self.owner[self.columns]
        for (known, y), z, (_, rows) in zip(folds.training(best.oversampling), folds.z, folds.splits, strict=True):
            predict = partial(_log_odds, learner.fit(best.settings, known[:, self.columns], y, folds.seed))
            rows = np.random.default_rng(folds.seed).permutation(rows)[: _ROWS_FOR_RANKING // len(folds.splits)]
            starts = shapley.background(known[:, self.columns], owner, seed=folds.seed, count=_BACKGROUND_FOR_RANKING)
            values = shapley.shapley_values(
                predict, z[np.ix_(rows, self.columns)], starts, owner, np.arange(len(owner))
            )
            shares.append(np.abs(values).mean(axis=(0, 2)))
        ranked = [place for place in np.argsort(-np.mean(shares, axis=0), kind="stable") if place in owner]
        trials = []
        # Each of the first few sizes, then steps of about a third. The report lists this among its departures.
        for size in np.unique(np.geomspace(1, len(ranked), 2 + int(3.5 * np.log(len(ranked)))).round().astype(int)):
            trials.append(
                folds.attempt(learner, best.settings, best.oversampling, self.columns[np.isin(owner, ranked[:size])])
            )
            self.log["forward_selection"].append(
                {"size": size, self.config.score: trials[-1].score, "kept": ranked[:size]}
            )
        return max(trials, key=lambda trial: trial.score)


def _log_odds(estimator: Any, z: np.ndarray) -> np.ndarray:
    raw = scores(estimator, z)
    return raw - raw.mean(axis=1, keepdims=True)


def _described(settings: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in settings.items())
