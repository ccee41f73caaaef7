"""A column of dates, in text, as a workbook's typed cells, or as a spreadsheet's counts of days."""

import datetime
import re

import numpy as np

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.tables.dates import AmbiguousDateError, DateError, DateOrder, is_date, order_shown, parse_dates
from oct_pipeline.tables.words import MISSING_NUMBERS

_EXCEL_EPOCH = datetime.date(1899, 12, 30)
_BIRTH = re.compile(r"d\W?o\W?b|birth|born|geb|naissance|nacimiento", re.IGNORECASE)
_ORDERS_IN_HEADINGS: dict[DateOrder, str] = {"dmy": r"\bdd?\W?mm?\W?yy", "mdy": r"\bmm?\W?dd?\W?yy"}
_SAMPLE = 50


def is_birth_date(heading: str) -> bool:
    return bool(_BIRTH.search(heading))


def holds_dates(table: ClinicTable, column: str) -> bool:
    """Whether the column is meant to hold dates. Bare numbers count only under a heading that says so."""
    if table.cells[column].dtype.kind == "M":
        return True
    is_named = bool(re.search(r"dat(e|um)|fecha", table.heading(column).lower())) or is_birth_date(
        table.heading(column)
    )
    if not is_named and (numbers := table.plain_numbers(column)) is not None:
        # Only dates such as 20240131 show themselves among numbers.
        numbers = numbers[np.isfinite(numbers)]
        if not ((numbers > 19000000) & (numbers < 21000000)).all():
            return False
    texts = table.distinct(column)[:_SAMPLE]
    dates = [text for text in texts if is_date(text) or (is_named and _is_day_count(text))]
    return len(dates) > len(texts) / 2


def read_dates(table: ClinicTable, column: str, role: str = "", *, latest: datetime.date | None = None) -> np.ndarray:
    """As datetime64[D], and records the column's description.

    A year of two digits is the last that is not after `latest`: by default a year from now, or today for a birth.
    """
    heading = table.heading(column)
    is_birth = is_birth_date(heading)
    latest = latest or datetime.date.today() + datetime.timedelta(0 if is_birth else 366)
    texts = [text for text in table.distinct(column) if text.lower() not in MISSING_NUMBERS]
    counted = {text: _EXCEL_EPOCH + datetime.timedelta(int(float(text))) for text in texts if _is_day_count(text)}
    if not is_birth and (early := [text for text, date in counted.items() if date.year < 1950]):
        raise table.error(column, early[0], f'"{early[0]}" is not a date')
    written = [text for text in texts if text not in counted]
    order = _date_order(table, column, written)
    try:
        dates = counted | parse_dates(written, order, latest=latest)
    except AmbiguousDateError as error:
        option = table.conventions.option("date order", value="dmy")
        raise table.error(column, error.text, f"{error}, or give the date order, as in {option}") from error
    except DateError as error:
        raise table.error(column, error.text, str(error)) from error
    _check_conversion(table, column, dates)
    if role and (odd := [text for text, date in dates.items() if not 1950 <= date.year <= latest.year + 30]):
        option = table.conventions.option("missing", column, odd[0])
        raise table.error(
            column, odd[0], f'"{odd[0]}" cannot be a visit; correct it, or declare it missing with {option}'
        )
    if is_birth:
        dates = _in_the_usual_century(dates)
    span = f"{min(dates.values())} to {max(dates.values())}" if dates else ""
    description = ColumnDescription(column, "date", role, heading, date_order=order, remark=span)
    table.key_descriptions.setdefault(column, description)
    return table.mapped(column, lambda text: np.datetime64(dates.get(text), "D"), np.datetime64("NaT", "D"))


def _date_order(table: ClinicTable, column: str, texts: list[str]) -> DateOrder | None:
    """As the user says, or the dates show, or the heading says, or as it was in training. None for ISO dates."""
    if all(re.match(r"\d{4}", text) for text in texts):
        return None
    heading = table.heading(column).lower()
    named = next((order for order, pattern in _ORDERS_IN_HEADINGS.items() if re.search(pattern, heading)), None)
    earlier = table.key_descriptions.get(column) or table.trained_description(column)
    return table.conventions.date_order or order_shown(texts) or named or (earlier.date_order if earlier else None)


def _check_conversion(table: ClinicTable, column: str, dates: dict[str, datetime.date]) -> None:
    """Refuse a column that a spreadsheet opened in the other order of day and month.

    It then converts every date whose day is 12 or less, swapping day and month, and leaves the others as text.
    """
    converted = {text: date for text, date in dates.items() if _is_day_count(text) or re.match(r"\d{4}-", text)}
    as_text = [date for text, date in dates.items() if text not in converted and not re.search("[a-zA-Z]", text)]
    swapped = [text for text, date in converted.items() if date.day != date.month]
    if len(swapped) < (1 if table.typed else 5) or not as_text:
        return
    if all(date.day <= 12 for date in converted.values()) and all(date.day > 12 for date in as_text):
        raise table.error(
            column,
            swapped[0],
            "a spreadsheet seems to have swapped day and month: it converted the dates up to the 12th of a month, and "
            "left the others as text. Import the original again with this column as text",
        )


def _in_the_usual_century(births: dict[str, datetime.date]) -> dict[str, datetime.date]:
    """Among patients born around 1945, the year 21 is 1921."""
    usual = np.median([date.year for date in births.values()]) if births else 0
    return {
        text: date.replace(year=date.year - 100)
        if date.year > max(usual + 65, 2000) and not re.search(r"\d{4}", text)
        else date
        for text, date in births.items()
    }


def _is_day_count(text: str) -> bool:
    """From 1905 to 2091, and not a year."""
    return bool(re.fullmatch(r"([1-6]\d{4}|2[1-9]\d\d|[3-9]\d{3})(\.\d+)?", text))
