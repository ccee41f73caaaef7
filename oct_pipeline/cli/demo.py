from pathlib import Path
from typing import Annotated

import typer

import oct_pipeline
from oct_pipeline.cli.outcome import finish_run, plain_errors


def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the demo goes.")] = Path("demo")) -> None:
    """Simulate a clinic, and go from its exports and its spreadsheet to a forecast."""
    typer.echo(f"Writing simulated eyes into {folder / 'exports'}", err=True)
    with plain_errors():
        result = oct_pipeline.demo(folder, progress=True)
    typer.echo(f"Forecast: {result.forecast.out / 'report.html'}")
    typer.echo(f"Visits:   {result.comparison.out / 'report.html'}")
    finish_run(result)
