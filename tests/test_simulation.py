import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AXIAL_UM, GREYS, banded, raster

from oct_pipeline import InputError, SimulatedEye
from oct_pipeline.simulation.lesions import LESIONS, Lesions
from oct_pipeline.simulation.painting import paint_lesions

LINE = raster(1, ascans=256, lateral_um=23)
FLAT = np.tile(np.array([139.5, 179.5, 199.5, 205.5, 213.5, 223.5, 280.5])[:, None, None], (1, 1, 256))


def paint(**fields):
    hump = np.clip(1.5 - np.abs(np.linspace(-4, 4, 256)), 0, 1)
    lesions = Lesions(**{name: fields.get(name, 0) * hump for name in Lesions.__annotations__ if name != "fibrotic"})
    grey = banded(LINE, FLAT, height=320).grey[0].astype(np.float32)
    return paint_lesions(grey, FLAT[:, 0], lesions, lateral_um=23, rng=np.random.default_rng(1))[:2]


@given(seed=st.integers(0, 10_000), lesions=st.sets(st.sampled_from(LESIONS)), myopic=st.booleans())
def test_surfaces_are_ordered_and_lesions_leave_bm_alone(seed, lesions, myopic):
    eye = {"seed": seed, "myopic": myopic, "fovea_mm": (4.4, 4.4)}
    _, diseased = SimulatedEye(lesions=tuple(lesions), **eye).scan(LINE)
    _, healthy = SimulatedEye(**eye).scan(LINE)
    assert (np.diff(diseased, axis=0) >= -1e-3).all()
    assert np.array_equal(diseased[5:], healthy[5:])


def test_no_lesion_changes_nothing():
    grey, rows = paint()
    assert rows == pytest.approx(FLAT[:, 0])
    assert grey == pytest.approx(banded(LINE, FLAT, height=320).grey[0], abs=0.01)


@pytest.mark.parametrize(("field", "layer"), [("drusen_um", 4), ("ped_um", 4), ("shrm_um", 4), ("srf_um", 3)])
def test_a_lesion_thickens_its_own_layer(field, layer):
    growth_um = np.diff(paint(**{field: 150})[1] - FLAT[:, 0], axis=0)[:, 128] * AXIAL_UM
    assert growth_um[layer] == pytest.approx(150, abs=30)
    assert np.delete(growth_um, layer).max() < 5


def test_fluid_is_dark_and_cysts_lie_above_the_elm():
    grey, rows = paint(srf_um=150)
    assert grey[int(rows[4, 128]) - 10, 128] < GREYS[2]
    grey, rows = paint(edema_um=200)
    inside = (np.arange(320)[:, None] > rows[0] + 2) & (np.arange(320)[:, None] < rows[5])
    cyst_rows, cyst_columns = np.nonzero(inside & (grey < 55))
    assert len(cyst_rows) > 100
    assert (cyst_rows < rows[2, cyst_columns]).all()


def test_atrophy_removes_the_photoreceptors_and_lights_the_choroid():
    grey, rows = paint(atrophy=1)
    assert rows[4, 128] - rows[2, 128] == pytest.approx(0, abs=0.01)
    assert grey[235, 120:136].mean() > GREYS[6] + 10


def test_a_left_eye_mirrors_a_right_one_and_a_myopic_choroid_is_thin():
    (_, right), (_, left) = (SimulatedEye(eye=eye, myopic=True, fovea_mm=(4.4, 4.4)).scan(LINE) for eye in ("OD", "OS"))
    assert left == pytest.approx(right[..., ::-1], abs=1e-3)
    assert (right[6] - right[5]).mean() * AXIAL_UM < 150


def test_an_unknown_lesion_is_refused():
    with pytest.raises(InputError, match="choose from drusen"):
        SimulatedEye(lesions=("drussen",)).scan(LINE)
