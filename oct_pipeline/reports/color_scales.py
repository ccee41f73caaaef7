"""The fixed colour scale of each en-face map, so that one colour means one value on every page."""

from typing import NamedTuple

from oct_pipeline.anatomy import Anatomy
from oct_pipeline.reports.drawing import GREY_COLORS, THICKNESS_COLORS

_LESION_COLORS = ("#2c7bf2", "#27d3c3", "#ffe545", "#ff7a1a", "#d7191c")
# The endpoints that are worked out from the surfaces, and so have no colour in the anatomy table.
MARK_COLORS = {"drusen_ped": "#ffd400", "ez_loss": "#ff4fd8", "hypertransmission": "#7df9ff", "atrophy": "#ff3b30"}
_THICKNESS_RANGES_UM = {
    "retina": (150, 550),
    "inner_retina": (0, 300),
    "onl": (0, 200),
    "is": (0, 40),
    "os": (0, 120),
    "rpedc": (0, 160),
    "choroid": (0, 500),
    "rnfl": (0, 120),
    "gcipl": (0, 120),
    "inl": (0, 80),
    "lumen": (0, 350),
}
_HEIGHT_RANGE_UM = (0, 200)


class ColorScale(NamedTuple):
    """Values beyond `low` and `high` take the colour of that end."""

    colors: tuple[str, ...]
    low: float
    high: float
    unit: str
    shown_above: float = -float("inf")
    """A lesion's map is clear where there is no lesion."""


def color_scale(map_name: str) -> ColorScale:
    subject, _, kind = map_name.rpartition("_")
    if kind == "thickness":
        return ColorScale(THICKNESS_COLORS, *_THICKNESS_RANGES_UM[subject], "um")
    if kind == "height":
        return ColorScale(_LESION_COLORS, *_HEIGHT_RANGE_UM, "um", shown_above=1)
    if kind == "extent":
        return ColorScale((MARK_COLORS[subject],) * 2, 0, 1, "", shown_above=0.5)
    return ColorScale(GREY_COLORS, 0, 255, "grey")


def lesion_colors(anatomy: Anatomy) -> dict[str, str]:
    return {lesion.name: lesion.color for lesion in anatomy.lesions} | MARK_COLORS
