"""From en-face maps to a row of features."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from oct_pipeline.anatomy import LAYERS
from oct_pipeline.biomarkers.etdrs import AREAS_MM2, grid_values
from oct_pipeline.biomarkers.point_thickness import point_values
from oct_pipeline.columns import LAYER_FEATURES, THICKNESS_LAYERS
from oct_pipeline.scan import SUBFIELDS, Eye, Geometry

# Where a layer is mostly absent, the intensity of its last scraps would be noise.
_MIN_PRESENT_SHARE = 0.05


def feature_row(
    maps: Mapping[str, Tensor], geometry: Geometry, *, center_mm: np.ndarray, eye: Eye, min_coverage: float
) -> dict[str, float]:
    """The columns of `LAYER_FEATURES`, from the 27 maps and `retina_thickness`. NaN is what cannot be measured."""
    names = list(maps)
    grid = grid_values(torch.stack(list(maps.values())), geometry, center_mm=center_mm, eye=eye)
    row: dict[str, float] = {}
    means = {}
    for index, name in enumerate(names):
        # A layer that has been lost was still scanned and measured, so its coverage is that of its thickness.
        tissue = name.rpartition("_")[0]
        measured = grid.coverage[names.index(f"{tissue}_thickness") if tissue in LAYERS else index]
        usable = (measured >= min_coverage) & (grid.coverage[index] >= _MIN_PRESENT_SHARE)
        means[name] = np.where(usable, grid.mean[index], np.nan)
        for statistic, values in (("mean", means[name]), ("sd", np.where(usable, grid.sd[index], np.nan))):
            row |= {f"{name}_{subfield}_{statistic}": value for subfield, value in zip(SUBFIELDS, values, strict=True)}
    for layer in THICKNESS_LAYERS:
        volumes_mm3 = means[f"{layer}_thickness"] / 1000 * AREAS_MM2
        row |= {f"{layer}_volume_3mm": volumes_mm3[:5].sum(), f"{layer}_volume_6mm": volumes_mm3.sum()}
    coverage = grid.coverage[names.index("retina_thickness")]
    row |= {f"coverage_{subfield}": share for subfield, share in zip(SUBFIELDS, coverage, strict=True)}

    retina = point_values(maps["retina_thickness"], geometry, center_mm=center_mm, eye=eye)
    choroid = point_values(maps["choroid_thickness"], geometry, center_mm=center_mm, eye=eye)
    row |= {"retina_center_point": retina["subfoveal"]} | {f"choroid_{name}": um for name, um in choroid.items()}
    if eye == "unknown":
        row |= {name: np.nan for name in row if "nasal" in name or "temporal" in name}
    return {name: float(row[name]) for name in LAYER_FEATURES}
