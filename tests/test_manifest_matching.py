import dataclasses
import datetime

import pytest
from phantoms import ramp_phantom, raster, write_vol
from PIL import Image

from oct_pipeline.readers.discovery import discover
from oct_pipeline.readers.manifest_matching import match_manifest

SCAN = ramp_phantom(raster(1, ascans=32), date=datetime.date(2021, 3, 4))


def match(tmp_path, text, images=()):
    for name in images:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (64, 40)).save(tmp_path / name)
    (tmp_path / "m.csv").write_text(text)
    sources, details, problems = match_manifest(tmp_path / "m.csv", discover([tmp_path / "in"]))
    return {source.name: details.get(source) for source in sources}, dict(problems)


def test_a_line_may_name_a_stacks_only_image_or_any_folder_above(tmp_path):
    text = "source,patient,eye\nin/p1/scan.png,1,OS\nin/p2,2,OS\nin/p2/visit2,,OD"
    found, problems = match(tmp_path, text, ["in/p1/scan.png", "in/p2/visit1/1.png", "in/p2/visit2/1.png"])
    assert {name: (details.patient, details.eye) for name, details in found.items()} == {
        "in/p1": ("1", "OS"),
        "in/p2/visit1": ("2", "OS"),
        "in/p2/visit2": ("2", "OD"),
    }
    assert problems == {}


def test_a_line_for_each_image_gives_a_line_scan_each(tmp_path):
    text = "source,patient,eye,axial_um,lateral_um\nin/a.png,1,OD,3.9,11\nin/b.png,2,OS,3.9,12"
    found, _ = match(tmp_path, text, ["in/a.png", "in/b.png"])
    assert {name: details.spacing_um[1] for name, details in found.items()} == {"in/a.png": 11, "in/b.png": 12}


def test_equal_lines_with_a_bscan_spacing_are_one_volume(tmp_path):
    text = "source,eye,axial_um,lateral_um,bscan_um\nin/1.png,OS,3.9,11,120\nin/2.png,OS,3.9,11,120"
    found, _ = match(tmp_path, text, ["in/1.png", "in/2.png"])
    assert {name: details.eye for name, details in found.items()} == {"in": "OS"}


def test_a_line_for_one_image_of_a_volume_is_never_ignored(tmp_path):
    found, problems = match(tmp_path, "source,eye\nin/1.png,OS", ["in/1.png", "in/2.png"])
    assert found == {}
    assert "only some of its images" in problems["in"]


def test_a_line_that_applies_to_nothing_is_listed_unless_it_lies_outside_the_inputs(tmp_path):
    write_vol(tmp_path / "in/a.vol", SCAN)
    (tmp_path / "in/notes.txt").touch()
    _, problems = match(tmp_path, "source,eye\nin/notes.txt,OD\nin/b.vol,OD\nother,OD", ["other/1.png"])
    assert list(problems) == ["in/notes.txt", "in/b.vol"]


@pytest.mark.parametrize(
    ("column", "value", "change", "cause"),
    [
        ("axial_length_mm", "24", {"eye": "OS"}, "both eyes"),
        ("date", "2021-03-25", {"date": datetime.date(2022, 1, 1)}, "several visits"),
        ("age", "71", {"date": datetime.date(2022, 1, 1)}, "several visits"),
        ("patient", "9", {"patient": "b"}, "several patients"),
        ("date", "2021-03-25", {"eye": "OS"}, None),
        ("axial_length_mm", "24", {"date": datetime.date(2022, 1, 1)}, None),
    ],
)
def test_one_line_does_not_speak_for_two_eyes_visits_or_patients(tmp_path, column, value, change, cause):
    first = dataclasses.replace(SCAN, patient="a")
    write_vol(tmp_path / "in/p/1.vol", first)
    write_vol(tmp_path / "in/p/2.vol", dataclasses.replace(first, **change))
    found, problems = match(tmp_path, f"source,{column}\nin/p,{value}")
    assert (len(found), [cause in reason for reason in problems.values()]) == ((0, [True, True]) if cause else (2, []))


def test_one_date_is_not_given_to_two_undated_stacks_of_one_eye(tmp_path):
    images = ["in/p/a/1.png", "in/p/b/1.png"]
    assert len(match(tmp_path, "source,date,eye\nin/p,2021-03-25,OD", images)[1]) == 2
    assert match(tmp_path, "source,date,eye\nin/p,2021-03-25,OD\nin/p/b,,OS")[1] == {}


def test_the_manifest_of_another_batch_with_the_same_names_is_not_applied(tmp_path):
    for batch in ("first", "second"):
        write_vol(tmp_path / batch / "in/a.vol", SCAN)
    (tmp_path / "first/m.csv").write_text("source,patient\nin/a.vol,A")
    sources, _, problems = match_manifest(tmp_path / "first/m.csv", discover([tmp_path / "second/in"]))
    assert (sources, ["leads to another file" in reason for _, reason in problems]) == ([], [True])
