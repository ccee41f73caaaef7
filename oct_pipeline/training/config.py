"""Training settings, read from TOML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from oct_pipeline.bundled import bundled_folder
from oct_pipeline.presets import read_settings, validated
from oct_pipeline.segmentation.network import COLUMN_MULTIPLE, ROW_MULTIPLE, NetworkName


class TrainingConfig(BaseModel):
    """The settings of `train`; docs/training.md explains each. Crop sizes are in pixels of about 3.87 by 11.5 microns.

    The defaults are the optimiser, schedule and split of the DeepLabv3-ResNet50 paper.

    >>> TrainingConfig(network="compact", initial_model="compact", epochs=5).batch_size
    8
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    network: NetworkName = "deeplabv3-resnet50"
    initial_model: str | None = None
    encoder_weights: str | None = None
    surfaces: tuple[str, ...] | None = Field(None, min_length=1)
    lesions: tuple[str, ...] | None = None
    epochs: int = Field(30, ge=1)
    crops_per_epoch: int | None = Field(None, ge=1)
    # DeepLabv3 normalises a globally pooled feature over the batch, which needs two images.
    batch_size: int = Field(8, ge=2)
    crop_rows: int = Field(320, ge=32, multiple_of=ROW_MULTIPLE)
    crop_columns: int = Field(512, ge=32, multiple_of=COLUMN_MULTIPLE)
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    schedule: Literal["step", "linear"] = "step"
    validation_share: float = Field(0.2, ge=0, lt=1)
    keep: Literal["best", "last"] = "best"
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    loader_workers: int | None = Field(None, ge=0)
    seed: int = Field(0, ge=0)

    @field_validator("surfaces", "lesions")
    @classmethod
    def _lower_case(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names and tuple(dict.fromkeys(name.strip().lower() for name in names))

    @field_validator("encoder_weights")
    @classmethod
    def _only_for_a_new_deeplab(cls, weights: str | None, info: ValidationInfo) -> str | None:
        if weights and (info.data.get("network") == "compact" or info.data.get("initial_model")):
            raise ValueError("goes only with deeplabv3-resnet50, and not with initial_model")
        return weights


def load_config(config: str | Path | Mapping[str, Any]) -> TrainingConfig:
    """Settings from a preset's name, a TOML file or a mapping."""
    if isinstance(config, Mapping):
        return validated(TrainingConfig, dict(config), source="the config")
    return validated(TrainingConfig, read_settings(config, presets=bundled_folder("configs")), source=config)
