"""En-face maps as pictures to lay over the localizer, round the grid's centre and superior up."""

import base64
import io
from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from oct_pipeline.biomarkers.sampling import sample_upright
from oct_pipeline.reports import drawing
from oct_pipeline.reports.color_scales import ColorScale
from oct_pipeline.scan import Geometry, Localizer

HALF_WIDTH_MM = 3.3
# How much a map hides the localizer, and how much a lesion's map darkens what was not measured.
OPACITY, _UNMEASURED_OPACITY = 0.72, 0.55
_MAP_PX, _LOCALIZER_PX = 160, 384
_SHADES = 64
_CLEAR, _UNMEASURED = _SHADES, _SHADES + 1


def upright_maps(
    maps: Mapping[str, Tensor], geometry: Geometry, center_mm: np.ndarray, *, pixels: int = _MAP_PX
) -> dict[str, np.ndarray]:
    """Maps (bscan, ascan) as squares (y, x)."""
    stack = torch.stack([values.float() for values in maps.values()])
    squares = sample_upright(stack, geometry, center_mm, half_width_mm=HALF_WIDTH_MM, pixels=pixels)
    return dict(zip(maps, squares, strict=True))


def localizer_square(localizer: Localizer, center_mm: np.ndarray) -> np.ndarray:
    """The same square of the localizer, as greys (y, x); black beyond its edges."""
    corners = (center_mm + np.array([[-HALF_WIDTH_MM], [HALF_WIDTH_MM]])) / localizer.pixel_mm
    size, box = (_LOCALIZER_PX, _LOCALIZER_PX), corners.ravel().tolist()
    return np.asarray(
        Image.fromarray(localizer.grey).transform(size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)
    )


def overlay(values: np.ndarray, scale: ColorScale) -> Image.Image:
    """A map in colours that the localizer shows through."""
    shades = (np.nan_to_num((values - scale.low) / (scale.high - scale.low)).clip(0, 1) * (_SHADES - 1)).round()
    indices = np.select([np.isnan(values), values <= scale.shown_above], [_UNMEASURED, _CLEAR], shades)
    colors = drawing.palette(scale.colors)[np.linspace(0, 254, _SHADES).astype(int)]
    # On a lesion's map, clear means that there is none, so what was not measured must look otherwise.
    unmeasured = _UNMEASURED_OPACITY if np.isfinite(scale.shown_above) else 0
    opacities = 255 * np.array([*[OPACITY] * _SHADES, 0, unmeasured])
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.c_[np.pad(colors, ((0, 2), (0, 0))), opacities].astype(np.uint8).tobytes(), "RGBA")
    return image


def map_uri(values: np.ndarray, scale: ColorScale) -> str:
    """Reflectivity is a picture of the fundus itself, so it hides the localizer."""
    if scale.unit == "grey":
        return drawing.heat_map(values, scale.colors, scale.low, scale.high)
    overlay(values, scale).save(file := io.BytesIO(), "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
