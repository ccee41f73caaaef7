"""Painting lesions into a healthy B-scan, simulated or real, whose retinal surfaces are known.

Each column is stretched between its surfaces to make room, so real tissue keeps its texture; then the gaps are filled.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from oct_pipeline.scan import BM, CSI, SPECTRALIS_AXIAL_UM
from oct_pipeline.simulation.lesions import Lesions
from oct_pipeline.simulation.textures import band, below, blotches, depth_below, depth_profile, wobble


def paint_lesions(
    grey: np.ndarray, rows: np.ndarray, lesions: Lesions, *, lateral_um: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The diseased B-scan (row, ascan) and its surfaces (surface, ascan). BM and the CSI do not move."""
    height, width = grey.shape
    u = rng.uniform
    zoom = 11.5 / lateral_um
    ilm, opl, elm, ez, rpe, bm = rows[: BM + 1].astype(float)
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
    outer_share = u(0.15, 0.95)
    new_opl = np.minimum(opl - spread(opl - (new_elm - onl), 3) - outer_share * edema, new_elm)
    inner = opl - ilm + (1 - outer_share) * edema
    new_ilm = np.minimum(ilm - spread(ilm - (new_opl - inner), 9), new_opl - 0.5 * inner)
    # Swelling opens the inner nuclear layer and leaves the layers above it as they were.
    inl, new_inl = ilm + 0.62 * (opl - ilm), new_ilm + 0.62 * (new_opl - new_ilm - (1 - outer_share) * edema)
    new_inl = np.clip(new_inl, new_ilm, new_opl)
    plexiform, new_plexiform = opl - 0.17 * (opl - ilm), np.maximum(new_opl - 0.17 * (opl - ilm), new_inl)

    far = 2 * height
    source = [ilm - far, ilm, inl, plexiform, opl, elm, ez, rpe, rpe, bm, bm, bm + far]
    target = [new_ilm - far, new_ilm, new_inl, new_plexiform, new_opl, new_elm, new_ez, tips, rpe_top, rpe_base, bm]
    taken = depth_profile(np.array([*target, bm + far]), np.array(source), np.arange(height, dtype=float))
    out = _take_rows(grey, taken)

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
        turbid = u(0, 0.8) ** 2
        level = clear + turbid * (dark - clear) + 4 + (clear_noise + turbid * (dark_noise - clear_noise)) * speckle
        out[:] += where * (level - out)

    if damage.any():
        fill(band(new_elm - 2, tips, height, 2) * np.clip(1.6 * damage, 0, 1), u(0.1, 0.45), 0.08)
    if fluid.any():
        fill(band(tips - shaggy - 1, tips, height, 2) * np.clip(fluid / 4, 0, 1), u(0.3, 0.85), 0.14)
        flood(band(tips, new_rpe, height, 1.6))
    if shrm.any():
        fill(band(new_rpe, rpe_top, height, u(1.5, 5)), u(0.35, 0.9), u(0.04, 0.14))
    if lift.any():
        fading = u(0, 0.012) * np.clip(depth_below(rpe_base, height), 0, 60)
        serous = ped.max() > 15 and rng.random() < 0.3
        content = u(-0.35, -0.1) if serous else u(0.15, 0.7)
        # Fibrovascular tissue lies in sheets, which are easily taken for BM.
        sheets = u(0, 0.16) * blotches(rng, out.shape, u(3, 6), u(25, 70) * zoom) * np.clip(ped / 15, 0, 1)
        inside = content if serous else content - fading + sheets
        fill(band(rpe_base, bm, height, 2), inside, 0.02 if serous else u(0.02, 0.13))
        fill(band(bm - 2, bm, height, 1.5) * np.clip(lift / 5 - 0.4, 0, 1), max(content, 0.1) + u(-0.05, 0.3))
    if ped.any() or shrm.any():
        broken = np.clip(wobble(rng, width, 14 * zoom) + u(-1.2, 1), 0, 1) * np.clip(shrm / 6 + ped / 40, 0, 1)
        fill(band(rpe_top, rpe_base, height, 2) * broken, u(0.4, 0.8), 0.12)
    if edema.any():
        flood(_cysts(edema, (new_inl, new_plexiform), (new_opl + 1, new_elm - 3), outer_share, height, zoom, rng))
    foci = (blotches(rng, out.shape, 3, 2.2 * zoom) - u(2.1, 3.4)) * 3 * np.clip(stress + atrophy, 0, 1)
    fill(np.clip(foci, 0, 1) * band(new_inl, new_elm, height), u(0.6, 1))

    # Lesions shade what lies beneath them; without its RPE the choroid is lit more brightly.
    streaks = wobble(rng, width, 3 * zoom)
    shade = np.clip(u(0.1, 0.9) * (lift + 1.3 * shrm) + u(0, 0.25) * (edema + fluid), 0, 65) * (1 + 0.15 * streaks)
    out -= below(bm - 2, height, 3) * shade * np.clip(out / 110, 0, 1)
    if atrophy.any():
        reach = np.exp(-np.maximum(depth_below(bm, height), 0) / u(60, 200))
        out += below(bm, height, 2) * reach * atrophy * u(25, 70) * (1 + 0.25 * streaks)
    new_rows = np.array([new_ilm, new_opl, new_elm, new_ez, new_rpe, bm, rows[CSI]], np.float32)
    return np.clip(out, 0, 255), new_rows


def _take_rows(grey: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Greys at fractional `rows` (any, ascan), reflected at the top edge."""
    rows = np.minimum(np.abs(rows), len(grey) - 1.001)
    upper = rows.astype(np.intp)
    # A sharpened blend: plain linear interpolation would smooth the speckle wherever there is a lesion.
    share = np.clip((rows - upper - 0.5) * 1.6 + 0.5, 0, 1).astype(np.float32)
    return np.take_along_axis(grey, upper, 0) * (1 - share) + np.take_along_axis(grey, upper + 1, 0) * share


def _level(grey: np.ndarray, surface: np.ndarray) -> tuple[float, float]:
    """The typical grey along a surface, and the standard deviation of its noise."""
    values = grey[np.clip(surface.round().astype(int), 0, len(grey) - 1), np.arange(len(surface))]
    return float(np.median(values)), float(np.std(values[2:] - values[:-2]) / np.sqrt(2))


def _cysts(
    edema: np.ndarray,
    inner: tuple[np.ndarray, np.ndarray],
    outer: tuple[np.ndarray, np.ndarray],
    outer_share: float,
    height: int,
    zoom: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """A row of rounded cavities in each nuclear layer, as a share of every pixel."""
    cavities = np.zeros((height, len(edema)), np.float32)
    for (top, bottom), share in ((inner, 1 - outer_share), (outer, outer_share)):
        column, fullness = rng.uniform(0, 10), rng.uniform(0.3, 1)
        while column < len(edema):
            at = int(column)
            half_height = min((bottom[at] - top[at]) / 2, 1.2 * share * edema[at]) * rng.uniform(fullness, 1.1)
            half_width = max(half_height * rng.uniform(0.2, 0.8), 1.5) * zoom
            if half_height > 2 and rng.random() < 0.6 + 0.4 * fullness:
                near = slice(max(int(column - half_width) - 1, 0), int(column + half_width) + 2)
                middle = (top[at] + bottom[at] + rng.uniform(-1, 1) * (bottom[at] - top[at] - 2 * half_height)) / 2
                across = np.abs(np.arange(len(edema))[near] - column) / half_width
                distance = (across**2.5 + np.abs((np.arange(height)[:, None] - middle) / half_height) ** 2.5) ** 0.4
                cavity = np.clip((1 - distance) * half_width / 1.5 + 0.5, 0, 1) * band(top[near], bottom[near], height)
                cavities[:, near] = np.maximum(cavities[:, near], cavity)
            column += half_width * rng.uniform(1.7, 3.2 - fullness) + 1
    return cavities
