"""A bundle goes to a colleague without the exports, and its corrections come back."""

import datetime
import shutil

import pandas as pd
import pytest
from phantoms import ramp_phantom, ramp_rows, raster, write_vol
from reviewing import csv_rows, patch, reading, run_with_lesions
from typer.testing import CliRunner

from oct_pipeline import InputError, export, merge
from oct_pipeline.cli import app

GEOMETRY = raster(13, ascans=64, lateral_um=104)
BM = ramp_rows(GEOMETRY)[5]


@pytest.fixture
def folders(tmp_path):
    """Results with one edit, their bundle, and the scan's id. The export, whose path names the patient, is gone."""
    scan = ramp_phantom(GEOMETRY, patient="007", date=datetime.date(2021, 3, 4), device_quality_db=5)
    write_vol(tmp_path / "in/Quixote_1950-01-02/a.vol", scan)
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    (manifest := tmp_path / "m.csv").write_text("source,age\nin/Quixote_1950-01-02/a.vol,71.17")
    scan_id = run_with_lesions(tmp_path / "in", ours, manifest=manifest).features["scan_id"].item()
    with reading(ours) as reader:
        reader.draw(scan_id, "bm", 5, BM[5] + 3, who="Ann")
    assert CliRunner().invoke(app, ["export", str(ours), "--out", str(theirs), "--format", "bundle"]).exit_code == 0
    return ours, theirs, scan_id


def test_a_bundle_names_nobody_needs_no_exports_and_its_review_comes_back_once(folders, tmp_path):
    ours, theirs, scan_id = folders
    with pytest.raises(InputError, match="holds a bundle"):
        export(ours, out=theirs, format="bundle")
    shutil.rmtree(tmp_path / "in")
    theirs = theirs.rename(tmp_path / "moved")
    assert not any(b"Quixote" in path.read_bytes() for path in theirs.rglob("*") if path.is_file())
    with reading(theirs) as reader:
        reader.change(scan_id, "note", why="seen", who="Ben")
        same = csv_rows(ours).columns.drop(["source", "age", "review_revision"])
        pd.testing.assert_frame_equal(csv_rows(theirs)[same], csv_rows(ours)[same])
        reader.draw(scan_id, "bm", 6, BM[6] + 9, who="Ben")
        reader.change(scan_id, "undo", who="Ben")
        reader.change(scan_id, "brush", patches=[patch("exudate", 6, (45, 55), (20, 40))], who="Ben")
        reader.change(scan_id, "accept", who="Ben")
    with reading(ours, exports=theirs) as reader:
        reader.change(scan_id, "note", why="waiting", who="Ann")
    assert merge(theirs, into=ours).steps == {scan_id: 5}
    pd.testing.assert_frame_equal(csv_rows(ours)[same], csv_rows(theirs)[same])
    row = csv_rows(ours).loc[scan_id]
    assert (row["review"], row["corrected_by"], "Quixote" in row["source"]) == ("accepted", "Ann; Ben", True)
    assert (row["age"], csv_rows(theirs)["age"].isna().all()) == (71.17, True)
    assert merge(theirs, into=ours).steps == {}


def test_what_both_sides_changed_is_left_unless_forced_and_an_unseen_edit_is_never_accepted(folders):
    ours, theirs, scan_id = folders
    with reading(theirs) as reader:
        reader.draw(scan_id, "bm", 6, BM[6, :40] + 9, who="Ben")
        reader.change(scan_id, "accept", who="Ben")
    with reading(ours) as reader:
        reader.draw(scan_id, "bm", 6, BM[6, 20:] + 2, start=20, who="Ann")
    before = (ours / f"corrections/{scan_id}.json").read_bytes()
    refused = CliRunner().invoke(app, ["merge", str(theirs), "--into", str(ours)])
    assert (refused.exit_code, "Ann has changed it here meanwhile" in refused.output) == (1, True)
    assert (ours / f"corrections/{scan_id}.json").read_bytes() == before
    assert merge(theirs, into=ours, force=True).steps == {scan_id: 2}
    with reading(ours) as reader:
        assert (reader.lines(scan_id, 6)[0, 5] - BM[6])[[10, 30, 50]] == pytest.approx([9, 9, 2], abs=1e-3)
        assert reader.get(f"scans/{scan_id}")["row"]["review"] == ""
    with pytest.raises(InputError, match="not a bundle"):
        merge(ours, into=theirs)
