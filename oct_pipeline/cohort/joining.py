"""Joining scans and tidy tables, with an account of whatever is left over."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from oct_pipeline.cohort import matching
from oct_pipeline.cohort.description import listed
from oct_pipeline.cohort.injections import COUNT_COLUMN, count_following
from oct_pipeline.cohort.scan_rows import SCANS
from oct_pipeline.cohort.tidy_table import KEYS, TidyTable, key_question
from oct_pipeline.errors import InputError
from oct_pipeline.tables.ids import lookalike_key, patient_key

_UNMATCHED_COLUMNS = ["table", "line", "source", *KEYS, "reason"]
_WHO = ("patient", "eye")


class Joiner:
    """`loose_ids` says whether ids that look alike are one patient; None if the user has not said."""

    def __init__(self, tolerance_days: float, loose_ids: bool | None) -> None:
        self.tolerance_days = tolerance_days
        self.loose_ids = loose_ids
        self.notes: list[str] = []
        self._unmatched: list[pd.DataFrame] = []
        self._spellings: dict[str, str] = {}

    @property
    def unmatched(self) -> pd.DataFrame:
        parts = [pd.DataFrame(columns=_UNMATCHED_COLUMNS), *self._unmatched]
        return pd.concat(parts, ignore_index=True)[_UNMATCHED_COLUMNS]

    def list_unmatched(self, name: str, rows: pd.DataFrame, reasons: Sequence[str] | np.ndarray | str) -> None:
        if len(rows):
            where = {"source": rows["source"]} if name == SCANS else {"line": rows.index}
            keys = rows[[key for key in KEYS if key in rows]]
            self._unmatched.append(keys.assign(table=Path(name).name, reason=reasons, **where))

    def with_whole_keys(self, table: TidyTable) -> TidyTable:
        """The table without the rows that lack a key."""
        lacking = table.rows[[key for key in KEYS if key in table.rows]].isna()
        blank = lacking.any(axis=1).to_numpy()
        reasons = [f"it has no {key}" for key in lacking[blank].idxmax(axis=1)]
        self.list_unmatched(table.name, table.rows[blank], reasons)
        injected = None if table.injected is None else table.injected[~blank]
        return dataclasses.replace(table, rows=table.rows[~blank], injected=injected)

    def join(self, scans: TidyTable | None, clinic: list[TidyTable]) -> pd.DataFrame:
        """The rows of `scans`, or else of the first clinic table, with the columns of all the others."""
        scans = self._with_one_spelling(scans) if scans else None
        clinic = list(map(self._with_one_spelling, clinic))
        logs = [table for table in clinic if table.injected is not None]
        if len(logs) > 1:
            raise InputError(f"{logs[0].name} and {logs[1].name} both list injections; put them in one table")
        log = logs[0] if logs else None
        base = scans or self._first_table(clinic[0], log)
        rows = base.rows
        # A scan needs a partner to stay in the cohort; a row of the first table does not.
        kept = np.full(len(rows), not (scans and clinic))
        for other in clinic if scans else clinic[1:]:
            added, has_partner = self._match(base, other, allow_later=not log)
            added = added.rename(columns={name: f"{name}_{_short_name(other)}" for name in added if name in rows})
            if clashes := list(added.columns.intersection(rows.columns)):
                raise InputError(f"{other.name} and an earlier table both give a column {clashes[0]}; rename one")
            rows = pd.concat([rows, added.set_axis(rows.index)], axis=1)
            kept |= has_partner
        if log:
            counts, reasons = self._count(base, log, clinic)
            set_aside = (reasons != "") & kept
            self.list_unmatched(base.name, base.rows[set_aside], [f"set aside: {text}" for text in reasons[set_aside]])
            rows = rows.assign(**{COUNT_COLUMN: counts})
            kept &= ~set_aside
        return rows[kept]

    def _first_table(self, table: TidyTable, log: TidyTable | None) -> TidyTable:
        """One row for each visit. A visit log gives each eye's first, and so does a table of eyes joined to one."""
        who = [key for key in _WHO if key in table.rows]
        rows = table.rows
        if table.time_key:
            keys = [*who, table.time_key]
            if "eye" in table.possible_keys and (table is log or rows.duplicated(keys).any()):
                raise key_question(table.name, "eye", table.possible_keys["eye"])
            rows = self._merge_repeats(table, keys)
            if table is log:
                first = rows.groupby(who)[table.time_key].transform("min")
                rows = rows[(rows[table.time_key] == first).to_numpy()]
        elif log:
            if "date" in table.possible_keys:
                raise key_question(table.name, "date", table.possible_keys["date"])
            log_who = [key for key in _WHO if key in log.rows]
            starts = log.rows.groupby(log_who, as_index=False)[log.time_key].min()
            rows = rows.reset_index(names="_line").merge(starts, "left", [key for key in log_who if key in who])
            keys = [key for key in KEYS if key in rows]
            rows = rows.set_index("_line")[[*keys, *table.rows.columns.difference(keys, sort=False)]]
        return dataclasses.replace(table, rows=rows, injected=None)

    def _merge_repeats(self, table: TidyTable, keys: list[str]) -> pd.DataFrame:
        rows, clashes = matching.one_row_each(table.rows, keys)
        if len(lines := table.rows.index[table.rows.duplicated(keys)]):
            where = listed(list(map(str, lines)))
            self.notes.append(f"{table.name}: merged with an earlier row of the same {', '.join(keys)}: line {where}.")
        disagreeing = rows[rows.index.isin(clashes.index)]
        columns = disagreeing.index.map(clashes[~clashes.index.duplicated()])
        reasons = [f"rows of one {', '.join(keys)} disagree; left empty: {names}" for names in columns]
        self.list_unmatched(table.name, disagreeing, reasons)
        return rows

    def _match(self, base: TidyTable, other: TidyTable, *, allow_later: bool) -> tuple[pd.DataFrame, np.ndarray]:
        """The columns of `other` for each row of `base`, and which rows have a partner within the tolerance.

        Unless `allow_later`, a later visit gives no values: they would be measured inside the year that is forecast.
        """
        keys = matching.shared_keys(base, other)
        rows = self._merge_repeats(other, keys)
        left, right = matching.timed_keys(base.rows, keys), matching.timed_keys(rows, keys)
        places = matching.nearest(left, right, tolerance_days=self.tolerance_days, allow_later=allow_later)
        has_partner = matching.nearest(left, right, tolerance_days=self.tolerance_days, allow_later=True) >= 0
        only_later = has_partner & (places < 0)
        reason = f"kept without the values of {Path(other.name).name}, whose nearest visit is inside the counted year"
        self.list_unmatched(base.name, base.rows[only_later], reason)

        unused = ~np.isin(np.arange(len(rows)), places)
        if other.injected is not None:
            # Most of a log's visits have no scan, so only its unknown eyes are listed, once each.
            who = [key for key in right if key != "when"]
            unused &= ~pd.MultiIndex.from_frame(right[who]).isin(pd.MultiIndex.from_frame(left[who]))
            unused &= ~right.duplicated(who).to_numpy()
        span = f"within {self.tolerance_days:g} days"
        why = matching.why_unmatched(left[~has_partner], right, other=Path(other.name).name, span=span)
        self.list_unmatched(base.name, base.rows[~has_partner], why)
        span += "" if allow_later else " after it"
        why = matching.why_unmatched(right[unused], left, other=Path(base.name).name, span=span)
        self.list_unmatched(other.name, rows[unused], why)

        added = rows.drop(columns=keys).reset_index(drop=True).reindex(places).reset_index(drop=True)
        if "when" in left:
            added[f"{_short_name(other)}_days_apart"] = right["when"].reindex(places).to_numpy() - left["when"]
        return added, has_partner

    def _count(self, base: TidyTable, log: TidyTable, clinic: list[TidyTable]) -> tuple[np.ndarray, np.ndarray]:
        keys = matching.shared_keys(base, log)
        if "eye" in base.rows and "eye" not in keys and (base.rows.groupby("patient")["eye"].nunique() > 1).any():
            raise InputError(f"{log.name} does not say which eye was injected; give it an eye column")
        visits = matching.timed_keys(log.rows, keys).assign(injected=log.injected)
        if (visits["injected"] == 1).all():
            # A list of injections alone is silent on an eye that needed no more; other visits show it was followed.
            seen = [matching.timed_keys(table.rows, keys) for table in (base, *clinic) if set(keys) <= set(table.rows)]
            others = pd.concat(seen).assign(injected=0.0)
            covered = others["when"].between(visits["when"].min(), visits["when"].max())
            visits = pd.concat([visits, others[covered & others["patient"].isin(visits["patient"])]])
        return count_following(matching.timed_keys(base.rows, keys), visits, tolerance_days=self.tolerance_days)

    def _with_one_spelling(self, table: TidyTable) -> TidyTable:
        """The table with each patient's id as it was first spelt in any table."""
        self._check_lookalikes(table)
        key = lookalike_key if self.loose_ids else patient_key
        spelt = {each: self._spellings.setdefault(key(each), each) for each in table.rows["patient"].unique()}
        return dataclasses.replace(table, rows=table.rows.assign(patient=table.rows["patient"].map(spelt)))

    def _check_lookalikes(self, table: TidyTable) -> None:
        """Two look-alike ids in one table may neither split a visit log unasked, nor be joined against the evidence."""
        ids = pd.Series(table.rows["patient"].unique(), dtype=object)
        ids = ids[~ids.map(patient_key).duplicated()]
        keys = ids.map(lookalike_key)
        if not keys.duplicated().any():
            return
        first, second, *_ = ids[keys == keys[keys.duplicated()].iloc[0]]
        if self.loose_ids is None and table.injected is not None:
            raise InputError(
                f'{table.name} has the ids "{first}" and "{second}", and the count of injections depends on whether '
                "they are one patient; pass --loose-ids if they are, or --exact-ids if they are not"
            )
        if self.loose_ids and table.name != SCANS:
            rows = table.rows[[key for key in KEYS if key in table.rows]].drop_duplicates()
            shared = rows.assign(patient=rows["patient"].map(lookalike_key)).duplicated().to_numpy()
            if shared.any():
                raise InputError(
                    f'{table.name} has a row for "{rows["patient"][shared].iloc[0]}" and another for an id much like '
                    "it, with the same eye and time, so --loose-ids is unsafe"
                )


def _short_name(table: TidyTable) -> str:
    """The file's name without its ending, or the sheet's name."""
    name = Path(table.name).name
    return name.rpartition("#")[2] if "#" in Path(name).suffix else Path(name).stem
