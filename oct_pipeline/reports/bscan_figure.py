"""A B-scan as a matplotlib figure, to save or to draw among others."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from oct_pipeline.errors import InputError
from oct_pipeline.reports.drawing import DEPTH_STRETCH
from oct_pipeline.scan import Scan, Surfaces

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
    from matplotlib.figure import Figure

    geometry = scan.geometry
    index = geometry.bscans // 2 if bscan is None else bscan
    if not -geometry.bscans <= index < geometry.bscans:
        raise InputError(f"bscan is {bscan}, but this scan has the B-scans 0 to {geometry.bscans - 1}")
    ax = ax or Figure((9, 4.5), layout="constrained").subplots()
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
