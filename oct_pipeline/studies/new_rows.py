"""Reading a new table for a saved study, as `predict` and `validate` do."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.conventions import Conventions, MissingValues, missing_by_column
from oct_pipeline.cohort.reading import TableSource
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.study_table import read_new_table
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.saved import SavedStudy
from oct_pipeline.tables.dates import DateOrder

# Settings that concern the training alone, and their values when a saved model is only scored.
_NOT_FOR_SCORING = {"exclude": (), "test": None, "human": (), "other_human": (), "protocol": "grouped"}


@dataclass(frozen=True)
class TableOptions:
    """How the new table differs from the study's own. `predict` explains each."""

    columns: Mapping[str, str] | None = None
    units: Mapping[str, str] | None = None
    recode: Mapping[str, Mapping[str, str]] | None = None
    missing_values: MissingValues = ()
    date_order: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    right_eye: str | None = None


def read_for(
    saved: SavedStudy, source: TableSource, options: TableOptions, *, labelled: bool
) -> tuple[ClinicTable, SavedStudy]:
    """The table, and the study with the eye's column that the user named for it, if any."""
    config, headings = saved.config, dict(options.columns or {})
    if "eye" in headings:
        config = config.model_copy(update={"eye": "eye" if headings["eye"] else ""})
    missing = missing_by_column(options.missing_values)
    units, recode = options.units or {}, options.recode or {}
    conventions = Conventions(options.date_order, options.decimal, missing, units, options.right_eye, recode, "predict")
    needed = [predictor.name for predictor in saved.predictors]
    if labelled and not getattr(config, "improved", None):
        needed.append(config.target)
    table = read_new_table(source, config, saved.columns, needed=needed, headings=headings, conventions=conventions)
    return table, dataclasses.replace(saved, config=config)


def labelled_rows(table: ClinicTable, config: StudyConfig, predictors: Sequence[str]) -> Dataset:
    """The rows of a new table that a model with these `predictors` can be scored on."""
    settings = {key: value for key, value in _NOT_FOR_SCORING.items() if hasattr(config, key)}
    config = config.model_copy(update=settings | {"predictors": tuple(predictors)})
    return study_kind(config.kind).dataset(table, config)


def check_model_name(saved: SavedStudy, model: str | None) -> None:
    if model and model not in saved.models:
        raise InputError(f'the study has no model "{model}"; it has {", ".join(saved.models)}')
