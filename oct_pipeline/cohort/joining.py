"""Putting scans and tidy tables together, with an account of whatever is left over."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from oct_pipeline.cohort import matching, scan_rows
from oct_pipeline.cohort.injections import COUNT_COLUMN, count_following
from oct_pipeline.cohort.tidy_table import KEYS, Tidy
from oct_pipeline.errors import InputError

PICTURE_COLUMN = "bscan_picture"
BOOKKEEPING = (
    f"scan_id|source|date|qc|qc_reasons|segmenter|reflectivity|review|corrected|{PICTURE_COLUMN}|simulated"
    r"|.*_days_apart|column_\d+"
)
"""The names of columns that are about the row rather than the eye."""


class Merger:
    def __init__(self, tolerance_days: float, loose_ids: bool) -> None:
        self.tolerance_days, self.loose_ids = tolerance_days, loose_ids
        self.unmatched: list[pd.DataFrame] = []
        self._spellings: dict[str, str] = {}

    def scans(self, folder: Path, out: str | Path | None) -> Tidy:
        features = scan_rows.read_features(folder)
        rows, reasons = scan_rows.visits(features)
        self._list("scans", features.loc[reasons.index], reasons.to_numpy())
        if rows.empty:
            raise InputError(f"no scan in {folder} can be joined; most often, {reasons.mode()[0]}")
        pages = (folder if folder.is_dir() else folder.parent).absolute() / "pages"
        if out and pages.anchor == Path(out).absolute().anchor:
            pages = Path(os.path.relpath(pages, Path(out).absolute().parent))
        rows = pd.concat([rows, (f"{pages.as_posix()}/" + rows["scan_id"] + ".jpg").rename(PICTURE_COLUMN)], axis=1)
        return self._respelt(Tidy("scans", rows))

    def keyed(self, table: Tidy) -> Tidy:
        """The table without the rows that lack a key."""
        keys = table.rows[[key for key in KEYS if key in table.rows]]
        blank = keys.isna().any(axis=1).to_numpy()
        self._list(table.name, table.rows[blank], [f"it has no {key}" for key in keys[blank].isna().idxmax(axis=1)])
        injected = None if table.injected is None else table.injected[~blank]
        return self._respelt(Tidy(table.name, table.rows[~blank], injected))

    def everything(self, base: Tidy | None, clinic: list[Tidy]) -> pd.DataFrame:
        logs = [table for table in clinic if table.injected is not None]
        if len(logs) > 1:
            raise InputError(f"{logs[0].name} and {logs[1].name} both list injections; put them in one table")
        others, has_scans = clinic if base else clinic[1:], bool(base)
        base = base or self._first_table(clinic[0], logs[0] if logs else None)
        rows, matched = base.rows, np.full(len(base.rows), not has_scans)
        for other in others:
            extra, found = self._match(base, other)
            stem = Path(other.name).stem
            extra = extra.rename(
                columns=lambda name, stem=stem, taken=rows: f"{name}_{stem}" if name in taken else name
            )
            if clash := list(extra.columns.intersection(rows.columns)):
                raise InputError(f"{other.name} and an earlier table both give a column {clash[0]}; rename one")
            rows, matched = pd.concat([rows, extra.set_axis(rows.index)], axis=1), matched | found
        if logs:
            counts, reasons = self._count(base, logs[0], clinic)
            aside = (reasons != "") & matched
            self._list(base.name, base.rows[aside], [f"set aside: {reason}" for reason in reasons[aside]])
            rows, matched = rows.assign(**{COUNT_COLUMN: counts}), matched & ~aside
        return rows[matched]

    def _first_table(self, table: Tidy, log: Tidy | None) -> Tidy:
        """A visit log gives each eye's first visit, and so does a table of eyes that is joined to one."""
        who = [key for key in KEYS[:2] if key in table.rows]
        if table is log:
            rows = self._distinct(table, [*who, str(log.clock)])
            return Tidy(table.name, rows[(rows[log.clock] == rows.groupby(who)[log.clock].transform("min")).to_numpy()])
        if log and not table.clock:
            who = [key for key in KEYS[:2] if key in log.rows]
            starts = log.rows.groupby(who, as_index=False)[log.clock].min()
            rows = table.rows.reset_index(names="_line").merge(
                starts, "left", [key for key in who if key in table.rows]
            )
            keys = [key for key in KEYS if key in rows]
            return Tidy(table.name, rows.set_index("_line")[[*keys, *table.rows.columns.difference(keys, sort=False)]])
        return table

    def _distinct(self, table: Tidy, keys: list[str]) -> pd.DataFrame:
        rows, clashes = matching.one_row_each(table.rows, keys)
        lines = rows[rows.index.isin(clashes.index)]
        texts = lines.index.map(clashes[~clashes.index.duplicated()])
        self._list(table.name, lines, [f"rows of one {', '.join(keys)} disagree; left empty: {text}" for text in texts])
        return rows

    def _match(self, base: Tidy, other: Tidy) -> tuple[pd.DataFrame, np.ndarray]:
        keys = matching.shared_keys(base, other)
        rows = self._distinct(other, keys)
        left, right = matching.timed_keys(base.rows, keys), matching.timed_keys(rows, keys)
        places = matching.nearest(left, right, tolerance_days=self.tolerance_days)
        unused = ~np.isin(np.arange(len(rows)), places)
        if other.injected is not None:
            # Most of a log's visits have no scan, and are not amiss for that.
            who = [key for key in right if key != "when"]
            unused &= ~pd.MultiIndex.from_frame(right[who]).isin(pd.MultiIndex.from_frame(left[who]))
            unused &= ~right.duplicated(who).to_numpy()
        for table, own, asking, among, alone, name in (
            (base, base.rows, left, right, places < 0, other.name),
            (other, rows, right, left, unused, base.name),
        ):
            why = matching.why_unmatched(
                asking[alone], among, other=Path(name).name, tolerance_days=self.tolerance_days
            )
            self._list(table.name, own[alone], why)
        extra = rows.drop(columns=keys).reset_index(drop=True)
        if "when" in left:
            extra[f"{Path(other.name).stem}_days_apart"] = right["when"]
        extra = extra.reindex(places).reset_index(drop=True)
        if "when" in left:
            extra.iloc[:, -1] -= left["when"]
        return extra, places >= 0

    def _count(self, base: Tidy, log: Tidy, clinic: list[Tidy]) -> tuple[np.ndarray, np.ndarray]:
        keys = matching.shared_keys(base, log)
        if "eye" in base.rows and "eye" not in keys and (base.rows.groupby("patient")["eye"].nunique() > 1).any():
            raise InputError(f"{log.name} does not say which eye was injected; give it an eye column")
        visits = matching.timed_keys(log.rows, keys).assign(injected=log.injected)
        if (visits["injected"] == 1).all():
            # A list of injections alone is silent on an eye that needed no more; other visits show it was followed.
            seen = [matching.timed_keys(table.rows, keys) for table in (base, *clinic) if set(keys) <= set(table.rows)]
            others = pd.concat(seen).assign(injected=0.0)
            known = others["when"].between(visits["when"].min(), visits["when"].max())
            visits = pd.concat([visits, others[known & others["patient"].isin(visits["patient"])]])
        starts = matching.timed_keys(base.rows, keys)
        counts, reasons = count_following(starts, visits)
        # A log that begins long after the start has missed that year's first injections.
        who = [key for key in starts if key != "when"]
        begins = starts.merge(visits.groupby(who, as_index=False)["when"].min(), "left", who)
        late = (begins["when_y"] > begins["when_x"] + self.tolerance_days).to_numpy() & (reasons == "")
        return np.where(late, np.nan, counts), np.where(late, "the visit log begins later", reasons)

    def _respelt(self, table: Tidy) -> Tidy:
        """Under `loose_ids`, the table with each id as the first table spelt it."""
        if not self.loose_ids:
            return table
        ids = pd.Series(table.rows["patient"].unique())
        if len(twins := ids[ids.map(matching.loose_id).duplicated(keep=False)]):
            raise InputError(f'{table.name} tells "{twins.iloc[0]}" from an id much like it, so --loose-ids is unsafe')
        spelt = {patient: self._spellings.setdefault(matching.loose_id(patient), patient) for patient in ids}
        return dataclasses.replace(table, rows=table.rows.assign(patient=table.rows["patient"].map(spelt)))

    def _list(self, name: str, rows: pd.DataFrame, reasons: Sequence[str] | np.ndarray) -> None:
        if len(rows):
            where = {"source": rows["source"]} if name == "scans" else {"line": rows.index}
            listed = rows[[key for key in KEYS if key in rows]].assign(table=Path(name).name, reason=reasons, **where)
            self.unmatched.append(listed)
