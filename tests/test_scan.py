import dataclasses

import numpy as np
import pytest
from containers import dicom_pair, e2e_records, packed, write_dicom, write_e2e
from phantoms import ramp_phantom, raster, write_vol, write_xml

from oct_pipeline import InputError, Localizer, read_scans
from oct_pipeline.readers.manifest import Details

SCAN = ramp_phantom(raster(3, ascans=32, height_mm=1))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"eye": "os"}, "eye is 'os'"),
        ({"eye": "L"}, "OD, OS, unknown"),
        ({"eye": None}, "eye is None"),
        ({"grey": SCAN.grey / 255}, "uint8"),
        ({"grey": SCAN.grey.astype(np.uint16) * 257}, "uint8"),
        ({"grey": SCAN.grey[0]}, r"needs \(3, rows, 32\)"),
        ({"grey": SCAN.grey.swapaxes(1, 2)}, r"needs \(3, rows, 32\)"),
        ({"valid": SCAN.valid.astype(np.uint8)}, "bool"),
        ({"device_lines": {"ILM": np.zeros(32)}}, "ILM"),
        ({"patient": 7}, "text"),
        ({"date": "2021-03-04"}, "datetime.date"),
    ],
)
def test_a_scan_is_checked_when_it_is_made(change, cause):
    with pytest.raises(InputError, match=cause):
        dataclasses.replace(SCAN, **change)


def as_e2e(folder, scan):
    picture = packed(20, (12, "2I", 64, 64)) + scan.localizer.grey.tobytes()
    write_e2e(folder / "a.e2e", [(*one[:4], picture) if one[2] == 0 else one for one in e2e_records(scan)])


def as_dicom(folder, scan):
    data, fundus = dicom_pair(scan, scan.localizer.pixel_mm[0])
    fundus.set_pixel_data(scan.localizer.grey, "MONOCHROME2", 8, generate_instance_uid=False)
    write_dicom(folder / "a.dcm", data)
    write_dicom(folder / "b.dcm", fundus)


@pytest.mark.parametrize("write", [lambda folder, scan: write_vol(folder / "a.vol", scan), write_xml, as_e2e, as_dicom])
def test_the_localizer_is_read_from_every_format_in_the_frame_of_the_bscans(tmp_path, write):
    pixel_mm = 30 * 1.02302 / (17.21 / 7.7 + 1.247) / 64
    localizer = Localizer(np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8), (pixel_mm, pixel_mm))
    write(tmp_path, dataclasses.replace(SCAN, localizer=localizer))
    (scan,) = read_scans(tmp_path)
    np.testing.assert_array_equal(scan.localizer.grey, localizer.grey)
    rescaled = Details(axial_length_mm=(("either", 28),)).applied_to(scan)
    for one in (scan, rescaled):
        on_picture = one.localizer.to_pixels(one.geometry.starts_mm)
        assert on_picture == pytest.approx(SCAN.geometry.starts_mm / pixel_mm - 0.5, abs=0.01)


def test_a_blank_localizer_is_none(tmp_path):
    assert read_scans(write_vol(tmp_path / "a.vol", SCAN))[0].localizer is None


def test_real_localizers_show_the_vessels_that_shade_the_bscans(data, segmenter):
    (scan,) = read_scans(data / "exports/xml/healthy_subject1")
    bm = segmenter(scan).rows_of("bm").nan_to_num(0).long().numpy()
    shading = np.take_along_axis(scan.grey, bm[:, None] - np.arange(2, 12)[:, None], 1).mean(axis=1)
    x, y = np.moveaxis(scan.localizer.to_pixels(scan.geometry.positions_mm()).round().astype(int), 2, 0)

    def detail(values):
        return (2 * values[:, 20:-20] - values[:, 10:-30] - values[:, 30:-10]).ravel()

    def agreement(shift):
        return np.corrcoef(detail(shading), detail(scan.localizer.grey[y + shift[1], x + shift[0]] * 1.0))[0, 1]

    assert agreement((0, 0)) > 1.3 * max(map(agreement, [(8, 0), (-8, 0), (0, 8), (0, -8)]))
