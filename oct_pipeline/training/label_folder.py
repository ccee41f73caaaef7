"""A labelled folder: `labels.csv`, the images, and for each a boundary table, a class mask or lesion masks."""

import csv
import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from oct_pipeline.anatomy import Anatomy
from oct_pipeline.errors import InputError
from oct_pipeline.readers.image_files import read_images
from oct_pipeline.scan import check_spacing
from oct_pipeline.tables.ids import check_id
from oct_pipeline.tables.rows import Row, read_table
from oct_pipeline.training.anatomy_file import read_anatomy
from oct_pipeline.training.boundary_tables import boundary_table, read_boundaries
from oct_pipeline.training.labels import NO_LESION, LabelledScan, fovea_label
from oct_pipeline.training.masks import Classes, lesion_image, read_classes, read_lesion_mask, read_mask

INDEX_FILE = "labels.csv"
SPLITS = ("", "train", "validation")
_COLUMNS = ("image", "patient", "axial_um", "lateral_um", "weight", "split", "mask")
_NONE = "none"


def read_labelled(folder: Path) -> list[LabelledScan]:
    """Every B-scan that the folder's `labels.csv` lists. Their anatomy holds what any of them labels."""
    index = folder / INDEX_FILE
    entries = read_table(index, keys=["image"])
    if not entries:
        raise InputError(f"{index} lists no images")
    anatomy = read_anatomy(folder)
    filled = {column for entry in entries for column, text in entry.cells.items() if text}
    if unused := sorted(filled - {"", *_COLUMNS, *anatomy.lesion_names, *anatomy.landmarks}):
        message = "These columns of %s are not used: %s. A lesion class of your own needs a line in anatomy.csv."
        logging.getLogger("oct_pipeline").warning(message, index, ", ".join(unused))
    masks = [_path(folder, entry, "mask") for entry in entries if entry.text("mask")]
    classes = read_classes(folder, masks, anatomy) if masks else Classes({}, {})
    scans = [_read_scan(folder, entry, classes, anatomy) for entry in entries]
    used = anatomy.select({name for scan in scans for name in scan.labelled_names})
    return [scan.with_anatomy(used) for scan in scans]


def _path(folder: Path, entry: Row, column: str) -> Path:
    return folder / entry.text(column).replace("\\", "/")


def _read_scan(folder: Path, entry: Row, classes: Classes, anatomy: Anatomy) -> LabelledScan:
    for column in ("image", "patient"):
        if not entry.text(column):
            raise entry.error(f"{column} is empty; every image needs its patient, so that none straddles the split")
    axial_um, lateral_um = entry.number("axial_um"), entry.number("lateral_um")
    if np.isnan([axial_um, lateral_um]).any():
        raise entry.error("give the pixel size in microns, as axial_um and lateral_um")
    try:
        check_spacing(axial_um=axial_um, lateral_um=lateral_um)
        patient = check_id(entry.text("patient"))
    except InputError as error:
        raise entry.error(str(error)) from error
    weight = entry.number("weight", 1)
    split = entry.text("split").lower()
    if split not in SPLITS or weight <= 0:
        raise entry.error("split must be train, validation or empty, and weight must be above 0")
    path = _path(folder, entry, "image")
    (grey,), (valid,) = read_images([path])
    unlabelled = np.full((len(anatomy.surfaces), grey.shape[1]), np.nan, np.float32)
    scan = LabelledScan(
        entry.text("image"), patient, grey, unlabelled, axial_um, lateral_um, weight, split, anatomy=anatomy
    )
    scan = _with_labels(scan, folder, entry, classes)
    scan.rows[:, ~valid.any(axis=0)] = np.nan
    return scan


def _with_labels(scan: LabelledScan, folder: Path, entry: Row, classes: Classes) -> LabelledScan:
    anatomy, shape = scan.anatomy, scan.grey.shape
    lesions = {name: _lesion(folder, entry, name, shape) for name in anatomy.lesion_names if entry.text(name)}
    landmarks = {name: _landmark(scan, entry, name) for name in anatomy.landmarks if entry.text(name)}
    rows = scan.rows
    if entry.text("mask"):
        rows, in_mask = read_mask(_path(folder, entry, "mask"), classes, anatomy, shape)
        lesions = in_mask | lesions
    table = _path(folder, entry, "image").with_suffix(".csv")
    if table.is_file() or not (entry.text("mask") or lesions or landmarks):
        in_table, landmarks_in_table = read_boundaries(table, anatomy, shape)
        rows = np.where(np.isnan(rows), in_table, rows)
        landmarks = landmarks_in_table | landmarks
    return dataclasses.replace(scan, rows=rows, lesions=lesions, landmarks=landmarks)


def _lesion(folder: Path, entry: Row, name: str, shape: tuple[int, ...]) -> np.ndarray:
    return NO_LESION if entry.text(name).lower() == _NONE else read_lesion_mask(_path(folder, entry, name), shape)


def _landmark(scan: LabelledScan, entry: Row, name: str) -> np.ndarray:
    """The fovea is given as an A-scan, and a hole or the disc as a span of them."""
    width = scan.grey.shape[1]
    ascans = np.arange(width)
    if entry.text(name).lower() == _NONE:
        return np.zeros(width, np.float32)
    if name == "fovea":
        if not 0 <= entry.number(name) <= width - 1:
            raise entry.error(f"fovea must be an A-scan from 0 to {width - 1}, none, or empty")
        return fovea_label(np.abs(ascans - entry.number(name)) * scan.lateral_um / 1000)
    span = re.fullmatch(r"(\d+)\s*(?:[-–]|to)\s*(\d+)", entry.text(name).lower())
    if not span or not int(span[1]) <= int(span[2]) < width:
        raise entry.error(f"{name} must be a span of A-scans from 0 to {width - 1}, such as 120 to 160, none, or empty")
    return ((ascans >= int(span[1])) & (ascans <= int(span[2]))).astype(np.float32)


def write_labelled(folder: Path, scans: Sequence[LabelledScan]) -> None:
    """Write scans as a folder that `read_labelled` reads. Each `name` is the image's path within it.

    A surface or lesion that is not a known one also needs its line in `anatomy.csv`.
    """
    entries = []
    for scan in scans:
        path = folder / scan.name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scan.grey).save(path, compress_level=1)
        if scan.landmarks or not np.isnan(scan.rows).all():
            path.with_suffix(".csv").write_text(boundary_table(scan), encoding="utf-8")
        entry = {"image": scan.name} | {column: getattr(scan, column) for column in _COLUMNS[1:-1]}
        for name, mask in scan.lesions.items():
            entry[name] = Path(scan.name).with_suffix(f".{name}.png").as_posix() if mask.any() else _NONE
            if mask.any():
                lesion_image(mask, scan.grey.shape).save(folder / entry[name])
        entries.append(entry)
    with (folder / INDEX_FILE).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(column for entry in entries for column in entry)))
        writer.writeheader()
        writer.writerows(entries)
