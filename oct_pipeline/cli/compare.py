from pathlib import Path
from typing import Annotated

import typer

import oct_pipeline
from oct_pipeline.cli.options import Exports
from oct_pipeline.cli.outcome import list_failures, plain_errors


def compare(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="The folder that `run` wrote.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables and pages go.")],
    controls: Annotated[
        Path | None, typer.Option(metavar="RESULTS", help="A results folder of your own healthy eyes, for z-scores.")
    ] = None,
    exports: Exports = None,
) -> None:
    """Follow each eye over time, and compare it with healthy controls."""
    with plain_errors():
        result = oct_pipeline.compare(results, out=out, controls=controls, exports=exports, progress=True)
    list_failures(result.failures, out)
    for note in result.notes:
        typer.echo(note, err=True)
    matches = ", ".join(f"{count} {match}" for match, count in result.changes["match"].value_counts().items())
    if matches:
        typer.echo(f"Changes:    {out / 'changes.csv'} ({matches})")
        if len(result.left_out):
            typer.echo(f"Left out:   {out / 'left_out.csv'} ({len(result.left_out)})")
    if result.deviations is not None:
        typer.echo(f"Deviations: {out / 'deviations.csv'}")
    typer.echo(f"Report:     {out / 'report.html'}")
    if len(result.failures):
        raise typer.Exit(2 if result.changes.empty and result.deviations is None else 1)
