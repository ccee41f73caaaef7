from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import oct_pipeline
from oct_pipeline.cli.outcome import finish_study, plain_errors

_PRESETS = "injection-forecast, acuity-predictors, axial-length, myopia-cataract or pterygium-bcva"


def study(
    config: Annotated[str, Argument(metavar="CONFIG", help=f"A TOML file, or a preset: {_PRESETS}.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the report, the tables and the model go.")],
    table: Annotated[
        Path | None, Option(metavar="FILE", help="The cohort. Without it, a preset runs on a simulated one.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes on this machine. By default, one a core.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Send the work to this Dask scheduler.")] = None,
) -> None:
    """Run a forecast, trajectory or classification study. Repeat the command to resume."""
    if table is None:
        typer.echo("No --table was given, so the data are simulated.", err=True)
    with plain_errors():
        result = oct_pipeline.study(
            config, table=table, out=out, workers=workers, scheduler=scheduler, progress=True, show=typer.echo
        )
    finish_study(result)
