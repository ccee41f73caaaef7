"""How scans and results show themselves in a notebook."""

import html
from collections.abc import Mapping

import numpy as np
import pandas as pd

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.reports import charts
from oct_pipeline.reports.drawing import DEPTH_STRETCH, SURFACE_COLORS
from oct_pipeline.reports.study_page import Picture, cell
from oct_pipeline.scan import Scan, Surfaces

_MOST_ROWS = 12


def show(scan: Scan, surfaces: Surfaces | None = None, *, bscan: int | None = None) -> Picture:
    """A B-scan, by default the middle one, with any surfaces on it."""
    geometry = scan.geometry
    index = geometry.bscans // 2 if bscan is None else bscan
    with charts.drawing(
        f"{scan.eye}, B-scan {index % geometry.bscans + 1} of {geometry.bscans}", size=(7.5, 4.5)
    ) as plot:
        (axes,) = plot.axes
        axes.imshow(
            scan.grey[index], "gray", aspect=DEPTH_STRETCH * geometry.axial_um / geometry.lateral_um, vmin=0, vmax=255
        )
        if surfaces:
            for rows, name, color in zip(surfaces.rows[:, index].cpu().numpy(), SURFACES, SURFACE_COLORS, strict=True):
                axes.plot(rows, color=color, linewidth=0.9, label=name.upper())
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(xlabel="A-scan", ylabel="row")
    return plot.picture


def thickness_maps(maps: Mapping[str, np.ndarray], caption: str) -> str:
    """The six layers in the export's own order of B-scans; a line scan's as profiles."""
    layers = {name: values for name, values in maps.items() if name.endswith("_thickness")}
    with charts.drawing(caption, len(layers), columns=3, size=(3.2, 2.4)) as plot:
        for axes, (name, values) in zip(plot.axes, layers.items(), strict=True):
            if len(values) == 1:
                axes.plot(values[0])
            else:
                axes.figure.colorbar(axes.imshow(values, aspect="auto", origin="lower"))
            axes.set(title=f"{name} (µm)", xlabel="A-scan", ylabel="B-scan" * (len(values) > 1))
    return plot.picture._repr_html_()


def summary(text: str, table: pd.DataFrame) -> str:
    return f"<p>{html.escape(text)}</p>" + table.map(cell).to_html(
        index=False, max_rows=_MOST_ROWS, max_cols=_MOST_ROWS
    )
