from pathlib import Path
from typing import Annotated, Literal

import typer

import oct_pipeline
from oct_pipeline.cli.outcome import plain_errors


def train(
    data: Annotated[Path, typer.Option(metavar="DIR", help="A folder with labels.csv, images and boundary tables.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the model goes.")],
    config: Annotated[
        str, typer.Argument(metavar="CONFIG", help="A TOML file, or a preset: deeplabv3-resnet50 or compact.")
    ] = "deeplabv3-resnet50",
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to compute.")] = "auto",
) -> None:
    """Train a segmenter on labelled B-scans."""
    with plain_errors():
        path = oct_pipeline.train(config, data=data, out=out, device=device, progress=True)
    typer.echo(f"Model: {path}\nUse it with: oct-pipeline run INPUT --out DIR --model {out}")
