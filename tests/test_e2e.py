import dataclasses
import datetime

import numpy as np
import pytest
from containers import e2e_records, packed, write_e2e
from phantoms import ramp_phantom, raster, star, write_vol, write_xml

from oct_pipeline import InputError, read_scans, run
from oct_pipeline.readers import e2e, vol
from oct_pipeline.readers.e2e_container import RECORD
from oct_pipeline.readers.e2e_records import IMAGE, pixel_values

SCAN = ramp_phantom(
    raster(5, ascans=32, height_mm=1), patient="007", date=datetime.date(2021, 3, 4), device_quality_db=28
)


@pytest.mark.parametrize(
    "options", [{}, {"focus": -9.5, "cornea": 7.2}, {"field": 15}, {"field": 20, "focus": 4}], ids=str
)
def test_a_series_reads_back_at_the_scale_of_its_focus_and_cornea(tmp_path, options):
    (scan,) = read_scans(write_e2e(tmp_path / "a.E2E", e2e_records(SCAN, **options)))
    np.testing.assert_array_equal(scan.grey, SCAN.grey)
    assert scan.geometry.positions_mm() == pytest.approx(SCAN.geometry.positions_mm(), abs=1e-5)
    assert scan.device_lines["BM"] == pytest.approx(SCAN.device_lines["BM"])
    assert (scan.eye, scan.patient, scan.date, scan.device_quality_db) == ("OD", "007", SCAN.date, 28)
    assert (scan.geometry.scale_source, scan.warnings) == ("computed", ())


def test_alignment_moves_pixels_and_lines_together_and_masks_what_it_uncovers(tmp_path):
    (scan,) = read_scans(write_e2e(tmp_path / "a.e2e", e2e_records(SCAN, shift=(3, 1, 5))))
    np.testing.assert_array_equal(scan.grey[scan.valid], SCAN.grey[scan.valid])
    assert scan.valid[:, 20:210, :29].all()
    assert not scan.valid[..., 29:].any()
    assert scan.device_lines["ILM"][:, :29] == pytest.approx(SCAN.device_lines["ILM"][:, :29], abs=1e-4)


def test_each_series_of_a_container_has_its_own_patient_eye_and_date(tmp_path):
    later = dataclasses.replace(SCAN, date=datetime.date(2022, 1, 1))
    left, other = dataclasses.replace(SCAN, eye="OS"), dataclasses.replace(SCAN, patient="008")
    scans = {(1, 1, 1): SCAN, (1, 2, 1): later, (1, 3, 1): left, (2, 1, 1): other}
    fundus = [record for record in e2e_records(SCAN, (1, 1, 2)) if record[1] < 0]
    series = [e2e_records(scan, ids) for ids, scan in scans.items()]
    path = write_e2e(tmp_path / "a.e2e", *series, fundus, e2e_records(SCAN, (2, 1, 2), kind=2), prefix=True)
    result = run(path, out=tmp_path / "out", surfaces="device")
    expected = [[scan.patient, scan.eye, scan.date] for scan in scans.values()]
    assert result.features[["patient", "eye", "date"]].to_numpy().tolist() == expected
    assert result.failures["reason"].tolist() == [
        "series 2 of 6: the series holds no OCT B-scans",
        "series 6 of 6: a circle scan, not a macular structural scan",
    ]
    (tmp_path / "m.csv").write_text("source,patient\na.e2e,P1")
    assert "several patients" in run(path, out=tmp_path / "o", manifest=tmp_path / "m.csv").failures["reason"][0]


def test_missing_bscans_are_named_and_leave_their_gaps(tmp_path):
    (scan,) = read_scans(write_e2e(tmp_path / "a.e2e", e2e_records(SCAN, lose=(1, 4))))
    assert scan.warnings == ("missing_bscans (the series declares 5 B-scans and lacks number 2, 5)",)
    assert scan.geometry.starts_mm == pytest.approx(SCAN.geometry.starts_mm[[0, 2, 3]], abs=1e-5)


def test_an_anonymised_file_has_no_patient(tmp_path):
    records = [record for record in e2e_records(SCAN) if record[3] not in (7, 9)]
    assert read_scans(write_e2e(tmp_path / "a.e2e", records))[0].patient == ""


def test_a_truncated_file_says_what_is_short(tmp_path):
    path = write_e2e(tmp_path / "a.e2e", e2e_records(SCAN))
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(InputError, match=r"a\.e2e: truncated.*has 30,000"):
        read_scans(path)


def test_the_real_record_decodes_to_a_retina(data, segmenter, tmp_path):
    assert pixel_values()[0xF801] == pytest.approx(0.5005, abs=1e-4)
    path = data / "exports/e2e_fragment/one_bscan.E2E"
    real = path.read_bytes()
    header = np.frombuffer(real, RECORD, 1, 348)[0]
    assert (header["magic"], header["type"], header["sub_index"], header["size"]) == (b"MDbData", IMAGE, 1, 507924)
    with pytest.raises(InputError, match="truncated"):
        read_scans(path)
    blank = ramp_phantom(raster(1, ascans=512, lateral_um=11.5), height=496)
    records = [(*r[:4], real[408:] if r[2] == 1 else r[4]) for r in e2e_records(blank, gain=3)]
    (scan,) = read_scans(write_e2e(tmp_path / "a.e2e", records))
    rows = segmenter(scan).rows
    assert 250 < float((rows[5] - rows[0]).nanmedian()) * scan.geometry.axial_um < 380


def test_the_computed_scale_is_that_of_the_real_vol_files(data):
    for path in sorted(data.glob("exports/vol/line_*.vol")):
        focus = np.fromfile(path, "<f8", 1, offset=76)[0]
        computed = e2e.mm_per_degree(cornea_mm=7.7, focus_dioptres=focus)
        assert computed == pytest.approx(vol.read_vol(path, pixels=False).mm_per_degree, rel=2e-4)


def retyped(records, old, new, payload=None):
    return [(*one[:3], new, payload or one[4]) if one[3] == old else one for one in records]


@pytest.mark.parametrize(("kind", "offset"), [(59, 14), (3, 4), (5, 2)])
def test_the_eye_is_read_from_whichever_record_has_it(tmp_path, kind, offset):
    records = retyped(e2e_records(SCAN), 11, kind, packed(20, (offset, "c", b"L")))
    assert read_scans(write_e2e(tmp_path / "a.e2e", records))[0].eye == "OS"


def test_a_star_scan_is_aligned_by_its_own_record(tmp_path):
    radial = ramp_phantom(star(6, ascans=32))
    (scan,) = read_scans(write_e2e(tmp_path / "a.e2e", retyped(e2e_records(radial, shift=(3, 0, 5)), 10012, 10022)))
    np.testing.assert_array_equal(scan.grey[:, :230, :29], radial.grey[:, :230, :29])


def test_alignment_may_stretch_a_bscan_about_its_middle(tmp_path):
    records = retyped(e2e_records(SCAN), 10012, 10012, packed(100, (4, "f", 0.75)))
    (scan,) = read_scans(write_e2e(tmp_path / "a.e2e", records))
    assert scan.device_lines["ILM"][:, [0, 16, 28]] == pytest.approx(SCAN.device_lines["ILM"][:, [4, 16, 25]])


@pytest.mark.parametrize("later_first", [False, True])
def test_of_two_records_of_a_line_the_later_revision_counts(tmp_path, later_first):
    lower = dataclasses.replace(SCAN, device_lines={"BM": SCAN.device_lines["BM"] + 9})
    later = [(*one[:4], b"\2" + one[4][1:]) for one in e2e_records(lower) if one[3] == 10019]
    parts = [later, e2e_records(SCAN)] if later_first else [e2e_records(SCAN), later]
    (scan,) = read_scans(write_e2e(tmp_path / "a.e2e", *parts))
    assert scan.device_lines["BM"] == pytest.approx(lower.device_lines["BM"])


def test_a_database_folder_is_read_as_a_whole(tmp_path):
    series = [
        list(e2e_records(dataclasses.replace(SCAN, eye=eye), (1, 1, n), cornea=7.2))
        for n, eye in ((1, "OD"), (2, "OD"))
    ]
    for number, records in enumerate(series):
        write_e2e(tmp_path / f"{number}.sdb", [one for one in records if one[3] == IMAGE])
    write_e2e(tmp_path / "e.edb", [one for records in series for one in records if one[3] not in (IMAGE, 9)])
    write_e2e(tmp_path / "p.PDB", [one for one in series[0] if one[3] == 9])
    scans = read_scans(tmp_path) + read_scans(tmp_path / "1.sdb")
    assert [(scan.patient, scan.warnings) for scan in scans] == [("007", ())] * 3
    np.testing.assert_array_equal(scans[0].grey, SCAN.grey)
    assert scans[0].geometry.lateral_um == pytest.approx(52)
    (tmp_path / "e.edb").unlink()
    with pytest.raises(InputError, match=r"needs the \.edb"):
        read_scans(tmp_path)


def test_an_sdb_file_without_its_cornea_goes_to_review(tmp_path):
    (scan,) = read_scans(write_e2e(tmp_path / "a.sdb", [one for one in e2e_records(SCAN) if one[3] not in (7, 9)]))
    assert scan.warnings[0].startswith("doubtful_scale")


def test_scans_of_the_disc_and_the_cornea_are_named_and_the_rest_is_read(tmp_path):
    disc = retyped(e2e_records(SCAN, (1, 1, 2)), 11, 11, packed(27, (14, "cB", b"R", 3)))
    name = packed(8, (0, "2I", 1, 256)) + "Cornea".encode("utf-16-le").ljust(256, b"\0")
    cornea = [*e2e_records(SCAN, (1, 1, 3)), ((1, 1, 3), -1, 0xFFFF, 9005, name)]
    write_e2e(tmp_path / "a.e2e", e2e_records(SCAN), disc, cornea, e2e_records(SCAN, (1, 1, 4), kind=2))
    content = bytearray(write_vol(tmp_path / "b.vol", SCAN).read_bytes())
    content[96] = 6
    (tmp_path / "b.vol").write_bytes(content)
    xml = write_xml(tmp_path / "c", SCAN)
    xml.write_text(xml.read_text().replace("<Series>", "<Series><ExaminedStructure>ONH</ExaminedStructure>"))
    with pytest.warns(UserWarning, match="not a macular structural scan") as caught:
        assert len(read_scans(tmp_path)) == 1
    causes = ["optic disc", "front of the eye", "circle", "optic disc", "optic disc"]
    assert [cause in str(warning.message) for cause, warning in zip(causes, caught, strict=True)] == [True] * 5
