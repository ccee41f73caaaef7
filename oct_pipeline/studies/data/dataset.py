"""The rows that a study learns from, with an account of those left out."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.date_columns import holds_dates
from oct_pipeline.cohort.description import listed
from oct_pipeline.cohort.key_columns import read_patients, usual_columns
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig, TrajectoryConfig
from oct_pipeline.studies.data import leaks
from oct_pipeline.studies.data.derived import with_derived
from oct_pipeline.studies.data.encoding import Predictor, by_predictor, learn_predictor, owners, read_matrix
from oct_pipeline.studies.data.feature_method import is_feature
from oct_pipeline.studies.data.patients import eye_numbers, patient_numbers
from oct_pipeline.studies.data.predictor_names import chosen_predictors
from oct_pipeline.studies.data.visits import check_given_at_later_visits, first_visits

MIN_PATIENTS, MAX_COLUMNS = 10, 5000


@dataclass(frozen=True, eq=False)
class Dataset:
    """`x` is (row, column) with NaN for missing values. `table` has the same rows."""

    x: np.ndarray
    y: np.ndarray
    patients: np.ndarray
    predictors: list[Predictor]
    table: ClinicTable
    flow: list[tuple[str, int, int]]
    """Each step of the selection, and the rows and patients left after it."""
    config: StudyConfig
    eyes: np.ndarray
    """Each row's eye as a number from 0. No two patients share one."""
    dropped: Dataset | None = None
    """The rows of the eyes that were left out altogether. Its `y` is NaN, as is any column that cannot be read."""

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's patient as a number."""
        return patient_numbers(self.patients)

    @cached_property
    def owner(self) -> np.ndarray:
        return owners(self.predictors)

    @property
    def names(self) -> list[str]:
        return [predictor.name for predictor in self.predictors]

    @property
    def column_names(self) -> list[str]:
        return [name for predictor in self.predictors for name in predictor.columns]

    def identity(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """The columns that tell where these rows came from."""
        return pd.DataFrame({"line": self.table.cells.index[rows], "patient": self.patients[rows]})

    def values(self, rows: np.ndarray) -> pd.DataFrame:
        """A number for each predictor in these rows; a category's is the place of its level."""
        steps = np.concatenate([np.arange(len(predictor.columns)) + 1 for predictor in self.predictors])
        values = pd.DataFrame(by_predictor(np.nan_to_num(self.x[rows]) * steps, self.owner), rows, self.names)
        return values.mask(by_predictor(np.isnan(self.x[rows]), self.owner) > 0)

    def subset(self, keep: np.ndarray, step: str) -> Dataset:
        return dataclasses.replace(
            self,
            x=self.x[keep],
            y=self.y[keep],
            patients=self.patients[keep],
            eyes=_renumbered(self.eyes[keep]),
            table=self.table.with_cells(self.table.cells[keep]),
            flow=[*self.flow, (step, int(keep.sum()), len(set(self.groups[keep])))],
        )


def build_dataset(
    table: ClinicTable,
    config: StudyConfig,
    y: np.ndarray,
    *,
    outcome: Collection[str] = (),
    needs: dict[str, np.ndarray] | None = None,
) -> Dataset:
    """The rows that have a patient, the target `y` and what else the study `needs`, by the step's name.

    `outcome` names the columns besides the target that give the answer away. A table that is read for a saved study
    keeps every predictor, whether or not it varies there.
    """
    patients, eyes = read_patients(table, table.require(config.patient)), eye_numbers(table, config)
    names = chosen_predictors(table, config, outcome=[config.target, *outcome])
    table = with_derived(table, config, names)
    if isinstance(config, TrajectoryConfig):
        check_given_at_later_visits(table, config, names)
    steps = {"with a patient id": pd.notna(patients), f"with {config.target}": pd.notna(y), **(needs or {})}
    if "qc" in table.columns and any(map(is_feature, names)):
        steps["whose scan did not fail QC"] = table.texts("qc") != "fail"
    steps["that do not repeat another row"] = ~_repeats(table, config)

    def selected() -> tuple[Dataset, np.ndarray]:
        keep, flow = _apply_steps(steps, patients)
        least = 1 if table.trained else max(MIN_PATIENTS, config.folds)
        if flow[-1][2] < least:
            raise InputError(f"{table.name} has {flow[-1][2]} usable patients, and this study needs at least {least}")
        kept = table.with_cells(table.cells[keep])
        predictors = _learn_predictors(kept, names, config)
        x = read_matrix(kept, predictors)[0]
        return Dataset(x, y[keep], patients[keep], predictors, kept, flow, config, _renumbered(eyes[keep])), keep

    data, keep = selected()
    if isinstance(config, TrajectoryConfig):
        time, own = table.numbers(table.require(config.time)), np.zeros(len(table), bool)
        own[keep] = leaks.own_baseline_rows(data, time[keep], first_visits(table, config)[keep])
        if own.any():
            steps["after the baseline visit"] = steps.get("after the baseline visit", True) & ~own
            data, keep = selected()
    if data.y.dtype.kind == "f":
        leaks.check_no_copy_of_numbers(data, data.y)
    _note_what_was_left_out(data, names)
    is_dropped = pd.notna(patients) & ~np.isin(eyes, eyes[keep])
    dropped = _dropped(data, table.with_cells(table.cells[is_dropped]), patients[is_dropped], eyes[is_dropped])
    return dataclasses.replace(data, dropped=dropped)


def _repeats(table: ClinicTable, config: StudyConfig) -> np.ndarray:
    """The rows that equal an earlier one in every cell. Without a time, such a row may be another visit."""
    has_dates = any(holds_dates(table, column) for column in usual_columns(table, "date"))
    if has_dates or isinstance(config, TrajectoryConfig):
        return table.cells.duplicated().to_numpy()
    return np.zeros(len(table), bool)


def _apply_steps(steps: dict[str, np.ndarray], patients: np.ndarray) -> tuple[np.ndarray, list[tuple[str, int, int]]]:
    """The rows that pass every step, and the flow."""
    groups, has_id = patient_numbers(patients), pd.notna(patients)
    keep = np.ones(len(patients), bool)
    flow = [("in the table", len(patients), len(set(groups[has_id])))]
    for step, holds in steps.items():
        if not holds[keep].all():
            keep &= holds
            flow.append((step, int(keep.sum()), len(set(groups[keep]))))
    return keep, flow


def _learn_predictors(table: ClinicTable, names: list[str], config: StudyConfig) -> list[Predictor]:
    predictors = [learn_predictor(table, name, config) for name in names]
    if table.trained:
        return predictors
    if sum(len(predictor.columns) for predictor in predictors) > MAX_COLUMNS:
        raise InputError(f"the predictors make more than the limit of {MAX_COLUMNS} columns")
    varying = [predictor for predictor in predictors if _varies(predictor.read(table)[0])]
    if not varying:
        raise InputError(f"no predictor varies in {table.name}")
    return varying


def _varies(columns: np.ndarray) -> bool:
    return bool((np.fmax.reduce(columns) > np.fmin.reduce(columns)).any())


def _note_what_was_left_out(data: Dataset, candidates: list[str]) -> None:
    table = data.table
    for (_, before, _), (step, after, _) in itertools.pairwise(data.flow):
        table.notes.append(f"Rows left out: {before - after}, keeping those {step}.")
    used = set(data.names)
    if unused := [name for name in candidates if name not in used]:
        table.notes.append(f"Left out because they are empty or constant: {listed(unused)}.")
    for name in unused:
        if table.descriptions[name].role == "predictor":
            table.descriptions[name] = dataclasses.replace(table.descriptions[name], role="")
    spellings = pd.Series(data.patients).groupby(data.groups).unique()
    if len(alike := spellings[spellings.map(len) > 1]):
        first, second, *_ = alike.iloc[0]
        table.notes.append(
            f'Ids that look alike, such as "{first}" and "{second}", count as one patient: {len(alike)} do.'
        )


def _dropped(data: Dataset, table: ClinicTable, patients: np.ndarray, eyes: np.ndarray) -> Dataset | None:
    if not len(table):
        return None
    x = np.full((len(table), data.x.shape[1]), np.nan)
    for place, predictor in enumerate(data.predictors):
        with contextlib.suppress(InputError):
            x[:, data.owner == place] = predictor.read(table)[0]
    flow = [("left out", len(table), len(set(patients)))]
    y = np.full(len(table), np.nan)
    return Dataset(x, y, patients, data.predictors, table, flow, data.config, _renumbered(eyes))


def _renumbered(numbers: np.ndarray) -> np.ndarray:
    return np.unique(numbers, return_inverse=True)[1]
