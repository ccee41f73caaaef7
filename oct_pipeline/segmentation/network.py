"""What every network takes, gives and learns from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy

NetworkName = Literal["compact", "deeplabv3-resnet50"]

# Every network sees pixels of this width; other scans are resampled to it.
LATERAL_UM = 11.5
ROW_MULTIPLE, COLUMN_MULTIPLE = 16, 32
# Everything is scored on square cells of this many pixels a side.
CELL_PX = 2


class Scores(NamedTuple):
    """A network's log-odds on cells, with channels in the order of its anatomy."""

    surfaces: Tensor
    """That a surface lies in a cell rather than nowhere in its column: (image, surface, row, column)."""
    lesions: Tensor
    """That a cell belongs to a lesion: (image, lesion, row, column)."""
    landmarks: Tensor
    """That a column lies in a landmark: (image, landmark, column)."""


class Targets(NamedTuple):
    """Labels of a batch of crops, with channels in the order of the network's anatomy. NaN is unlabelled."""

    rows: Tensor
    """In pixels, (image, surface, pixel column); infinite where a surface is labelled as absent."""
    lesions: Tensor
    """The share of each cell that a lesion fills: (image, lesion, row, column)."""
    landmarks: Tensor
    """From 0 to 1: (image, landmark, column)."""


class Network(nn.Module, ABC):
    """Takes gain-levelled greys (image, 1, row, column) whose sides are multiples of 16 rows and 32 columns.

    Its heads have one channel for each row of `anatomy`.
    """

    name: ClassVar[NetworkName]

    def __init__(self, anatomy: Anatomy = SEVEN_SURFACES) -> None:
        super().__init__()
        self.anatomy = anatomy

    @abstractmethod
    def scores(self, images: Tensor) -> Scores: ...

    @abstractmethod
    def loss(self, images: Tensor, targets: Targets) -> Tensor: ...

    @abstractmethod
    def head_channels(self) -> Mapping[str, tuple[str, ...]]:
        """For each module whose size depends on the anatomy, the name of each of its output channels."""

    def scores_as_trained(self, images: Tensor, training: Mapping[str, Any]) -> Scores:
        """Scores of whole B-scans, by a network that was trained with these settings."""
        return self.scores(images)

    def load_encoder(self, weights: str) -> None:
        """Start the encoder from published weights, if this kind of network has any."""
        raise NotImplementedError(f"{self.name} has no published encoder")

    def with_anatomy(self, anatomy: Anatomy) -> Self:
        """A copy with heads for `anatomy`. Channels that this network has keep their weights; the others are new."""
        other = type(self)(anatomy)
        weights = other.state_dict()
        old_heads, new_heads = self.head_channels(), other.head_channels()
        for key, values in self.state_dict().items():
            head = key.rpartition(".")[0]
            if head in old_heads and head in new_heads:
                for channel, name in enumerate(old_heads[head]):
                    if name in new_heads[head]:
                        weights[key][new_heads[head].index(name)] = values[channel]
            elif key in weights:
                weights[key] = values
        other.load_state_dict(weights)
        return other


def fold_normalisation(network: nn.Module) -> None:
    """Merge every batch normalisation into the convolution registered just before it; for inference only."""
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in zip(children, children[1:], strict=False):  # noqa: RUF007
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
