"""Model files: safetensors weights that carry their own description."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.bundled import bundled_folder
from oct_pipeline.errors import InputError
from oct_pipeline.segmentation.compact import Compact
from oct_pipeline.segmentation.deeplab import DeepLab
from oct_pipeline.segmentation.network import Network, NetworkName

NETWORKS: dict[NetworkName, type[Network]] = {"compact": Compact, "deeplabv3-resnet50": DeepLab}
FORMAT_VERSION = 3
MODEL_FILE = "model.safetensors"
_KEY = "oct_pipeline"


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network, with what its file says of it."""

    network: Network
    surfaces: tuple[str, ...]
    """The surfaces that it was taught; the others are unmeasurable."""
    training: Mapping[str, Any]
    sha256: str
    flattens: bool = True
    """Whether B-scans are flattened for it. Those of formats 1 and 2 were checked without, and keep their numbers."""


def model_bytes(network: Network, *, surfaces: tuple[str, ...] | None = None, training: Mapping[str, Any]) -> bytes:
    """The content of a model file. `surfaces` are those that the network was taught, by default all of its own."""
    about = {
        "format_version": FORMAT_VERSION,
        "network": network.name,
        "anatomy": network.anatomy.to_dict(),
        "surfaces": network.anatomy.surface_names if surfaces is None else surfaces,
        "training": training,
    }
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(weights, {_KEY: json.dumps(about)})


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in bundled_folder("models").glob("*.safetensors")}


def model_path(model: str | Path) -> Path:
    """The file of a shipped model's name, a model file, or the folder that `train` wrote."""
    shipped = shipped_models()
    path = shipped.get(model, Path(model)) if isinstance(model, str) else model
    if path.is_dir():
        path /= MODEL_FILE
    if not path.is_file():
        raise InputError(
            f"no model at {path}; name a shipped one ({', '.join(shipped)}) or the output of `oct-pipeline train`"
        )
    return path


def load_model(model: str | Path) -> Model:
    path = model_path(model)
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})[_KEY])
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer oct-pipeline; upgrade to use it")
        anatomy = Anatomy.from_dict(about["anatomy"]) if about["format_version"] >= 3 else SEVEN_SURFACES
        network = NETWORKS[about["network"]](anatomy)
        weights = safetensors.torch.load_file(path)
        if about["format_version"] == 1:
            # These parts of `compact` are not in format 1, and as they are made they change nothing.
            fresh = network.state_dict()
            weights |= {name: fresh[name] for name in fresh if name.startswith(("deeper.", "refine.", "sides."))}
        network.load_state_dict(weights)
    except (safetensors.SafetensorError, KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not a model written by `oct-pipeline train`") from error
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return Model(network.eval(), tuple(about["surfaces"]), about["training"], digest, about["format_version"] >= 3)
