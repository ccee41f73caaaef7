"""Counting an eye's injections in the twelve months after a day."""

import re

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.errors import InputError
from oct_pipeline.tables.words import ANSWERS

COUNT_COLUMN, YEAR_DAYS = "injections_12m", 365
_DRUGS = "(beva|rani|brolu)[bc]izumab|aflibercept|faricimab|conbercept|avastin|lucentis|eylea|beovu|vabysmo"


def read_injections(table: ClinicTable, column: str) -> np.ndarray:
    """1 for yes or an anti-VEGF drug's name, 0 for no. A blank is no in a column that never says no."""

    def injected(text: str) -> float:
        word = text.lower()
        if word in ANSWERS:
            return ANSWERS[word]
        if word in ("none", "x") or re.match(_DRUGS, word):
            return float(word != "none")
        raise InputError(f'"{text}" does not say whether an anti-VEGF injection was given; write yes or no')

    values = table.mapped(column, injected)
    return values if (values == 0).any() else np.nan_to_num(values)


def count_following(starts: pd.DataFrame, log: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each start, the days with an injection from that day to 364 days on, or else why that is not known.

    Both tables have `when` in days and the same columns for whose eye it is; `log` also has `injected`.
    """
    who = list(log.columns.difference(["when", "injected"]))
    days = log.groupby([*who, "when"])["injected"].max().reset_index()
    visits = starts.assign(start=np.arange(len(starts))).merge(days, on=who, suffixes=("_start", ""))
    since = visits["when"] - visits["when_start"]
    within = since.between(0, YEAR_DAYS, inclusive="left")
    facts = pd.DataFrame({"count": within & (visits["injected"] == 1), "unsure": within & visits["injected"].isna()})
    facts = facts.groupby(visits["start"]).sum().assign(last=since.groupby(visits["start"]).max())
    facts = facts.reindex(range(len(starts)))
    reasons = np.select(
        [facts["last"].isna(), facts["last"] < YEAR_DAYS, facts["unsure"] > 0],
        [
            "not in the visit log",
            f"follow-up is shorter than {YEAR_DAYS} days",
            "a visit in the following year does not say whether an injection was given",
        ],
        "",
    )
    return np.where(reasons == "", facts["count"], np.nan), reasons
