"""Against the device's own figures, people's labels and another reader. Nothing here was trained on."""

import numpy as np
import pytest
from PIL import Image

from oct_pipeline import OCT270, SUBFIELDS, read_result, read_scans, run


def stored(result, row):
    return read_result(result.out / "scans" / f"{row['scan_id']}.h5")


@pytest.fixture(scope="module")
def volumes(data, tmp_path_factory):
    return run(data / "exports/xml", out=tmp_path_factory.mktemp("xml"), center="device")


def test_xml_volumes_fill_every_retinal_feature(volumes):
    assert volumes.failures.empty
    # Two of the exports share a placeholder id, eye and date; nothing else is amiss.
    reasons = volumes.features["qc_reasons"].str.replace(r"different_eyes \(.*?\)", "", regex=True)
    assert reasons.tolist() == [""] * 3
    assert volumes.features[[name for name in OCT270 if "choroid" not in name]].notna().all(axis=None)


def test_retinal_thickness_follows_heyex(volumes):
    differences = np.array(
        [
            [
                row[f"retina_thickness_{name}_mean"] - stored(volumes, row).device_thickness_um[name]
                for name in SUBFIELDS[:5]
            ]
            for row in volumes.features.to_dict("records")
        ]
    )
    offsets = differences.mean(axis=1, keepdims=True)
    assert abs(np.median(offsets)) <= 12
    assert np.abs(differences - offsets).mean() <= 2


def test_line_scans_follow_the_device_and_the_circle_is_listed(data, tmp_path):
    result = run(data / "exports/vol", out=tmp_path)
    assert result.failures.to_numpy().tolist() == [
        ["vol/circle_2011.vol", "a circle scan, not a macular structural scan"]
    ]
    assert result.features["center"].tolist() == ["fovea"] * 9
    scans = [stored(result, row) for row in result.features.to_dict("records")]
    for surface, line, limit_um in ((0, "ILM", 3), (5, "BM", 5)):
        errors = [np.nanmean(np.abs(scan.surfaces[surface] - scan.device_lines[line])) for scan in scans]
        assert np.mean(errors) * 3.87167 <= limit_um


def test_a_stack_follows_the_bm_that_experts_corrected(data, tmp_path):
    result = run(data / "scans/bonn/images", out=tmp_path, eye="unknown", spacing_um=(3.872, 11.182, 29.82))
    row = result.features.iloc[0]
    assert (row["bscans"], row["center"]) == (145, "fovea")
    assert np.isfinite(row["rpedc_thickness_central_sd"])
    lines = np.isin([Image.open(data / f"scans/bonn/lines/{n}-layers.png") for n in range(1, 146)], (127, 170))
    expert = np.where(lines.any(axis=1), lines.argmax(axis=1), np.nan)
    assert np.nanmean(np.abs(stored(result, row).surfaces[5] - expert)) * 3.872 < 5


def test_vol_files_read_as_eyepy_reads_them(data):
    from eyepy.io.he.vol_reader import vol_format

    for path in sorted((data / "exports/vol").glob("line_*.vol")):
        (scan,), theirs = read_scans(path), vol_format.parse_file(path)
        assert scan.eye == str(theirs.scan_position)
        assert (scan.geometry.axial_um, scan.geometry.lateral_um) == pytest.approx(
            (1e3 * theirs.scale_y, 1e3 * theirs.scale_x)
        )
        ilm = np.array(theirs.bscans[0].layer_segmentations[0])
        np.testing.assert_array_equal(scan.device_lines["ILM"][0], np.where(ilm < 1e30, ilm, np.nan))


def test_exports_written_by_another_tool_agree_with_each_other(data):
    from_vol, from_xml = read_scans(data / "exports/shrunk")
    assert from_vol.grey.shape == from_xml.grey.shape == (10, 40, 50)
    assert from_vol.geometry.positions_mm() == pytest.approx(from_xml.geometry.positions_mm())
    assert (from_vol.eye, from_vol.patient, from_vol.date) == (from_xml.eye, from_xml.patient, from_xml.date)
    assert from_xml.device_grid.thickness_um["inner_temporal"] == pytest.approx(359)
