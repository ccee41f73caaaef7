"""The shape of a healthy macula, as a function of position on the fundus."""

from dataclasses import dataclass

import numpy as np

from oct_pipeline.simulation.textures import ripples


@dataclass(frozen=True, eq=False)
class HealthyShape:
    """Depths in microns below a plane through the subfoveal BM, at a line of fundus positions."""

    surfaces_um: np.ndarray
    """Shape (surface, ascan)."""
    inner_borders_um: np.ndarray
    """The lower edges of the RNFL, GCL, IPL and INL; shape (4, ascan)."""
    disc: np.ndarray
    """True inside the optic disc, where only the ILM exists."""


def healthy_shape(seed: int, points_mm: np.ndarray, *, myopic: bool) -> HealthyShape:
    """The eye that `seed` stands for, at `points_mm` (ascan, 2): millimetres nasal and inferior of its fovea."""
    rng = np.random.default_rng([seed, 0])
    uniform = rng.uniform
    x, y = points_mm.T
    radius = np.hypot(x, y * uniform(1, 1.12))
    from_disc = np.hypot(x - uniform(4.0, 4.7), y + uniform(0.1, 0.6)) / uniform(0.7, 0.95)

    def bell(width_mm: float, power: float = 2) -> np.ndarray:
        return np.exp(-((radius / width_mm) ** power))

    def varied(share: float, wavelength_mm: float) -> np.ndarray:
        return np.exp(share * ripples(rng, points_mm, wavelength_mm))

    pit = 1 - uniform(0.86, 0.98) * bell(uniform(0.34, 0.66), uniform(1.4, 2.4))
    size = uniform(0.85, 1.13)
    arcades = 1 - np.exp(-((y / 2.4) ** 2))
    rnfl = 10 + 5 * np.clip(x + 1, 0, 3) + uniform(15, 40) * arcades * np.clip(1 + x / 4, 0.3, 2)
    rnfl = (rnfl + uniform(40, 130) * (0.4 + arcades) * np.exp(-((from_disc / 2.0) ** 2))) * pit * varied(0.12, 1.2)
    inner = [
        rnfl,
        (18 + uniform(34, 52) * bell(2.4)) * pit * size * varied(0.05, 1),
        (24 + 22 * bell(2.8)) * pit * size * varied(0.04, 1),
        (24 + 20 * bell(2.8)) * pit * size * varied(0.06, 0.6),
        (22 + uniform(2, 12) * bell(2.5)) * pit * varied(0.12, 0.7),
    ]
    onl = (uniform(42, 60) + uniform(14, 28) * bell(2.6) + uniform(20, 48) * bell(0.5)) * size * varied(0.04, 1.5)
    inner_segments = (uniform(14, 19) + 3 * bell(2) + uniform(3, 8) * bell(0.4)) * varied(0.03, 1)
    outer_segments = (uniform(19, 28) + uniform(6, 18) * bell(0.3)) * varied(0.04, 1)
    rpedc = uniform(31, 46) * (1 + 0.06 * bell(1.5)) * varied(0.03, 1)
    choroid = uniform(35, 130) if myopic else np.clip(rng.normal(290, 125), 90, 600)
    choroid = choroid * (1 - uniform(0.3, 0.7) * np.exp(-((from_disc / 3) ** 2))) * varied(0.09, 4) * varied(0.025, 1)

    bowl = uniform(10, 26) if myopic else uniform(-1, 11)
    bm = -bowl * (x**2 + y**2) + points_mm @ rng.normal(0, 14, 2) + uniform(2, 14) * ripples(rng, points_mm, 6)
    thicknesses = np.array([*inner, onl, inner_segments, outer_segments, rpedc])
    # Every layer but the nerve fibres tapers away at the rim of the disc.
    thicknesses[1:6] *= np.clip((from_disc - 0.95) * 4, 0, 1) ** 0.5
    tops = bm - np.cumsum(thicknesses[::-1], axis=0)[::-1]
    tops[0] += uniform(100, 600) * np.clip(1 - (from_disc / uniform(0.7, 1)) ** 2, 0, 1) ** 1.5
    tops[0] -= uniform(10, 100) * np.exp(-(((from_disc - 0.9) / 0.3) ** 2))
    depths = np.maximum.accumulate(np.vstack([tops, bm, bm + choroid]), axis=0)
    return HealthyShape(depths[[0, 5, 6, 7, 8, 9, 10]], depths[1:5], from_disc < 1)
