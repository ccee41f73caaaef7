"""Reading the NIfTI files of a segmentation that was made elsewhere. They are named as `export` names its own."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.scan import Scan

NNUNET_LABELS_FILE = "dataset.json"
# The content of a file that has only the scan's id for a name, as nnU-Net writes it.
ALL_IN_ONE = "labels"
_ENDING = r"(?:-b(?P<bscan>\d+))?(?:-(?P<content>layers|slabs|surfaces|(?:surface|lesion)-\w+))?\.nii(?:\.gz)?"
_MOST_LABELS = 255


def nifti_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.nii*") if path.name.endswith((".nii", ".nii.gz")))


def read_segmentation_files(folder: Path, scan_id: str, scan: Scan) -> dict[str, np.ndarray]:
    """The scan's files by content, each as (bscan, row, ascan). In files of surfaces, the rows are the surfaces."""
    found: dict[str, dict[int, Path]] = {}
    for path in sorted(folder.glob(f"{scan_id}*")):
        if match := re.fullmatch(scan_id + _ENDING, path.name):
            parts = found.setdefault(match["content"] or ALL_IN_ONE, {})
            if (other := parts.setdefault(int(match["bscan"] or 0), path)) != path:
                raise InputError(f"{other.name} and {path.name} hold the same thing; remove one")
    if not found:
        raise InputError(
            f"{folder.name} has no segmentation of this scan, such as {scan_id}.nii.gz or {scan_id}-layers.nii.gz"
        )
    return {content: _read_content(content, parts, scan) for content, parts in found.items()}


def nnunet_labels(folder: Path) -> dict[int, str] | None:
    """The name of each value, from the file that nnU-Net puts beside its predictions; None if there is none."""
    path = folder / NNUNET_LABELS_FILE
    if not path.is_file():
        return None
    try:
        labels = json.loads(path.read_bytes())["labels"]
        # nnU-Net 1 keyed the names by value, and nnU-Net 2 keys the values by name.
        pairs = [(key, value) if key.isdigit() else (value, key) for key, value in labels.items()]
        names = {int(value): re.sub(r"[\s-]+", "_", name.strip().lower()) for value, name in pairs}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f'{path.name} needs one number for each name, as in {{"labels": {{"irf": 1}}}}') from error
    if len(names) < len(pairs) or not all(0 <= value <= _MOST_LABELS for value in names):
        raise InputError(f"the labels in {path.name} must have different numbers, from 0 to {_MOST_LABELS}")
    return {value: name for value, name in names.items() if value and name != "ignore"}


def _read_content(content: str, parts: Mapping[int, Path], scan: Scan) -> np.ndarray:
    """`parts` holds one file under 0, or a file for each B-scan under its number."""
    from oct_pipeline.writers.nifti import voxel_affine

    bscans, height, ascans = scan.grey.shape
    holds_rows = content.startswith("surface")
    if holds_rows:
        height = 7 if content == "surfaces" else 1
    if list(parts) == [0]:
        values = _read_file(parts[0], (bscans, height, ascans), voxel_affine(scan.geometry))
    elif sorted(parts) == list(range(1, bscans + 1)):
        values = np.concatenate([_read_file(parts[number], (1, height, ascans), None) for number in sorted(parts)])
    else:
        raise InputError(f"there are {len(parts)} files of {content} for {bscans} B-scans; give one, or one for each")
    if holds_rows:
        return values.astype(np.float32)
    if not (values.min() >= 0 and values.max() <= _MOST_LABELS and (values == values.astype(np.uint8)).all()):
        name = next(iter(parts.values())).name
        raise InputError(f"{name} must hold whole numbers from 0 to {_MOST_LABELS}, not probabilities or greys")
    return np.ascontiguousarray(values, np.uint8)


def _read_file(path: Path, shape: tuple[int, int, int], affine: np.ndarray | None) -> np.ndarray:
    """A file that an editor saved with its axes turned is turned back; any other is taken as `export` lays it out."""
    import nibabel
    from nibabel.orientations import io_orientation, ornt_transform

    try:
        image = nibabel.Nifti1Image.from_filename(path)
    except Exception as error:
        raise InputError(f"{path.name} is damaged, or is not a NIfTI file") from error
    if np.prod(image.shape) != np.prod(shape):
        raise _wrong_shape(path, image.shape, shape)
    if affine is not None and len(image.shape) == 3:
        with contextlib.suppress(ValueError):
            turned = image.as_reoriented(ornt_transform(io_orientation(image.affine), io_orientation(affine)))
            if np.allclose(turned.affine, affine, atol=1e-3):
                image = turned
    try:
        values = np.atleast_3d(np.asanyarray(image.dataobj))
    except (OSError, EOFError) as error:
        raise InputError(f"{path.name} is damaged") from error
    if values.T.shape != shape:
        raise _wrong_shape(path, values.shape, shape)
    return values.T


def _wrong_shape(path: Path, found: tuple[int, ...], shape: tuple[int, ...]) -> InputError:
    return InputError(f"{path.name} has the shape {found}, but this scan needs {shape[::-1]}: A-scans, rows, B-scans")
