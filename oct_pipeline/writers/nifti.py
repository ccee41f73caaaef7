"""NIfTI: the image, the layers, the surfaces, and any extra surfaces and lesions with their legend."""

import gzip
import json
from typing import Any

import nibabel
import numpy as np

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.scan import Geometry, Scan, Surfaces
from oct_pipeline.writers.label_masks import LabelMask, layer_mask, slab_mask
from oct_pipeline.writers.voxel_grid import grid_step_mm

LEGEND_VERSION = 1


def nifti_files(scan: Scan, surfaces: Surfaces) -> dict[str, bytes]:
    """Voxels run (A-scan, row, B-scan), so that a viewer's first plane is a B-scan; surfaces take the rows' place."""
    affine = _affine(scan.geometry)
    height = scan.grey.shape[1]
    anatomy = surfaces.anatomy
    files: dict[str, bytes] = {}
    legend: dict[str, Any] = {}

    def add(name: str, values: np.ndarray, **about: Any) -> None:
        files[f"{name}.nii.gz"] = _file(values, affine, is_labels="labels" in about)
        legend[f"{name}.nii.gz"] = about

    layers = layer_mask(surfaces, height)
    add("image", scan.grey, content="8-bit greys")
    add("layers", layers.values, labels=_numbered(layers))
    add("surfaces", surfaces.rows.cpu().numpy().swapaxes(0, 1), content="0-based rows", surfaces=SURFACES)
    if anatomy.extra_names:
        slabs = slab_mask(surfaces, height)
        add("slabs", slabs.values, labels=_numbered(slabs))
    for name in anatomy.extra_names:
        rows = surfaces.extra_rows[name].cpu().numpy()[:, None]
        add(f"surface-{name}", rows, content="0-based rows", surfaces=[name], words=anatomy.surface(name).words)
    # Lesions may overlap, so each has a file.
    for name, mask in surfaces.lesions.items():
        lesion = anatomy.lesion(name)
        labels = {1: {"name": name, "words": lesion.words, "color": lesion.color}}
        add(f"lesion-{name}", mask.cpu().numpy().astype(np.uint8), labels=labels)
    if anatomy.extra_names or surfaces.lesions:
        files["legend.json"] = json.dumps({"format_version": LEGEND_VERSION, "files": legend}, indent=1).encode()
    return files


def _numbered(mask: LabelMask) -> dict[int, dict[str, str]]:
    return {number: label._asdict() for number, label in enumerate(mask.labels, 1)}


def _file(values: np.ndarray, affine: np.ndarray, *, is_labels: bool) -> bytes:
    image = nibabel.Nifti1Image(values.T, affine)
    # Some programs read the one, and some the other.
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("label" if is_labels else "none")
    return gzip.compress(image.to_bytes(), 1, mtime=0)


def _affine(geometry: Geometry) -> np.ndarray:
    """To millimetres right, anterior and superior. The fundus image's right is the patient's left."""
    first = geometry.positions_mm()[0, 0]
    along = geometry.along * geometry.lateral_um / 1000
    affine = np.diag([0, -geometry.axial_um / 1000, 0, 1])
    affine[np.ix_([0, 2], [0, 2, 3])] = -np.transpose([along, grid_step_mm(geometry), first])
    return affine
