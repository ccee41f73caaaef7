"""Which eye a row's injection went into, where a visit log says so apart from the row's own eye."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.key_columns import holds_eyes, read_eyes
from oct_pipeline.errors import InputError
from oct_pipeline.tables.words import EYES


def for_own_eye(
    table: ClinicTable, injected: np.ndarray, keys: Mapping[str, np.ndarray], *, column: str, eye_column: str | None
) -> np.ndarray:
    """`injected`, less the injections that a row repeats of the fellow eye, as with "Eylea OD" on a left eye's row.

    `keys` has each row's `patient`, its `date` or `day`, and its `eye` if `eye_column` gives one.
    """
    named = table.mapped(column, _eye_in_text, None)
    source = column
    for other in table.columns:
        if other not in (column, eye_column) and re.search("inj|treat", other, re.I) and holds_eyes(table, other):
            named, source = read_eyes(table, other), other
    rows = pd.DataFrame(keys).assign(named=pd.Series(named, dtype=object).to_numpy())
    is_sided = (injected == 1) & rows["named"].isin(["OD", "OS"])
    if "eye" not in rows:
        if rows[is_sided].groupby("patient")["named"].nunique().max() > 1:
            raise InputError(f"{table.name}: {source} names both eyes of a patient; give the table an eye column")
        return injected

    is_fellow = is_sided & (rows["named"] != rows["eye"])
    visit = [key for key in keys if key != "eye"]
    counted = pd.MultiIndex.from_frame(rows.loc[is_sided & ~is_fellow, [*visit, "eye"]])
    if not pd.MultiIndex.from_frame(rows.loc[is_fellow, [*visit, "named"]]).isin(counted).all():
        raise InputError(
            f"{table.name}: {source} names an eye that has no injected row of its own in {eye_column} on that day; "
            "give each eye a row for each visit"
        )
    if is_fellow.any():
        table.notes.append(f"{table.name}: an injection counts only for the eye that {source} names.")
    return np.where(is_fellow, 0.0, injected)


def _eye_in_text(text: str) -> str | None:
    eyes = {EYES[word] for word in re.findall(r"[^\W\d_]+", text.lower()) if word in EYES}
    return eyes.pop() if len(eyes) == 1 else None
