"""`train`: from labelled B-scans to a model that `run` can use."""

import dataclasses
import hashlib
import importlib.util
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from oct_pipeline.anatomy import CSI, SURFACES
from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.segmentation.model_file import MODEL_FILE, Model, load_model, model_path
from oct_pipeline.segmentation.networks import NETWORKS, DeepLab, Network
from oct_pipeline.tensors import DeviceName, choose_device
from oct_pipeline.training.config import TrainingConfig, load_config
from oct_pipeline.training.datasets import read_dataset
from oct_pipeline.training.labels import ABSENT, LabelledScan, split_by_patient
from oct_pipeline.training.run_folder import RunFolder, patients_trained_on, read_settings, refuse_finished

_REMINDER_CONFIDENCE = 0.7


def train(
    config: str | Path | TrainingConfig = "deeplabv3-resnet50",
    *,
    data: str | Path,
    out: str | Path,
    manifest: str | Path | None = None,
    exports: str | Path | None = None,
    device: DeviceName = "auto",
    devices: int = 1,
    nodes: int = 1,
    progress: bool = False,
) -> Path:
    """Train a segmenter and return its model file. The same call resumes a run that was stopped.

    `config` is a preset's name, a TOML file or a `TrainingConfig`. `data` is a folder with a `labels.csv`, a folder of
    exports with device lines, or a results folder. `manifest` supplies patient ids for exports, and `exports` says
    where the exports of a results folder are, if they have moved. `devices` is the number of GPUs (or CPU processes)
    on each of `nodes` machines.
    """
    if not all(importlib.util.find_spec(name) for name in ("lightning", "timm")):
        raise MissingExtraError("training", "train")
    from oct_pipeline.training.loop import fit

    settings = config if isinstance(config, TrainingConfig) else load_config(config)
    target, out = choose_device(device), Path(out)
    if min(devices, nodes) < 1 or (target.type == "cuda" and devices > torch.cuda.device_count()):
        raise InputError("devices and nodes must be at least 1, and devices at most the number of GPUs")
    refuse_finished(out)
    initial = load_model(settings.initial_model) if settings.initial_model else None
    network = _starting_network(settings, initial)

    scans, failures = read_dataset(Path(data), manifest=manifest, exports=exports, surfaces=settings.surfaces)
    for failure in failures:
        logging.getLogger("oct_pipeline").warning("Left out %s: %s", failure.source, failure.reason)
    training, validation = split_by_patient(scans, validation_share=settings.validation_share, seed=settings.seed)
    labelled = np.any([np.isfinite(scan.rows).any(axis=1) for scan in training], axis=0)
    inherited = np.isin(SURFACES, initial.surfaces if initial else ()) & ~labelled
    about = settings.model_dump() | {
        "initial_model": initial and initial.sha256,
        "encoder_weights": settings.encoder_weights and Path(settings.encoder_weights).name,
        "processes": devices * nodes,
    }
    before = read_settings(model_path(settings.initial_model).parent) if settings.initial_model else {}
    particulars = {
        "processes": devices * nodes,
        "data_sha256": _fingerprint(scans),
        "training_patients": sorted({scan.patient for scan in training}),
        "initial_model_patients": sorted(patients_trained_on(before)),
        "validation_patients": sorted({scan.patient for scan in validation}),
    }
    taught = tuple(name for name, known in zip(SURFACES, labelled | inherited, strict=True) if known)
    folder = RunFolder(out, about, settings.model_dump() | particulars, taught)
    folder.check_resumable()
    if initial and inherited.any():
        segmenter = Segmenter(initial, device=device)
        training = [_with_reminders(scan, segmenter, inherited) for scan in training]
    fit(network, settings, training, validation, folder, device=target, devices=devices, nodes=nodes, progress=progress)
    return out / MODEL_FILE


def _starting_network(settings: TrainingConfig, initial: Model | None) -> Network:
    torch.manual_seed(settings.seed)
    network = initial.network if initial else NETWORKS[settings.network]()
    if network.name != settings.network:
        raise InputError(f'initial_model is a {network.name} network; set network = "{network.name}"')
    if settings.encoder_weights and isinstance(network, DeepLab):
        from oct_pipeline.training.imagenet import load_encoder

        load_encoder(network, settings.encoder_weights)
    return network


def _with_reminders(scan: LabelledScan, segmenter: Segmenter, surfaces: np.ndarray) -> LabelledScan:
    """The scan with the initial model's own lines for `surfaces`, which would otherwise drift unseen.

    A line is used where the model is sure of it and it crosses none of the user's.
    """
    found = segmenter(scan.as_scan())
    rows, confidence = found.rows[:, 0].cpu().numpy(), found.confidence[:, 0].cpu().numpy()
    given = np.where(np.isfinite(scan.rows), scan.rows, np.nan)
    crosses = (rows < np.fmax.accumulate(given)) | (rows > np.fmin.accumulate(given[::-1])[::-1])
    reminders = np.where((confidence > _REMINDER_CONFIDENCE) & ~crosses, rows, np.nan)
    reminders[CSI, confidence[CSI] < 0.1] = ABSENT
    return dataclasses.replace(scan, rows=np.where(surfaces[:, None], reminders, scan.rows))


def _fingerprint(scans: Sequence[LabelledScan]) -> str:
    digest = hashlib.sha256()
    for scan in scans:
        digest.update(scan.grey.tobytes() + scan.rows.tobytes())
        digest.update(f"{scan.axial_um} {scan.lateral_um} {scan.weight}".encode())
    return digest.hexdigest()
