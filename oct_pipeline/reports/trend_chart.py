"""The layout of a small chart of one measurement over an eye's visits."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 300, 130
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 290, 8, 108
# On a narrower scale, measurement noise would look like change.
_LEAST_SPANS = {"µm": 20.0, "nL": 20.0, "mm²": 0.5}


class Point(NamedTuple):
    date: datetime.date
    value: float
    is_doubted: bool


@dataclass(frozen=True)
class TrendChart:
    """Places are in the chart's own units, from its top left corner."""

    title: str
    unit: str
    dots: list[tuple[float, float, Point]]
    ticks: list[tuple[float, str]]
    """The height and the text of each line of the scale."""
    left: float = _LEFT
    right: float = _RIGHT


def trend_chart(title: str, unit: str, points: Sequence[Point]) -> TrendChart:
    """`points` are in the order of time, and have a value each."""
    values = np.array([point.value for point in points])
    days = np.array([(point.date - points[0].date).days for point in points])
    margin = max(_LEAST_SPANS.get(unit, 0.1) - np.ptp(values), 0) / 2
    low = max(values.min() - margin, min(values.min(), 0))
    ticks = _round_ticks(low, low + np.ptp(values) + 2 * margin)

    def height(value: float) -> float:
        return float(np.interp(value, [ticks[0], ticks[-1]], [_BOTTOM, _TOP]))

    across = np.interp(days, [0, max(days[-1], 1)], [_LEFT + 8, _RIGHT - 8])
    dots = [(float(x), height(point.value), point) for x, point in zip(across, points, strict=True)]
    return TrendChart(title, unit, dots, [(height(tick), f"{tick:g}") for tick in ticks])


def _round_ticks(low: float, high: float) -> np.ndarray:
    """Multiples of 1, 2 or 5 times a power of ten that enclose the range in about four steps."""
    rough = (high - low) / 4
    step = next(size for size in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough)) if size >= rough)
    return (np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step).round(6) + 0.0
