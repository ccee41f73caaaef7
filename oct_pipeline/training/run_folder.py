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
from oct_pipeline.reports.model_pages import Overlay, training_page
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.segmentation.model_file import MODEL_FILE, Model, model_bytes
from oct_pipeline.segmentation.network import Network
from oct_pipeline.training.labels import LabelledScan

SETTINGS_FILE, CHECKPOINT_FILE = "settings.json", "checkpoint.ckpt"
FORMAT_VERSION = 1
# A stopped run may go on with these changed.
_FREE_ON_RESUME = {"loader_workers", "finished"}
_SAMPLES = 4


@dataclass(frozen=True)
class Epoch:
    epoch: int
    training_loss: float
    validation_loss: float
    seconds: float


@dataclass(frozen=True, eq=False)
class RunFolder:
    path: Path
    about: Mapping[str, Any]
    """What the model file says of its training. A model gets shared, so this names no folder and no patient."""
    settings: Mapping[str, Any]
    taught: tuple[str, ...]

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
        self._write_settings(finished=False)

    def close(self) -> None:
        self._write_settings(finished=True)
        self.checkpoint.unlink(missing_ok=True)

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
        on_cuda = next(network.parameters()).is_cuda
        segmenter = Segmenter(Model(network, self.taught, {}, ""), device="cuda" if on_cuda else "cpu")
        samples = [validation[index] for index in np.unique(np.linspace(0, len(validation) - 1, _SAMPLES).astype(int))]
        overlays = [
            Overlay(scan.name, scan.as_scan(), scan.rows[:7], segmenter(scan.as_scan()).rows[:, 0].cpu().numpy())
            for scan in samples
        ]
        write_file(self.path / "report.html", training_page(table, kept.epoch, self.settings, overlays))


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
