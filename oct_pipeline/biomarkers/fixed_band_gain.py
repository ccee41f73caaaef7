"""Version 1 of the reflectivity method, which paints a bright band across the macula.

It measures only results that were stored with it, so that a folder under review never holds rows of two methods.
"""

import torch
from torch import Tensor

from oct_pipeline.biomarkers.between_surfaces import means_between, pixels_between
from oct_pipeline.intensity import to_linear

REFERENCE_DEPTH_UM = (40.0, 100.0)
REFERENCE_GREY = 128.0


def fixed_band_gain(grey: Tensor, ilm: Tensor, *, axial_um: float) -> Tensor:
    """The gain that brings each B-scan's reference to `REFERENCE_GREY`; shape (bscan, 1, 1), NaN without an ILM.

    The reference is the linear reflectivity 40 to 100 um under the ILM, as a median over the A-scans.
    """
    top, bottom = (ilm[None] + depth_um / axial_um for depth_um in REFERENCE_DEPTH_UM)
    # Only the rows of the band are converted; each A-scan's run of them begins at the pixel that holds `top`.
    start = (top + 0.5).floor()
    band = to_linear(pixels_between(grey, start[0], start[0] + (bottom - top).nan_to_num(0).max().ceil() + 1))
    in_image = (top >= -0.5) & (bottom <= grey.shape[1] - 0.5)
    reference = means_between(band, top - start, bottom - start).where(in_image, torch.nan)[0].nanquantile(0.5, dim=1)
    return (to_linear(REFERENCE_GREY) / reference)[:, None, None]
