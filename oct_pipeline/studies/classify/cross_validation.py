"""The whole procedure on each split of the patients, and the tables of what it predicted there."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.studies import saved
from oct_pipeline.studies.classify.metrics import CALL_METRICS, call_metrics, macro_auc, probability_metrics
from oct_pipeline.studies.classify.model_selection import SELECTED, develop
from oct_pipeline.studies.classify.targets import Classes
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import Split, with_interval
from oct_pipeline.studies.work import Arrays

BASELINE = "baseline"


@dataclass(frozen=True, eq=False)
class Problem:
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    owner: np.ndarray
    measured: np.ndarray | None


def on_split(problem: Problem, split: Split, config: ClassifyConfig, *, explained: int, keep: bool = False) -> Arrays:
    """Each model's probabilities and calls for the held-out rows, and the selected one's SHAP values for some."""
    (train, test), x, y = split, problem.x, problem.y
    measured = None if problem.measured is None else problem.measured[train]
    developed = develop(x[train], y[train], problem.groups[train], problem.owner, config, measured)
    selected = developed.models[SELECTED]
    found = {"rows": test, "winner": np.array(developed.winner), "setting": np.array(selected.setting)}
    if len(test):
        z, shares = selected.preparation.transform(x[test]), np.bincount(y[train]) / len(train)
        for name, model in developed.models.items():
            found |= {f"proba_{name}": model.proba_of_scaled(z), f"calls_{name}": model.calls_of_scaled(z)}
        found |= {
            f"proba_{BASELINE}": np.tile(shares, (len(test), 1)),
            f"calls_{BASELINE}": np.full(len(test), shares.argmax()),
        }
    if explained and developed.winner != "tabpfn":
        rows = np.random.default_rng(config.seed).permutation(test)[:explained]
        found |= {"explained": rows, "shap": selected.shap_values(x[rows])}
    if keep:
        log = json.dumps(developed.log, default=lambda value: None if value is pd.NA else value.item())
        found |= {"models": saved.packed(developed.models), "log": np.array(log)}
    return found


def prediction_table(data: Dataset, classes: Classes, splits: Sequence[Arrays], models: Sequence[str]) -> pd.DataFrame:
    parts, names = [], np.array(classes.names, object)
    for model in models:
        for fold, found in enumerate(splits, 1):
            rows, probabilities = found["rows"], found[f"proba_{model}"]
            columns = {f"probability_{name}": values for name, values in zip(names, probabilities.T, strict=True)}
            part = data.identity(rows).assign(model=model, fold=fold, observed=names[classes.codes[rows]], **columns)
            parts.append(part.assign(predicted=names[found[f"calls_{model}"]]))
    return pd.concat(parts).sort_values(["model", "line"], kind="stable", ignore_index=True)


def gathered(splits: Sequence[Arrays], key: str) -> np.ndarray:
    return np.concatenate([found[key] for found in splits])


def split_metrics(
    problem: Problem, splits: Sequence[Arrays], model: str, *, seed: int | None = None
) -> dict[str, float]:
    """Of the splits' held-out rows together; with a seed, also the AUC's interval from resampling patients."""
    rows, probabilities, calls = (gathered(splits, key) for key in ("rows", f"proba_{model}", f"calls_{model}"))
    y = problem.y[rows]
    # The baseline differs between folds only by what was left out, which would rank the rows backwards.
    auc = macro_auc(y, probabilities * (model != BASELINE))
    ranking = (
        {"auc": auc(np.ones(len(y)))} if seed is None else with_interval("auc", auc, problem.groups[rows], seed=seed)
    )
    return ranking | call_metrics(y, calls, probabilities.shape[1]) | probability_metrics(y, probabilities)


def metric_table(
    problem: Problem, folds: Sequence[Arrays], test: Arrays, models: Sequence[str], seed: int
) -> pd.DataFrame:
    rows = []
    for model in models:
        by_fold = pd.DataFrame([split_metrics(problem, [found], model) for found in folds])[["auc", *CALL_METRICS]]
        row = {"model": model, "chosen": model == models[0]} | split_metrics(problem, folds, model, seed=seed)
        row |= by_fold.mean().add_suffix("_fold_mean").to_dict() | by_fold.std().add_suffix("_fold_sd").to_dict()
        if len(test["rows"]):
            row |= {f"test_{name}": value for name, value in split_metrics(problem, [test], model, seed=seed).items()}
        rows.append(row)
    return pd.DataFrame(rows)
