from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import oct_pipeline
from oct_pipeline.cli import table_options
from oct_pipeline.cli.outcome import plain_errors

Column = Annotated[list[str] | None, Option(metavar="COLUMN", help="Its column, if that has an unusual name.")]
_MOST_REASONS_SHOWN = 6


def cohort(
    tables: Annotated[list[Path], Argument(metavar="TABLE...", help="CSV, TSV, Parquet or book.xlsx[#Sheet].")],
    out: Annotated[Path, Option(metavar="FILE", help="A .csv, .tsv or .parquet file.")],
    scans: Annotated[Path | None, Option(metavar="DIR", help="A results folder of run.")] = None,
    tolerance_days: Annotated[float, Option(help="How far a visit may be from its scan.")] = 14,
    count_injections: Annotated[bool, Option(help="Count the next 12 months' injections in a visit log.")] = True,
    wide: Annotated[
        list[str] | None, Option(metavar="eyes|visits", help="The first table has a column for each of these.")
    ] = None,
    patient: Column = None,
    eye: Column = None,
    date: Column = None,
    day: Column = None,
    injection: Column = None,
    not_key: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column of eyes or dates that rows are not matched on.")
    ] = None,
    injected: Annotated[list[str] | None, Option(metavar="TEXT", help="This text means an injection.")] = None,
    not_injected: Annotated[list[str] | None, Option(metavar="TEXT", help="This text means no injection.")] = None,
    acuity: Annotated[
        list[str] | None, Option(metavar="COLUMN=SCALE", help="letters, logmar, decimal, 6/x, 20/x or none.")
    ] = None,
    recode: table_options.Recode = None,
    right_eye: table_options.RightEye = None,
    date_order: table_options.DateOrder = None,
    decimal: table_options.Decimal = None,
    missing: table_options.Missing = None,
    fill_down: Annotated[bool, Option("--fill-down", help="A blank id means the patient above.")] = False,
    loose_ids: Annotated[bool, Option("--loose-ids", help="Ids such as 007 and 7 are one patient.")] = False,
    exact_ids: Annotated[bool, Option("--exact-ids", help="Ids such as 007 and 7 are two patients.")] = False,
) -> None:
    """Join features to clinic tables by patient, eye and nearest date."""
    from oct_pipeline.cohort.build import unmatched_path

    wide_in: list[Any] = wide or []
    with plain_errors():
        result = oct_pipeline.cohort(
            tables,
            scans=scans,
            out=out,
            tolerance_days=tolerance_days,
            count_injections=count_injections,
            wide=wide_in,
            patient=patient,
            eye=eye,
            date=date,
            day=day,
            injection=injection,
            not_keys=not_key,
            injected=injected,
            not_injected=not_injected,
            acuity=table_options.by_column(acuity),
            recode=table_options.recodings(recode),
            right_eye=right_eye,
            date_order=date_order,
            decimal=decimal,
            missing_values=table_options.missing_values(missing),
            fill_down=fill_down,
            loose_ids=loose_ids,
            exact_ids=exact_ids,
        )
    typer.echo(result.how_read)
    for note in result.notes:
        typer.echo(note, err=True)
    typer.echo(f"Cohort:    {len(result.table)} rows of {result.table['patient'].nunique()} patients, in {out}")
    typer.echo(f"Unmatched: {len(result.unmatched)}, listed in {unmatched_path(out)}")
    for (table, reason), count in result.unmatched.value_counts(["table", "reason"]).head(_MOST_REASONS_SHOWN).items():
        typer.echo(f"  {count} in {table}: {reason}")
