from pathlib import Path
from typing import Annotated, Literal

import typer

import oct_pipeline
from oct_pipeline.cli.options import Exports
from oct_pipeline.cli.outcome import exit_status, list_failures, plain_errors


def export(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="The folder that `run` wrote.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")],
    format: Annotated[
        Literal["nifti", "dicom", "bundle"],
        typer.Option(help="A bundle is for `review` without the exports."),
    ] = "nifti",
    exports: Exports = None,
) -> None:
    """Write images, layer masks and surfaces for other tools."""
    with plain_errors():
        result = oct_pipeline.export(results, out=out, format=format, exports=exports, progress=True)
    list_failures(result.failures, out)
    typer.echo(f"Files: {len(result.files)} in {out}")
    raise typer.Exit(exit_status(done=len(result.files), failed=len(result.failures)))
