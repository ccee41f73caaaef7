"""The few endpoints with which a scan's page begins."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import Anatomy
from oct_pipeline.endpoint_columns import CIRCLES, SOLID_LESIONS
from oct_pipeline.reports.color_scales import lesion_colors
from oct_pipeline.reports.feature_tables import unit_of


class Headline(NamedTuple):
    title: str
    value: str
    detail: str
    color: str = ""


def headline_endpoints(row: Mapping[str, Any], anatomy: Anatomy) -> list[Headline]:
    """Central thickness, each lesion in the largest circle that was measured, and the vascularity index."""
    solid = dict.fromkeys([*SOLID_LESIONS, *anatomy.lesion_names])
    flat = ("ez_loss", "atrophy")
    if row["bscans"] == 1:
        thickness = Headline("Central thickness", _value(row, "line_retina_thickness_1mm"), "central 1 mm")
        columns = {name: {f"line_{name}_height_um": "greatest height"} for name in solid}
        columns |= {name: {f"line_{name}_width_um": "width"} for name in flat}
    else:
        thickness = Headline("Central subfield thickness", _value(row, "retina_thickness_central_mean"), "ILM to BM")
        units = dict.fromkeys(solid, "nl") | dict.fromkeys(flat, "mm2")
        columns = {
            name: {f"{name}_{unit}_{circle}": f"central {circle[0]} mm" for circle in reversed(CIRCLES)}
            for name, unit in units.items()
        }
    headlines = [thickness]
    for name, choices in columns.items():
        column = next((column for column in choices if pd.notna(row.get(column))), "")
        detail = choices.get(column, "not measured")
        if column and row[column] > 0 and pd.notna(row.get(f"{column}_se")):
            detail += f", ± {row[f'{column}_se']:.1f}"
        color = lesion_colors(anatomy).get(name, "")
        headlines.append(Headline(clinic_words.layer_words(name, anatomy), _value(row, column), detail, color))
    return [*headlines, Headline("Choroidal vascularity index", _value(row, "cvi_subfoveal"), "subfoveal")]


def _value(row: Mapping[str, Any], column: str) -> str:
    if pd.isna(row.get(column)):
        return "–"
    unit = unit_of(column)
    return f"{row[column]:.{unit.digits}f}" + ("" if column.startswith("cvi") else f" {unit.words}")
