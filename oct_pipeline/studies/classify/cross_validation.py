"""The whole procedure on each split of the patients, and the tables of what it predicted there."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.studies import saved
from oct_pipeline.studies.classify import scoring
from oct_pipeline.studies.classify.metrics import CALL_METRICS, auc_of, call_metrics, probability_metrics
from oct_pipeline.studies.classify.model_selection import develop
from oct_pipeline.studies.classify.targets import Classes
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import Split
from oct_pipeline.studies.findings import BASELINE, SELECTED
from oct_pipeline.studies.task_runner import Arrays


@dataclass(frozen=True, eq=False)
class Problem:
    """The arrays of a study. `y` numbers the classes, and `measured` is what they were cut from, if anything."""

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    owner: np.ndarray
    measured: np.ndarray | None


def on_split(problem: Problem, split: Split, config: ClassifyConfig, *, explained: int, keep: bool = False) -> Arrays:
    """Each model's probabilities and calls for the held-out rows, and the selected one's SHAP values for some."""
    train, test = split
    x, y = problem.x, problem.y
    measured = None if problem.measured is None else problem.measured[train]
    developed = develop(x[train], y[train], problem.groups[train], problem.owner, config, measured)
    selected = developed.models[SELECTED]
    found = {"rows": test, "winner": np.array(developed.winner), "setting": np.array(selected.setting)}
    if len(test):
        z = selected.preparation.transform(x[test])
        for name, model in developed.models.items():
            found |= {f"proba_{name}": model.proba_of_scaled(z), f"calls_{name}": model.calls_of_scaled(z)}
        shares = np.bincount(y[train]) / len(train)
        found[f"proba_{BASELINE}"], found[f"calls_{BASELINE}"] = scoring.baseline_answers(shares, len(test))
    if explained and developed.winner != "tabpfn":
        rows = np.random.default_rng(config.seed).permutation(test)[:explained]
        found |= {"explained": rows, "shap": selected.shap_values(x[rows])}
    if keep:
        log = json.dumps(developed.log, default=lambda value: None if value is pd.NA else value.item())
        found |= {"models": saved.packed(developed.models), "log": np.array(log)}
    return found


def prediction_table(data: Dataset, classes: Classes, splits: Sequence[Arrays], models: Sequence[str]) -> pd.DataFrame:
    parts = []
    for model in models:
        for fold, found in enumerate(splits, 1):
            rows, probabilities, calls = answers([found], model)
            columns = scoring.prediction_columns(classes.codes[rows], probabilities, calls, classes.names)
            parts.append(data.identity(rows).assign(model=model, fold=fold, **columns))
    return pd.concat(parts).sort_values(["model", "line"], kind="stable", ignore_index=True)


def gathered(splits: Sequence[Arrays], key: str) -> np.ndarray:
    return np.concatenate([found[key] for found in splits])


def answers(splits: Sequence[Arrays], model: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The splits' held-out rows together, and the model's probabilities and calls for them."""
    return gathered(splits, "rows"), gathered(splits, f"proba_{model}"), gathered(splits, f"calls_{model}")


def split_metrics(problem: Problem, split: Arrays, model: str) -> dict[str, float]:
    """Of one split's held-out rows, without intervals."""
    rows, probabilities, calls = answers([split], model)
    y = problem.y[rows]
    auc = auc_of(y, probabilities, is_baseline=model == BASELINE)(np.ones(len(y)))
    return {"auc": auc} | call_metrics(y, calls, probabilities.shape[1]) | probability_metrics(y, probabilities)


def metric_table(
    problem: Problem, folds: Sequence[Arrays], test: Arrays, models: Sequence[str], seed: int
) -> pd.DataFrame:
    """A row for each of `models`; the first is the chosen one."""

    def pooled(splits: Sequence[Arrays], model: str) -> dict[str, float]:
        rows, probabilities, calls = answers(splits, model)
        return scoring.classifier_metrics(
            problem.y[rows], probabilities, calls, problem.groups[rows], seed=seed, is_baseline=model == BASELINE
        )

    table = []
    for model in models:
        by_fold = pd.DataFrame([split_metrics(problem, found, model) for found in folds])[["auc", *CALL_METRICS]]
        row = {"model": model, "chosen": model == models[0]} | pooled(folds, model)
        row |= by_fold.mean().add_suffix("_fold_mean").to_dict() | by_fold.std().add_suffix("_fold_sd").to_dict()
        if len(test["rows"]):
            row |= {f"test_{name}": value for name, value in pooled([test], model).items()}
        table.append(row)
    return pd.DataFrame(table)
