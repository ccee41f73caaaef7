"""Predictors as a matrix of numbers, made in the same way for training and for prediction."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.date_columns import holds_dates
from oct_pipeline.cohort.describe import describe, record
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.derived import describe_column

MAX_CATEGORIES = 50


@dataclass(frozen=True)
class Predictor:
    """A number, or a category with `levels`, which gets a 0/1 column for each level after the first."""

    name: str
    levels: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels[1:]] if self.levels else [self.name]

    def read(self, table: ClinicTable) -> tuple[np.ndarray, np.ndarray]:
        """The columns, with NaN where the value is missing; and the rows with an unseen level, which count as that."""
        values = read_values(table, describe(table, table.require(self.name), "predictor"))
        if not self.levels:
            return values.astype(float)[:, None], np.zeros(len(table), bool)
        codes = pd.Index(self.levels, dtype=object).get_indexer(pd.Index(values, dtype=object))
        # The code -1 picks the last row, of NaN.
        indicators = np.vstack([np.eye(len(self.levels))[:, 1:], np.full(len(self.levels) - 1, np.nan)])
        return indicators[codes], (codes < 0) & pd.notna(values)

    def describe(self, values: np.ndarray) -> str:
        """One row's `values` as a person would say them."""
        if np.isnan(values).any():
            return "missing"
        return self.levels[int(values @ np.arange(1, len(self.levels)))] if self.levels else f"{values[0]:.4g}"


def learn_predictor(table: ClinicTable, column: str, config: StudyConfig) -> Predictor:
    """A category gets the levels that these rows have, unless a saved study has fixed them."""
    description = describe_column(table, column, config, "predictor")
    if table.trained or description.type != "category":
        return Predictor(column, description.levels)
    levels = table.with_missing(column, description.missing_codes).levels(column)
    record(table, dataclasses.replace(description, levels=levels))
    if len(levels) > 2 and column not in map(table.find, config.categorical) and holds_dates(table, column):
        raise InputError(f"{table.name}: {column} holds dates; make an age or a number of days of it, or exclude it")
    read = table.number_reader(column)
    if column not in map(table.find, config.categorical) and sum(read(level) is not None for level in levels) > 5:
        text = next(level for level in levels if read(level) is None)
        raise table.error(column, text, f'"{text}" is not a number; correct it, or list the column under categorical')
    if len(levels) > MAX_CATEGORIES:
        raise InputError(
            f'{table.name}: {column} has {len(levels)} different texts, such as "{levels[0]}", and a category may '
            f"have {MAX_CATEGORIES}; make numbers of it, group it, or exclude it"
        )
    return Predictor(column, levels)


def read_matrix(table: ClinicTable, predictors: Sequence[Predictor]) -> tuple[np.ndarray, np.ndarray]:
    """The matrix (row, column), and where a predictor has an unseen level (row, predictor)."""
    blocks, unseen = zip(*(predictor.read(table) for predictor in predictors), strict=True)
    return np.hstack(blocks), np.transpose(unseen)


def owners(predictors: Sequence[Predictor]) -> np.ndarray:
    """For each column of the matrix, its predictor's place."""
    return np.repeat(np.arange(len(predictors)), [len(predictor.columns) for predictor in predictors])


def by_predictor(values: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Values whose last axis is the matrix's columns, summed for each predictor."""
    return values @ (owner[:, None] == np.arange(owner.max() + 1))
