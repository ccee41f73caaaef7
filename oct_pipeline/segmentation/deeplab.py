"""DeepLabv3-ResNet50, the network of the injection-forecast paper."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.errors import InputError
from oct_pipeline.segmentation.losses import landmark_loss, layer_loss, lesion_loss
from oct_pipeline.segmentation.network import CELL_PX, Network, Scores, Targets

# A network that learnt from narrower crops than this leans on their sides, so it is shown strips of that width.
_WIDE_CROP_COLUMNS = 512


class DeepLab(Network):
    """Gives each pixel a class: the vitreous, or the region under one of the surfaces.

    Lesions and landmarks have channels of their own, since they lie within those regions.
    """

    name = "deeplabv3-resnet50"

    def __init__(self, anatomy: Anatomy = SEVEN_SURFACES) -> None:
        from segmentation_models_pytorch import DeepLabV3

        super().__init__(anatomy)
        self.net = DeepLabV3("resnet50", encoder_weights=None, in_channels=1, classes=len(anatomy.names) + 1)
        # The library aligns corners, which would shift the surfaces by up to 3.5 rows towards the image's edges.
        self.net.segmentation_head[1] = nn.Upsample(scale_factor=8, mode="bilinear", align_corners=False)

    def head_channels(self) -> Mapping[str, tuple[str, ...]]:
        anatomy = self.anatomy
        regions = (f"under {anatomy.surface_names[index]}" for index in anatomy.depth_order)
        return {"net.segmentation_head.0": ("the vitreous", *regions, *anatomy.lesion_names, *anatomy.landmarks)}

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of the regions on pixels, of the lesions on cells, and of the landmarks on columns of cells."""
        logits = self.net(images / 128 - 0.5).float()
        regions = len(self.anatomy.surfaces) + 1
        lesions = len(self.anatomy.lesions)
        cells = functional.avg_pool2d(logits, CELL_PX)[:, regions:]
        return logits[:, :regions], cells[:, :lesions], cells[:, lesions:].amax(dim=2)

    def scores(self, images: Tensor) -> Scores:
        regions, lesions, landmarks = self(images)
        by_depth = scores_from_classes(functional.avg_pool2d(regions, CELL_PX))
        order = self.anatomy.depth_order
        return Scores(by_depth[:, [order.index(surface) for surface in range(len(order))]], lesions, landmarks)

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        regions, lesions, landmarks = self(images)
        return (
            layer_loss(regions, targets.rows[:, self.anatomy.depth_order])
            + lesion_loss(lesions, targets.lesions)
            + landmark_loss(landmarks, targets.landmarks, self.anatomy)
        )

    def scores_as_trained(self, images: Tensor, training: Mapping[str, Any]) -> Scores:
        width = images.shape[3]
        strip = training.get("crop_columns", width)
        if strip >= min(width, _WIDE_CROP_COLUMNS):
            return self.scores(images)
        rise = torch.arange(1, strip // CELL_PX + 1, device=images.device).float()
        tent = rise.minimum(rise.flip(0))
        totals = [tent.new_zeros(())] * len(Scores._fields)
        weights = tent.new_zeros(())
        for start in (*range(0, width - strip, strip // 2), width - strip):
            margins = (start // CELL_PX, (width - strip - start) // CELL_PX)
            scores = self.scores(images[..., start : start + strip])
            totals = [total + functional.pad(tent * part, margins) for total, part in zip(totals, scores, strict=True)]
            weights = weights + functional.pad(tent, margins)
        return Scores(*(total / weights for total in totals))

    @torch.no_grad()
    def load_encoder(self, weights: str) -> None:
        """Fill the encoder from the Hugging Face repository `weights`, or from a local folder holding a copy of one."""
        import timm

        source = f"local-dir:{weights}" if Path(weights).is_dir() else f"hf-hub:{weights}"
        try:
            resnet = timm.create_model(source, pretrained=True, in_chans=1, num_classes=0)
            self.net.encoder.load_state_dict(resnet.state_dict())
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            cause = str(error).strip().splitlines()[0]
            raise InputError(f'encoder_weights: cannot load "{weights}" as a timm ResNet-50 ({cause})') from error
        # The pyramid's outer taps lie up to 288 pixels away. Those that small crops never reach must add nothing later.
        for module in self.net.decoder.modules():
            if isinstance(module, nn.Conv2d) and module.dilation[0] > 1:
                module.weight *= functional.pad(torch.ones(1, 1), (1, 1, 1, 1))


def scores_from_classes(logits: Tensor) -> Tensor:
    """Surface scores from the logits of regions in depth order (image, region, row, column).

    A surface's likelihood at a row is that of every pixel above belonging to an earlier region and every pixel below
    to a later one. "Nowhere" is the likelier of a column wholly above and wholly below the surface.
    """
    earlier = logits.softmax(dim=1).cumsum(dim=1)[:, :-1].clamp(1e-4, 1 - 1e-4)
    evidence = earlier.logit()
    running = evidence.cumsum(dim=2)
    return running - evidence / 2 - running[:, :, -1:].clamp(min=0)
