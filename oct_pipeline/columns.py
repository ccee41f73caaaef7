"""Every feature's name, meaning and unit, in the table's order."""

from oct_pipeline.anatomy import LAYERS, SEVEN_SURFACES, Layer
from oct_pipeline.endpoint_columns import ENDPOINT_COLUMNS, Column
from oct_pipeline.scan import SUBFIELDS


def _describe(layer: Layer) -> str:
    """Such as "the outer nuclear layer (OPL to ELM)". An abbreviation keeps its capitals."""
    words = layer.words if layer.words[:2].isupper() else layer.words.lower()
    return f"the {words} ({layer.top.upper()} to {layer.bottom.upper()})"


# The 27 maps and the 270 features are frozen: no row added to the anatomy table changes them.
MAPS = (
    *(f"{layer}_{kind}" for layer in LAYERS for kind in ("thickness", "mean", "min", "max")),
    "subrpe_mean",
    "subrpe_rsap",
    "retina_mean",
)
INTENSITY_MAPS = tuple(name for name in MAPS if not name.endswith("_thickness"))
DISTANCES_MM = {"1500um": 1.5, "3mm": 3.0}
CENTRAL_SUBFIELDS = SUBFIELDS[:5]
THICKNESS_LAYERS = ("retina", *LAYERS)
_TISSUE = {layer.name: _describe(layer) for layer in SEVEN_SURFACES.layers} | {"subrpe": "the slab under BM"}
_KINDS = {
    "thickness": "thickness",
    "mean": "mean-intensity projection",
    "min": "minimum-intensity projection",
    "max": "maximum-intensity projection",
    "rsap": "restricted summed-area projection",
}
_STATISTICS = {"mean": "Mean", "sd": "Standard deviation"}


def map_column(name: str) -> Column:
    tissue, _, kind = name.rpartition("_")
    return Column(f"{_KINDS[kind]} of {_TISSUE[tissue]}", "um" if kind == "thickness" else "grey")


def _grid_columns(maps: tuple[str, ...], subfields: tuple[str, ...], statistics: tuple[str, ...]) -> dict[str, Column]:
    return {
        f"{name}_{subfield}_{statistic}": Column(
            f"{_STATISTICS[statistic]} over the {subfield.replace('_', ' ')} subfield "
            f"of the {map_column(name).meaning}",
            map_column(name).unit,
        )
        for name in maps
        for subfield in subfields
        for statistic in statistics
    }


_OCT270 = _grid_columns(MAPS, CENTRAL_SUBFIELDS, ("mean", "sd"))
OCT270 = tuple(_OCT270)

POINTS = {
    "retina_center_point": Column("Thickness of the retina (ILM to BM) at the grid's centre", "um"),
    "choroid_subfoveal": Column("Thickness of the choroid at the grid's centre", "um"),
} | {
    f"choroid_{side}_{name}": Column(f"Thickness of the choroid {distance:g} mm {side} to the grid's centre", "um")
    for name, distance in DISTANCES_MM.items()
    for side in ("nasal", "temporal", "superior", "inferior")
}

LAYER_FEATURES: dict[str, Column] = (
    _OCT270
    | _grid_columns(tuple(f"{layer}_thickness" for layer in THICKNESS_LAYERS), SUBFIELDS, ("mean",))
    | {
        f"{layer}_volume_{diameter}mm": Column(f"Volume of {_TISSUE[layer]} within the {diameter} mm circle", "mm3")
        for layer in THICKNESS_LAYERS
        for diameter in (3, 6)
    }
    | {
        f"coverage_{name}": Column(f"Share of the {name.replace('_', ' ')} subfield with a measured ILM and BM", "0-1")
        for name in SUBFIELDS
    }
    | POINTS
)
FEATURES = LAYER_FEATURES | ENDPOINT_COLUMNS
