"""The forecast study from end to end."""

from functools import partial

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.errors import InputError
from oct_pipeline.studies import saved
from oct_pipeline.studies.config import ForecastConfig
from oct_pipeline.studies.data.dataset import Dataset, build_dataset
from oct_pipeline.studies.data.derived import read_numbers, with_derived
from oct_pipeline.studies.data.encoding import by_predictor
from oct_pipeline.studies.findings import BASELINE, SELECTED, Findings
from oct_pipeline.studies.forecast import cross_validation, report, scoring
from oct_pipeline.studies.forecast.forecasters import Forecaster, ForestForecaster, check_counts
from oct_pipeline.studies.task_runner import Arrays, TaskRunner
from oct_pipeline.studies.verdict import too_few_to_train

MOST_LEFT_OUT_IN_TURN = 500
# A forest's deep trees take longer to explain.
_MOST_EXPLAINED, _MOST_EXPLAINED_BY_FOREST = 1000, 150


def dataset(table: ClinicTable, config: ForecastConfig) -> Dataset:
    table = with_derived(table, config, [config.target])
    data = build_dataset(table, config, read_numbers(table, table.require(config.target), config))
    check_counts(data.y, config.target)
    if np.ptp(data.y) == 0:
        raise InputError(f"{config.target} is {data.y[0]:g} in every row, so there is nothing to forecast")
    if config.protocol == "paper" and data.flow[-1][2] > MOST_LEFT_OUT_IN_TURN:
        raise InputError(
            f'protocol = "paper" leaves out each patient in turn, and takes at most {MOST_LEFT_OUT_IN_TURN}'
        )
    return data


def analyse(data: Dataset, config: ForecastConfig, runner: TaskRunner) -> Findings:
    tasks = cross_validation.fold_tasks(data, config)
    finals = [
        partial(_fitted, cross_validation.forecaster(name, config, seed=config.seed), data.x, data.y, data.groups)
        for name in config.models
    ]
    results = runner.run("Fitting", [*finals, *tasks.values()])
    models: dict[str, Forecaster] = {
        name: saved.unpacked(found["model"]) for name, found in zip(config.models, results, strict=False)
    }
    folds = dict(zip(tasks, results[len(finals) :], strict=True))

    winner = min(models, key=lambda name: models[name].inner_score_)
    settings = {name: model.setting_ for name, model in models.items()}
    fold_winners = cross_validation.winners(folds, config)
    if len(models) > 1:
        folds |= {(SELECTED, *place): folds[name, *place] for place, name in fold_winners.items()}
        models = {SELECTED: models[winner]} | models
        settings[SELECTED] = f"{winner}: {settings[winner]}"
    predictions = cross_validation.prediction_table(data, config, folds)
    metrics = scoring.metric_table(data, config, predictions, [*models, BASELINE])
    metrics["setting"] = metrics["model"].map(settings)

    by_repeat = cross_validation.importance_by_repeat(data, folds)
    means = by_repeat.groupby(level=0).mean().T
    importance = pd.concat([means[winner].rename("importance"), means[list(config.models)]], axis=1)
    shap = _shap_values(models[winner], data)
    importance["shap"] = shap.abs().mean()
    if "ngboost" in models:
        importance["ngboost_shap"] = (
            (shap if winner == "ngboost" else _shap_values(models["ngboost"], data)).abs().mean()
        )
    importance = importance.sort_values("importance", ascending=False, kind="stable").reset_index(names="predictor")

    first_repeat = [found for (name, repeat, _), found in folds.items() if (name, repeat) == (next(iter(models)), 1)]
    pmfs = {row: pmf for found in first_repeat for row, pmf in zip(found["rows"], found["pmf"], strict=True)}
    caption = report.choice_caption(winner, fold_winners.values(), config)
    return Findings(
        data=data,
        config=config,
        tables={
            "metrics.csv": metrics,
            "predictions.csv": predictions.reset_index(drop=True),
            "importance.csv": importance,
        },
        models=models,
        baseline=scoring.baseline_of(data.y),
        summary=report.summary(metrics, winner),
        warnings=too_few_to_train(data.groups.max() + 1, data.x.shape[1]),
        sections=[
            *report.performance(metrics, predictions, winner, caption),
            report.drivers(data, config, by_repeat, shap, winner),
            report.examples(data, config, pmfs),
        ],
        methods=report.methods(config, predictions),
        departures=report.departures(config),
    )


def _fitted(model: Forecaster, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Arrays:
    return {"model": saved.packed(model.fit(x, y, groups))}


def _shap_values(model: Forecaster, data: Dataset) -> pd.DataFrame:
    """For a sample of the rows, which are the index."""
    count = _MOST_EXPLAINED_BY_FOREST if isinstance(model, ForestForecaster) else _MOST_EXPLAINED
    rows = np.random.default_rng(model.seed).permutation(len(data.y))[:count]
    return pd.DataFrame(by_predictor(model.shap_values(data.x[rows]), data.owner), rows, data.names)
