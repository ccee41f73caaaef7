"""A study's columns as its config asks for them, and the columns that it derives from others."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from oct_pipeline.cohort.acuity import has_notation
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.describe import Wanted, describe, record
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import Operation, StudyConfig

_OPERATIONS: dict[Operation, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda columns: columns.mean(axis=0),
    "sum": lambda columns: columns.sum(axis=0),
    "product": lambda columns: columns.prod(axis=0),
    "difference": lambda columns: columns[0] - columns[1],
    "absolute_difference": lambda columns: np.abs(columns[0] - columns[1]),
    "ratio": lambda columns: columns[0] / np.where(columns[1] == 0, np.nan, columns[1]),
}


def describe_column(
    table: ClinicTable, column: str, config: StudyConfig, role: str = "", wanted: Wanted = "any"
) -> ColumnDescription:
    """The column's description, with what the config says of it."""
    is_target = column == table.find(config.target)
    is_stated = column in map(table.find, config.acuity) or table.heading(column) in config.acuity
    if is_stated or (is_for_format_1(table) and not is_target and has_notation(table, column)):
        wanted = "letters"
    elif wanted == "any" and column in map(table.find, config.categorical):
        wanted = "category"
    return describe(table, column, "target" if is_target else role, wanted)


def is_for_format_1(table: ClinicTable) -> bool:
    """Whether the table is read for a study of format 1, which did not describe its patients' column.

    Such a study turned any column with CF into letters, and counted dates from the patient's first, not the eye's.
    """
    return bool(table.trained) and not any(each.role == "patient" for each in table.trained)


def read_numbers(table: ClinicTable, column: str, config: StudyConfig) -> np.ndarray:
    """The column in the unit of its description, with NaN where it is missing."""
    description = describe_column(table, column, config, wanted="number")
    if description.type == "category":
        raise InputError(f"{table.name}: {column} is needed as numbers, but is a category")
    return read_values(table, description)


def with_derived(table: ClinicTable, config: StudyConfig, wanted: Collection[str]) -> ClinicTable:
    """The table with those of the config's derived columns that are `wanted`, or go into a wanted one."""
    for name, recipe in config.derived.items():
        if not table.find(name) and any(name in sources(config, other) for other in wanted):
            ((operation, inputs),) = recipe.items()
            columns = list(map(table.require, inputs))
            values = _OPERATIONS[operation](np.array([read_numbers(table, column, config) for column in columns]))
            unit = "" if operation in ("product", "ratio") else _common_unit(table, name, columns)
            table = table.with_cells(pd.concat([table.cells, pd.Series(values, table.cells.index, name=name)], axis=1))
            remark = f"the {operation.replace('_', ' ')} of {' and '.join(columns)}"
            record(table, ColumnDescription(name, "number", unit=unit, written_in=unit, remark=remark))
    return table


def sources(config: StudyConfig, name: str) -> set[str]:
    """The name, and every column that goes into it."""
    found = {name}
    for derived, recipe in reversed(config.derived.items()):
        if derived in found:
            found.update(*recipe.values())
    return found


def _common_unit(table: ClinicTable, name: str, columns: list[str]) -> str:
    """Refuses to add or subtract across units."""
    descriptions = [table.descriptions[column] for column in columns]
    known = {each.unit: each.name for each in descriptions if each.unit}
    if "letters" in known and (unclear := [each.name for each in descriptions if each.is_acuity_of_unknown_scale]):
        known["logMAR or decimal"] = unclear[0]
    if len(known) > 1:
        mixed = " and ".join(f"{column} in {unit}" for unit, column in known.items())
        raise InputError(
            f"{table.name}: {name} would mix {mixed}; give them one unit. "
            'The key acuity turns acuities into letters, as in acuity = { va = "logmar" }'
        )
    return next(iter(known), "")
