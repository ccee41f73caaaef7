"""What a study finds, before any of it is written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from oct_pipeline.reports.study_page import Section
from oct_pipeline.studies.data.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Findings:
    data: Dataset
    tables: dict[str, pd.DataFrame]
    """By file name; always metrics.csv, predictions.csv and importance.csv."""
    models: dict[str, Any]
    """Fitted on the training rows, by name. The first is the chosen one."""
    summary: str
    sections: list[Section]
    methods: str
    departures: list[str]
    companions: dict[str, Findings] = field(default_factory=dict)
    """Further studies of the same rows, by the name of their folder."""
