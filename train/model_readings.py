"""Model-labelled readings of real scans, which a vision-language model made by looking at them."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.training.labels import LabelledScan

READINGS = Path(__file__).with_name("readings")


def surface_readings(scan: LabelledScan) -> tuple[np.ndarray, np.ndarray]:
    """The rows that were read (NaN elsewhere), and where the reader could not tell; each (surface, ascan).

    A line of `readings/surfaces.csv` joins points `ascan:row`, or gives a span `first-last` that is unsure.
    """
    rows = np.full(scan.rows.shape, np.nan)
    unsure = np.zeros(rows.shape, bool)
    for names, points in _surface_table().get(scan.name, []):
        surfaces = [SURFACES.index(name) for name in names.split("+")]
        if ":" in points:
            x, y = np.array([point.split(":") for point in points.split()], float).T
            line = PchipInterpolator(x, y, extrapolate=False)(np.arange(rows.shape[1]))
            rows[surfaces] = np.where(np.isnan(line), rows[surfaces], line)
        else:
            first, last = map(int, points.split("-"))
            unsure[surfaces, first : last + 1] = True
    return rows, unsure


@cache
def _surface_table() -> dict[str, list[list[str]]]:
    table = pd.read_csv(READINGS / "surfaces.csv")
    return {image: lines[["surfaces", "points"]].to_numpy().tolist() for image, lines in table.groupby("image")}


def choroid_readings(scan: LabelledScan) -> np.ndarray:
    """Model-labelled choroidal thickness in rows for each A-scan: NaN where unread, `ABSENT` where not visible."""
    width = scan.grey.shape[1]
    if scan.name not in _choroid_table().index:
        return np.full(width, np.nan)
    read = _choroid_table().loc[scan.name].to_numpy(float)
    place = (np.arange(width) + 0.5) / width * 5 - 0.5
    left = np.clip(np.floor(place).astype(int), 0, 3)
    nearest = np.clip(place.round().astype(int), 0, 4)
    with np.errstate(invalid="ignore"):
        between = read[left] + (place - left).clip(-0.25, 1.25) * (read[left + 1] - read[left])
    close = np.abs(place - nearest) < np.where(np.isinf(read[nearest]), 0.51, 0.15)
    return np.where(np.isfinite(between) & (np.abs(place - 2) < 2.25), between, np.where(close, read[nearest], np.nan))


@cache
def _choroid_table() -> pd.DataFrame:
    table = pd.read_csv(READINGS / "choroid.csv", index_col="image", dtype=str)
    return table.replace("absent", "inf").astype(float)


def marks(scan: LabelledScan) -> dict[str, str]:
    """The scan's line of `readings/marks.csv`, whose positions are in percent of the width; empty if it has none."""
    return _marks_table().get(scan.name, {})


def marked_span(scan: LabelledScan, column: str, *, margin_percent: float = 0) -> np.ndarray:
    """For each A-scan: 1 in a span that the reading gives for `column`, 0 outside, and NaN if it could not tell."""
    width = scan.grey.shape[1]
    text = marks(scan).get(column, "?")
    percent = (np.arange(width) + 0.5) / width * 100
    inside = np.full(width, np.nan if "?" in text else 0.0)
    for first, last in re.findall(r"([\d.]+)-([\d.]+)", text):
        inside[(percent >= float(first) - margin_percent) & (percent <= float(last) + margin_percent)] = 1
    return inside


@cache
def _marks_table() -> dict[str, dict[str, str]]:
    return pd.read_csv(READINGS / "marks.csv", index_col="image", dtype=str).fillna("").to_dict("index")
