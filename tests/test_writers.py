"""NIfTI and DICOM files as ITK and dciodvfy, which share no code with the writers, see them."""

import dataclasses
import shutil
import subprocess

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import torch
from phantoms import GREYS, as_surfaces, ramp_phantom, ramp_rows, raster

from oct_pipeline import Geometry, read_scans
from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.writers.legend import legend_lines
from oct_pipeline.writers.scan_files import scan_files

RASTERS = {
    "tilted": {"degrees": -7},
    "vertical": {"degrees": 90},
    "reversed": {"degrees": 11, "backwards": True},
    "right to left": {"degrees": 180},
}


def phantom(bscans=5, **options):
    """Its coordinates are rounded to a micron, as an XML export's are, which shears a tilted raster a little."""
    exact = raster(bscans, ascans=33, lateral_um=100, height_mm=0.5, **options)
    geometry = Geometry(exact.starts_mm.round(3), exact.ends_mm.round(3), 33, exact.axial_um)
    return ramp_phantom(geometry, patient="007", height=201), as_surfaces(ramp_rows(geometry))


def write(folder, scan, surfaces, format):
    files = scan_files(scan, surfaces, format=format, scan_id="s1", segmenter="compact")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return list(files)


def with_more(scan, surfaces):
    """With a user's own surface, halfway down the inner retina, and two lesions that overlap."""
    anatomy = KNOWN_ANATOMY.select(["irf"]).with_surface("middle", under="ilm").with_lesion("spot", words="A spot")
    irf, spot = torch.zeros((2, *scan.grey.shape), dtype=torch.bool)
    irf[0, 30:40, 5:15] = spot[:2, 35:45, 10:20] = True
    middle = {"middle": surfaces.rows[:2].mean(dim=0)}
    lesions = {"irf": irf, "spot": spot}
    return dataclasses.replace(surfaces, extra_rows=middle, extra_confidence=middle, lesions=lesions, anatomy=anatomy)


@pytest.mark.parametrize("format", ["nifti", "dicom"])
@pytest.mark.parametrize("name", RASTERS)
def test_itk_places_the_image_and_its_layers_where_they_were_scanned(tmp_path, name, format):
    scan, surfaces = phantom(**RASTERS[name])
    image, layers, *_ = (SimpleITK.ReadImage(tmp_path / file) for file in write(tmp_path, scan, surfaces, format))
    for bscan, ascan in ((0, 0), (4, 0), (4, 32)):
        x_mm, y_mm = scan.geometry.positions_mm()[bscan, ascan]
        found = image.TransformIndexToPhysicalPoint((ascan, 100, bscan))
        assert found == pytest.approx((x_mm, 0.387167, -y_mm), abs=0.003)
    # ITK stacks a DICOM segmentation's segments, so the first lies over the image.
    on_image = SimpleITK.GetArrayFromImage(
        SimpleITK.Resample(layers, image, interpolator=SimpleITK.sitkNearestNeighbor)
    )
    np.testing.assert_array_equal(on_image == (1 if format == "nifti" else on_image.max()), scan.grey == GREYS[1])


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
@pytest.mark.parametrize("options", [RASTERS["reversed"], {"bscans": 1}], ids=["volume", "line"])
def test_dciodvfy_finds_no_error_but_its_own_contradiction(tmp_path, options):
    scan, surfaces = phantom(**options)
    for name in write(tmp_path, dataclasses.replace(scan, lossy=True), with_more(scan, surfaces), "dicom"):
        report = subprocess.run(["dciodvfy", tmp_path / name], capture_output=True, text=True).stderr.splitlines()
        assert ("OphthalmicTomographyImage" if name == "image.dcm" else "Segmentation") in report
        # It demands three attributes of concatenations in such an image, and also forbids them.
        assert [line for line in report if line.startswith("Error") and "Concatenation" not in line] == []


def test_nifti_holds_extra_surfaces_and_lesions_under_a_legend(tmp_path):
    scan, surfaces = phantom()
    surfaces = with_more(scan, surfaces)
    names = write(tmp_path, scan, surfaces, "nifti")
    legend = {(line.content, line.number): line for line in legend_lines(surfaces.anatomy)}
    volumes = {name.split(".")[0]: np.asarray(nibabel.load(tmp_path / name).dataobj).T for name in names}
    assert volumes.keys() - {content for content, _ in legend} == {"image"}
    np.testing.assert_array_equal(volumes["lesion-spot"], surfaces.lesions["spot"])
    np.testing.assert_array_equal(volumes["surface-middle"][:, 0], surfaces.extra_rows["middle"])
    np.testing.assert_array_equal(np.isin(volumes["slabs"], (1, 2)), scan.grey == GREYS[1])
    assert (volumes["slabs"] == 1).sum() == pytest.approx((volumes["slabs"] == 2).sum(), rel=0.02)
    assert (legend["slabs", 2].name, legend["lesion-spot", 1].meaning) == ("middle_to_opl", "A spot")


@pytest.mark.parametrize("backwards", [False, True])
def test_dicom_names_its_slabs_and_lesions(tmp_path, backwards):
    scan, surfaces = phantom(backwards=backwards)
    surfaces = with_more(scan, surfaces)
    assert write(tmp_path, scan, surfaces, "dicom") == ["image.dcm", "layers.dcm", "slabs.dcm", "lesions.dcm"]
    lesions, slabs = (highdicom.seg.segread(tmp_path / f"{name}.dcm") for name in ("lesions", "slabs"))
    masks = lesions.get_pixels_by_source_frame(pydicom.dcmread(tmp_path / "image.dcm").SOPInstanceUID, range(1, 6))
    for index, segment in enumerate(lesions.SegmentSequence):
        np.testing.assert_array_equal(masks[..., index], surfaces.lesions[segment.SegmentLabel])
    assert [segment.SegmentLabel for segment in slabs.SegmentSequence][:2] == ["ilm_to_middle", "middle_to_opl"]


def test_staggered_bscans_go_out_one_by_one_with_their_lesions(tmp_path):
    scan, surfaces = phantom(3)
    stagger = np.outer([0, 0.05, 0.1], [1, 0])
    sheared = Geometry(scan.geometry.starts_mm + stagger, scan.geometry.ends_mm + stagger, 33, 3.87167)
    write(tmp_path, dataclasses.replace(scan, geometry=sheared), with_more(scan, surfaces), "nifti")
    images = [nibabel.load(tmp_path / f"b00{number}-lesion-spot.nii.gz") for number in (1, 2, 3)]
    assert [image.get_fdata().sum() for image in images] == [100, 100, 0]
    assert np.diff([image.affine[0, 3] for image in images]) == pytest.approx(-0.05, abs=1e-5)


@pytest.mark.parametrize(
    "origin",
    [
        {},
        {"device": "", "grey_curve": "assumed", "lossy": True},
        {"device": "Topcon Maestro2", "grey_curve": "unknown"},
    ],
    ids=["export", "jpeg", "other maker"],
)
def test_the_dicom_image_tells_the_truth_about_its_origin(tmp_path, origin):
    scan, surfaces = phantom()
    scan = dataclasses.replace(scan, **origin)
    write(tmp_path, scan, surfaces, "dicom")
    (read,) = read_scans(tmp_path)
    assert (read.device, read.grey_curve, read.lossy, read.date) == (scan.device, scan.grey_curve, scan.lossy, None)
    assert bool(read.warnings) == bool(origin)
    assert pydicom.dcmread(tmp_path / "layers.dcm").LossyImageCompression == ("01" if scan.lossy else "00")
