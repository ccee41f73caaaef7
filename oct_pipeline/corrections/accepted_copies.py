"""Copies of a model's output as a reader accepted it: `corrections/*.npz`."""

import hashlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.corrections.steps import AcceptedCopy
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.results.layout import CORRECTIONS
from oct_pipeline.scan import Surfaces


def copy_path(out: Path, copy: AcceptedCopy) -> Path:
    return out / CORRECTIONS / copy.file


def write_copy(out: Path, surfaces: Surfaces, *, segmenter: str, model_sha256: str | None) -> AcceptedCopy:
    rows, confidence = surfaces.stacked()
    arrays: dict[str, Any] = {
        "surfaces": rows.numpy(),
        "confidence": confidence.numpy(),
        "anatomy": np.array(json.dumps(surfaces.anatomy.to_dict())),
        **{f"landmark_{name}": values.numpy() for name, values in surfaces.landmarks.items()},
        **{f"lesion_{name}": np.packbits(mask.numpy(), axis=2) for name, mask in surfaces.lesions.items()},
    }
    digest = hashlib.sha256(b"".join(values.tobytes() for values in arrays.values()))
    copy = AcceptedCopy(file=f"{digest.hexdigest()[:16]}.npz", segmenter=segmenter, model_sha256=model_sha256)
    np.savez_compressed(content := io.BytesIO(), **arrays)
    write_file(copy_path(out, copy), content.getvalue())
    return copy


def read_copy(out: Path, copy: AcceptedCopy) -> Surfaces:
    """A copy without an anatomy, as 0.3.0 wrote them, holds the seven surfaces."""
    try:
        with np.load(io.BytesIO(copy_path(out, copy).read_bytes())) as file:
            anatomy = Anatomy.from_dict(json.loads(str(file["anatomy"]))) if "anatomy" in file else SEVEN_SURFACES
            rows, confidence = torch.from_numpy(file["surfaces"]), torch.from_numpy(file["confidence"])
            lesions = {
                name: torch.from_numpy(np.unpackbits(bits, axis=2, count=rows.shape[2]).view(bool))
                for name, bits in _named(file, "lesion_").items()
            }
            landmarks = {name: torch.from_numpy(values) for name, values in _named(file, "landmark_").items()}
            return Surfaces.from_stacked(rows, confidence, anatomy, lesions=lesions, landmarks=landmarks)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        message = f"{CORRECTIONS}/{copy.file}, which holds accepted lines, is missing or damaged; restore it"
        raise InputError(message) from error


def same_segmentation(one: Surfaces, other: Surfaces) -> bool:
    if one is other:
        return True
    if one.anatomy.names != other.anatomy.names or one.lesions.keys() != other.lesions.keys():
        return False
    same_lesions = all(np.array_equal(mask, other.lesions[name]) for name, mask in one.lesions.items())
    return same_lesions and np.array_equal(one.stacked()[0], other.stacked()[0], equal_nan=True)


def _named(file: np.lib.npyio.NpzFile, prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
