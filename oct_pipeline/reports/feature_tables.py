"""A scan's main features as small tables, for the review app and the scan's page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import Anatomy
from oct_pipeline.columns import FEATURES, POINTS

_CIRCLES = {"1mm": "1 mm", "3mm": "3 mm", "6mm": "6 mm"}
_DIGITS = {"um": 0, "grey": 1, "nl": 1}


@dataclass(frozen=True)
class Heading:
    short: str
    words: str


@dataclass(frozen=True)
class Cell:
    name: str
    """The column of the feature table."""
    words: str


@dataclass(frozen=True)
class Line:
    words: str
    cells: list[Cell]
    color: str = ""


@dataclass(frozen=True)
class FeatureTable:
    title: str
    heads: list[Heading]
    rows: list[Line]
    digits: int


class Unit(NamedTuple):
    words: str
    digits: int


def unit_of(column: str) -> Unit:
    """A feature's unit and how many decimals show it. A column that `FEATURES` lacks is a user's own lesion's."""
    if column in FEATURES:
        unit = FEATURES[column].unit
    else:
        unit = next((unit for unit in ("nl", "mm2") if f"_{unit}" in column), "um")
    return Unit(clinic_words.unit_words(unit), 3 if column.endswith("_area_mm2") else _DIGITS.get(unit, 2))


def feature_tables(row: Mapping[str, Any], anatomy: Anatomy, *, subfields: Sequence[str]) -> list[FeatureTable]:
    """A volume's lesions and thicknesses in `subfields`; a line scan's measurements along its line."""
    tables = _line_tables(row, anatomy) if row["bscans"] == 1 else _grid_tables(row, anatomy, subfields)
    return [table for table in tables if table.rows]


def point_table(row: Mapping[str, Any], anatomy: Anatomy) -> FeatureTable:
    """The thickness at those points that the scan has reached."""
    lines = [
        Line(clinic_words.column_words(name).replace(" thickness", ""), [_cell(name, anatomy)])
        for name in POINTS
        if pd.notna(row[name]) or name in ("retina_center_point", "choroid_subfoveal")
    ]
    return FeatureTable("Thickness at points", [Heading("µm", "µm")], lines, 0)


def _grid_tables(row: Mapping[str, Any], anatomy: Anatomy, subfields: Sequence[str]) -> list[FeatureTable]:
    colors = {lesion.name: lesion.color for lesion in anatomy.lesions}

    def lines(subjects: Sequence[str], pattern: str, places: Sequence[str]) -> list[Line]:
        found = []
        for subject in subjects:
            names = [pattern.format(subject, place) for place in places]
            if all(name in row for name in names):
                cells = [_cell(name, anatomy) for name in names]
                found.append(Line(clinic_words.layer_words(subject, anatomy), cells, colors.get(subject, "")))
        return found

    circles = [Heading(words, f"Within the central {words}") for words in _CIRCLES.values()]
    sides = [Heading(name.rpartition("_")[2][0].upper(), clinic_words.subfield_words(name)) for name in subfields]
    layers = ["retina", *(layer.name for layer in anatomy.layers if layer.name != "retina")]
    if pd.notna(row.get("device_retina_thickness_central_mean")):
        layers.append("device_retina")
    areas = [name.removesuffix("_mm2_1mm") for name in row if name.endswith("_mm2_1mm")]
    return [
        FeatureTable(
            "Volume, nL", circles, lines([*anatomy.lesion_names, "drusen_ped"], "{}_nl_{}", list(_CIRCLES)), 1
        ),
        FeatureTable("Thickness, µm", sides, lines(layers, "{}_thickness_{}_mean", subfields), 0),
        FeatureTable("Area, mm²", circles, lines(areas, "{}_mm2_{}", list(_CIRCLES)), 2),
    ]


def _line_tables(row: Mapping[str, Any], anatomy: Anatomy) -> list[FeatureTable]:
    """A table for each kind of `line_` column, with a line for each layer or lesion that was segmented."""
    colors = {lesion.words: lesion.color for lesion in anatomy.lesions}
    segmented = {*colors, *(layer.words for layer in anatomy.layers)}
    tables: dict[str, FeatureTable] = {}
    for name in row:
        label = clinic_words.column_label(name, anatomy) if name.startswith("line_") else None
        if label and (label.group in segmented or pd.notna(row[name])):
            unit = unit_of(name)
            title = label.detail.replace(" on the foveal B-scan", "").capitalize()
            table = tables.setdefault(title, FeatureTable(title, [Heading(unit.words, unit.words)], [], unit.digits))
            table.rows.append(Line(label.group, [_cell(name, anatomy)], colors.get(label.group, "")))
    lesions_first = sorted(tables.values(), key=lambda table: not any(line.color for line in table.rows))
    return [*lesions_first, point_table(row, anatomy)]


def _cell(name: str, anatomy: Anatomy) -> Cell:
    return Cell(name, clinic_words.column_words(name, anatomy))
