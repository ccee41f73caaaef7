"""Choosing the device that the work runs on, and moving arrays to it."""

from typing import Literal

import numpy as np
import torch

from oct_pipeline.errors import InputError

DeviceName = Literal["auto", "cpu", "cuda"]


def choose_device(name: DeviceName) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f'device is "{name}"; choose auto, cpu or cuda')
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch sees no CUDA device; install a CUDA build of torch, or use --device cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """The array as a tensor: shared on the CPU, and sent through pinned memory, without waiting, to a GPU."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
