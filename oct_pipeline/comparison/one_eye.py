"""One eye from end to end: its changes, its deviations and its page. This writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from oct_pipeline.comparison.baselines import best_first, series_of_eye
from oct_pipeline.comparison.changes import Pair, baseline_values, change_row
from oct_pipeline.comparison.controls import Controls
from oct_pipeline.comparison.page_content import deviation_section, visit_section
from oct_pipeline.comparison.series import Series
from oct_pipeline.comparison.visit import Row, Visit, read_visit
from oct_pipeline.errors import InputError
from oct_pipeline.reports.eye_page import DeviationSection, SeriesSection, eye_page
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.provenance import read_anatomy
from oct_pipeline.scan import Scan

FindImages = Callable[[Visit], Scan | None]


@dataclass
class ComparedEye:
    changes: list[dict[str, Any]] = field(default_factory=list)
    deviations: list[dict[str, Any]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    page: str = ""
    """Empty if there is nothing to show."""


def compare_eye(folder: Path, scans: pd.DataFrame, controls: Controls | None, find_images: FindImages) -> ComparedEye:
    """`scans` are the eye's rows of the feature table, or a single scan that belongs to no known eye."""
    eye = ComparedEye()
    rows = {row["scan_id"]: row for row in best_first(scans, by=("date",)).to_dict("records")}
    series = []
    for baseline_id, later_ids in series_of_eye(scans).items():
        later = [rows[scan_id] for scan_id in later_ids]
        try:
            series.append(_follow(Series(folder, rows[baseline_id], later), find_images, eye))
        except InputError as error:
            eye.failures += [Failure.of(row["source"], error, where="its baseline: ") for row in later]
    deviations = _deviate(folder, list(rows.values()), controls, eye) if controls else []
    if eye.changes or deviations:
        shown_id = eye.changes[0]["scan_id"] if eye.changes else deviations[0].row["scan_id"]
        anatomy = read_anatomy(scan_files(folder, shown_id).result)
        eye.page = eye_page(list(rows.values()), series, deviations, anatomy=anatomy)
    return eye


def _follow(series: Series, find_images: FindImages, eye: ComparedEye) -> SeriesSection:
    baseline = series.baseline
    baseline_images = find_images(baseline)
    sections = []
    for row in series.later:
        try:
            pair = Pair.of(series, row)
        except InputError as error:
            eye.failures.append(Failure.of(row["source"], error))
            continue
        eye.changes.append(change_row(pair))
        later_images = None if pair.obstacle else find_images(pair.later)
        sections.append(visit_section(pair, eye.changes[-1], [baseline_images, later_images]))
    return SeriesSection(baseline.row, baseline_values(series), sections)


def _deviate(folder: Path, rows: list[Row], controls: Controls, eye: ComparedEye) -> list[DeviationSection]:
    eye.deviations = [controls.deviation_row(row) for row in rows]
    scored = [
        (row, deviation) for row, deviation in zip(rows, eye.deviations, strict=True) if not controls.obstacle(row)
    ]
    volumes = [row for row, _ in scored if row["pattern"] != "line"]
    sections = []
    for row, deviation in scored:
        try:
            visit = read_visit(folder, row)
        except InputError as error:
            eye.failures.append(Failure.of(row["source"], error))
        else:
            sections.append(deviation_section(controls, visit, deviation, is_last=bool(volumes) and row is volumes[-1]))
    return sections
