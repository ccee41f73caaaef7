"""The training loop."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from oct_pipeline.errors import InputError
from oct_pipeline.segmentation.networks import Network
from oct_pipeline.segmentation.preparation import channels_last, level_gain
from oct_pipeline.training.augmentation import vary_appearance
from oct_pipeline.training.config import TrainingConfig
from oct_pipeline.training.crops import Crops
from oct_pipeline.training.labels import LabelledScan
from oct_pipeline.training.losses import network_loss
from oct_pipeline.training.muon import Muon


@dataclass(frozen=True)
class Epoch:
    epoch: int
    training_loss: float
    validation_loss: float
    seconds: float


class _Lesson(lightning.LightningModule):
    def __init__(
        self,
        network: Network,
        config: TrainingConfig,
        training: Sequence[LabelledScan],
        validation: Sequence[LabelledScan],
        on_epoch: Callable[[Epoch], None],
    ) -> None:
        super().__init__()
        self.network, self.config, self.on_epoch = network, config, on_epoch
        self.training_scans, self.validation_scans = training, validation
        self.steps = -(-(config.crops_per_epoch or len(training)) // config.batch_size)
        self.started = time.monotonic()

    def train_dataloader(self) -> DataLoader[Any]:
        count = self.steps * self.config.batch_size
        return self._loader(self.training_scans, count=count, seed=(self.config.seed, self.current_epoch))

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.validation_scans)

    def _loader(self, scans: Sequence[LabelledScan], **drawing: Any) -> DataLoader[Any]:
        config = self.config
        crops = Crops(scans, size=(config.crop_rows, config.crop_columns), **drawing)
        on_cuda = self.device.type == "cuda"
        return DataLoader(crops, config.batch_size, num_workers=config.loader_workers, pin_memory=on_cuda)

    def _loss(self, name: str, images: Tensor, rows: Tensor) -> Tensor:
        loss = network_loss(self.network, channels_last(level_gain(images)), rows)
        self.log(name, loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(images))
        return loss

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self._loss("training_loss", vary_appearance(batch[0]), batch[1])

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self._loss("validation_loss", *batch)

    def on_train_epoch_end(self) -> None:
        losses = [self.trainer.callback_metrics[name] for name in ("training_loss", "validation_loss")]
        if not torch.stack(losses).isfinite().all():
            raise InputError("training diverged; lower learning_rate")
        seconds = time.monotonic() - self.started
        self.on_epoch(Epoch(self.current_epoch + 1, float(losses[0]), float(losses[1]), seconds))

    def configure_optimizers(self) -> Any:
        config, total = self.config, self.steps * self.config.epochs

        def share_of_rate(step: int) -> float:
            if config.schedule == "step":
                return 0.1 ** (step // self.steps // 10)
            return min((step + 1) / (0.02 * total), 1, (total - step) / (0.7 * total))

        optimizer = (Muon if config.optimizer == "muon" else torch.optim.Adam)(self.parameters(), config.learning_rate)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def fit(
    network: Network,
    config: TrainingConfig,
    training: Sequence[LabelledScan],
    validation: Sequence[LabelledScan],
    *,
    device: torch.device,
    on_epoch: Callable[[Epoch], None],
    progress: bool,
) -> None:
    """Train `network` in place, calling `on_epoch` after each epoch's validation."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=1,
        precision="bf16-mixed" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "32-true",
        max_epochs=config.epochs,
        reload_dataloaders_every_n_epochs=1,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=progress,
    )
    lesson = _Lesson(network.train(), config, training, validation, on_epoch)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(does not have many workers|LeafSpec).*")
        trainer.fit(lesson.to(memory_format=torch.channels_last))
