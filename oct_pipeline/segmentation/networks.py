"""The two networks, behind one interface."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.errors import MissingExtraError

NetworkName = Literal["compact", "deeplabv3-resnet50"]

# Every network sees pixels of this width; other scans are resampled to it.
LATERAL_UM = 11.5
ROW_MULTIPLE, COLUMN_MULTIPLE = 16, 32
# Surfaces are scored on square cells of this many pixels a side.
CELL_PX = 2


class Network(nn.Module, ABC):
    """Takes gain-levelled greys (image, 1, row, column) whose sides are multiples of 16 rows and 32 columns."""

    name: ClassVar[NetworkName]

    @abstractmethod
    def surface_scores(self, images: Tensor) -> Tensor:
        """Log-odds that a surface lies in a cell rather than nowhere in its column: (image, surface, row, column)."""


def _convolution(inputs: int, outputs: int, size: int = 3, stride: tuple[int, int] = (1, 1)) -> nn.Sequential:
    # A strided kernel is even, which keeps each cell centred on the pixels that it stands for.
    kernel = (size + (stride[0] == 2), size + (stride[1] == 2))
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, channels: int, dilation: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        convolution = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation, bias=False)
        self.body = nn.Sequential(convolution, nn.BatchNorm2d(channels))

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features).add_(features).relu_()


def _idle_blocks(channels: int, dilations: tuple[tuple[int, int], ...]) -> nn.Sequential:
    blocks = [_Residual(channels, dilation) for dilation in dilations]
    for block in blocks:
        nn.init.zeros_(block.body.get_parameter("1.weight"))
    return nn.Sequential(*blocks)


_DISTANCE_PRICE = 0.5
_ENCODER_DILATIONS = ((), (), ((1, 1), (1, 2)), ((1, 1), (2, 2)), ((1, 1), (2, 2)))
_DECODER_DILATIONS = ((), ((1, 2),), ((2, 2),), ((1, 1), (2, 2)))


class Compact(Network):
    """A narrow U-Net that scores each surface's row directly. Its deepest level sees about 5 mm of the B-scan."""

    name = "compact"

    def __init__(self) -> None:
        super().__init__()
        widths = (16, 24, 48, 64, 80)
        self.encoder = nn.ModuleList(
            [
                _convolution(1, widths[0], 5, (2, 2)),
                nn.Sequential(_convolution(*widths[0:2], 3, (2, 2)), _Residual(widths[1])),
                nn.Sequential(_convolution(*widths[1:3], 3, (2, 2)), _Residual(widths[2])),
                nn.Sequential(_convolution(*widths[2:4], 3, (2, 2)), _Residual(widths[3])),
                nn.Sequential(
                    _convolution(*widths[3:5], 3, (1, 2)),
                    *(_Residual(widths[4], dilation) for dilation in ((2, 1), (3, 2), (1, 3))),
                ),
            ]
        )
        self.narrow = nn.ModuleList(nn.Conv2d(widths[i + 1], widths[i], 1) for i in range(4))
        self.decoder = nn.ModuleList(_convolution(width, width) for width in widths[:4])
        self.head = nn.Conv2d(widths[0], len(SURFACES), 1)
        # These start as the identity, and the second head as "no opinion".
        self.deeper = nn.ModuleList(_idle_blocks(*level) for level in zip(widths, _ENCODER_DILATIONS, strict=True))
        self.refine = nn.ModuleList(_idle_blocks(*level) for level in zip(widths, _DECODER_DILATIONS, strict=False))
        self.sides = nn.Conv2d(widths[1], len(SURFACES), 1)
        for parameter in self.sides.parameters():
            nn.init.zeros_(parameter)

    def surface_scores(self, images: Tensor) -> Tensor:
        scores, sides = self(images)
        # Each row pays for its expected distance from the surface by the second head, which is slower to jump.
        under = (sides.float() / 2).tanh_()
        distance = under.cumsum(dim=2).sub_(under / 2)
        distance = (distance - distance.amin(dim=2, keepdim=True)).mul_(_DISTANCE_PRICE)
        return scores - functional.interpolate(distance, scale_factor=2, mode="bilinear")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Surface scores, and on cells of twice their size the log-odds of lying under each surface."""
        levels = []
        features = images
        for stage, deeper in zip(self.encoder, self.deeper, strict=True):
            features = deeper(stage(features))
            levels.append(features)
        for level in reversed(range(len(self.decoder))):
            coarse = functional.interpolate(self.narrow[level](features), levels[level].shape[2:], mode="nearest")
            levels[level] = features = self.refine[level](self.decoder[level](coarse.add_(levels[level])))
        return self.head(levels[0]), self.sides(levels[1])


class DeepLab(Network):
    """DeepLabv3-ResNet50. It classifies pixels as vitreous, one of the six layers, or sclera."""

    name = "deeplabv3-resnet50"

    def __init__(self) -> None:
        super().__init__()
        try:
            from segmentation_models_pytorch import DeepLabV3
        except ImportError as error:
            raise MissingExtraError(self.name, "train") from error
        self.net = DeepLabV3("resnet50", encoder_weights=None, in_channels=1, classes=len(SURFACES) + 1)
        # The library aligns corners, which would shift the surfaces by up to 3.5 rows towards the image's edges.
        self.net.segmentation_head[1] = nn.Upsample(scale_factor=8, mode="bilinear", align_corners=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images / 128 - 0.5)

    def surface_scores(self, images: Tensor) -> Tensor:
        return scores_from_classes(functional.avg_pool2d(self(images).float(), CELL_PX))


def scores_from_classes(logits: Tensor) -> Tensor:
    """Surface scores from class logits (image, class, row, column).

    A surface's likelihood at a row is that of every pixel above belonging to an earlier class and every pixel below
    to a later one. "Nowhere" is the likelier of a column wholly above and wholly below the surface.
    """
    earlier = logits.softmax(dim=1).cumsum(dim=1)[:, :-1].clamp(1e-4, 1 - 1e-4)
    evidence = earlier.logit()
    running = evidence.cumsum(dim=2)
    return running - evidence / 2 - running[:, :, -1:].clamp(min=0)


NETWORKS: dict[NetworkName, type[Network]] = {"compact": Compact, "deeplabv3-resnet50": DeepLab}


def fold_normalisation(network: nn.Module) -> None:
    """Merge every batch normalisation into the convolution registered just before it; for inference only."""
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in zip(children, children[1:], strict=False):  # noqa: RUF007
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
