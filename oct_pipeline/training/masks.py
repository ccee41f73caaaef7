"""Class masks as labels: what their values mean, and the surfaces between them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from oct_pipeline.anatomy import CSI, LAYERS, SURFACES
from oct_pipeline.errors import InputError
from oct_pipeline.readers.image_files import COLORED, color_value, read_label_image
from oct_pipeline.tables.rows import Row, read_table
from oct_pipeline.training.labels import ABSENT

CLASSES_FILE = "classes.csv"
# Surface i lies between regions i and i + 1.
REGIONS = ("vitreous", *LAYERS, "sclera")
BACKGROUND, UNLABELLED = (-1, -1), (-2, -2)
_NAMED = {"background": BACKGROUND, "unlabelled": UNLABELLED, "unlabeled": UNLABELLED, "retina": (1, 5)}
_STANDARD = {0: BACKGROUND, 255: UNLABELLED} | {value: (value, value) for value in range(1, len(REGIONS))}
_MOST_DISORDER = 0.2

Classes = Mapping[int, tuple[int, int]]
"""For each mask value, the first and last region that it covers."""


def read_classes(folder: Path, masks: Sequence[Path]) -> Classes:
    """What the values mean: as `classes.csv` says, or the six layers in order if the masks hold just 1 to 6."""
    if (folder / CLASSES_FILE).is_file():
        classes: dict[int, tuple[int, int]] = {}
        for line in read_table(folder / CLASSES_FILE, keys=["value"]):
            if classes.setdefault(_value(line), _regions(line)) != _regions(line):
                raise line.error(f"the value {line.text('value')} has two meanings")
        return classes
    found = {int(value) for path in masks for value in np.unique(read_label_image(path))}
    if found - {0, 255} != set(range(1, len(LAYERS) + 1)):
        listed = ", ".join(map(_spelt, sorted(found)[:12]))
        raise InputError(
            f"the masks hold the values {listed}, not 0 and the six layers as 1 to 6; "
            f"say what each means in {folder / CLASSES_FILE} (columns: value, layers)"
        )
    return {value: regions for value, regions in _STANDARD.items() if value in found}


def _value(line: Row) -> int:
    text = line.text("value")
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        return int(color_value(np.array(list(bytes.fromhex(text[1:])))))
    if not line.number("value").is_integer():
        raise line.error("value must be a whole number or a colour such as #ff8000")
    return int(line.number("value"))


def _spelt(value: int) -> str:
    return f"#{value - COLORED:06x}" if value >= COLORED else str(value)


def _regions(line: Row) -> tuple[int, int]:
    text = line.text("layers").lower()
    names = [re.sub(r"[\s-]+", "_", name.strip()) for name in text.split("+")]
    if text in _NAMED:
        return _NAMED[text]
    if not set(names) <= set(REGIONS):
        raise line.error(f'layers is "{text}"; choose from {", ".join([*REGIONS, *_NAMED])}, joining layers with +')
    covered = sorted({REGIONS.index(name) for name in names})
    if covered[-1] - covered[0] >= len(covered):
        raise line.error(f"{text} are not neighbouring layers")
    return covered[0], covered[-1]


def read_mask(path: Path, classes: Classes, shape: tuple[int, ...]) -> np.ndarray:
    """A mask's surfaces as rows (surface, ascan)."""
    mask = read_label_image(path)
    if mask.shape != shape:
        raise InputError(f"{path} is {mask.shape[1]} x {mask.shape[0]} pixels but its image is {shape[1]} x {shape[0]}")
    values, places = np.unique(mask, return_inverse=True)
    if unknown := [value for value in values.tolist() if value not in classes]:
        raise InputError(f"{path} holds the value {_spelt(unknown[0])}, which {CLASSES_FILE} does not list")
    first, last = np.array([classes[value] for value in values.tolist()], np.int8).T[:, places]
    rows, disorder = _surfaces(first, last, set(classes.values()))
    if disorder.mean() > _MOST_DISORDER:
        raise InputError(f"{path}: the layers are out of depth order in {disorder.mean():.0%} of the A-scans")
    rows[:, disorder] = np.nan
    return rows


def _surfaces(first: np.ndarray, last: np.ndarray, spans: set[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """Rows from each pixel's first and last region, and the A-scans whose regions are out of order.

    A surface is where one side of it meets the other, or where a class that it bounds meets the background.
    """
    height, width = first.shape
    rows, disorder = np.full((len(SURFACES), width), np.nan, np.float32), np.zeros(width, bool)
    depth, columns = np.arange(height)[:, None], np.arange(width)
    for surface in range(len(SURFACES)):
        if not any(start == surface + 1 or end == surface for start, end in spans):
            continue
        lowest = np.where((last >= 0) & (last <= surface), depth, -1).max(axis=0)
        highest = np.where(first > surface, depth, height).min(axis=0)
        disorder |= lowest > highest
        beneath, over = first[(lowest + 1).clip(max=height - 1), columns], first[(highest - 1).clip(0), columns]
        ends = (lowest >= 0) & (last[lowest, columns] == surface)
        begins = (highest < height) & (first[highest.clip(max=height - 1), columns] == surface + 1)
        rows[surface] = np.select(
            [
                (lowest >= 0) & (highest < height) & (highest == lowest + 1),
                ends & (beneath == BACKGROUND[0]),
                begins & (over == BACKGROUND[0]),
                ends & (lowest == height - 1) & (surface == CSI),
            ],
            [lowest + 0.5, lowest + 0.5, highest - 0.5, ABSENT],
            np.nan,
        )
    return rows, disorder
