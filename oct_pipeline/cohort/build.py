"""`cohort`: features and clinic tables as one table for a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from oct_pipeline.cohort import wide_tables
from oct_pipeline.cohort.acuity import Scale
from oct_pipeline.cohort.clinic_table import ClinicTable, Conventions
from oct_pipeline.cohort.joining import Merger
from oct_pipeline.cohort.key_columns import PATIENT_NAMES, KeyNames
from oct_pipeline.cohort.reading import TableSource, read_clinic_table
from oct_pipeline.cohort.tidy_table import KEYS, Spelling, tidy
from oct_pipeline.errors import InputError
from oct_pipeline.files import check_table_path, write_table
from oct_pipeline.tables.dates import DateOrder

TOLERANCE_DAYS = 14
_LISTED = ["table", "line", "source", *KEYS, "reason"]


@dataclass(frozen=True, eq=False)
class Cohort:
    table: pd.DataFrame
    unmatched: pd.DataFrame
    """Every scan and clinic row that was left out or found no partner, and why."""
    notes: list[str] = field(default_factory=list)


def cohort(
    tables: TableSource | Sequence[TableSource],
    *,
    scans: str | Path | None = None,
    out: str | Path | None = None,
    tolerance_days: float = TOLERANCE_DAYS,
    count_injections: bool = True,
    wide: Sequence[wide_tables.Wide] = (),
    patient: str | None = None,
    eye: str | None = None,
    date: str | None = None,
    day: str | None = None,
    injection: str | None = None,
    acuity: Mapping[str, Scale] | None = None,
    right_eye: str | None = None,
    date_order: DateOrder | None = None,
    decimal: Literal[".", ","] | None = None,
    missing_values: Sequence[str] = (),
    fill_down: bool = False,
    loose_ids: bool = False,
) -> Cohort:
    """Join clinic tables to the features in the results folder `scans`, or else to the first table.

    `patient`, `eye`, `date`, `day` and `injection` name columns that do not go by the usual names. If a table is a
    visit log, each row gets `injections_12m`. With `out`, the table is written there, and what did not match beside it.
    """
    sources = [tables] if isinstance(tables, str | Path | pd.DataFrame) else list(tables)
    spelling = Spelling(KeyNames(patient, eye, date, day, injection), acuity or {}, right_eye, fill_down)
    _check_call(sources, Path(out) if out else None, spelling, tolerance_days, wide)
    conventions = Conventions(date_order, decimal, tuple(missing_values))
    keys = [patient, *PATIENT_NAMES] if patient else PATIENT_NAMES
    read = [read_clinic_table(source, keys=keys, conventions=conventions) for source in sources]
    # Only the first table is reshaped: a visit log beside it is long already.
    for kind, reshape in (("eyes", wide_tables.by_eye), ("visits", wide_tables.by_visit)):
        read[0] = reshape(read[0]) if kind in wide else read[0]
    _check_names(read, spelling)

    merger = Merger(tolerance_days, loose_ids)
    scanned = merger.scans(Path(scans), out) if scans else None
    clinic = [merger.keyed(tidy(table, spelling, count_injections=count_injections)) for table in read]
    rows = merger.everything(scanned, clinic)
    unmatched = pd.concat([pd.DataFrame(columns=_LISTED), *merger.unmatched], ignore_index=True)[_LISTED]
    result = Cohort(rows.reset_index(drop=True), unmatched, [note for table in read for note in table.notes])
    if out:
        write_table(unmatched_path(Path(out)), unmatched.astype({"date": "datetime64[s]"}))
    if rows.empty:
        raise InputError(f"no row is left for the cohort; most often, {unmatched['reason'].mode()[0]}")
    if out:
        write_table(Path(out), result.table)
    return result


def unmatched_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}_unmatched.csv")


def _check_call(
    sources: list[TableSource], out: Path | None, spelling: Spelling, tolerance_days: float, wide: Sequence[str]
) -> None:
    if not sources or not tolerance_days >= 0:
        raise InputError("give at least one table, and a tolerance of 0 days or more")
    for given, known in ((spelling.scales.values(), get_args(Scale)), (wide, get_args(wide_tables.Wide))):
        if unknown := set(given) - set(known):
            raise InputError(f'"{min(unknown)}" is not one of {", ".join(known)}')
    if out:
        check_table_path(out, inputs=[source for source in sources if not isinstance(source, pd.DataFrame)])


def _check_names(tables: list[ClinicTable], spelling: Spelling) -> None:
    for name in filter(None, [*vars(spelling.names).values(), *spelling.scales]):
        if not any(table.find(name) for table in tables):
            tables[0].require(name)
