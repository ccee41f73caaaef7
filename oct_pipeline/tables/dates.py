"""A column of dates, whose order of day and month is shown by the column itself or stated, and never guessed."""

import datetime
import re
from collections.abc import Iterable
from typing import Literal

import dateutil.parser

from oct_pipeline.errors import InputError

DateOrder = Literal["dmy", "mdy", "ymd"]
_NUMERIC = re.compile(r"(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})\.?(?:[T ,]+\d{1,2}[:.]\d\d.*)?")
_YEAR_MONTH_DAY = re.compile(r"(\d{4}) ?[年년]() ?(\d{1,2}) ?[月월] ?(\d{1,2}) ?[日일]?")
_COMPACT = re.compile(r"((?:19|20)\d\d)()(\d\d)(\d\d)")
_LATEST = datetime.date(2068, 12, 31)


class DateError(InputError):
    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f'the date "{text}" {cause}')
        self.text = text


class AmbiguousDateError(DateError):
    def __init__(self, text: str) -> None:
        super().__init__(text, "can be read in more than one way; write it as YYYY-MM-DD")


def parse_dates(
    texts: Iterable[str], order: DateOrder | None = None, *, latest: datetime.date = _LATEST
) -> dict[str, datetime.date]:
    """Each text's date. A year of two digits is the last such year that is not after `latest`.

    Raises `DateError` for a text that is no date, or that the others leave ambiguous.
    """
    readings = {text: _readings(text) for text in texts}
    orders = {order} if order else {"dmy", "mdy", "ymd"}
    for text, dates in readings.items():
        if not (orders := orders & dates.keys()):
            raise DateError(
                text, "is not a date in the order of the others; write all in one order" if dates else "is not a date"
            )
    for text, dates in readings.items():
        if len({dates[order] for order in orders}) > 1:
            raise AmbiguousDateError(text)
    return {text: _in_century(text, dates[min(orders)], latest) for text, dates in readings.items()}


def order_shown(texts: Iterable[str]) -> DateOrder | None:
    """The only order in which all of `texts` that are numeric dates can be read, if there is just one."""
    orders: set[DateOrder] = {"dmy", "mdy", "ymd"}
    for text in filter(_NUMERIC.fullmatch, texts):
        orders.intersection_update(_readings(text) or orders)
    return orders.pop() if len(orders) == 1 else None


def is_date(text: str) -> bool:
    """Whether `text` is a whole date in some order."""
    try:
        return bool(_readings(text))
    except DateError:
        return False


def _in_century(text: str, date: datetime.date, latest: datetime.date) -> datetime.date:
    if str(date.year) in text:
        return date
    year = 2000 + date.year % 100
    if (year, date.month, date.day) > (latest.year, latest.month, latest.day):
        year -= 100
    return date.replace(year=year)


def _readings(text: str) -> dict[str, datetime.date]:
    """The date under each order that allows it. A spelling that leaves no doubt fits them all."""
    if not (match := _NUMERIC.fullmatch(text) or _COMPACT.fullmatch(text) or _YEAR_MONTH_DAY.fullmatch(text)):
        date = _with_month_name(text)
        return dict.fromkeys(("dmy", "mdy", "ymd"), date) if date else {}
    a, mark, b, c = match.groups()
    parts = {"dmy": (c, b, a), "mdy": (c, a, b)}
    if len(a) == 4:
        parts = dict.fromkeys(("dmy", "mdy", "ymd"), (a, b, c))
    elif len(c) <= 2 and mark == "-":
        parts["ymd"] = (a, b, c)
    readings = {}
    for order, (year, month, day) in parts.items():
        century = 0 if len(year) == 4 else 2000
        try:
            if len(year) in (2, 4):
                readings[order] = datetime.date(century + int(year), int(month), int(day))
        except ValueError:
            continue
    return readings


def _with_month_name(text: str) -> datetime.date | None:
    if not re.search(r"[^\W\d]{3}", text) or not re.search(r"\d", text):
        return None
    try:
        # Two defaults expose a missing part.
        dates = {
            dateutil.parser.parse(text, default=default, ignoretz=True).date()
            for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))
        }
    except (ValueError, OverflowError):
        return None
    if len(dates) > 1:
        raise AmbiguousDateError(text)
    return dates.pop()
