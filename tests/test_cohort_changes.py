import numpy as np
import pandas as pd
import pytest

from oct_pipeline import InputError, cohort

CHANGES = """\
scan_id,baseline_scan_id,patient,eye,date,baseline_date,days,match,irf_nl_3mm_change,choroid_subfoveal_change
s1,s0,007,OD,2020-01-01,2020-01-01,0,vessels,1.5,2
s2,s0,007,OD,2020-02-01,2020-01-01,31,vessels,-40.5,
s3,s9,007,OD,2020-02-01,2020-01-01,31,vessels,,-8
s4,s0,007,OD,2020-04-01,2020-01-01,91,vessels,-90.25,-11
s5,s0,007,OD,2020-05-01,2020-01-01,121,different_eye,,
s6,s8,007,OS,2020-01-20,2020-01-01,19,fovea,5,5
"""
VISITS = pd.DataFrame(
    {"id": "007", "eye": "R", "date": ["2020-01-31", "2020-02-01", "2020-03-31", "2020-06-01"], "crt": [1, 2, 3, 4]}
)


@pytest.fixture(params=["as written", "as a spreadsheet saved it"])
def changes(request, tmp_path):
    text = CHANGES if request.param == "as written" else CHANGES.replace(",", ";").replace(".", ",")
    (tmp_path / "changes.csv").write_text(text)
    return tmp_path / "changes.csv"


def test_a_row_gets_the_latest_change_that_had_ended_by_its_day_and_never_a_later_one(changes):
    joined = cohort([VISITS, changes])
    expected = [[np.nan] * 4, [31, -40.5, -8, 0], [31, -40.5, -8, -59], [91, -90.25, -11, -61]]
    columns = ["change_days", "irf_nl_3mm_change", "choroid_subfoveal_change", "changes_days_apart"]
    np.testing.assert_array_equal(joined.table[columns], expected)
    assert joined.unmatched["line"].tolist() == [2, 6]


def test_named_first_the_changes_are_the_rows(changes):
    table = cohort([changes, VISITS]).table
    assert table[["change_days", "crt"]].to_numpy().tolist() == [[31, 2], [91, 3]]


def test_rows_without_dates_cannot_be_given_changes(changes):
    with pytest.raises(InputError, match="the cohort has no date"):
        cohort([VISITS.drop(columns="date").head(1), changes])
