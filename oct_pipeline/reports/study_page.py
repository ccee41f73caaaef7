"""The page of a study or a prediction: sections of text, tables and pictures in one offline file."""

import base64
import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import heading_words, metric_words, model_words, predictor_words
from oct_pipeline.reports.drawing import template

_MOST_ROWS = 80
SVG_URI = "data:image/svg+xml;base64,"
# The columns whose cells are codes, and what turns those into words.
_CELL_WORDS = {
    "model": model_words,
    "metric": metric_words,
    "predictor": predictor_words,
    "term": predictor_words,
    "column": predictor_words,
}
_SIMULATED_MARK = b'<text x="2" y="8" font-size="8" font-family="sans-serif" fill="#8c1a10">Simulated data</text>'


@dataclass(frozen=True, eq=False)
class Table:
    """`frame` has the headings and codes of the CSV files; the page shows them in clinic words."""

    frame: pd.DataFrame
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str

    def _repr_html_(self) -> str:
        return f'<figure><img src="{self.uri}"><figcaption>{html.escape(self.caption)}</figcaption></figure>'


@dataclass(frozen=True)
class Listing:
    """Text whose lines and indentation matter."""

    text: str


Item = str | Table | Picture | Listing


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Item]


def study_page(
    title: str,
    summary: str,
    sections: Sequence[Section],
    *,
    simulated: bool,
    files: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> str:
    """The page as HTML. It opens with the `summary` and any `warnings`, and ends with links to the `files`."""
    return template("study.html").render(
        title=title,
        summary=summary,
        warnings=warnings,
        sections=sections,
        simulated=simulated,
        files=files,
        cell=cell,
        in_words=in_words,
        split_interval=_split_interval,
        most=_MOST_ROWS,
    )


def figure_files(sections: Sequence[Section], *, simulated: bool = False) -> dict[str, bytes]:
    """The page's figures as SVG files, by a path such as `figures/calibration-1.svg`."""
    files = {}
    for section in sections:
        stem = re.sub(r"[^a-z0-9]+", "-", section.title.lower()).strip("-")
        pictures = [item for item in section.items if isinstance(item, Picture)]
        for number, picture in enumerate(pictures, 1):
            content = base64.b64decode(picture.uri.removeprefix(SVG_URI))
            if simulated:
                content = content.replace(b"</svg>", _SIMULATED_MARK + b"</svg>")
            files[f"figures/{stem}-{number}.svg"] = content
    return files


def in_words(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with its headings, and any names of models, metrics and predictors, in clinic words."""
    frame = frame.copy()
    for name, words in _CELL_WORDS.items():
        if name in frame and not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].map(words, na_action="ignore")
    return frame.rename(columns=lambda name: heading_words(str(name)))


def cell(value: Any) -> str:
    """A value to about three figures."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else ""
    if pd.isna(value):
        return "–"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 100 <= abs(value) < 1e9 or value == 0 else f"{value:#.3g}"


def _split_interval(text: str) -> tuple[str, str]:
    """A cell's value and any interval after it, so that a narrow column breaks between them and nowhere else."""
    match = re.fullmatch(r"(\S+) (\(\S+ to \S+\))", text)
    return (match[1], match[2]) if match else (text, "")


def with_intervals(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with each `x`, `x_low` and `x_high` as one column."""
    frame = frame.copy()
    for name in [name for name in frame if f"{name}_low" in frame and f"{name}_high" in frame]:
        ends = zip(frame[name], frame.pop(f"{name}_low"), frame.pop(f"{name}_high"), strict=True)
        frame[name] = [
            cell(value) if pd.isna(low) else f"{cell(value)} ({cell(low)} to {cell(high)})" for value, low, high in ends
        ]
    return frame
