"""Pictures for the pages: embedded JPEGs and SVG paths, which cost a millisecond where a plotted figure costs fifty."""

import base64
import io
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.scan import Geometry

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
    environment.globals["words"] = clinic_words
    return environment.get_template(name)


def jpeg(pixels: np.ndarray, *, size: tuple[int, int] | None = None) -> bytes:
    file, image = io.BytesIO(), Image.fromarray(pixels)
    (image.resize(size) if size else image).save(file, "JPEG", quality=80)
    return file.getvalue()


def jpeg_uri(pixels: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg(pixels)).decode()


@cache
def palette(colors: tuple[str, ...]) -> np.ndarray:
    """255 shades through `colors`, then the colour of missing values."""
    stops = np.array([list(bytes.fromhex(color[1:])) for color in (*colors, MISSING_COLOR)])
    shades = [np.interp(np.linspace(0, len(colors) - 1, 255), range(len(colors)), part) for part in stops[:-1].T]
    return np.vstack([np.transpose(shades), stops[-1]]).astype(np.uint8)


def heat_map(values: np.ndarray, colors: tuple[str, ...], low: float, high: float) -> str:
    """A map as a picture, on a colour scale from `low` to `high`."""
    shade = np.nan_to_num(((values - low) / (high - low)).clip(0, 1) * 254, nan=255)
    return jpeg_uri(palette(colors).take(shade.astype(np.uint8), axis=0))


def bscan_picture(
    grey: np.ndarray,
    rows: np.ndarray,
    geometry: Geometry,
    *,
    whole: bool = False,
    anatomy: Anatomy = SEVEN_SURFACES,
    lesions: Mapping[str, np.ndarray] | None = None,
    labelled_lesions: Mapping[str, np.ndarray] | None = None,
) -> dict[str, Any]:
    """What the `bscan` macro draws: a B-scan cropped to its lines, or the `whole` of it, with lines and outlines.

    `rows` (line, ascan) holds each surface of `anatomy`, in its order. Any further rows are labels in the same order,
    and are dashed, as `labelled_lesions` are. Lesions are boolean masks (row, ascan) by name.
    """
    height, width = grey.shape
    known = rows[np.isfinite(rows)]
    top = max(int(known.min()) - 40, 0) if known.size and not whole else 0
    bottom = min(max(int(known.max()) + 50, top + 300), height) if top else height
    count = len(anatomy.surfaces)
    paths = [
        {
            "data": line_path(line),
            "color": anatomy.surfaces[index % count].color,
            "dashed": index >= count,
            "fill": False,
        }
        for index, line in enumerate(rows)
    ]
    outlines = [
        {"data": outline_path(mask), "color": anatomy.lesion(name).color, "dashed": dashed, "fill": not dashed}
        for masks, dashed in ((lesions, False), (labelled_lesions, True))
        for name, mask in (masks or {}).items()
        if mask.any()
    ]
    return {
        "image": jpeg_uri(grey[top:bottom]),
        "top": top,
        "width": width,
        "height": bottom - top,
        "aspect": width * geometry.lateral_um / (DEPTH_STRETCH * (bottom - top) * geometry.axial_um),
        "anatomy": anatomy,
        "paths": outlines + paths,
    }


def line_path(values: np.ndarray, *, points: int = 256) -> str:
    """SVG path data, in tenths of a pixel, through a line of rows; broken where they are missing."""
    step = max(len(values) // points, 1)
    columns = np.flatnonzero(np.isfinite(values[::step])) * step
    points_px = np.stack([columns, values[columns]], axis=1)
    runs = np.split(points_px, np.flatnonzero(np.diff(columns) > step) + 1)
    return "".join(_path_through(run) for run in runs if len(run) > 1)


def outline_path(mask: np.ndarray) -> str:
    """SVG path data, in tenths of a pixel, round the pixels of a mask (row, ascan) that is not empty."""
    from skimage.measure import find_contours

    first, last = np.flatnonzero(mask.any(axis=1))[[0, -1]]
    outlines = find_contours(np.pad(mask[first : last + 1], 1), 0.5)
    return "".join(_path_through(outline[:, ::-1] + (-1, first - 1)) + "z" for outline in outlines)


def _path_through(points_px: np.ndarray) -> str:
    """Points are (column, row). Whole tenths of a pixel, each relative to the last, keep the page small."""
    tenths = np.rint(10 * points_px + 5).astype(int)
    return f"M{tenths[0, 0]} {tenths[0, 1]}l" + " ".join(map(str, np.diff(tenths, axis=0).ravel().tolist()))
