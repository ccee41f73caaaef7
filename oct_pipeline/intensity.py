"""The one intensity scale: HEYEX's logarithmic grey, g = 30.7761 ln(1 + 4096 v) for linear reflectivity v."""

from typing import Any, TypeVar

import numpy as np

GREYS_PER_NEPER = 30.7761
LINEAR_RANGE = 4096

Values = TypeVar("Values", bound=Any)


def to_grey(linear: np.ndarray) -> np.ndarray:
    """Linear values from 0 to 1 as the 8-bit greys that HEYEX exports for them."""
    grey = GREYS_PER_NEPER * np.log1p(LINEAR_RANGE * np.clip(linear, 0, 1)) + 0.002
    return np.minimum(grey, 255).astype(np.uint8)


def to_linear(grey: Values) -> Values:
    """The linear value in the middle of each grey's step, for a float array or tensor."""
    return (np.e ** ((grey + 0.5) / GREYS_PER_NEPER) - 1) / LINEAR_RANGE


def with_gain(grey: Any, gain: Any) -> Any:
    """The greys, neither rounded nor clipped, that a float tensor would show at `gain` times the device's gain."""
    # In place, since a volume's pixels are many.
    linear = ((grey + 0.5) / GREYS_PER_NEPER).exp_().sub_(1)
    return (linear * gain).add_(1).log_().mul_(GREYS_PER_NEPER).sub_(0.5)
