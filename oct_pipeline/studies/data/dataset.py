"""The rows that a study learns from, with an account of those left out."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.key_columns import read_patients
from oct_pipeline.columns import FEATURES
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data import derived
from oct_pipeline.studies.data.encoding import Predictor, by_predictor, learn_predictor, owners, read_matrix
from oct_pipeline.studies.data.patients import eye_numbers, patient_numbers

METHOD_COLUMNS = ("segmenter", "reflectivity")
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

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's patient as a number."""
        return patient_numbers(self.patients)

    @cached_property
    def eyes(self) -> np.ndarray:
        """Each row's eye as a number from 0. No two patients share one."""
        return eye_numbers(self.table, self.config)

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
        flow = [*self.flow, (step, int(keep.sum()), len(set(self.patients[keep])))]
        table = self.table.with_cells(self.table.cells[keep])
        return dataclasses.replace(
            self, x=self.x[keep], y=self.y[keep], patients=self.patients[keep], table=table, flow=flow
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

    `outcome` names the columns besides the target that give the answer away.
    """
    patients = read_patients(table, table.require(config.patient), fill_down=False)
    names = derived.chosen_predictors(table, config, outcome=[config.target, *outcome])
    table = derived.with_derived(table, config, names)
    for name in (*config.categorical, *config.acuity):
        table.require(name)
    steps = {"with a patient id": pd.notna(patients), f"with {config.target}": pd.notna(y), **(needs or {})}
    if "qc" in table.columns and FEATURES.keys() & set(names):
        steps["whose scan did not fail QC"] = table.texts("qc") != "fail"
    keep = np.ones(len(table), bool)
    flow = [("in the table", len(table), len(set(patients) - {None}))]
    for step, holds in steps.items():
        if not holds[keep].all():
            keep &= holds
            flow.append((step, int(keep.sum()), len(set(patients[keep]))))
            table.notes.append(f"Rows left out: {flow[-2][1] - flow[-1][1]}, keeping those {step}.")
    if flow[-1][2] < (least := max(MIN_PATIENTS, config.folds)):
        raise InputError(f"{table.name} has {flow[-1][2]} usable patients, and this study needs at least {least}")

    table = table.with_cells(table.cells[keep])
    predictors = [learn_predictor(table, name, config) for name in names]
    if sum(len(predictor.columns) for predictor in predictors) > MAX_COLUMNS:
        raise InputError(f"the predictors make more than the limit of {MAX_COLUMNS} columns")
    blocks = [predictor.read(table)[0] for predictor in predictors]
    varies = [bool((np.fmax.reduce(block) > np.fmin.reduce(block)).any()) for block in blocks]
    if not any(varies):
        raise InputError(f"no predictor varies in {table.name}")
    if idle := [name for name, useful in zip(names, varies, strict=True) if not useful]:
        table.notes.append(f"Left out because they are empty or constant: {_listed(idle)}.")
    predictors = [predictor for predictor, useful in zip(predictors, varies, strict=True) if useful]
    if converted := [predictor.name for predictor in predictors if predictor.scale not in (None, "letters")]:
        table.notes.append(f"Turned into ETDRS letters: {_listed(converted)}.")
    return Dataset(read_matrix(table, predictors)[0], y[keep], patients[keep], predictors, table, flow, config)


def feature_method(table: ClinicTable, config: StudyConfig, names: Collection[str]) -> dict[str, list[str]]:
    """The segmenters and reflectivity settings behind the table, if it says and any of `names` is an OCT feature."""
    used = {source for name in names for source in derived.sources(config, name)}
    used |= {config.columns.get(name, name) for name in used}
    if not any(name.removesuffix("_baseline") in FEATURES or name.startswith("choroid_subfoveal") for name in used):
        return {}
    return {name: sorted(table.distinct(column)) for name in METHOD_COLUMNS if (column := table.find(name))}


def _listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
