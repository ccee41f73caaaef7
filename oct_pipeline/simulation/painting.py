"""Painting lesions into a healthy B-scan, simulated or real, whose retinal surfaces are known.

Each column is stretched between its surfaces to make room, so real tissue keeps its texture; then the gaps are filled.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter

from oct_pipeline.anatomy import BM, CSI, KNOWN_ANATOMY
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM
from oct_pipeline.simulation.cysts import cyst_row, giant_cysts
from oct_pipeline.simulation.lesions import Lesions
from oct_pipeline.simulation.textures import band, below, blotches, depth_below, depth_profile, take_rows, wobble

# The surfaces that painting can carry, and the lesions for which it gives masks.
PAINTED_ANATOMY = KNOWN_ANATOMY.select(["rnfl", "ipl", "inl", "irf", "srf", "shrm", "fovea", "hole", "disc"])


class Painted(NamedTuple):
    grey: np.ndarray
    """Floats (row, ascan)."""
    rows: np.ndarray
    """The surfaces that were given (surface, ascan), where they now lie."""
    masks: dict[str, np.ndarray]
    """For `irf`, `srf` and `shrm`, true in the pixels (row, ascan) that were painted as such."""


def paint_lesions(
    grey: np.ndarray, rows: np.ndarray, lesions: Lesions, *, lateral_um: float, rng: np.random.Generator
) -> Painted:
    """A diseased copy of a B-scan. `rows` are the seven surfaces, or all ten of `PAINTED_ANATOMY`.

    BM and the CSI do not move.
    """
    height, width = grey.shape
    u = rng.uniform
    zoom = 11.5 / lateral_um
    ilm, opl, elm, ez, rpe, bm = rows[: BM + 1].astype(float)
    if len(rows) > CSI + 1:
        rnfl, ipl, inl = rows[CSI + 1 :].astype(float)
    else:
        rnfl, ipl, inl = (ilm + share * (opl - ilm) for share in (0.15, 0.62, 0.83))
    drusen, ped, shrm, srf, edema = (
        microns / SPECTRALIS_AXIAL_UM
        for microns in (lesions.drusen_um, lesions.ped_um, lesions.shrm_um, lesions.srf_um, lesions.edema_um)
    )
    lift, atrophy = np.maximum(drusen, ped), lesions.atrophy

    def spread(values: np.ndarray, columns: float) -> np.ndarray:
        return gaussian_filter1d(values, columns * zoom, mode="nearest")

    # The photoreceptor bands thin over a lesion, and fade or vanish in patches.
    stress = np.clip(spread(lift / 18 + shrm / 4 + edema / 90, 3), 0, 1)
    damage = np.clip(stress * (u(-0.2, 1.2) + 0.5 * wobble(rng, width, 25 * zoom)), 0, 1)
    if lesions.fibrotic:
        damage = np.maximum(damage, np.clip(spread(shrm, 8) / 5, 0, 1))
    lost = np.maximum(np.clip(spread(atrophy, 4) * 1.6, 0, 1), np.clip(damage * 2 - 1, 0, 1) * (srf < 1))
    exposed = np.clip(spread(lift / 7 + srf / 5 + shrm / 5, 2), 0, 1)

    rpe_base = bm - lift
    rpe_top = rpe_base - (bm - rpe) * (1 - u(0.2, 0.6) * exposed) * (1 - u(0.75, 0.95) * atrophy)
    new_rpe = rpe_top - shrm
    # Fluid fills the space under one smooth dome, so it pools beside a detachment more than over it.
    solid = lift + shrm
    fluid = np.clip(spread(solid, 22) * u(0.6, 1.1) + srf - solid, 0, 3 * srf)
    tips = new_rpe - fluid
    shaggy = np.clip(fluid / 8, 0, 1) * np.abs(u(1, 6) + 1.5 * wobble(rng, width, 4 * zoom))
    new_ez = tips - (rpe - ez) * (1 - 0.35 * stress) * (1 - lost) - shaggy
    new_elm = new_ez - (ez - elm) * (1 - 0.3 * stress) * (1 - lost)

    raised = elm - new_elm
    squeezed = np.clip(spread(raised, u(8, 20)) - u(2, 10), np.minimum(spread(raised, 12), 0), None)
    onl = np.maximum(elm - opl + squeezed - raised, 0.3 * (elm - opl)) * (1 - u(0.7, 1) * spread(atrophy, 6))
    # At the fovea the inner layers part, so all the swelling there is under the OPL, and it often fills the pit.
    parted = spread(np.clip(1 - (ipl - ilm - 5) / u(6, 16), 0, 1), u(2, 6))
    edema = edema + spread(parted, u(4, 14)) * np.minimum(edema, max(u(-25, 55), 0))
    outer_share = parted + (1 - parted) * u(0.15, 0.95)
    new_opl = np.minimum(opl - spread(opl - (new_elm - onl), 3) - outer_share * edema, new_elm)
    inner = opl - ilm + (1 - outer_share) * edema
    new_ilm = np.minimum(ilm - spread(ilm - (new_opl - inner), u(4, 9)), new_opl - 0.5 * inner)
    # Swelling opens the inner nuclear layer and leaves the layers above it as they were.
    stretch = np.clip((new_opl - new_ilm - (1 - outer_share) * edema) / np.maximum(opl - ilm, 1e-3), 0.3, 1.6)
    new_ipl = np.minimum(new_ilm + stretch * (ipl - ilm), new_opl)
    new_inl = np.maximum(new_opl - (opl - inl), new_ipl)
    new_rnfl = np.minimum(new_ilm + stretch * (rnfl - ilm), new_ipl)

    far = 2 * height
    source = [ilm - far, ilm, ipl, inl, opl, elm, ez, rpe, rpe, bm, bm, bm + far]
    target = [new_ilm - far, new_ilm, new_ipl, new_inl, new_opl, new_elm, new_ez, tips, rpe_top, rpe_base, bm]
    taken = depth_profile(np.array([*target, bm + far]), np.array(source), np.arange(height, dtype=float))
    out = take_rows(grey, taken)

    dark, dark_noise = _level(grey, opl + 0.65 * (elm - opl))
    bright, _ = _level(grey, bm - 0.3 * (bm - rpe))
    clear, clear_noise = _level(grey, ilm - 14)
    speckle = blotches(rng, out.shape, 1.4, 1.05)
    mottle = blotches(rng, out.shape, u(3, 7), u(3, 14) * zoom)

    def fill(where: np.ndarray, brightness: float | np.ndarray, texture: float = 0) -> None:
        """Brightness is 0 for the ONL's grey and 1 for the RPE's."""
        level = dark + (bright - dark) * (brightness + texture * mottle)
        out[:] += where * (level + 0.85 * dark_noise * speckle - out)

    def flood(where: np.ndarray) -> None:
        turbid = u(0, 0.9) ** 2
        level = clear + turbid * (dark - clear) + 4 + (clear_noise + turbid * (dark_noise - clear_noise)) * speckle
        out[:] += where * (level - out)

    cavities = np.zeros(out.shape, np.float32)
    if damage.any():
        fill(band(new_elm - 2, tips, height, 2) * np.clip(1.6 * damage, 0, 1), u(0.1, 0.45), 0.08)
    if edema.any():
        spongy = np.clip(edema * outer_share / 25, 0, 1) * u(0, 0.9)
        fill(band(new_opl + 2, new_elm - 2, height, 4) * spongy, u(-0.25, 0.2), 0.05)
    if fluid.any():
        fill(band(tips - shaggy - 1, tips, height, 2) * np.clip(fluid / 4, 0, 1), u(0.15, 0.85), u(0.05, 0.25))
        if rng.random() < 0.6:
            # Detached photoreceptors often show no bands at all: the roof is one dull, speckled layer.
            dots = np.clip(blotches(rng, out.shape, 3, 2.5 * zoom) - u(0.8, 2.5), 0, 1)
            roof = band(new_elm - u(-3, 3), tips + 1, height, 3) * np.clip(spread(fluid, 3) / 3, 0, 1)
            fill(roof, u(0, 0.4) + 0.7 * dots, u(0.02, 0.1))
        pool = band(tips, new_rpe, height, u(1.2, 3.5))
        flood(pool)
        debris = np.clip((blotches(rng, out.shape, u(2, 5), u(2, 5) * zoom) - u(1.2, 4)) * 2, 0, 1)
        fill(pool * np.maximum(debris, u(-1.2, 0.45) * np.clip(1 + 0.6 * mottle, 0, 2)), u(0.3, 0.8))
    if lesions.fibrotic:
        # Sheets run between the scar's roof and its floor.
        between = depth_below(new_rpe, height) / np.maximum(bm - new_rpe, 1)
        layers = take_rows(blotches(rng, (80, width), u(3, 12), u(40, 140) * zoom), np.clip(between, 0, 1) * 78)
        fading = u(0, 0.008) * np.clip(depth_below(new_rpe, height), 0, 70)
        scar = u(0.7, 1.1) + u(0.03, 0.2) * layers - fading
        fill(band(new_rpe, bm - 0.5, height, 2.5) * np.clip(shrm / u(3, 25), 0, 1), scar, u(0.03, 0.1))
        fill(band(new_rpe, rpe_top, height, 2.5), scar, u(0.03, 0.1))
        fill(band(bm - 2.5, bm - 0.5, height, 1.5) * np.clip(shrm / 8, 0, 1), u(0.5, 0.95), 0.1)
    elif shrm.any():
        fill(band(new_rpe, rpe_top, height, u(1.5, 6)), u(0.3, 0.95), u(0.04, 0.16))
    if lift.any():
        fading = u(0, 0.012) * np.clip(depth_below(rpe_base, height), 0, 60)
        serous = ped.max() > 15 and rng.random() < 0.3
        content = u(-0.35, -0.1) if serous else u(0.15, 0.7)
        # Fibrovascular tissue lies in sheets, which are easily taken for BM.
        sheets = u(0, 0.16) * blotches(rng, out.shape, u(3, 6), u(25, 70) * zoom) * np.clip(ped / 15, 0, 1)
        inside = content if serous else content - fading + sheets
        fill(band(rpe_base - 0.5, bm - 0.5, height, 2), inside, 0.02 if serous else u(0.02, 0.13))
        if ped.max() > 22 and rng.random() < 0.35:
            # A cleft opens between fibrovascular tissue and the choroid, and its roof looks like BM.
            cleft = bm - 2 - np.clip(spread(ped, 18) - u(0.3, 0.7) * ped.max(), 0, None) * u(0.3, 0.9)
            fill(band(cleft - u(3, 9), cleft, height, 3) * np.clip((bm - 2 - cleft) / 3, 0, 1), u(0.5, 0.9), 0.08)
            flood(band(np.maximum(cleft, rpe_base + 3), bm - 2, height, 2))
        membrane = np.clip(lift / 5 - 0.4, 0, 1) * np.clip(1 - u(-0.5, 1) * lift / 60, 0, 1)
        fill(band(bm - 2.5, bm - 0.5, height, 1.5) * membrane, max(content, 0.1) + u(-0.05, 0.3))
    if ped.any() or shrm.any():
        broken = np.clip(wobble(rng, width, 14 * zoom) + u(-1.2, 1), 0, 1) * np.clip(shrm / 6 + ped / 40, 0, 1)
        fill(band(rpe_top, rpe_base, height, 2) * broken, u(0.4, 0.8), 0.12)
    if edema.any():
        # Where the photoreceptors are lost, cysts rest on whatever is beneath them.
        floor = new_elm - 3 * (1 - damage) - u(0, 1)
        drawing: dict[str, Any] = {"height": height, "zoom": zoom, "rng": rng}
        cavities = np.maximum(
            cyst_row(new_ipl, new_inl, (1 - outer_share) * edema, **drawing),
            cyst_row(new_opl + 1, floor, outer_share * edema, **drawing),
        )
        if edema.max() > 12 and rng.random() < 0.5:
            giants = giant_cysts(new_opl + 1, floor, outer_share * edema, **drawing)
            cavities = np.maximum(cavities * (maximum_filter(giants, (3, 5)) < 0.5), giants)
        flood(cavities)
        # Swollen tissue dims the bands under it, and fluid much less.
        dimming = u(0, 0.45) * np.clip(edema - u(0.3, 1) * spread(cavities.sum(axis=0), 1), 0, 110)
        out -= below(new_elm - 4, height, 10) * dimming * np.clip(out / 130, 0, 1)
    foci = (blotches(rng, out.shape, 3, 2.2 * zoom) - u(2.1, 3.4)) * 3 * np.clip(stress + atrophy, 0, 1)
    fill(np.clip(foci, 0, 1) * band(new_ipl, new_ez + 3, height), u(0.6, 1))
    if edema.any() and rng.random() < 0.3:
        exudates = np.clip((blotches(rng, out.shape, u(4, 9), u(4, 12) * zoom) - u(1.3, 2.2)) * 3, 0, 1)
        exudates *= band(new_inl, new_elm - 3, height) * np.clip(spread(edema, 25) / 10, 0, 1)
        fill(exudates, u(0.8, 1.1), 0.06)
        out -= np.clip(u(1, 6) * exudates.cumsum(axis=0), 0, 70) * (1 - exudates) * np.clip(out / 130, 0, 1)

    # Lesions shade what lies beneath them; without its RPE the choroid is lit more brightly.
    streaks = wobble(rng, width, 3 * zoom)
    shade = np.clip(u(0.1, 0.9) * (lift + 1.3 * shrm) + u(0, 0.25) * (edema + fluid), 0, 65) * (1 + 0.15 * streaks)
    if lesions.fibrotic and rng.random() < 0.6:
        shade, atrophy = 0.3 * shade, np.maximum(atrophy, np.clip(spread(shrm, 10) / 6, 0, 1) * u(0.2, 1))
    out -= below(bm - 2, height, 3) * shade * np.clip(out / 110, 0, 1)
    if atrophy.any():
        reach = np.exp(-np.maximum(depth_below(bm, height), 0) / u(60, 200))
        out += below(bm, height, 2) * reach * atrophy * u(25, 70) * (1 + 0.25 * streaks)
    new_rows = [new_ilm, new_opl, new_elm, new_ez, new_rpe, bm, rows[CSI], new_rnfl, new_ipl, new_inl]
    masks = {
        "irf": cavities > 0.35,
        "srf": (band(tips, new_rpe, height) > 0.5) & (fluid > 1.5),
        "shrm": (band(new_rpe, rpe_top, height) > 0.5) & (shrm > 2),
    }
    return Painted(np.clip(out, 0, 255), np.array(new_rows[: len(rows)], np.float32), masks)


def _level(grey: np.ndarray, surface: np.ndarray) -> tuple[float, float]:
    """The typical grey along a surface, and the standard deviation of its noise."""
    values = grey[np.clip(surface.round().astype(int), 0, len(grey) - 1), np.arange(len(surface))]
    return float(np.median(values)), float(np.std(values[2:] - values[:-2]) / np.sqrt(2))
