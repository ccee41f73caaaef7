import contextlib
import dataclasses
import json

import highdicom
import nibabel
import numpy as np
import pandas as pd
import pytest
from phantoms import GREYS, RAMPS, ramp_phantom, ramp_rows, raster, star, write_vol

from oct_pipeline import LAYERS, InputError, export, read_scans, run

SCAN = ramp_phantom(raster(13, ascans=64, lateral_um=100, degrees=15), patient="007")
# Each band of the phantom has a grey of its own.
MASK = (SCAN.grey[..., None] == GREYS[1:7]) @ np.arange(1, 7)


@pytest.fixture
def results(tmp_path):
    write_vol(tmp_path / "in/a.vol", SCAN)
    return run(tmp_path / "in", out=tmp_path / "out", surfaces="device", center="scan").out


def test_nifti_holds_the_bands_in_the_patients_frame(results, tmp_path):
    image, layers, surfaces = map(nibabel.load, export(results, out=tmp_path / "nifti").files)
    np.testing.assert_array_equal(np.asarray(image.dataobj).T, SCAN.grey)
    np.testing.assert_array_equal(np.asarray(layers.dataobj).T, MASK)
    rows = surfaces.get_fdata().transpose(1, 2, 0)
    assert rows == pytest.approx(ramp_rows(SCAN.geometry), abs=1e-4)
    assert nibabel.aff2axcodes(layers.affine) == ("L", "P", "S")
    # In a right eye nasal is the patient's left, so the inner retina thickens against the first axis.
    bscans, ascans = np.indices(rows.shape[1:]).reshape(2, -1)
    right, _, superior = nibabel.affines.apply_affine(layers.affine, np.c_[ascans, 0 * ascans, bscans]).T
    thickness_um = (rows[1] - rows[0]).ravel() * 1000 * layers.header.get_zooms()[1]
    slopes = np.linalg.lstsq(np.c_[-right, superior, np.ones_like(right)], thickness_um)[0][:2]
    assert slopes == pytest.approx(RAMPS["inner_retina"][1:], abs=1e-3)


def test_the_dicom_segmentation_refers_to_an_image_that_reads_back(results, tmp_path):
    image, layers = export(results, out=tmp_path / "dicom", format="dicom").files
    (scan,) = read_scans(image.parent)
    np.testing.assert_array_equal(scan.grey, SCAN.grey)
    assert scan.geometry.positions_mm() == pytest.approx(SCAN.geometry.positions_mm(), abs=1e-4)
    assert (scan.eye, scan.patient) == ("OD", "007")
    segmentation = highdicom.seg.segread(layers)
    source = highdicom.imread(image).SOPInstanceUID
    mask = segmentation.get_pixels_by_source_frame(source, list(range(1, 14)), combine_segments=True)
    np.testing.assert_array_equal(mask, MASK)
    assert tuple(segment.SegmentLabel for segment in segmentation.SegmentSequence) == LAYERS


def test_uneven_bscans_are_not_closed_up_in_nifti(tmp_path):
    whole = raster(5)
    uneven = dataclasses.replace(whole, starts_mm=whole.starts_mm[[0, 1, 4]], ends_mm=whole.ends_mm[[0, 1, 4]])
    out = run(write_vol(tmp_path / "a.vol", ramp_phantom(uneven)), out=tmp_path / "out", surfaces="device").out
    images = [nibabel.load(path) for path in export(out, out=tmp_path / "nifti").files if "image" in path.name]
    assert np.diff([image.affine[2, 3] for image in images]) == pytest.approx([1.6, 4.8])
    assert len(export(out, out=tmp_path / "dicom", format="dicom").files) == 2


def test_a_radial_scan_goes_out_bscan_by_bscan(tmp_path):
    out = run(write_vol(tmp_path / "a.vol", ramp_phantom(star(3))), out=tmp_path / "out", surfaces="device").out
    export(out, out=tmp_path / "dicom", format="dicom")
    ends_mm = [scan.geometry.ends_mm[0] for scan in read_scans(tmp_path / "dicom")]
    assert np.array(ends_mm) == pytest.approx(star(3).ends_mm, abs=1e-4)


def test_the_index_lists_every_file_and_a_second_export_removes_what_is_stale(results, tmp_path):
    out = tmp_path / "nifti"
    write_vol(tmp_path / "in/b.vol", ramp_phantom(star(2), patient="008"))
    table = run(tmp_path / "in", out=results, surfaces="device", center="scan").features
    files = export(results, out=out).files
    index = pd.read_csv(out / "index.csv", dtype=str).fillna("")
    assert index["file"].tolist() == [path.name for path in files]
    images = index[index["content"] == "image"]
    assert images[["patient", "bscan"]].to_numpy().tolist() == [["007", ""], ["008", "1"], ["008", "2"]]
    legend = pd.read_csv(out / "legend.csv").query("content == 'layers'")
    assert dict(zip(legend["number"], legend["name"], strict=True)) == dict(enumerate(LAYERS, 1))

    (out / "notes.txt").write_text("mine")
    step = {"action": "reject", "who": "reader", "when": "2024-01-01T00:00:00Z", "why": "blurred"}
    (results / "corrections").mkdir()
    for row, left in zip(table.itertuples(), ({table["scan_id"][1]}, set()), strict=True):
        journal = {"format_version": 1, "image_id": row.image_id, "steps": [step]}
        (results / f"corrections/{row.scan_id}.json").write_text(json.dumps(journal))
        run(tmp_path / "in", out=results, surfaces="device", center="scan")
        with contextlib.nullcontext() if left else pytest.raises(InputError, match="no scan"):
            export(results, out=out)
        assert {path.name[:16] for path in out.glob("*.gz")} == set(pd.read_csv(out / "index.csv")["scan_id"]) == left
    assert (out / "notes.txt").exists()


def test_the_export_of_other_results_is_not_taken_for_stale(results, tmp_path):
    files = export(results, out=tmp_path / "nifti").files
    other = run(write_vol(tmp_path / "b.vol", ramp_phantom(raster(2))), out=tmp_path / "other", surfaces="device").out
    with pytest.raises(InputError, match="export of other results"):
        export(other, out=tmp_path / "nifti")
    assert all(path.exists() for path in files)
