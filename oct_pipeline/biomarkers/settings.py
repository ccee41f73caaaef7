"""The choices that turn surfaces into features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from oct_pipeline.errors import InputError

if TYPE_CHECKING:
    from oct_pipeline.scan import GreyCurve

Center = Literal["fovea", "scan", "device"]
Reflectivity = Literal["normalised", "raw"]

REFLECTIVITY_VERSION = 2
_LIMITS = {
    "subrpe_depth_um": (10, 600),
    "rsap_window_um": (0, 300),
    "min_coverage": (0.05, 1),
    "reflectivity_version": (1, REFLECTIVITY_VERSION),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a segmented scan is measured. The settings are stored with every result.

    Args:
        center: what the grid is centred on: the `fovea`, the middle of the `scan`, or the `device`'s saved grid.
        reflectivity: `normalised` removes each B-scan's gain; `raw` keeps the exported greys.
        subrpe_depth_um: the depth of the slab under Bruch's membrane, in microns.
        rsap_window_um: the width of the median filter of `subrpe_rsap`, in microns.
        min_coverage: the share of a subfield, from 0.05 to 1, that must be measured for it to have values.
        reflectivity_version: the version of the `normalised` method. Version 1 is biased, and serves only results
            that were stored with it.

    >>> Settings(center="scan", subrpe_depth_um=150).reflectivity_method("heyex")
    'normalised-2'
    """

    center: Center = "fovea"
    reflectivity: Reflectivity = "normalised"
    subrpe_depth_um: float = 200.0
    rsap_window_um: float = 60.0
    min_coverage: float = 0.8
    reflectivity_version: int = REFLECTIVITY_VERSION

    def __post_init__(self) -> None:
        for name, choices in (("center", get_args(Center)), ("reflectivity", get_args(Reflectivity))):
            if getattr(self, name) not in choices:
                raise InputError(f'{name} is "{getattr(self, name)}"; choose from {", ".join(choices)}')
        for name, (low, high) in _LIMITS.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} is {getattr(self, name)}; it must be from {low} to {high}")

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Settings":
        """The settings in a stored result's provenance. Those of release 0.3.0 name no version, and mean 1."""
        return cls(**{"reflectivity_version": 1, **stored})

    @property
    def levels_bscans(self) -> bool:
        """Whether the current method of normalising is in use."""
        return self.reflectivity == "normalised" and self.reflectivity_version > 1

    def reflectivity_method(self, grey_curve: "GreyCurve") -> str:
        """What a row records as its `reflectivity`. The intensities of rows that differ in it are not comparable."""
        if grey_curve == "unknown":
            return "none"
        if self.reflectivity_version == 1:
            return self.reflectivity
        method = f"normalised-{self.reflectivity_version}" if self.levels_bscans else "raw"
        return f"{method}-assumed-curve" if grey_curve == "assumed" else method
