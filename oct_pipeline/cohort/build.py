"""`cohort`: features and clinic tables as one table for a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from oct_pipeline.cohort import scan_rows, wide_tables
from oct_pipeline.cohort.acuity import SCALES
from oct_pipeline.cohort.changes import is_changes, tidy_changes, with_changes
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.conventions import EVERY_COLUMN, Conventions, MissingValues, missing_by_column
from oct_pipeline.cohort.description import how_it_was_read
from oct_pipeline.cohort.joining import Joiner
from oct_pipeline.cohort.key_columns import PATIENT_NAMES, usual_columns
from oct_pipeline.cohort.reading import TableSource, read_clinic_table, without_summary_rows
from oct_pipeline.cohort.tidy_table import TidyOptions, TidyTable, tidy
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_table
from oct_pipeline.outputs import check_output_file, has_columns
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.tables.dates import DateOrder
from oct_pipeline.tables.ids import lookalike_key, patient_key

TOLERANCE_DAYS = 14
Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Cohort:
    """What `cohort` returns.

    Attributes:
        table: The cohort, with `patient`, any of `eye`, `date` and `day`, the features and the clinic's columns.
        unmatched: Every scan and clinic row that was left out or found no partner, with the `reason`.
        notes: Remarks on the tables, such as a column that was kept as text.
        how_read: A line for each column of each table, saying how it was read.

    Example:
        >>> import pandas as pd
        >>> found = cohort(pd.DataFrame({"id": ["a", "b"], "eye": ["R", None]}))
        >>> found.unmatched["reason"].tolist()
        ['it has no eye']
    """

    table: pd.DataFrame
    unmatched: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    how_read: str = ""


def cohort(
    tables: TableSource | Sequence[TableSource],
    *,
    scans: str | Path | None = None,
    out: str | Path | None = None,
    tolerance_days: float = TOLERANCE_DAYS,
    count_injections: bool = True,
    wide: Sequence[wide_tables.Wide] = (),
    patient: Names = None,
    eye: Names = None,
    date: Names = None,
    day: Names = None,
    injection: Names = None,
    not_keys: Names = None,
    injected: Names = None,
    not_injected: Names = None,
    acuity: Mapping[str, str] | None = None,
    recode: Mapping[str, Mapping[str, str]] | None = None,
    right_eye: str | None = None,
    date_order: DateOrder | None = None,
    decimal: Literal[".", ","] | None = None,
    missing_values: MissingValues = (),
    fill_down: bool = False,
    loose_ids: bool = False,
    exact_ids: bool = False,
) -> Cohort:
    """Join clinic tables to the features of a results folder, or else to the first table.

    Args:
        tables: Files (CSV, TSV, workbook, Parquet) or data frames. One may be the `changes.csv` of `compare`.
        scans: A results folder of `run`.
        out: Where to write the cohort. What did not match is written beside it.
        tolerance_days: How many days a visit may be from its scan.
        count_injections: Give each row `injections_12m` if a table is a visit log.
        wide: `"eyes"`, `"visits"` or both, if the first table has a column for each of these.
        patient, eye, date, day, injection: Headings of these columns, where they are not the usual ones.
        not_keys: Columns of eyes or dates that rows are not to be matched on.
        injected, not_injected: Texts of the injection column that mean yes, and that mean no.
        acuity: The scale of an acuity column, by its heading: letters, logmar, decimal, 6/x, 20/x or none.
        recode: By heading, texts and what to read in their place, as in `{"va": {"FZ": "CF"}}`.
        right_eye: The right eye's code, where eyes are coded as numbers.
        date_order: `"dmy"`, `"mdy"` or `"ymd"`, for dates that do not show it.
        decimal: The decimal mark, for numbers that do not show it.
        missing_values: Further spellings of a missing value, for every column or by heading.
        fill_down: A blank id means the patient above, and so does a blank eye or date beside it.
        loose_ids, exact_ids: Ids that differ only in leading zeros or punctuation are one patient, or are not.

    Example:
        >>> import pandas as pd
        >>> visits = pd.DataFrame({"id": ["a", "b"], "Eye": ["R", "left"], "VA": ["6/6", "CF"]})
        >>> cohort(visits).table[["eye", "VA_letters"]].to_numpy().tolist()
        [['OD', 85.0], ['OS', 0.0]]
    """
    sources = [tables] if isinstance(tables, str | Path | pd.DataFrame) else list(tables)
    _check_call(sources, tolerance_days, scales=list((acuity or {}).values()), wide=wide)
    if loose_ids and exact_ids:
        raise InputError("--loose-ids and --exact-ids contradict each other")
    if out:
        _check_out(Path(out), inputs=[*sources, scans])
    roles = {"patient": patient, "eye": eye, "date": date, "day": day, "injection": injection}
    options = TidyOptions(
        {role: _names(given) for role, given in roles.items()},
        _names(not_keys),
        fill_down,
        count_injections,
        dict.fromkeys(_names(injected), True) | dict.fromkeys(_names(not_injected), False),
    )
    conventions = Conventions(
        date_order, decimal, missing_by_column(missing_values), acuity or {}, right_eye, recode or {}
    )
    read = [_read(source, options, conventions) for source in sources]
    changes = [tidy_changes(table) for table in read if is_changes(table)]
    # Only the first table is reshaped: a visit log beside it is long already.
    read[0] = wide_tables.made_long(read[0], wide)
    _check_names(read, options, conventions)

    joiner = Joiner(tolerance_days, loose_ids if loose_ids or exact_ids else None)
    for table in read:
        joiner.list_unmatched(table.name, pd.DataFrame(index=list(table.left_out)), list(table.left_out.values()))
    scanned = _scans(Path(scans), out, joiner) if scans else None
    if not scanned and is_changes(read[0]):
        scanned = changes.pop(0)
    read = [table for table in read if not is_changes(table)]
    rows = joiner.join(scanned, [joiner.with_whole_keys(tidy(table, options)) for table in read])
    for changed in changes:
        rows = with_changes(rows, changed, id_key=lookalike_key if loose_ids else patient_key)
        with_one = rows["change_days"].count()
        note = f"{changed.name}: {with_one} of {len(rows)} rows have a change that had ended by their day."
        joiner.notes.append(note)
    unmatched = joiner.unmatched
    if out:
        write_table(unmatched_path(Path(out)), unmatched.astype({"date": "datetime64[s]"}))
    if rows.empty:
        raise InputError(f"no row is left for the cohort; most often, {unmatched['reason'].mode()[0]}")
    rows = rows.reset_index(drop=True)
    if out:
        write_table(Path(out), rows)
    how_read = "\n".join(how_it_was_read(table.name, len(table), table.all_descriptions) for table in read)
    return Cohort(rows, unmatched, [*(note for table in read for note in table.notes), *joiner.notes], how_read)


def unmatched_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}_unmatched.csv")


def _names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _read(source: TableSource, options: TidyOptions, conventions: Conventions) -> ClinicTable:
    named = options.key_names["patient"]
    table = read_clinic_table(source, keys=[*named, *PATIENT_NAMES], conventions=conventions)
    patients = [*filter(None, map(table.find, named)), *usual_columns(table, "patient")]
    return without_summary_rows(table, patients[0]) if patients else table


def _scans(folder: Path, out: str | Path | None, joiner: Joiner) -> TidyTable:
    features = read_features(folder).astype({"date": "datetime64[s]"})
    rows, reasons = scan_rows.row_for_each_visit(features)
    joiner.list_unmatched(scan_rows.SCANS, features.loc[reasons.index], reasons.to_numpy())
    if rows.empty:
        raise InputError(f"no scan in {folder} can be joined; most often, {reasons.mode()[0]}")
    return TidyTable(scan_rows.SCANS, scan_rows.with_pictures(rows, folder, beside=Path(out) if out else None))


def _check_call(sources: list[TableSource], tolerance_days: float, *, scales: list[str], wide: Sequence[str]) -> None:
    if not sources or not tolerance_days >= 0:
        raise InputError("give at least one table, and a tolerance of 0 days or more")
    for given, known in ((scales, (*SCALES, "none")), (wide, get_args(wide_tables.Wide))):
        if unknown := set(given) - set(known):
            raise InputError(f'"{min(unknown)}" is not one of {", ".join(known)}')


def _check_out(out: Path, *, inputs: list[object]) -> None:
    """A table is known to be an earlier cohort by the list of unmatched rows beside it."""
    listing = unmatched_path(out)

    def is_cohort(path: Path) -> bool:
        return listing.is_file() and has_columns("patient")(path)

    check_output_file(out, "cohort", is_own=is_cohort, inputs=inputs)
    check_output_file(listing, "cohort", is_own=has_columns("table", "line", "reason"), inputs=inputs)


def _check_names(tables: list[ClinicTable], options: TidyOptions, conventions: Conventions) -> None:
    """Every column that an option names must be in some table."""
    names = [name for given in options.key_names.values() for name in given]
    for name in [
        *names,
        *options.not_keys,
        *conventions.units,
        *conventions.recode,
        *conventions.missing_values.keys() - {EVERY_COLUMN},
    ]:
        if not any(table.find(name) for table in tables):
            tables[0].require(name)
