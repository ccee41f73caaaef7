"""What every kind of study provides. The verbs know a kind through this protocol alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from oct_pipeline.cohort.clinic_table import ClinicTable
    from oct_pipeline.reports.study_page import Section
    from oct_pipeline.studies.data.dataset import Dataset
    from oct_pipeline.studies.findings import Findings, Scorecard
    from oct_pipeline.studies.saved import SavedStudy
    from oct_pipeline.studies.task_runner import TaskRunner


class StudyKind(Protocol):
    """Met by the module `kind.py` in each kind's folder.

    `config` is of the kind's own class in `config.KINDS`, and `model` is one of the models in its `Findings`.
    `x` is the matrix of `table`, read by the saved study's predictors.
    """

    def dataset(self, table: ClinicTable, config: Any) -> Dataset:
        """The usable rows and their outcome. Raises `InputError` if the study cannot be done on them."""

    def analyse(self, data: Dataset, config: Any, runner: TaskRunner) -> Findings:
        """Cross-validate the models, fit them on all training rows, and describe the result."""

    def prepare(self, table: ClinicTable, saved: SavedStudy) -> ClinicTable:
        """A new table with any columns that this kind derives before the predictors are read."""

    def predict(
        self, model: Any, x: np.ndarray, table: ClinicTable, saved: SavedStudy, *, explain: bool
    ) -> pd.DataFrame:
        """A row of predictions for each row of `x`; with `explain`, also `shap_<predictor>`."""

    def draw(
        self, model: Any, x: np.ndarray, table: ClinicTable, saved: SavedStudy, *, rows: np.ndarray, captions: list[str]
    ) -> Section:
        """Pictures of the predictions for these `rows`."""

    def score(self, saved: SavedStudy, data: Dataset, *, model: str | None = None) -> Scorecard:
        """How the saved model, or the one named, does on labelled rows that it has not seen.

        A measure that the rows cannot give, such as the AUC of a single class, is NaN.
        """

    def score_sections(self, scorecard: Scorecard, saved: SavedStudy) -> list[Section]:
        """The tables and pictures of a scorecard."""


def study_kind(name: str) -> StudyKind:
    """The kind that a config names. Each is imported only when it is used, since their libraries are slow to load."""
    if name == "forecast":
        from oct_pipeline.studies.forecast import kind as forecast

        return forecast
    if name == "trajectory":
        from oct_pipeline.studies.trajectory import kind as trajectory

        return trajectory
    if name == "classify":
        from oct_pipeline.studies.classify import kind as classify

        return classify
    raise ValueError(f"no kind of study is called {name}")
