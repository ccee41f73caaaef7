import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from oct_pipeline import InputError, cohort
from oct_pipeline.cli import app
from oct_pipeline.results.feature_table import COLUMNS

DAY = pd.Timestamp("2024-01-10")


def results(folder, *scans):
    usual = {
        "patient": "a",
        "eye": "OD",
        "date": DAY,
        "qc": "pass",
        "qc_reasons": "",
        "settings": "center=fovea",
        "review": "",
        "corrected": False,
        "pattern": "volume",
        "direction": "horizontal",
    }
    rows = [usual | {"scan_id": f"s{k}", "source": f"{k}.vol"} | scan for k, scan in enumerate(scans)]
    pd.DataFrame(rows).reindex(columns=list(COLUMNS)).astype({"date": "date32[pyarrow]"}).to_parquet(
        folder / "features.parquet"
    )
    return folder


def visits(*rows, columns=("patient", "eye", "date", "value")):
    return pd.DataFrame(
        [(who, eye, DAY + pd.Timedelta(days=day), value) for who, eye, day, value in rows], columns=list(columns)
    )


def test_a_scan_takes_the_nearest_visit_of_its_own_eye(tmp_path):
    scans = results(
        tmp_path,
        {},
        {"eye": "OS"},
        {"patient": "b"},
        {"patient": "007"},
        {"patient": ""},
        {"qc": "fail", "patient": "c"},
    )
    clinic = visits(
        ("a", "R", -3, 1), ("a", "R", 3, 2), ("a", "L", 9, 3), ("b", "R", 15, 4), ("7", "R", 0, 5), ("c", "R", 0, 6)
    )
    found = cohort(clinic, scans=scans)
    assert found.table[["patient", "eye", "value", "the table_days_apart"]].to_numpy().tolist() == [
        ["a", "OD", 1, -3],
        ["a", "OS", 3, 9],
    ]
    assert found.table["settings"].tolist() == ["center=fovea"] * 2
    reasons = found.unmatched.query("table == 'scans'").set_index("source")["reason"]
    for source, cause in {
        "2.vol": "within 14 days",
        "3.vol": 'has "7"',
        "4.vol": "no patient id",
        "5.vol": "failed QC",
    }.items():
        assert cause in reasons[source]
    assert found.unmatched["line"].dropna().tolist() == [2, 4, 5, 6]
    assert cohort(clinic, scans=scans, loose_ids=True, tolerance_days=15).table["value"].tolist() == [5, 1, 3, 4]


def test_a_table_of_patients_joins_each_eye_and_rows_that_disagree_give_nothing(tmp_path):
    people = pd.DataFrame({"id": ["a", "a"], "age": [70, 70], "sex": ["f", "m"]})
    found = cohort(people, scans=results(tmp_path, {}, {"eye": "OS"}))
    assert found.table["age"].tolist() == [70, 70] and found.table["sex"].isna().all()
    assert "left empty: sex" in found.unmatched["reason"].item()


def test_two_line_scans_make_one_row(tmp_path):
    line = {"pattern": "line"}
    across = line | {"choroid_subfoveal": 200, "choroid_nasal_3mm": 110}
    down = line | {"direction": "vertical", "choroid_subfoveal": 220, "choroid_superior_3mm": 190}
    doubted = across | {"qc": "review", "choroid_subfoveal": 999}
    (row,) = cohort(visits(("a", "OD", 0, 1)), scans=results(tmp_path, doubted, down, across)).table.to_dict("records")
    names = ("subfoveal_horizontal", "subfoveal_vertical", "subfoveal", "nasal_3mm", "superior_3mm")
    assert [row[f"choroid_{name}"] for name in names] == [200, 220, 210, 110, 190]


LOG = ("patient", "eye", "date", "injection")


@given(st.lists(st.tuples(st.integers(-40, 420), st.booleans()), min_size=1))
def test_injections_are_counted_from_day_0_to_day_364(tmp_path_factory, log):
    log = [(0, False), *log]
    fellow = [("a", "OS", day, "yes") for day in (0, 10, 365)]
    days = sorted({day for day, _ in log if day >= 0})
    has_gap = any(later - day > 366 for day, later in itertools.pairwise(days))
    table = visits(*fellow, *[("a", "OD", day, "yes" if given else "no") for day, given in log], columns=LOG)
    found = cohort(table, scans=results(tmp_path_factory.mktemp("r"), {}, {"eye": "OS"}))
    expected = {"OS": 2}
    if days[-1] >= 365 and not has_gap:
        expected["OD"] = len({day for day, given in log if given and 0 <= day < 365})
    else:
        assert ("over a year" if has_gap else "follow-up is shorter") in found.unmatched["reason"].iloc[-1]
    assert found.table.set_index("eye")["injections_12m"].to_dict() == expected


def test_an_unrecorded_injection_sets_the_eye_aside():
    rows = [(who, "OD", day, value) for who in "ab" for day, value in ((0, "yes"), (40, "no"), (400, "yes"))]
    found = cohort(visits(*rows, ("b", "OD", 60, None), columns=LOG))
    assert found.table[["patient", "injections_12m"]].to_numpy().tolist() == [["a", 1]]
    assert "does not say whether" in found.unmatched["reason"].item()


def test_a_list_of_injections_alone_takes_follow_up_from_other_visits():
    injections = visits(
        ("a", "OD", 0, 1), ("a", "OD", 30, 1), ("b", "OD", 500, 1), columns=("patient", "eye", "injection_date", "n")
    )
    found = cohort([visits(("a", "OD", 0, 1), ("a", "OD", 380, 2)), injections])
    assert found.table[["value", "injections_12m"]].to_numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pd.DataFrame({"id": "a", "time": [0, 4, 8, 400], "inj": "y"}), "does not look like days"),
        (pd.DataFrame({"id": "a", "day": [0, 400], "inj": "y"}), "day offsets but scans has dates"),
        (visits(("a", "", 0, "y"), ("a", "", 400, "n"), columns=LOG).drop(columns="eye"), "which eye was injected"),
        (visits(("a", "OD", 0, "steroid"), columns=LOG), "anti-VEGF"),
    ],
)
def test_a_count_that_could_be_wrong_is_refused(tmp_path, table, cause):
    with pytest.raises(InputError, match=cause):
        cohort(table, scans=results(tmp_path, {}, {"eye": "OS"}))


def test_the_command_does_not_overwrite_its_input(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,x\na,1\n")
    assert CliRunner().invoke(app, ["cohort", str(path), "--out", str(path)]).exit_code == 2
    assert path.read_text() == "id,x\na,1\n"


def test_the_published_counts_are_rebuilt_from_the_visits(data, tmp_path):
    folder = data / "tables/moorfields_amd_12y"
    assert CliRunner().invoke(app, ["cohort", str(folder / "amd.csv"), "--out", str(tmp_path / "c.csv")]).exit_code == 0
    ours, published = (
        pd.read_csv(tmp_path / "c.csv", index_col=0),
        pd.read_csv(folder / "injections_year1.csv", index_col=0),
    )
    # The publishers kept the eyes that were not seen for over a year.
    seen = pd.read_csv(folder / "amd.csv").sort_values("time")
    gaps = seen.groupby("patID")["time"].diff(-1)[seen["time"] < 365] < -366
    published = published.drop(index=seen["patID"][gaps.index[gaps]])
    assert ours["injections_12m"].to_dict() == published["inj_year1"].to_dict()
    assert np.array_equal(ours["va"][published.index], published["va_baseline"])
    assert pd.read_csv(tmp_path / "c_unmatched.csv")["reason"].str.startswith("set aside").sum() == 7802 - len(
        published
    )


@pytest.mark.parametrize("headings", [("Operated eye", "Date of exam"), ("Which", "When")])
def test_a_column_of_eyes_or_dates_is_never_left_out_of_the_join_unasked(tmp_path, headings):
    table = visits(("a", "L", 0, 1), ("a", "R", 1000, 2), ("a", "R", 1, 3), columns=("patient", *headings, "value"))
    scans, named = results(tmp_path, {}), {}
    if headings[0] == "Which":
        for role, heading in zip(("eye", "date"), headings, strict=True):
            with pytest.raises(InputError, match=f'--{role} "{heading}"'):
                cohort(table, scans=scans, **named)
            named[role] = heading
        assert cohort(table[:1], scans=scans, not_keys=headings).table["value"].tolist() == [1]
    assert cohort(table, scans=scans, **named).table["value"].tolist() == [3]


def test_only_a_drugs_name_counts_as_an_injection():
    texts = ["Eylea", "aflibercept 2 mg", "Eylea declined", "Lucentis next visit", "no", "no"]
    log = visits(*[("a", "OD", 80 * k, text) for k, text in enumerate(texts)], columns=LOG)
    with pytest.raises(InputError, match=r'"Eylea declined" does not say.*Lucentis next visit'):
        cohort(log)
    assert cohort(log, not_injected=texts[2:4]).table["injections_12m"].tolist() == [2]


def test_a_log_is_not_split_by_the_spelling_of_an_id():
    def log(first, second):
        return visits((first, "OD", 0, "y"), (second, "OD", 100, "y"), (first, "OD", 366, "n"), columns=LOG)

    assert cohort(log("P02", "p02")).table["injections_12m"].tolist() == [2]
    with pytest.raises(InputError, match="--loose-ids if they are, or --exact-ids"):
        cohort(log("007", "7"))
    assert cohort(log("007", "7"), loose_ids=True).table["injections_12m"].tolist() == [2]
    assert cohort(log("007", "7"), exact_ids=True).table["injections_12m"].tolist() == [1]
    with pytest.raises(InputError, match="unsafe"):
        cohort(pd.DataFrame({"id": ["007", "7"], "age": [70, 50]}), loose_ids=True)
    with pytest.raises(InputError, match="rounded by a spreadsheet"):
        cohort(log("1.23457E+11", "1.23457E+11"))


def test_no_predictor_comes_from_inside_the_counted_year(tmp_path):
    days = (("a", -13), ("a", 2), ("b", 12), *((who, day) for who in "ab" for day in (200, 400)))
    log = visits(*[(who, "OD", day, "yes") for who, day in days], columns=LOG).assign(iop=[day for _, day in days])
    found = cohort(log, scans=results(tmp_path, {}, {"patient": "b"}))
    assert found.table["iop"].tolist() == pytest.approx([-13, np.nan], nan_ok=True)
    assert (
        found.table["injections_12m"].tolist() == [2, 2] and "inside the counted year" in found.unmatched["reason"][0]
    )


def test_a_visit_that_was_entered_thrice_is_one_row():
    found = cohort(visits(("a", "OD", 0, 70), ("a", "R", 0, 70), ("b", "OD", 0, 70), ("b", "OD", 0, 35)))
    assert found.table["value"].tolist() == pytest.approx([70, np.nan], nan_ok=True)
    assert found.unmatched["line"].tolist() == [3] and "line 2, 4" in found.notes[0]


def test_a_feature_table_of_a_later_format_is_refused(tmp_path):
    features = pd.read_parquet(results(tmp_path, {}) / "features.parquet")
    features.attrs["format_version"] = 99
    features.to_parquet(tmp_path / "features.parquet")
    with pytest.raises(InputError, match="newer"):
        cohort(visits(("a", "OD", 0, 1)), scans=tmp_path)


def test_a_log_is_counted_or_says_why_not():
    rows = [("a", "OD", 80 * k, text) for k, text in enumerate(["Eylea", "-", None, "none", "Eylea", "none"])]
    with pytest.raises(InputError, match='--date "DOS"'):
        cohort(visits(*rows, columns=("patient", "eye", "DOS", "injection")))
    log = visits(*rows, columns=("patient", "eye", "date", "drug"))
    assert '--injection "drug"' in cohort(log).notes[0]
    with pytest.raises(InputError, match='--not-injected ""'):
        cohort(log, injection="drug")
    assert cohort(log, injection="drug", not_injected=["", "-"]).table["injections_12m"].tolist() == [2]


@pytest.mark.parametrize(
    ("heading", "given", "not_given"),
    [
        ("Injection (1=not given, 2=given)", "2", "1"),
        ("Injection", "Vabysmo (faricimab-svoa)", "no"),
        ("Inj", "✓", None),
    ],
)
def test_an_injection_is_counted_however_the_clinic_marks_it(heading, given, not_given):
    rows = [("a", "OD", 100 * k, text) for k, text in enumerate([given, not_given, given, given, not_given])]
    assert cohort(visits(*rows, columns=(*LOG[:3], heading))).table["injections_12m"].tolist() == [3]


@pytest.mark.parametrize("columns", [{"Injection": "Y", "Injected eye": "OD"}, {"Injection": "Eylea OD"}])
def test_an_injection_repeated_on_both_eyes_rows_counts_for_the_eye_that_it_names(columns):
    log = visits(*[("a", eye, day, 70) for day in (0, 30, 200, 400) for eye in ("OD", "OS")]).assign(**columns)
    counts = cohort(log, injected="Eylea OD").table.set_index("eye")["injections_12m"]
    assert counts.to_dict() == {"OD": 3, "OS": 0}
    with pytest.raises(InputError, match="no injected row of its own"):
        cohort(log[log["eye"] == "OS"], injected="Eylea OD")
