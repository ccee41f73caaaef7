from pathlib import Path
from typing import Annotated

import typer

import oct_pipeline
from oct_pipeline.cli.options import Data, Device, Exports, Manifest
from oct_pipeline.cli.outcome import list_failures, plain_errors


def evaluate(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables and the report go.")],
    model: Annotated[
        str, typer.Option(metavar="NAME|PATH", help="A shipped model, or the output of `train`.")
    ] = "compact",
    against: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="A second model, to compare on the same patients.")
    ] = None,
    manifest: Manifest = None,
    exports: Exports = None,
    all_patients: Annotated[
        bool, typer.Option("--all-patients", help="Also score the patients that the model trained on.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Measure a segmenter against labels, by patient."""
    with plain_errors():
        result = oct_pipeline.evaluate(
            model,
            data=data,
            out=out,
            against=against,
            manifest=manifest,
            exports=exports,
            all_patients=all_patients,
            device=device,
            progress=True,
        )
    list_failures(result.failures, out)
    for note in result.notes:
        typer.echo(note, err=True)
    headline = result.metrics.query("measure in ('error_um', 'dice') or (measure == 'measured' and mean < 0.995)")
    typer.echo(headline.to_string(index=False, float_format="{:.3f}".format, na_rep="-"))
    if result.verdict:
        typer.echo(result.verdict)
    typer.echo(f"Report: {out / 'report.html'}")
    raise typer.Exit(1 if len(result.failures) else 0)
