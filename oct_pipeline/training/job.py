"""`train`: from a folder of labelled B-scans to a model that `run` can use."""

import dataclasses
import importlib.util
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.scan import SURFACES
from oct_pipeline.segmentation.model_file import MODEL_FILE, load_model, model_bytes
from oct_pipeline.segmentation.networks import NETWORKS
from oct_pipeline.tensors import DeviceName, choose_device
from oct_pipeline.training.config import TrainingConfig, load_config
from oct_pipeline.training.labels import read_labelled, split_by_patient


def train(
    config: str | Path | TrainingConfig = "deeplabv3-resnet50",
    *,
    data: str | Path,
    out: str | Path,
    device: DeviceName = "auto",
    progress: bool = False,
) -> Path:
    """Train a segmenter and return its model file, which is saved as training goes.

    `config` is a preset's name, a TOML file or a `TrainingConfig`. `data` is a folder with a `labels.csv`. Beside the
    model, `out` gets `history.csv` (the losses) and `settings.json` (the settings and the patients on each side).
    """
    if not all(importlib.util.find_spec(name) for name in ("lightning", "timm")):
        raise MissingExtraError("training", "train")
    from oct_pipeline.training.loop import Epoch, fit

    settings = config if isinstance(config, TrainingConfig) else load_config(config)
    target, path = choose_device(device), Path(out) / MODEL_FILE
    if path.exists():
        raise InputError(f"{path} exists already; train into another folder, or remove it")
    torch.manual_seed(settings.seed)
    initial = load_model(settings.initial_model) if settings.initial_model else None
    network = initial.network if initial else NETWORKS[settings.network]()
    if network.name != settings.network:
        raise InputError(f'initial_model is a {network.name} network; set network = "{network.name}"')

    scans = read_labelled(Path(data))
    training, validation = split_by_patient(scans, validation_share=settings.validation_share, seed=settings.seed)
    labelled = np.any([np.isfinite(scan.rows).any(axis=1) for scan in training], axis=0)
    taught = tuple(
        name for name, seen in zip(SURFACES, labelled, strict=True) if seen or (initial and name in initial.surfaces)
    )
    patients = {
        "training_patients": sorted({scan.patient for scan in training}),
        "validation_patients": sorted({scan.patient for scan in validation}),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("settings.json").write_text(json.dumps(settings.model_dump() | patients, indent=1), "utf-8")
    history: list[Epoch] = []

    def save(epoch: Epoch) -> None:
        history.append(epoch)
        pd.DataFrame(history).to_csv(path.with_name("history.csv"), index=False)
        if settings.keep == "last" or epoch is min(history, key=lambda past: past.validation_loss):
            # A model gets shared, so it names no folder and no patient.
            about = settings.model_dump() | {"initial_model": initial and initial.sha256} | dataclasses.asdict(epoch)
            partial = path.with_suffix(".partial")
            partial.write_bytes(model_bytes(network, surfaces=taught, training=about))
            partial.replace(path)

    fit(network, settings, training, validation, device=target, on_epoch=save, progress=progress)
    return path
