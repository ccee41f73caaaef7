"""The classification study from end to end."""

import dataclasses
import json
from functools import partial

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.reports.study_page import Section
from oct_pipeline.studies import saved
from oct_pipeline.studies.classify import cross_validation, human_comparison, report, targets
from oct_pipeline.studies.classify.cross_validation import BASELINE, Problem, on_split
from oct_pipeline.studies.classify.custom_learners import TabPFN
from oct_pipeline.studies.classify.explanation import explain
from oct_pipeline.studies.classify.learners import LEARNERS
from oct_pipeline.studies.classify.model_selection import SELECTED
from oct_pipeline.studies.classify.simple_model_reports import describe
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import patient_folds, patient_split
from oct_pipeline.studies.findings import Findings
from oct_pipeline.studies.work import Arrays, Work

# Rows times predictors that are explained, over all splits together.
_EXPLAINED_CELLS, _MOST_EXPLAINED = 25_000, 800


def dataset(table: ClinicTable, config: ClassifyConfig) -> Dataset:
    if "tabpfn" in config.models:
        TabPFN.library()
    data = targets.dataset(table, config)
    for column in config.human:
        human_comparison.human_calls(data, column, targets.classes_of(data, config, config.cuts))
    return data


def analyse(data: Dataset, config: ClassifyConfig, work: Work) -> Findings:
    findings = _study(data, config, work)
    if not config.other_cuts:
        return findings
    other = _study(data, config.model_copy(update={"cuts": config.other_cuts, "human": ()}), work)
    name = f"{len(config.other_cuts) + 1}-classes"
    remark = Section("Other classes", [f"{name}/report.html has the same study with other cuts. {other.summary}"])
    return dataclasses.replace(findings, sections=[*findings.sections, remark], companions={name: other})


def _study(data: Dataset, config: ClassifyConfig, work: Work) -> Findings:
    classes = targets.classes_of(data, config, config.cuts)
    y, groups = classes.codes, data.groups
    problem = Problem(data.x, y, groups, data.owner, data.y if config.cuts else None)
    splits = [patient_split(groups, config.test_share, seed=config.seed + k, classes=y) for k in range(config.repeats)]
    train, test = splits[0]
    inner = patient_folds(groups[train], config.folds, seed=config.seed, classes=y[train])
    repeated = config.repeats > 1
    each = max(
        min(_EXPLAINED_CELLS // len(data.names), _MOST_EXPLAINED) // (config.repeats if repeated else len(inner)), 10
    )
    tasks = [partial(on_split, problem, splits[0], config, explained=each * repeated, keep=True)]
    tasks += [
        partial(on_split, problem, (train[a], train[b]), config, explained=each * (not repeated)) for a, b in inner
    ]
    final, *folds = work.run("Folds", tasks)
    repeats = [final]
    if repeated:
        winner = str(final["winner"])
        alone = config.model_copy(update={"models": (winner,)}) if winner in LEARNERS else config
        repeats += work.run(
            "Repeats", [partial(on_split, problem, split, alone, explained=each) for split in splits[1:]]
        )

    models = saved.unpacked(final["models"])
    if len(config.models) == 1 and not config.refine and not config.forward_selection:
        del models[SELECTED]
    for model in models.values():
        model.classes = classes.names
    names, chosen = [*models, BASELINE], next(iter(models))
    metrics = cross_validation.metric_table(problem, folds, final, names, config.seed)
    if len(classes.names) == 2:
        metrics["threshold"] = metrics["model"].map(
            {name: model.calibration.weights[0] for name, model in models.items()}
        )
    metrics["setting"] = metrics["model"].map({name: model.setting for name, model in models.items()})
    tables = {"metrics.csv": metrics, "predictions.csv": cross_validation.prediction_table(data, classes, folds, names)}
    if len(test):
        tables["test_predictions.csv"] = cross_validation.prediction_table(data, classes, [final], names).drop(
            columns="fold"
        )
        held = np.isin(np.arange(len(y)), test).astype(int)
        tables["characteristics_by_split.csv"] = human_comparison.characteristics(data, held, ["training", "test"])
    tables["characteristics_by_class.csv"] = human_comparison.characteristics(
        data, y, [f"class {text}" for text in classes.meanings]
    )
    if repeated:
        scores = [
            cross_validation.split_metrics(problem, [found], SELECTED) | {"setting": str(found["setting"])}
            for found in repeats
        ]
        tables["repeats.csv"] = pd.DataFrame(scores, range(1, len(scores) + 1)).reset_index(names="split")
    if config.human:
        tables["human.csv"] = _human(data, classes, config, [final] if len(test) else folds, chosen)
    tables |= _log_tables(json.loads(str(final["log"])), data)
    explained, explanation_tables = explain(
        data, classes, repeats if repeated else folds, models[chosen], train, seed=config.seed
    )
    described, description_tables = describe(models, data, classes, train)
    tables |= explanation_tables | description_tables
    gappy = [
        name for place, name in enumerate(data.names) if not models[chosen].preparation.kept[data.owner == place].all()
    ]
    sections = [
        *report.performance(tables, classes, config, folds, final),
        report.development(tables, config, gappy),
        Section("What drives the predictions", explained),
        Section("The simple models", described),
        report.characteristics(tables),
    ]
    return Findings(
        data,
        tables,
        models,
        report.summary(metrics, classes, config),
        [section for section in sections if section.items],
        report.methods(config, classes, len(test)),
        report.departures(config),
    )


def _human(
    data: Dataset, classes: targets.Classes, config: ClassifyConfig, splits: list[Arrays], model: str
) -> pd.DataFrame:
    rows, calls = cross_validation.gathered(splits, "rows"), cross_validation.gathered(splits, f"calls_{model}")
    found = {
        column: human_comparison.against_human(classes.codes[rows], calls, called, len(classes.names))
        for column in config.human
        if ((called := human_comparison.human_calls(data, column, classes)[rows]) >= 0).any()
    }
    return pd.concat(found, names=["column"]).reset_index("column") if found else pd.DataFrame({"column": config.human})


def _log_tables(log: dict[str, list[dict]], data: Dataset) -> dict[str, pd.DataFrame]:
    """The steps of the saved model's development, with names in place of numbers."""
    for row in log["screening"]:
        row["column"] = data.column_names[row["column"]]
    earlier: list[int] = []
    for row in log["forward_selection"]:
        kept = row.pop("kept")
        row["added"], earlier = ", ".join(data.names[place] for place in kept[len(earlier) :]), kept
    tables = {f"{name}.csv": pd.DataFrame(rows) for name, rows in log.items() if rows}
    if log["screening"]:
        tables["screening.csv"] = (
            tables["screening.csv"].set_index("column").reset_index().astype({"lasso_entry": "Int64"})
        )
    return tables
