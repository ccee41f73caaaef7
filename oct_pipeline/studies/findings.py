"""What a study finds, and how a saved one scores, before any of it is written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from oct_pipeline.reports.study_page import Section
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.dataset import Dataset

BASELINE = "baseline"
"""The row of the metrics that uses no predictor."""
SELECTED = "selected"
"""The row of the metrics for the whole procedure, which chooses among the models anew in each fold."""


@dataclass(frozen=True, eq=False)
class Findings:
    data: Dataset
    config: StudyConfig
    tables: dict[str, pd.DataFrame]
    """By file name; always metrics.csv, predictions.csv and importance.csv."""
    models: dict[str, Any]
    """Fitted on the training rows, by name. `predict` uses the first."""
    baseline: dict[str, list[float]]
    """What the baseline learnt from the training rows, in the kind's own terms."""
    summary: str
    """The verdict in words, then the main figures."""
    warnings: list[str]
    sections: list[Section]
    methods: str
    departures: list[str]
    """How the study differs from the paper behind its preset, if it has one."""
    companions: dict[str, Findings] = field(default_factory=dict)
    """Further studies of the same rows, by the name of their folder."""


@dataclass(frozen=True, eq=False)
class Scorecard:
    """A saved model on new labelled rows."""

    metrics: pd.DataFrame
    """A row for the model, then one for the baseline, with the columns of a study's metrics.csv."""
    predictions: pd.DataFrame
    """With the columns of a study's predictions.csv."""
    verdict: str
    warnings: list[str]
