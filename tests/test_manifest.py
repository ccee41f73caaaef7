import datetime

import pytest

from oct_pipeline import InputError
from oct_pipeline.readers.manifest import Details, read_manifest

EXPECTED = {"a/b": Details("OD", (3.87, 11.5, 120), None, "007", datetime.date(2024, 3, 25))}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "m.csv").write_bytes(text.encode(encoding))
    return read_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize(
    "text",
    [
        "source,patient,date,eye,axial_um,lateral_um,bscan_um\na/b,007,2024-03-25,OD,3.87,11.5,120",
        "\ufeffSource;Patient;Date;Eye;Axial um;Lateral um;Bscan um\r\n"
        "a\\b\\;007;25.03.2024;right;3,87;11,5;120\r\n;;;\r\n",
        "Visits, spring\n\nsource\tpatient\tdate\teye\taxial_um\tlateral_um\tbscan_um\tnote\n\n"
        "./a/b\t 007 \t3/25/2024\tr\t3.87\t11.5\t120\tx",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("source,date\na,01/02/2024", "line 2.*more than one way"),
        ("source,date\na,March 2024", "more than one way"),
        ("source,date\na,45376", "date"),
        ("source,eye\na,both", "line 2: eye"),
        ("source,axial_um\na,3.9", "give both"),
        ("source,eye\na,OD\na,OS", "listed twice"),
        ("source,eye\na,b,OD", "more cells"),
        ("source,patient_id\na,7", "patient_id but no patient"),
        ("source,date\na,24.03.25", "year in full"),
        ("source,Auge\na,OS", "eyes in its column auge"),
        ("file,eye\na,OD", "no header line"),
    ],
)
def test_an_unclear_manifest_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_a_manifest_saved_by_excel_on_windows_is_read(tmp_path):
    assert list(read(tmp_path, "source\nMüller", "cp1252")) == ["Müller"]


def test_words_for_nothing_say_nothing(tmp_path):
    assert read(tmp_path, "source,patient,date,eye,direction,age\na,NA,n/a,-,NULL,NA") == {"a": Details()}
