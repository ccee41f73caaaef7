from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import oct_pipeline
from oct_pipeline.cli.outcome import plain_errors

Column = Annotated[str | None, Option(metavar="COLUMN", help="Its column, if that has an unusual name.")]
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
    acuity: Annotated[
        list[str] | None, Option(metavar="COLUMN=SCALE", help="letters, logmar, decimal or snellen.")
    ] = None,
    right_eye: Annotated[str | None, Option(metavar="CODE", help="The right eye's code, as in 0 and 1.")] = None,
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, Option(help="For dates like 01/02/2024.")] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark, for numbers like 1,234.")] = None,
    missing: Annotated[list[str] | None, Option(metavar="TEXT", help="Another spelling of a missing value.")] = None,
    fill_down: Annotated[bool, Option("--fill-down", help="A blank id means the patient above.")] = False,
    loose_ids: Annotated[bool, Option("--loose-ids", help="Match ids without leading zeros and case.")] = False,
) -> None:
    """Join features to clinic tables by patient, eye and nearest date."""
    from oct_pipeline.cohort.build import unmatched_path

    scales: dict[str, Any] = {name: scale.lower() for name, _, scale in (x.rpartition("=") for x in acuity or ())}
    kinds: list[Any] = wide or []
    with plain_errors():
        result = oct_pipeline.cohort(
            tables,
            scans=scans,
            out=out,
            tolerance_days=tolerance_days,
            count_injections=count_injections,
            wide=kinds,
            patient=patient,
            eye=eye,
            date=date,
            day=day,
            injection=injection,
            acuity=scales,
            right_eye=right_eye,
            date_order=date_order,
            decimal=decimal,
            missing_values=missing or (),
            fill_down=fill_down,
            loose_ids=loose_ids,
        )
    for note in result.notes:
        typer.echo(note, err=True)
    typer.echo(f"Cohort:    {len(result.table)} rows of {result.table['patient'].nunique()} patients, in {out}")
    typer.echo(f"Unmatched: {len(result.unmatched)}, listed in {unmatched_path(out)}")
    for (table, reason), count in result.unmatched.value_counts(["table", "reason"]).head(_MOST_REASONS_SHOWN).items():
        typer.echo(f"  {count} in {table}: {reason}")
