from pathlib import Path
from typing import Annotated

import typer

import oct_pipeline
from oct_pipeline.cli.outcome import plain_errors


def merge(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle from `export`, after its review.")],
    into: Annotated[Path, typer.Option(metavar="RESULTS", help="The folder that the bundle was made from.")],
    force: Annotated[
        bool, typer.Option("--force", help="Where both folders changed the same thing, let the bundle win.")
    ] = False,
) -> None:
    """Bring a bundle's corrections and decisions back into the results."""
    with plain_errors():
        result = oct_pipeline.merge(bundle, into=into, force=force)
    for source, reason in result.failures.itertuples(index=False):
        typer.echo(f"Not merged: {source}: {reason}", err=True)
    typer.echo(f"Steps added: {sum(result.steps.values())}. Scans changed: {len(result.steps)}.")
    raise typer.Exit(1 if len(result.failures) else 0)
