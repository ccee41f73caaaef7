"""A table's times, and the baseline values that follow from them."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import TrajectoryConfig

_BASELINE = "_baseline"


def with_time(table: ClinicTable, config: TrajectoryConfig) -> ClinicTable:
    """The table with time as numbers. Dates become weeks since the patient's first."""
    column = table.require(config.time)
    if table.is_numeric(column) and "date" not in column.lower():
        return table
    try:
        dates = pd.Series(table.dates(column))
    except InputError as error:
        raise InputError(f"{error}; time must be numbers or dates") from error
    weeks = (dates - dates.groupby(_courses(table, config)).transform("min")) / pd.Timedelta(weeks=1)
    table.notes.append(f"The dates in {column} were turned into weeks since the first.")
    return table.with_cells(table.cells.assign(**{column: weeks.to_numpy()}))


def with_baselines(
    table: ClinicTable, config: TrajectoryConfig, wanted: Collection[str]
) -> tuple[ClinicTable, np.ndarray]:
    """The table with each `wanted` `<column>_baseline` that it lacks: the column's value at the eye's first visit.

    Also gives the rows whose own outcome has become a predictor in this way.
    """
    stems = {name: table.find(name.removesuffix(_BASELINE)) for name in wanted if not table.find(name)}
    given_away, made = np.zeros(len(table), bool), {}
    for name, stem in stems.items():
        if stem:
            time = pd.Series(table.numbers(table.require(config.time)))
            course = _courses(table, config, by_eye=True)
            first = time == time.groupby(course).transform("min")
            made[name] = pd.array(
                pd.Series(table.texts(stem)).where(first).groupby(course).transform("first"), "string"
            )
            given_away |= first.to_numpy() & (stem == table.find(config.target))
    return dataclasses.replace(table, cells=table.cells.assign(**made)) if made else table, given_away


def _courses(table: ClinicTable, config: TrajectoryConfig, *, by_eye: bool = False) -> np.ndarray:
    """A number for each patient, or for each of their eyes."""
    keys = {"patient": table.texts(table.require(config.patient))}
    if eye := (config.by_eye or by_eye) and table.find(config.by_eye or "eye"):
        keys["eye"] = table.labels(eye)
    return pd.DataFrame(keys).groupby(list(keys), dropna=False).ngroup().to_numpy()
