"""Keeping surfaces in depth order, and lesions between their surfaces."""

import torch
from torch import Tensor

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy, Lesion


def in_order(rows: Tensor, anatomy: Anatomy = SEVEN_SURFACES) -> Tensor:
    """Rows (any, surface, column) with each surface held between the surer ones around it. NaN stays NaN."""
    rows = rows.clone()
    settled: list[int] = []
    for surface in anatomy.search_order:
        for other in settled:
            if anatomy.surfaces[other].depth < anatomy.surfaces[surface].depth:
                crossed = rows[:, surface] < rows[:, other]
            else:
                crossed = rows[:, surface] > rows[:, other]
            rows[:, surface] = rows[:, other].where(crossed, rows[:, surface])
        settled.append(surface)
    return rows


def compartment(lesion: Lesion, rows: Tensor, anatomy: Anatomy, *, height: int) -> Tensor:
    """True for the pixels (bscan, row, ascan) in which the lesion may lie, given rows (surface, bscan, ascan).

    An unmeasurable surface sets no limit.
    """
    depth = torch.arange(height, device=rows.device)[:, None]
    inside = torch.ones((rows.shape[1], height, rows.shape[2]), dtype=torch.bool, device=rows.device)
    if lesion.top:
        inside &= ~(depth < rows[anatomy.surface_names.index(lesion.top), :, None])
    if lesion.bottom:
        inside &= ~(depth >= rows[anatomy.surface_names.index(lesion.bottom), :, None])
    return inside
