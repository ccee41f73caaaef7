"""The `oct-pipeline` command. Each verb imports its work only when it is called, which keeps `--help` quick."""

import typer

from oct_pipeline.cli import (
    cohort,
    compare,
    demo,
    evaluate,
    export,
    inspect,
    merge,
    predict,
    review,
    run,
    study,
    train,
    validate,
)
from oct_pipeline.cli.options import Verb

app = typer.Typer(
    help="Retinal layers, en-face maps and ETDRS features from Spectralis OCT exports. For research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for verb in (
    demo.demo,
    inspect.inspect,
    run.run,
    review.review,
    compare.compare,
    export.export,
    merge.merge,
    train.train,
    evaluate.evaluate,
    cohort.cohort,
    study.study,
    predict.predict,
    validate.validate,
):
    app.command(cls=Verb)(verb)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"oct-pipeline {version('oct-pipeline')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    pass
