"""Keeping an evaluation off the patients that a model trained on."""

from collections.abc import Sequence
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.segmentation.model_file import model_path
from oct_pipeline.tables.ids import split_key
from oct_pipeline.training.labels import LabelledScan
from oct_pipeline.training.model_folder import images_trained_on, patients_trained_on, read_settings


def unseen_scans(
    scans: Sequence[LabelledScan], models: Sequence[str | Path], *, all_patients: bool
) -> tuple[list[LabelledScan], list[str]]:
    """The scans of patients that none of the models trained on, and notes for the report.

    A patient counts as trained on if their id looks like a training patient's, or if an image of theirs was used.
    """
    notes = []
    trained: set[str] = set()
    validated: set[str] = set()
    for model in models:
        settings = read_settings(model_path(model).parent)
        if "training_patients" not in settings:
            notes.append(f"No list of training patients lies beside {Path(model).name}, so none was left out for it.")
            continue
        images = images_trained_on(settings)
        trained |= set(map(split_key, patients_trained_on(settings)))
        trained |= {_key(scan) for scan in scans if scan.image_id in images}
        if settings.get("keep") == "best":
            validated |= set(map(split_key, settings["validation_patients"]))
    present = set(map(_key, scans))
    trained &= present
    validated &= present - trained
    if trained and all_patients:
        notes.append(f"These figures include patients that the model trained on ({len(trained)}).")
    elif trained == present:
        raise InputError("the model trained on every patient here; if the ids only look alike, add --all-patients")
    elif trained:
        notes.append(f"Patients that the model trained on are left out ({len(trained)}).")
        scans = [scan for scan in scans if _key(scan) not in trained]
    if validated:
        notes.append(
            f"Validation patients are included ({len(validated)}); they chose the epoch, which flatters it a little."
        )
    return list(scans), notes


def _key(scan: LabelledScan) -> str:
    return split_key(scan.patient) or scan.volume
