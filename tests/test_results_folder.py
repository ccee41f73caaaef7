"""A results folder over many runs: whose rows stay, and that a reader's decision stays with its export."""

import datetime
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import AXIAL_UM, banded, ramp_rows, raster, write_vol
from PIL import Image
from typer.testing import CliRunner

import oct_pipeline
from oct_pipeline import InputError
from oct_pipeline.batch import one_scan
from oct_pipeline.cli import app
from oct_pipeline.results.assign_ids import IdAssigner
from oct_pipeline.results.feature_table import COLUMNS, read_features
from oct_pipeline.results.source_index import Place, SourceIndex

STORED = Path(__file__).parent / "stored"
DAY = datetime.date(2021, 3, 4)
LINE = raster(1, ascans=32, lateral_um=100)


def scan(number, geometry=LINE, thicker_um=0, **details):
    """One pixel tells each number's images from the others'."""
    rows = ramp_rows(geometry)
    rows[0] -= thicker_um / AXIAL_UM
    made = banded(geometry, rows, **{"patient": f"p{number}", "date": DAY} | details)
    made.grey[0, 0, 0] = 10 + number
    return made


def run(*inputs, **options):
    return oct_pipeline.run(inputs, **{"out": "results", "surfaces": "device", "center": "scan"} | options)


def column(result, name):
    return result.features.set_index("source")[name].to_dict()


def decide(result, source, action="reject"):
    """Write a journal as `review` of 0.3.0 did."""
    row = result.features.set_index("source").loc[source]
    step = {"action": action, "who": "reader", "when": "2024-01-01T00:00:00Z", "why": "blurred; twice"}
    (result.out / "corrections").mkdir(exist_ok=True)
    journal = {"format_version": 1, "image_id": row["image_id"], "steps": [step]}
    (result.out / f"corrections/{row['scan_id']}.json").write_text(json.dumps(journal))
    return row["scan_id"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Works in a folder with two batches and a pseudonym key."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for number, name in enumerate(["january/a.vol", "january/b.vol", "february/a.vol"]):
        write_vol(Path(name), scan(number))
    Path("key").write_text("correct horse battery staple")


@pytest.fixture(params=[None, "key"], ids=["plain", "pseudonymised"])
def key(request):
    return {"pseudonym_key": request.param}


def test_rows_and_failures_of_inputs_that_are_not_named_stay(key):
    Path("january/bad.vol").touch()
    january = run("january", **key)
    shutil.rmtree("results/progress")
    both = run("february", **key)
    pd.testing.assert_frame_equal(both.features.iloc[:2], january.features)
    assert (len(both.features), both.work["kept"], len(both.failures)) == (3, 2, 0)
    assert len(pd.read_csv("results/features.csv")) == 3
    assert pd.read_csv("results/failures.csv")["source"].tolist() == january.failures["source"].tolist()
    Path("january/bad.vol").unlink()
    assert len(run("january", **key).features) == 3
    assert pd.read_csv("results/failures.csv").empty


def test_batches_of_one_name_both_stay_and_can_both_be_exported():
    for month in ("january", "february"):
        write_vol(Path(f"{month}-disk/export/a.vol"), scan(len(month)))
        result = run(f"{month}-disk/export")
    assert result.features["patient"].tolist() == ["p7", "p8"]
    assert oct_pipeline.export("results", out="nifti").failures.empty


def test_rows_stay_when_their_exports_are_unplugged_and_the_table_is_lost():
    january = run("january")
    shutil.rmtree("january")
    Path("results/features.parquet").unlink()
    pd.testing.assert_frame_equal(run("february").features.iloc[:2], january.features)


@pytest.mark.parametrize("change", [{"min_coverage": 0.5}, {"reflectivity": "raw"}, {"surfaces": "model"}])
def test_other_settings_stop_a_run_that_would_mix_them(change):
    run("january")
    before = {path: path.read_bytes() for path in Path("results").rglob("*.*")}
    with pytest.raises(InputError, match=r"rows from .*january \(2 in all\)"):
        run("february", **change)
    assert {path: path.read_bytes() for path in Path("results").rglob("*.*")} == before
    table = run("january", "february", **change).features
    assert (len(table), len(table[["settings", "reflectivity", "segmenter"]].drop_duplicates())) == (3, 1)
    assert run("february", drop_others=True).features["source"].tolist() == ["february/a.vol"]


def test_an_export_gone_from_a_named_folder_is_dropped_with_its_files_and_counted():
    gone = column(run("january", "february"), "scan_id")["january/b.vol"]
    Path("january/b.vol").unlink()
    done = CliRunner().invoke(app, "run january --out results --surfaces device --center scan")
    assert "Dropped:  1 whose exports are no longer among the inputs (january/b.vol)" in done.output
    assert sorted(read_features("results")["source"]) == ["february/a.vol", "january/a.vol"]
    assert not list(Path("results").rglob(f"{gone}*"))


def test_rows_that_change_hands_or_fail_are_announced():
    Path("m.csv").write_text("source,patient,date\njanuary/a.vol,A,2024-01-15")
    run("january", "february", manifest="m.csv")
    write_vol(Path("january/b.vol"), scan(9))
    Path("february/a.vol").write_bytes(b"cut")
    assert run("january", "february").changed == (
        "january/a.vol: patient from A to p0, date from 2024-01-15 to 2021-03-04",
        "january/b.vol: replaced by other images",
        "february/a.vol: gives no row any more",
    )
    assert run("january").changed == ()


def test_the_way_back_from_pseudonyms_is_not_overwritten():
    for inputs in (["january"], ["january", "february"]):
        oct_pipeline.inspect(inputs, pseudonym_key="key", out="links.csv")
    with pytest.raises(InputError, match="way back"):
        oct_pipeline.inspect("february", pseudonym_key="key", out="links.csv")
    assert len(pd.read_csv("links.csv")) == 3


def test_a_moved_archive_keeps_its_ids_and_decisions(key):
    shutil.copy("january/a.vol", "january/copy.vol")
    first = run("january", **key)
    original, other, copy = first.features["scan_id"]
    decide(first, first.features["source"][2])
    Path("january").rename("archive")
    shutil.copy("archive/a.vol", "archive/0-new-copy.vol")
    table = run("archive", min_coverage=0.7, **key).features
    assert table["scan_id"].tolist() == [f"{original}-3", original, other, copy]
    assert table["review"].tolist() == ["", "", "", "rejected"]


def test_a_copied_project_is_the_same_project(tmp_path, monkeypatch):
    decide(run("january"), "january/a.vol")
    monkeypatch.chdir(shutil.copytree(tmp_path / "project", tmp_path / "copy"))
    Path("january/b.vol").unlink()
    assert column(run("january"), "review") == {"january/a.vol": "rejected"}


def test_a_journal_stays_with_its_source_when_a_copy_sorts_earlier():
    original = decide(run("january"), "january/b.vol")
    shutil.copy("january/b.vol", "january/0.vol")
    table = run("january").features.set_index("source")
    assert table.loc["january/b.vol", ["scan_id", "qc", "review"]].tolist() == [original, "fail", "rejected"]
    assert table.loc["january/0.vol", ["scan_id", "qc", "review"]].tolist() == [f"{original}-2", "review", ""]
    assert f"a copy of {original}, which was rejected" in table.loc["january/0.vol", "qc_reasons"]


def test_deleting_a_rejected_copy_leaves_the_other_alone_and_it_comes_back_rejected():
    shutil.copy("january/a.vol", "january/0.vol")
    result = run("january")
    decide(result, "january/0.vol")
    decide(result, "january/a.vol", "accept")
    Path("january/0.vol").rename("aside.vol")
    assert column(run("january"), "review") == {"january/a.vol": "accepted", "january/b.vol": ""}
    Path("aside.vol").rename("january/0.vol")
    assert column(run("january"), "review")["january/0.vol"] == "rejected"


def test_decisions_follow_two_exports_that_swap_their_names():
    decide(run("january"), "january/a.vol")
    for old, new in ("ax", "ba", "xb"):
        Path(f"january/{old}.vol").rename(f"january/{new}.vol")
    assert column(run("january"), "qc") == {"january/a.vol": "pass", "january/b.vol": "fail"}


def test_a_journal_follows_a_new_date_and_is_restored_from_a_backup():
    decide(run("january"), "january/a.vol")
    shutil.copytree("results/corrections", "anew/corrections")
    Path("m.csv").write_text("source,date\njanuary/a.vol,2020-02-02")
    for out in ("results", "anew"):
        result = run("january", manifest="m.csv", out=out)
        assert (column(result, "qc"), result.dropped) == ({"january/a.vol": "fail", "january/b.vol": "pass"}, ())


def test_a_rejected_stack_that_is_mended_goes_to_review_and_its_exported_files_go():
    Path("stack").mkdir()
    for number, grey in enumerate(scan(0, raster(3, ascans=64, lateral_um=12, height_mm=0.2)).grey):
        Image.fromarray(grey).save(f"stack/{number}.png")
    Path("stack/2.png").rename("2.png")
    options = {"surfaces": "model", "eye": "OD", "spacing_um": (AXIAL_UM, 12, 100), "direction": "horizontal"}
    rejected = decide(run("stack", **options), "stack")
    Path("2.png").rename("stack/2.png")
    for _ in range(2):
        (row,) = run("stack", **options).features.to_dict("records")
        assert row["qc"] != "pass" and row["review"] == ""
        assert row["qc_reasons"].count(f'earlier_decision (rejected for "blurred, twice" as {rejected}') == 1
    assert Path(f"results/corrections/{rejected}.json").exists()
    assert not Path(f"results/scans/{rejected}.h5").exists()


def test_a_replaced_export_goes_to_review_until_a_reader_decides():
    decide(run("january"), "january/a.vol")
    write_vol(Path("january/a.vol"), scan(9))
    result = run("january")
    assert column(result, "qc") == {"january/a.vol": "review", "january/b.vol": "pass"}
    scan_id = decide(result, "january/a.vol", "accept")
    assert "blurred" in Path(f"results/pages/{scan_id}.html").read_text("utf-8")
    assert set(run("january").features["qc"]) == {"pass"}


@pytest.mark.parametrize("other", [{"patient": "q"}, {"date": datetime.date(2022, 1, 1)}])
def test_the_same_images_under_two_patients_or_dates_are_both_flagged(other):
    run("january")
    write_vol(Path("march/x.vol"), scan(0, **other))
    result = run("march")
    assert column(result, "qc") == {"january/a.vol": "review", "january/b.vol": "pass", "march/x.vol": "review"}
    assert f"under another {next(iter(other))}" in column(result, "qc_reasons")["january/a.vol"]
    write_vol(Path("march/x.vol"), scan(5))
    assert set(zip(*run("march").features[["qc", "qc_reasons"]].to_numpy().T, strict=True)) == {("pass", "")}
    assert not any('id="flags"' in page.read_text("utf-8") for page in Path("results/pages").glob("*.html"))


def test_different_eyes_under_one_id_eye_and_day_are_flagged_and_a_repeat_scan_is_not():
    volume = raster(13, ascans=64, lateral_um=100)
    for number, (patient, thicker_um) in enumerate([("1111", 0), ("1111", 20), ("real", 0), ("real", 3)]):
        write_vol(Path(f"in/{number}.vol"), scan(number, volume, thicker_um, patient=patient))
    table = run("in").features
    assert table["qc"].tolist() == ["review", "review", "pass", "pass"]
    assert table["qc_reasons"][0] == "different_eyes (2 scans of this patient, eye and day differ by 20 um)"


@pytest.mark.parametrize("lost", [["progress"], ["progress", "oct-pipeline.json", "sources.jsonl"]])
def test_a_pseudonymised_folder_keeps_to_its_key_whatever_is_deleted(lost):
    first = run("january", pseudonym_key="key")
    for path in (Path("results", name) for name in lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    Path("other").write_text("another secret that is long enough")
    for wrong in (None, "other"):
        with pytest.raises(InputError, match="pseudonym"):
            run("january", pseudonym_key=wrong)
    pd.testing.assert_frame_equal(run("january", pseudonym_key="key").features, first.features)
    assert not any(b"january" in path.read_bytes() for path in Path("results").rglob("*.*"))


def test_only_a_new_version_of_the_segmentation_segments_again(monkeypatch):
    def work_with(**versions):
        changed = current._replace(**versions)
        for module in ("one_scan", "run"):
            monkeypatch.setattr(f"oct_pipeline.batch.{module}.current_versions", lambda: changed)
        return run("february", surfaces="model").work

    current = one_scan.current_versions()
    assert work_with() == {"segmented": 1}
    assert work_with(package="99") == work_with(measurement=99) == {"measured": 1}
    assert work_with(segmentation=99) == {"segmented": 1}


def test_a_folder_of_0_3_0_opens_and_is_never_mixed_with_new_rows():
    shutil.unpack_archive(STORED / "results-v1.zip", ".")
    old = read_features("results")
    assert list(old.columns) == list(COLUMNS)
    assert set(old["reflectivity"]) == {"normalised"}
    assert set(old["method"]) == {"segmentation=1 measurement=1"}
    assert "min_coverage=0.8 rsap_window_um=60 subrpe_depth_um=200" in old["settings"][0]
    with pytest.raises(InputError, match="older method"):
        run("february")
    new = run("exports", "february").features
    assert new["scan_id"][:2].tolist() == old["scan_id"].tolist()
    assert new["reflectivity"].nunique() == 1 and new["reflectivity"][0] != "normalised"


def test_a_stopped_run_with_other_settings_must_end_before_the_folder_is_used(monkeypatch):
    run("january")
    with monkeypatch.context() as patched, pytest.raises(AttributeError):
        patched.delattr("oct_pipeline.batch.update_folder.FolderUpdate.write_tables")
        run("january", reflectivity="raw")
    with pytest.raises(InputError, match="finish it first"):
        oct_pipeline.export("results", out="nifti")
    with pytest.raises(InputError, match="other settings"):
        run("february")
    assert run("january", reflectivity="raw").work == {"resumed": 2}


def test_a_table_of_a_newer_format_is_refused():
    table = run("january").features
    table.attrs["format_version"] = 99
    table.to_parquet("results/features.parquet")
    with pytest.raises(InputError, match="newer oct-pipeline"):
        read_features("results")
    Path("visits.csv").write_text("patient,eye,date,va\np0,OD,2021-03-04,70")
    with pytest.raises(InputError, match="newer oct-pipeline"):
        oct_pipeline.cohort("visits.csv", scans="results")
    with pytest.raises(InputError, match="newer oct-pipeline"):
        run("february")


@settings(max_examples=60)
@given(st.lists(st.dictionaries(st.sampled_from("abcde"), st.sampled_from(["s1", "s2"])), min_size=2, max_size=4))
def test_a_source_that_keeps_its_content_keeps_its_id(tmp_path_factory, listings):
    out, before = tmp_path_factory.mktemp("index"), {}
    for contents in listings:
        places = {name: Place(f"in/{name}", f"/in/{name}", "/in") for name in contents}
        ids = IdAssigner(
            SourceIndex(out),
            places=places.values(),
            inputs=["/in"],
            method="",
            contents_at=lambda path, contents=contents: {contents[path[-1]]},
            disguised=False,
        )
        now = {(name, content): ids.assign(content, places[name], 0, patient="") for name, content in contents.items()}
        assert len(set(now.values())) == len(now)
        assert all(now[same] == before[same] for same in now.keys() & before.keys())
        before = now
