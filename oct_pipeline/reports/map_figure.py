"""An en-face map as a matplotlib figure, to save or to draw among others."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from oct_pipeline import clinic_words
from oct_pipeline.biomarkers.etdrs import RADII_MM
from oct_pipeline.biomarkers.measurement import Measurement
from oct_pipeline.errors import InputError
from oct_pipeline.reports.color_scales import color_scale
from oct_pipeline.reports.map_pictures import HALF_WIDTH_MM, localizer_square, overlay, upright_maps
from oct_pipeline.scan import Scan

_MAP_PX = 330


def plot_map(scan: Scan, measurement: Measurement, name: str = "retina_thickness", *, ax: Axes | None = None) -> Figure:
    """An en-face map and the ETDRS grid over the localizer, on the map's fixed colour scale. The axes are in mm.

    Args:
        scan: a volume or a radial scan.
        measurement: what `measure` gave for it.
        name: `retina_thickness`, or a key of the measurement's `maps` or `endpoint_maps`.
        ax: matplotlib axes to draw on; by default those of a new figure.

    >>> from oct_pipeline import Geometry, Segmenter, SimulatedEye, measure
    >>> volume = Geometry.raster(bscans=3, ascans=128, axial_um=3.87, lateral_um=11.5, bscan_um=240)
    >>> scan, _ = SimulatedEye(seed=1, lesions=("drusen",)).scan(volume)
    >>> plot_map(scan, measure(scan, Segmenter()(scan)), "drusen_ped_height").savefig("drusen.pdf")
    """
    maps = {"retina_thickness": measurement.retina_thickness_um, **measurement.endpoint_maps, **measurement.maps}
    if name not in maps:
        raise InputError(f'there is no map "{name}"; choose from {", ".join(maps)}')
    if scan.geometry.bscans == 1:
        raise InputError("a line scan has no en-face map; use plot_bscan")
    ax = ax or Figure((5.5, 4.5), layout="constrained").subplots()
    scale = color_scale(name)
    extent = (-HALF_WIDTH_MM, HALF_WIDTH_MM, -HALF_WIDTH_MM, HALF_WIDTH_MM)
    fundus = localizer_square(scan.localizer, measurement.center_mm) if scan.localizer else np.full((1, 1), 120)
    ax.imshow(fundus, "gray", vmin=0, vmax=255, extent=extent)
    values = upright_maps({name: maps[name]}, scan.geometry, measurement.center_mm, pixels=_MAP_PX)[name]
    ax.imshow(overlay(values, scale).convert("RGBA"), extent=extent)
    _draw_grid(ax)
    if scale.unit:
        colors = ScalarMappable(Normalize(scale.low, scale.high), LinearSegmentedColormap.from_list("", scale.colors))
        ax.figure.colorbar(colors, ax=ax, label=clinic_words.unit_words(scale.unit), extend="max")
    rightwards = {"OD": "nasal", "OS": "temporal"}.get(scan.eye, "to the right")
    ax.set(xlabel=f"mm {rightwards}", ylabel="mm superior")
    ax.set_title(str(clinic_words.map_label(name)), fontsize="medium")
    return cast(Figure, ax.figure)


def _draw_grid(ax: Axes) -> None:
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 121))
    diagonals = [np.array([RADII_MM[0], RADII_MM[-1]]) * point for point in circle[15::30]]
    for line in (*(radius * circle for radius in RADII_MM), *diagonals):
        ax.plot(line.real, line.imag, color="white", linewidth=0.7)
