"""What a study's report says, and the tables that describe its cohort."""

import base64
import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from oct_pipeline import predict, study
from oct_pipeline.studies.characteristics import characteristics
from oct_pipeline.studies.classify.eye_symmetry import eye_symmetry
from oct_pipeline.studies.config import load_config
from oct_pipeline.studies.data.study_table import read_study_table
from oct_pipeline.studies.kinds import study_kind

CLASSIFY = {"kind": "classify", "target": "y", "patient": "who", "predictors": ["x*"], "folds": 2, "inner_folds": 2}
FEATURE, WORDS = "os_min_inner_nasal_sd", "Outer segments: variability of minimum reflectivity, inner nasal"


def dataset(table):
    config = load_config(CLASSIFY)
    return study_kind("classify").dataset(read_study_table(table, config), config)


def text_of(path):
    """The words of a page."""
    page = re.sub(r"<style>.*?</style>", "", path.read_text("utf-8"), flags=re.S)
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


def drawn_text(folder):
    """matplotlib notes each text of an SVG in a comment."""
    return " ".join(
        text for path in folder.glob("figures/*") for text in re.findall("<!-- (.*) -->", path.read_text("utf-8"))
    )


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"who": range(120), FEATURE: rng.normal(20, 3, 120), "gender": rng.choice(["F", "M"], 120)})
    table["length"] = 25.3 + 0.4 * (table[FEATURE] - 20) + (table["gender"] == "M") + rng.normal(0, 0.5, 120)
    table["length"] = table["length"].mask(table[FEATURE] > 24)
    config = CLASSIFY | {"target": "length", "cuts": [26], "predictors": [FEATURE, "gender"]}
    out = tmp_path_factory.mktemp("study")
    return table, study(config | {"models": ["tree", "logistic"]}, table=table, out=out, workers=1)


def test_the_report_speaks_clinic_words_and_marks_the_saved_model(done):
    out = done[1].out
    text, drawn = text_of(out / "report.html"), drawn_text(out)
    results = text[: text.rindex("How the table was read")]
    assert WORDS in results and "Sensitivity" in results and "Calibration slope" in results
    assert not re.search(rf"\b({FEATURE}|recall|ppv|g_mean|brier)\b", results + drawn)
    assert "The saved model is Logistic regression" in text and re.search(r"Logistic regression\s+yes", text)
    assert "gender = female" in drawn and "gender = male" in drawn and "gender is male" in drawn
    assert "paper" not in text


def test_a_page_of_predictions_says_what_the_class_means(done, tmp_path):
    predict(done[1].out, done[0][:1], report=tmp_path / "why.html")
    picture = re.search(r"base64,([^\"]+)", (tmp_path / "why.html").read_text("utf-8"))[1]
    assert b"probability of length 26 or more" in base64.b64decode(picture)


def test_eyes_without_an_outcome_are_compared_with_those_kept(done):
    table, found = done
    row = found.tables["characteristics_kept_and_dropped"].set_index("predictor").loc[FEATURE]
    kept, dropped = (table[FEATURE][table["length"].notna() == is_kept] for is_kept in (True, False))
    assert row["dropped"].startswith(f"{dropped.mean():.4g} ")
    assert row["p"] == pytest.approx(stats.ttest_ind(kept, dropped, equal_var=False).pvalue)


def test_a_model_of_noise_is_not_said_to_beat_the_baseline_and_too_few_events_are_named(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(60, 8))).add_prefix("x").assign(who=range(60), y=[1, 0, 0, 0] * 15)
    found = study(CLASSIFY | {"models": ["logistic"]}, table=table, out=tmp_path, workers=1)
    assert "the model is not shown to be better than the baseline" in found.summary
    assert found.warnings[0].startswith("Too few events (patients with y = 1): 15 for 8 candidate")
    assert found.warnings[0] in text_of(tmp_path / "report.html")


@pytest.mark.parametrize("by_eye", [False, True])
def test_noise_differs_between_classes_one_time_in_twenty_however_many_rows_a_patient_has(by_eye):
    # Six near-equal rows for each patient. Under `by_eye`, a patient's two eyes may be in different classes.
    rng, who, eye = np.random.default_rng(0), np.arange(600) // 6, np.arange(600) // 3
    noise = rng.normal(size=(100, 400))[who] + rng.normal(0, 0.2, (600, 400))
    noise[:, 200:] = noise[:, 200:] > 0.3
    y = rng.random(200)[eye] < expit(3 * rng.normal(size=100))[who] if by_eye else rng.random(100)[who] < 0.5
    data = dataset(pd.DataFrame(noise).add_prefix("x").assign(who=who, y=y.astype(int)))
    found = characteristics(data, y.astype(int), ["no", "yes"])
    assert 0.02 < (found["p"].dropna() < 0.05).mean() < 0.08
    assert set(found["test"].dropna()) == ({"clustered"} if by_eye else {"Welch", "chi-square"})


def test_the_symmetry_of_the_eyes_is_the_share_of_variance_that_they_have_in_common():
    rng, who = np.random.default_rng(0), np.arange(2000) // 2
    shared = rng.normal(size=1000)[who]
    table = pd.DataFrame({"who": who, "eye": ["R", "L"] * 1000, "x_age": shared, "y": who % 2})
    (row,) = eye_symmetry(dataset(table.assign(x_choroid=2 * shared + rng.normal(size=2000)))).itertuples()
    assert row.predictor == "x_choroid" and row.pearson_r_low < 0.8 < row.pearson_r_high
