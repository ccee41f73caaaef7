"""How scans and results show themselves in a notebook."""

import html
from collections.abc import Mapping

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import map_label
from oct_pipeline.reports import charts
from oct_pipeline.reports.bscan_figure import plot_bscan
from oct_pipeline.reports.study_page import Picture, cell
from oct_pipeline.scan import Scan, Surfaces

_MOST_ROWS = 12


def show(scan: Scan, surfaces: Surfaces | None = None, *, bscan: int | None = None) -> Picture:
    """A picture of one B-scan, which a notebook displays.

    Args:
        scan: the scan.
        surfaces: its segmentation, whose surfaces and lesions are drawn on it.
        bscan: the B-scan's index, from 0; by default the middle one.

    >>> from oct_pipeline import Geometry, SimulatedEye
    >>> line = Geometry.raster(bscans=1, ascans=128, axial_um=3.87, lateral_um=11.5, bscan_um=120)
    >>> scan, _ = SimulatedEye(seed=1, eye="OD").scan(line)
    >>> show(scan).caption
    'OD, B-scan 1 of 1'
    """
    geometry = scan.geometry
    index = geometry.bscans // 2 if bscan is None else bscan
    with charts.drawing(
        f"{scan.eye}, B-scan {index % geometry.bscans + 1} of {geometry.bscans}", size=(7.5, 4.5)
    ) as plot:
        plot_bscan(scan, surfaces, bscan=index, ax=plot.axes[0])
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
            axes.set(title=f"{map_label(name).group} (µm)", xlabel="A-scan", ylabel="B-scan" if len(values) > 1 else "")
    return plot.picture._repr_html_()


def summary(text: str, table: pd.DataFrame) -> str:
    return f"<p>{html.escape(text)}</p>" + table.map(cell).to_html(
        index=False, max_rows=_MOST_ROWS, max_cols=_MOST_ROWS
    )
