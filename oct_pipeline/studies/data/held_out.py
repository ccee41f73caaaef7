"""Setting a site, or the latest dates, aside as a study's test set."""

import dataclasses

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.date_columns import holds_dates, read_dates
from oct_pipeline.cohort.description import listed
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import HeldOut, StudyConfig
from oct_pipeline.studies.data.patients import patients_of


def split_off_test(table: ClinicTable, config: StudyConfig, test: HeldOut) -> tuple[ClinicTable, ClinicTable]:
    """The training rows and the test rows. No patient is in both.

    A patient seen at a test site, or first seen in the test period, is a test patient. Rows that would carry the
    other side's site or period are left out.
    """
    column, patients = table.require(test.column), patients_of(table, config)
    if test.values:
        is_test = _at_sites(table, column, test)
        is_training = ~np.isin(patients, patients[is_test]) & pd.notna(table.texts(column))
    else:
        times = _times(table, column)
        first = times.groupby(patients).transform("min")
        start = _start(first.groupby(patients).first().dropna(), test)
        is_test, is_training = (first >= start).to_numpy(), (times < start).to_numpy()
        shown = start.date() if isinstance(start, pd.Timestamp) else f"{start:g}"
        table.notes.append(f"The test set begins at the {column} {shown}.")
    for name, rows in (("test", is_test), ("training", is_training)):
        if not rows.any():
            raise InputError(f"{table.name}: with {test.words} as the test set, the {name} set is empty")
    if between := int((~is_test & ~is_training).sum()):
        table.notes.append(f"{between} rows have no {column}, or would put a patient on both sides, and were left out.")
    table.key_descriptions.clear()
    held = dataclasses.replace(table.with_cells(table.cells[is_test]), notes=[], descriptions={}, key_descriptions={})
    return table.with_cells(table.cells[is_training]), held


def _at_sites(table: ClinicTable, column: str, test: HeldOut) -> np.ndarray:
    wanted = list(map(str, test.values))
    labels = pd.Series(table.labels(column, like=wanted), dtype=object)
    if absent := [value for value in wanted if not (labels == value).any()]:
        raise InputError(f'{table.name}: {column} is never "{absent[0]}"; it has {listed(table.levels(column))}')
    return labels.isin(wanted).to_numpy()


def _times(table: ClinicTable, column: str) -> pd.Series:
    """Dates, or numbers such as the year of a visit."""
    return pd.Series(read_dates(table, column) if holds_dates(table, column) else table.numbers(column))


def _start(first_visits: pd.Series, test: HeldOut) -> pd.Timestamp | float:
    if first_visits.empty:
        raise InputError(f"the test column {test.column} is empty")
    if test.latest:
        return first_visits.sort_values().iloc[-max(round(test.latest * len(first_visits)), 1)]
    if (first_visits.dtype.kind == "M") == isinstance(test.since, int | float):
        raise InputError(f"since must be a date if {test.column} holds dates, as in 2024-01-01, and else a number")
    return test.since if isinstance(test.since, int | float) else pd.Timestamp(test.since)
