from pathlib import Path
from typing import Annotated

import typer

import oct_pipeline
from oct_pipeline.cli.outcome import finish_run, plain_errors


def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the demo goes.")] = Path("demo")) -> None:
    """Write simulated eyes as export files, and run the pipeline on them."""
    typer.echo(f"Writing simulated eyes into {folder / 'exports'}", err=True)
    with plain_errors():
        result = oct_pipeline.demo(folder, progress=True)
    finish_run(result)
