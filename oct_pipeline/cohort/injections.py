"""Counting an eye's injections in the twelve months after a day."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import ColumnDescription, listed
from oct_pipeline.tables.units import legend_codes
from oct_pipeline.tables.words import ANSWERS, MISSING, MISSING_NUMBERS, legend

COUNT_COLUMN, YEAR_DAYS = "injections_12m", 365
# A yearly visit may be 366 days after the last.
_LONGEST_GAP_DAYS = 366
_UNRECORDED = 'a visit in the year does not say whether it was injected; if a blank is no, pass --not-injected ""'
_DRUG = re.compile(
    r"((beva|rani|brolu)[bc]izumab|aflibercept|faricimab)(-(svoa|dbll|nuna|eqrn|awwb|bvzr|vikg|ayyh|jbvf|yszy))?"
    r"|conbercept|avastin|lucentis|eylea|beovu|vabysmo"
    r"|byooviz|cimerli|ongavia|ximluci|ranivisio|anti-?\s?vegf"
)
# All that may stand beside a drug's name: its dose, its route and its number in the course.
_DOSE_OR_ROUTE = re.compile(r"\d+([.,]\d+)?\s*(mg|ml)|#\s*\d+|\b(hd|ivt|ivi|intravitreal|inj|injection)\b|[\s()/,.®-]")


def read_injections(table: ClinicTable, column: str, stated: Mapping[str, bool]) -> np.ndarray:
    """1 for yes or an anti-VEGF drug's name, 0 for no. A blank is no in a column that never says no.

    `stated` gives the user's answer for any other text.
    """
    meanings = ANSWERS | {"x": 1.0, "none": 0.0, "nil": 0.0} | dict.fromkeys(MISSING_NUMBERS, -1.0)
    meanings |= {"given": 1.0, "injected": 1.0, "not given": 0.0, "not injected": 0.0}
    meanings |= legend(table.heading(column), {"yes": 1.0, "no": 0.0})
    for code, words in legend_codes(table.heading(column).lower()).items():
        # A code that the heading explains in other words is asked about, even 0 or 1.
        meanings.pop(code, None)
        if words in meanings or _is_drug(words):
            meanings[code] = meanings.get(words, 1.0)
    meanings |= {text.lower(): float(given) for text, given in stated.items()}
    # A blank or a dash would be missing before it could mean anything.
    if blanks := {text: "yes" if given else "no" for text, given in stated.items() if text.lower() in MISSING}:
        table = table.with_recode(column, blanks)
    texts = table.distinct(column)
    if unclear := [text for text in texts if text.lower() not in meanings and not _is_drug(text.lower())]:
        others = f" Unclear too: {listed(unclear[1:], 6, separator=' | ')}" if unclear[1:] else ""
        raise table.error(
            column,
            unclear[0],
            f'"{unclear[0]}" does not say whether an anti-VEGF injection was given; write yes or no, or pass '
            f'--injected "{unclear[0]}" or --not-injected "{unclear[0]}".{others}',
        )
    values = table.mapped(column, lambda text: meanings.get(text.lower(), 1.0))
    given = [text for text in texts if meanings.get(text.lower(), 1.0) == 1]
    remark = f"counted: {listed(given, 6, separator=' | ')}"
    if not (values == 0).any():
        values = np.nan_to_num(values)
        remark += "; a blank is no"
    table.descriptions[column] = ColumnDescription(column, "yes/no", "injection", remark=remark)
    return np.where(values < 0, np.nan, values)


def names_drugs(table: ClinicTable, column: str) -> bool:
    return table.plain_numbers(column) is None and any(_is_drug(text.lower()) for text in table.distinct(column)[:20])


def _is_drug(text: str) -> bool:
    return bool(_DRUG.search(text)) and not _DOSE_OR_ROUTE.sub("", _DRUG.sub("", text))


def count_following(starts: pd.DataFrame, log: pd.DataFrame, *, tolerance_days: float) -> tuple[np.ndarray, np.ndarray]:
    """For each start, the days with an injection from that day to 364 days on, or else why that is not known.

    Both tables have `when` in days and the same columns for whose eye it is; `log` also has `injected`.
    """
    who = list(log.columns.difference(["when", "injected"]))
    days = log.groupby([*who, "when"])["injected"].max().reset_index()
    days["until_next"] = -days.groupby(who)["when"].diff(-1)
    visits = starts.assign(start=np.arange(len(starts))).merge(days, on=who, suffixes=("_start", ""))
    since = visits["when"] - visits["when_start"]
    within = since.between(0, YEAR_DAYS, inclusive="left")
    # The eye was seen at the start, so a gap counts from there at the earliest.
    gap = since + visits["until_next"] - since.clip(lower=0)
    by_visit = pd.DataFrame(
        {
            "count": within & (visits["injected"] == 1),
            "unsure": within & visits["injected"].isna(),
            "gaps": (since < YEAR_DAYS) & (gap > _LONGEST_GAP_DAYS),
        }
    )
    span = since.groupby(visits["start"])
    facts = (
        by_visit.groupby(visits["start"]).sum().assign(first=span.min(), last=span.max()).reindex(range(len(starts)))
    )
    faults = {
        "not in the visit log": facts["last"].isna(),
        f"follow-up is shorter than {YEAR_DAYS} days": facts["last"] < YEAR_DAYS,
        _UNRECORDED: facts["unsure"] > 0,
        "the visit log begins later": facts["first"] > tolerance_days,
        "the eye was not seen for over a year": facts["gaps"] > 0,
    }
    reasons = np.select(list(faults.values()), list(faults), "")
    return np.where(reasons == "", facts["count"], np.nan), reasons
