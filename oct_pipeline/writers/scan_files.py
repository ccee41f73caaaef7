"""All the files that `export` writes for one scan."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

from torch import Tensor

from oct_pipeline.scan import Scan, Surfaces
from oct_pipeline.writers.voxel_grid import fits_a_grid


def scan_files(
    scan: Scan,
    surfaces: Surfaces,
    *,
    format: Literal["nifti", "dicom"],
    scan_id: str,
    segmenter: str,
    corrected: bool = False,
) -> dict[str, bytes]:
    """The content of each file by name; for each B-scan apart, if the format has no way to place them together."""
    write: Callable[[Scan, Surfaces], dict[str, bytes]]
    if format == "nifti":
        from oct_pipeline.writers.nifti import nifti_files

        write = nifti_files
        together = fits_a_grid(scan.geometry)
    else:
        from oct_pipeline.writers.dicom import dicom_files

        write = partial(dicom_files, scan_id=scan_id, segmenter=segmenter, corrected=corrected)
        together = scan.geometry.pattern != "radial"
    if together:
        return write(scan, surfaces)
    return {
        f"b{index + 1:03}-{name}": content
        for index in range(scan.geometry.bscans)
        for name, content in write(*_one_bscan(scan, surfaces, slice(index, index + 1))).items()
    }


def _one_bscan(scan: Scan, surfaces: Surfaces, one: slice) -> tuple[Scan, Surfaces]:
    def cut(arrays: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: values[one] for name, values in arrays.items()}

    whole = scan.geometry
    line = dataclasses.replace(whole, starts_mm=whole.starts_mm[one], ends_mm=whole.ends_mm[one])
    return (
        dataclasses.replace(scan, grey=scan.grey[one], valid=scan.valid[one], geometry=line, device_lines={}),
        Surfaces(
            surfaces.rows[:, one],
            surfaces.confidence[:, one],
            extra_rows=cut(surfaces.extra_rows),
            extra_confidence=cut(surfaces.extra_confidence),
            lesions=cut(surfaces.lesions),
            anatomy=surfaces.anatomy,
        ),
    )
