"""A column's values, read as its description says."""

import numpy as np

from oct_pipeline.cohort.acuity import read_acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.errors import InputError
from oct_pipeline.tables.units import conversion_factor
from oct_pipeline.tables.words import ANSWERS, MISSING_NUMBERS


def read_values(table: ClinicTable, description: ColumnDescription) -> np.ndarray:
    """Numbers in the description's unit, with NaN where missing; for a category, its labels and None."""
    column = description.name
    table = table.with_missing(column, description.missing_codes)
    if description.type == "category":
        if description.codes and not set(description.codes) & set(description.levels):
            table = table.with_recode(column, description.codes)
        return table.labels(column, like=description.levels)
    if description.type == "acuity":
        return read_acuity(table, column, written_in=description.written_in, unit=description.unit)
    if description.type == "yes/no" and (description.codes or not table.is_numeric(column)):
        return table.mapped(column, lambda text: _answer(text, description.codes))
    return table.numbers(column) * (conversion_factor(description.written_in, description.unit) or 1.0)


def _answer(text: str, codes: dict[str, str]) -> float:
    word = codes.get(text.removesuffix(".0"), text.lower())
    if word in MISSING_NUMBERS:
        return np.nan
    if word not in ANSWERS or (codes and word[0].isdigit()):
        raise InputError(f'"{text}" is neither yes nor no')
    return ANSWERS[word]
