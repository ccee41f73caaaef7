"""What `predict` gives for a forecast study."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.scan_rows import PICTURE_COLUMN
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Picture, Section
from oct_pipeline.studies.config import ForecastConfig
from oct_pipeline.studies.data.encoding import by_predictor, owners
from oct_pipeline.studies.forecast import distributions
from oct_pipeline.studies.forecast.forecasters import Forecaster
from oct_pipeline.studies.forecast.scoring import forecast_columns
from oct_pipeline.studies.saved import SavedStudy


def prepare(table: ClinicTable, saved: SavedStudy) -> ClinicTable:
    return table


def predict(model: Forecaster, x: np.ndarray, table: ClinicTable, saved: SavedStudy, *, explain: bool) -> pd.DataFrame:
    assert isinstance(saved.config, ForecastConfig)
    columns = forecast_columns(model.predict(x), model.predict_pmf(x), saved.config)
    if explain:
        shares = by_predictor(model.shap_values(x), owners(saved.predictors)).T
        columns |= {f"shap_{predictor.name}": own for predictor, own in zip(saved.predictors, shares, strict=True)}
    return pd.DataFrame(columns)


def draw(
    model: Forecaster, x: np.ndarray, table: ClinicTable, saved: SavedStudy, *, rows: np.ndarray, captions: list[str]
) -> Section:
    pmfs = model.predict_pmf(x)[rows]
    pictures = [eye_forecast(table, *each, saved.config.target) for each in zip(rows, pmfs, captions, strict=True)]
    return Section("Forecasts", ["The darker bars are the 80 % interval.", *pictures])


def eye_forecast(
    table: ClinicTable, row: int, pmf: np.ndarray, caption: str, target: str, observed: float | None = None
) -> Picture:
    """The distribution, beside the eye's central B-scan if the table leads to one."""
    bscan = _bscan(table, row)
    (lower,), (upper,) = distributions.interval(pmf[None], 80)
    with charts.drawing(caption, 1 if bscan is None else 2, size=(3.8, 2.4)) as plot:
        if bscan is not None:
            plot.axes[0].imshow(bscan, cmap="gray", vmin=0, vmax=255)
            plot.axes[0].set_axis_off()
        axes = plot.axes[-1]
        values = np.arange(len(pmf))
        axes.bar(values, pmf, color=np.where((values >= lower) & (values <= upper), charts.COLORS[0], "#b5d3e7"))
        if observed is not None:
            axes.axvline(observed, color=charts.COLORS[1], label="observed")
            axes.legend()
        axes.set(
            xlabel=charts.label(target),
            ylabel="probability",
            title=f"mean {pmf @ values:.1f}, 80 %: {lower} to {upper}",
        )
        axes.locator_params(axis="x", integer=True)
    return plot.picture


def _bscan(table: ClinicTable, row: int) -> np.ndarray | None:
    column = table.find(PICTURE_COLUMN)
    if not column or not (place := table.texts(column)[row]):
        return None
    try:
        with Image.open(Path(table.name).parent / place, formats=["JPEG"]) as image:
            return np.asarray(image.convert("L"))
    except OSError:
        return None
