import datetime
import io

import numpy as np
import pytest
from containers import dicom_pair, item, write_dicom
from phantoms import AXIAL_UM, ramp_phantom, raster
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from oct_pipeline import InputError, inspect, read_scans
from oct_pipeline.writers.voxel_grid import fits_a_grid

SCAN = ramp_phantom(
    raster(5, ascans=32, height_mm=1, degrees=10), eye="OS", patient="007", date=datetime.date(2021, 3, 4)
)


@pytest.fixture
def pair():
    return dicom_pair(SCAN)


def measures(data):
    return data.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]


def test_a_scan_and_its_localizer_without_extensions_are_one_scan(tmp_path, pair):
    write_dicom(tmp_path / "a/1.2.3.1", pair[0])
    write_dicom(tmp_path / "b/00000002", pair[1])
    (scan,) = read_scans(tmp_path)
    np.testing.assert_array_equal(scan.grey, SCAN.grey)
    assert scan.geometry.positions_mm() == pytest.approx(SCAN.geometry.positions_mm(), abs=1e-5)
    assert (scan.eye, scan.patient, scan.date, scan.warnings) == ("OS", "007", SCAN.date, ())
    assert (scan.geometry.axial_um, scan.mm_per_degree) == pytest.approx((AXIAL_UM, 768 * 0.0115 / 30))
    pair[1].PixelSpacing = [0.01, 0.01]
    write_dicom(tmp_path / "b/00000002", pair[1])
    assert read_scans(tmp_path)[0].warnings[0].startswith("scale_conflict")


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless], ids=lambda s: s.keyword)
def test_compressed_frames_give_the_same_pixels(tmp_path, pair, syntax):
    data = pair[0]
    if syntax == uid.JPEG2000Lossless:
        frames = [io.BytesIO() for _ in SCAN.grey]
        for grey, frame in zip(SCAN.grey, frames, strict=True):
            Image.fromarray(grey).save(frame, "JPEG2000", no_jp2=True)
        data.PixelData = encapsulate([frame.getvalue() for frame in frames])
        data.file_meta.TransferSyntaxUID = syntax
    else:
        data.compress(syntax)
    assert len(data.PixelData) < SCAN.grey.size / 2
    np.testing.assert_array_equal(read_scans(write_dicom(tmp_path / "a.DCM", data))[0].grey, SCAN.grey)
    data.Rows = data.Columns = 8000
    with pytest.raises(InputError, match="damaged"):
        read_scans(write_dicom(tmp_path / "a.DCM", data))


def test_swapped_spacings_and_inverted_greys_are_put_right(tmp_path, pair):
    data = pair[0]
    measures(data).PixelSpacing = list(measures(data).PixelSpacing)[::-1]
    data.set_pixel_data(~SCAN.grey, "MONOCHROME1", 8)
    (scan,) = read_scans(write_dicom(tmp_path / "a.dcm", data))
    assert (scan.geometry.axial_um, scan.geometry.lateral_um) == pytest.approx((AXIAL_UM, 52))
    np.testing.assert_array_equal(scan.grey, SCAN.grey)


def test_without_localizer_coordinates_the_geometry_is_said_to_be_assumed(tmp_path, pair):
    data = pair[0]
    data.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence = [item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])]
    measures(data).SliceThickness = 0.25
    for step_mm, direction, bscan_um in ((-0.1, "superior", 100), (0, "inferior", 250)):
        places = [item(ImagePositionPatient=[0, 0, round(step_mm * index, 3)]) for index in range(5)]
        data.PerFrameFunctionalGroupsSequence = [item(PlanePositionSequence=[place]) for place in places]
        (scan,) = read_scans(write_dicom(tmp_path / "a.dcm", data))
        assert (scan.geometry.direction, round(scan.geometry.bscan_um)) == (f"horizontal-{direction}-first", bscan_um)
        assert scan.warnings[0].startswith("assumed_geometry")
    del measures(data).SliceThickness
    with pytest.raises(InputError, match="none is guessed"):
        read_scans(write_dicom(tmp_path / "a.dcm", data))


def circle(data):
    data.PerFrameFunctionalGroupsSequence[4].OphthalmicFrameLocationSequence[0].ReferenceCoordinates = [1.0] * 64


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data.update({"Laterality": "R"}), "both the right and the left"),
        (lambda data: data.update({"Rows": 8000, "Columns": 8000}), "take 320,000,000 bytes"),
        (lambda data: data.update({"NumberOfFrames": 10**6}), "outside the limits"),
        (lambda data: data.update({"NumberOfFrames": 6}), "declares 6 B-scans"),
        (lambda data: measures(data).pop("PixelSpacing"), "no PixelSpacing"),
        (lambda data: data.pop("PixelData"), "ends before its pixels"),
        (lambda data: data.update({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.8"}), "angiography"),
        (lambda data: data.file_meta.update({"TransferSyntaxUID": uid.DeflatedExplicitVRLittleEndian}), "deflated"),
        (circle, "circle scan"),
    ],
)
def test_a_bad_file_is_refused_from_its_header(tmp_path, pair, spoil, cause):
    spoil(pair[0])
    write_dicom(tmp_path / "a.dcm", pair[0])
    assert cause in inspect(tmp_path)["reason"].item()


def test_a_truncated_file_says_what_is_short(tmp_path, pair):
    path = write_dicom(tmp_path / "a.dcm", pair[0])
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError, match=r"a\.dcm: truncated.*take 38,400 bytes, but it has 38,000"):
        read_scans(path)


def codes(scan):
    return [warning.split()[0] for warning in scan.warnings]


def places(data):
    return [frame.OphthalmicFrameLocationSequence[0] for frame in data.PerFrameFunctionalGroupsSequence]


@pytest.mark.parametrize(
    ("maker", "axial_mm", "device"),
    [("Topcon", 0.0026, "Topcon 3DOCT"), ("Optovue", 0.003872, "Optovue 3DOCT"), ("", 0.00196, "unknown")],
)
def test_another_makers_scan_goes_to_review_with_an_unknown_curve(tmp_path, pair, maker, axial_mm, device):
    pair[0].update({"Manufacturer": maker, "ManufacturerModelName": maker and "3DOCT"})
    measures(pair[0]).PixelSpacing = [axial_mm, 0.052]
    (scan,) = read_scans(write_dicom(tmp_path / "a.dcm", pair[0]))
    assert (scan.device, scan.grey_curve, codes(scan)) == (device, "unknown", ["other_device"])
    assert scan.geometry.axial_um == pytest.approx(axial_mm * 1000)


@pytest.mark.parametrize("sop_class", [uid.OphthalmicTomographyImageStorage, uid.RawDataStorage])
def test_a_native_cirrus_file_is_refused_by_name(tmp_path, pair, sop_class):
    data = pair[0]
    data.update({"Manufacturer": "Carl Zeiss Meditec", "SOPClassUID": sop_class})
    data.PixelData = encapsulate([bytes(range(200))] * 5)
    data.file_meta.TransferSyntaxUID = uid.JPEG2000
    write_dicom(tmp_path / "a.dcm", data)
    with pytest.raises(InputError, match="native Zeiss Cirrus"):
        read_scans(tmp_path)


def write_parts(folder, frames_of_parts, concatenated=False):
    for number, frames in frames_of_parts.items():
        data, _ = dicom_pair(SCAN)
        data.PerFrameFunctionalGroupsSequence = [data.PerFrameFunctionalGroupsSequence[index] for index in frames]
        data.set_pixel_data(SCAN.grey[frames].squeeze(), "MONOCHROME2", 8)
        data.update({"SOPInstanceUID": f"1.2.5.{number}", "SeriesInstanceUID": "1.2.4", "InstanceNumber": number})
        if concatenated:
            data.update({"ConcatenationUID": "1.2.6", "InConcatenationNumber": number})
            data.InConcatenationTotalNumber = concatenated
        write_dicom(folder / f"{9 - number}.dcm", data)


@pytest.mark.parametrize(
    ("parts", "concatenated", "kept"),
    [
        ({index + 1: [index] for index in range(5)}, False, [0, 1, 2, 3, 4]),
        ({1: [0], 2: [1], 4: [3], 5: [4]}, False, [0, 1, 3, 4]),
        ({1: [0, 1, 2, 3, 4]}, 1, [0, 1, 2, 3, 4]),
        ({1: [0, 1, 2], 2: [3, 4]}, 2, [0, 1, 2, 3, 4]),
        ({1: [0, 1, 2]}, 2, [0, 1, 2]),
    ],
)
def test_a_scan_split_over_files_is_one_volume(tmp_path, parts, concatenated, kept):
    write_parts(tmp_path / "a", parts, concatenated)
    write_parts(tmp_path / "copy", parts, concatenated)
    scan, _ = read_scans(tmp_path)
    np.testing.assert_array_equal(scan.grey, SCAN.grey[kept])
    assert scan.geometry.starts_mm == pytest.approx(SCAN.geometry.starts_mm[kept], abs=1e-5)
    assert codes(scan) == ([] if len(kept) == 5 else ["missing_bscans"])


def test_a_localizer_spacing_of_zero_says_nothing(tmp_path, pair):
    pair[1].PixelSpacing = [0, 0]
    write_dicom(tmp_path / "a.dcm", pair[0])
    write_dicom(tmp_path / "b.dcm", pair[1])
    assert read_scans(tmp_path)[0].warnings == ()


def test_oblong_localizer_pixels_are_allowed_for_or_flagged(tmp_path, pair):
    for place in places(pair[0]):
        place.ReferenceCoordinates = np.multiply(place.ReferenceCoordinates, [0.8, 1, 0.8, 1]).tolist()
    measures(pair[0]).SliceThickness = 0.25
    assert codes(read_scans(write_dicom(tmp_path / "a.dcm", pair[0]))[0]) == ["scale_conflict"]
    pair[1].PixelSpacing = [0.014375, 0.0115]
    write_dicom(tmp_path / "b.dcm", pair[1])
    (scan,) = read_scans(tmp_path)
    assert scan.geometry.positions_mm() == pytest.approx(SCAN.geometry.positions_mm(), abs=1e-4)
    assert scan.warnings == ()


def test_whole_pixel_coordinates_give_an_even_raster(tmp_path):
    data, _ = dicom_pair(ramp_phantom(raster(25, ascans=64, lateral_um=94, height_mm=1.1, degrees=7)), 0.03)
    for place in places(data):
        place.ReferenceCoordinates = np.round(place.ReferenceCoordinates).tolist()
    (scan,) = read_scans(write_dicom(tmp_path / "a.dcm", data))
    assert fits_a_grid(scan.geometry)
    assert scan.geometry.bscan_um == pytest.approx(1100 / 24, rel=0.01)


def test_lossy_frames_go_to_review(tmp_path, pair):
    frames = [io.BytesIO() for _ in SCAN.grey]
    for grey, frame in zip(SCAN.grey, frames, strict=True):
        Image.fromarray(grey).save(frame, "JPEG")
    pair[0].PixelData = encapsulate([frame.getvalue() for frame in frames])
    pair[0].file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    (scan,) = read_scans(write_dicom(tmp_path / "a.dcm", pair[0]))
    assert (scan.lossy, codes(scan)) == (True, ["lossy_compression"])


@pytest.mark.parametrize(("factor", "offset", "curve"), [(257, 0, "heyex"), (16, 0, "heyex"), (256, 99, "unknown")])
def test_16_bit_pixels_are_read_exactly_or_flagged(tmp_path, pair, factor, offset, curve):
    pair[0].set_pixel_data(SCAN.grey.astype(np.uint16) * factor + offset, "MONOCHROME2", 16)
    (scan,) = read_scans(write_dicom(tmp_path / "a.dcm", pair[0]))
    np.testing.assert_array_equal(scan.grey, SCAN.grey)
    assert (scan.grey_curve, codes(scan)) == (curve, ["unknown_grey_curve"] if offset else [])


@pytest.mark.parametrize(
    ("region", "status"), [("Optic nerve head", "skipped"), ("Cornea", "skipped"), ("Retina", "ready")]
)
def test_a_scan_of_another_structure_is_listed(tmp_path, pair, region, status):
    pair[0].AnatomicRegionSequence = [item(CodeMeaning=region)]
    row = inspect(write_dicom(tmp_path / "a.dcm", pair[0])).iloc[0]
    assert (row["status"], "not a macular" in row["reason"]) == (status, status == "skipped")
