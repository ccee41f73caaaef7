"""The parts of the report that every kind of study has: the cohort and the methods."""

import dataclasses
from importlib.metadata import version

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import predictor_words
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Section, Table
from oct_pipeline.studies.characteristics import characteristics, characteristics_table
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.encoding import Predictor, by_predictor
from oct_pipeline.studies.findings import Findings

_MOST_MAPPED = 30
_COHORT_CAPTIONS = {
    "characteristics.csv": "Table 1",
    "characteristics_kept_and_dropped.csv": "Eyes that were kept, against those with no usable row",
}


def cohort_tables(data: Dataset) -> dict[str, pd.DataFrame]:
    """By file name: Table 1 and, if any eye was left out whole, the kept eyes against the dropped ones."""
    described = data
    if data.y.dtype.kind == "f":
        predictors = [Predictor(data.config.target), *data.predictors]
        described = dataclasses.replace(data, x=np.column_stack([data.y, data.x]), predictors=predictors)
    tables = {"characteristics.csv": characteristics(described, np.zeros(len(data.y), int), ["all patients"])}
    if dropped := data.dropped:
        both = dataclasses.replace(
            data, x=np.vstack([data.x, dropped.x]), patients=np.r_[data.patients, dropped.patients]
        )
        sides = np.repeat([0, 1], [len(data.x), len(dropped.x)])
        tables["characteristics_kept_and_dropped.csv"] = characteristics(both, sides, ["kept", "dropped"])
    return tables


def cohort(data: Dataset, tables: dict[str, pd.DataFrame]) -> Section:
    """`tables` include the `cohort_tables`."""
    flow = Table(pd.DataFrame(data.flow, columns=["rows", "count", "patients"]), "The flow of the cohort.")
    described = [characteristics_table(tables[name], text) for name, text in _COHORT_CAPTIONS.items() if name in tables]
    eyes, patients = len(set(data.eyes)), len(set(data.groups))
    if eyes > patients:
        flow = Table(flow.frame, f"{flow.caption} The rows that are left are of {eyes} eyes of {patients} patients.")
    return Section("Cohort", [flow, *data.table.notes, *described, _missing_values(data)])


def methods(findings: Findings, method: dict[str, list[str]]) -> Section:
    data, config = findings.data, findings.config
    features = "".join(f" The features' {name} was {' and '.join(used)}." for name, used in method.items() if used)
    text = (
        f"We analysed {len(data.y)} rows of {data.flow[-1][2]} patients, with {predictor_words(config.target)} as the"
        f" outcome and {len(data.predictors)} candidate predictors.{features} {findings.methods} No patient's rows lay"
        " on both sides of a split. Cross-validation is internal: it does not show how the model does in another"
        f" clinic, nor whether it does equally well in subgroups. The software was oct-pipeline"
        f" {version('oct-pipeline')}, with seed {config.seed}; study.json has every setting."
    )
    todo = "TRIPOD+AI also asks for what only you know: the source and dates of the data, eligibility, and ethics."
    return Section("Methods", [text, todo, *(f"Unlike the paper: {departure}" for departure in findings.departures)])


def _missing_values(data: Dataset) -> Item:
    gaps = pd.DataFrame(by_predictor(np.isnan(data.x), data.owner) > 0, columns=data.names)
    worst = gaps.mean()[gaps.any()].sort_values(ascending=False, kind="stable").index[:_MOST_MAPPED]
    if not len(worst):
        return "No predictor has a missing value."
    caption = (
        f"Missing values, dark, by row: {gaps.any().sum()} predictors have some, {gaps.to_numpy().mean():.1%} of all."
    )
    return charts.gap_map(gaps[worst], caption)
