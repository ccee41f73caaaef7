"""Predictors as a matrix of numbers, made in the same way for training and for prediction."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.cohort import acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.derived import scale_of
from oct_pipeline.tables.words import EYES, SEXES

MAX_CATEGORIES = 50


@dataclass(frozen=True)
class Predictor:
    """A number, or a category with `levels`, which gets a 0/1 column for each level after the first."""

    name: str
    levels: Sequence[str] = ()
    scale: acuity.Scale | None = None
    """For an acuity that is turned into letters."""

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels[1:]] if self.levels else [self.name]

    def read(self, table: ClinicTable) -> tuple[np.ndarray, np.ndarray]:
        """The columns, with NaN where the value is missing; and the rows with an unseen level, which count as that."""
        column, unseen = table.require(self.name), np.zeros(len(table), bool)
        if self.levels:
            labels = _categories(table, column, like=self.levels)
            places = {level.casefold(): place for place, level in enumerate(self.levels)}
            codes = pd.Series(labels, dtype=object).map(lambda label: places.get(label and label.casefold(), -1))
            dummies = np.vstack([np.eye(len(self.levels))[:, 1:], np.full(len(self.levels) - 1, np.nan)])
            return dummies[codes], (codes.to_numpy() < 0) & pd.notna(labels)
        if self.scale:
            scale = acuity.find_scale(table, column) if self.scale == "snellen" else self.scale
            return acuity.read_letters(table, column, scale)[:, None], unseen
        is_answer = not table.is_numeric(column) and table.is_answer(column)
        return (table.answers(column) if is_answer else table.numbers(column))[:, None], unseen

    def describe(self, values: np.ndarray) -> str:
        """One row's `values` as a person would say them."""
        if np.isnan(values).any():
            return "missing"
        return self.levels[int(values @ np.arange(1, len(self.levels)))] if self.levels else f"{values[0]:.4g}"


def learn_predictor(table: ClinicTable, column: str, config: StudyConfig) -> Predictor:
    if column not in map(table.find, config.categorical):
        if scale := scale_of(table, column, config):
            return Predictor(column, scale=scale)
        if table.is_numeric(column) or table.is_answer(column):
            return Predictor(column)
    labels = _categories(table, column)
    levels = sorted(set(labels) - {None}, key=str.casefold)
    if len(levels) > MAX_CATEGORIES:
        raise InputError(
            f'{table.name}: {column} has {len(levels)} different texts, such as "{levels[0]}", and a category may '
            f"have {MAX_CATEGORIES}; make numbers of it, group it, or exclude it"
        )
    return Predictor(column, levels)


def _categories(table: ClinicTable, column: str, like: Sequence[str] = ()) -> np.ndarray:
    """The labels, with the usual spellings of sexes, of eyes and of whole numbers made one."""
    if all(re.fullmatch(r"[1-9]\d*(\.0)?|0(\.0)?", text) for text in table.distinct(column)):
        return table.mapped(column, lambda text: text.removesuffix(".0"), None)
    words = {text.lower() for text in like or table.distinct(column)}
    for usual in (SEXES, EYES):
        if words - {"unknown"} <= usual.keys() and len(words) > 1:
            return table.mapped(column, lambda text, usual=usual: usual.get(text.lower(), text), None)  # type: ignore[misc]
    return table.labels(column)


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
