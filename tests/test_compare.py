"""`compare` from exports to tables and pages. The surfaces are the true ones, given as the device's lines."""

import dataclasses
import datetime
import shutil
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from phantoms import AXIAL_UM, CENTER_MM, anatomical_mm, banded, ramp_rows, raster, star, with_lines, write_vol
from reviewing import reading, stretch
from typer.testing import CliRunner

import oct_pipeline
from oct_pipeline import SUBFIELDS, InputError, SimulatedEye, compare
from oct_pipeline.anatomy import BM, ILM, RPE
from oct_pipeline.cli import app
from oct_pipeline.comparison.baselines import series_of_eye
from oct_pipeline.comparison.changes import growth_a_year
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.simulation.localizers import localizer_points_mm, render_localizer

GEOMETRY = raster(25, ascans=128)
RETINA = [f"retina_thickness_{subfield}_mean_change" for subfield in SUBFIELDS]
CENTRAL = RETINA[0]
FIRST = SimulatedEye(seed=7, fovea_mm=(4.4, 4.4), localizer=True)
TURNED = dataclasses.replace(FIRST, visit=100, turn_degrees=8, fovea_mm=(4.8, 4.1))
# A dome over the inner nasal subfield, which has an area of half of pi square millimetres.
DOME_UM, DOME_RADIUS_MM = 200, 0.45
DOME_MEAN_UM = DOME_UM * DOME_RADIUS_MM**2 * 2 / 3


def day(days):
    return datetime.date(2020, 1, 1) + datetime.timedelta(days)


@cache
def scanned(eye, geometry=GEOMETRY):
    scan, rows = eye.scan(geometry, height=320)
    return with_lines(dataclasses.replace(scan, patient="a", date=day(eye.visit)), rows), rows


def with_dome(eye):
    scan, rows = scanned(eye)
    from_dome_mm = np.linalg.norm(eye.from_fovea_mm(GEOMETRY.positions_mm()) - (1, 0), axis=2)
    rows = rows.copy()
    rows[ILM] -= DOME_UM / AXIAL_UM * (1 - (from_dome_mm / DOME_RADIUS_MM) ** 2).clip(0) ** 2
    return with_lines(scan, rows)


def run(folder, scans, **options):
    for name, scan in scans.items():
        write_vol(folder / f"in/{name}.vol", scan)
    oct_pipeline.run(folder / "in", out=folder / "run", **{"surfaces": "device", "workers": 1} | options)
    return folder / "run"


def changes(results, **options):
    table = compare(results, out=results.parent / "compared", **options).changes
    return table.set_index(table["source"].map(lambda source: Path(source).stem))


def scan_ids(results):
    table = read_features(results)
    return dict(zip(table["source"].map(lambda source: Path(source).stem), table["scan_id"], strict=True))


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """The results folder and its changes: a patient's two eyes, and another's eye under the same id."""
    left = {"eye": "OS", "seed": 8}
    scans = {
        "first": scanned(FIRST)[0],
        "turned": scanned(TURNED)[0],
        "dome": dataclasses.replace(with_dome(TURNED), date=day(200), patient="A "),
        "stranger": scanned(dataclasses.replace(FIRST, seed=9, visit=300))[0],
        "left-first": scanned(dataclasses.replace(FIRST, **left))[0],
        "left-dome": with_dome(dataclasses.replace(TURNED, turn_degrees=-6, **left)),
        "nameless": dataclasses.replace(scanned(FIRST)[0], patient="", date=day(5)),
    }
    results = run(tmp_path_factory.mktemp("clinic"), scans)
    return results, changes(results)


@pytest.fixture
def pair(tmp_path):
    return run(tmp_path, {"first": scanned(FIRST)[0], "turned": scanned(TURNED)[0]})


def test_a_turned_head_and_a_moved_fixation_are_no_change(clinic):
    results, table = clinic
    row = table.loc["turned"]
    assert row[["baseline_scan_id", "days", "match"]].tolist() == [scan_ids(results)["first"], 100, "vessels"]
    assert row[["rotation_degrees", "shift_x_mm", "shift_y_mm", "scale"]].tolist() == pytest.approx(
        [8, 0.4, -0.3, 1], abs=0.03
    )
    assert row[RETINA].tolist() == pytest.approx([0] * 9, abs=2)


@pytest.mark.parametrize("name", ["dome", "left-dome"])
def test_a_planted_change_is_found_on_its_side_in_either_eye(clinic, name):
    row = clinic[1].loc[name]
    expected = [DOME_MEAN_UM if subfield == "inner_nasal" else 0 for subfield in SUBFIELDS]
    assert row[RETINA].tolist() == pytest.approx(expected, rel=0.05, abs=1.3)


def test_other_vessels_under_the_same_id_give_no_change(clinic):
    row = clinic[1].loc["stranger"]
    assert row["match"] == "different_eye"
    assert row.filter(regex="_change$|_per_year$|^rotation").isna().all()
    assert "check the patient id" in row["notes"]


def test_every_scan_is_accounted_for_and_every_column_explained(clinic):
    out = clinic[0].parent / "compared"
    assert set(clinic[1].index) == {"turned", "dome", "stranger", "left-dome"}
    assert pd.read_csv(out / "left_out.csv")["reason"].tolist() == ["it has no patient id; give `run` a manifest"]
    explained = pd.read_csv(out / "columns.csv", index_col="column")
    assert list(explained.index) == list(pd.read_csv(out / "changes.csv").columns)
    assert not (explained["meaning"] == explained.index).any()
    assert explained["unit"][[CENTRAL, "atrophy_sqrt_mm_6mm_per_year"]].tolist() == ["um", "mm/year"]
    pages = [path.read_text("utf-8") for path in (out / "eyes").iterdir()]
    assert len(pages) == 2 and sum("a different eye" in page for page in pages) == 1
    assert all('class="bscan"' in page and "Trends since 2020-01-01" in page for page in pages)


def test_the_shadows_serve_as_in_a_pseudonymised_folder(tmp_path):
    dense = raster(49, ascans=256, lateral_um=26)
    eyes = {"first": FIRST, "turned": TURNED}
    (tmp_path / "key").write_text("sixteen characters or more")
    results = run(
        tmp_path, {name: scanned(eye, dense)[0] for name, eye in eyes.items()}, pseudonym_key=tmp_path / "key"
    )
    row = changes(results).iloc[0]
    assert row[["match", "registered_by"]].tolist() == ["vessels", "shadows"]
    assert row["rotation_degrees"] == pytest.approx(8, abs=0.4)
    assert row[RETINA].tolist() == pytest.approx([0] * 9, abs=2)


def test_without_vessels_the_fovea_serves_even_if_the_noise_is_the_same(tmp_path):
    plain = dataclasses.replace(FIRST, localizer=False)
    moved = scanned(dataclasses.replace(plain, fovea_mm=(4.6, 4.3)), raster(33))[0]
    results = run(tmp_path, {"first": scanned(plain, raster(33))[0], "moved": dataclasses.replace(moved, date=day(9))})
    row = changes(results).iloc[0]
    assert row["match"] == "fovea" and np.isnan(row["rotation_degrees"])
    assert row[["shift_x_mm", "shift_y_mm"]].tolist() == pytest.approx([0.2, -0.1], abs=0.02)
    assert row[RETINA].tolist() == pytest.approx([0] * 9, abs=2)


def ramp(geometry, visit, *, thicker_um=0.0):
    """An eye without a fovea, whose thickness rises steeply to one side, with `FIRST`'s localizer."""
    rows = ramp_rows(geometry)
    rows[ILM] -= (thicker_um + 8 * anatomical_mm(geometry, "OD")[1]) / AXIAL_UM
    rng = np.random.default_rng(visit)
    localizer = render_localizer(FIRST.seed, "OD", localizer_points_mm() - CENTER_MM, rng)
    return banded(geometry, rows, patient="<b>", date=day(visit), localizer=localizer)


def test_only_the_retina_that_both_scans_cover_is_compared(tmp_path):
    scans = {"first": ramp(raster(13), 0), "part": ramp(raster(12, shift_mm=(0, 0.25), height_mm=6), 1, thicker_um=7)}
    scans["small"] = ramp(raster(9, height_mm=3.2), 2, thicker_um=7)
    table = changes(run(tmp_path, scans))
    assert 0.8 < table["shared_outer_superior"]["part"] < 0.95
    assert table.loc["part", RETINA].tolist() == pytest.approx([7] * 9, abs=0.05)
    assert table.loc["small", RETINA[:5]].tolist() == pytest.approx([7] * 5, abs=0.05)
    assert np.isnan(table["retina_thickness_outer_superior_mean_change"]["small"])
    assert "middle of the baseline scan" in table["notes"]["part"]
    assert all("<b>" not in page.read_text("utf-8") for page in (tmp_path / "compared").rglob("*.html"))


def test_a_visit_without_a_fovea_of_its_own_gets_that_of_the_series(tmp_path):
    scan, rows = scanned(dataclasses.replace(FIRST, fovea_mm=(4.75, 4.4)))
    # Swelling has filled the pit at the baseline.
    flat = rows.copy()
    flat[ILM] = rows[1] - 260 / AXIAL_UM
    results = run(tmp_path, {"swollen": with_lines(scan, flat), "dry": scanned(TURNED)[0]})
    features = read_features(results).set_index("center")
    row = changes(results).iloc[0]
    assert row[["center", "center_scan_id"]].tolist() == ["fovea", features["scan_id"]["fovea"]]
    assert row[CENTRAL] == pytest.approx(features["inner_retina_thickness_central_mean"]["fovea"] - 260, abs=2)


def test_a_readers_lines_fovea_and_rejection_count(tmp_path):
    results = run(tmp_path, {name: ramp(raster(13), visit) for visit, name in enumerate("abc")})
    ids, rows = scan_ids(results), ramp_rows(raster(13))
    with reading(results) as reader:
        reader.change(ids["a"], "reject", why="blink")
        reader.change(ids["b"], "accept")
        reader.change(ids["c"], "center", center_mm=(CENTER_MM + np.array([0.5, 0])).tolist())
        lines = [stretch("bm", bscan, 64, rows=rows[BM, bscan, 64:] + 5) for bscan in range(13)]
        reader.change(ids["c"], "draw", stretches=lines)
    row = changes(results).loc["c"]
    assert row[["baseline_scan_id", "center", "center_scan_id"]].tolist() == [ids["b"], "manual", ids["c"]]
    # The reader's grid puts the whole central subfield on the corrected half of the scan.
    assert row[CENTRAL] == pytest.approx(5 * AXIAL_UM, abs=0.3)
    assert pd.read_csv(tmp_path / "compared/left_out.csv")["reason"].tolist() == ["a reader rejected it"]

    shutil.copy(results / f"corrections/{ids['a']}.json", results / f"corrections/{ids['b']}.json")
    with pytest.raises(InputError, match=r"review of in/b\.vol has not reached"):
        changes(results)


def test_lines_are_compared_only_where_they_cross_the_same_retina(tmp_path):
    scans = {"first": ramp(raster(1), 0), "again": ramp(raster(1, shift_mm=(0.3, 0)), 1, thicker_um=9)}
    scans["elsewhere"] = ramp(raster(1, shift_mm=(0, 1)), 2)
    scans["upright"] = ramp(raster(1, degrees=90), 3, thicker_um=4)
    table = changes(run(tmp_path, scans))
    assert table["retina_center_point_change"].tolist() == pytest.approx([9, np.nan, 4], abs=0.1, nan_ok=True)
    assert table["line_retina_thickness_1mm_change"].tolist() == pytest.approx(
        [9, np.nan, np.nan], abs=0.1, nan_ok=True
    )


def test_an_axial_length_at_one_visit_alone_is_no_change(tmp_path):
    (tmp_path / "manifest.csv").write_text("source,axial_length_mm\nin/first.vol,\nin/turned.vol,27\n")
    results = run(
        tmp_path, {"first": scanned(FIRST)[0], "turned": scanned(TURNED)[0]}, manifest=tmp_path / "manifest.csv"
    )
    row, lateral_um = changes(results).iloc[0], read_features(results)["lateral_um"]
    assert row["scale"] == pytest.approx(lateral_um[1] / lateral_um[0], rel=0.002) and row["scale"] > 1.1
    assert row[RETINA].tolist() == pytest.approx([0] * 9, abs=2)


def test_scans_of_two_models_give_no_change(pair):
    table = pd.read_parquet(pair / "features.parquet")
    table.loc[0, "segmenter"] = "older"
    table.to_parquet(pair / "features.parquet")
    row = changes(pair).iloc[0]
    assert row["match"] == "vessels" and np.isnan(row[CENTRAL]) and "differ in segmenter" in row["notes"]


def test_growth_is_per_year_and_of_the_square_root_too():
    before = {"atrophy_mm2_6mm": 4.0, "drusen_ped_nl_3mm": 100.0, "irf_nl_3mm": 1.0}
    after = {"atrophy_mm2_6mm": 9.0, "drusen_ped_nl_3mm": 70.0, "irf_nl_3mm": 2.0}
    expected = {"atrophy_mm2_6mm_per_year": 2.5, "atrophy_sqrt_mm_6mm_per_year": 0.5, "drusen_ped_nl_3mm_per_year": -15}
    assert growth_a_year(before, after, years=2) == expected
    assert np.isnan(list(growth_a_year(before, after, years=0).values())).all()


def test_a_planted_druse_grows_by_its_volume(tmp_path):
    geometry, scans = raster(49), {}
    for visit, radius_mm in ((0, 0.6), (730, 0.9)):
        scan = ramp(geometry, visit)
        rows = np.array(list(scan.device_lines.values()))
        rows[BM] = rows[RPE] + 40 / AXIAL_UM
        rows[:BM] -= 70 / AXIAL_UM * (1 - np.hypot(*anatomical_mm(geometry, "OD")) ** 2 / radius_mm**2).clip(0)
        scans[f"day-{visit}"] = with_lines(scan, rows)
    row = changes(run(tmp_path, scans, center="scan")).iloc[0]
    grown_nl = 70 * np.pi / 2 * (0.9**2 - 0.6**2)
    assert row[["drusen_ped_nl_3mm_change", "drusen_ped_nl_3mm_per_year"]].tolist() == pytest.approx(
        [grown_nl, grown_nl / 2], rel=0.05
    )


def test_each_kind_of_scan_has_its_own_baseline():
    visits = [(0, "line", "pass"), (0, "volume", "fail"), (1, "volume", "review"), (1, "volume", "pass")]
    visits += [(2, "radial", "pass"), (2, "line", "pass")]
    scans = pd.DataFrame(visits, columns=["date", "pattern", "qc"]).assign(
        scan_id=list("abcdef"), source="", patient="p", eye="OD", direction="horizontal", review=""
    )
    series = series_of_eye(scans.assign(bscans=1, segmentation_confidence=0.9, date=scans["date"].map(day)))
    assert series == {"a": ["d", "f"], "d": ["c", "e"]}


def test_the_command_says_what_it_could_not_do(pair, tmp_path):
    def command(*words):
        return CliRunner().invoke(app, ["compare", *map(str, words)])

    assert "holds the output of `run`" in command(pair, "--out", pair).output
    assert "not a results folder" in command(tmp_path / "in", "--out", tmp_path / "c").output
    shutil.rmtree(tmp_path / "in")
    done = command(pair, "--out", tmp_path / "c")
    assert done.exit_code == 0 and "export was not found: 2" in done.output and "(1 vessels)" in done.output
    (pair / f"scans/{scan_ids(pair)['turned']}.h5").write_bytes(b"damaged")
    assert command(pair, "--out", tmp_path / "c").exit_code == 2
    assert pd.read_csv(tmp_path / "c/failures.csv")["source"].tolist() == ["in/turned.vol"]
    assert not list((tmp_path / "c/eyes").iterdir())


def test_results_of_an_earlier_release_are_compared_once_they_are_of_one_eye(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "stored/results-v1.zip") as archive:
        archive.extractall(tmp_path)
    results = next(tmp_path.rglob("features.parquet")).parent
    with pytest.raises(InputError, match="has two scans to compare; most often"):
        compare(results, out=tmp_path / "compared")
    assert not (tmp_path / "compared").exists()

    table = pd.read_parquet(results / "features.parquet").copy().assign(patient="p", eye="OD", center="manual")
    table.assign(date=list(map(day, range(len(table))))).to_parquet(results / "features.parquet")
    assert set(compare(results, out=tmp_path / "compared").changes["match"]) == {"fovea"}


def test_a_radial_scan_and_a_volume_are_compared_with_each_other(tmp_path):
    row = changes(run(tmp_path, {"star": ramp(star(12), 0), "volume": ramp(raster(13), 1, thicker_um=6)})).iloc[0]
    assert row[RETINA].tolist() == pytest.approx([6] * 9, abs=0.3)


def test_the_visits_screen_shows_the_same_changes(clinic, tmp_path):
    results, table = shutil.copytree(clinic[0], tmp_path / "run"), clinic[1]
    ids = scan_ids(results)
    with reading(results) as reader:
        view = reader.get(f"scans/{ids['dome']}/difference", earlier=ids["first"])
        assert list(view["change"]["subfields_um"].values()) == pytest.approx(table.loc["dome", RETINA].tolist())
        first, _, dome, stranger = reader.get(f"scans/{ids['dome']}/visits")["visits"]
        name = "retina_thickness_inner_nasal_mean"
        assert dome[name] - first[name] == pytest.approx(table[f"{name}_change"]["dome"])
        assert (stranger["match"], stranger[name]) == ("A different eye", None)
        refused = reader.http.get(f"/api/scans/{ids['stranger']}/difference?earlier={ids['first']}")
        assert "check the patient id" in refused.text
