"""The parts of the report that every study has."""

from importlib.metadata import version

import numpy as np
import pandas as pd

from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Section, Table
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.encoding import by_predictor
from oct_pipeline.studies.findings import Findings

_MOST_MAPPED = 30


def cohort(data: Dataset) -> Section:
    flow = Table(pd.DataFrame(data.flow, columns=["rows", "count", "patients"]), "The flow of the cohort.")
    gaps = pd.DataFrame(by_predictor(np.isnan(data.x), data.owner) > 0, columns=data.names)
    worst = gaps.mean()[gaps.any()].sort_values(ascending=False, kind="stable").index[:_MOST_MAPPED]
    if not len(worst):
        return Section("Cohort", [flow, *data.table.notes, "No predictor has a missing value."])
    caption = (
        f"Missing values, dark, by row: {gaps.any().sum()} predictors have some, {gaps.to_numpy().mean():.1%} of all."
    )
    return Section("Cohort", [flow, *data.table.notes, charts.gap_map(gaps[worst], caption)])


def methods(findings: Findings, config: StudyConfig, method: dict[str, list[str]]) -> Section:
    data = findings.data
    features = "".join(f" The features' {name} was {' and '.join(used)}." for name, used in method.items() if used)
    text = (
        f"We analysed {len(data.y)} rows of {data.flow[-1][2]} patients, with {config.target} as the outcome and"
        f" {len(data.predictors)} candidate predictors.{features} {findings.methods} No patient's rows lay on both"
        " sides of a split. The validation is internal: it does not show how the model does in another clinic, nor"
        f" whether it does equally well in subgroups. The software was oct-pipeline {version('oct-pipeline')}, with"
        f" seed {config.seed}; study.json has every setting."
    )
    todo = "TRIPOD+AI also asks for what only you know: the source and dates of the data, eligibility, and ethics."
    return Section("Methods", [text, todo, *(f"Unlike the paper: {departure}" for departure in findings.departures)])
