"""Finding the turn, shift and scale that lay one picture of vessels on another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft
from skimage.transform import SimilarityTransform, downscale_local_mean, warp

from oct_pipeline.comparison.vessel_maps import PIXEL_MM, VesselMap, blurred

MAX_TURN_DEGREES = 20
# The search tries every shift at each of these turns and scales, on pixels that are this many times as wide.
_TURNS = np.radians(np.arange(-MAX_TURN_DEGREES, MAX_TURN_DEGREES + 1, 2))
_SCALES = (1.0, 0.965, 1.035)
_COARSE = 4
_MIN_OVERLAP = 0.3
_MIN_EVIDENCE, _SURE_EVIDENCE = 1.5, 3.0


@dataclass(frozen=True, eq=False)
class VesselMatch:
    """The best way to lay two pictures on each other, whether or not they are of one eye."""

    to_baseline: SimilarityTransform
    """From the later scan's millimetres to the baseline's."""
    correlation: float
    overlap_mm2: float
    blur_mm: float

    @property
    def evidence(self) -> float:
        """A chance correlation falls with the root of the area, and rises with blur."""
        return self.correlation * np.sqrt(self.overlap_mm2) / (1 + self.blur_mm / 0.15)

    @property
    def is_same_eye(self) -> bool:
        return self.evidence >= _MIN_EVIDENCE


def match_vessels(baseline: VesselMap, later: VesselMap, *, scales: Sequence[float] = (1.0,)) -> VesselMatch:
    """The best match within a few percent of any of `scales`, which multiply the later scan's millimetres."""
    blur_mm = max(baseline.blur_mm, later.blur_mm)
    fine = _Picture.of(baseline, blur_mm=blur_mm), _Picture.of(later, blur_mm=blur_mm)
    medium = fine[0].shrunk(2), fine[1].shrunk(2)
    coarse = fine[0].shrunk(_COARSE), fine[1].shrunk(_COARSE)
    matches = []
    # The scale seldom changes, and a match that leaves no doubt ends the search.
    for scale in (likely * factor for factor in _SCALES for likely in scales):
        start = _refine(*coarse, _search(*coarse, scale), steps=4)
        matches.append(_match(*medium, _refine(*medium, start, steps=4), blur_mm))
        if matches[-1].evidence >= _SURE_EVIDENCE:
            break
    best = max(matches, key=lambda match: match.evidence)
    return _match(*fine, _refine(*fine, best.to_baseline, steps=3), blur_mm)


@dataclass(frozen=True, eq=False)
class _Picture:
    values: np.ndarray
    to_mm: SimilarityTransform
    """From (x, y) indices into `values`."""

    @classmethod
    def of(cls, vessels: VesselMap, *, blur_mm: float) -> "_Picture":
        """`blur_mm` includes the blur that the map has already."""
        extra_blur_mm = np.sqrt(blur_mm**2 - vessels.blur_mm**2)
        values = blurred(vessels.strength, extra_blur_mm) if extra_blur_mm else vessels.strength
        return cls(values, SimilarityTransform(scale=PIXEL_MM, translation=vessels.origin_mm))

    def shrunk(self, factor: int) -> "_Picture":
        values = downscale_local_mean(blurred(self.values, 0.4 * factor * PIXEL_MM), factor, cval=np.nan)
        return _Picture(values, SimilarityTransform(scale=factor, translation=[(factor - 1) / 2] * 2) + self.to_mm)

    @property
    def center_mm(self) -> np.ndarray:
        return self.to_mm((np.array(self.values.shape[::-1]) - 1) / 2)[0]

    def laid_on(self, other: "_Picture", transform: SimilarityTransform) -> np.ndarray:
        """This picture on the pixels of `other`. `transform` leads from this one's millimetres to the other's."""
        pixel_map = np.linalg.inv(transform.params @ self.to_mm.params) @ other.to_mm.params
        return warp(self.values, pixel_map, output_shape=other.values.shape, order=1, cval=np.nan, clip=False)


def _search(baseline: _Picture, later: _Picture, scale: float) -> SimilarityTransform:
    """The best transform of this scale on a coarse grid. For each turn, one Fourier transform scores all shifts."""
    size = [fft.next_fast_len(int(0.8 * side), real=True) for side in np.add(baseline.values.shape, later.values.shape)]

    def spectrum(values: np.ndarray) -> np.ndarray:
        return fft.rfft2(np.nan_to_num(values).astype(np.float32), size)

    target, target_area = spectrum(baseline.values), spectrum(np.isfinite(baseline.values))
    found = []
    for turn in _TURNS:
        turned = _about(later.center_mm, rotation=turn, scale=scale)
        values = later.laid_on(later, turned)
        overlap = fft.irfft2(target_area * spectrum(np.isfinite(values)).conj(), size)
        products = fft.irfft2(target * spectrum(values).conj(), size)
        scores = np.where(overlap > _MIN_OVERLAP * overlap.max(), products / np.sqrt(overlap.clip(1)), -np.inf)
        peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
        # A negative shift wraps round to the far end.
        middle = np.subtract(baseline.values.shape, values.shape) / 2
        shift_px = peak - np.round((peak - middle) / size) * size
        shift_mm = baseline.to_mm(shift_px[::-1])[0] - later.to_mm.translation
        found.append((scores.max(), turned + SimilarityTransform(translation=shift_mm)))
    return max(found, key=lambda candidate: candidate[0])[1]


def _refine(baseline: _Picture, later: _Picture, transform: SimilarityTransform, *, steps: int) -> SimilarityTransform:
    """Gauss-Newton steps on the squared difference between the two pictures."""
    rows, columns = np.indices(baseline.values.shape, np.float32)
    pixel_mm = baseline.to_mm.scale
    x = (columns - columns.mean()) * pixel_mm
    y = (rows - rows.mean()) * pixel_mm
    down, right = np.gradient(baseline.values, pixel_mm)
    # How the baseline changes with a little more scale, turn, and shift in x and y.
    slopes = np.stack([right * x + down * y, down * x - right * y, right, down]).reshape(4, -1).astype(np.float32)
    for _ in range(steps):
        moved = later.laid_on(baseline, transform).ravel()
        both = np.isfinite(moved + slopes[0] + baseline.values.ravel())
        design = np.vstack([slopes[:, both], baseline.values.ravel()[both]])
        *motion, contrast = np.linalg.lstsq(design @ design.T, design @ moved[both])[0]
        if not contrast > 0.02:
            break
        scale, turn, *shift_mm = np.divide(motion, contrast).clip(-0.1, 0.1)
        step = _about(baseline.center_mm, rotation=turn, scale=1 + scale) + SimilarityTransform(translation=shift_mm)
        transform = transform + step
    return transform


def _match(baseline: _Picture, later: _Picture, transform: SimilarityTransform, blur_mm: float) -> VesselMatch:
    moved = later.laid_on(baseline, transform)
    both = np.isfinite(moved + baseline.values)
    first, second = baseline.values[both], moved[both]
    correlation = float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-9))
    return VesselMatch(transform, correlation, both.sum() * baseline.to_mm.scale**2, blur_mm)


def _about(center_mm: np.ndarray, *, rotation: float, scale: float) -> SimilarityTransform:
    """A turn and a change of scale that leave `center_mm` in place."""
    to_origin = SimilarityTransform(translation=-center_mm)
    return to_origin + SimilarityTransform(rotation=rotation, scale=scale, translation=center_mm)
