"""The one table of surfaces, layers, lesions and landmarks. Everything else reads their names and properties here.

Models and results carry the rows that they hold, as an `Anatomy`, so a user's own surface or lesion needs no code.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from oct_pipeline.errors import InputError

# These seven, and the six layers between them, never change: the 27 maps and the 270 features are defined by them.
SURFACES = ("ilm", "opl", "elm", "ez", "rpe", "bm", "csi")
ILM, OPL, ELM, EZ, RPE, BM, CSI = range(len(SURFACES))
# Layer i lies between surfaces i and i + 1.
LAYERS = ("inner_retina", "onl", "is", "os", "rpedc", "choroid")


@dataclass(frozen=True, kw_only=True)
class Surface:
    """A line across a B-scan. A cell is the square of pixels on which a network scores a surface."""

    name: str
    words: str
    color: str
    depth: float
    """Orders the surfaces from the vitreous down. The seven have the depths 0 to 6."""
    key: str = ""
    """The key that selects it in the review app."""
    device_line: str = ""
    """HEYEX's name for its nearest line."""
    search_rank: int = 50
    """Surfaces are traced from the lowest rank up, each confined by those before it."""
    stiffness: float = 1.0
    """The log-likelihood that a path pays for each cell by which it leaves the curve of the eye."""
    follows: str = ""
    """A surer surface whose course its path follows for free, in place of the curve of the eye."""
    max_gap_cells: int = 0
    """If not 0, the furthest that it lies from the surface that it follows."""
    reach_cells: int = 3
    """How far from the path its position and confidence are gathered."""
    smoothing_cells: float = 1.0
    """The standard deviation of the smoothing along the B-scan."""
    target_sd_cells: float = 0.7
    """How far a label is spread in training: more for a gradual change than for an edge."""


@dataclass(frozen=True, kw_only=True)
class Layer:
    """The tissue between the surfaces `top` and `bottom`."""

    name: str
    words: str
    top: str
    bottom: str


@dataclass(frozen=True, kw_only=True)
class Lesion:
    """A class of pixels. It lies only between the surfaces `top` and `bottom`; an empty name sets no limit."""

    name: str
    words: str
    color: str
    top: str = ""
    bottom: str = ""
    key: str = ""


_EDGE: dict[str, Any] = {"stiffness": 0.8, "reach_cells": 2, "smoothing_cells": 0.6, "target_sd_cells": 0.55}
_STIFF_EDGE: dict[str, Any] = _EDGE | {"stiffness": 6.0}
# Inner segments are never longer than about 45 um.
_ON_THE_EZ: dict[str, Any] = _EDGE | {"follows": "ez", "max_gap_cells": 6}
_GRADUAL: dict[str, Any] = {"stiffness": 2.5, "reach_cells": 5, "smoothing_cells": 4.0, "target_sd_cells": 1.6}


def _surface(name: str, depth: float, key: str, line: str, rank: int, color: str, words: str, **priors: Any) -> Surface:
    return Surface(
        name=name, words=words, color=color, depth=depth, key=key, device_line=line, search_rank=rank, **priors
    )


_SURFACE_TABLE = (
    # Name, depth, key, device line, search rank, colour, words, priors.
    _surface("ilm", 0, "1", "ILM", 0, "#ff5c5c", "Inner limiting membrane", **_EDGE),
    _surface("opl", 1, "2", "OPL", 5, "#ffa733", "Lower border of the outer plexiform layer"),
    _surface("elm", 2, "3", "ELM", 4, "#f5f549", "External limiting membrane", **_ON_THE_EZ),
    _surface("ez", 3, "4", "PR1", 3, "#4be36b", "Inner edge of the ellipsoid zone", **_EDGE),
    _surface("rpe", 4, "5", "RPE", 2, "#29d8f5", "Inner edge of the RPE-drusen complex", **_EDGE),
    _surface("bm", 5, "6", "BM", 1, "#5b8cff", "Bruch's membrane", **_STIFF_EDGE),
    _surface("csi", 6, "7", "CHO", 6, "#f06bff", "Choroid-sclera interface", **_GRADUAL),
    _surface("rnfl", 0.2, "8", "RNFL", 8, "#7fffd4", "Lower border of the nerve fibre layer", follows="ilm"),
    _surface("gcl", 0.4, "", "GCL", 10, "#d2b48c", "Lower border of the ganglion cell layer", follows="ilm"),
    _surface("ipl", 0.6, "9", "IPL", 7, "#c3a6ff", "Lower border of the inner plexiform layer", follows="ilm"),
    _surface("inl", 0.8, "0", "INL", 9, "#ffb3d1", "Lower border of the inner nuclear layer", follows="ilm"),
)

_LAYER_TABLE = (
    Layer(name="inner_retina", words="Inner retina", top="ilm", bottom="opl"),
    Layer(name="onl", words="Outer nuclear layer", top="opl", bottom="elm"),
    Layer(name="is", words="Inner segments", top="elm", bottom="ez"),
    Layer(name="os", words="Outer segments", top="ez", bottom="rpe"),
    Layer(name="rpedc", words="RPE-drusen complex", top="rpe", bottom="bm"),
    Layer(name="choroid", words="Choroid", top="bm", bottom="csi"),
    Layer(name="retina", words="Retina", top="ilm", bottom="bm"),
    Layer(name="rnfl", words="Nerve fibre layer", top="ilm", bottom="rnfl"),
    Layer(name="gcipl", words="Ganglion cell and inner plexiform layers", top="rnfl", bottom="ipl"),
    Layer(name="inl", words="Inner nuclear layer", top="ipl", bottom="inl"),
)

_LESION_TABLE = (
    Lesion(name="irf", words="Intraretinal fluid", color="#2f9bff", top="ilm", bottom="ez"),
    Lesion(name="srf", words="Subretinal fluid", color="#00e0b0", top="ez", bottom="rpe"),
    Lesion(name="shrm", words="Subretinal hyperreflective material", color="#ff8a3d", top="rpe", bottom="bm"),
)

# Places that a network can point out A-scan by A-scan, with their words.
LANDMARKS = {"fovea": "Fovea", "hole": "Full-thickness macular hole", "disc": "Optic disc"}

# Endpoints that are computed rather than labelled. A lesion of such a name would share their columns.
_ENDPOINT_NAMES = ("drusen_ped", "ez_loss", "hypertransmission", "atrophy")
_COLORS_FOR_NEW_ROWS = ("#e6beff", "#aaffc3", "#fabed4", "#bfef45", "#ffd8b1", "#9ad0ec")


@dataclass(frozen=True)
class Anatomy:
    """The surfaces, lesions and landmarks that a model, a result or a set of labels holds.

    `surfaces` always begins with the seven, so `ILM` to `CSI` index any array of rows; extra surfaces follow them.

    >>> anatomy = KNOWN_ANATOMY.select(["rnfl", "irf"]).with_lesion("exudate", top="ilm", bottom="ez")
    >>> anatomy.extra_names, anatomy.lesion_names
    (('rnfl',), ('irf', 'exudate'))
    """

    surfaces: tuple[Surface, ...] = _SURFACE_TABLE[: len(SURFACES)]
    lesions: tuple[Lesion, ...] = ()
    landmarks: tuple[str, ...] = ()

    @property
    def surface_names(self) -> tuple[str, ...]:
        return tuple(surface.name for surface in self.surfaces)

    @property
    def extra_names(self) -> tuple[str, ...]:
        """The surfaces beyond the seven."""
        return self.surface_names[len(SURFACES) :]

    @property
    def lesion_names(self) -> tuple[str, ...]:
        return tuple(lesion.name for lesion in self.lesions)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.surface_names, *self.lesion_names, *self.landmarks)

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers whose two surfaces are both here."""
        return tuple(layer for layer in _LAYER_TABLE if {layer.top, layer.bottom} <= set(self.surface_names))

    @property
    def depth_order(self) -> list[int]:
        """Indices into `surfaces`, from the vitreous down."""
        return sorted(range(len(self.surfaces)), key=lambda index: self.surfaces[index].depth)

    @property
    def search_order(self) -> list[int]:
        """Indices into `surfaces`, the surest first."""
        return sorted(range(len(self.surfaces)), key=lambda index: self.surfaces[index].search_rank)

    def surface(self, name: str) -> Surface:
        return self.surfaces[self.surface_names.index(name)]

    def lesion(self, name: str) -> Lesion:
        return self.lesions[self.lesion_names.index(name)]

    def select(self, names: Collection[str]) -> Anatomy:
        """The seven, and those other rows that are named. An extra surface stays if a named lesion is bounded by it."""
        lesions = tuple(lesion for lesion in self.lesions if lesion.name in names)
        kept = {*SURFACES, *names, *(bound for lesion in lesions for bound in (lesion.top, lesion.bottom))}
        surfaces = tuple(surface for surface in self.surfaces if surface.name in kept)
        return Anatomy(surfaces, lesions, tuple(name for name in self.landmarks if name in names))

    def merged(self, other: Anatomy) -> Anatomy:
        """These rows, followed by those of `other` that have a new name."""
        return Anatomy(
            (*self.surfaces, *(row for row in other.surfaces if row.name not in self.names)),
            (*self.lesions, *(row for row in other.lesions if row.name not in self.names)),
            (*self.landmarks, *(name for name in other.landmarks if name not in self.names)),
        )

    def with_surface(self, name: str, *, under: str, words: str = "", color: str = "") -> Anatomy:
        """With a new surface that lies directly under the surface `under`."""
        self._check_new_row(name, color, bounds=[under])
        above = self.surface(under).depth
        below = min((surface.depth for surface in self.surfaces if surface.depth > above), default=above + 1)
        surface = Surface(name=name, words=words or name, color=color or self._next_color(), depth=(above + below) / 2)
        return dataclasses.replace(self, surfaces=(*self.surfaces, surface))

    def with_lesion(self, name: str, *, top: str = "", bottom: str = "", words: str = "", color: str = "") -> Anatomy:
        """With a new lesion class, which lies between the surfaces `top` and `bottom` if they are given."""
        self._check_new_row(name, color, bounds=[bound for bound in (top, bottom) if bound])
        if top and bottom and self.surface(top).depth >= self.surface(bottom).depth:
            raise InputError(f"{name} cannot lie between {top} and {bottom}: the first must be above the second")
        lesion = Lesion(name=name, words=words or name, color=color or self._next_color(), top=top, bottom=bottom)
        return dataclasses.replace(self, lesions=(*self.lesions, lesion))

    def _check_new_row(self, name: str, color: str, *, bounds: Iterable[str]) -> None:
        _check_name_and_color(name, color or _COLORS_FOR_NEW_ROWS[0])
        if name in (*self.names, *LANDMARKS, *_ENDPOINT_NAMES, *(layer.name for layer in _LAYER_TABLE)):
            raise InputError(f'the name "{name}" is taken; choose another')
        for bound in bounds:
            if bound not in self.surface_names:
                raise InputError(f'{name} is placed by "{bound}"; choose from {", ".join(self.surface_names)}')

    def _next_color(self) -> str:
        return _COLORS_FOR_NEW_ROWS[len(self.names) % len(_COLORS_FOR_NEW_ROWS)]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Anatomy:
        """The inverse of `to_dict`. A row that lacks a newer column gets that column's default."""
        anatomy = cls(
            tuple(Surface(**row) for row in stored["surfaces"]),
            tuple(Lesion(**row) for row in stored.get("lesions", ())),
            tuple(name for name in stored.get("landmarks", ()) if name in LANDMARKS),
        )
        if anatomy.surface_names[: len(SURFACES)] != SURFACES:
            raise InputError(f"the stored anatomy does not begin with the surfaces {', '.join(SURFACES)}")
        for surface in anatomy.surfaces:
            _check_name_and_color(surface.name, surface.color)
        for lesion in anatomy.lesions:
            _check_name_and_color(lesion.name, lesion.color)
        return anatomy


def _check_name_and_color(name: str, color: str) -> None:
    """Names become parts of file and column names, and colours go into pages."""
    if not re.fullmatch("[a-z][a-z0-9_]{0,30}", name):
        raise InputError(f'"{name}" cannot name a surface or lesion; begin with a letter, and use a-z, 0-9 and _')
    if not re.fullmatch("#[0-9a-fA-F]{6}", color):
        raise InputError(f'the colour of {name} is "{color}"; write it as #ff8000')


# The seven alone, which every model and result holds; and every row that the project knows.
SEVEN_SURFACES = Anatomy()
KNOWN_ANATOMY = Anatomy(_SURFACE_TABLE, _LESION_TABLE, tuple(LANDMARKS))
# HEYEX's names for the lines nearest to the seven.
DEVICE_LINES = tuple(surface.device_line for surface in SEVEN_SURFACES.surfaces)
