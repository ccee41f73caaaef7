"""How bright each A-scan is in a few bands of depth, from which the gain and the signal are worked out."""

import torch
from torch import Tensor

from oct_pipeline.anatomy import BM, ILM, OPL
from oct_pipeline.biomarkers.between_surfaces import MIN_LAYER_PX, means_between
from oct_pipeline.intensity import to_linear

# Indices into the result of `band_brightness`. The outer bands are the four layers from the OPL to BM, and then all
# four as one, which is given only where none of them is.
VITREOUS, RETINAL_SURFACE, INNER_RETINA, OUTER_BANDS = 0, 1, 2, slice(3, 8)
_SURFACE_DEPTH_UM = 40.0
_VITREOUS_ABOVE_ILM_UM = (100.0, 30.0)
REACH_ABOVE_ILM_UM = _VITREOUS_ABOVE_ILM_UM[0]


def band_brightness(grey: Tensor, rows: Tensor, *, axial_um: float) -> Tensor:
    """The logarithm of each band's mean linear reflectivity, shape (band, bscan, ascan); NaN where it is absent.

    A gain adds the same number to all of a B-scan's values. Without an OPL, the retina is cut in halves.
    """
    ilm, bm = rows[ILM], rows[BM]
    opl = rows[OPL].where(rows[OPL].isfinite(), (ilm + bm) / 2)
    vitreous_top, vitreous_bottom = (ilm - above_um / axial_um for above_um in _VITREOUS_ABOVE_ILM_UM)
    tops = torch.stack([vitreous_top, ilm, ilm, *rows[OPL:BM], opl])
    bottoms = torch.stack(
        [vitreous_bottom, bm.minimum(ilm + _SURFACE_DEPTH_UM / axial_um), opl, *rows[OPL + 1 : BM + 1], bm]
    )
    # Sums run down whole A-scans, and single precision would lose a dark layer that lies under a bright one.
    means = means_between(to_linear(grey).double(), tops.double(), bottoms.double()).float()
    brightness = means.log().where(bottoms - tops >= MIN_LAYER_PX, torch.nan)
    has_layers = brightness[OUTER_BANDS][:-1].isfinite().any(dim=0)
    brightness[-1, has_layers] = torch.nan
    return brightness
