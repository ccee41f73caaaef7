import numpy as np
import pytest
import torch

from oct_pipeline.intensity import to_grey, to_linear, with_gain


def test_the_curve_is_logarithmic():
    assert to_grey(np.array([0, 1 / 4096, 0.1, 1, 7, -1])).tolist() == [0, 21, 185, 255, 255, 0]


def test_every_grey_survives_the_round_trip():
    assert to_grey(to_linear(np.arange(256.0))).tolist() == list(range(256))


def test_doubling_the_gain_adds_21_greys_to_bright_tissue():
    assert float(with_gain(torch.tensor(200.0), 2)) == pytest.approx(200 + 30.7761 * np.log(2), abs=0.05)
