"""The pages of `train` and `evaluate`."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from oct_pipeline.anatomy import LANDMARKS, Anatomy
from oct_pipeline.reports import drawing
from oct_pipeline.scan import Scan

_MOST_PATIENTS = 40


class Overlay(NamedTuple):
    """A line scan with a model's answer and its labels: rows (surface, ascan), and boolean masks (row, ascan)."""

    caption: str
    scan: Scan
    anatomy: Anatomy
    rows: np.ndarray
    labelled_rows: np.ndarray
    lesions: Mapping[str, np.ndarray]
    labelled_lesions: Mapping[str, np.ndarray]


class EvaluationTables(Protocol):
    """What the page reads of an `Evaluation`."""

    @property
    def metrics(self) -> pd.DataFrame: ...
    @property
    def patients(self) -> pd.DataFrame: ...


def training_page(
    history: pd.DataFrame,
    kept: int,
    settings: Mapping[str, Any],
    starting_errors: Mapping[str, float],
    *,
    errors: Mapping[str, float],
    pictures: str,
) -> str:
    """`errors` and `pictures` are of the kept epoch; errors are keyed as `ilm error_um` or `irf dice`."""
    return drawing.template("training.html").render(
        last=history.iloc[-1],
        kept=kept,
        settings=settings,
        errors=[(*key.split(), starting_errors.get(key, np.nan), value) for key, value in errors.items()],
        curves=_curves(history, kept),
        pictures=pictures,
    )


def evaluation_page(
    title: str, result: EvaluationTables, anatomy: Anatomy, worst: Sequence[Overlay], *, bscans: int
) -> str:
    metrics = result.metrics
    models = list(result.patients["model"].unique())
    patients = result.patients[result.patients["model"] == models[0]]
    surfaces = [name for name in anatomy.surface_names if name in set(metrics.query("measure != 'dice'")["name"])]
    errors = patients.query("measure == 'error_um'").pivot(index="patient", columns="name", values="value")
    errors = errors.reindex(index=patients["patient"].unique(), columns=surfaces)
    with_dice = set(metrics.query("measure == 'dice'")["name"])
    return drawing.template("evaluation.html").render(
        title=title,
        bscans=bscans,
        result=result,
        models=models,
        surfaces=surfaces,
        layers=[layer for layer in anatomy.layers if layer.name in with_dice],
        lesions=[lesion for lesion in anatomy.lesions if lesion.name in set(metrics["name"])],
        landmarks={name: words for name, words in LANDMARKS.items() if name in set(metrics["name"])},
        metrics={(row.model, row.name, row.measure): row for row in metrics.itertuples()},
        patients=errors.loc[errors.mean(axis=1).sort_values(ascending=False, na_position="first").index],
        most_patients=_MOST_PATIENTS,
        pictures=comparisons_html(worst),
    )


def comparisons_html(overlays: Sequence[Overlay]) -> str:
    pictures = [
        drawing.bscan_picture(
            one.scan.grey[0],
            np.vstack([one.rows, one.labelled_rows]),
            one.scan.geometry,
            anatomy=one.anatomy,
            lesions=one.lesions,
            labelled_lesions=one.labelled_lesions,
        )
        | {"caption": one.caption}
        for one in overlays
    ]
    macros: Any = drawing.template("bscans.html").module
    return str(macros.comparisons(pictures)) if pictures else ""


def _curves(history: pd.DataFrame, kept: int) -> str:
    from matplotlib.figure import Figure

    figure = Figure((7, 3), layout="constrained")
    axes = figure.subplots()
    for side in ("training", "validation"):
        axes.plot(history["epoch"], history[f"{side}_loss"], marker=".", label=side)
    axes.axvline(kept, color="grey", linestyle=":", label="kept")
    axes.set(xlabel="epoch", ylabel="loss")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(frameon=False)
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
