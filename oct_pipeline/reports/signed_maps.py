"""Maps of change and of deviation, laid over the localizer: blue is less, red is more."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from oct_pipeline.reports import drawing
from oct_pipeline.reports.map_pictures import localizer_square
from oct_pipeline.scan import Localizer

# From ColorBrewer's RdBu, which colour-blind eyes can tell apart.
SIGNED_COLORS = ("#2166ac", "#67a9cf", "#ffffff", "#ef8a62", "#b2182b")
_BACKGROUND = 0.8
_PLAIN_FUNDUS = np.full((256, 256), _BACKGROUND)


@dataclass(frozen=True, eq=False)
class SignedMap:
    name: str
    values: np.ndarray
    """A square (y, x) as from `upright_maps`. NaN where there is no value."""
    fundus: np.ndarray | None
    """From `fundus_picture`."""

    def picture(self, reach: float, *, blank_within: float = 0.0) -> str:
        """A JPEG as a URI, on a scale from -`reach` to `reach`. Values within `blank_within` of zero stay white."""
        fundus = _PLAIN_FUNDUS if self.fundus is None else self.fundus
        image = Image.fromarray(np.ascontiguousarray(self.values, np.float32))
        values = np.asarray(image.resize(fundus.shape, Image.Resampling.BILINEAR))
        shown = np.where(np.abs(values) >= blank_within, values, 0)
        colors = drawing.palette(SIGNED_COLORS)[np.rint(127 * (1 + (shown / reach).clip(-1, 1))).astype(int)]
        tinted = colors * (0.55 + 0.45 * (fundus / _BACKGROUND).clip(max=1))[..., None]
        return drawing.jpeg_uri(np.where(np.isnan(values)[..., None], 150 * fundus[..., None], tinted).astype(np.uint8))


def fundus_picture(localizer: Localizer | None, center_mm: np.ndarray) -> np.ndarray | None:
    """The localizer round `center_mm`, evenly lit so that only its vessels shade a map; from 0 to 1."""
    if localizer is None:
        return None
    grey = ndimage.gaussian_filter(localizer_square(localizer, center_mm).astype(np.float32), 0.7) + 1
    contrast = grey / ndimage.uniform_filter(grey, len(grey) // 8) - 1
    return (_BACKGROUND * (1 + 2.5 * contrast)).clip(0, 1)
