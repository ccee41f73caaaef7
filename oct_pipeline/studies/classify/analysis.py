"""The classification study from end to end."""

import dataclasses
import json
from functools import partial

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.reports.study_page import Section
from oct_pipeline.studies import saved
from oct_pipeline.studies.characteristics import characteristics
from oct_pipeline.studies.classify import cross_validation, human_comparison, report, scoring, targets
from oct_pipeline.studies.classify.cross_validation import Problem, on_split
from oct_pipeline.studies.classify.custom_learners import TabPFN
from oct_pipeline.studies.classify.explanation import explain
from oct_pipeline.studies.classify.eye_symmetry import eye_symmetry
from oct_pipeline.studies.classify.learners import LEARNERS
from oct_pipeline.studies.classify.prediction import class_words
from oct_pipeline.studies.classify.simple_model_reports import describe
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import Split, patient_folds, patient_split
from oct_pipeline.studies.findings import BASELINE, SELECTED, Findings
from oct_pipeline.studies.task_runner import Arrays, TaskRunner
from oct_pipeline.studies.verdict import too_few_to_train

# Rows times predictors that are explained, over all splits together.
_EXPLAINED_CELLS, _MOST_EXPLAINED = 25_000, 800


def dataset(table: ClinicTable, config: ClassifyConfig) -> Dataset:
    if "tabpfn" in config.models:
        TabPFN.library()
    data = targets.dataset(table, config)
    for columns, cuts in ((config.human, config.cuts), (config.other_human, config.other_cuts)):
        for column in columns:
            human_comparison.human_calls(data, column, targets.classes_of(data, config, cuts))
    return data


def analyse(data: Dataset, config: ClassifyConfig, runner: TaskRunner) -> Findings:
    findings = _study(data, config, runner)
    if not config.other_cuts:
        return findings
    changes = {"cuts": config.other_cuts, "human": config.other_human, "other_cuts": (), "other_human": ()}
    other = _study(data, config.model_copy(update=changes), runner)
    name = f"{len(config.other_cuts) + 1}-classes"
    remark = Section("Other classes", [f"{name}/report.html has the same study with other cuts. {other.summary}"])
    return dataclasses.replace(findings, sections=[*findings.sections, remark], companions={name: other})


def _study(data: Dataset, config: ClassifyConfig, runner: TaskRunner) -> Findings:
    classes = targets.classes_of(data, config, config.cuts)
    y, groups = classes.codes, data.groups
    problem = Problem(data.x, y, groups, data.owner, data.y if config.cuts else None)
    splits = [patient_split(groups, config.test_share, seed=config.seed + k, classes=y) for k in range(config.repeats)]
    train, test = splits[0]
    folds, repeats = _run_splits(problem, splits, config, runner)
    final = repeats[0]

    models = saved.unpacked(final["models"])
    if len(config.models) == 1 and not config.refine and not config.forward_selection:
        del models[SELECTED]
    for model in models.values():
        model.classes = classes.names
    names = [*models, BASELINE]
    chosen = models[names[0]]
    metrics = cross_validation.metric_table(problem, folds, final, names, config.seed)
    if len(classes.names) == 2:
        metrics["threshold"] = metrics["model"].map({name: one.calibration.weights[0] for name, one in models.items()})
    metrics["setting"] = metrics["model"].map({name: model.setting for name, model in models.items()})

    tables = {"metrics.csv": metrics, "predictions.csv": cross_validation.prediction_table(data, classes, folds, names)}
    if len(test):
        tested = cross_validation.prediction_table(data, classes, [final], names)
        tables["test_predictions.csv"] = tested.drop(columns="fold")
        is_held = np.isin(np.arange(len(y)), test).astype(int)
        tables["characteristics_by_split.csv"] = characteristics(data, is_held, ["training", "test set"])
    tables["characteristics_by_class.csv"] = characteristics(data, y, [f"class {text}" for text in classes.meanings])
    if len(symmetry := eye_symmetry(data)):
        tables["eye_symmetry.csv"] = symmetry
    if config.repeats > 1:
        scores = [
            cross_validation.split_metrics(problem, one, SELECTED) | {"setting": str(one["setting"])} for one in repeats
        ]
        tables["repeats.csv"] = pd.DataFrame(scores, range(1, len(scores) + 1)).reset_index(names="split")
    if config.human:
        tables["human.csv"] = _human(data, classes, config, [final] if len(test) else folds, names[0])
    tables |= _log_tables(json.loads(str(final["log"])), data)
    explained, explanation_tables = explain(
        data, classes, repeats if config.repeats > 1 else folds, chosen, train, config
    )
    described, description_tables = describe(models, data, classes, train)
    tables |= explanation_tables | description_tables

    winner = str(final["winner"])
    too_often_missing = [data.names[place] for place in np.unique(data.owner[~chosen.preparation.kept])]
    sections = [
        *report.performance(tables, classes, config, winner, [str(fold["winner"]) for fold in folds]),
        report.development(tables, config, too_often_missing),
        Section("What drives the predictions", explained),
        Section("The simple models", described),
        report.characteristics(tables),
    ]
    events, counted = scoring.rarest_class(y[train], groups[train], class_words(classes.names, config))
    return Findings(
        data=data,
        config=config,
        tables=tables,
        models=models,
        baseline={"shares": (np.bincount(y[train]) / len(train)).tolist()},
        summary=report.summary(metrics, classes, config, winner),
        warnings=too_few_to_train(events, data.x.shape[1], counted=counted),
        sections=[section for section in sections if section.items],
        methods=report.methods(config, len(test)),
        departures=report.departures(config),
    )


def _run_splits(
    problem: Problem, splits: list[Split], config: ClassifyConfig, runner: TaskRunner
) -> tuple[list[Arrays], list[Arrays]]:
    """The results of the folds within the first split's training rows, and of the splits. The first has the models."""
    train = splits[0][0]
    folds = [
        (train[known], train[held])
        for known, held in patient_folds(
            problem.groups[train], config.folds, seed=config.seed, classes=problem.y[train]
        )
    ]
    # The rows to explain are shared among the repeated splits if there are any, and otherwise among the folds.
    explained = min(_EXPLAINED_CELLS // (problem.owner.max() + 1), _MOST_EXPLAINED)
    if len(splits) > 1:
        in_split, in_fold = max(explained // len(splits), 10), 0
    else:
        in_split, in_fold = 0, max(explained // len(folds), 10)
    tasks = [partial(on_split, problem, splits[0], config, explained=in_split, keep=True)]
    tasks += [partial(on_split, problem, fold, config, explained=in_fold) for fold in folds]
    final, *fold_results = runner.run("Folds", tasks)
    if len(splits) == 1:
        return fold_results, [final]
    winner = str(final["winner"])
    alone = config.model_copy(update={"models": (winner,)}) if winner in LEARNERS else config
    repeats = runner.run(
        "Repeats", [partial(on_split, problem, split, alone, explained=in_split) for split in splits[1:]]
    )
    return fold_results, [final, *repeats]


def _human(
    data: Dataset, classes: targets.Classes, config: ClassifyConfig, splits: list[Arrays], model: str
) -> pd.DataFrame:
    rows, probabilities, calls = cross_validation.answers(splits, model)
    found = {}
    for column in config.human:
        called = human_comparison.human_calls(data, column, classes)[rows]
        if (called >= 0).any():
            found[column] = human_comparison.against_human(
                classes.codes[rows], probabilities, calls, called, data.groups[rows], seed=config.seed
            )
    return pd.concat(found, names=["column"]).reset_index("column") if found else pd.DataFrame({"column": config.human})


def _log_tables(log: dict[str, list[dict]], data: Dataset) -> dict[str, pd.DataFrame]:
    """The steps of the saved model's development, with names in place of numbers."""
    for row in log["screening"]:
        row["column"] = data.column_names[row["column"]]
    earlier: list[int] = []
    for row in log["forward_selection"]:
        kept = row.pop("kept")
        row["added"] = ", ".join(data.names[place] for place in kept[len(earlier) :])
        earlier = kept
    tables = {f"{name}.csv": pd.DataFrame(rows) for name, rows in log.items() if rows}
    if log["screening"]:
        tables["screening.csv"] = (
            tables["screening.csv"].set_index("column").reset_index().astype({"lasso_entry": "Int64"})
        )
    return tables
