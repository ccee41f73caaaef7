"""A trajectory table's times, and the baseline values that follow from them."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.date_columns import holds_dates, read_dates
from oct_pipeline.cohort.describe import describe, record
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.cohort.wide_tables import weeks_of_visit
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import TrajectoryConfig
from oct_pipeline.studies.data.derived import describe_column, is_for_format_1
from oct_pipeline.studies.data.patients import eye_column, eye_numbers, patients_of
from oct_pipeline.tables.units import conversion_factor, heading_unit

_BASELINE, _DATES = "_baseline", "dates"
# A spreadsheet's counts of days for 1995 and 2050.
_SERIAL_DATES = (34_700, 54_800)
# Clinics do record a visit twice now and then.
_MOST_DOUBLED_SHARE = 0.2


def with_time(table: ClinicTable, config: TrajectoryConfig) -> ClinicTable:
    """The table with time as numbers in the study's unit. Dates become weeks since the eye's first."""
    column = table.require(config.time)
    trained = table.trained_description(column)
    if holds_dates(table, column):
        time, description = _since_first_date(table, column, config)
    elif not table.is_numeric(column):
        time, description = _from_visit_names(table, column)
    else:
        if (
            trained
            and trained.written_in == _DATES
            and not (table.stated_unit(column) or heading_unit(table.heading(column)))
        ):
            option = table.conventions.option("unit", column, "weeks")
            raise InputError(f"{table.name}: {column} held dates in training; give dates, or its unit, as in {option}")
        description = describe(table, column, "time", "number")
        time = read_values(table, description)
        if (
            not description.unit
            and not table.stated_unit(column)
            and _SERIAL_DATES[0] < np.nanmin(time) < _SERIAL_DATES[1]
        ):
            raise InputError(
                f"{table.name}: {column} may be a spreadsheet's dates; if so, put the word date in its heading, and "
                f"else state its unit, as in {table.conventions.option('unit', column, 'days')}"
            )
        if description.written_in not in (description.unit, _DATES):
            description = dataclasses.replace(description, remark=f"converted from {description.written_in}")
        description = dataclasses.replace(description, written_in=description.unit)
    table = table.with_cells(table.cells.assign(**{column: time}))
    record(table, description)
    _check_one_row_a_visit(table, config, time)
    return table


def with_baselines(
    table: ClinicTable, config: TrajectoryConfig, wanted: Collection[str]
) -> tuple[ClinicTable, np.ndarray]:
    """The table with each `wanted` `<column>_baseline` that it lacks: the column's value at the eye's first visit.

    Also gives the rows whose own outcome has become a predictor in this way.
    """
    given_away = np.zeros(len(table), bool)
    for name in wanted:
        if not table.find(name) and (stem := table.find(name.removesuffix(_BASELINE))):
            eyes, is_first = eye_numbers(table, config), first_visits(table, config)
            is_given = is_first & pd.notna(table.texts(stem))
            cells = table.cells[stem].where(is_given).groupby(eyes).transform("first")
            table = table.with_cells(table.cells.assign(**{name: cells.array}))
            _describe_baseline(table, name, stem, config)
            if stem == table.find(config.target):
                given_away = is_first
    return table, given_away


def first_visits(table: ClinicTable, config: TrajectoryConfig) -> np.ndarray:
    """Which rows are their eye's first."""
    time = pd.Series(table.numbers(table.require(config.time)))
    return (time == time.groupby(eye_numbers(table, config)).transform("min")).to_numpy()


def check_given_at_later_visits(table: ClinicTable, config: TrajectoryConfig, names: Collection[str]) -> None:
    """Refuse a predictor that was typed only on each eye's first row, since every later visit would lack it."""
    is_first = first_visits(table, config)
    for name in names:
        is_given = pd.notna(table.texts(name)) if table.plain_numbers(name) is None else ~np.isnan(table.numbers(name))
        if (~is_first).any() and is_given[is_first].mean() > 0.4 and not is_given[~is_first].any():
            mend = "fill it in" if table.trained else f"fill it in, or use the predictor {name}{_BASELINE} in its place"
            raise InputError(f"{table.name}: {name} is given only at each eye's first visit; {mend}")


def _describe_baseline(table: ClinicTable, name: str, stem: str, config: TrajectoryConfig) -> None:
    """A baseline has the unit and the missing codes of its column."""
    table.headings[name] = table.heading(stem)
    if not table.trained_description(name) and name not in (*config.categorical, *config.acuity):
        description = describe_column(table, stem, config)
        remark = "at the eye's first visit"
        record(table, dataclasses.replace(description, name=name, role="", remark=remark))


def _from_visit_names(table: ClinicTable, column: str) -> tuple[np.ndarray, ColumnDescription]:
    """Times from names such as Baseline and Week 4."""

    def weeks(text: str) -> float:
        if (found := weeks_of_visit(text)) is None:
            remedies = table.remedies(column, text, weeks_of_visit)
            raise InputError(f'time must be numbers, dates or names such as Week 4, but has "{text}"{remedies}')
        return found

    trained = table.trained_description(column)
    unit = trained.unit if trained else "weeks"
    values = table.mapped(column, weeks)
    if (factor := conversion_factor("weeks", unit)) is None:
        raise InputError(
            f"{table.name}: {column} names visits, but was a number of unknown unit in training; give that"
        )
    remark = "from the visits' names"
    heading = table.heading(column)
    return values * factor, ColumnDescription(column, "number", "time", heading, unit, written_in=unit, remark=remark)


def _since_first_date(
    table: ClinicTable, column: str, config: TrajectoryConfig
) -> tuple[np.ndarray, ColumnDescription]:
    trained = table.trained_description(column)
    is_format_1 = is_for_format_1(table)
    unit = trained.unit if trained and not is_format_1 else "weeks"
    if (factor := conversion_factor("days", unit)) is None:
        raise InputError(f"{table.name}: {column} holds dates, but was a number of unknown unit in training; give that")
    dates = pd.Series(read_dates(table, column, "time"))
    owners = patients_of(table, config) if is_format_1 and not config.by_eye else eye_numbers(table, config)
    days = (dates - dates.groupby(owners).transform("min")) / pd.Timedelta(days=1)
    as_dates = table.key_descriptions.pop(column)
    remark = f"since the eye's first; {as_dates.remark}"
    description = dataclasses.replace(as_dates, type="number", unit=unit, written_in=_DATES, remark=remark)
    return days.to_numpy() * factor, description


def _check_one_row_a_visit(table: ClinicTable, config: TrajectoryConfig, time: np.ndarray) -> None:
    """Two rows at most visits, and no column of eyes: those are two eyes, which must not share a line."""
    target = table.find(config.target)
    if not target or config.eye == "" or eye_column(table, config):
        return
    visits = pd.DataFrame({"eye": eye_numbers(table, config), "time": time, "y": table.texts(target)})
    doubled = visits.dropna().drop_duplicates().duplicated(["eye", "time"])
    if doubled.mean() > _MOST_DOUBLED_SHARE and doubled.sum() > 1:
        option = table.conventions.option
        raise InputError(
            f"{table.name}: {doubled.sum()} rows repeat a patient and time with another {config.target}, first on line "
            f"{table.cells.index[doubled.idxmax()]}, as if of two eyes; name the eye's column with "
            f"{option('eye', 'HEADING')}, or say that each patient has one eye with {option('no eye')}"
        )
