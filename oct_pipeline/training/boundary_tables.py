"""The table beside an image that gives its surfaces and landmarks, A-scan by A-scan."""

from pathlib import Path

import numpy as np

from oct_pipeline.anatomy import Anatomy
from oct_pipeline.errors import InputError
from oct_pipeline.tables.rows import Row, read_table
from oct_pipeline.training.labels import ABSENT, LabelledScan


def read_boundaries(path: Path, anatomy: Anatomy, shape: tuple[int, ...]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Rows (surface, ascan) for the surfaces of `anatomy`, and the landmarks that the table labels."""
    height, width = shape
    lines = read_table(path, keys=["ascan"])
    names = (*anatomy.surface_names, *anatomy.landmarks)
    filled = {column for line in lines for column, text in line.cells.items() if text and column} - {"ascan"}
    if not filled & set(names):
        raise InputError(f"{path} labels no surface; name its columns from {', '.join(names)}")
    if unknown := sorted(filled - set(names)):
        raise InputError(
            f'{path} has a column "{unknown[0]}", which would not be used; name it from {", ".join(names)}, '
            "describe it in anatomy.csv, or remove it"
        )
    values = {name: np.full(width, np.nan, np.float32) for name in filled}
    for line in lines:
        ascan = line.number("ascan")
        if not (0 <= ascan < width and ascan.is_integer()):
            raise line.error(f"ascan must be a whole number from 0 to {width - 1}")
        for name in filled:
            values[name][int(ascan)] = _cell(line, name)

    rows = np.array([values.get(name, np.full(width, np.nan)) for name in anatomy.surface_names], np.float32)
    _check_rows(path, rows, anatomy, height)
    landmarks = {name: values[name] for name in anatomy.landmarks if name in values}
    for name, labels in landmarks.items():
        if ((labels < 0) | (labels > 1)).any():
            raise InputError(f"{path}: {name} must be from 0 to 1 in each A-scan, or empty")
    return rows, landmarks


def _cell(line: Row, name: str) -> float:
    return ABSENT if line.text(name).lower() == "absent" else line.number(name)


def _check_rows(path: Path, rows: np.ndarray, anatomy: Anatomy, height: int) -> None:
    placed = np.where(np.isfinite(rows), rows, np.nan)[anatomy.depth_order]
    if (placed < -0.5).any() or (placed > height).any():
        raise InputError(f"{path} has rows outside the image; give 0-based pixel rows, and leave unknown cells empty")
    crossed = np.argwhere(placed < np.fmax.accumulate(placed, axis=0) - 1)
    if crossed.size:
        surface, column = crossed[0]
        name = anatomy.surface_names[anatomy.depth_order[surface]]
        raise InputError(f"{path}: at ascan {column}, {name} lies above a surface that comes before it")


def boundary_table(scan: LabelledScan) -> str:
    """The text that `read_boundaries` reads back."""
    columns = np.vstack([scan.rows, *scan.landmarks.values()]).T.tolist()
    lines = (f"{ascan}," + ",".join(f"{value:.2f}" for value in values) for ascan, values in enumerate(columns))
    body = "\n".join(lines).replace("nan", "").replace("inf", "absent")
    return f"ascan,{','.join([*scan.anatomy.surface_names, *scan.landmarks])}\n{body}\n"
