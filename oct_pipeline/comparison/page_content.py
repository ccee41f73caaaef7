"""Gathering what an eye's page shows: its trends, maps of change and of deviation, and matched B-scans."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from oct_pipeline.comparison.changes import Pair
from oct_pipeline.comparison.controls import Controls
from oct_pipeline.comparison.shared_retina import moved
from oct_pipeline.comparison.vessel_maps import blurred
from oct_pipeline.comparison.visit import Visit
from oct_pipeline.reports import drawing
from oct_pipeline.reports.eye_page import DeviationSection, MatchedBscans, VisitSection
from oct_pipeline.reports.map_pictures import HALF_WIDTH_MM, upright_maps
from oct_pipeline.reports.signed_maps import SignedMap, fundus_picture
from oct_pipeline.scan import Geometry, Scan

# A place of change gets B-scans of its own if it is this far from the centre, and has changed by this much.
_APART_MM, _NOTABLE_UM = 0.3, 15.0


def visit_section(pair: Pair, row: Mapping[str, Any], images: Sequence[Scan | None]) -> VisitSection:
    """`row` is the pair's row of `changes.csv`; `images` are the B-scans of its two visits, where they were found."""
    before_scan, after_scan = images
    center_mm = pair.center.position_mm
    fundus = fundus_picture(pair.baseline.stored.localizer, center_mm)
    if pair.obstacle:
        other = fundus_picture(pair.later.stored.localizer, pair.later.center_mm)
        is_shown = row["match"] == "different_eye" and fundus is not None and other is not None
        return VisitSection(row, localizers=(fundus, other) if is_shown else ())

    changes = {} if row["pattern"] == "line" else change_maps(pair)
    places = {"through the grid's centre": np.zeros(2)}
    if changes and (place_mm := _most_changed_mm(changes["retina_thickness"])) is not None:
        places["through the greatest change in thickness"] = place_mm
    matched = []
    if before_scan and after_scan:
        matched = [_matched(pair, before_scan, after_scan, center_mm + at_mm, words) for words, at_mm in places.items()]
    maps = [SignedMap(name, values, fundus) for name, values in changes.items()]
    return VisitSection(row, maps=maps, bscans=matched)


def change_maps(pair: Pair) -> dict[str, np.ndarray]:
    """The later visit less the baseline (y, x): the retina's thickness, and each lesion that either visit has."""
    lesions = [
        name
        for name in pair.baseline.maps
        if name.endswith("_height") or name == "atrophy_extent"
        if any((visit.maps.get(name, torch.zeros(1)) > 0).any() for visit in (pair.baseline, pair.later))
    ]
    shared = pair.shared(["retina_thickness", *lesions])
    before, after = (upright_maps(placed.maps, placed.geometry, pair.center.position_mm) for placed in shared)
    return {name: after[name] - before[name] for name in before}


def deviation_section(controls: Controls, visit: Visit, row: Mapping[str, Any], *, is_last: bool) -> DeviationSection:
    """`row` is the scan's row of `deviations.csv`. Only the eye's last volume shows every layer."""
    fundus = fundus_picture(visit.stored.localizer, visit.center_mm)
    maps = [
        SignedMap(f"{layer}_thickness", z_scores, fundus)
        for layer, z_scores in controls.deviation_maps(visit).items()
        if is_last or layer == "retina"
    ]
    return DeviationSection(row, maps)


def _most_changed_mm(change_um: np.ndarray) -> np.ndarray | None:
    """From the grid's centre."""
    pixel_mm = 2 * HALF_WIDTH_MM / len(change_um)
    size_um = np.nan_to_num(np.abs(blurred(change_um, 0.15, pixel_mm=pixel_mm)))
    y, x = np.unravel_index(size_um.argmax(), size_um.shape)
    place_mm = (np.array([x, y]) + 0.5) * pixel_mm - HALF_WIDTH_MM
    return place_mm if size_um.max() >= _NOTABLE_UM and np.linalg.norm(place_mm) >= _APART_MM else None


def _matched(pair: Pair, before: Scan, after: Scan, place_mm: np.ndarray, words: str) -> MatchedBscans:
    """The baseline's B-scan nearest to a place, and the later B-scan that runs nearest to it there."""
    assert pair.registration.to_baseline
    geometries = before.geometry, moved(after.geometry, pair.registration.to_baseline)
    pictures, lines_mm, points_mm = [], [], []
    direction = np.array([1.0, 0])
    for visit, scan, geometry in zip((pair.baseline, pair.later), (before, after), geometries, strict=True):
        index, column = _nearest_ascan(geometry, place_mm, direction)
        place_mm = geometry.positions_mm()[index, column]
        direction = geometry.ends_mm[index] - geometry.starts_mm[index]
        picture = drawing.bscan_picture(
            scan.grey[index],
            visit.surfaces.stacked()[0][:, index].numpy(),
            scan.geometry,
            anatomy=visit.surfaces.anatomy,
            lesions={name: mask[index].numpy() for name, mask in visit.surfaces.lesions.items()},
        )
        pictures.append(picture | {"number": index + 1, "column": column + 0.5, "date": visit.row["date"]})
        lines_mm.append(np.array([geometry.starts_mm[index], geometry.ends_mm[index]]) - pair.center.position_mm)
        points_mm.append(place_mm)
    return MatchedBscans(words, pictures, lines_mm, apart_um=1000 * float(np.linalg.norm(points_mm[1] - points_mm[0])))


def _nearest_ascan(geometry: Geometry, place_mm: np.ndarray, direction: np.ndarray) -> tuple[int, int]:
    """At the centre of a radial scan all B-scans are equally near, and the one along `direction` is taken."""
    distances_mm = np.linalg.norm(geometry.positions_mm() - place_mm, axis=2)
    lines = geometry.ends_mm - geometry.starts_mm
    alignment = np.abs(lines @ direction) / np.linalg.norm(lines, axis=1) / np.linalg.norm(direction)
    index = int((distances_mm.min(axis=1) - 0.3 * alignment).argmin())
    return index, int(distances_mm[index].argmin())
