from pathlib import Path
from typing import Annotated

import typer

import oct_pipeline
from oct_pipeline.cli.options import Direction, EachImage, Eye, Inputs, Manifest, PseudonymKey, Spacing
from oct_pipeline.cli.outcome import exit_status, plain_errors


def inspect(
    inputs: Inputs,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save it instead, as .csv, .tsv or .parquet.")
    ] = None,
    manifest: Manifest = None,
    eye: Eye = None,
    spacing: Spacing = None,
    direction: Direction = None,
    each_image: EachImage = False,
    pseudonym_key: PseudonymKey = None,
) -> None:
    """List every series from its headers alone, with duplicates and whatever a run would skip."""
    with plain_errors():
        table = oct_pipeline.inspect(
            inputs,
            manifest=manifest,
            eye=eye,
            spacing_um=spacing,
            direction=direction,
            each_image=each_image,
            pseudonym_key=pseudonym_key,
            out=out,
        )
    ready = table["status"] == "ready"
    if not out:
        from oct_pipeline.reports.listing import series_listing

        typer.echo(series_listing(table))
    duplicates = (table["duplicate_of"] != "").sum()
    typer.echo(f"Series: {ready.sum()} ready ({duplicates} likely duplicates), {(~ready).sum()} skipped")
    raise typer.Exit(exit_status(done=ready.sum(), failed=(~ready).sum()))
