"""The folder that `train` writes: the model, its settings and history, a checkpoint, and a page to watch."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.errors import InputError
from oct_pipeline.files import replacing, write_file
from oct_pipeline.outputs import claim_output_folder
from oct_pipeline.reports.model_pages import comparisons_html, training_page
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.segmentation.model_file import MODEL_FILE, Model, model_bytes
from oct_pipeline.segmentation.network import Network
from oct_pipeline.training.labels import LabelledScan
from oct_pipeline.training.metrics import pooled, tallies
from oct_pipeline.training.overlays import overlay

SETTINGS_FILE, CHECKPOINT_FILE = "settings.json", "checkpoint.ckpt"
FORMAT_VERSION = 1
# A stopped run may go on with these changed.
_FREE_ON_RESUME = {"loader_workers", "finished"}
# After an epoch so many validation B-scans are drawn, and so many are scored.
_PICTURES, _SCORED = 4, 24
_PREVIEWS_FILE = "previews.json"


@dataclass(frozen=True)
class Epoch:
    epoch: int
    training_loss: float
    validation_loss: float
    seconds: float


@dataclass(frozen=True, eq=False)
class ModelFolder:
    path: Path
    about: Mapping[str, Any]
    """What the model file says of its training. A model gets shared, so this names no folder and no patient."""
    settings: Mapping[str, Any]
    taught: tuple[str, ...]
    starting_errors: Mapping[str, float]
    """The `validation_errors` of the initial model; empty without one."""

    @property
    def checkpoint(self) -> Path:
        return self.path / CHECKPOINT_FILE

    def check_resumable(self) -> None:
        """Refuse a folder that holds a different run's checkpoint."""
        before = read_settings(self.path)
        if self.checkpoint.exists():
            now = json.loads(json.dumps(self.settings))
            if changed := [key for key in now if key not in _FREE_ON_RESUME and before.get(key) != now[key]]:
                raise InputError(
                    f"{self.path} holds a stopped run that differs in {', '.join(changed)}; "
                    "repeat its command to resume it, or train into another folder"
                )

    def open(self) -> None:
        claim_output_folder(self.path, "train")
        self._write_settings(finished=False)

    def close(self) -> None:
        self._write_settings(finished=True)
        self.checkpoint.unlink(missing_ok=True)
        (self.path / _PREVIEWS_FILE).unlink(missing_ok=True)

    def _write_settings(self, *, finished: bool) -> None:
        content = {"format_version": FORMAT_VERSION, "finished": finished, **self.settings}
        write_file(self.path / SETTINGS_FILE, json.dumps(content, indent=1))

    def record(self, history: Sequence[Epoch], network: Network, validation: Sequence[LabelledScan]) -> None:
        """After an epoch: the history, the model if it is the one to keep, and the page."""
        best = min(history, key=lambda epoch: epoch.validation_loss)
        kept = history[-1] if self.settings["keep"] == "last" else best
        if kept is history[-1]:
            training = {**self.about, **dataclasses.asdict(kept)}
            write_file(self.path / MODEL_FILE, model_bytes(network, surfaces=self.taught, training=training))
        table = pd.DataFrame(history)
        with replacing(self.path / "history.csv") as partial:
            table.to_csv(partial, index=False)
        if kept is history[-1]:
            self._write_previews(Model(network, self.taught, self.about, ""), validation)
        previews = json.loads((self.path / _PREVIEWS_FILE).read_text("utf-8"))
        write_file(
            self.path / "report.html", training_page(table, kept.epoch, self.settings, self.starting_errors, **previews)
        )

    def _write_previews(self, model: Model, validation: Sequence[LabelledScan]) -> None:
        """The kept epoch's errors and pictures, which later pages repeat until a better epoch comes."""
        on_cuda = next(model.network.parameters()).is_cuda
        segmenter = Segmenter(model, device="cuda" if on_cuda else "cpu")
        overlays = [overlay(scan.name, scan, segmenter) for scan in _spread(validation, _PICTURES)]
        previews = {"errors": validation_errors(segmenter, validation), "pictures": comparisons_html(overlays)}
        write_file(self.path / _PREVIEWS_FILE, json.dumps(previews))


def validation_errors(segmenter: Segmenter, validation: Sequence[LabelledScan]) -> dict[str, float]:
    """Errors in microns and the lesions' Dice, as `run` would segment, keyed as `ilm error_um` or `irf dice`."""
    table = pd.DataFrame(
        tally for scan in _spread(validation, _SCORED) for tally in tallies(segmenter(scan.as_scan()), scan)
    )
    lesions = validation[0].anatomy.lesion_names
    return {
        f"{row.name} {row.measure}": row.value
        for row in pooled(table, []).itertuples()
        if row.measure == "error_um" or (row.measure == "dice" and row.name in lesions)
    }


def _spread(scans: Sequence[LabelledScan], most: int) -> list[LabelledScan]:
    return [scans[index] for index in np.unique(np.linspace(0, len(scans) - 1, most).astype(int))]


def refuse_finished(folder: Path) -> None:
    """A model that is not part of a stopped run is never overwritten."""
    if (folder / MODEL_FILE).exists() and read_settings(folder).get("finished", True):
        raise InputError(f"{folder / MODEL_FILE} exists already; train into another folder, or remove it")


def read_settings(folder: Path) -> dict[str, Any]:
    """A run's settings and patients; empty if the folder has none."""
    path = folder / SETTINGS_FILE
    try:
        return dict(json.loads(path.read_text("utf-8"))) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by `oct-pipeline train`") from error


def patients_trained_on(settings: Mapping[str, Any]) -> set[str]:
    """By a run's settings, in that run or in those that made its initial model."""
    return {*settings.get("training_patients", ()), *settings.get("initial_model_patients", ())}


def images_trained_on(settings: Mapping[str, Any]) -> set[str]:
    """The `image_id` of each B-scan that the run, or those that made its initial model, learnt from."""
    return set(settings.get("training_images", ()))
