"""A stored result holds all that a segmenter gives, under its own names."""

import dataclasses
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from phantoms import ramp_phantom, ramp_rows, raster, write_vol

from oct_pipeline import Segmenter, Surfaces, measure, read_result, run
from oct_pipeline.anatomy import KNOWN_ANATOMY, SEVEN_SURFACES
from oct_pipeline.results.scan_file import result_bytes
from oct_pipeline.scan import Localizer

STORED = Path(__file__).parent / "stored"
ANATOMY = (
    KNOWN_ANATOMY.select(["rnfl", "irf", "fovea"])
    .with_surface("henle", under="opl")
    .with_lesion("exudate", words="Hard exudate")
)


def segmentation(scan, anatomy=ANATOMY):
    """The phantom's seven surfaces, each other surface 3 rows under the ILM, and a box of each lesion."""
    rows = torch.from_numpy(ramp_rows(scan.geometry)).float()
    rows = torch.cat([rows, (rows[:1] + 3).expand(len(anatomy.extra_names), -1, -1)])
    box = torch.zeros(scan.grey.shape, dtype=torch.bool)
    box[1::2, 60:70, 4:12] = True
    lesions = dict.fromkeys(anatomy.lesion_names, box)
    landmarks = {name: torch.full(rows.shape[1:], 0.25) for name in anatomy.landmarks}
    return Surfaces.from_stacked(rows, torch.full_like(rows, 0.9), anatomy, lesions=lesions, landmarks=landmarks)


def assert_same(found, expected):
    assert found.anatomy == expected.anatomy
    torch.testing.assert_close(found.stacked(), expected.stacked(), rtol=0, atol=0)
    torch.testing.assert_close((found.lesions, found.landmarks), (expected.lesions, expected.landmarks))


def test_a_run_stores_everything_by_name_and_reuses_it(tmp_path, monkeypatch):
    scan = ramp_phantom(raster(3, ascans=16, height_mm=0.8))
    path = write_vol(tmp_path / "a.vol", scan)
    monkeypatch.setattr(Segmenter, "__call__", lambda self, scan: segmentation(scan))
    run(path, out=tmp_path / "out")
    monkeypatch.delattr(Segmenter, "__call__")
    again = run(path, out=tmp_path / "out", center="scan")
    assert again.work == {"measured": 1}
    stored = tmp_path / f"out/scans/{again.features['scan_id'][0]}.h5"
    assert_same(read_result(stored).segmentation(), segmentation(scan))
    with h5py.File(stored) as file:
        mask = file["lesions/exudate"]
        assert (mask.dtype, mask.shape, mask.compression, mask[()].sum()) == (np.uint8, scan.grey.shape, "gzip", 80)
        assert file["extra_surfaces/henle"].shape == (3, 16)
    columns = pd.read_csv(tmp_path / "out/columns.csv", index_col="column")
    assert list(columns.index) == list(again.features.columns)
    assert columns.loc["rpedc_thickness_central_mean", "label"] == "RPE-drusen complex: thickness, central"


def test_both_formats_open_whole():
    old = read_result(STORED / "result-v1.h5")
    assert (old.anatomy, old.lesions, old.localizer) == (SEVEN_SURFACES, {}, None)
    np.testing.assert_array_equal(old.segmentation().rows, old.surfaces)
    new = read_result(STORED / "result-v2.h5")
    assert new.anatomy.names[7:] == ("rnfl", "henle", "irf", "exudate", "fovea")
    assert new.extra_surfaces["henle"] == pytest.approx(new.surfaces[0] + 3)
    assert new.lesions["exudate"].sum(axis=(1, 2)).tolist() == [0, 80, 0]
    assert (new.localizer.pixel_mm, new.landmarks["fovea"].mean()) == ((0.5, 0.25), 0.25)


@pytest.mark.parametrize(("source", "kept"), [("in/a.vol", True), ("f0123456789abcdef", False)])
def test_a_localizer_is_stored_unless_the_source_is_a_pseudonym(tmp_path, source, kept):
    localizer = Localizer(np.eye(8, dtype=np.uint8), (0.5, 0.25))
    scan = dataclasses.replace(ramp_phantom(raster(3, ascans=16, height_mm=0.8)), localizer=localizer)
    surfaces = segmentation(scan)
    (tmp_path / "a.h5").write_bytes(result_bytes(scan, surfaces, measure(scan, surfaces), {"source": source}))
    assert (read_result(tmp_path / "a.h5").localizer is not None) == kept
