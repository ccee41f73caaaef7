"""NIfTI: the image, the layers, the surfaces, and any extra surfaces and lesions."""

import gzip

import nibabel
import numpy as np

from oct_pipeline.scan import Geometry, Scan, Surfaces
from oct_pipeline.writers.label_masks import layer_mask, slab_mask
from oct_pipeline.writers.voxel_grid import grid_step_mm


def nifti_files(scan: Scan, surfaces: Surfaces) -> dict[str, bytes]:
    """Voxels run (A-scan, row, B-scan), so that a viewer's first plane is a B-scan; surfaces take the rows' place."""
    affine = voxel_affine(scan.geometry)
    height = scan.grey.shape[1]
    rows = {"surfaces": surfaces.rows.swapaxes(0, 1)}
    rows |= {f"surface-{name}": values[:, None] for name, values in surfaces.extra_rows.items()}
    volumes = {"image": scan.grey, "layers": layer_mask(surfaces, height)}
    volumes |= {name: values.cpu().numpy() for name, values in rows.items()}
    if surfaces.extra_rows:
        volumes["slabs"] = slab_mask(surfaces, height)
    # Lesions may overlap, so each has a file.
    volumes |= {f"lesion-{name}": mask.cpu().numpy().astype(np.uint8) for name, mask in surfaces.lesions.items()}
    return {
        f"{name}.nii.gz": _file(values, affine, is_labels=name not in ("image", *rows))
        for name, values in volumes.items()
    }


def _file(values: np.ndarray, affine: np.ndarray, *, is_labels: bool) -> bytes:
    image = nibabel.Nifti1Image(values.T, affine)
    # Some programs read the one, and some the other.
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("label" if is_labels else "none")
    return gzip.compress(image.to_bytes(), 1, mtime=0)


def voxel_affine(geometry: Geometry) -> np.ndarray:
    """To millimetres right, anterior and superior. The fundus image's right is the patient's left."""
    first = geometry.positions_mm()[0, 0]
    along = geometry.along * geometry.lateral_um / 1000
    affine = np.diag([0, -geometry.axial_um / 1000, 0, 1])
    affine[np.ix_([0, 2], [0, 2, 3])] = -np.transpose([along, grid_step_mm(geometry), first])
    return affine
