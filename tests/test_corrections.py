"""The journal's rules, and carrying an edit, without a server."""

import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from phantoms import banded, ramp_rows, raster, star

from oct_pipeline import SURFACES
from oct_pipeline.corrections.apply import place_of
from oct_pipeline.corrections.journal import Journal
from oct_pipeline.corrections.line_edits import edit_lines
from oct_pipeline.corrections.steps import Patch, Step, Stretch
from oct_pipeline.review.track_line import track_line

FLAT = np.broadcast_to(np.arange(10, 80, 10, dtype=np.float32)[:, None, None], (7, 2, 12))


def step(action, surface=None, start=0, stop=12, row=None):
    rows = () if row is None else (row,) * (stop - start)
    stretches = [Stretch(surface=surface, bscan=0, start=start, stop=stop, rows=rows)] if surface else []
    return Step(action=action, who="a", when=datetime.datetime.now(datetime.UTC), stretches=stretches)


edits = st.builds(
    lambda action, surface, start, length, row: step(
        action, surface, start, start + length, row if action == "draw" else None
    ),
    st.sampled_from(["draw", "draw", "unmeasurable", "restore"]),
    st.sampled_from(SURFACES),
    st.integers(0, 5),
    st.integers(1, 7),
    st.integers(0, 90),
)


@given(st.lists(edits, min_size=1, max_size=12))
def test_surfaces_never_cross_and_the_last_edit_holds_as_made(steps):
    rows = edit_lines(FLAT, steps).rows
    assert not (rows < np.fmax.accumulate(rows)).any()
    np.testing.assert_array_equal(rows[:, 1], FLAT[:, 1])
    if steps[-1].action != "restore":
        (last,) = steps[-1].stretches
        np.testing.assert_array_equal(rows[SURFACES.index(last.surface), 0, last.columns], last.rows or np.nan)


@given(st.lists(edits, max_size=8))
def test_restoring_or_undoing_everything_gives_the_model_back(steps):
    rows, edited, _ = edit_lines(FLAT, [*steps, *(step("restore", name) for name in SURFACES)])
    assert np.array_equal(rows, FLAT)
    assert not edited.any()
    undone = [*steps, *[step("undo")] * len(steps)]
    assert Journal(steps=undone).in_force() == []
    assert Journal(steps=[*undone, *[step("redo")] * len(steps)]).in_force() == steps


def test_a_line_pushes_its_neighbours_aside_only_while_it_is_there():
    raised = step("draw", "bm", 2, 5, 35)
    assert edit_lines(FLAT, [raised])[0][:, 0, 3].tolist() == [10, 20, 30, 35, 35, 35, 70]
    assert edit_lines(FLAT, [raised, step("draw", "bm", 0, 4, 62)])[0][:, 0, 3].tolist() == [
        10,
        20,
        30,
        40,
        50,
        62,
        70,
    ]


@pytest.mark.parametrize(
    ("actions", "decision"),
    [
        ("accept note", "accepted"),
        ("accept center", ""),
        ("accept center undo", "accepted"),
        ("accept undo note redo", "accepted"),
        ("accept undo center redo", ""),
        ("reject center", "rejected"),
        ("reject reopen", ""),
        ("accept refresh", ""),
    ],
)
def test_a_change_withdraws_an_acceptance_but_not_a_rejection(actions, decision):
    assert Journal(steps=[step(action) for action in actions.split()]).decision == decision


def test_an_acceptance_falls_when_another_reader_undoes_a_line_that_it_covered():
    drawn, undone = step("draw", "bm", row=62), step("undo").model_copy(update={"target": 0})
    accepted = step("accept").model_copy(update={"who": "b"})
    assert Journal(steps=[drawn, accepted, undone]).decision == ""
    assert Journal(steps=[drawn, accepted, undone, step("redo")]).decision == "accepted"
    assert Journal(steps=[drawn, undone, accepted, step("redo")]).decision == ""


def test_in_the_first_format_undo_takes_anyone_s_step_and_a_carried_line_is_sure():
    carried = step("draw", "bm", row=62).model_copy(update={"carried": True})
    steps = [carried, step("draw", "ilm", row=5), step("undo").model_copy(update={"who": "b"})]
    assert Journal(steps=steps).in_force() == [carried]
    assert (edit_lines(FLAT, [carried]).confidence[5, 0] == 1).all()


@given(arrays(bool, (6, 5)).filter(np.any))
def test_a_patch_holds_exactly_its_pixels(mask):
    assert np.array_equal(Patch.from_mask(mask, lesion="irf", bscan=0).mask(mask.shape), mask)


@pytest.mark.parametrize(
    "patterns",
    [
        (raster(5), raster(5, lateral_um=30, height_mm=2, degrees=90, backwards=True, shift_mm=(1, 2))),
        (star(6), star(6, lateral_um=40)),
        (raster(1), raster(1, lateral_um=20, degrees=90)),
    ],
)
def test_a_placed_fovea_is_the_same_ascan_under_any_scale_or_direction(patterns):
    one, other = (place_of(geometry.positions_mm()[geometry.bscans // 2, 40], geometry) for geometry in patterns)
    assert one == pytest.approx(other, abs=1e-5)


@pytest.mark.parametrize("surface", [0, 4, 5])
def test_a_carried_line_follows_a_growing_detachment_in_a_moving_eye_and_bm_stays_under_it(surface):
    geometry = raster(3, ascans=128, lateral_um=11.5, height_mm=0.24)
    rows = ramp_rows(geometry) + np.array([20, 40, 10])[:, None]
    rows[:5] -= np.array([10, 14, 18])[:, None] * np.exp(-(((np.arange(128) - 64) / 22) ** 2))
    scan = banded(geometry, rows)
    scan.grey[:] = np.random.default_rng(0).normal(scan.grey, 12).clip(0, 255)
    model = np.where(abs(np.arange(128) - 64) < 40, np.nan, rows)
    stretch = Stretch(surface=SURFACES[surface], bscan=0, start=25, stop=104, rows=rows[surface, 0, 25:104].tolist())
    assert np.array(list(track_line(stretch, scan, model, [1, 2]))) == pytest.approx(rows[surface, 1:, 25:104], abs=1.5)
