"""What in a B-scan's picture is not the scan: an inverted scale, padding, lettering, and a fundus panel."""

import numpy as np
from scipy import ndimage

_BRIGHT, _WHITE, _PURE_WHITE = 160, 245, 254
_MIN_WEDGE_EDGE_PX = 24
_MIN_WEDGE_HEIGHT_PX = 33
# A column whose greys differ by no more than this holds no retina.
_FLAT_GREYS = 12
# Letters are strokes under this width, with hard edges, that stand far above a dark ground.
_STROKE_PX = 9
_STROKE_GREYS = 110
_DARK_GROUND = 70
_MIN_LETTERING_EDGES = 20
_LETTER_GAP_PX = 6
_MIN_WORD_PX = (5, 10)
_PANEL_BLOCK_ROWS = 8
_PANEL_STEP_GREYS = 15


def as_displayed(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exported images (bscan, row, ascan), made white on black and masked in place, with the mask of real pixels.

    Most of a B-scan is empty, so the images are black on white if most of what is not pure white is bright.
    """
    sample = grey[:: max(len(grey) // 8, 1), ::3, ::3]
    shaded = sample[sample < _PURE_WHITE]
    if (sample > _BRIGHT).mean() > 0.5 and shaded.size and np.median(shaded) > _BRIGHT - 30:
        np.invert(grey, out=grey)
    return grey, mask_padding(grey)


def mask_padding(grey: np.ndarray) -> np.ndarray:
    """Blacken, in place, what aligning or framing the B-scans left at their edges; returns the mask of real pixels.

    Padding is white wedges that touch the border, wholly black columns, and columns of any even grey at the sides.
    Black above or below the retina cannot be told from a true zero, and stays valid.
    """
    valid = np.ones(grey.shape, bool)
    for image, real in zip(grey, valid, strict=True):
        if sum(int((edge >= _WHITE).sum()) for edge in _edges(image)) >= _MIN_WEDGE_EDGE_PX:
            real &= ~_white_wedges(image)
            image *= real
        brightest = image.max(axis=0)
        is_flat = brightest - image.min(axis=0) <= _FLAT_GREYS
        at_a_side = np.logical_and.accumulate(is_flat) | np.logical_and.accumulate(is_flat[::-1])[::-1]
        is_padding = (brightest == 0) | (at_a_side & ~is_flat.all())
        real[:, is_padding] = False
        # Black that compression has speckled is left as it is, since a stored result knows its scan by the pixels.
        image[:, is_padding & (image.min(axis=0) > 0)] = 0
    return valid


def _white_wedges(image: np.ndarray) -> np.ndarray:
    regions, _ = ndimage.label(image >= _WHITE)
    touching, length = np.unique(np.concatenate(_edges(regions)), return_counts=True)
    # A bright band of retina meets the border too, but only over a few rows.
    wedges = np.isin(regions, touching[(touching > 0) & (length >= _MIN_WEDGE_EDGE_PX)])
    # Where such a band runs into a wedge, it is told apart by being neither tall nor at the top or bottom.
    tall = _MIN_WEDGE_HEIGHT_PX
    wedges = np.pad(ndimage.binary_dilation(wedges, iterations=2), ((tall, tall), (0, 0)), "edge")
    return ndimage.grey_opening(wedges, (tall, 1))[tall:-tall]


def _edges(image: np.ndarray) -> list[np.ndarray]:
    return [image[0], image[-1], image[:, 0], image[:, -1]]


def erase_lettering(grey: np.ndarray, valid: np.ndarray) -> None:
    """Blacken and mask, in place, any writing on the dark ground of images (bscan, row, ascan). It may be a name."""
    for image, real in zip(grey, valid, strict=True):
        _erase_beyond_white_rows(image, real)
        # Tissue never brightens this fast along a B-scan, so most images are done here.
        is_edge = np.abs(image[:, 2:].astype(np.int16) - image[:, :-2]) > _STROKE_GREYS
        if np.count_nonzero(is_edge & real[:, 2:] & real[:, :-2]) < _MIN_LETTERING_EDGES:
            continue
        ground = ndimage.grey_opening(image, (_STROKE_PX, _STROKE_PX))
        strokes = (image - ground > _STROKE_GREYS) & (ground < _DARK_GROUND)
        words, _ = ndimage.label(ndimage.maximum_filter(strokes, (_LETTER_GAP_PX + 1, 2 * _LETTER_GAP_PX + 1)))
        is_edge = np.pad(is_edge, ((0, 0), (1, 1)))
        for box in ndimage.find_objects(words):
            if _is_word(image[box], strokes[box], is_edge[box]):
                image[box] = 0
                real[box] = False


def _erase_beyond_white_rows(image: np.ndarray, real: np.ndarray) -> None:
    """A white header or footer is padding, with whatever is written on it. A saturated band of retina is not one."""
    is_shaded = real & (image < _WHITE)
    stretches, count = ndimage.label(is_shaded.any(axis=1))
    if count < 2:
        return
    unbroken_by_padding, _ = ndimage.label(real.any(axis=1))
    largest = stretches == np.bincount(stretches)[1:].argmax() + 1
    kept = largest.copy()
    for number in range(1, count + 1):
        rows = stretches == number
        if is_shaded[rows].mean() > 0.5 and unbroken_by_padding[rows][0] == unbroken_by_padding[largest][0]:
            kept |= rows
    first, last = np.flatnonzero(kept)[[0, -1]]
    for beyond in (np.s_[:first], np.s_[last + 1 :]):
        image[beyond] = 0
        real[beyond] = False


def _is_word(greys: np.ndarray, strokes: np.ndarray, is_edge: np.ndarray) -> bool:
    """A bright membrane has strokes too, but few hard edges along it. Speckle is not on an even, dark ground."""
    extent = (np.count_nonzero(strokes.any(axis=1)), np.count_nonzero(strokes.any(axis=0)))
    has_size = all(found >= least for found, least in zip(extent, _MIN_WORD_PX, strict=True))
    has_edges = np.count_nonzero(is_edge) >= max(_MIN_LETTERING_EDGES, 0.5 * np.count_nonzero(strokes))
    ground = greys[~ndimage.maximum_filter(strokes, 3)]
    return bool(has_size and has_edges and ground.size > 0 and np.quantile(ground, 0.9) < _DARK_GROUND)


def has_fundus_panel(image: np.ndarray, valid: np.ndarray) -> bool:
    """Whether a picture (row, column) shows the fundus beside the B-scan, as HEYEX's picture export does.

    Such a panel ends at a sharp, straight edge, and is the brighter side in most rows, above and below the retina.
    """
    size, width = _PANEL_BLOCK_ROWS, image.shape[1]
    count = len(image) // size
    blocks = np.where(valid, image, np.nan)[: count * size].reshape(count, size, width).mean(axis=1)
    # A header or footer is dark right across.
    blocks = blocks[(blocks > 2 * _PANEL_STEP_GREYS).mean(axis=1) > 0.15]
    if len(blocks) < 0.7 * count or width < 120:
        return False
    margin = width // 6
    # Seen from either side. A line of a few pixels may part the two.
    for view in (blocks, blocks[:, ::-1]):
        step_share = (view[:, :-6] - view[:, 6:] > _PANEL_STEP_GREYS).mean(axis=0)[margin:-margin]
        edge = margin + int(step_share.argmax())
        panel, bscan = np.nan_to_num(view[:, :edge]), np.nan_to_num(view[:, edge + 6 :])
        is_brighter = np.median(panel, axis=1) > np.median(bscan, axis=1) + 2 * _PANEL_STEP_GREYS
        first_rows_are_bright = np.median(panel[: max(len(panel) // 10, 1)]) > 2 * _PANEL_STEP_GREYS
        if step_share.max() > 0.55 and is_brighter.mean() > 0.55 and first_rows_are_bright:
            return True
    return False
