"""The training loop."""

import dataclasses
import logging
import time
import warnings
from collections.abc import Sequence
from typing import Any

import lightning
import loky
import numpy as np
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from torch import Tensor
from torch.utils.data import DataLoader

from oct_pipeline.errors import InputError
from oct_pipeline.segmentation.network import Network, Targets
from oct_pipeline.segmentation.preparation import channels_last, level_gain
from oct_pipeline.training.augmentation import vary_appearance
from oct_pipeline.training.config import TrainingConfig
from oct_pipeline.training.crops import Crops
from oct_pipeline.training.labels import LabelledScan
from oct_pipeline.training.model_folder import Epoch, ModelFolder
from oct_pipeline.training.muon import Muon

_MOST_LOADER_WORKERS = 12
_HARMLESS = ".*(does not have many workers|LeafSpec|persistent_workers|Grad strides do not match).*"


class _TrainingModule(lightning.LightningModule):
    def __init__(
        self,
        network: Network,
        config: TrainingConfig,
        training: Sequence[LabelledScan],
        validation: Sequence[LabelledScan],
        folder: ModelFolder,
        processes: int,
    ) -> None:
        super().__init__()
        self.network = network
        self.config = config
        self.folder = folder
        self.training_scans = training
        self.validation_scans = validation
        self.crops_per_step = config.batch_size * processes
        self.steps = -(-(config.crops_per_epoch or len(training)) // self.crops_per_step)
        self.history: list[Epoch] = []

    def setup(self, stage: str) -> None:
        warnings.filterwarnings("ignore", _HARMLESS)
        if self.trainer.is_global_zero:
            self.folder.open()

    def on_train_epoch_start(self) -> None:
        # Each epoch and process draws its own numbers, so a resumed run equals an undisturbed one.
        seeds = np.random.SeedSequence([self.config.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.started = time.monotonic()

    def train_dataloader(self) -> DataLoader[Any]:
        count = self.steps * self.crops_per_step
        return self._loader(self.training_scans, count=count, seed=(self.config.seed, self.current_epoch))

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.validation_scans)

    def _loader(self, scans: Sequence[LabelledScan], **drawing: Any) -> DataLoader[Any]:
        config = self.config
        crops = Crops(scans, size=(config.crop_rows, config.crop_columns), **drawing)
        return DataLoader(
            crops,
            config.batch_size,
            num_workers=self._loader_workers() if drawing else 0,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),
        )

    def _loader_workers(self) -> int:
        """A CPU cuts its own crops between steps; a GPU needs several processes to keep it busy."""
        if self.config.loader_workers is not None:
            return self.config.loader_workers
        if self.device.type != "cuda":
            return 0
        return min(max(loky.cpu_count() // self.trainer.num_devices - 2, 1), _MOST_LOADER_WORKERS)

    def _loss(self, name: str, images: Tensor, targets: Targets) -> Tensor:
        loss = self.network.loss(channels_last(level_gain(images)), targets)
        self.log(name, loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(images), sync_dist=True)
        return loss

    def training_step(self, batch: tuple[Tensor, Targets]) -> Tensor:
        images, targets = batch
        images, rows = vary_appearance(images, targets.rows)
        return self._loss("training_loss", images, targets._replace(rows=rows))

    def validation_step(self, batch: tuple[Tensor, Targets]) -> Tensor:
        return self._loss("validation_loss", *batch)

    def on_train_epoch_end(self) -> None:
        losses = [self.trainer.callback_metrics[name] for name in ("training_loss", "validation_loss")]
        if not torch.stack(losses).isfinite().all():
            raise InputError("training diverged; lower learning_rate")
        seconds = time.monotonic() - self.started + (self.history[-1].seconds if self.history else 0)
        self.history.append(Epoch(self.current_epoch + 1, float(losses[0]), float(losses[1]), seconds))
        if self.trainer.is_global_zero:
            self.folder.record(self.history, self.network, self.validation_scans)
        partial = self.folder.checkpoint.with_suffix(".partial")
        self.trainer.save_checkpoint(partial, weights_only=False)
        if self.trainer.is_global_zero:
            partial.replace(self.folder.checkpoint)

    def on_fit_end(self) -> None:
        if self.trainer.is_global_zero:
            self.folder.close()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = [dataclasses.astuple(epoch) for epoch in self.history]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = [Epoch(*values) for values in checkpoint["history"]]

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
    folder: ModelFolder,
    *,
    device: torch.device,
    devices: int,
    nodes: int,
    progress: bool,
) -> None:
    """Train `network` into `folder`, going on from its checkpoint if it has one."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    processes = devices * nodes
    # torchrun and Slurm start every process themselves. Otherwise Lightning spawns them, without rerunning the script.
    started = TorchElasticEnvironment.detect() or SLURMEnvironment.detect()
    automatic: Any = "32-true"
    if device.type == "cuda":
        automatic = "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    module = _TrainingModule(network.train(), config, training, validation, folder, processes)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _HARMLESS)
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=devices,
            num_nodes=nodes,
            strategy="auto" if processes == 1 else "ddp" if started else "ddp_spawn",
            sync_batchnorm=processes > 1 and device.type == "cuda",
            precision=automatic if config.precision == "auto" else config.precision,
            benchmark=device.type == "cuda",
            max_epochs=config.epochs,
            reload_dataloaders_every_n_epochs=1,
            num_sanity_val_steps=0,
            default_root_dir=folder.path,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=progress,
        )
        checkpoint = folder.checkpoint if folder.checkpoint.exists() else None
        trainer.fit(module.to(memory_format=torch.channels_last), ckpt_path=checkpoint, weights_only=True)
