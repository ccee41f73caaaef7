import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oct_pipeline import InputError, cohort
from oct_pipeline.tables.dates import parse_dates
from oct_pipeline.tables.numbers import decimal_marks, parse_number

CLEAN = pd.DataFrame(
    {
        "patient": ["007", "7", "A-1"],
        "eye": ["OD", "OS", "OD"],
        "date": pd.to_datetime(["2024-03-25", "2024-01-02", "2023-12-31"]),
        "iop": [14.5, np.nan, 1200.25],
    }
)


def read(tmp_path, text, **options):
    (tmp_path / "t.csv").write_text(text, "utf-8", newline="")
    return cohort(tmp_path / "t.csv", **options).table


def assert_clean(table):
    assert table.rename(columns=str.lower).astype(str).to_dict("list") == CLEAN.astype(str).to_dict("list")


@pytest.mark.parametrize(
    "text",
    [
        "patient,eye,date,iop\n007,OD,2024-03-25,14.5\n7,OS,2024-01-02,\nA-1,OD,2023-12-31,1200.25\n",
        "\ufeffClinic, spring\r\nPatient: all\r\n\r\nPatient ID;Side;Visit date;IOP\r\n007;R;25.03.2024;14,5\r\n;;;\r\n"
        "7;l;2.1.2024;n/a\r\nA-1;RIGHT;31.12.2023;1.200,25\r\nMean;;;607,4\r\nExported on: Monday\r\n",
        'pid\tlaterality\tdate\tiop\n 007 \tright\t3/25/24\t14.5\n7\tleft\t1/2/24\tNULL\nA-1\tRE\t12/31/23\t"1,200.25"',
        "id,eye,date,iop\n007,ＯＤ,2024-03-25,１４.５\n7,OS.,2024-01-02,\nA-1,Rt,2023-12-31,1200.25\nRt = right\n",
        'id,eye,date,iop\n="007",OD,2024-03-25,14.5\n="7",OE,2024年1月2日,\nA-1,OD,2023-12-31,1200.25',
        "ID|Eye|Date|IOP\n007|od|25 Mar 2024|+14.5\nID|Eye|Date|IOP\n7|os|Jan 2, 2024|unknown\nA-1|od|45291|1.20025e3",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert_clean(read(tmp_path, text))


def test_parquet_and_a_workbook_with_a_sheet_of_notes_read_the_same(tmp_path):
    CLEAN.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="Read me")
        CLEAN.to_excel(book, sheet_name="Visits", startrow=2, startcol=1, index=False)
    for source in (tmp_path / "t.parquet", tmp_path / "t.xlsx", tmp_path / "t.xlsx#visits", CLEAN):
        assert_clean(cohort(source).table)


def test_a_merged_id_speaks_for_both_eyes(tmp_path):
    book = openpyxl.Workbook()
    for row in [["patient", "eye", "iop"], ["a", "R", 1.234], [None, "L", "15,5"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "t.xlsx")
    assert cohort(tmp_path / "t.xlsx").table.to_numpy().tolist() == [["a", "OD", 1.234], ["a", "OS", 15.5]]


@pytest.mark.parametrize(
    ("text", "cause", "mend", "expected"),
    [
        ("id,date\na,01/02/2024", "line 2.*more than one way", {"date_order": "dmy"}, pd.Timestamp("2024-02-01")),
        ("id,va\na,0.5\nb,0.1", "logMAR or decimal", {"acuity": {"va": "decimal"}}, pytest.approx(69.95, abs=0.01)),
        ("id,eye\na,1\nb,0", "which code is the right eye", {"right_eye": "0"}, "OS"),
        ("id,x\na,1\n,2\nb,3\n,4", "blank in 2 of 4", {"fill_down": True}, 1),
        ("pid,mrn\na,b", "pid or mrn", {"patient": "mrn"}, "a"),
    ],
)
def test_what_is_ambiguous_is_refused_until_the_user_says(tmp_path, text, cause, mend, expected):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)
    assert read(tmp_path, text, **mend).iloc[0, -1] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,date\na,25/01/2024\nb,01/25/2024", "line 3.*order of the others"),
        ("id,va\na,70\nb,0.3", "mix scales"),
        ("id,Eye 1 (left=1 right=2),eye\na,1,2", "which code is the right eye"),
        ("id,va\na,6/6\nb,6/9\nc,2024-12-06", "made a date of a fraction"),
        ("id,va\na,06-Jun\nb,Jun-60\nc,06-Sep", "made a date of a fraction"),
        ("id,va\na,45449\nb,22068\nc,45541", "made a date of a fraction"),
        ("id,logmar\na,0.1\nb,about 0.3\nc,0.2", "not an acuity"),
        ("id,date\na,2024-01-05\nb,1900-01-01", "cannot be a visit"),
        ("id,x\na,1\n〃,2", "fill-down"),
        ("id,x,X\na,1,2", "more than one column"),
        ("id,x\n", "no rows"),
        ('id,note\na,ok\nb,"5 letters\nc,ok\n', "never closed, after line 2"),
        ("name,x\na,1", "no header line"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("VA", "85 70 35 CF"),
        ("logMAR", "0 0.3 1.0 hm"),
        ("VA decimal", "1.0 0.5012 0.1 LP"),
        ("Visus decimal", "1.0 0.5p 0.1 HBW"),
        ("Visus", "10/10 5/10 1/10 FZ"),
        ("BCVA", "6/6pt 6/12p 6/60 HBW"),
        ("BCVA", "20/20 6/12 6/60 NLP"),
        ("BCVA", "6/6 20/50+5 20/160-5 CF"),
    ],
)
def test_every_acuity_scale_gives_the_same_letters(tmp_path, heading, cells):
    table = read(tmp_path, f"id,{heading}\n" + "\n".join(f"{k},{cell}" for k, cell in enumerate(cells.split())))
    assert table.iloc[:, -1].tolist() == pytest.approx([85, 70, 35, 0], abs=0.2)


def test_wide_columns_become_rows(tmp_path):
    table = read(
        tmp_path, "id,k1,cst_baseline_od,cst_m3_od,cst_baseline_os,cst_m3_os\na,44,1,2,3,", wide=["eyes", "visits"]
    )
    assert table[["eye", "weeks", "cst", "k1"]].to_numpy().tolist() == [
        ["OD", 0, 1, 44],
        ["OD", 13.04, 2, 44],
        ["OS", 0, 3, 44],
    ]


def test_text_stays_text_in_the_output_and_reads_back(tmp_path):
    read(tmp_path, 'id,=note\n=1+1,"@SUM(A1)"\n', out=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").to_dict("records") == [{"patient": "'=1+1", "'=note": "'@SUM(A1)"}]
    assert cohort(tmp_path / "out.csv").table.iloc[0].tolist() == ["=1+1", "@SUM(A1)"]


@given(
    st.lists(st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)), min_size=1),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y-%m-%d", "%d-%b-%Y", "%y-%m-%d", "%Y%m%d"]),
)
def test_dates_are_read_rightly_or_refused(dates, form):
    written = {date.strftime(form): date for date in dates}
    try:
        assert parse_dates(written) == written
    except InputError as error:
        assert "more than one way" in str(error) and "%Y-" not in form and "%b" not in form


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_are_read_in_any_country(cents, marks):
    texts = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    assert [parse_number(text, decimal_marks(texts)) for text in texts] == [value / 100 for value in cents]


def test_the_published_tables_are_read_rightly_or_refused(data):
    def table(name, **options):
        return cohort(data / "tables" / name, count_injections=False, **options).table

    oct_volumes = table("moorfields_amd_oct/AMD_baseline.csv")
    assert (len(oct_volumes), oct_volumes["VA_ETDRS"].isna().sum(), (oct_volumes["eye"] == "OD").sum()) == (
        2966,
        232,
        1523,
    )
    published, tidied = (
        table("moorfields_amd_10y/Moorfields_AMD_Database_10_years.csv"),
        table("moorfields_amd_10y/amd3.csv"),
    )
    by_pandas = pd.read_csv(data / "tables/moorfields_amd_10y/amd3.csv")
    assert published["va"].sum() == by_pandas["va"].sum() and published["patient"].nunique() == 103
    assert len(tidied) == len(by_pandas.drop_duplicates(["patID", "eye", "time"]))
    with pytest.raises(InputError, match="right eye"):
        table("moorfields_amd_2y/Moorfields_AMD_Database_1.csv")
    with pytest.raises(InputError, match="Baseline, Follow-up"):
        table("grape/VF and clinical information.xlsx")
    grape = table("grape/VF and clinical information.xlsx#Baseline")
    assert len(grape) == 263 and grape.loc[0, ["OCT RNFL thickness S", "VF 0", "IOP"]].tolist() == [104, 21, 14.7]
    lengths = table("orthok/pone.0218140.s001.xlsx#AXL", fill_down=True)
    assert lengths.loc[1, ["patient", "eye"]].tolist() == ["#1", "OS"]
    # The sheet's own footer has this average.
    assert lengths["Pre C AXL"].mean() == pytest.approx(24.206153846)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_text_saved_by_excel_on_windows_is_read(tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes("id;CMT (µm);note\r\nMüller;250,5;±5 €\r\n".encode(encoding))
    assert cohort(tmp_path / "t.csv").table.to_dict("records") == [
        {"patient": "Müller", "CMT (µm)": 250.5, "note": "±5 €"}
    ]


@pytest.mark.parametrize(
    "heading",
    ["Eye (left=1, right=2)", "Eye (right=2; left=1)", "Eye [1=OS 2=OD]", "Eye (L/R = 1/2)", "Eye (2=R)", "os1od2"],
)
def test_a_heading_that_explains_the_eyes_codes_is_followed(tmp_path, heading):
    table = read(tmp_path, f'id,"{heading}"\na,1\nb,2', eye=heading)
    assert table["eye"].tolist() == ["OS", "OD"]


def test_a_year_of_two_digits_puts_no_birth_after_the_visit(tmp_path):
    table = read(tmp_path, "id,dob,date\na,25/03/45,14/02/21\nb,13-Jul-38,15/02/21\nc,01/01/20,15/02/21")
    assert table["dob"].dt.year.tolist() == [1945, 1938, 1920] and (table["date"].dt.year == 2021).all()


def test_dates_that_a_spreadsheet_half_converted_are_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "date"], ["a", "25/01/2024"], ["a", datetime.date(2024, 3, 2)], ["a", "28/02/2024"]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"line 3.*swapped day and month"):
        cohort(tmp_path / "t.xlsx", date_order="dmy")


def test_snellen_denominators_are_no_letters(tmp_path):
    expected = pytest.approx([85, 35, 69.95, 0], abs=0.01)
    assert read(tmp_path, "id,VA (6/x)\na,6\nb,60\nc,12\nd,CF").iloc[:, -1].tolist() == expected
    for cells in ("6/6 6/60 12 CF", "6 60 12 CF"):
        text = "id,va\n" + "\n".join(f"{k},{cell}" for k, cell in enumerate(cells.split()))
        with pytest.raises(InputError, match="letters or Snellen denominators"):
            read(tmp_path, text)
        assert read(tmp_path, text, acuity={"va": "6/x"})["va_letters"].tolist() == expected


def test_headings_with_the_visit_first_or_a_unit_become_rows(tmp_path):
    table = read(tmp_path, "id,Baseline CST (µm),Month 3 CST (µm),1 year cst (µm)\na,1,2,3", wide=["visits"])
    assert table[["weeks", "CST (µm)"]].to_numpy().tolist() == [[0, 1], [13.04, 2], [52.18, 3]]


def test_a_line_of_units_belongs_to_the_headings(tmp_path):
    assert read(tmp_path, "id,al,va\n,mm,(logMAR)\na,24.1,0.3").to_dict("records") == [
        {"patient": "a", "al (mm)": 24.1, "va (logMAR)": 0.3, "va (logMAR)_letters": 70}
    ]


def test_a_clinics_own_words_can_be_explained(tmp_path):
    text = "id,va\na,6/6\nb,fingers\nc,hand\nd,6/60"
    with pytest.raises(InputError, match=r'--recode "va:fingers=VALUE".*Likewise: hand'):
        read(tmp_path, text)
    assert read(tmp_path, text, recode={"va": {"Fingers": "CF", "hand": "HM"}})["va_letters"].tolist() == [85, 0, 0, 35]


def test_filling_down_carries_the_eye_and_the_other_eyes_date(tmp_path):
    text = "id,eye,date,x\na,R,2024-01-01,1\n,,2024-02-01,2\n,L,,3\nb,,2024-01-01,4\n"
    table = read(tmp_path, text, fill_down=True)
    assert table.assign(date=table["date"].dt.month).to_numpy().tolist() == [
        ["a", "OD", 1, 1],
        ["a", "OD", 2, 2],
        ["a", "OS", 2, 3],
    ]


def test_fractions_are_acuities_only_if_they_are_snellens_or_the_user_says_so(tmp_path):
    text = "id,pain,AV\na,5/10,5/10\nb,2/10,10/10"
    table = read(tmp_path, text, acuity={"AV": "decimal"})
    assert list(table) == ["patient", "pain", "AV", "AV_letters"]
    assert table["AV_letters"].tolist() == pytest.approx([69.95, 85], abs=0.01)
