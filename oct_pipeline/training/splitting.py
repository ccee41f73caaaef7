"""Dividing labelled B-scans between training and validation, by patient."""

from collections.abc import Sequence

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.training.labels import LabelledScan


def split_by_patient(
    scans: Sequence[LabelledScan], *, validation_share: float, seed: int
) -> tuple[list[LabelledScan], list[LabelledScan]]:
    """Training and validation scans with no patient in both. Patients whose `split` is set go where it says."""

    if nameless := [scan.name for scan in scans if not scan.patient]:
        raise InputError(f"{nameless[0]} has no patient id, so it could straddle the split; supply ids with --manifest")

    def key(scan: LabelledScan) -> str:
        return scan.patient.casefold()

    training, validation, free = ({key(scan) for scan in scans if scan.split == s} for s in ("train", "validation", ""))
    if both := sorted(training & validation):
        raise InputError(f"patient {both[0]} is marked both train and validation; one patient belongs on one side")
    free -= training | validation
    wanted = max(round(validation_share * len(training | validation | free)), 1) - len(validation)
    validation |= set(np.random.default_rng(seed).permutation(sorted(free))[: max(wanted, 0)])
    held_out = [scan for scan in scans if key(scan) in validation]
    if not 0 < len(held_out) < len(scans):
        raise InputError("training needs at least two patients: one to learn from and one to validate on")
    return [scan for scan in scans if key(scan) not in validation], held_out
