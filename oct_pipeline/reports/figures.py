"""Matplotlib figures of one scan, to save or to draw among others."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from oct_pipeline import clinic_words
from oct_pipeline.errors import InputError
from oct_pipeline.reports.color_scales import color_scale
from oct_pipeline.reports.drawing import DEPTH_STRETCH
from oct_pipeline.scan import Scan, Surfaces

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from oct_pipeline.biomarkers.measurement import Measurement

_MAP_PX = 330


def plot_bscan(
    scan: Scan, surfaces: Surfaces | None = None, *, bscan: int | None = None, ax: Axes | None = None
) -> Figure:
    """One B-scan with its surfaces and lesions. The axes count pixels.

    Args:
        scan: the scan.
        surfaces: its segmentation.
        bscan: the B-scan's index, from 0; by default the middle one.
        ax: matplotlib axes to draw on; by default those of a new figure.

    >>> from oct_pipeline import Geometry, SimulatedEye
    >>> line = Geometry.raster(bscans=1, ascans=128, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> plot_bscan(SimulatedEye(seed=1).scan(line)[0]).savefig("bscan.png")
    """
    geometry = scan.geometry
    index = geometry.bscans // 2 if bscan is None else bscan
    if not -geometry.bscans <= index < geometry.bscans:
        raise InputError(f"bscan is {bscan}, but this scan has the B-scans 0 to {geometry.bscans - 1}")
    ax = ax or _new_axes((9, 4.5))
    aspect = DEPTH_STRETCH * geometry.axial_um / geometry.lateral_um
    ax.imshow(scan.grey[index], "gray", aspect=aspect, vmin=0, vmax=255)
    if surfaces:
        for surface in sorted(surfaces.anatomy.surfaces, key=lambda surface: surface.depth):
            rows = surfaces.rows_of(surface.name)[index].cpu().numpy()
            ax.plot(rows, color=surface.color, linewidth=0.9, label=surface.name.upper())
        for name, mask in surfaces.lesions.items():
            if mask[index].any():
                lesion = surfaces.anatomy.lesion(name)
                ax.contourf(mask[index].cpu().numpy(), [0.5, 1], colors=[lesion.color], alpha=0.5)
                ax.fill([], [], color=lesion.color, alpha=0.5, label=lesion.words)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set(xlabel="A-scan", ylabel="row")
    return cast("Figure", ax.figure)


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
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    from oct_pipeline.reports.map_pictures import HALF_WIDTH_MM, localizer_square, overlay, upright_maps

    maps = {"retina_thickness": measurement.retina_thickness_um, **measurement.endpoint_maps, **measurement.maps}
    if name not in maps:
        raise InputError(f'there is no map "{name}"; choose from {", ".join(maps)}')
    if scan.geometry.bscans == 1:
        raise InputError("a line scan has no en-face map; use plot_bscan")
    ax = ax or _new_axes((5.5, 4.5))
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
    return cast("Figure", ax.figure)


def _draw_grid(ax: Axes) -> None:
    from oct_pipeline.biomarkers.etdrs import RADII_MM

    circle = np.exp(2j * np.pi * np.linspace(0, 1, 121))
    diagonals = [np.array([RADII_MM[0], RADII_MM[-1]]) * point for point in circle[15::30]]
    for line in (*(radius * circle for radius in RADII_MM), *diagonals):
        ax.plot(line.real, line.imag, color="white", linewidth=0.7)


def _new_axes(inches: tuple[float, float]) -> Axes:
    from matplotlib.figure import Figure

    return Figure(inches, layout="constrained").subplots()
