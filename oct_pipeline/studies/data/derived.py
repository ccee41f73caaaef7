"""From the user's table to one that has the columns a config speaks of."""

import fnmatch
import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from oct_pipeline.cohort import acuity, wide_tables
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.joining import BOOKKEEPING
from oct_pipeline.columns import OCT270
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import Operation, StudyConfig
from oct_pipeline.tables.headers import plain

_OPERATIONS: dict[Operation, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda columns: columns.mean(axis=0),
    "sum": lambda columns: columns.sum(axis=0),
    "product": lambda columns: columns.prod(axis=0),
    "difference": lambda columns: columns[0] - columns[1],
    "absolute_difference": lambda columns: np.abs(columns[0] - columns[1]),
    "ratio": lambda columns: columns[0] / np.where(columns[1] == 0, np.nan, columns[1]),
}


def renamed(table: ClinicTable, config: StudyConfig, *, strict: bool) -> ClinicTable:
    """The table with the config's names for the user's columns. Only a `strict` reading needs them all."""
    mapping = {name: table.require(own) if strict else table.find(own) for name, own in config.columns.items()}
    mapping = {name: own for name, own in mapping.items() if own}
    displaced = [
        column for column in table.columns if column in mapping.values() or plain(column) in map(plain, mapping)
    ]
    cells = table.cells.drop(columns=displaced).assign(**{name: table.cells[own] for name, own in mapping.items()})
    return table.with_cells(cells) if mapping else table


def lengthened(table: ClinicTable, config: StudyConfig) -> ClinicTable:
    table = wide_tables.by_eye(table) if "eyes" in config.wide else table
    time = getattr(config, "time", None)
    if "visits" in config.wide or (
        time and not table.find(config.target) and wide_tables.is_wide(table, config.target)
    ):
        table = wide_tables.by_visit(table, time)
        if times := getattr(config, "visit_times", ()):
            visits = table.cells[time].rank(method="dense").astype(int)
            if visits.max() != len(times):
                raise InputError(f"visit_times has {len(times)} values, but {table.name} has {visits.max()} visits")
            table = table.with_cells(table.cells.assign(**{str(time): np.array(times)[visits - 1]}))
    return table


def with_derived(table: ClinicTable, config: StudyConfig, wanted: Collection[str]) -> ClinicTable:
    """The table with those of the config's derived columns that are `wanted`, or go into a wanted one."""
    for name, recipe in config.derived.items():
        if not table.find(name) and any(name in sources(config, other) for other in wanted):
            ((operation, inputs),) = recipe.items()
            columns = np.array([read_numbers(table, table.require(column), config) for column in inputs])
            made = pd.Series(_OPERATIONS[operation](columns), table.cells.index, name=name)
            table = table.with_cells(pd.concat([table.cells, made], axis=1))
    return table


def sources(config: StudyConfig, name: str) -> set[str]:
    """The name, and every column that goes into it."""
    found = {name}
    for derived, recipe in reversed(config.derived.items()):
        if derived in found:
            found.update(*recipe.values())
    return found


def scale_of(table: ClinicTable, column: str, config: StudyConfig) -> acuity.Scale | None:
    """The scale to turn into letters: a stated one, or that of a column with Snellen fractions or CF in it."""
    stated = next((scale for name, scale in config.acuity.items() if table.find(name) == column), None)
    return stated or (acuity.find_scale(table, column) if acuity.has_notation(table, column) else None)


def read_numbers(table: ClinicTable, column: str, config: StudyConfig) -> np.ndarray:
    scale = scale_of(table, column, config)
    return acuity.read_letters(table, column, scale) if scale else table.numbers(column)


def chosen_predictors(table: ClinicTable, config: StudyConfig, *, outcome: Collection[str]) -> list[str]:
    """The predictors' names. A glob passes over the patient, the `outcome` and the bookkeeping."""
    barred = {plain(name) for given in (config.patient, *outcome) for name in sources(config, given)}
    names = [*table.columns, *(name for name in config.derived if not table.find(name))]

    def is_barred(name: str) -> bool:
        return any(plain(source) in barred for source in sources(config, name))

    def expanded(pattern: str) -> list[str]:
        if pattern == "@oct270":
            return [table.require(name) for name in OCT270]
        if pattern in config.derived and not table.find(pattern):
            return [pattern]
        if pattern in table.columns or not re.search(r"[*?[]", pattern):
            return [table.require(pattern)]
        matches = [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
        free = [name for name in matches if not is_barred(name) and not re.fullmatch(BOOKKEEPING, name)]
        if not free:
            raise InputError(f'no column of {table.name} that could be a predictor matches "{pattern}"')
        return free

    excluded = {name for pattern in config.exclude for name in expanded(pattern)}
    chosen = [name for pattern in config.predictors for name in expanded(pattern) if name not in excluded]
    if leaks := list(filter(is_barred, chosen)):
        raise InputError(
            f"{leaks[0]} cannot be a predictor: it is the patient's id or the outcome, or is made from one"
        )
    return list(dict.fromkeys(chosen))
