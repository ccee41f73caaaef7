"""Two visits in the baseline's millimetres, each cut down to the retina that both have measured."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from skimage.transform import SimilarityTransform
from torch import Tensor

from oct_pipeline.biomarkers.sampling import sample
from oct_pipeline.scan import Geometry

# Two lines that lie further apart than this do not show the same retina.
MAX_LINE_DISTANCE_MM = 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class _SharedGeometry(Geometry):
    """A point that the `other` scan does not cover counts as not scanned, so both visits end at the very same edge."""

    other: Geometry

    def locate(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        bscans, weights, columns = super().locate(points_mm)
        return bscans, np.where(_covers(self.other, points_mm), weights, np.nan), columns


@dataclass(frozen=True, eq=False)
class PlacedMaps:
    """En-face maps (bscan, ascan), and where their A-scans lie."""

    maps: Mapping[str, Tensor]
    geometry: Geometry


def moved(geometry: Geometry, transform: SimilarityTransform) -> Geometry:
    return dataclasses.replace(geometry, starts_mm=transform(geometry.starts_mm), ends_mm=transform(geometry.ends_mm))


def on_shared_retina(first: PlacedMaps, second: PlacedMaps) -> tuple[PlacedMaps, PlacedMaps]:
    """The maps that both have, missing wherever either scan did not reach or could not measure.

    Neither visit is resampled, so neither is smoothed more than the other.
    """
    names = [name for name in first.maps if name in second.maps]
    return _within(first, second, names), _within(second, first, names)


def _within(own: PlacedMaps, other: PlacedMaps, names: list[str]) -> PlacedMaps:
    positions_mm = own.geometry.positions_mm()
    # The A-scans just beyond the other scan's edge stay, as values up to that edge are interpolated from them.
    beyond = torch.from_numpy(~ndimage.maximum_filter(_covers(other.geometry, positions_mm), 3))
    maps = {name: own.maps[name].masked_fill(beyond, torch.nan) for name in names}
    with_gaps = [name for name in names if other.maps[name].isnan().any()]
    if with_gaps:
        gaps = torch.stack([other.maps[name].isnan().float() for name in with_gaps])
        in_gap = sample(gaps, other.geometry, positions_mm) > 0.5
        maps |= {name: maps[name].masked_fill(gap, torch.nan) for name, gap in zip(with_gaps, in_gap, strict=True)}
    fields = {field.name: getattr(own.geometry, field.name) for field in dataclasses.fields(Geometry)}
    return PlacedMaps(maps, _SharedGeometry(**fields, other=other.geometry))


def _covers(geometry: Geometry, points_mm: np.ndarray) -> np.ndarray:
    _, weights, columns = geometry.locate(points_mm)
    within_ends = (np.abs(columns - (geometry.ascans - 1) / 2) <= geometry.ascans / 2).all(axis=0)
    covered = np.isfinite(weights[0]) & within_ends
    if geometry.bscans == 1:
        covered &= np.abs((points_mm - geometry.center_mm) @ geometry.across) <= MAX_LINE_DISTANCE_MM
    return covered
