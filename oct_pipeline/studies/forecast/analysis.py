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
from oct_pipeline.studies.findings import Findings
from oct_pipeline.studies.forecast import cross_validation, report
from oct_pipeline.studies.forecast.forecasters import Forecaster, check_counts
from oct_pipeline.studies.forecast.ngboost_forecaster import NGBoostForecaster
from oct_pipeline.studies.work import Arrays, Work

_MOST_EXPLAINED, MOST_LEFT_OUT_IN_TURN = 1000, 500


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


def analyse(data: Dataset, config: ForecastConfig, work: Work) -> Findings:
    tasks = cross_validation.fold_tasks(data, config)
    finals = [
        partial(_fitted, cross_validation.forecaster(name, config, seed=config.seed), data.x, data.y, data.groups)
        for name in config.models
    ]
    results = work.run("Fitting", [*finals, *tasks.values()])
    fitted: dict[str, Arrays] = dict(zip(config.models, results, strict=False))
    folds = dict(zip(tasks, results[len(finals) :], strict=True))

    predictions = cross_validation.prediction_table(data, config, folds)
    metrics = cross_validation.metric_table(data, config, predictions)
    chosen = metrics["model"][metrics["chosen"]].item()
    models = {name: saved.unpacked(fitted[name]["model"]) for name in sorted(fitted, key=lambda name: name != chosen)}
    metrics["setting"] = metrics["model"].map({name: model.setting_ for name, model in models.items()})
    by_repeat = cross_validation.importance_by_repeat(data, folds)
    means = by_repeat.groupby(level=0).mean().T
    importance = pd.concat([means[chosen].rename("importance"), means[list(config.models)]], axis=1)
    shap = None
    if "ngboost" in fitted:
        explained = fitted["ngboost"]
        shap = pd.DataFrame(by_predictor(explained["shap"], data.owner), explained["explained"], data.names)
        importance["ngboost_shap"] = shap.abs().mean()
    importance = importance.sort_values("importance", ascending=False, kind="stable").reset_index(names="predictor")

    pmfs = {
        row: pmf
        for (model, repeat, _), found in folds.items()
        if (model, repeat) == (chosen, 1)
        for row, pmf in zip(found["rows"], found["pmf"], strict=True)
    }
    return Findings(
        data,
        {"metrics.csv": metrics, "predictions.csv": predictions.reset_index(drop=True), "importance.csv": importance},
        models,
        report.summary(metrics, config),
        report.sections(data, config, metrics, predictions, by_repeat, shap, pmfs),
        report.methods(config, predictions),
        report.departures(config),
    )


def _fitted(model: Forecaster, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Arrays:
    found = {"model": saved.packed(model.fit(x, y, groups))}
    if isinstance(model, NGBoostForecaster):
        rows = np.random.default_rng(model.seed).permutation(len(y))[:_MOST_EXPLAINED]
        found |= {"explained": rows, "shap": model.shap_values(x[rows])}
    return found
