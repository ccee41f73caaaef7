"""The pages of `train` and `evaluate`."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.reports import drawing
from oct_pipeline.scan import Scan

_MOST_PATIENTS = 40


class Overlay(NamedTuple):
    """A line scan with its labels and a model's rows, each (surface, ascan)."""

    caption: str
    scan: Scan
    labels: np.ndarray
    found: np.ndarray


def training_page(history: pd.DataFrame, kept: int, settings: Mapping[str, Any], overlays: Sequence[Overlay]) -> str:
    return drawing.template("training.html").render(
        last=history.iloc[-1], kept=kept, settings=settings, curves=_curves(history, kept), pictures=_pictures(overlays)
    )


def evaluation_page(
    title: str,
    metrics: pd.DataFrame,
    patients: pd.DataFrame,
    notes: Sequence[str],
    worst: Sequence[Overlay],
    *,
    bscans: int,
) -> str:
    surfaces = [name for name in SURFACES if name in set(metrics["name"])]
    errors = patients.query("measure == 'error_um'").pivot(index="patient", columns="name", values="value")
    errors = errors.reindex(index=patients["patient"].unique(), columns=surfaces)
    return drawing.template("evaluation.html").render(
        title=title,
        bscans=bscans,
        notes=notes,
        surfaces=surfaces,
        layers=metrics.query("measure == 'dice'")["name"].tolist(),
        metrics={(row.name, row.measure): row for row in metrics.itertuples()},
        patients=errors.loc[errors.mean(axis=1).sort_values(ascending=False, na_position="first").index],
        most_patients=_MOST_PATIENTS,
        pictures=_pictures(worst),
    )


def _pictures(overlays: Sequence[Overlay]) -> list[dict[str, Any]]:
    return [
        {"caption": caption, **drawing.bscan_picture(scan.grey[0], np.vstack([found, labels]), scan.geometry)}
        for caption, scan, labels, found in overlays
    ]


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
