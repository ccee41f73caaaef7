"""Describing a column of a new table by what it was in training: converted where that is sure, and else refused."""

import dataclasses
import re

import numpy as np

from oct_pipeline.cohort import acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.description import ColumnDescription, listed
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.units import bare_name, conversion_factor, heading_legend, heading_unit, legend_codes
from oct_pipeline.tables.words import legend

AS_IN_TRAINING = "same"
# One or two odd rows are flagged. From this many on, it is the column that is odd.
_LEAST_ROWS = 3
_OTHER_UNIT_FACTOR = 5


def describe_like(table: ClinicTable, column: str, trained: ColumnDescription) -> ColumnDescription:
    found = dataclasses.replace(trained, name=column, low=None, high=None, usual_low=None, remark="")
    if table.conventions.command == "study":
        # A study's own test rows come from the same table as its training rows.
        return found
    check_same_legend(table, column, trained)
    if trained.type == "category":
        found = dataclasses.replace(found, codes=legend_codes(table.heading(column)))
        return dataclasses.replace(found, remark=_unseen_levels(table, found))
    if trained.type == "acuity":
        return dataclasses.replace(found, written_in=_acuity_scale(table, column, trained))
    if trained.type == "yes/no":
        return dataclasses.replace(found, codes=_answer_codes(table, column, trained))
    if acuity.has_notation(table, column):
        raise InputError(
            f"{table.name}: {table.heading(column)} has Snellen fractions or CF and its like, but the scale of that "
            "column in training is not known; write these cells as numbers on that scale"
        )
    found = dataclasses.replace(found, written_in=_unit(table, column, trained))
    if not table.stated_unit(column):
        _check_magnitude(table, found, trained)
    return found


def check_same_legend(table: ClinicTable, column: str, trained: ColumnDescription) -> None:
    """Refuse codes that the heading explains otherwise than in training. Those of yes and no are followed instead."""
    legends = [heading_legend(heading) for heading in (table.heading(column), trained.heading)]
    if not all(legends) or trained.codes or trained.type == "yes/no" or table.stated_unit(column):
        return
    own, earlier = ({frozenset(pair) for pair in re.findall(r"(\w+)\s*=\s*(\w+)", text.lower())} for text in legends)
    if own != earlier and not table.is_recoded(column):
        option = table.conventions.option
        raise InputError(
            f'{table.name}: {bare_name(column)} is coded "{legends[0]}", but was "{legends[1]}" in training; give the '
            f"earlier codes, as in {option('recode', bare_name(column), 'CODE')}, or, if they mean the same, pass "
            f"{option('unit', bare_name(column), AS_IN_TRAINING)}"
        )


def _is_renamed(table: ClinicTable, column: str, trained: ColumnDescription) -> bool:
    return plain(table.heading(column)) != plain(trained.heading or trained.name)


def _acuity_scale(table: ClinicTable, column: str, trained: ColumnDescription) -> str:
    stated = table.stated_unit(column)
    if stated == AS_IN_TRAINING:
        return trained.written_in
    if stated and stated not in acuity.SCALES:
        raise InputError(f'"{stated}" is not one of the acuity scales {", ".join(acuity.SCALES)}')
    named = acuity.named_scale(table.heading(column)) if _is_renamed(table, column, trained) else None
    if scale := stated or named:
        return scale
    if trained.written_in == "snellen":
        if scale := acuity.evident_scale(table, column):
            return scale
        raise acuity.scale_question(table, column)
    # Letters in a column of any other scale are out of its range, which the reader refuses.
    if trained.written_in == "letters" and (doubt := acuity.why_not_letters(table, column)):
        raise InputError(
            f"{table.name}: the model learnt {trained.name} in letters, but here its values {doubt}; state their "
            f"scale, as in {table.conventions.option('unit', column, 'logmar')}, and they are converted"
        )
    return trained.written_in


def _answer_codes(table: ClinicTable, column: str, trained: ColumnDescription) -> dict[str, str]:
    codes = legend(table.heading(column), {word: word for word in ("yes", "no")})
    if len(codes) == 2:
        return codes
    if not table.is_numeric(column):
        return {}
    values = set(table.numbers(column))
    if not trained.codes and 2 in values and 0 not in values and not table.stated_unit(column):
        raise InputError(
            f"{table.name}: {table.heading(column)} was 1 for yes and 0 for no in training, but here it has a 2 and "
            f"no 0; say what 2 means, as in {table.conventions.option('recode', column, '2')}, or, if it is a "
            f"count, pass {table.conventions.option('unit', column, 'same')}"
        )
    return trained.codes


def _unit(table: ClinicTable, column: str, trained: ColumnDescription) -> str:
    stated = table.stated_unit(column)
    named = heading_unit(table.heading(column)) if _is_renamed(table, column, trained) else None
    unit = stated or table.unit_in_cells(column) or named
    if not unit or unit == AS_IN_TRAINING or (not stated and not trained.unit):
        return trained.written_in
    if conversion_factor(unit, trained.unit) is None:
        raise InputError(
            f"{table.name}: {table.heading(column)} is in {unit}, which cannot be turned into its unit in training "
            f"({trained.unit or 'not known'}); convert the column, or, if the two are the same, pass "
            f"{table.conventions.option('unit', column, AS_IN_TRAINING)}"
        )
    return unit


def _check_magnitude(table: ClinicTable, found: ColumnDescription, trained: ColumnDescription) -> None:
    """Refuse a column that lies far from the training range as a whole."""
    values = read_values(table, found)
    values = values[np.isfinite(values)]
    if len(values) >= _LEAST_ROWS and _looks_like_another_unit(values, trained):
        option = table.conventions.option
        mend = f"state its unit with {option('unit', found.name, 'UNIT')}" if trained.unit else "convert the column"
        raise InputError(
            f"{table.name}: {table.heading(found.name)} is about {np.median(values):.3g}, but was {trained.low:.3g} to "
            f"{f'{trained.high:.3g} {trained.unit}'.strip()} in training, as if in another unit; {mend}, or, if the "
            f"values are right, pass {option('unit', found.name, AS_IN_TRAINING)}"
        )


def _looks_like_another_unit(values: np.ndarray, trained: ColumnDescription) -> bool:
    if trained.low is None or trained.high is None:
        return False
    size = max(abs(trained.low), abs(trained.high))
    if trained.role == "time":
        # Days for weeks. A heading that names its unit is believed, since a forecast may well look far ahead.
        later = values[values > 0]
        is_unnamed = not heading_unit(trained.heading) and not heading_unit(trained.name)
        return bool(is_unnamed and later.size and later.max() > 4 * size and np.median(later) > size)
    middle, usual_low = np.median(values), trained.low if trained.usual_low is None else trained.usual_low
    is_far_below = values.any() and np.quantile(np.abs(values), 0.8) < usual_low / _OTHER_UNIT_FACTOR
    is_far_above = middle > _OTHER_UNIT_FACTOR * size > 0
    is_all_apart = (values.min() > trained.high and middle > 2 * size) or 0 < values.max() < trained.low / 2
    return bool(is_far_below or is_far_above or (is_all_apart and len(np.unique(values)) >= 10))


def _unseen_levels(table: ClinicTable, found: ColumnDescription) -> str:
    """A remark on the levels that training lacked. Refuses a column that is coded in another way altogether."""
    labels = [label for label in read_values(table, found) if label is not None]
    unseen = sorted(set(labels) - set(found.levels))
    if not unseen:
        return ""
    recode = table.conventions.option("recode", found.name, unseen[0])
    known = set(labels) - set(unseen)
    unseen_rows = sum(label not in known for label in labels)
    # With H and M for M and F, even the code that is known means something else.
    is_one_replaced = len(found.levels) == 2 and len(known) == 1 and unseen_rows >= 0.2 * len(labels)
    is_coded_otherwise = is_one_replaced or (not known and len(unseen) > 1)
    if is_coded_otherwise and unseen_rows >= _LEAST_ROWS and not table.stated_unit(found.name):
        raise InputError(
            f"{table.name}: {table.heading(found.name)} has {listed(sorted(set(labels)), 4)}, but had "
            f"{listed(found.levels, 4)} in training; say which is which, as in {recode}, or, to have the new ones "
            "count as missing, pass "
            f"{table.conventions.option('unit', found.name, AS_IN_TRAINING)}"
        )
    return f"but {listed(unseen, 6, separator=' | ')} count as missing unless you pass {recode}"
