"""A review from the server's side: what a change does to the table, and what it outlasts."""

import dataclasses
import datetime
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import nibabel
import numpy as np
import pandas as pd
import pytest
from containers import e2e_records, write_e2e
from phantoms import AXIAL_UM, CENTER_MM, RAMPS, anatomical_mm, banded, ramp_phantom, ramp_rows, raster, star, write_vol
from PIL import Image
from reviewing import csv_rows, reading, stretch

import oct_pipeline
from oct_pipeline import InputError, SimulatedEye, TrainingConfig, read_result
from oct_pipeline.columns import FEATURES
from oct_pipeline.files import write_csv
from oct_pipeline.results.feature_table import COLUMNS
from oct_pipeline.review import session
from oct_pipeline.segmentation.model_file import load_model, model_bytes
from oct_pipeline.training.datasets import read_dataset
from oct_pipeline.training.labels import ABSENT

STORED = Path(__file__).parent / "stored"
GEOMETRY = raster(13, ascans=64, lateral_um=104)
ROWS = ramp_rows(GEOMETRY, "OS")
CENTRAL, RETINA_UM = "retina_thickness_central_mean", sum(RAMPS[layer][0] for layer in list(RAMPS)[:5])
NASAL_UM_PER_MM = sum(RAMPS[layer][1] for layer in list(RAMPS)[:5])


def run(folder, **options):
    options = {"surfaces": "device", "center": "scan", "workers": 1} | options
    return oct_pipeline.run(folder / "in", out=folder / "out", **options)


@pytest.fixture
def study(tmp_path):
    """A left eye with closed-form answers, and a weak line scan: the results folder and their ids."""
    write_vol(tmp_path / "in/a.vol", ramp_phantom(GEOMETRY, eye="OS", patient="007", date=datetime.date(2021, 3, 4)))
    write_vol(tmp_path / "in/b.vol", ramp_phantom(raster(1), patient="=1+1", device_quality_db=5))
    return tmp_path / "out", *run(tmp_path).features["scan_id"]


def lower_bm(reader, scan_id, by=5):
    """Over the five B-scans that the central subfield and its surroundings draw on."""
    stretches = [stretch("bm", bscan, 0, rows=ROWS[5, bscan] + by) for bscan in range(4, 9)]
    return reader.change(scan_id, "draw", stretches=stretches, why="BM was on the RPE")


def test_edits_reach_both_tables_before_they_are_answered_and_leave_the_rest_alone(study, tmp_path):
    out, volume, line = study
    before, model = csv_rows(out), (out / f"scans/{volume}.h5").read_bytes()
    with reading(out) as reader:
        assert [row["scan_id"] for row in reader.get("queue")] == [line, volume]
        lower_bm(reader, volume)
        assert csv_rows(out).loc[volume, CENTRAL] == pytest.approx(RETINA_UM + 5 * AXIAL_UM, abs=0.01)
        # In a left eye, nasal is to the left.
        reader.change(volume, "center", center_mm=(CENTER_MM - (0.5, 0)).tolist())
        row = csv_rows(out).loc[volume]
        assert row[CENTRAL] == pytest.approx(RETINA_UM + 5 * AXIAL_UM + NASAL_UM_PER_MM / 2, abs=0.01)
        assert row[["center", "center_x_mm", "corrected", "reviewer"]].tolist() == ["manual", -0.5, True, "reader-1"]
        write_csv(tmp_path / "whole.csv", pd.read_parquet(out / "features.parquet"))
        assert (out / "features.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()

        reader.change(volume, "unmeasurable", stretches=[stretch("csi", bscan, 0, 64) for bscan in (5, 6, 7)])
        assert np.isnan(csv_rows(out).loc[volume, "choroid_subfoveal"])
        for _ in range(3):
            reader.change(volume, "undo")
        after = csv_rows(out)
        kept = after.columns.drop(["review_revision", "reviewer"])
        pd.testing.assert_frame_equal(after[kept], before[kept])
        history = reader.change(volume, "redo")["history"]
    assert [(step["who"], step["why"], step["undone"]) for step in history[:2]] == [
        ("reader-1", "BM was on the RPE", False),
        ("reader-1", "", True),
    ]
    assert abs(datetime.datetime.fromisoformat(history[0]["when"]).timestamp() - time.time()) < 600
    assert (out / f"scans/{volume}.h5").read_bytes() == model
    assert read_result(out / f"reviewed/{volume}.h5").surfaces[5, 6] == pytest.approx(ROWS[5, 6] + 5)
    assert f">{RETINA_UM + 5 * AXIAL_UM:.1f}<" in (out / f"pages/{volume}.html").read_text("utf-8")


def test_decisions_set_qc_and_reach_the_methods(study):
    out, volume, line = study
    assert "No review or manual correction" in (out / "report.html").read_text("utf-8")
    with reading(out) as reader:
        reader.change(line, "accept")
        reader.change(volume, "reject", why="<b>blink</b>; twice", who="=cmd()")
    rows = csv_rows(out)
    assert rows.loc[line, ["qc", "review", "corrected"]].tolist() == ["pass", "accepted", False]
    assert rows.loc[volume, ["qc", "review", "reviewer"]].tolist() == ["fail", "rejected", "'=cmd()"]
    assert rows.loc[volume, "qc_reasons"] == "rejected (<b>blink</b>, twice)"
    assert rows.loc[volume, list(FEATURES)].isna().all()
    report = (out / "report.html").read_text("utf-8")
    assert "<b>" not in report + (out / f"pages/{volume}.html").read_text("utf-8")
    for fact in (
        "They were of 2 eyes of 2 patients.",
        "1 volume of 13 B-scans 533 µm apart (A-scans 104.0 µm apart)",
        "quality control excluded 0 scans",
        "readers accepted 1 scan, rejected 1 and left 0 undecided",
        "surfaces from the software of the device",
        "centred on the centre of the scan",
    ):
        assert fact in report


def test_a_failed_scan_is_accepted_only_with_a_reason_and_a_doubtful_export_stays_flagged(tmp_path):
    rows = ramp_rows(raster(1))
    scan = banded(raster(1), rows, eye="unknown")
    scan.device_lines["BM"][:, np.r_[:50, 78:128]] = np.nan
    write_vol(tmp_path / "in/a.vol", scan)
    ((scan_id, qc),) = run(tmp_path).features[["scan_id", "qc"]].to_numpy()
    with reading(tmp_path / "out") as reader:
        assert (qc, reader.attempt(scan_id, "accept").status_code) == ("fail", 422)
        row = reader.change(scan_id, "accept", why="the centre is sound")["row"]
    assert (row["qc"], row["retina_center_point"]) == ("review", pytest.approx(RETINA_UM, abs=0.01))


def test_an_edit_is_carried_along_the_tissue_and_stops_at_a_line_drawn_by_hand(study):
    out, volume, _ = study
    with reading(out) as reader:
        reader.draw(volume, "ez", 4, ROWS[3, 4, 20:30] + 1, start=20)
        reader.draw(volume, "ez", 6, ROWS[3, 6, 10:50] + 3, start=10)
        assert reader.change(volume, "carry", reach=3)["history"][-1]["bscans"] == [5, 7, 8, 9]
        moved = reader.lines(volume, 9)[0, 3] - ROWS[3, 9]
    assert moved[10:50] == pytest.approx(3, abs=1)
    assert moved[np.r_[:10, 50:64]] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("mark", ["unmeasurable", "restore", "draw"])
def test_carrying_never_changes_what_was_done_by_hand(study, mark):
    out, volume, _ = study
    with reading(out) as reader:
        reader.draw(volume, "rpe", 7, ROWS[4, 7, 20:30] + 2, start=20, who="other")
        reader.change(volume, "unmeasurable", stretches=[stretch("rpe", 5, 30, 40)], who="other")
        reader.draw(volume, "bm", 5, ROWS[5, 5, 10:20] - 4, start=10, who="other")
        before = np.array([reader.lines(volume, bscan) for bscan in (5, 7)])
        reader.draw(volume, "rpe", 6, ROWS[4, 6] + 9)
        reader.change(volume, "carry", reach=2)
        if mark != "draw":
            reader.change(volume, mark, stretches=[stretch("rpe", 6, 0, 64)])
            reader.change(volume, "carry", reach=2)
        after = np.array([reader.lines(volume, bscan) for bscan in (5, 7)])
    by_hand = before[:, 2] == 1
    np.testing.assert_array_equal(after[:, 0][by_hand], before[:, 0][by_hand])
    expected = {"draw": 9, "restore": 0, "unmeasurable": np.nan}[mark]
    assert after[0, 0, 4, 50:] - ROWS[4, 5, 50:] == pytest.approx([expected] * 14, abs=1.5, nan_ok=True)


def test_over_real_drusen_only_the_corrected_part_of_a_line_is_carried(data, tmp_path):
    scan_id = oct_pipeline.run(data / "exports/xml/AMD_patient2", out=tmp_path, workers=1).features["scan_id"].item()
    with reading(tmp_path) as reader:
        line = reader.lines(scan_id, 24)[0, 4, 100:400].copy()
        reader.draw(scan_id, "rpe", 24, line + np.random.default_rng(0).uniform(-1, 1, 300), start=100)
        assert "nothing was carried" in reader.attempt(scan_id, "carry", reach=3).text
        line[140:160] -= 3
        reader.draw(scan_id, "rpe", 24, line, start=100)
        reader.change(scan_id, "carry", reach=3)
        rows, confidence, origin, model, _ = np.stack([reader.lines(scan_id, b)[:, 4] for b in (21, 23, 27)], axis=1)
    moved = np.nan_to_num(rows - model)
    assert not moved[:, np.r_[:225, 275 : moved.shape[1]]].any()
    assert -4.52 <= moved.min() < moved.max() <= 0.01
    assert confidence[origin == 2].max() < 0.5


def test_of_tabs_that_saw_the_same_state_only_one_can_decide(study):
    out, volume, _ = study
    with reading(out) as reader, ThreadPoolExecutor(4) as tabs:
        answers = tabs.map(lambda tab: reader.attempt(volume, "reject", why=str(tab), revision=""), range(4))
        assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]
        assert len(reader.get(f"scans/{volume}")["history"]) == 1


def test_bad_changes_are_refused_with_their_cause_and_leave_nothing(study):
    out, volume, _ = study
    with reading(out) as reader:
        for action, fields, cause in [
            ("draw", {"stretches": [stretch("bm", 13, 0, rows=[5])]}, "outside the scan"),
            ("draw", {"stretches": [stretch("bm", 0, 63, rows=[5, 5])]}, "outside the scan"),
            ("draw", {"stretches": [stretch("bm", 0, 0, rows=[240])]}, "outside the scan"),
            ("draw", {"stretches": [stretch("bm", 0, 0, 4, rows=[5])]}, "a row for each"),
            ("draw", {"stretches": [stretch("bm", 0, 0, 4)]}, "needs rows"),
            ("draw", {"stretches": [stretch("rnfl", 0, 0, rows=[5])]}, "no surface called"),
            ("restore", {"stretches": [stretch("bm", 0, 0, 4)]}, "not been edited"),
            ("center", {"center_mm": [40, 0]}, "scanned area"),
            ("carry", {}, "no edit to carry"),
            ("carry", {"reach": None}, "between 1 and 20 B-scans"),
            ("undo", {}, "nothing to undo"),
            ("reject", {"why": " "}, "say why"),
            ("note", {"why": "x" * 2001}, "2000 characters"),
            ("accept", {"who": ""}, "enter your name"),
        ]:
            answer = reader.attempt(volume, action, **fields)
            assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
        assert reader.attempt(volume, "note", why="x" * 1_000_001).status_code == 413
    assert not (out / "corrections").exists()


def test_the_server_answers_only_its_own_pages_and_serves_no_files(study):
    out, volume, _ = study
    with reading(out) as reader, httpx.Client(base_url=reader.http.base_url, trust_env=False) as stranger:
        assert reader.http.base_url.host == "127.0.0.1"
        page = stranger.get(reader.address)
        assert (page.status_code, "default-src 'self'" in page.headers["content-security-policy"]) == (200, True)
        for path in ("/", "/?token=wrong", "/?token=é", "/api/queue", f"/api/scans/{volume}", "/app/x/main.js"):
            assert stranger.get(path).status_code == 401
        assert stranger.post(f"/api/scans/{volume}/changes", json={}).status_code == 401
        for headers in ({"Host": "example.invalid"}, {"Origin": "http://example.invalid"}, {"Origin": "null"}):
            assert reader.http.get("/api/queue", headers=headers).status_code == 403
        files = f"/app/{reader.token}"
        assert stranger.get(f"{files}/main.js").headers["content-type"].startswith("text/javascript")
        for path in (
            *(f"{files}/..%2Faccess.py", f"{files}/..%5Caccess.py", "/features.csv", "/docs"),
            *("/api/scans/..%2F..%2Fin%2Fa.vol", "/api/scans/s0", f"/api/scans/{volume}/bscans/-1/image"),
        ):
            assert reader.http.get(path).status_code == 404


def test_a_folder_has_one_writer_and_must_hold_results(study, tmp_path):
    with reading(study[0]) as reader:
        with pytest.raises(InputError, match="`review` has it open"):
            run(tmp_path)
        with pytest.raises(InputError, match="is taken"):
            oct_pipeline.review(study[0], port=reader.http.base_url.port)
    with pytest.raises(InputError, match="not a results folder"):
        oct_pipeline.review(tmp_path / "in")
    assert len(list((tmp_path / "in").iterdir())) == 2


def test_a_review_outlasts_other_settings_a_new_date_and_lost_progress(study, tmp_path):
    out, volume, line = study
    with reading(out) as reader:
        lower_bm(reader, volume)
        reader.change(volume, "accept")
        reader.change(line, "reject", why="weak")
    table = (out / "features.csv").read_bytes()
    assert run(tmp_path).work == {"resumed": 2}
    assert (out / "features.csv").read_bytes() == table
    shutil.rmtree(out / "progress")
    run(tmp_path)
    assert (out / "features.csv").read_bytes() == table

    (tmp_path / "m.csv").write_text("source,date\nin/a.vol,2022-02-02")
    row = run(tmp_path, manifest=tmp_path / "m.csv", reflectivity="raw").features.iloc[0]
    assert (row["scan_id"] != volume, row["review"], row["reflectivity"]) == (True, "accepted", "raw")
    assert row[CENTRAL] == pytest.approx(RETINA_UM + 5 * AXIAL_UM, abs=0.01)
    assert "Accepted by reader-1" in (out / f"pages/{row['scan_id']}.html").read_text("utf-8")


def test_a_rejected_copy_does_not_pass_its_rejection_on(study, tmp_path):
    out, volume, _ = study
    shutil.copy(tmp_path / "in/a.vol", tmp_path / "in/copy.vol")
    run(tmp_path)
    with reading(out) as reader:
        reader.change(f"{volume}-2", "reject", why="duplicate")
    (tmp_path / "in/copy.vol").unlink()
    assert run(tmp_path).features["review"].tolist() == ["", ""]


def test_a_new_model_changes_neither_accepted_scans_nor_drawn_stretches(study, tmp_path):
    out, volume, line = study
    with reading(out) as reader:
        lower_bm(reader, volume)
        reader.change(volume, "accept")
        reader.draw(line, "ilm", 0, [11] * 10, start=60)
    accepted = csv_rows(out).loc[volume]
    (tmp_path / "new").write_bytes(model_bytes(load_model("compact").network, training={}))
    run(tmp_path, surfaces="model", model=tmp_path / "new")
    pd.testing.assert_series_equal(csv_rows(out).loc[volume], accepted)
    assert csv_rows(out).loc[line, "segmenter"].startswith("compact")
    with reading(out) as reader:
        expected = read_result(out / f"scans/{line}.h5").surfaces[0, 0]
        expected[60:70] = 11
        np.testing.assert_array_equal(reader.lines(line, 0)[0, 0], expected)
        assert reader.get(f"scans/{volume}")["newer_lines"]
        row = reader.change(volume, "refresh")["row"]
        assert (row["review"], row["segmenter"][:7]) == ("", "compact")
        assert reader.lines(volume, 6)[0, 5] == pytest.approx(ROWS[5, 6] + 5)


def test_a_crash_between_journal_and_table_is_made_good_and_nothing_uses_the_stale_row(study, tmp_path):
    out, volume, _ = study
    crashed = shutil.copytree(out, tmp_path / "crashed")
    with reading(out) as reader:
        lower_bm(reader, volume)
    shutil.copytree(out / "corrections", crashed / "corrections")
    with pytest.raises(InputError, match="has not reached the table"):
        read_dataset(crashed)
    with reading(crashed):
        pass
    assert (crashed / "features.csv").read_bytes() == (out / "features.csv").read_bytes()


def test_a_damaged_journal_costs_its_row_and_a_removed_one_gives_the_model_back(study, tmp_path):
    out, volume, line = study
    page = (out / f"pages/{volume}.html").read_bytes()
    with reading(out) as reader:
        lower_bm(reader, volume)
    journal = out / f"corrections/{volume}.json"
    for content, cause in ((journal.read_text()[:-9], "is damaged"), (json.dumps({"format_version": 3}), "newer")):
        journal.write_text(content)
        result = run(tmp_path)
        assert (result.features["scan_id"].tolist(), cause in result.failures["reason"].item()) == ([line], True)
    journal.unlink()
    assert run(tmp_path).features[CENTRAL][0] == pytest.approx(RETINA_UM, abs=0.01)
    assert (out / f"pages/{volume}.html").read_bytes() == page


def test_a_table_that_another_program_holds_is_reported_and_written_later(study, monkeypatch):
    out, volume, _ = study
    replace = Path.replace

    def as_on_windows(partial, path):
        if path.name == "features.csv":
            raise PermissionError(13, "Access is denied", str(partial), None, str(path))
        return replace(partial, path)

    with reading(out) as reader:
        with monkeypatch.context() as patched:
            patched.setattr(Path, "replace", as_on_windows)
            lower_bm(reader, volume)
            assert (
                "features.csv: Access is denied; if another program has it open" in reader.get("status")["problems"][0]
            )
        assert not csv_rows(out).loc[volume, "corrected"]
    assert csv_rows(out).loc[volume, "corrected"]


def test_the_first_release_s_results_open_whole_and_take_the_first_format_s_corrections(tmp_path):
    shutil.unpack_archive(STORED / "results-v1.zip", tmp_path)
    out, exports = tmp_path / "results", (tmp_path / "exports").rename(tmp_path / "moved")
    before = csv_rows(out)
    volume, line = before.index
    with reading(out) as reader:
        assert "--exports" in reader.http.get(f"/api/scans/{volume}").json()["detail"]
    shutil.copytree(STORED / "corrections-v1", out / "corrections")
    with reading(out, exports=exports) as reader:
        assert reader.get(f"scans/{line}")["row"]["eye"] == "OS"
    after = csv_rows(out)
    assert ["scan_id", *after.columns] == list(COLUMNS)
    pd.testing.assert_series_equal(after.loc[line, before.columns], before.loc[line])
    assert after.loc[volume, ["patient", "review", "center_x_mm"]].tolist() == ["007", "accepted", 0.5]
    assert after.loc[volume, CENTRAL] == pytest.approx(RETINA_UM + 5 * AXIAL_UM + NASAL_UM_PER_MM / 2, abs=0.05)


def test_a_pseudonymised_stack_is_found_by_its_pixels_and_keeps_its_eye_and_scale(tmp_path, monkeypatch):
    for name, geometry in (("another", raster(2)), ("wanted", GEOMETRY)):
        (tmp_path / "in" / name).mkdir(parents=True)
        for number, grey in enumerate(ramp_phantom(geometry, eye="OS").grey[:3]):
            Image.fromarray(grey).save(tmp_path / f"in/{name}/{number}.png")
    (tmp_path / "key").write_text("sixteen characters")
    options = {"eye": "OS", "spacing_um": (AXIAL_UM, 12, 100), "pseudonym_key": tmp_path / "key"}
    before = run(tmp_path, surfaces="model", **options).features.iloc[1].drop(["method", "image_id"])
    monkeypatch.setattr(session, "_SEARCH_S", -1)
    for key, answers in ((None, [503, 200]), (tmp_path / "key", [200, 200])):
        with reading(tmp_path / "out", exports=tmp_path / "in", pseudonym_key=key) as reader:
            assert [reader.http.get(f"/api/scans/{before['scan_id']}").status_code for _ in answers] == answers
            row = pd.Series(reader.get(f"scans/{before['scan_id']}")["row"])
        pd.testing.assert_series_equal(row[before.dropna().index], before.dropna(), check_names=False)


def test_a_radial_scan_among_a_container_s_series_is_found_and_corrected_but_not_carried(tmp_path):
    scans = ramp_phantom(raster(2)), ramp_phantom(star(6))
    write_e2e(tmp_path / "in/both.e2e", *(e2e_records(scan, (1, 1, series)) for series, scan in enumerate(scans, 1)))
    before = run(tmp_path).features.iloc[1]
    with reading(tmp_path / "out") as reader:
        stretches = [stretch("bm", b, 0, rows=reader.lines(before["scan_id"], b)[0, 5] + 2) for b in range(6)]
        row = reader.change(before["scan_id"], "draw", stretches=stretches)["row"]
        assert reader.attempt(before["scan_id"], "carry").status_code == 422
    assert (row["pattern"], row[CENTRAL]) == ("radial", pytest.approx(before[CENTRAL] + 2 * AXIAL_UM, abs=0.01))


def test_export_and_training_use_the_corrections(study, tmp_path):
    out, volume, _ = study
    with reading(out) as reader:
        lower_bm(reader, volume)
        reader.change(volume, "unmeasurable", stretches=[stretch("csi", 6, 0, 9)])
        reader.change(volume, "accept")
    scans, _ = read_dataset(out)
    assert scans[6].rows[5] == pytest.approx(ROWS[5, 6] + 5)
    assert (scans[6].rows[6] == ABSENT).tolist() == [True] * 9 + [False] * 55
    assert [scan.weight for scan in scans] == [1] * 4 + [8 / 5] * 5 + [1] * 4
    oct_pipeline.export(out, out=tmp_path / "masks")
    exported = nibabel.load(tmp_path / f"masks/{volume}-surfaces.nii.gz").get_fdata()
    assert exported[:, 5, 6] == pytest.approx(ROWS[5, 6] + 5)


def test_fine_tuning_on_accepted_scans_mends_the_same_fault_in_another_eye(tmp_path, segmenter):
    """The fault is one that any model has: this reader puts the OPL five rows deeper than the simulator does."""
    geometry = raster(3, ascans=128, lateral_um=11.5, height_mm=0.3, shift_mm=(1.5, 0))
    eyes = [SimulatedEye(seed=seed, fovea_mm=(4.4, 4.4)).scan(geometry, height=224) for seed in range(5)]
    for number, (scan, _) in enumerate(eyes[:4]):
        write_vol(tmp_path / f"in/{number}.vol", dataclasses.replace(scan, patient=str(number)))
    ids = run(tmp_path, surfaces="model").features["scan_id"]
    with reading(tmp_path / "out") as reader:
        for scan_id, (_, rows) in zip(ids[:3], eyes, strict=False):
            reader.change(scan_id, "draw", stretches=[stretch("opl", b, 0, rows=rows[1, b] + 5) for b in range(3)])
            reader.change(scan_id, "accept", why="corrected")
    config = TrainingConfig(
        **{"network": "compact", "initial_model": "compact", "optimizer": "muon", "schedule": "linear"},
        **{"epochs": 1, "crops_per_epoch": 120, "batch_size": 2, "crop_rows": 160, "crop_columns": 64},
        learning_rate=2e-3,
    )
    model = oct_pipeline.train(config, data=tmp_path / "out", out=tmp_path / "model", device="cpu")
    settings = json.loads((tmp_path / "model/settings.json").read_text())
    assert sorted(settings["training_patients"] + settings["validation_patients"]) == ["0", "1", "2"]
    scan, rows = eyes[4]
    before, after = (
        np.abs(one(scan).rows[1].numpy() - rows[1] - 5).mean()
        for one in (segmenter, oct_pipeline.Segmenter(model, device="cpu"))
    )
    assert after < 0.75 * before


def pitted(shift_mm, swelling_um, **details):
    """A left eye with its fovea off the scan's centre, and a swelling of `swelling_um` more a millimetre nasally."""
    geometry = raster(33, ascans=96, lateral_um=70, shift_mm=shift_mm)
    nasal, superior = anatomical_mm(geometry, "OS")
    rows = ramp_rows(geometry, "OS")
    rows[0] += 150 / AXIAL_UM * np.exp(-(nasal**2 + superior**2) / 0.3)
    rows[5] += swelling_um * (nasal + 4) / AXIAL_UM
    return banded(geometry, rows, **{"eye": "OS", "patient": "p"} | details)


def test_visits_are_of_one_eye_and_their_difference_is_aligned_on_the_fovea(tmp_path):
    days = [datetime.date(2020, month, 1) for month in (1, 6)]
    scans = [pitted((-0.3, 0.2), 6, date=days[1]), pitted((0.3, -0.2), 0, date=days[0])]
    lines = [ramp_phantom(raster(1), eye="OS", date=day) for day in days]
    for name, scan in enumerate([*scans, ramp_phantom(raster(1), patient="p", date=days[0]), *lines]):
        write_vol(tmp_path / f"in/{name}.vol", scan)
    later, earlier, other_eye, nameless, _ = run(tmp_path, center="fovea").features["scan_id"]
    with reading(tmp_path / "out") as reader:
        assert [visit["scan_id"] for visit in reader.get(f"scans/{later}/visits")["visits"]] == [earlier, later]
        assert reader.get(f"scans/{nameless}/visits")["visits"] == []
        assert reader.http.get(f"/api/scans/{later}/difference?earlier={other_eye}").status_code == 422
        view = reader.get(f"scans/{later}/difference", earlier=earlier)
        assert reader.get(f"scans/{earlier}/difference", earlier=later) == view
        # The centroid of an inner quadrant lies 0.975 mm from the centre.
        means = [view["change"]["subfields_um"][name] for name in ("central", "inner_nasal", "inner_temporal")]
        assert means == pytest.approx(6 * (4 + np.array([0, 0.975, -0.975])), abs=0.5)
        across = np.array(view["change"]["map_um"], float).reshape(256, 256)[128, 64:192]
        assert across == pytest.approx(6 * (4 - (np.arange(64, 192) - 127.5) / 128 * view["half_width_mm"]), abs=2)

        reader.change(later, "center", center_mm=(CENTER_MM - (0, 1)).tolist())
        assert reader.get(f"scans/{later}/difference", earlier=earlier)["change"]["subfields_um"]["central"] > 100
        reader.change(earlier, "reject", why="blink")
        assert "has failed" in reader.http.get(f"/api/scans/{later}/difference?earlier={earlier}").text
