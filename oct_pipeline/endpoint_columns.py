"""Every endpoint's name, meaning and unit, and the short list that a trial reports."""

from collections.abc import Iterable
from typing import NamedTuple

from oct_pipeline.anatomy import KNOWN_ANATOMY, Anatomy
from oct_pipeline.clinic_words import layer_words
from oct_pipeline.scan import SUBFIELDS


class Column(NamedTuple):
    meaning: str
    unit: str = ""


CIRCLES = ("1mm", "3mm", "6mm")
INNER_LAYERS = ("rnfl", "gcipl", "inl")
# Lesions with a height in every A-scan, and those with only an extent on the fundus.
SOLID_LESIONS = (*KNOWN_ANATOMY.lesion_names, "drusen_ped")
FLAT_LESIONS = ("ez_loss", "hypertransmission", "atrophy")
_ON_THE_LINE = "on the line scan or the foveal B-scan"


def endpoint_columns(lesions: Iterable[str] = (), anatomy: Anatomy = KNOWN_ANATOMY) -> dict[str, Column]:
    """The endpoints on the scan's own grid, with those of any further `lesions`, whose words are in `anatomy`."""
    solid = {name: layer_words(name, anatomy) for name in (*SOLID_LESIONS, *lesions)}
    flat = {name: layer_words(name) for name in FLAT_LESIONS}
    columns: dict[str, Column] = {}
    for name, words in solid.items():
        columns |= _in_circles(name + "_nl_{}", f"{words}: volume", "nl")
    for name, words in ({"drusen_ped": solid["drusen_ped"]} | flat).items():
        columns |= _in_circles(name + "_mm2_{}", f"{words}: area on the fundus", "mm2")
    columns |= {
        "drusen_ped_height_um": Column("Greatest lift of the RPE above its normal course, in the 6 mm circle", "um"),
        "atrophy_fovea_distance_um": Column("From the grid's centre to the nearest atrophy; empty if none", "um"),
    }
    for layer in INNER_LAYERS:
        columns |= _in_subfields(layer + "_thickness_{}_mean", f"{layer_words(layer)}: mean thickness", "um")
    columns["cvi_subfoveal"] = Column(
        f"Share of the choroid that is lumen, in the central 1.5 mm {_ON_THE_LINE}", "0-1"
    )
    columns |= _in_subfields("cvi_{}", "Share of the choroid that is lumen", "0-1")
    columns |= _line_columns(solid, flat)
    for name, words in solid.items():
        meaning = f"{words}: standard error, from the gaps between B-scans alone, of the volume"
        columns |= _in_circles(name + "_nl_{}_se", meaning, "nl")
    return columns


def _line_columns(solid: dict[str, str], flat: dict[str, str]) -> dict[str, Column]:
    columns = {
        f"line_{layer.name}_thickness_1mm": Column(
            f"{layer.words}: mean thickness over the central 1 mm {_ON_THE_LINE}", "um"
        )
        for layer in sorted(KNOWN_ANATOMY.layers, key=lambda layer: layer.name != "retina")
    }
    for name, words in (solid | flat).items():
        columns[f"line_{name}_width_um"] = Column(f"{words}: total width {_ON_THE_LINE}", "um")
        if name in solid:
            columns[f"line_{name}_height_um"] = Column(f"{words}: greatest height {_ON_THE_LINE}", "um")
            columns[f"line_{name}_area_mm2"] = Column(f"{words}: area in section {_ON_THE_LINE}", "mm2")
    meaning = f"From the grid's centre to the nearest atrophy {_ON_THE_LINE}; empty if none"
    return columns | {"line_atrophy_fovea_distance_um": Column(meaning, "um")}


def _in_circles(pattern: str, meaning: str, unit: str) -> dict[str, Column]:
    return {pattern.format(circle): Column(f"{meaning} within the {circle[0]} mm circle", unit) for circle in CIRCLES}


def _in_subfields(pattern: str, meaning: str, unit: str) -> dict[str, Column]:
    return {
        pattern.format(subfield): Column(f"{meaning} in the {subfield.replace('_', ' ')} subfield", unit)
        for subfield in SUBFIELDS
    }


DEVICE_COLUMNS = _in_subfields(
    "device_retina_thickness_{}_mean", "HEYEX's own mean thickness of the retina, on its own grid,", "um"
) | _in_subfields("retina_on_device_grid_thickness_{}_mean", "Mean thickness from ILM to BM, on HEYEX's grid,", "um")
ENDPOINT_COLUMNS = endpoint_columns() | DEVICE_COLUMNS

# What `endpoints.csv` holds and `@endpoints` stands for, central subfield thickness first.
TRIAL_ENDPOINTS = (
    "retina_thickness_central_mean",
    "retina_center_point",
    "retina_volume_6mm",
    *(f"{lesion}_nl_{circle}" for lesion in SOLID_LESIONS for circle in CIRCLES),
    "drusen_ped_mm2_3mm",
    "drusen_ped_mm2_6mm",
    "drusen_ped_height_um",
    *(f"{lesion}_mm2_{circle}" for lesion in FLAT_LESIONS for circle in CIRCLES),
    "atrophy_fovea_distance_um",
    "choroid_subfoveal",
    "cvi_subfoveal",
)
# What `endpoints.csv` adds if a run has line scans, which give few of the above.
LINE_ENDPOINTS = (
    "line_retina_thickness_1mm",
    *(f"line_{lesion}_{measure}" for lesion in SOLID_LESIONS for measure in ("area_mm2", "height_um")),
    *(f"line_{lesion}_width_um" for lesion in FLAT_LESIONS),
)
