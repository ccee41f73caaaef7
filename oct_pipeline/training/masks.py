"""Masks as labels: what their values mean, and the surfaces and lesions that they give."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from oct_pipeline.anatomy import CSI, LAYERS, Anatomy
from oct_pipeline.errors import InputError
from oct_pipeline.readers.image_files import COLORED, color_value, read_label_image
from oct_pipeline.tables.rows import Row, read_table
from oct_pipeline.training.labels import ABSENT, NO_LESION, UNLABELLED

CLASSES_FILE = "classes.csv"
# In a lesion's own mask this grey is unlabelled, 0 is no lesion, and any other value is the lesion.
UNLABELLED_GREY = 128
_MOST_DISORDER = 0.2

# The depths of the surfaces above and under a class of pixels, as in the anatomy table.
Span = tuple[float, float]
_TOP, _BOTTOM = -1.0, 99.0
_BACKGROUND, _NO_LAYER = (np.inf, np.inf), (np.nan, np.nan)
_NAMED = {"background": _BACKGROUND, "unlabelled": _NO_LAYER, "unlabeled": _NO_LAYER}


class Classes(NamedTuple):
    """What the values of a folder's class masks mean."""

    spans: Mapping[int, Span]
    lesions: Mapping[int, str]


def read_classes(folder: Path, masks: Sequence[Path], anatomy: Anatomy) -> Classes:
    """What the values mean: as `classes.csv` says, or the six layers in order if the masks hold just 1 to 6."""
    if (folder / CLASSES_FILE).is_file():
        meanings: dict[int, tuple[Span, str]] = {}
        for line in read_table(folder / CLASSES_FILE, keys=["value"]):
            meaning = (_span(line, anatomy), _lesion_name(line, anatomy))
            if meanings.setdefault(_value(line), meaning) != meaning:
                raise line.error(f"the value {line.text('value')} has two meanings")
        spans = {value: span for value, (span, _) in meanings.items()}
        return Classes(spans, {value: lesion for value, (_, lesion) in meanings.items() if lesion})
    found = {int(value) for path in masks for value in np.unique(read_label_image(path))}
    if found - {0, 255} != set(range(1, len(LAYERS) + 1)):
        listed = ", ".join(map(_spelt, sorted(found)[:12]))
        raise InputError(
            f"the masks hold the values {listed}, not 0 and the six layers as 1 to 6; "
            f"say what each means in {folder / CLASSES_FILE} (columns: value, layers, lesion)"
        )
    layers = {value: (value - 1.0, float(value)) for value in range(1, len(LAYERS) + 1)}
    return Classes({0: _BACKGROUND, 255: _NO_LAYER} | layers, {})


def _value(line: Row) -> int:
    text = line.text("value")
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        return int(color_value(np.array(list(bytes.fromhex(text[1:])))))
    if not line.number("value").is_integer():
        raise line.error("value must be a whole number or a colour such as #ff8000")
    return int(line.number("value"))


def _spelt(value: int) -> str:
    return f"#{value - COLORED:06x}" if value >= COLORED else str(value)


def _lesion_name(line: Row, anatomy: Anatomy) -> str:
    name = line.text("lesion").lower()
    if name and name not in anatomy.lesion_names:
        raise line.error(f'lesion is "{name}"; choose from {", ".join(anatomy.lesion_names)}, or add it to anatomy.csv')
    return name


def _span(line: Row, anatomy: Anatomy) -> Span:
    text = line.text("layers").lower()
    if text in _NAMED:
        return _NAMED[text]
    if not text and line.text("lesion"):
        return _NO_LAYER
    regions = {"vitreous": (_TOP, 0.0)}
    regions |= {one.name: (anatomy.surface(one.top).depth, anatomy.surface(one.bottom).depth) for one in anatomy.layers}
    regions |= {"opl": (anatomy.surface("inl").depth, anatomy.surface("opl").depth), "sclera": (CSI, _BOTTOM)}
    names = [re.sub(r"[\s-]+", "_", name.strip()) for name in text.split("+")]
    if not set(names) <= set(regions):
        raise line.error(f'layers is "{text}"; choose from {", ".join([*regions, *_NAMED])}, joining layers with +')
    spans = sorted({regions[name] for name in names})
    if any(upper[1] != lower[0] for upper, lower in itertools.pairwise(spans)):
        raise line.error(f"{text} are not neighbouring layers")
    return spans[0][0], spans[-1][1]


def read_mask(
    path: Path, classes: Classes, anatomy: Anatomy, shape: tuple[int, ...]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A class mask's surfaces as rows (surface, ascan), and its lesions as `LabelledScan` holds them."""
    mask = _read_sized(path, shape)
    values, places = np.unique(mask, return_inverse=True)
    if unknown := [value for value in values.tolist() if value not in classes.spans]:
        raise InputError(f"{path} holds the value {_spelt(unknown[0])}, which {CLASSES_FILE} does not list")
    tops, bottoms = np.array([classes.spans[value] for value in values.tolist()]).T[:, places]
    rows, disorder = _surfaces(tops, bottoms, anatomy, set(classes.spans.values()))
    if disorder.mean() > _MOST_DISORDER:
        raise InputError(f"{path}: the layers are out of depth order in {disorder.mean():.0%} of the A-scans")
    rows[:, disorder] = np.nan

    unlabelled = np.isnan(tops) & ~np.isin(mask, list(classes.lesions))
    lesions = {}
    for name in dict.fromkeys(classes.lesions.values()):
        inside = np.isin(mask, [value for value, lesion in classes.lesions.items() if lesion == name])
        lesions[name] = _lesion_labels(inside, unlabelled)
    return rows, lesions


def read_lesion_mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The mask of one lesion class, as `LabelledScan` holds it."""
    mask = _read_sized(path, shape)
    values = sorted(set(np.unique(mask).tolist()) - {0})
    if len(set(values) - {UNLABELLED_GREY}) > 1:
        raise InputError(
            f"{path} holds several classes ({', '.join(map(_spelt, values[:6]))}); a lesion's own mask has one, "
            f"so list this file in the column mask and say what its values mean in {CLASSES_FILE}"
        )
    return _lesion_labels((mask != 0) & (mask != UNLABELLED_GREY), mask == UNLABELLED_GREY)


def lesion_image(labels: np.ndarray, shape: tuple[int, ...]) -> Image.Image:
    """The image that `read_lesion_mask` reads back."""
    greys = np.where(labels == UNLABELLED, UNLABELLED_GREY, 255 * (labels == 1))
    return Image.fromarray(np.broadcast_to(greys, shape).astype(np.uint8))


def _lesion_labels(inside: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    labels = np.where(unlabelled, UNLABELLED, inside).astype(np.int8)
    return labels if labels.any() else NO_LESION


def _read_sized(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    mask = read_label_image(path)
    if mask.shape != shape:
        raise InputError(f"{path} is {mask.shape[1]} x {mask.shape[0]} pixels but its image is {shape[1]} x {shape[0]}")
    return mask


def _surfaces(
    tops: np.ndarray, bottoms: np.ndarray, anatomy: Anatomy, spans: set[Span]
) -> tuple[np.ndarray, np.ndarray]:
    """Rows from the span of each pixel's class, and the A-scans whose classes are out of depth order.

    A surface is where one side of it meets the other, or where a class that it bounds meets the background.
    """
    height, width = tops.shape
    rows = np.full((len(anatomy.surfaces), width), np.nan, np.float32)
    disorder = np.zeros(width, bool)
    row, columns = np.arange(height)[:, None], np.arange(width)
    is_background = np.isinf(tops)
    for index, surface in enumerate(anatomy.surfaces):
        if not any(surface.depth in span for span in spans):
            continue
        last_above = np.where(bottoms <= surface.depth, row, -1).max(axis=0)
        first_under = np.where((tops >= surface.depth) & ~is_background, row, height).min(axis=0)
        disorder |= last_above > first_under
        ends = (last_above >= 0) & (bottoms[last_above, columns] == surface.depth)
        begins = (first_under < height) & (tops[first_under.clip(max=height - 1), columns] == surface.depth)
        rows[index] = np.select(
            [
                (last_above >= 0) & (first_under < height) & (first_under == last_above + 1),
                ends & is_background[(last_above + 1).clip(max=height - 1), columns],
                begins & is_background[(first_under - 1).clip(0), columns],
                ends & (last_above == height - 1) & (index == CSI),
            ],
            [last_above + 0.5, last_above + 0.5, first_under - 0.5, ABSENT],
            np.nan,
        )
    return rows, disorder
