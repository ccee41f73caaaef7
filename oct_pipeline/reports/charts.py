"""Plots for the pages of studies, as embedded SVG."""

from __future__ import annotations

import base64
import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import predictor_words
from oct_pipeline.reports.study_page import SVG_URI, Picture

# Okabe and Ito's colours, which colour-blind eyes tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8a7d00", "#7a4fb5", "#7f7f7f")
GUIDE: dict[str, Any] = {"color": "#566072", "linewidth": 0.9, "linestyle": "--"}
MOST_POINTS = 3000
_MOST_LEVELS = 4
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={list(COLORS)})",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    # A column's name may hold a dollar sign.
    "text.parse_math": False,
    "svg.hashsalt": "oct-pipeline",
}


@dataclass
class Drawing:
    """`axes` are to be drawn on; `picture` is there once the block has ended."""

    axes: list[Any]
    picture: Picture


@contextmanager
def drawing(
    caption: str, panels: int = 1, *, columns: int = 4, size: tuple[float, float] = (2.9, 2.7), **sharing: Any
) -> Iterator[Drawing]:
    """Panels of this size in inches, so many to a row."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    columns = min(columns, panels)
    rows = -(-panels // columns)
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        FigureCanvasAgg(figure)
        axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
        for spare in axes[panels:]:
            spare.remove()
        yield (made := Drawing(axes[:panels], Picture("", caption)))
        figure.savefig(file := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None})
    made.picture = Picture(SVG_URI + base64.b64encode(file.getvalue()).decode(), caption)


def points(axes: Any, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """A scatter plot of at most `MOST_POINTS`, fainter the more there are."""
    shown = np.random.default_rng(0).permutation(len(x))[:MOST_POINTS]
    defaults = {"s": 11, "alpha": float(np.clip(12 / np.sqrt(len(shown) + 1), 0.2, 0.7)), "linewidths": 0}
    axes.scatter(np.asarray(x)[shown], np.asarray(y)[shown], rasterized=True, **defaults | style)


def short(name: str, most: int = 40) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"


def label(name: str, width: int = 44) -> str:
    """A predictor or a target in clinic words, on at most three lines."""
    return textwrap.fill(predictor_words(name), width, max_lines=3, placeholder="…")


def row_height(names: Iterable[str]) -> float:
    """The inches that a row of a chart needs for the longest of these `label`s."""
    return 0.1 + 0.14 * max((label(name).count("\n") + 1 for name in names), default=1)


def bars(axes: Any, values: pd.Series, unit: str) -> None:
    """From the top down; negative ones in another colour."""
    axes.barh(range(len(values)), values, color=[COLORS[int(value < 0)] for value in values])
    axes.set(yticks=range(len(values)), yticklabels=list(map(label, values.index)), xlabel=unit)
    axes.invert_yaxis()


def boxes(axes: Any, values: pd.DataFrame, unit: str) -> None:
    """A box and its dots for each column, from the top down."""
    labels = list(map(label, values.columns))
    axes.boxplot(
        values, orientation="horizontal", tick_labels=labels, showfliers=False, medianprops={"color": COLORS[1]}
    )
    points(axes, values.to_numpy().ravel(), np.tile(np.arange(values.shape[1]) + 1, len(values)))
    axes.set_xlabel(unit)
    axes.invert_yaxis()


def beeswarm(
    shares: pd.DataFrame,
    values: pd.DataFrame,
    levels: Mapping[str, Sequence[str]],
    *,
    unit: str,
    caption: str,
    most: int = 15,
) -> Picture:
    """A dot for each row and leading predictor, placed by its share and coloured by the rank of its value.

    Categories have no rank, so each of their commonest levels gets a line of its own, as does each value of a number
    that has only two. `levels` names the categories' values 0, 1, and so on.
    """
    sizes = shares.abs().mean().sort_values(ascending=False, kind="stable")
    leading = sizes.index[: np.clip((sizes > 1e-9).sum(), 1, most)]
    lines: list[tuple[str, pd.Series, pd.Series | None]] = []
    for name in leading:
        if not levels.get(name) and values[name].nunique() > 2:
            lines.append((predictor_words(name), shares[name], values[name].rank(pct=True)))
            continue
        for value in sorted(values[name].value_counts().index[:_MOST_LEVELS]):
            level = levels[name][int(value)] if levels.get(name) else f"{value:g}"
            lines.append((f"{predictor_words(name)} = {level}", shares[name][values[name] == value], None))
    titles = [title for title, _, _ in lines]
    span = (shares[leading].min().min(), shares[leading].max().max())
    rng = np.random.default_rng(0)
    with drawing(caption, size=(8, 1.1 + (0.03 + row_height(titles)) * len(lines))) as plot:
        (axes,) = plot.axes
        ranked = None
        for place, (_, own, ranks) in enumerate(lines):
            crowd, edges = np.histogram(own, 30, span)
            heights = place + crowd[np.digitize(own, edges[1:-1])] / crowd.max() * rng.uniform(-0.4, 0.4, len(own))
            style = {"s": 7, "linewidths": 0, "rasterized": True}
            if ranks is None:
                axes.scatter(own, heights, color=GUIDE["color"], **style)
            else:
                ranked = axes.scatter(
                    own, heights, c=ranks, cmap=_shades(), vmin=0, vmax=1, plotnonfinite=True, **style
                )
        axes.axvline(0, **GUIDE)
        axes.set(yticks=range(len(lines)), yticklabels=list(map(label, titles)), xlabel=unit)
        axes.invert_yaxis()
        if ranked:
            axes.figure.colorbar(ranked, aspect=30, label="value").set_ticks([0, 1], labels=["low", "high"])
    return plot.picture


def calibration(axes: Any, predicted: np.ndarray, observed: np.ndarray, patients: np.ndarray, **style: Any) -> None:
    """The mean outcome in each tenth of the predictions, or fifth of few, with a 95 % interval by patient."""
    frame = pd.DataFrame({"predicted": predicted, "observed": observed, "patient": patients}).astype(
        {"observed": float}
    )
    frame["bin"] = np.ceil(frame["predicted"].rank(pct=True) * (10 if len(set(patients)) >= 300 else 5))
    bins = frame.groupby("bin")
    means = bins[["predicted", "observed"]].mean()
    deviations = (
        (frame["observed"] - bins["observed"].transform("mean")).groupby([frame["bin"], frame["patient"]]).sum()
    )
    errors = np.sqrt((deviations**2).groupby(level=0).sum()) / bins.size()
    if np.asarray(observed).dtype == bool:
        # A bin with no case, or only cases, is not certain. Agresti and Coull's error is the least that it has.
        shrunk = (bins["observed"].sum() + 2) / (bins.size() + 4)
        errors = np.maximum(errors, np.sqrt(shrunk * (1 - shrunk) / (bins.size() + 4)))
    axes.errorbar(means["predicted"], means["observed"], 1.96 * errors, marker=".", **style)


def pairs(values: pd.DataFrame, classes: np.ndarray, names: Sequence[str], caption: str) -> Picture:
    """Every pair of columns, and each one's histogram, by class. One pair of axes holds them all, which is quick."""
    size = values.shape[1]
    low, high = values.quantile([0.005, 0.995]).to_numpy()
    shown = np.random.default_rng(0).permutation(len(values))[:600]
    places = 0.06 + 0.88 * ((values.to_numpy()[shown] - low) / (high - low)).clip(0, 1)
    classes = classes[shown]
    rows, columns = np.tril_indices(size, -1)
    with drawing(caption, size=(2 + 0.85 * size, 1.6 + 0.85 * size)) as plot:
        (axes,) = plot.axes
        for code in np.argsort(-np.bincount(classes)):
            own, color = places[classes == code], COLORS[code]
            style = {"s": 3, "linewidths": 0, "alpha": 0.6, "color": color, "label": names[code], "rasterized": True}
            axes.scatter(columns + own[:, columns], rows + 1 - own[:, rows], **style)
            for place, column in enumerate(own.T):
                counts, edges = np.histogram(column[np.isfinite(column)], 10, (0.05, 0.95))
                axes.stairs(
                    place + 0.95 - 0.85 * counts / max(counts.max(), 1), place + edges, baseline=None, color=color
                )
        labels = [label(name, 28) for name in values]
        ranges = [f"{name}\n{least:.3g} to {most:.3g}" for name, least, most in zip(labels, low, high, strict=True)]
        axes.set_xticks(np.arange(size) + 0.5, labels, rotation=35, ha="right")
        axes.set(yticks=np.arange(size) + 0.5, yticklabels=ranges, xlim=(0, size), ylim=(size, 0))
        for line in range(1, size):
            axes.plot([0, line, line, line], [line, line, line, size], color="#dfe3ea", linewidth=0.7)
        axes.legend(loc="upper right", markerscale=4)
    return plot.picture


def gap_map(gaps: pd.DataFrame, caption: str) -> Picture:
    with drawing(caption, size=(8.5, 0.8 + row_height(gaps.columns) * gaps.shape[1])) as plot:
        (axes,) = plot.axes
        blocks = gaps.groupby(np.arange(len(gaps)) * min(len(gaps), 800) // len(gaps)).mean()
        extent = (0, len(gaps), gaps.shape[1] - 0.5, -0.5)
        axes.imshow(blocks.T, aspect="auto", cmap="Blues", vmin=-0.1, vmax=1, interpolation="nearest", extent=extent)
        labels = [f"{label(name)}, {share:.0%}" for name, share in gaps.mean().items()]
        axes.set(yticks=range(len(labels)), yticklabels=labels, xlabel="row")
    return plot.picture


def contributions(axes: Any, shares: np.ndarray, labels: Sequence[str], unit: str, most: int = 8) -> None:
    """One prediction's largest shares."""
    leading = np.argsort(-np.abs(shares), kind="stable")[:most]
    bars(axes, pd.Series(shares[leading], np.array(labels)[leading]), unit)
    axes.axvline(0, **GUIDE)


def _shades() -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("value", [COLORS[0], "#b9a6c4", COLORS[1]]).with_extremes(bad="#cccccc")
