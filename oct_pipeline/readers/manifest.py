"""What the user says about a source: on the command line for every stack, or source by source in a manifest."""

from __future__ import annotations

import dataclasses
import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.scan import Eye, Geometry, Scan, check_spacing
from oct_pipeline.tables.dates import DateError, parse_dates
from oct_pipeline.tables.ids import check_id
from oct_pipeline.tables.rows import Row, read_table
from oct_pipeline.tables.words import EYES, MISSING

# On the localizer: the way that columns run, and the way that B-scans step.
DIRECTIONS = {
    "horizontal": ((1, 0), (0, -1)),
    "horizontal-inferior-first": ((1, 0), (0, -1)),
    "horizontal-superior-first": ((1, 0), (0, 1)),
    "vertical": ((0, -1), (1, 0)),
    "vertical-left-first": ((0, -1), (1, 0)),
    "vertical-right-first": ((0, -1), (-1, 0)),
}
_SPACING = ("axial_um", "lateral_um", "bscan_um")
_LENGTHS = {"OD": "axial_length_od_mm", "OS": "axial_length_os_mm", "either": "axial_length_mm"}
_COLUMNS = ("source", "patient", "date", "eye", *_SPACING, "direction", *_LENGTHS.values())
_AGES = ("age", "age_years")


@dataclass(frozen=True)
class Details:
    """None stands for "not said". Spacing and direction apply to plain images alone."""

    eye: Eye | None = None
    spacing_um: tuple[float, float, float] | None = None
    direction: str | None = None
    patient: str | None = None
    date: datetime.date | None = None
    axial_length_mm: tuple[tuple[str, float], ...] = ()
    """Pairs of OD, OS or "either", and a length. Exports alone are rescaled by it."""
    age_years: float | None = None

    @property
    def is_of_one_visit(self) -> bool:
        return self.date is not None or self.age_years is not None

    @property
    def has_bscan_spacing(self) -> bool:
        return self.spacing_um is not None and self.spacing_um[2] > 0

    @classmethod
    def parse(cls, *, eye: str | None, spacing_um: Sequence[float] | None, direction: str | None) -> Details:
        """From the user's own words. A spacing that lacks its third number gets 0 there, which suits a line scan."""
        if eye and eye.lower() not in EYES:
            raise InputError(f'eye is "{eye}"; give OD, OS or unknown')
        if direction and direction.lower() not in DIRECTIONS:
            raise InputError(f'direction is "{direction}"; choose from {", ".join(DIRECTIONS)}')
        spacing = None
        if spacing_um is not None:
            if len(spacing_um) not in (2, 3):
                raise InputError("spacing is two or three numbers in microns: axial, lateral, and between B-scans")
            check_spacing(axial_um=spacing_um[0], lateral_um=spacing_um[1])
            bscan_um = spacing_um[2] if len(spacing_um) == 3 and not math.isnan(spacing_um[2]) else 0.0
            spacing = (spacing_um[0], spacing_um[1], bscan_um)
        return cls(EYES[eye.lower()] if eye else None, spacing, direction.lower() if direction else None)

    def over(self, defaults: Details) -> Details:
        """These details, with `defaults` where nothing is said."""
        said = {key: value for key, value in vars(self).items() if value not in (None, ())}
        return dataclasses.replace(defaults, **said)

    def applied_to(self, scan: Scan) -> Scan:
        """The scan under this patient and date. An eye fills in for an export's, but never overrules it."""
        if self.eye in ("OD", "OS") and self.eye != scan.eye:
            if scan.eye != "unknown":
                raise InputError(f"the manifest says {self.eye} but the export says {scan.eye}; correct the manifest")
            warnings = tuple(warning for warning in scan.warnings if warning != "eye_not_stated")
            scan = dataclasses.replace(scan, eye=self.eye, warnings=warnings)
        lengths = dict(self.axial_length_mm)
        if scan.geometry.scale_source != "supplied" and (length := lengths.get(scan.eye, lengths.get("either"))):
            scan = _for_axial_length(scan, length)
        if self.age_years is not None:
            scan = dataclasses.replace(scan, age_years=self.age_years)
        return dataclasses.replace(scan, patient=self.patient or scan.patient, date=self.date or scan.date)


def _for_axial_length(scan: Scan, length_mm: float) -> Scan:
    """The scan on the lateral scale of an eye of this length, by the formula of Bennett et al. 1994."""
    if not 0.15 < scan.mm_per_degree < 0.6:
        raise InputError("the export does not give its field in degrees, so an axial length cannot be applied to it")
    mm_per_degree = 0.01306 * (length_mm - 1.82)
    factor = mm_per_degree / scan.mm_per_degree
    old, grid = scan.geometry, scan.device_grid
    return dataclasses.replace(
        scan,
        geometry=Geometry(old.starts_mm * factor, old.ends_mm * factor, old.ascans, old.axial_um, "computed"),
        device_grid=grid and dataclasses.replace(grid, center_mm=grid.center_mm * factor),
        localizer=scan.localizer and scan.localizer.scaled(factor),
        mm_per_degree=mm_per_degree,
        axial_length_mm=length_mm,
    )


def read_manifest(path: Path) -> dict[str, Details]:
    """Details keyed by source, written with forward slashes."""
    entries: dict[str, Details] = {}
    rows = read_table(path, keys=["source"])
    dates = _dates(rows)
    _refuse_unnamed_eyes(rows)
    for row in rows:
        _refuse_near_misses(row)
        source = Path(row.text("source").replace("\\", "/")).as_posix()
        if not row.text("source"):
            raise row.error("source is empty")
        if source in entries:
            raise row.error(f"{source} is listed twice")
        spacing = [row.number(column) for column in _SPACING]
        if any(map(math.isnan, spacing[:2])) and not all(map(math.isnan, spacing)):
            raise row.error("axial_um or lateral_um is empty; give both, or no spacing at all")
        lengths = tuple((eye, mm) for eye, column in _LENGTHS.items() if not math.isnan(mm := row.number(column)))
        if not all(15 <= mm <= 40 for _, mm in lengths):
            raise row.error("an axial length must be from 15 to 40 mm")
        age_years = next((age for name in _AGES if not math.isnan(age := row.number(name))), None)
        if age_years is not None and not 0 <= age_years <= 120:
            raise row.error("an age must be from 0 to 120 years")
        try:
            details = Details.parse(
                eye=_said(row, "eye"),
                spacing_um=None if all(map(math.isnan, spacing)) else spacing,
                direction=_said(row, "direction"),
            )
            entries[source] = dataclasses.replace(
                details,
                patient=check_id(_said(row, "patient")) or None,
                date=dates.get(row.text("date")),
                axial_length_mm=lengths,
                age_years=age_years,
            )
        except InputError as error:
            raise row.error(str(error)) from error
    if not entries:
        raise InputError(f"{path} lists no sources")
    return entries


def _said(row: Row, column: str) -> str:
    """The cell's text; empty for "NA" and the like, which as an id would join unrelated patients."""
    text = row.text(column)
    return "" if text.lower() in MISSING else text


def _refuse_near_misses(row: Row) -> None:
    """Other columns are ignored, but `patient_id` without `patient` would drop the ids without a word."""
    for name in row.cells.keys() - set(_COLUMNS):
        if name.startswith("axial_length"):
            raise InputError(f"{row.path} has a column {name}; rename it to one of {', '.join(_LENGTHS.values())}")
    for column in set(_COLUMNS) - row.cells.keys():
        for name in row.cells.keys() - set(_COLUMNS):
            if column.removesuffix("_um") in re.split(r"[_\W]|id$", name) or (column, name) == ("eye", "laterality"):
                raise InputError(f"{row.path} has a column {name} but no {column}; rename it, or add an empty {column}")


def _refuse_unnamed_eyes(rows: Sequence[Row]) -> None:
    """A column of eyes under another heading would be ignored, and the command's --eye used instead."""
    if not rows or "eye" in rows[0].cells:
        return
    for name in rows[0].cells.keys() - set(_COLUMNS):
        words = {_said(row, name).lower() for row in rows} - {"", "unknown"}
        if words and words <= EYES.keys():
            raise InputError(f"{rows[0].path} has eyes in its column {name}; rename that to eye, or add an empty eye")


def _dates(rows: Sequence[Row]) -> dict[str, datetime.date]:
    texts = {row.text("date"): row for row in rows if _said(row, "date")}
    for text, row in texts.items():
        if re.fullmatch(r"[0-3]\d[./-](0?[1-9]|1[0-2])[./-]([0-2]\d|3[01])", text):
            raise row.error(f'the date "{text}" can be read in more than one way; write the year in full')
    try:
        return parse_dates(texts)
    except DateError as error:
        raise texts[error.text].error(str(error)) from error
