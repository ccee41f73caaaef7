"""Pictures for the pages: embedded JPEGs and SVG paths, which cost a millisecond where a plotted figure costs fifty."""

import base64
import io
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.scan import Geometry

SURFACE_COLORS = ("#ff5c5c", "#ffa733", "#f5f549", "#4be36b", "#29d8f5", "#5b8cff", "#f06bff")
# Dark to light in even steps of lightness, so that it also reads in grey and to colour-blind eyes.
THICKNESS_COLORS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
GREY_COLORS = ("#000000", "#ffffff")
MISSING_COLOR = "#e6d5c3"
# As HEYEX shows a B-scan.
DEPTH_STRETCH = 3


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oct_pipeline.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, digits=0: f"{value:.{digits}f}" if np.isfinite(value) else "–"
    environment.globals["colors"] = dict(zip(SURFACES, SURFACE_COLORS, strict=True))
    return environment.get_template(name)


def jpeg(pixels: np.ndarray, *, size: tuple[int, int] | None = None) -> bytes:
    file, image = io.BytesIO(), Image.fromarray(pixels)
    (image.resize(size) if size else image).save(file, "JPEG", quality=80)
    return file.getvalue()


def jpeg_uri(pixels: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg(pixels)).decode()


@cache
def _palette(colors: tuple[str, ...]) -> np.ndarray:
    """255 shades through `colors`, then the colour of missing values."""
    stops = np.array([list(bytes.fromhex(color[1:])) for color in (*colors, MISSING_COLOR)])
    shades = [np.interp(np.linspace(0, len(colors) - 1, 255), range(len(colors)), part) for part in stops[:-1].T]
    return np.vstack([np.transpose(shades), stops[-1]]).astype(np.uint8)


def heat_map(values: np.ndarray, colors: tuple[str, ...]) -> tuple[str, float, float]:
    """A map as a picture, with the values at the two ends of its colour scale."""
    known = values[np.isfinite(values)]
    low, high = np.percentile(known[::3], [0.2, 99.8]) if known.size else (np.nan, np.nan)
    shade = np.nan_to_num(((values - low) / max(high - low, 1e-6)).clip(0, 1) * 254, nan=255)
    return jpeg_uri(_palette(colors).take(shade.astype(np.uint8), axis=0)), low, high


def bscan_picture(grey: np.ndarray, rows: np.ndarray, geometry: Geometry, *, whole: bool = False) -> dict[str, Any]:
    """What the `bscan` macro draws: a B-scan around `rows` (line, ascan), or the `whole` of it, and their paths."""
    height, width = grey.shape
    known = rows[np.isfinite(rows)]
    top = max(int(known.min()) - 40, 0) if known.size and not whole else 0
    bottom = min(max(int(known.max()) + 50, top + 300), height) if top else height
    return {
        "image": jpeg_uri(grey[top:bottom]),
        "top": top,
        "width": width,
        "height": bottom - top,
        "aspect": width * geometry.lateral_um / (DEPTH_STRETCH * (bottom - top) * geometry.axial_um),
        "paths": [line_path(line) for line in rows],
    }


def line_path(values: np.ndarray, *, points: int = 256) -> str:
    """SVG path data, in tenths of a pixel, through a line of rows; broken where they are missing."""
    step = max(len(values) // points, 1)
    columns = np.flatnonzero(np.isfinite(values[::step])) * step
    # Whole tenths of a pixel, each relative to the last, are quick to write and keep the page small.
    corners = np.rint(10 * np.stack([columns, values[columns]], axis=1) + 5).astype(int)
    runs = np.split(corners, np.flatnonzero(np.diff(columns) > step) + 1)
    return "".join(
        f"M{run[0, 0]} {run[0, 1]}l" + " ".join(map(str, np.diff(run, axis=0).ravel().tolist()))
        for run in runs
        if len(run) > 1
    )
