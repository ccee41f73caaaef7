"""`train`: from labelled B-scans to a model that `run` can use."""

import hashlib
import importlib.util
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.outputs import check_output_folder
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.segmentation.model_file import MODEL_FILE, NETWORKS, Model, load_model, model_path
from oct_pipeline.segmentation.network import Network
from oct_pipeline.tensors import DeviceName, choose_device
from oct_pipeline.training.config import TrainingConfig, load_config
from oct_pipeline.training.datasets import read_dataset
from oct_pipeline.training.initial_model_labels import with_initial_model_labels
from oct_pipeline.training.labels import LabelledScan, anatomy_of
from oct_pipeline.training.model_folder import (
    ModelFolder,
    images_trained_on,
    patients_trained_on,
    read_settings,
    refuse_finished,
    validation_errors,
)
from oct_pipeline.training.splitting import split_by_patient


def train(
    config: str | Path | Mapping[str, Any] | TrainingConfig = "deeplabv3-resnet50",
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

    Args:
        config: a preset's name, a TOML file, a mapping of settings or a `TrainingConfig`.
        data: a folder with a `labels.csv`, a folder of exports with device lines, or a results folder.
        out: the folder for the model, its history and its report.
        manifest: a table that supplies patient ids for exports.
        exports: where the exports of a results folder are, if they have moved.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        devices: the number of GPUs, or of CPU processes, on each machine.
        nodes: the number of machines, under torchrun or Slurm.
        progress: show a progress bar.

    >>> from oct_pipeline.training.simulated_labels import write_simulated_labels
    >>> quick = TrainingConfig(network="compact", epochs=1, batch_size=2, crop_rows=128, crop_columns=32)
    >>> train(quick, data=write_simulated_labels("labelled", patients=2), out="my-model", device="cpu").name
    'model.safetensors'
    """
    settings = config if isinstance(config, TrainingConfig) else load_config(config)
    _check_request(Path(out), device, devices, nodes)
    check_output_folder(out, "train", inputs=[data, manifest, exports, config, settings.initial_model])
    scans, failures = read_dataset(Path(data), manifest=manifest, exports=exports)
    for failure in failures:
        logging.getLogger("oct_pipeline").warning("Left out %s: %s", failure.source, failure.reason)
    return train_on(scans, settings, out=Path(out), device=device, devices=devices, nodes=nodes, progress=progress)


def train_on(
    scans: Sequence[LabelledScan],
    settings: TrainingConfig,
    *,
    out: Path,
    device: DeviceName = "auto",
    devices: int = 1,
    nodes: int = 1,
    progress: bool = False,
) -> Path:
    """`train`, for B-scans that are already in memory."""
    from oct_pipeline.training.loop import fit

    initial = load_model(settings.initial_model) if settings.initial_model else None
    known = initial.network.anatomy if initial else SEVEN_SURFACES
    offered = known.merged(anatomy_of(scans))
    wanted = _wanted_names(settings, offered)
    scans = [scan.with_anatomy(offered, keep=wanted) for scan in scans]
    scans = [scan for scan in scans if scan.labelled_names]
    if not scans:
        raise InputError("no B-scan has labels for the surfaces and lesions that the settings name")
    training, validation = split_by_patient(scans, validation_share=settings.validation_share, seed=settings.seed)
    labelled = set().union(*(scan.shown_names for scan in training))
    if without_example := set().union(*(scan.labelled_names for scan in scans)) - labelled:
        message = "Not learnt from your labels, since no training B-scan shows an example: %s"
        logging.getLogger("oct_pipeline").warning(message, ", ".join(sorted(without_example)))
    learnt_before = {*initial.surfaces, *known.lesion_names, *known.landmarks} if initial else set()
    anatomy = offered.select(labelled | learnt_before)
    training, validation = ([scan.with_anatomy(anatomy) for scan in side] for side in (training, validation))
    taught = tuple(name for name in anatomy.surface_names if name in labelled | learnt_before)
    network = _starting_network(settings, initial, anatomy)

    segmenter = Segmenter(initial, device=device) if initial else None
    folder = ModelFolder(
        out,
        about=_shareable_settings(settings, initial, processes=devices * nodes),
        settings=_all_settings(settings, training, validation, processes=devices * nodes),
        taught=taught,
        starting_errors=validation_errors(segmenter, validation) if segmenter else {},
    )
    folder.check_resumable()
    if segmenter and learnt_before - labelled:
        training = [with_initial_model_labels(scan, segmenter, learnt_before - labelled) for scan in training]
    target = choose_device(device)
    fit(network, settings, training, validation, folder, device=target, devices=devices, nodes=nodes, progress=progress)
    return out / MODEL_FILE


def _check_request(out: Path, device: DeviceName, devices: int, nodes: int) -> None:
    if not importlib.util.find_spec("lightning"):
        raise MissingExtraError("training", "train")
    on_cuda = choose_device(device).type == "cuda"
    if min(devices, nodes) < 1 or (on_cuda and devices > torch.cuda.device_count()):
        raise InputError("devices and nodes must be at least 1, and devices at most the number of GPUs")
    refuse_finished(out)


def _wanted_names(settings: TrainingConfig, offered: Anatomy) -> set[str]:
    """The labels to learn from: all that there are, unless the settings narrow them."""
    wanted = set(offered.landmarks)
    for key, names in (("surfaces", offered.surface_names), ("lesions", offered.lesion_names)):
        chosen = names if getattr(settings, key) is None else getattr(settings, key)
        if unknown := [name for name in chosen if name not in names]:
            raise InputError(f'{key}: nothing is labelled "{unknown[0]}"; choose from {", ".join(names) or "none"}')
        wanted.update(chosen)
    return wanted


def _starting_network(settings: TrainingConfig, initial: Model | None, anatomy: Anatomy) -> Network:
    torch.manual_seed(settings.seed)
    network = initial.network.with_anatomy(anatomy) if initial else NETWORKS[settings.network](anatomy)
    if network.name != settings.network:
        raise InputError(f'initial_model is a {network.name} network; set network = "{network.name}"')
    if settings.encoder_weights:
        network.load_encoder(settings.encoder_weights)
    return network


def _shareable_settings(settings: TrainingConfig, initial: Model | None, *, processes: int) -> dict[str, Any]:
    """The settings without any path."""
    return settings.model_dump() | {
        "initial_model": initial.sha256 if initial else None,
        "encoder_weights": Path(settings.encoder_weights).name if settings.encoder_weights else None,
        "processes": processes,
    }


def _all_settings(
    settings: TrainingConfig, training: Sequence[LabelledScan], validation: Sequence[LabelledScan], *, processes: int
) -> dict[str, Any]:
    before = read_settings(model_path(settings.initial_model).parent) if settings.initial_model else {}
    return settings.model_dump() | {
        "processes": processes,
        "data_sha256": _fingerprint([*training, *validation]),
        "training_patients": sorted({scan.patient for scan in training}),
        "initial_model_patients": sorted(patients_trained_on(before)),
        "validation_patients": sorted({scan.patient for scan in validation}),
        "training_images": sorted({scan.image_id for scan in training} | images_trained_on(before)),
    }


def _fingerprint(scans: Sequence[LabelledScan]) -> str:
    digest = hashlib.sha256()
    for scan in scans:
        for values in (scan.grey, scan.rows, *scan.lesions.values(), *scan.landmarks.values()):
            digest.update(values.tobytes())
        digest.update(f"{scan.axial_um} {scan.lateral_um} {scan.weight}".encode())
    return digest.hexdigest()
