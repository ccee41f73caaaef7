"""Dividing labelled B-scans between training and validation, by patient."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oct_pipeline.errors import InputError
from oct_pipeline.tables.ids import split_key
from oct_pipeline.training.labels import LabelledScan


def split_by_patient(
    scans: Sequence[LabelledScan], *, validation_share: float, seed: int
) -> tuple[list[LabelledScan], list[LabelledScan]]:
    """Training and validation scans with no patient in both. Patients whose `split` is set go where it says."""
    if nameless := [scan.name for scan in scans if not scan.patient]:
        raise InputError(f"{nameless[0]} has no patient id, so it could straddle the split; supply ids with --manifest")
    groups = patient_groups(scans)

    def marked(split: str) -> set[str]:
        return {group for scan, group in zip(scans, groups, strict=True) if scan.split == split}

    training, validation = marked("train"), marked("validation")
    if both := sorted(training & validation):
        raise InputError(
            f"patient {both[0]} is marked both train and validation; one patient belongs on one side, "
            "and so do ids that look alike or share an image"
        )
    free = sorted(set(groups) - training - validation)
    wanted = max(round(validation_share * len(set(groups))), 1) - len(validation)
    validation |= set(np.random.default_rng(seed).permutation(free)[: max(wanted, 0)])
    held_out = [scan for scan, group in zip(scans, groups, strict=True) if group in validation]
    if not 0 < len(held_out) < len(scans):
        raise InputError(
            "training needs at least two patients: one to learn from and one to validate on; "
            "ids that look alike, or that share an image, count as one"
        )
    return [scan for scan, group in zip(scans, groups, strict=True) if group not in validation], held_out


def patient_groups(scans: Sequence[LabelledScan]) -> list[str]:
    """For each scan, a name that is shared by ids that look alike, and by patients who have an image in common."""
    keys = [split_key(scan.patient) for scan in scans]
    groups = DisjointSet(keys)
    first_with_image: dict[str, str] = {}
    for scan, key in zip(scans, keys, strict=True):
        if np.ptp(scan.grey) > 0:
            groups.merge(first_with_image.setdefault(scan.image_id, key), key)
    return [groups[key] for key in keys]
