"""Drawing a healthy B-scan from its surfaces, at the Spectralis's row height."""

import numpy as np
from scipy.ndimage import gaussian_filter

from oct_pipeline.intensity import GREYS_PER_NEPER
from oct_pipeline.simulation.textures import band, below, blotches, depth_below, stack_of_bands, wobble

# People do not draw exactly on an edge. These put the steepest change of grey where it is beside Tian's lines.
EDGE_OFFSETS_PX = np.array([0.18, 0, 0.18, 0.18, 0.2, -0.6, 0])


def render_bscan(
    rows: np.ndarray,
    inner_borders: np.ndarray,
    disc: np.ndarray,
    *,
    height: int,
    lateral_um: float,
    look: np.random.Generator,
    rng: np.random.Generator,
    shadow: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Greys (row, ascan) as floats, and for each A-scan the grey step across the CSI in units of the noise.

    `look` draws what is the same in every B-scan of an eye; `rng` draws what is not. `shadow` (ascan,) places the
    retinal vessels, from 0 to 1; without it they fall at random.
    """
    zoom = 11.5 / lateral_um
    rows = rows + EDGE_OFFSETS_PX[:, None]
    tissue = _retina(rows, inner_borders, height, zoom, look, rng)
    choroid, stroma_at_csi, lumen_contrast = _choroid(rows, height, zoom, look, rng)
    tissue += choroid
    if disc.any():
        streaks = 14 * wobble(rng, len(disc), 3 * zoom) + 10 * blotches(rng, tissue.shape, 14, 4 * zoom)
        nerve = (175 - rng.uniform(0.5, 1.1) * depth_below(rows[0], height) + streaks) * below(rows[0], height)
        tissue = np.where(disc, nerve, tissue)
    if shadow is None:
        shadow = _random_shadow(len(disc), zoom, rng)
    tissue = _vessels(tissue, rows, inner_borders, shadow)
    tissue = gaussian_filter(np.maximum(tissue, 0), (look.uniform(0.7, 1.15), 0.6 * zoom), truncate=2.5)
    tissue = np.maximum(tissue, _vitreous(rows[0], height, zoom, look, rng))

    speckle, floor = look.uniform(0.12, 0.42), np.exp(look.uniform(np.log(0.08), np.log(1.2)))
    signal = np.expm1(tissue / GREYS_PER_NEPER) * np.exp(speckle * blotches(rng, tissue.shape, 1.5, 1.05))
    noise = floor * (rng.standard_normal(tissue.shape, dtype=np.float32) + look.uniform(-0.3, 1.2))
    grey = GREYS_PER_NEPER * np.log1p(np.maximum(signal + noise, 0))
    lumen_at_csi = np.maximum(stroma_at_csi - lumen_contrast, 0)
    step = np.expm1(stroma_at_csi / GREYS_PER_NEPER) - np.expm1(lumen_at_csi / GREYS_PER_NEPER)
    return np.minimum(grey, 255).astype(np.float32), step / floor


def _retina(
    rows: np.ndarray, inner: np.ndarray, height: int, zoom: float, look: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    ilm, opl, elm, ez, rpe, bm, _ = rows
    u = look.uniform
    plexiform, onl, bright = u(115, 160), u(45, 90), u(180, 230)
    nuclear = onl + u(0.2, 0.5) * (plexiform - onl)
    # Henle's fibres light up where the beam meets them squarely, on one side of the fovea.
    henle = np.clip(wobble(rng, len(ilm), 90 * zoom), 0, 1) * u(0, 0.5)
    bands = [
        (ilm, plexiform + u(25, 70) * np.clip((inner[0] - ilm) / 5, 0.3, 1)),
        (inner[0], plexiform - u(8, 28)),
        (inner[1], plexiform),
        (inner[2], nuclear),
        (inner[3], plexiform - u(0, 18)),
        (opl, onl + henle * (plexiform - onl)),
        (opl + 0.4 * (elm - opl), onl),
        (elm - 0.9, onl + u(20, 75)),
        (elm + 0.9, onl + u(0, 25)),
        (ez, bright + u(-20, 12)),
        (np.minimum(ez + u(3.5, 4.8), rpe - 1), bright - u(35, 85)),
        (rpe, bright - u(0, 35)),
        (rpe + 0.33 * (bm - rpe), bright - u(8, 45)),
        (rpe + 0.52 * (bm - rpe), bright),
    ]
    edges = np.minimum(np.maximum.accumulate([edge for edge, _ in bands] + [bm], axis=0), bm)
    greys = np.array([grey + 4 * wobble(rng, len(ilm), 25 * zoom) for _, grey in bands])
    retina = stack_of_bands(edges, greys, height)
    return retina * (1 + u(0.01, 0.045) * blotches(rng, retina.shape, 3, 3 * zoom))


def _choroid(
    rows: np.ndarray, height: int, zoom: float, look: np.random.Generator, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """The greys under BM, the stroma's grey at the CSI, and how much darker the lumina are there."""
    bm, csi = rows[-2:]
    shape = (height, len(bm))
    u = look.uniform
    thickness = (csi - bm).astype(np.float32)
    depth = np.maximum(depth_below(bm, height), 0)
    share = depth / np.maximum(thickness, 1)
    calibre = float(np.clip(thickness.mean() * u(0.13, 0.26), 3, 26))
    large = blotches(rng, shape, calibre, calibre * u(0.4, 1.1) * zoom)
    small = blotches(rng, shape, u(3, 6), u(2, 4) * zoom)
    haller = np.clip(share * 1.8 - 0.1, 0, 0.85)
    # Lumina round off against the sclera, which leaves the border scalloped.
    rounding = np.clip(1 + (depth - thickness) / (0.4 * calibre), 0, 2) ** 2
    field = haller * (large + u(0.2, 0.9)) + (1 - haller) * small - 0.8 * rounding
    lumina = np.clip(field * u(0.45, 1.3) + 0.5, 0, 1) * np.clip(depth / u(4, 10), 0, 1)
    inside = 1 - below(csi, height, u(3, 10))

    top, reach, contrast = u(105, 180), np.exp(u(np.log(30), np.log(220))), u(25, 65)
    stroma = top * np.exp(-np.minimum(depth, thickness) / reach)
    beyond = np.maximum(depth - thickness, 0)
    sclera = (stroma + u(-18, 8)) * np.exp(-beyond / u(18, 75)) + u(1, 4) * blotches(rng, shape, 6, 14 * zoom)
    # The sclera is streaked with the shadows of the choroid above it.
    sclera += u(0, 0.11) * sclera * wobble(rng, len(bm), u(3, 9) * zoom) + u(0, 0.1) * sclera * wobble(rng, len(bm), 70)
    choroid = stroma - contrast * lumina * (0.45 + 0.55 * stroma / top) + u(2, 8) * small * (stroma / top)
    choroid *= 1 + u(0, 0.12) * blotches(rng, shape, 25, 40 * zoom) * np.minimum(share, 1)
    choroid -= u(0, 30) * band(bm + 1, bm + u(3, 5), height)
    choroid -= u(0, 25) * (look.random() < 0.3) * band(csi - u(3, 7), csi, height, 2)
    at_csi = top * np.exp(-thickness / reach)
    return (inside * choroid + (1 - inside) * sclera) * below(bm, height), at_csi, 0.6 * contrast


def _random_shadow(width: int, zoom: float, rng: np.random.Generator) -> np.ndarray:
    shadow = np.zeros(width, np.float32)
    for column in rng.uniform(0, width, rng.poisson(width / zoom / 110)):
        shadow += rng.uniform(0.2, 1) * np.exp(-(((np.arange(width) - column) / (rng.uniform(1, 5) * zoom)) ** 4))
    return np.minimum(shadow, 1)


def _vessels(tissue: np.ndarray, rows: np.ndarray, inner: np.ndarray, shadow: np.ndarray) -> np.ndarray:
    """Retinal vessels: a bright spot under the nerve fibres and a shadow down through everything beneath."""
    height = len(tissue)
    shadow = shadow * (rows[1] - rows[0] > 22)
    wall = band(inner[0] - 2, inner[0] + 9 * shadow, height, 3)
    return tissue + shadow * (45 * wall - 0.5 * tissue * below(inner[1] + 6, height, 16))


def _vitreous(
    ilm: np.ndarray, height: int, zoom: float, look: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    """Haze, and in some eyes a detached posterior hyaloid, which must not be taken for the ILM."""
    haze = look.uniform(0, 14) * (1 + 0.5 * blotches(rng, (height, len(ilm)), 40, 90 * zoom))
    gap, grey, detached = look.uniform(2, 40), look.uniform(25, 110), look.random() < 0.3
    if detached:
        hyaloid = ilm.mean() + 0.6 * (ilm - ilm.mean()) - gap * (1 + 0.5 * wobble(rng, len(ilm), 260 * zoom))
        haze = haze + grey * (1 + 0.3 * wobble(rng, len(ilm), 20)) * band(hyaloid - 2, hyaloid, height, 2)
    return haze * (1 - below(ilm, height))
