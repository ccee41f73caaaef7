"""The choices that turn surfaces into features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from oct_pipeline.errors import InputError

Center = Literal["fovea", "scan", "device"]
Reflectivity = Literal["normalised", "raw"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Stored with every result; docs/features.md explains each."""

    center: Center = "fovea"
    reflectivity: Reflectivity = "normalised"
    subrpe_depth_um: float = 200.0
    rsap_window_um: float = 60.0
    min_coverage: float = 0.8

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Settings":
        """The settings in a stored result's provenance, whichever release wrote it."""
        return cls(**stored)

    def __post_init__(self) -> None:
        for name, choices in (("center", get_args(Center)), ("reflectivity", get_args(Reflectivity))):
            if getattr(self, name) not in choices:
                raise InputError(f'{name} is "{getattr(self, name)}"; choose from {", ".join(choices)}')
        for name, low, high in (("subrpe_depth_um", 10, 600), ("rsap_window_um", 0, 300), ("min_coverage", 0.05, 1)):
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} is {getattr(self, name)}; it must be from {low} to {high}")
