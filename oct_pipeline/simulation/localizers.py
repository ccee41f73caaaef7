"""A simulated eye's retinal vessels, and its localizer.

Positions are in the eye's own frame: millimetres nasal and inferior of its fovea.
"""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.transform import SimilarityTransform

from oct_pipeline.scan import Eye, Localizer
from oct_pipeline.simulation.textures import blotches, ripples

LOCALIZER_PX, LOCALIZER_PIXEL_MM = 768, 0.0115
_HALF_WIDTH_MM, _PIXEL_MM = 8.0, 0.01
_STEP_MM = 0.08
_DISC_MM = np.array([4.35, -0.35])
_AVASCULAR_RADIUS_MM = 0.55
_THINNEST_MM = 0.022
_REFLEX_MM = 0.55


def vessel_shadow(seed: int, eye: Eye, points_mm: np.ndarray) -> np.ndarray:
    """How much light the vessels take at points (..., 2), from 0 to 1. Fellow eyes have different vessels."""
    x, y = np.moveaxis((points_mm + _HALF_WIDTH_MM) / _PIXEL_MM - 0.5, -1, 0)
    return ndimage.map_coordinates(_vessel_picture(seed, eye), [y, x], output=np.float32, order=1) / 255


def localizer_points_mm() -> np.ndarray:
    """The centre of each pixel of a localizer (y, x, 2), in the millimetres of `Geometry`."""
    steps_mm = (np.arange(LOCALIZER_PX) + 0.5) * LOCALIZER_PIXEL_MM
    return np.stack(np.meshgrid(steps_mm, steps_mm), axis=2)


def render_localizer(seed: int, eye: Eye, points_mm: np.ndarray, rng: np.random.Generator) -> Localizer:
    """The infrared picture whose pixels lie at `points_mm` (y, x, 2) in the eye.

    `rng` draws what changes from visit to visit: the lighting, the noise, and the lens's reflex at the centre.
    """
    shape = points_mm.shape[:2]
    points_mm = points_mm.astype(np.float32)
    macula = np.exp(-(points_mm**2).sum(axis=2) / 0.8)
    disc = np.clip((0.85 - np.linalg.norm(points_mm - _DISC_MM, axis=2)) * 6, 0, 1)
    pigment = 0.03 * ripples(np.random.default_rng([seed, 6]), points_mm, 1.5)
    fundus = (1 + pigment - 0.2 * macula - 0.45 * disc) * (1 - 0.35 * vessel_shadow(seed, eye, points_mm))

    lighting = rng.uniform(110, 160) * np.exp(0.15 * blotches(rng, shape, 500, 500))
    from_center_mm = np.linalg.norm(localizer_points_mm() - LOCALIZER_PX * LOCALIZER_PIXEL_MM / 2, axis=2)
    reflex = rng.uniform(40, 160) * np.clip((0.33 - from_center_mm) * 12, 0, 1)
    noise = rng.uniform(0.02, 0.05) * blotches(rng, shape, 1.5, 1.5)
    grey = fundus * lighting * (1 + noise) + reflex
    return Localizer(grey.clip(1, 255).astype(np.uint8), (LOCALIZER_PIXEL_MM, LOCALIZER_PIXEL_MM))


def at_another_visit(
    localizer: Localizer, rng: np.random.Generator, *, turn_degrees: float, shift_mm: np.ndarray, scale: float
) -> tuple[Localizer, SimilarityTransform]:
    """Any localizer turned anticlockwise, shifted and rescaled, with other lighting and more noise.

    The reflex at the centre stays there, as the lens makes it. The transform leads back to the first picture's mm.
    """
    center_mm = localizer.size_mm / 2
    back = SimilarityTransform(translation=-center_mm - shift_mm)
    back += SimilarityTransform(rotation=np.radians(turn_degrees), scale=1 / scale, translation=center_mm)
    points_mm = (np.indices(localizer.grey.shape)[::-1].reshape(2, -1).T + 0.5) * localizer.pixel_mm
    from_center_mm = np.linalg.norm(points_mm - center_mm, axis=1).reshape(localizer.grey.shape)
    is_reflex = from_center_mm < _REFLEX_MM
    fundus = np.where(is_reflex, np.median(localizer.grey[~is_reflex & (from_center_mm < 0.8)]), localizer.grey)
    x, y = localizer.to_pixels(back(points_mm)).T
    moved = ndimage.map_coordinates(fundus, [y, x], order=1).reshape(fundus.shape) / 255
    lit = (
        255
        * moved ** rng.uniform(0.7, 1.4)
        * rng.uniform(0.7, 1.1)
        * np.exp(0.25 * blotches(rng, moved.shape, 400, 400))
    )
    grey = np.where(is_reflex, localizer.grey, lit) + rng.normal(0, rng.uniform(4, 12), moved.shape)
    return Localizer(grey.clip(0, 255).astype(np.uint8), localizer.pixel_mm), back


@lru_cache(4)
def _vessel_picture(seed: int, eye: Eye) -> np.ndarray:
    side_px = round(2 * _HALF_WIDTH_MM / _PIXEL_MM)
    picture = Image.new("L", (side_px, side_px))
    pen = ImageDraw.Draw(picture)
    vessels = _vessels(np.random.default_rng([seed, 5, eye == "OS"]))
    # Wider vessels are darker, and are drawn last.
    for path_mm, width_mm in sorted(vessels, key=lambda vessel: vessel[1]):
        path_px = (path_mm + _HALF_WIDTH_MM) / _PIXEL_MM
        darkness = round(255 * min(0.3 + width_mm / 0.12, 1))
        pen.line(path_px.ravel().tolist(), fill=darkness, width=round(width_mm / _PIXEL_MM))
    return ndimage.gaussian_filter(np.asarray(picture), 1.2)


def _vessels(rng: np.random.Generator) -> list[tuple[np.ndarray, float]]:
    """Each vessel's path (point, 2) and width. Arcades arch from the disc round the macula, and branch twice."""
    trunks = []
    for side in (-1, 1):
        for height_mm in (rng.uniform(2.3, 3.2), rng.uniform(3.3, 4.4)):
            angle = np.linspace(0, 2.4, 160)
            arch = np.stack([5.2 * (np.cos(angle) - 1), side * height_mm * np.sin(angle)], axis=1)
            wander = ndimage.gaussian_filter1d(rng.normal(0, 0.8, arch.shape), 7, axis=0)
            trunks.append((_DISC_MM + arch + wander - wander[0], rng.uniform(0.085, 0.125)))
        for heading in (rng.uniform(0.3, 1.2), rng.uniform(2.5, 3.0)):
            trunks.append((_grow(rng, _DISC_MM, side * heading, rng.uniform(2.5, 4)), rng.uniform(0.04, 0.07)))
    branches = [branch for trunk in trunks for branch in _branches(rng, *trunk, every_mm=1.5, length_mm=2.6)]
    twigs = [twig for branch in branches for twig in _branches(rng, *branch, every_mm=1.3, length_mm=1.1)]
    return trunks + branches + twigs


def _branches(
    rng: np.random.Generator, path_mm: np.ndarray, width_mm: float, *, every_mm: float, length_mm: float
) -> list[tuple[np.ndarray, float]]:
    branches = []
    for index in rng.integers(1, len(path_mm), round(len(path_mm) * _STEP_MM / every_mm)):
        x, y = path_mm[index] - path_mm[index - 1]
        heading = np.arctan2(y, x) + rng.choice([-1, 1]) * rng.uniform(0.6, 1.5)
        path = _grow(rng, path_mm[index], heading, length_mm * rng.uniform(0.5, 1.3))
        branches.append((path, max(width_mm * rng.uniform(0.4, 0.65), _THINNEST_MM)))
    return branches


def _grow(rng: np.random.Generator, start_mm: np.ndarray, heading: float, length_mm: float) -> np.ndarray:
    """A winding path of at least two points. It ends where it would enter the fovea's avascular zone."""
    steps = max(round(length_mm / _STEP_MM), 2)
    headings = heading + ndimage.gaussian_filter1d(rng.normal(0, 1.3, steps), 3)
    moves = _STEP_MM * np.stack([np.cos(headings), np.sin(headings)], axis=1)
    path_mm = start_mm + np.cumsum(moves, axis=0) - moves[0]
    outside = np.logical_and.accumulate(np.linalg.norm(path_mm, axis=1) > _AVASCULAR_RADIUS_MM)
    return path_mm[: max(outside.sum(), 2)]
