"""The small network that ships with the package."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.segmentation.losses import landmark_loss, lesion_loss, side_loss, surface_loss
from oct_pipeline.segmentation.network import CELL_PX, Network, Scores, Targets

_WIDTHS = (16, 24, 48, 64, 80)
_ENCODER_DILATIONS = ((), (), ((1, 1), (1, 2)), ((1, 1), (2, 2)), ((1, 1), (2, 2)))
_DECODER_DILATIONS = ((), ((1, 2),), ((2, 2),), ((1, 1), (2, 2)))
# The log-odds that a row loses for each cell between it and where the `sides` head puts the surface.
_DISTANCE_PRICE = 0.5
# Lesions and landmarks are rare, so new heads start by finding none.
_RARE_LOG_ODDS = -4.0


class _Outputs(NamedTuple):
    scores: Scores
    sides: Tensor
    """On cells of twice the size, the log-odds of lying under each surface."""


class Compact(Network):
    """A narrow U-Net that scores each surface's row directly. Its deepest level sees about 5 mm of the B-scan."""

    name = "compact"

    def __init__(self, anatomy: Anatomy = SEVEN_SURFACES) -> None:
        super().__init__(anatomy)
        self.encoder = nn.ModuleList(
            [
                _convolution(1, _WIDTHS[0], 5, (2, 2)),
                nn.Sequential(_convolution(*_WIDTHS[0:2], 3, (2, 2)), _Residual(_WIDTHS[1])),
                nn.Sequential(_convolution(*_WIDTHS[1:3], 3, (2, 2)), _Residual(_WIDTHS[2])),
                nn.Sequential(_convolution(*_WIDTHS[2:4], 3, (2, 2)), _Residual(_WIDTHS[3])),
                nn.Sequential(
                    _convolution(*_WIDTHS[3:5], 3, (1, 2)),
                    *(_Residual(_WIDTHS[4], dilation) for dilation in ((2, 1), (3, 2), (1, 3))),
                ),
            ]
        )
        self.narrow = nn.ModuleList(nn.Conv2d(_WIDTHS[i + 1], _WIDTHS[i], 1) for i in range(4))
        self.decoder = nn.ModuleList(_convolution(width, width) for width in _WIDTHS[:4])
        self.head = nn.Conv2d(_WIDTHS[0], len(anatomy.surfaces), 1)
        # These start as the identity, and the `sides` head as "no opinion".
        self.deeper = nn.ModuleList(_idle_blocks(*level) for level in zip(_WIDTHS, _ENCODER_DILATIONS, strict=True))
        self.refine = nn.ModuleList(_idle_blocks(*level) for level in zip(_WIDTHS, _DECODER_DILATIONS, strict=False))
        self.sides = nn.Conv2d(_WIDTHS[1], len(anatomy.surfaces), 1)
        for parameter in self.sides.parameters():
            nn.init.zeros_(parameter)
        self.lesions = _LesionHead(len(anatomy.lesions)) if anatomy.lesions else None
        self.landmarks = _LandmarkHead(len(anatomy.landmarks)) if anatomy.landmarks else None

    def head_channels(self) -> Mapping[str, tuple[str, ...]]:
        return {
            "head": self.anatomy.surface_names,
            "sides": self.anatomy.surface_names,
            "lesions.head": self.anatomy.lesion_names,
            "landmarks.head": self.anatomy.landmarks,
        }

    def scores(self, images: Tensor) -> Scores:
        scores, sides = self(images)
        # Each row pays for its expected distance from the surface by the `sides` head, which is slower to jump.
        under = (sides.float() / 2).tanh_()
        distance = under.cumsum(dim=2).sub_(under / 2)
        distance = (distance - distance.amin(dim=2, keepdim=True)).mul_(_DISTANCE_PRICE)
        price = functional.interpolate(distance, scale_factor=2, mode="bilinear")
        return scores._replace(surfaces=scores.surfaces - price)

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        scores, sides = self(images)
        return (
            surface_loss(scores.surfaces.float(), targets.rows, self.anatomy)
            + side_loss(sides.float(), targets.rows)
            + lesion_loss(scores.lesions.float(), targets.lesions)
            + landmark_loss(scores.landmarks.float(), targets.landmarks, self.anatomy)
        )

    def forward(self, images: Tensor) -> _Outputs:
        encoded = []
        features = images
        for stage, deeper in zip(self.encoder, self.deeper, strict=True):
            features = deeper(stage(features))
            encoded.append(features)
        decoded = list(encoded)
        for level in reversed(range(len(self.decoder))):
            coarse = _enlarged(self.narrow[level](features), encoded[level])
            features = self.refine[level](self.decoder[level](coarse.add_(encoded[level])))
            decoded[level] = features
        surfaces = self.head(decoded[0])
        lesions = self.lesions(encoded, decoded) if self.lesions else surfaces[:, :0]
        landmarks = self.landmarks(decoded, images.shape[3] // CELL_PX) if self.landmarks else surfaces[:, :0, 0]
        return _Outputs(Scores(surfaces, lesions, landmarks), self.sides(decoded[1]))


class _LesionHead(nn.Module):
    """A small decoder of its own: what a region is comes from the coarse levels, and its edge from the finest."""

    def __init__(self, lesions: int, width: int = 16) -> None:
        super().__init__()
        self.from_coarse = nn.Conv2d(_WIDTHS[2], _WIDTHS[1], 1)
        self.middle = _convolution(_WIDTHS[1], width)
        self.from_fine = nn.Conv2d(_WIDTHS[0], width, 1)
        self.fine = _convolution(width, width // 2)
        self.head = _rare_head(width // 2, lesions)

    def forward(self, encoded: list[Tensor], decoded: list[Tensor]) -> Tensor:
        middle = self.middle(_enlarged(self.from_coarse(decoded[2]), decoded[1]) + decoded[1] + encoded[1])
        return self.head(self.fine(_enlarged(middle, encoded[0]) + self.from_fine(encoded[0])))


class _LandmarkHead(nn.Module):
    """Sums up each column, and then looks about 2.7 mm to either side."""

    def __init__(self, landmarks: int, width: int = 48) -> None:
        super().__init__()
        self.from_deepest = nn.Conv2d(_WIDTHS[4], _WIDTHS[2], 1)
        self.mix = _convolution(_WIDTHS[2], width, 1)
        self.along = nn.Sequential(*(_Residual(width, (1, dilation), kernel=(1, 5)) for dilation in (1, 2, 4, 8)))
        self.head = _rare_head(width, landmarks)

    def forward(self, decoded: list[Tensor], cells: int) -> Tensor:
        features = self.mix(_enlarged(self.from_deepest(decoded[4]), decoded[2]) + decoded[2])
        columns = self.head(self.along(features.amax(dim=2, keepdim=True)))
        return functional.interpolate(columns[:, :, 0], cells, mode="linear")


class _Residual(nn.Module):
    def __init__(self, channels: int, dilation: tuple[int, int] = (1, 1), kernel: tuple[int, int] = (3, 3)) -> None:
        super().__init__()
        padding = (dilation[0] * (kernel[0] // 2), dilation[1] * (kernel[1] // 2))
        convolution = nn.Conv2d(channels, channels, kernel, padding=padding, dilation=dilation, bias=False)
        self.body = nn.Sequential(convolution, nn.BatchNorm2d(channels))

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features).add_(features).relu_()


def _convolution(inputs: int, outputs: int, size: int = 3, stride: tuple[int, int] = (1, 1)) -> nn.Sequential:
    # A strided kernel is even, which keeps each cell centred on the pixels that it stands for.
    kernel = (size + (stride[0] == 2), size + (stride[1] == 2))
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _idle_blocks(channels: int, dilations: tuple[tuple[int, int], ...]) -> nn.Sequential:
    blocks = [_Residual(channels, dilation) for dilation in dilations]
    for block in blocks:
        nn.init.zeros_(block.body.get_parameter("1.weight"))
    return nn.Sequential(*blocks)


def _rare_head(inputs: int, outputs: int) -> nn.Conv2d:
    head = nn.Conv2d(inputs, outputs, 1)
    head.bias = nn.Parameter(torch.full((outputs,), _RARE_LOG_ODDS))
    return head


def _enlarged(coarse: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(coarse, like.shape[2:], mode="nearest")
