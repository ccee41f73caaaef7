"""Every name that the project makes has words, and a user's own names stay as they are."""

import re
from pathlib import Path

import pytest

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.columns import FEATURES, MAPS


def test_every_feature_and_map_has_words_of_its_own():
    words = [clinic_words.column_words(name) for name in FEATURES] + [str(clinic_words.map_label(m)) for m in MAPS]
    assert [text for text in words if "_" in text] == []
    assert len(set(words)) == len(words)


def test_every_reason_in_the_manual_has_words():
    manual = (Path(__file__).parents[1] / "docs/outputs.md").read_text("utf-8")
    cells = re.findall(r"^\| (?:fail|review) \|([^|]+)\|", manual, re.MULTILINE)
    codes = re.findall(r"`(\w+)`", " ".join(cells))
    assert len(codes) > 10
    assert [code for code in codes if "_" in clinic_words.reason_words(code)] == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("os_min_inner_nasal_sd", "Outer segments: variability of minimum reflectivity, inner nasal"),
        ("inner_retina_thickness_outer_inferior_mean", "Inner retina: thickness, outer inferior"),
        ("srf_nl_3mm", "Subretinal fluid: volume in the central 3 mm"),
        ("choroid_nasal_1500um", "Choroid: thickness 1.5 mm nasal"),
        ("exudate_nl_1mm", "Hard exudate: volume in the central 1 mm"),
        ("body_height_um", "body_height_um"),
        ("line_of_therapy", "line_of_therapy"),
    ],
)
def test_columns(name, words):
    assert clinic_words.column_words(name, KNOWN_ANATOMY.with_lesion("exudate", words="Hard exudate")) == words


def test_a_reader_s_reason_is_kept_as_typed_and_metrics_keep_their_qualifiers():
    text = "rejected (inner_nasal (um) cut); unusual_thickness (median 90 um); eye_not_stated"
    expected = "Rejected (inner_nasal (um) cut); Unusual thickness (median 90 µm); Eye not stated"
    assert clinic_words.reason_words(text) == expected
    assert clinic_words.metric_words("test_macro_recall") == "Sensitivity, mean over classes, test set"
    assert clinic_words.metric_words("test_date") == "test_date"
