"""Nested cross-validation of the forecasters, and of the choice among them."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone

from oct_pipeline.studies.config import ForecastConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.encoding import by_predictor
from oct_pipeline.studies.data.folds import Split, patient_folds
from oct_pipeline.studies.findings import BASELINE, SELECTED
from oct_pipeline.studies.forecast.forecasters import Forecaster, ForestForecaster, LassoForecaster, PCRForecaster
from oct_pipeline.studies.forecast.ngboost_forecaster import NGBoostForecaster
from oct_pipeline.studies.forecast.scoring import baseline_of, prediction_rows
from oct_pipeline.studies.task_runner import Arrays, Task

FoldKey = tuple[str, int, int]
"""A model's name, the repeat and the fold, both from 1."""


def forecaster(name: str, config: ForecastConfig, *, seed: int) -> Forecaster:
    paper = config.protocol == "paper"
    folds = config.inner_folds or (10 if paper else 5)
    if name == "ngboost":
        return NGBoostForecaster(folds, seed, config.distribution or ("negative_binomial" if paper else "auto"))
    if name == "random_forest":
        return ForestForecaster(folds, seed, 500 if paper else 100)
    return {"lasso": LassoForecaster, "pcr": PCRForecaster}[name](folds, seed)


def outer_splits(groups: np.ndarray, config: ForecastConfig) -> list[list[Split]]:
    """For each repeat, its folds. The paper's repeat is one visit of each patient, each left out in turn."""
    if config.protocol == "grouped":
        repeats = config.repeats or (5 if len(groups) <= 500 else 2 if len(groups) <= 2000 else 1)
        return [patient_folds(groups, config.folds, seed=config.seed + repeat) for repeat in range(repeats)]
    splits = []
    for repeat in range(config.repeats or 10):
        shuffled = np.random.default_rng(config.seed + repeat).permutation(len(groups))
        rows = shuffled[np.unique(groups[shuffled], return_index=True)[1]]
        splits.append([(np.delete(rows, place), rows[[place]]) for place in range(len(rows))])
    return splits


def fold_tasks(data: Dataset, config: ForecastConfig) -> dict[FoldKey, Task]:
    """By model, repeat and fold; the slowest model first, so that no worker is left with it at the end."""
    splits = outer_splits(data.groups, config)
    tasks = {}
    for name in sorted([*config.models, BASELINE], key=lambda name: name != "ngboost"):
        for repeat, folds in enumerate(splits):
            model = None if name == BASELINE else forecaster(name, config, seed=config.seed + repeat)
            for fold, split in enumerate(folds):
                tasks[name, repeat + 1, fold + 1] = partial(held_out, model, data.x, data.y, data.groups, split)
    return tasks


def held_out(model: Forecaster | None, x: np.ndarray, y: np.ndarray, groups: np.ndarray, split: Split) -> Arrays:
    """Without a model, the baseline: the training rows' median, and their distribution."""
    train, test = split
    if model is None:
        baseline = baseline_of(y[train])
        return {
            "rows": test,
            "mean": np.repeat(baseline["median"], len(test)),
            "pmf": np.tile(baseline["pmf"], (len(test), 1)),
        }
    fitted = clone(model).fit(x[train], y[train], groups[train])
    return {
        "rows": test,
        "mean": fitted.predict(x[test]),
        "pmf": fitted.predict_pmf(x[test]),
        "importance": fitted.importance_,
        "inner_score": np.array(fitted.inner_score_),
    }


def winners(folds: dict[FoldKey, Arrays], config: ForecastConfig) -> dict[tuple[int, int], str]:
    """For each repeat and fold, the model that scored best in the inner folds, which never saw the held-out rows."""
    places = sorted({(repeat, fold) for _, repeat, fold in folds})
    return {place: min(config.models, key=lambda name: folds[name, *place]["inner_score"].item()) for place in places}


def prediction_table(data: Dataset, config: ForecastConfig, folds: dict[FoldKey, Arrays]) -> pd.DataFrame:
    """A row for each model, repeat and held-out row; the index is the row of `data`."""
    parts = []
    for (model, repeat, fold), found in folds.items():
        rows = found["rows"]
        place = {"model": model, "repeat": repeat, "fold": fold}
        columns = prediction_rows(data.y[rows], found["mean"], found["pmf"], config, seed=[config.seed, repeat, fold])
        parts.append({name: np.full(len(rows), value) for name, value in place.items()} | {"row": rows} | columns)
    table = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    table = table.sort_values(["model", "repeat", "row"]).set_index("row")
    return pd.concat([data.identity(table.index.to_numpy()).set_axis(table.index), table], axis=1)


def importance_by_repeat(data: Dataset, folds: dict[FoldKey, Arrays]) -> pd.DataFrame:
    """Each model's own importance, averaged over a repeat's folds: a row for each model and repeat."""
    keys = [key for key in folds if key[0] not in (BASELINE, SELECTED)]
    values = by_predictor(np.array([folds[key]["importance"] for key in keys]), data.owner)
    return pd.DataFrame(values, pd.MultiIndex.from_tuples(keys), data.names).groupby(level=[0, 1]).mean()
