"""Lesions and further surfaces under review: their edits, their volumes, and what those outlast."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from phantoms import AXIAL_UM, ramp_phantom, ramp_rows, raster, write_vol
from reviewing import CYST, csv_rows, patch, reading, run_with_lesions

from oct_pipeline import read_result, run

GEOMETRY = raster(13)
ROWS = ramp_rows(GEOMETRY)
PIXEL_NL = AXIAL_UM * GEOMETRY.lateral_um * GEOMETRY.bscan_um / 1e6


@pytest.fixture
def folder(tmp_path):
    """Results with a cyst of 80 pixels on each of three B-scans, and the scan's id."""
    write_vol(tmp_path / "in/a.vol", ramp_phantom(GEOMETRY))
    return tmp_path / "out", run_with_lesions(tmp_path / "in", tmp_path / "out").features["scan_id"].item()


def pixels(out, scan_id):
    """The volumes in the table, as numbers of pixels."""
    return pytest.approx((csv_rows(out).loc[scan_id, ["irf_nl_6mm", "exudate_nl_6mm"]] / PIXEL_NL).tolist(), rel=0.02)


def run_again(out, **options):
    for made in ("scans", "progress"):
        shutil.rmtree(out / made)
    run_with_lesions(out.parent / "in", out, **options)


def test_volumes_follow_brushing_erasing_removing_and_undoing(folder):
    out, scan_id = folder
    with reading(out) as reader:
        assert pixels(*folder) == [240, 0]
        reader.change(scan_id, "brush", patches=[patch("exudate", 6, (45, 55), (60, 80))])
        assert pixels(*folder) == [200, 200]
        assert pd.read_csv(out / "endpoints.csv")["irf_nl_6mm"].item() == csv_rows(out)["irf_nl_6mm"].item()
        reader.change(scan_id, "erase", patches=[patch("", 6, (0, 240), (64, 128))])
        assert pixels(*folder) == [180, 40]
        view = reader.change(scan_id, "remove", pixel=[6, 41, 61], through_volume=True)
        assert (pixels(*folder), view["history"][-1]["bscans"]) == ([0, 40], [5, 6, 7])
        reader.change(scan_id, "undo")
        assert pixels(*folder) == [180, 40]
        for action, fields, cause in [
            ("brush", {"patches": [patch("srf", 6, (1, 2), (1, 2))]}, "no lesion class"),
            ("brush", {"patches": [patch("irf", 6, (1, 241), (1, 2))]}, "outside the scan"),
            ("erase", {"patches": [patch("", 0, (1, 2), (1, 2))]}, "no lesion there"),
            ("remove", {"pixel": [0, 0, 0]}, "no lesion at that point"),
            ("remove", {"pixel": [13, 0, 0]}, "outside the scan"),
        ]:
            assert cause in reader.attempt(scan_id, action, **fields).json()["detail"]
    assert read_result(out / f"reviewed/{scan_id}.h5").segmentation().lesions["exudate"].sum() == 40
    model, reviewed = (read_result(out / f"{name}/{scan_id}.h5").provenance for name in ("scans", "reviewed"))
    assert reviewed["settings"] == model["settings"]
    page = (out / f"pages/{scan_id}.html").read_text("utf-8")
    assert all(text in page for text in ("Hard exudate", 'stroke="#ffff00"', 'stroke="#123456"'))


def test_a_drawn_surface_pushes_further_ones_aside_and_spares_lesions_but_warns(folder):
    out, scan_id = folder
    with reading(out) as reader:
        (caution,) = reader.draw(scan_id, "ilm", 6, [44.5] * 128)["cautions"]
        assert caution.startswith("The ILM line should pass over intraretinal fluid, and on B-scan 7 it does not.")
        rnfl = reader.lines(scan_id, 6)[0, 7]
        assert (pixels(*folder), rnfl.tolist()) == ([240, 0], [44.5] * 128)
        reader.change(scan_id, "undo")
        assert reader.draw(scan_id, "hfl", 6, ROWS[1, 6] - 2)["cautions"] == []
        assert reader.lines(scan_id, 6)[0, 1] == pytest.approx(ROWS[1, 6] - 2)
        assert pixels(*folder) == [240, 0]


def test_an_ez_drawn_onto_the_rpe_is_marked_as_lost_there(folder):
    out, scan_id = folder
    with reading(out) as reader:
        marks = reader.draw(scan_id, "ez", 6, ROWS[4, 6, 40:80], start=40)["marks"]
    (runs,) = (mark["runs"] for mark in marks if mark["words"] == "Ellipsoid zone loss")
    assert (runs[6], runs[4]) == ([pytest.approx([40, 80], abs=1)], [])


def test_edits_are_kept_under_another_model_and_an_accepted_scan_keeps_its_lesions(folder):
    out, scan_id = folder
    with reading(out) as reader:
        reader.change(scan_id, "remove", pixel=[6, 41, 61])
        reader.change(scan_id, "brush", patches=[patch("exudate", 4, (45, 55), (60, 80))])
    run_again(out, cyst=np.s_[5:8, 39:51, 60:68])
    assert pixels(*folder) == [2 * 96, 200]
    with reading(out) as reader:
        reader.change(scan_id, "accept")
    run_again(out, cyst=CYST)
    assert pixels(*folder) == [2 * 96, 200]

    shutil.rmtree(out / "progress")
    run(out.parent / "in", out=out, surfaces="device", center="scan", workers=1)
    assert pixels(*folder) == [2 * 96, 200]
    with reading(out) as reader:
        assert "EXUDATE, IRF are kept but not used" in reader.change(scan_id, "refresh")["cautions"][0]
    assert csv_rows(out).loc[scan_id, ["irf_nl_6mm", "exudate_nl_6mm"]].isna().all()


def test_a_stored_journal_of_the_second_format_replays(folder):
    out, scan_id = folder
    shutil.copytree(Path(__file__).parent / "stored/corrections-v2", out / "corrections", dirs_exist_ok=True)
    run_again(out, cyst=np.s_[:0])
    row = csv_rows(out).loc[scan_id]
    assert (pixels(*folder), row["review"], row["reviewer"], row["corrected_by"]) == ([160, 200], "accepted", "B", "A")
