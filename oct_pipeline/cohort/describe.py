"""Settling what a column means: from the table itself, or by the description that a saved study has of it."""

import dataclasses
from typing import Literal

import numpy as np

from oct_pipeline.cohort import acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.description import UNKNOWN_SCALE, ColumnDescription
from oct_pipeline.cohort.missing_codes import find_missing_codes
from oct_pipeline.cohort.new_table import describe_like
from oct_pipeline.columns import FEATURES
from oct_pipeline.errors import InputError
from oct_pipeline.tables.units import heading_unit
from oct_pipeline.tables.words import ANSWERS, legend

Wanted = Literal["any", "number", "acuity", "letters", "category"]
"""What the caller needs the column to be. `letters` is an acuity that is turned into letters."""
_ACUITY_UNITS = ("letters", "logmar", "decimal")


def describe(table: ClinicTable, column: str, role: str = "", wanted: Wanted = "any") -> ColumnDescription:
    """The column's description, which is settled on the first call and kept in the table.

    Raises `InputError`, naming the option that answers it, where the table leaves a doubt.
    """
    if column not in table.descriptions:
        trained = table.trained_description(column)
        is_category = wanted == "category" or (trained and trained.type == "category")
        codes, doubtful = _missing_codes(table, column, trained, search=not is_category, is_time=role == "time")
        if doubtful and table.conventions.command != "cohort" and table.stated_missing(column) is None:
            raise _code_question(table, column, doubtful[0])
        view = table.with_missing(column, codes)
        found = describe_like(view, column, trained) if trained else _settle(view, column, wanted)
        is_bare_number = found.type == "number" and not found.remark and not table.stated_unit(column)
        if is_bare_number and table.conventions.command != "cohort":
            _check_one_unit(view, column)
        found = dataclasses.replace(found, role="", heading=table.heading(column), missing_codes=codes)
        if doubtful:
            option = table.conventions.option("missing", column, doubtful[0])
            found = dataclasses.replace(found, remark=f"{doubtful[0]} was kept; if it means missing, say {option}")
        record(table, found)
    if role and not table.descriptions[column].role:
        table.descriptions[column] = dataclasses.replace(table.descriptions[column], role=role)
    return table.descriptions[column]


def record(table: ClinicTable, description: ColumnDescription) -> None:
    """Keep the description in the table, with the range of the column's values."""
    if description.type != "category" and not np.isnan(values := read_values(table, description)).all():
        low, usual_low, high = np.quantile(values[~np.isnan(values)], [0, 0.05, 1]).tolist()
        description = dataclasses.replace(description, low=low, usual_low=usual_low, high=high)
    table.descriptions[description.name] = description


def _settle(table: ClinicTable, column: str, wanted: Wanted) -> ColumnDescription:
    if wanted == "category":
        return ColumnDescription(column, "category", levels=table.levels(column))
    stated = table.stated_unit(column)
    if stated in acuity.SCALES or (not stated and (wanted == "acuity" or is_acuity(table, column))):
        scale = stated or acuity.evident_scale(table, column)
        if scale:
            unit = scale if scale in _ACUITY_UNITS and wanted != "letters" else "letters"
            return ColumnDescription(column, "acuity", unit=unit, written_in=scale)
        is_small = np.nanmax(acuity.bare_numbers(table, column)) <= 3
        if not is_small or acuity.has_notation(table, column) or table.conventions.command == "cohort":
            raise acuity.scale_question(table, column)
        # Nothing is converted, so a study need not know which of the two it is.
        return ColumnDescription(column, "number", remark=UNKNOWN_SCALE)
    if codes := answer_codes(table, column):
        return ColumnDescription(column, "yes/no", codes=codes)
    if table.is_answer(column) and (wanted == "any" or not table.is_numeric(column)):
        return ColumnDescription(column, "yes/no")
    if wanted != "any" or table.is_numeric(column):
        unit = "" if stated == "none" else stated or _named_unit(table, column)
        return ColumnDescription(column, "number", unit=unit, written_in=unit)
    return ColumnDescription(column, "category", levels=table.levels(column))


def answer_codes(table: ClinicTable, column: str) -> dict[str, str]:
    """The codes of a heading such as `Smoker (1=yes, 2=no)`."""
    codes = legend(table.heading(column), {word: word for word in ("yes", "no")})
    if len(codes) == 2 and {text.removesuffix(".0") for text in table.distinct(column)} - ANSWERS.keys() <= set(codes):
        return codes
    return {}


def is_acuity(table: ClinicTable, column: str) -> bool:
    """Whether the cells, or the heading and the size of the numbers, show the column to be a visual acuity."""
    if acuity.has_notation(table, column):
        return True
    if not any(map(acuity.is_named_as_acuity, (column, table.heading(column)))):
        return False
    numbers = acuity.bare_numbers(table, column)
    numbers = numbers[np.isfinite(numbers)]
    if table.is_answer(column) or (not table.is_numeric(column) and len(numbers) <= len(table) / 2):
        return False
    if ((numbers > 10_000) & (numbers < 50_000)).any():
        # Fractions that a spreadsheet made dates of.
        return True
    if acuity.are_denominators(numbers) or acuity.named_scale(table.heading(column)) in ("6/x", "20/x"):
        return True
    # No scale has such values, so the column is a change, a thickness or a time.
    return bool(numbers.size) and numbers.min() > -1 and (numbers > 110).mean() < 0.2


def _named_unit(table: ClinicTable, column: str) -> str:
    if column in FEATURES:
        return FEATURES[column].unit
    return table.unit_in_cells(column) or heading_unit(table.heading(column)) or heading_unit(column) or ""


def _check_one_unit(table: ClinicTable, column: str) -> None:
    """Refuse two tight groups of values that are 100 or 1,000 times apart, as 0.25 mm among 250 um."""
    values = table.numbers(column)
    values = np.sort(values[np.isfinite(values)])
    if len(values) < 10 or values[0] <= 0 or column in FEATURES:
        return
    small, large = np.split(values, [np.argmax(values[1:] / values[:-1]) + 1])
    ratio = np.median(large) / np.median(small)
    is_tight = small[-1] < 6 * small[0] and large[-1] < 6 * large[0] and len(np.unique(values)) > 5
    if is_tight and any(0.5 < ratio / factor < 2 for factor in (100, 1000)):
        odd = min(small, large, key=len)[0]
        line = table.cells.index[np.argmax(table.numbers(column) == odd)]
        raise InputError(
            f"{table.name}, line {line}: {table.heading(column)} has values near {np.median(small):.3g} and near "
            f"{np.median(large):.3g}, as if in two units; correct them, or, if they are right, state the column's one "
            f"unit with {table.conventions.option('unit', column, 'UNIT')}"
        )


def _missing_codes(
    table: ClinicTable, column: str, trained: ColumnDescription | None, *, search: bool, is_time: bool
) -> tuple[list[str], list[str]]:
    """The codes that mean missing in this column, and those that may."""
    stated = table.stated_missing(column)
    codes = list(dict.fromkeys([*(stated or ()), *(trained.missing_codes if trained else ())]))
    if not search or stated == () or column in FEATURES:
        return codes, []
    view = table.with_missing(column, codes)
    if not view.is_numeric(column) and not acuity.has_notation(view, column):
        return codes, []
    known = (trained.low, trained.high) if trained and trained.low is not None and trained.high is not None else None
    certain, doubtful = find_missing_codes(acuity.bare_numbers(view, column), known)
    # A screening visit may be on day -1.
    doubtful = [code for code in doubtful if not (is_time and abs(code) < 100)]
    if acuity.is_named_as_acuity(table.heading(column)):
        doubtful = [code for code in doubtful if code != 0]
    return codes + [f"{code:g}" for code in certain], [f"{code:g}" for code in doubtful]


def _code_question(table: ClinicTable, column: str, code: str) -> InputError:
    line = table.cells.index[np.argmax(acuity.bare_numbers(table, column) == float(code))]
    option = table.conventions.option
    return InputError(
        f"{table.name}, line {line}: {code} lies apart from the other values of {table.heading(column)}, like a code "
        f"for a missing value; say that it is one with {option('missing', column, code)}, or that it is a real value "
        f"with {option('not missing', column)}"
    )
