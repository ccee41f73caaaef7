"""Putting a segmentation that was made elsewhere in the place of the model's."""

import importlib.util
import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from oct_pipeline.anatomy import KNOWN_ANATOMY, LAYERS, SURFACES, Anatomy
from oct_pipeline.batch.segmentation_files import (
    ALL_IN_ONE,
    NNUNET_LABELS_FILE,
    nifti_paths,
    nnunet_labels,
    read_segmentation_files,
)
from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.scan import Scan, Surfaces
from oct_pipeline.segmentation.from_labels import Spans, rows_from_labels
from oct_pipeline.segmentation.ordering import in_order
from oct_pipeline.writers.label_masks import layer_mask, slab_mask

_LAYER_SPANS = {layer.name: (layer.top, layer.bottom) for layer in KNOWN_ANATOMY.layers}
Rows = dict[str, np.ndarray]


def check_segmentations(folder: Path) -> list[Path]:
    """The files that a run may read in the folder. Refuses, before any work, a folder that cannot serve."""
    if not importlib.util.find_spec("nibabel"):
        raise MissingExtraError("reading segmentations", "nifti")
    if not (paths := nifti_paths(folder)):
        raise InputError(f"{folder} is not a folder of NIfTI files")
    return [*paths, folder / NNUNET_LABELS_FILE] if nnunet_labels(folder) else paths


def with_outside_segmentation(own: Surfaces, scan: Scan, scan_id: str, folder: Path) -> Surfaces:
    """`own`, with every surface and lesion that the scan's files in `folder` hold replaced by theirs.

    `export` writes the surfaces as rows and again as masks, and a user corrects one of them. So a mask counts only in
    the A-scans where it shows something new, and the others keep their rows to a fraction of a pixel.
    """
    files = read_segmentation_files(folder, scan_id, scan)
    height = scan.grey.shape[1]
    lesions = {name.removeprefix("lesion-"): mask > 0 for name, mask in files.items() if name.startswith("lesion-")}
    rows = {name.removeprefix("surface-"): plane[:, 0] for name, plane in files.items() if name.startswith("surface-")}
    if "surfaces" in files:
        rows |= dict(zip(SURFACES, files["surfaces"].swapaxes(0, 1), strict=True))
    from_rows = result = _replaced(own, rows, lesions)

    for content, draw in (("slabs", slab_mask), ("layers", layer_mask)):
        if (mask := files.get(content)) is not None:
            anatomy = from_rows.anatomy
            names = SURFACES if content == "layers" else [anatomy.surface_names[index] for index in anatomy.depth_order]
            if mask.max() >= len(names):
                raise InputError(
                    f"the file of {content} holds the value {mask.max()}, but only 0 to {len(names) - 1} fit"
                )
            is_new = (mask != draw(own, height)).any(axis=1) & (mask != draw(from_rows, height)).any(axis=1)
            spans = dict(enumerate(itertools.pairwise(names), 1))
            result = _replaced(result, _rows_where(is_new, mask, spans, {}, result), {})
    if ALL_IN_ONE in files:
        result = _with_labels(result, files[ALL_IN_ONE], nnunet_labels(folder))
    return result


def _with_labels(surfaces: Surfaces, mask: np.ndarray, names: Mapping[int, str] | None) -> Surfaces:
    """Apply one mask of layers and lesions. A name that is neither a known layer nor a known lesion is a new lesion."""
    values = set(np.flatnonzero(np.bincount(mask.ravel())).tolist()) - {0}
    if names is None and values not in ({1, 2, 3, 4, 5}, {1, 2, 3, 4, 5, 6}):
        raise InputError(f"the mask does not hold the six layers as 1 to 6; name its values in {NNUNET_LABELS_FILE}")
    names = names or dict(enumerate(LAYERS, 1))
    if unnamed := values - set(names):
        raise InputError(f"the mask holds the value {min(unnamed)}, which {NNUNET_LABELS_FILE} does not name")
    layers = {value: _LAYER_SPANS[name] for value, name in names.items() if name in _LAYER_SPANS}
    lesions = {name: mask == value for value, name in names.items() if value not in layers}
    known = {row.name: (row.top, row.bottom) for row in KNOWN_ANATOMY.lesions}
    # A lesion without a known place still counts as tissue.
    places = {value: known.get(name, ("ilm", "csi")) for value, name in names.items() if value not in layers}
    everywhere = np.ones(mask.shape[::2], bool)
    return _replaced(surfaces, _rows_where(everywhere, mask, layers, places, surfaces) if layers else {}, lesions)


def _rows_where(chosen: np.ndarray, mask: np.ndarray, layers: Spans, lesions: Spans, surfaces: Surfaces) -> Rows:
    """The mask's rows in the `chosen` A-scans (bscan, ascan), and those of `surfaces` in the others."""
    anatomy = surfaces.anatomy.merged(KNOWN_ANATOMY)
    rows = {}
    for name, found in rows_from_labels(mask.swapaxes(1, 2)[chosen], layers, lesions, anatomy).items():
        is_held = name in surfaces.anatomy.surface_names
        rows[name] = surfaces.rows_of(name).cpu().numpy().copy() if is_held else np.full(chosen.shape, np.nan, "f4")
        rows[name][chosen] = found
    return rows


def _replaced(surfaces: Surfaces, rows: Rows, lesions: Mapping[str, np.ndarray]) -> Surfaces:
    """With these rows and masks, and all surfaces in depth order. Rows from elsewhere come without a confidence."""
    anatomy = _widened(surfaces.anatomy, surfaces=list(rows), lesions=list(lesions))
    stacked, confidence = surfaces.stacked()
    added = stacked.new_full((len(anatomy.surfaces) - len(stacked), *stacked.shape[1:]), torch.nan)
    stacked, confidence = torch.cat([stacked, added]), torch.cat([confidence, added])
    for name, values in rows.items():
        index = anatomy.surface_names.index(name)
        given = torch.from_numpy(np.where(np.isfinite(values), values, np.nan)).to(stacked)
        confidence[index, ~given.isclose(stacked[index], atol=0.01, equal_nan=True)] = torch.nan
        stacked[index] = given
    ordered = in_order(stacked.transpose(0, 1), anatomy).transpose(0, 1).contiguous()
    masks = {**surfaces.lesions, **{name: torch.from_numpy(mask).to(stacked.device) for name, mask in lesions.items()}}
    return Surfaces.from_stacked(ordered, confidence, anatomy, lesions=masks, landmarks=surfaces.landmarks)


def _widened(anatomy: Anatomy, *, surfaces: list[str], lesions: list[str]) -> Anatomy:
    anatomy = anatomy.merged(KNOWN_ANATOMY.select([*surfaces, *lesions]))
    if unknown := [name for name in surfaces if name not in anatomy.surface_names]:
        raise InputError(f'the surface "{unknown[0]}" is not known; choose from {", ".join(KNOWN_ANATOMY.extra_names)}')
    for name in lesions:
        if name not in anatomy.lesion_names:
            anatomy = anatomy.with_lesion(name)
    return anatomy
