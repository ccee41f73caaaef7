"""Seeded damage to each format gives a result or a clear refusal. MUTATIONS sets the number of cases for each."""

import os
import random
import re
import signal
import sys

import psutil
import pytest
from containers import dicom_pair, e2e_records, write_dicom, write_e2e
from phantoms import ramp_phantom, raster, write_vol, write_xml
from PIL import Image
from pydicom import uid

from oct_pipeline import Settings, inspect
from oct_pipeline.batch.one_scan import Job, SeriesToRead, current_versions, process
from oct_pipeline.readers.discovery import discover
from oct_pipeline.readers.manifest import Details
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.pseudonyms import Pseudonyms
from oct_pipeline.segmentation.model_file import load_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")

CASES, CAP_BYTES, CAP_SECONDS = int(os.environ.get("MUTATIONS", 100)), 1_500_000_000, 30
SCAN = ramp_phantom(raster(3, ascans=32, lateral_um=11.5, height_mm=0.3), height=32, patient="a")
WORDS = [b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\0\x20\0\0", b"\1\0\0\0", b"\0\0\xc0\x7f"]
NUMBERS = [b"", b"0", b"-1", b"1e308", b"nan", b"8192", b"99999999", b"0.029", b"1e-9", b"60", b"x"]


def dicom(folder, syntax=None):
    data = dicom_pair(SCAN)[0]
    if syntax:
        data.compress(syntax)
    return write_dicom(folder / "a.dcm", data)


def image(folder, suffix):
    Image.fromarray(SCAN.grey[0]).save(folder / f"1.{suffix}")
    return folder / f"1.{suffix}"


FORMATS = {
    "vol": lambda folder: write_vol(folder / "a.vol", SCAN),
    "xml": lambda folder: write_xml(folder, SCAN),
    "e2e": lambda folder: write_e2e(folder / "a.e2e", e2e_records(SCAN)),
    "dicom": dicom,
    "dicom-rle": lambda folder: dicom(folder, uid.RLELossless),
    "dicom-jpeg-ls": lambda folder: dicom(folder, uid.JPEGLSLossless),
    "png": lambda folder: image(folder, "png"),
    "tiff": lambda folder: image(folder, "tif"),
}


def mutated(original, places, rng):
    content = bytearray(original)
    if rng.random() < 0.1:
        return content[: rng.randrange(len(content))]
    for _ in range(rng.choice([1, 1, 2, 6])):
        if original.startswith(b"<") and rng.random() < 0.9:
            start, end = rng.choice([found.span(1) for found in re.finditer(rb">([^<>]+)<", content)])
            content[start:end] = rng.choice(NUMBERS)
        else:
            place = min(rng.choice(places), len(content) - 1)
            word = rng.choice([bytes([content[place] ^ 1 << rng.randrange(8)]), rng.randbytes(1), rng.choice(WORDS)])
            place -= place % len(word)
            content[place : place + len(word)] = word
    return content


@pytest.fixture
def capped():
    import resource

    def overdue(*_):
        pytest.fail("a case ran past the cap on time")

    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGALRM, overdue)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + CAP_BYTES, limits[1]))
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)
    resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_gives_a_result_or_a_clear_refusal(tmp_path, name, capped):
    path = FORMATS[name](tmp_path)
    original, rng = path.read_bytes(), random.Random(name)
    # Fields, rather than the long even runs of pixels and padding.
    places = [i for i in range(len(original)) if original[i : i + 8] != original[i + 4 : i + 12]]
    job = Job(
        "compact", load_model("compact").sha256, current_versions(), Settings(), Pseudonyms(), "cpu", tmp_path / "out"
    )
    scale = {"eye": "OD", "spacing_um": (3.9, 11.5, 100), "direction": None}
    reasons = {}
    for case in range(CASES):
        path.write_bytes(mutated(original, places, rng))
        signal.alarm(CAP_SECONDS)
        for source in discover([path]):
            outcome, _ = process(job, SeriesToRead(source, Details(), Details.parse(**scale), str(case)))
            reasons[case] = outcome.reason if isinstance(outcome, Failure) else ""
        if case % 5 == 0:
            reasons[case, "inspect"] = " ".join(inspect(path, **scale)["reason"])
    assert {case: reason for case, reason in reasons.items() if re.search("unexpected|Memory", reason)} == {}
    assert 0 < sum(map(bool, reasons.values())) < len(reasons)
