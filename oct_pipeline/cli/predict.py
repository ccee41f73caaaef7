from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import oct_pipeline
from oct_pipeline.cli import table_options
from oct_pipeline.cli.outcome import plain_errors


def predict(
    study: Annotated[Path, Argument(metavar="STUDY_DIR", help="The output of study.")],
    table: Annotated[Path, Argument(metavar="TABLE", help="New rows, with the study's predictors.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .csv, .tsv or .parquet file.")],
    model: table_options.Model = None,
    explain: Annotated[bool, Option("--explain", help="Add each predictor's share in each prediction.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="An HTML page that draws the predictions.")] = None,
    allow_other_features: table_options.AllowOtherFeatures = False,
    column: table_options.Columns = None,
    unit: table_options.Units = None,
    recode: table_options.Recode = None,
    missing: table_options.Missing = None,
    date_order: table_options.DateOrder = None,
    decimal: table_options.Decimal = None,
    right_eye: table_options.RightEye = None,
) -> None:
    """Apply a study's saved model to new rows."""
    with plain_errors():
        result = oct_pipeline.predict(
            study,
            table,
            out=out,
            model=model,
            explain=explain,
            report=report,
            allow_other_features=allow_other_features,
            columns=table_options.headings(column),
            units=table_options.by_column(unit),
            recode=table_options.recodings(recode),
            missing_values=table_options.missing_values(missing),
            date_order=date_order,
            decimal=decimal,
            right_eye=right_eye,
            show=typer.echo,
        )
    if "simulated" in result:
        typer.echo(
            "The model learnt from simulated data, so these predictions say nothing about real patients.", err=True
        )
    if unusual := int((result["unusual"] != "").sum()):
        typer.echo(f"Rows unlike the training data: {unusual}; the column 'unusual' says why.", err=True)
    typer.echo(f"Predictions: {len(result)} rows, in {out}")
