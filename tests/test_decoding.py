import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oct_pipeline.segmentation.bruchs_membrane import fit_bowl, stiffen
from oct_pipeline.segmentation.decoding import decode
from oct_pipeline.segmentation.deeplab import scores_from_classes
from oct_pipeline.segmentation.paths import _trace


def peaked(rows, cells=100):
    """Scores that peak at pixel rows (surface, column)."""
    centres = 2 * torch.arange(cells)[:, None] + 0.5
    return (10 - (centres - torch.as_tensor(rows)[:, None]) ** 2 / (2 * 1.3**2)).clamp(min=-15)[None].float()


def sloping(slope, columns=64):
    return np.array([20.3, 41.7, 55.1, 60.9, 67.2, 77.6, 110])[:, None] + slope * np.arange(columns)


@pytest.mark.parametrize("slope", [0, 0.13, 1.2])
def test_rows_are_recovered_to_a_tenth_of_a_pixel(slope):
    rows, confidence, presence = decode(peaked(sloping(slope)))
    assert rows[0].numpy() == pytest.approx(sloping(slope), abs=0.1)
    assert min(confidence.min(), presence.min()) > 0.99


def test_a_stronger_stray_peak_does_not_tear_a_surface():
    stray = sloping(0)
    stray[5, 30:34] = 150
    scores = torch.maximum(peaked(sloping(0)), peaked(stray) + 3)
    rows, confidence, _ = decode(scores)
    assert rows[0, 5].numpy() == pytest.approx(77.6, abs=0.1)
    assert confidence[0, 5, 31] == pytest.approx(1 / (1 + np.exp(3)), abs=0.01)


def test_an_untaught_surface_does_not_confine_the_others():
    rows = sloping(0)
    rows[4] = 25
    found = decode(peaked(rows), taught=["ilm", "opl", "bm"])[0][0, :, 9]
    assert found.tolist() == pytest.approx([20.3, 41.7, np.nan, np.nan, np.nan, 77.6, np.nan], abs=0.1, nan_ok=True)


def test_the_elm_stays_with_the_ez():
    rows = sloping(0)
    rows[2, 20:50] = 30
    found = decode(peaked(rows))[0][0]
    assert (found[3] - found[2]).max() < 12


def test_a_surface_with_low_scores_is_absent():
    scores = peaked(sloping(0))
    scores[0, 6] = -12
    assert decode(scores)[2][0].amax(dim=1).tolist() == pytest.approx([1] * 6 + [0], abs=0.01)


@given(st.integers(0, 10_000))
def test_surfaces_never_cross_whatever_the_scores(seed):
    rows, confidence, _ = decode(torch.randn(2, 7, 24, 16, generator=torch.Generator().manual_seed(seed)) * 9)
    assert (rows.diff(dim=1) >= 0).all()
    assert ((confidence >= 0) & (confidence <= 1)).all()


@given(st.integers(0, 10_000))
def test_the_path_is_the_cheapest_of_all(seed):
    rng = np.random.default_rng(seed)
    cost = rng.uniform(0, 5, (4, 6)).astype(np.float32)
    first, last, bowl = rng.integers(0, 3, 4), rng.integers(3, 6, 4), rng.integers(0, 4, 4)

    def price(path):
        return cost[np.arange(4), path].sum() + 1.5 * np.abs(np.diff(path - bowl)).sum()

    path = np.zeros(4, np.int64)
    _trace(cost.copy(), first, last, bowl, np.float32(1.5), path)
    every = itertools.product(*map(range, first, last + 1))
    assert price(path) == pytest.approx(min(price(np.array(other)) for other in every), abs=1e-4)


def test_class_masks_decode_to_their_borders():
    borders = torch.tensor([10, 20, 26, 26, 33, 40, 55])
    classes = (torch.arange(64)[:, None] >= borders).sum(dim=1)
    logits = 20.0 * torch.nn.functional.one_hot(classes).T[None, :, :, None].expand(1, 8, 64, 32)
    assert decode(scores_from_classes(logits))[0][0, :, 5].tolist() == pytest.approx(2 * borders - 0.5, abs=0.01)


def test_bm_bridges_a_sag_under_a_lifted_rpe_and_follows_it_under_a_flat_one():
    x = np.arange(256)
    bowl = 150 - 0.002 * (x - 100) ** 2
    bm = bowl + 4 * np.exp(-(((x - 128) / 12) ** 2))
    lifted, flat = stiffen(np.stack([bm, bm]), np.stack([bm - 5 - 30 * (abs(x - 128) < 35), bm - 5]), np.ones((2, 256)))
    assert lifted == pytest.approx(bowl, abs=1.5)
    assert flat == pytest.approx(bm, abs=0.1)


@given(st.integers(0, 10_000))
def test_stiffening_is_the_penalised_least_squares_fit(seed):
    bm = np.random.default_rng(seed).normal(50, 2, (2, 30))
    bowl, second = fit_bowl(bm, np.ones_like(bm)), np.diff(np.eye(30), 2, axis=0)
    weight = 1.05 * (2.5**-4 + 16.0**-4)
    expected = bowl + np.linalg.solve(weight * np.eye(30) + second.T @ second, weight * (bm - bowl).T).T
    assert stiffen(bm, bm - 5, np.ones_like(bm)) == pytest.approx(expected)
