"""An archive as clinics keep it: every format, odd scans, bad files, and names that must stay inside."""

import dataclasses
import datetime
import hmac

import numpy as np
import pandas as pd
import pytest
from containers import BORN, NAME, dicom_pair, e2e_records, write_dicom, write_e2e
from phantoms import RAMPS, ramp_phantom, raster, star, write_vol, write_xml
from PIL import Image
from typer.testing import CliRunner

from oct_pipeline import OCT270, InputError, SimulatedEye, device_surfaces, inspect, measure, read_scans, run
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.cli import app
from oct_pipeline.columns import FEATURES

SMALL = ramp_phantom(raster(13, ascans=64, lateral_um=100), patient="007", date=datetime.date(2021, 3, 4))


def command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def in_four_formats(folder, scan):
    write_vol(folder / "a.vol", scan)
    write_xml(folder / "xml", scan)
    write_e2e(folder / "b.e2e", e2e_records(scan, focus=-3))
    for name, data in zip(("c", "localizer"), dicom_pair(scan), strict=True):
        write_dicom(folder / name, data)
    return folder


def test_one_eye_in_all_four_formats_gives_the_same_features(tmp_path, healthy):
    table = run(in_four_formats(tmp_path / "in", healthy[0]), out=tmp_path / "out").features
    assert table["scale_source"].tolist() == ["read", "computed", "read", "read"]
    assert table[[name for name in OCT270 if "choroid" not in name]].notna().all(axis=None)
    from_vol, from_e2e, from_dicom, from_xml = table[list(FEATURES)].to_numpy()
    np.testing.assert_allclose([from_e2e, from_dicom], [from_vol] * 2, rtol=1e-4, atol=1e-3)
    # XML rounds its coordinates to a micron.
    np.testing.assert_allclose(from_xml, from_vol, rtol=0.002, atol=0.02)


@pytest.mark.parametrize(("eye", "lines"), [("OD", 24), ("OS", 6)])
def test_a_radial_scan_gives_the_closed_form_in_every_format(tmp_path, eye, lines):
    scans = read_scans(in_four_formats(tmp_path, ramp_phantom(star(lines), eye=eye)))
    assert [scan.geometry.pattern for scan in scans] == ["radial"] * 4
    row = measure(scans[0], device_surfaces(scans[0]), Settings(center="scan")).features
    # The centroid of an inner quadrant, drawn in a little by interpolating along chords.
    centroid_mm = 4 * 2**0.5 / (3 * np.pi) * (1.5**3 - 0.5**3) / 2 * np.sinc(1 / lines / 2) ** 2
    at_center, nasally, superiorly = RAMPS["inner_retina"]
    means = [row[f"inner_retina_thickness_{name}_mean"] for name in ("central", "inner_nasal", "inner_inferior")]
    assert means == pytest.approx(at_center + centroid_mm * np.array([0, nasally, -superiorly]), abs=0.03)


def test_the_fovea_is_found_on_a_radial_scan_and_two_lines_cover_no_ring(tmp_path):
    for lines in (12, 2):
        write_vol(
            tmp_path / f"in/{lines}.vol", SimulatedEye(seed=5, fovea_mm=(4.5, 4.3)).scan(star(lines, 512, 11.5))[0]
        )
    dense, cross = run(tmp_path / "in", out=tmp_path / "out").features.itertuples()
    assert (dense.qc, dense.center_x_mm, dense.center_y_mm) == (
        "pass",
        *(pytest.approx(mm, abs=0.05) for mm in (0.1, -0.1)),
    )
    assert np.isnan(cross.retina_thickness_inner_nasal_mean)


def test_black_on_white_is_read_as_white_on_black_and_white_padding_is_not(tmp_path, healthy):
    scan = healthy[0]
    geometry = raster(3, ascans=512, lateral_um=11.5)
    inverted = dataclasses.replace(scan, grey=~scan.grey[:3], valid=scan.valid[:3], geometry=geometry)
    np.testing.assert_array_equal(read_scans(write_xml(tmp_path / "x", inverted))[0].grey, scan.grey[:3])
    padded = np.pad(scan.grey[0], [(0, 600), (0, 0)], constant_values=255)
    Image.fromarray(padded).save(tmp_path / "a.png")
    (read,) = read_scans(tmp_path / "a.png", eye="OD", spacing_um=(3.9, 11.5, 0))
    np.testing.assert_array_equal(read.grey[0, :490], scan.grey[0, :490])


def test_an_axial_length_replaces_the_lateral_scale_in_every_format(tmp_path):
    # 768 pixels of the localizer span 30 degrees, and this focus gives an E2E file the same scale.
    scan = ramp_phantom(raster(3, ascans=512, lateral_um=11.5, height_mm=1))
    in_four_formats(tmp_path / "in", scan)
    focus = 17.455 * (1.02302 / (768 * 0.0115 / 30) - 17.21 / 7.7 - 1.247)
    write_e2e(tmp_path / "in/b.e2e", e2e_records(scan, focus=focus))
    (tmp_path / "m.csv").write_text("source;Axial length mm\nin;27,5\nin/xml;27,5")
    table = inspect(tmp_path / "in", manifest=tmp_path / "m.csv")
    factor = 0.01306 * (27.5 - 1.82) / (768 * 0.0115 / 30)
    assert table[["lateral_um", "bscan_um"]].to_numpy() == pytest.approx(
        np.tile([11.5, 500], (4, 1)) * factor, rel=1e-4
    )
    assert set(zip(table["scale_source"], table["axial_length_mm"], strict=True)) == {("computed", 27.5)}


def test_each_eye_of_a_file_needs_its_own_axial_length(tmp_path):
    left = dataclasses.replace(SMALL, eye="OS")
    path = write_e2e(tmp_path / "a.e2e", e2e_records(SMALL), e2e_records(left, (1, 2, 1)))
    (tmp_path / "m.csv").write_text("source,axial_length_mm\na.e2e,24")
    assert "both eyes" in inspect(path, manifest=tmp_path / "m.csv")["reason"].item()
    (tmp_path / "m.csv").write_text("source,axial_length_os_mm,axial_length_od_mm\na.e2e,24,26")
    assert inspect(path, manifest=tmp_path / "m.csv")["axial_length_mm"].tolist() == [26, 24]


@pytest.fixture
def archive(tmp_path):
    """Five good scans under folders named for the patient, and the causes of the bad inputs."""
    folder = in_four_formats(tmp_path / "in" / f"{NAME} Zoë", SMALL)
    xml = folder / "xml/export.xml"
    xml.write_text(
        xml.read_text().replace("<Study>", f"<LastName>{NAME}</LastName><Birthdate>{BORN}</Birthdate><Study>")
    )
    write_vol(folder / "眼.VOL", dataclasses.replace(SMALL, eye="OS"))
    for name in ("a.vol", "b.e2e", "c"):
        (folder / f"cut-{name}").write_bytes((folder / name).read_bytes()[:100_000])
    for name in ("empty.vol", "empty.E2E", "empty.dcm", "empty.xml"):
        (tmp_path / "in" / name).touch()
    write_e2e(folder / "disc.e2e", e2e_records(SMALL, kind=2))
    specks = 250 * (np.random.default_rng(0).random(SMALL.grey.shape) < 0.3 * (SMALL.grey > 80))
    write_vol(folder / "flow.vol", dataclasses.replace(SMALL, grey=specks.astype(np.uint8)))
    lacking = write_xml(folder / "lacking", SMALL)
    lacking.write_text(lacking.read_text().replace("3C6EF362", f"{NAME} 1"))
    causes = {"cut-": "truncated", "empty": "empty", "disc": "circle", "flow": "angiography", "lacking": "missing"}
    return tmp_path / "in", causes


def test_a_mixed_folder_gives_every_good_row_and_lists_every_bad_input(archive, tmp_path):
    folder, causes = archive
    assert command("run", folder, "--out", tmp_path / "out").exit_code == 1
    assert len(pd.read_csv(tmp_path / "out/features.csv")) == 5
    failures = pd.read_csv(tmp_path / "out/failures.csv")
    assert len(failures) == 10
    for source, reason in failures.itertuples(index=False):
        assert next(cause for part, cause in causes.items() if part in source) in reason


def test_inspect_foresees_the_run_and_marks_duplicates(archive, tmp_path):
    done = command("inspect", archive[0])
    assert (done.exit_code, done.output.count("13x240x64")) == (1, 6)
    assert command("inspect", archive[0], "--out", tmp_path / "list.csv").exit_code == 1
    table = pd.read_csv(tmp_path / "list.csv", dtype=str).fillna("").set_index("source")
    table = table.rename(lambda source: source.partition("Zoë/")[2] or source)
    assert table.loc["b.e2e", ["patient", "eye", "date", "pattern"]].tolist() == ["007", "OD", "2021-03-04", "volume"]
    # Only its pixels give the angiography away.
    assert set(table.index[table["duplicate_of"] != ""]) == {"b.e2e", "c", "xml/export.xml", "flow.vol"}
    assert (table["status"] == "skipped").sum() == 9


def test_no_name_leaves_an_export_and_pseudonyms_cover_the_paths(archive, tmp_path):
    (key := tmp_path / "key").write_text("correct horse battery staple\n")
    out = tmp_path / "out"
    done = command("run", archive[0], "--out", out, "--pseudonym-key", key)
    lines = run(archive[0], out=out / "device", surfaces="device", pseudonym_key=key).out
    assert command("export", lines, "--out", out / "dicom", "--format", "dicom", "--exports", archive[0]).exit_code == 0
    written = [done.output.encode(), *(path.read_bytes() for path in out.rglob("*") if path.is_file())]
    assert not [secret for secret in (NAME, BORN, "Zo\u00eb", "cut-") if any(secret.encode() in one for one in written)]
    table = pd.read_parquet(out / "features.parquet")
    assert set(table["patient"]) == {"p" + hmac.digest(b"correct horse battery staple", b"p007", "sha256").hex()[:16]}
    assert set(table["source"]) <= set(inspect(archive[0], pseudonym_key=key)["source_pseudonym"])
    with pytest.raises(InputError, match="pseudonym key that was not given"):
        run(archive[0], out=out)


def test_pseudonyms_are_not_mixed_into_a_folder_without_them(tmp_path):
    path = write_vol(tmp_path / "a.vol", SMALL)
    run(path, out=tmp_path / "out", surfaces="device")
    for secret, cause in (("short", "at least 16"), ("long enough to be a secret", "without pseudonyms")):
        (tmp_path / "key").write_text(secret)
        with pytest.raises(InputError, match=cause):
            run(path, out=tmp_path / "out", pseudonym_key=tmp_path / "key")


def test_xml_that_nests_too_deep_is_refused(tmp_path):
    (tmp_path / "a.xml").write_text("<HEDX>" + "<a>" * 100_000)
    assert "limits of 64 levels" in inspect(tmp_path)["reason"].item()
