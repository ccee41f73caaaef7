"""Painting macular holes and lifted epiretinal membranes into labelled scans."""

import numpy as np
from scipy.ndimage import binary_dilation, gaussian_filter, gaussian_filter1d
from sources import ALL_RETINAL, RNFL

from oct_pipeline.anatomy import BM, ELM, ILM, OPL, RPE
from oct_pipeline.simulation.painting import Painted
from oct_pipeline.simulation.textures import band, below, blotches, depth_profile, take_rows, wobble

ABOVE_RPE = [index for index in ALL_RETINAL if index not in (RPE, BM)]


def with_hole(
    painted: Painted, center: float, *, full_thickness: bool, bridged: bool, rng: np.random.Generator
) -> tuple[Painted, np.ndarray]:
    """The scan with an hourglass cut out at the column `center`, and the A-scans in which no retina is left.

    A `bridged` hole keeps a faint sheet across its mouth, like a hyaloid that is still attached.
    """
    u = rng.uniform
    grey, rows = painted.grey.copy(), painted.rows.copy()
    height, width = grey.shape
    at = int(center)
    top = rows[ILM, max(at - 40, 0) : at + 40].min()
    floor = rows[RPE] if full_thickness else rows[ELM] - u(0, 0.6) * (rows[ELM, at] - top)
    up = np.clip((floor - np.arange(height)[:, None]) / max(floor[at] - top, 10), 0, 1.2)
    neck, neck_height = np.exp(u(1.2, 3.5)), u(0.2, 0.7)
    under_neck = np.clip(1 - up / neck_height, 0, 1) ** u(1, 3)
    over_neck = np.clip((up - neck_height) / (1 - neck_height), 0, None) ** u(1.5, 4)
    offset = np.arange(width) - center - u(-4, 4) * up
    flare = np.where(offset < 0, *u(0.6, 1.3, 2)) * (u(0, 35) * under_neck + u(2, 30) * over_neck)
    half_width = neck + flare + u(0, 1.2) * blotches(rng, grey.shape, 6, 30)
    if not full_thickness:
        half_width *= np.clip(up * u(2, 12), 0, 1) ** 0.5
    cavity = (np.abs(offset) < half_width) & (np.arange(height)[:, None] < floor)

    retina = band(rows[ILM], rows[RPE], height) > 0.5
    wall = binary_dilation(cavity, iterations=int(rng.integers(2, 6))) & ~cavity & retina & (up > 0.15)
    tissue = np.median(grey[band(rows[ILM], rows[OPL], height) > 0.5]) * u(0.75, 1.1)
    textured = tissue * (1 + 0.07 * blotches(rng, grey.shape, 1.5, 1.2))
    grey += gaussian_filter(wall.astype(np.float32), 0.7) * u(0.4, 1) * (textured - grey)
    emptied = cavity & (retina if bridged else np.arange(height)[:, None] > rows[ILM] - 5)
    grey += gaussian_filter(emptied.astype(np.float32), 0.7) * (_vitreous(painted, rng) - grey)
    if rng.random() < 0.4:
        # An operculum floats over the hole, or a flap still hangs from its edge.
        middle = top - u(-3, 45) + u(-0.6, 0.6) * (np.arange(width) - center)
        half = u(2, 7) * np.sqrt(np.clip(1 - ((np.arange(width) - center - u(-10, 10)) / u(6, 22)) ** 2, 0, 1))
        grey += band(middle - half, middle + half, height, 1.5) * ~(retina & ~cavity) * (textured - grey)

    left = retina & ~cavity
    is_open = ~left.any(axis=0) & cavity.any(axis=0) & full_thickness
    cut = (cavity & retina).any(axis=0) & left.any(axis=0)
    first = left.argmax(axis=0) - 0.5
    last = height - 0.5 - left[::-1].argmax(axis=0)
    rows[ABOVE_RPE] = np.where(cut, np.clip(rows[ABOVE_RPE], first, last), rows[ABOVE_RPE])
    rows[ABOVE_RPE] = np.where(is_open, rows[RPE], rows[ABOVE_RPE])
    grey += below(rows[BM], height, 3) * gaussian_filter1d(is_open * 1.0, 2) * u(0, 35) * np.clip(grey / 100, 0, 1)
    masks = {name: mask & ~cavity & ~wall for name, mask in painted.masks.items()}
    return Painted(grey.clip(0, 255), rows, masks), is_open


def with_membrane(painted: Painted, rng: np.random.Generator) -> Painted:
    """The scan with a taut, bright sheet on it. Where the retina has puckered away from it, so has the ILM."""
    u = rng.uniform
    height, width = painted.grey.shape
    rows = painted.rows.copy()
    ilm, opl = rows[ILM].astype(float), rows[OPL].astype(float)
    taut = np.minimum(gaussian_filter1d(ilm, u(10, 40), mode="nearest") - u(0, 8), ilm)
    taut = np.minimum(gaussian_filter1d(taut, 4, mode="nearest"), ilm)
    extent = np.clip(3 * (u(-0.2, 1.2) + wobble(rng, width, u(120, 300))), 0, 1)
    pucker = np.clip(u(-0.4, 1) + wobble(rng, width, u(7, 30)), 0, 2) * np.exp(u(1, 2.8)) * extent
    lift = (ilm - taut + u(0, 8)) * extent
    sheet = ilm - lift
    new_ilm = np.minimum(sheet + pucker, ilm + 0.45 * (opl - ilm))
    new_ilm = np.maximum(new_ilm, ilm - 0.5 * (opl - ilm))
    # Between the sheet's bridges the retina is pulled up to it; the layers under the OPL stay where they are.
    source = np.array([ilm - 900, ilm, opl, opl + 900])
    target = np.array([new_ilm - 900, new_ilm, opl, opl + 900])
    taken = depth_profile(target, source, np.arange(height, dtype=float))
    grey = take_rows(painted.grey, taken)
    masks = {name: take_rows(mask.astype(np.float32), taken) > 0.5 for name, mask in painted.masks.items()}
    rows[RNFL:] = opl - (opl - rows[RNFL:]) * (opl - new_ilm) / np.maximum(opl - ilm, 1e-3)

    thickness = u(1.5, 4.5)
    level = np.percentile(painted.grey, 98) * u(0.75, 1.1) * (1 + 0.06 * blotches(rng, grey.shape, 1.5, 2))
    grey += band(sheet - thickness / 2, sheet + thickness / 2, height, 1.5) * extent * np.maximum(level - grey, 0)
    gap = new_ilm - (sheet + thickness / 2)
    on_sheet = np.clip(1 - gap / 2, 0, 1) * extent
    rows[ILM] = new_ilm + on_sheet * (np.minimum(sheet - thickness / 2, new_ilm) - new_ilm)
    return Painted(grey.clip(0, 255), rows, masks)


def _vitreous(painted: Painted, rng: np.random.Generator) -> np.ndarray:
    """An image full of the noise that lies just above the retina."""
    height, width = painted.grey.shape
    above = painted.rows[ILM] - 8 - np.abs(np.arange(height)[:, None] % 50 - 25)
    columns = (np.arange(width) + rng.integers(width, size=height // 25 + 1).repeat(25)[:height, None]) % width
    return np.take_along_axis(take_rows(painted.grey, above), columns, axis=1)
