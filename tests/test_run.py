import dataclasses
import datetime
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from phantoms import RAMPS, ramp_phantom, raster, with_lines, write_vol, write_xml
from PIL import Image
from typer.testing import CliRunner

from oct_pipeline import MAPS, OCT270, InputError, read_result, run
from oct_pipeline.cli import app
from oct_pipeline.columns import FEATURES

SMALL = ramp_phantom(raster(19), patient="007", date=datetime.date(2021, 3, 4))


def command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.mark.parametrize("surfaces", ["model", "device"])
def test_one_eye_as_vol_and_as_xml_gives_the_same_features(tmp_path, healthy, surfaces):
    scan = with_lines(*healthy)
    write_vol(tmp_path / "in/a.vol", scan)
    write_xml(tmp_path / "in/b", scan, "tif")
    table = run(tmp_path / "in", out=tmp_path / "out", surfaces=surfaces).features
    from_vol, from_xml = table[list(FEATURES)].to_numpy()
    assert table[[name for name in OCT270 if "choroid" not in name]].notna().all(axis=None)
    # XML rounds its coordinates to a micron.
    np.testing.assert_allclose(from_xml, from_vol, rtol=0.002, atol=0.02)


def test_every_output_is_written_and_agrees(tmp_path):
    write_vol(tmp_path / "in/deep/a.VOL", SMALL)
    out = tmp_path / "out"
    done = command("run", tmp_path / "in", "--out", out, "--surfaces", "device", "--center", "scan")
    assert done.exit_code == 0
    text, exact = pd.read_csv(out / "features.csv", dtype={"patient": str}), pd.read_parquet(out / "features.parquet")
    assert list(text.columns[:277]) == ["scan_id", "source", "patient", "eye", "date", "qc", "qc_reasons", *OCT270]
    assert text.iloc[0, 1:6].tolist() == ["in/deep/a.VOL", "007", "OD", "2021-03-04", "pass"]
    np.testing.assert_allclose(text[list(FEATURES)], exact[list(FEATURES)], rtol=1e-6)
    assert exact.attrs["format_version"] == 1
    columns = pd.read_csv(out / "columns.csv", index_col="column")
    assert list(columns.index) == list(text.columns) == list(exact.columns)
    assert columns.loc["rpedc_thickness_central_sd", "unit"] == "um"
    assert (out / "failures.csv").read_text().split() == ["source,reason"]

    scan_id = exact["scan_id"][0]
    with h5py.File(out / f"scans/{scan_id}.h5") as file:
        assert (file["surfaces"].dtype, file["surfaces"].shape) == (np.float32, (7, 19, 128))
        assert np.array_equal(file["surfaces"][0], SMALL.device_lines["ILM"])
        assert set(file["maps"]) == set(MAPS)
    assert read_result(out / f"scans/{scan_id}.h5").provenance["settings"]["reflectivity"] == "normalised"
    assert f'href="pages/{scan_id}.html"' in (out / "report.html").read_text("utf-8")
    page = (out / f"pages/{scan_id}.html").read_text("utf-8")
    assert all(name in page for name in MAPS)
    assert ">364</text>" in page
    assert "://" not in page


def test_a_result_of_format_1_opens_whole():
    stored = read_result(Path(__file__).parent / "stored/result-v1.h5")
    assert stored.surfaces.shape == stored.confidence.shape == (7, 3, 16)
    assert stored.maps["onl_thickness"].mean() == pytest.approx(RAMPS["onl"][0])
    assert (stored.geometry.lateral_um, stored.geometry.bscan_um) == pytest.approx((52, 400))
    assert (stored.provenance["patient"], stored.provenance["date"]) == ("007", "2021-03-04")
    assert np.array_equal(stored.device_lines["BM"], stored.surfaces[5])


def test_bad_files_are_listed_and_the_batch_goes_on(tmp_path):
    good = write_vol(tmp_path / "in/Müller/good.vol", SMALL)
    write_vol(tmp_path / "in/no lines.vol", dataclasses.replace(SMALL, device_lines={}))
    (tmp_path / "in/cut.vol").write_bytes(good.read_bytes()[:700_000])
    (tmp_path / "in/scan.fda").write_text("Topcon")
    (tmp_path / "in/notes.xml").write_text("<notes/>")
    write_xml(tmp_path / "in/broken", SMALL).write_text("<HEDX><BODY>")
    (tmp_path / "in/stack").mkdir()
    Image.fromarray(SMALL.grey[0]).save(tmp_path / "in/stack/1.png")
    done = command("run", tmp_path / "in", "--out", tmp_path / "out", "--surfaces", "device")
    assert done.exit_code == 1
    assert pd.read_csv(tmp_path / "out/features.csv")["source"].tolist() == ["in/Müller/good.vol"]
    reasons = pd.read_csv(tmp_path / "out/failures.csv", index_col="source")["reason"]
    causes = {"cut.vol": "truncated", "no lines.vol": "no ILM", "scan.fda": "not supported", "stack": "--eye"}
    causes["broken/export.xml"] = "damaged"
    assert len(reasons) == len(causes)
    assert all(cause in reasons[f"in/{name}"] for name, cause in causes.items())


def test_a_failed_scan_keeps_its_row_and_surfaces_and_the_exit_status(tmp_path):
    Image.new("L", (300, 200)).save(tmp_path / "blank.png")
    done = command("run", tmp_path / "blank.png", "--out", tmp_path / "out", "--eye", "OD", "--spacing", 3.9, 11, 0)
    row = pd.read_csv(tmp_path / "out/features.csv").iloc[0]
    assert (done.exit_code, row["qc"]) == (0, "fail")
    assert row[list(FEATURES)].isna().all()
    assert read_result(tmp_path / f"out/scans/{row['scan_id']}.h5").surfaces.shape == (7, 1, 300)


def test_a_bad_call_exits_2_and_loses_nothing(tmp_path):
    out = tmp_path / "out"
    good = write_vol(tmp_path / "a.vol", SMALL)
    run(good, out=out, surfaces="device")
    before = (out / "features.csv").read_bytes()
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.vol").touch()
    calls = [[tmp_path / name] for name in ("absent", "empty", "bad.vol")]
    for arguments in [*calls, [good, "--model", "nothing"], [good, "--eye", "both"], [good, "--min-coverage", 80]]:
        assert command("run", *arguments, "--out", out).exit_code == 2
    assert (out / "features.csv").read_bytes() == before


def test_eye_and_spacing_apply_to_stacks_alone_and_a_manifest_to_each_source(tmp_path):
    for name in ("a", "b"):
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.fromarray(SMALL.grey[0]).save(tmp_path / "in" / name / "1.png")
    write_vol(tmp_path / "in/c.vol", SMALL)
    write_vol(tmp_path / "in/d.vol", SMALL)
    (tmp_path / "m.csv").write_text(
        "source,patient,date,eye,axial_um,lateral_um,bscan_um\n"
        "in/b,P2,2020-05-06,unknown,3.5,20,\nin/c.vol,P3,,,,,\nin/d.vol,,,OS,,,\nin/typo,P4,,,,,"
    )
    result = run(tmp_path / "in", out=tmp_path / "out", manifest=tmp_path / "m.csv", eye="OS", spacing_um=(4, 30, 0))
    table = result.features.set_index("source").round(3)
    assert table[["patient", "eye", "lateral_um"]].T.to_dict("list") == {
        "in/a": ["", "OS", 30],
        "in/b": ["P2", "unknown", 20],
        "in/c.vol": ["P3", "OD", 52],
    }
    assert table["date"].tolist() == [SMALL.date, None, datetime.date(2020, 5, 6)]
    assert result.failures["source"].tolist() == ["in/typo", "in/d.vol"]
    assert "the manifest says OS but the export says OD" in result.failures["reason"][1]


def test_a_manifest_name_that_fits_two_inputs_is_refused(tmp_path):
    folders = [write_vol(tmp_path / patient / "export/a.vol", SMALL).parent for patient in "xy"]
    (tmp_path / "m.csv").write_text("source,patient\nexport,P1")
    with pytest.raises(InputError, match="several inputs are called export"):
        run(folders, out=tmp_path / "out", manifest=tmp_path / "m.csv", surfaces="device")
    (tmp_path / "m.csv").write_text("source,patient\nx/export,P1\ny/export/a.vol,P2")
    result = run(folders, out=tmp_path / "out", manifest=tmp_path / "m.csv", surfaces="device")
    assert result.features["patient"].tolist() == ["P1", "P2"]


def test_ids_survive_a_move_and_copies_do_not_overwrite_each_other(tmp_path):
    paths = [write_vol(tmp_path / folder / "a.vol", SMALL) for folder in "xy"]
    first, second = run([*paths, paths[0]], out=tmp_path / "out", surfaces="device").features["scan_id"]
    assert second == f"{first}-2"
    assert run(paths[1], out=tmp_path / "again", surfaces="device").features["scan_id"].tolist() == [first]


def test_users_text_stays_text_and_names_stay_in_the_export(tmp_path):
    path = write_xml(tmp_path / "in", dataclasses.replace(SMALL, patient="=1+1<b>"))
    path.write_text(path.read_text().replace("<Study>", "<LastName>Surname</LastName><Study>"))
    out = run(path, out=tmp_path / "out", surfaces="device").out
    assert pd.read_csv(out / "features.csv")["patient"][0] == "'=1+1<b>"
    assert pd.read_parquet(out / "features.parquet")["patient"][0] == "=1+1<b>"
    assert all("=1+1&lt;b&gt;" in page.read_text("utf-8") for page in out.rglob("*.html"))
    assert not any(b"Surname" in file.read_bytes() for file in out.rglob("*.*"))


def test_python_callers_get_the_same_refusals(tmp_path):
    with pytest.raises(InputError, match="choose from fovea, scan, device"):
        run(tmp_path, out=tmp_path, center="centre")


def test_the_demo_runs_real_export_files_through_the_pipeline(tmp_path):
    assert command("demo", tmp_path).exit_code == 0
    table = pd.read_csv(tmp_path / "results/features.csv", index_col="patient").rename(lambda name: name[10:])
    assert {Path(source).suffix for source in table["source"]} == {".vol", ".xml"}
    assert "fail" not in set(table["qc"])
    errors = pd.read_csv(tmp_path / "forecast/metrics.csv", index_col="model")["mae"]
    assert errors.min() < 0.85 * errors["baseline"]
    assert (tmp_path / pd.read_csv(tmp_path / "cohort.csv")["bscan_picture"][0]).is_file()
    table = table[~table.index.str.isdigit()]
    assert table.index.nunique() == 6
    assert table["rpedc_volume_3mm"].idxmax() == "neovascular"
    assert table["choroid_subfoveal"].idxmin() == "myopic-line"
    changes = pd.read_csv(tmp_path / "comparison/changes.csv", index_col="days")
    assert changes["rotation_degrees"].to_dict() == pytest.approx({30: 4, 90: -3, 365: -5, 730: 2}, abs=0.1)
    assert changes["retina_volume_3mm_change"][90] < changes["retina_volume_3mm_change"][30] < 0


def test_the_demo_keeps_out_of_a_folder_with_real_work(tmp_path):
    (tmp_path / "results").mkdir()
    assert command("demo", tmp_path).exit_code == 2
    assert [path.name for path in tmp_path.rglob("*")] == ["results"]


def test_help_imports_nothing_heavy():
    code = "import sys, oct_pipeline.cli; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


@pytest.mark.parametrize("options", ["--each-image --eye OS --spacing 3.9 11.6", "--manifest m.csv"])
def test_each_image_of_a_folder_gives_a_row_and_is_found_again(tmp_path, monkeypatch, healthy, options):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, grey in zip("ab", healthy[0].grey[[12, 3], :, 128:384], strict=True):
        Image.fromarray(grey).save(f"in/{name}.png")
    Path("m.csv").write_text("source,patient,eye,axial_um,lateral_um\nin/a.png,1,OS,3.9,11.6\nin/b.png,2,OS,3.9,11.6")
    assert command("run", *options.split(), "in", "--out", "out").exit_code == 0
    table = pd.read_csv("out/features.csv")
    assert table[["source", "pattern"]].to_numpy().tolist() == [["in/a.png", "line"], ["in/b.png", "line"]]
    assert command("export", "out", "--out", "nifti").exit_code == 0
    assert set(pd.read_csv("nifti/index.csv")["source"]) == {"in/a.png", "in/b.png"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, and names in any encoding")
def test_odd_files_and_unused_manifest_lines_get_one_row_each(tmp_path):
    write_vol(tmp_path / "in/good.vol", SMALL)
    (tmp_path / "in/stack").mkdir()
    (tmp_path / "in/stack" / os.fsdecode(b"M\xfcller.png")).write_bytes(b"\x89PNG damaged")
    (tmp_path / "in/loop.vol").symlink_to("loop.vol")
    (tmp_path / "in/unplugged").symlink_to(tmp_path / "gone")
    (tmp_path / "in/scans.zip").write_bytes(b"PK")
    (tmp_path / "in/notes.txt").touch()
    (tmp_path / "m.csv").write_text("source,patient\nin/notes.txt,1\nin/typo.vol,2")
    options = ["--manifest", tmp_path / "m.csv", "--eye", "OD", "--spacing", 3.9, 11]
    for _ in range(2):
        assert command("run", tmp_path / "in", *options, "--out", tmp_path / "out", "--surfaces=device").exit_code == 1
        failed = pd.read_csv(tmp_path / "out/failures.csv")["source"].str.removeprefix("in/")
        assert sorted(failed) == ["loop.vol", "notes.txt", "scans.zip", "stack", "typo.vol", "unplugged"]
    assert command("inspect", tmp_path / "in", *options, "--out", tmp_path / "list.csv").exit_code == 1
