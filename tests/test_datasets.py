"""Whatever users bring, read as labelled B-scans and split by patient."""

import dataclasses
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import labelled, ramp_phantom, ramp_rows, raster, write_vol, write_xml
from PIL import Image

from oct_pipeline import InputError, run
from oct_pipeline.training.datasets import read_dataset
from oct_pipeline.training.label_folder import read_labelled, write_labelled
from oct_pipeline.training.labels import ABSENT
from oct_pipeline.training.splitting import split_by_patient


def test_labels_read_back_with_their_gaps(tmp_path):
    scan = labelled()
    scan.rows[2], scan.rows[6, :50] = np.nan, ABSENT
    write_labelled(tmp_path, [scan])
    np.testing.assert_allclose(read_labelled(tmp_path)[0].rows, scan.rows, atol=0.006)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("labels.csv", "image,patient,axial_um,lateral_um\na/0.png,,3.9,11", "line 2: patient is empty"),
        ("labels.csv", "image,patient\na/0.png,a", "pixel size"),
        ("a/0.csv", "ascan,ilm,bm\n0,50,20", "bm lies above"),
        ("a/0.csv", "ascan,ilm\n192,50", "0 to 191"),
        ("a/0.csv", "ascan,ilm\n0,-1", "outside the image"),
        ("a/0.csv", "ascan,top\n0,5", "labels no surface"),
        ("a/0.csv", "ascan,ilm,nfl\n0,5,9", 'column "nfl", which would not be used'),
        ("a/0.csv", "ascan,opl,rnfl\n0,30,40", "opl lies above"),
        ("labels.csv", "image,patient,axial_um,lateral_um,fovea\na/0.png,a,3.9,11,192", "0 to 191"),
        ("labels.csv", "image,patient,axial_um,lateral_um,hole\na/0.png,a,3.9,11,9", "span of A-scans"),
        ("anatomy.csv", "name,kind\nspot,stain", "line 2.*surface or lesion"),
        ("anatomy.csv", "name,kind,under\nilm,surface,opl", "is taken"),
        ("anatomy.csv", "name,kind\natrophy,lesion", "is taken"),
        ("anatomy.csv", "name,kind,under,above\nspot,lesion,bm,ilm", "first must be above"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(folder, file, text, cause):
    (folder / file).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_labelled(folder)


@given(
    st.lists(st.sampled_from("abcdefgAB"), min_size=2).filter(lambda p: len(set("".join(p).lower())) > 1),
    st.integers(0, 99),
)
def test_no_patient_straddles_the_split(patients, seed):
    scans = [labelled(patient) for patient in patients]
    training, validation = split_by_patient(scans, validation_share=0.2, seed=seed)
    assert len(training) + len(validation) == len(scans)
    assert not {s.patient.lower() for s in training} & {s.patient.lower() for s in validation}


@pytest.mark.parametrize("seed", range(8))
def test_ids_that_look_alike_or_share_an_image_stay_on_one_side(seed):
    copy = dataclasses.replace(labelled("a"), patient="unrelated")
    scans = [labelled("a"), copy, labelled("007"), labelled("7"), labelled("b"), labelled("c")]
    held_out = {scan.patient for scan in split_by_patient(scans, validation_share=0.5, seed=seed)[1]}
    assert ("a" in held_out) == ("unrelated" in held_out)
    assert ("007" in held_out) == ("7" in held_out)


def test_a_patient_marked_for_both_sides_is_refused():
    scans = [dataclasses.replace(labelled(), split=split) for split in ("train", "validation")]
    with pytest.raises(InputError, match="both train and validation"):
        split_by_patient(scans, validation_share=0.2, seed=0)


def with_mask(folder, mask, classes=None):
    """The rows read from a folder of one image with this mask."""
    Image.fromarray(np.full(mask.shape[:2], 9, np.uint8)).save(folder / "i.png")
    Image.fromarray(mask.astype(np.uint8)).save(folder / "m.png")
    (folder / "labels.csv").write_text("image,mask,patient,axial_um,lateral_um\ni.png,m.png,a,3.9,11")
    if classes:
        (folder / "classes.csv").write_text("value,layers\n" + classes)
    return read_labelled(folder)[0].rows


def regions(edges):
    return (np.arange(64)[:, None] > edges[:, None]).sum(axis=0)


EDGES = np.array([5.5, 15.5, 20.5, 23.5, 27.5, 33.5, 50.5])[:, None] + np.arange(16) // 4


@given(st.integers(0, 10_000), st.booleans())
def test_masks_give_back_their_edges_even_where_layers_vanish(tmp_path_factory, seed, sclera_is_background):
    thickness = np.random.default_rng(seed).integers(0, 5, (7, 32))
    thickness[[0, 1, 6]] += 1
    edges = thickness.cumsum(axis=0) + 0.5
    mask = regions(edges) % (7 if sclera_is_background else 8)
    classes = "0,background\n1,inner retina\n2,ONL\n3,is\n4,os\n5,rpedc\n6,choroid\n7,sclera"
    np.testing.assert_array_equal(with_mask(tmp_path_factory.mktemp("m"), mask, classes), edges)


def test_the_six_layers_need_no_table_of_classes(tmp_path):
    mask = regions(EDGES) % 7
    mask[18:22, 0], mask[45:, 1] = 255, 6
    expected = EDGES.copy()
    expected[2, 0], expected[6, 1] = np.nan, ABSENT
    np.testing.assert_array_equal(with_mask(tmp_path, mask), expected)


def test_a_coloured_mask_of_merged_layers_labels_only_their_borders(tmp_path):
    colors = np.array([(0, 0, 0)] + [(255, 0, 0)] * 3 + [(0, 0, 0), (0, 0, 255), (0, 0, 0), (0, 0, 0)])
    rows = with_mask(tmp_path, colors[regions(EDGES)], "#000000,background\n#FF0000,inner_retina+onl+is\n#0000ff,rpedc")
    np.testing.assert_array_equal(rows[[0, 3, 4, 5]], EDGES[[0, 3, 4, 5]])
    assert np.isnan(rows[[1, 2, 6]]).all()


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        (None, "values 0, 1, 2.*classes.csv"),
        ("0,background\n1,onl", "holds the value 2"),
        ("0,background\n1,onl\n2,inner_retina", "out of depth order"),
        ("0,background\n1,onl+os\n2,rpedc", "not neighbouring"),
        ("0,background\n1,nerves", "line 3.*choose from"),
    ],
)
def test_a_mask_whose_meaning_is_unclear_is_refused(tmp_path, classes, cause):
    with pytest.raises(InputError, match=cause):
        with_mask(tmp_path, regions(EDGES[:3]) % 3, classes)


def test_exports_give_their_device_lines_once_and_list_what_gave_none(tmp_path):
    scan = ramp_phantom(raster(3), patient="p1")
    for name in ("a.vol", "copy/a.vol"):
        write_vol(tmp_path / name, scan)
    write_xml(tmp_path / "bare", dataclasses.replace(ramp_phantom(raster(2)), device_lines={}))
    scans, failures = read_dataset(tmp_path)
    assert [one.patient for one in scans] == ["p1"] * 3
    assert scans[2].rows[[0, 5]] == pytest.approx(ramp_rows(raster(3))[[0, 5], 2], abs=1e-3)
    assert [failure.reason for failure in failures] == ["holds no lines from the device"]


def test_exports_without_ids_are_split_only_once_a_manifest_names_them(tmp_path):
    for count in (2, 3):
        write_vol(tmp_path / f"in/{count}.vol", ramp_phantom(raster(count)))
    with pytest.raises(InputError, match=r"no patient id.*--manifest"):
        split_by_patient(read_dataset(tmp_path / "in")[0], validation_share=0.2, seed=0)
    (tmp_path / "m.csv").write_text("source,patient\nin/2.vol,x\nin/3.vol,y")
    assert [one.patient for one in read_dataset(tmp_path / "in", manifest=tmp_path / "m.csv")[0]] == list("xxyyy")


def test_a_results_folder_gives_the_scans_that_passed_and_finds_moved_exports(tmp_path):
    good = ramp_phantom(raster(13))
    write_vol(tmp_path / "in/good.vol", good)
    write_vol(tmp_path / "in/weak.vol", ramp_phantom(raster(15), device_quality_db=5))
    (tmp_path / "m.csv").write_text("source,patient,date\nin/good.vol,007,2020-01-31")
    run(tmp_path / "in", out=tmp_path / "out", surfaces="device", center="scan", manifest=tmp_path / "m.csv")
    scans, failures = read_dataset(tmp_path / "out")
    assert ([one.patient for one in scans], failures) == (["007"] * 13, [])
    np.testing.assert_array_equal(scans[1].grey, good.grey[1])
    assert scans[1].rows == pytest.approx(ramp_rows(raster(13))[:, 1], abs=1e-3)

    shutil.move(tmp_path / "in", tmp_path / "archive")
    with pytest.raises(InputError, match="--exports"):
        read_dataset(tmp_path / "out")
    assert len(read_dataset(tmp_path / "out", exports=tmp_path / "archive")[0]) == 13


def test_lesions_and_landmarks_are_read_with_any_subset_labelled(tmp_path, caplog):
    mask = np.zeros((64, 100), np.uint8)
    mask[10:20, 30:50], mask[:, 90:] = 1, 128
    for name, pixels in (("i", np.full(mask.shape, 9, np.uint8)), ("spots", mask)):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    (tmp_path / "anatomy.csv").write_text("Name;Kind;Under;Above\nExudate;Lesion;ILM;EZ")
    (tmp_path / "labels.csv").write_text(
        "image,patient,axial_um,lateral_um,Exudate,srf,fovea,hole,druse\n"
        "i.png,a,3.9,10,spots.png,None,40,38 to 42,d.png\ni.png,b,3.9,10,,,none,,"
    )
    first, second = read_labelled(tmp_path)
    assert "not used: druse" in caplog.text
    assert (first.anatomy.lesion_names, first.anatomy.lesion("exudate").bottom) == (("srf", "exudate"), "ez")
    assert np.bincount(first.lesions["exudate"].ravel() + 1).tolist() == [640, 6400 - 840, 200]
    assert (first.lesions["srf"].any(), second.lesions) == (False, {})
    assert first.landmarks["fovea"][[40, 70]] == pytest.approx([1, np.exp(-0.5)])
    assert np.flatnonzero(first.landmarks["hole"]).tolist() == [38, 39, 40, 41, 42]
    assert not second.landmarks["fovea"].any()


def test_a_class_mask_gives_inner_surfaces_and_lesions(tmp_path):
    mask = np.repeat([0, 1, 2, 3, 4, 5, 0], [4, 3, 6, 5, 4, 12, 6])[:, None].repeat(16, axis=1)
    mask[14:17, 2:6] = 9
    with_mask(tmp_path, mask, "0,background\n1,rnfl\n2,gcipl\n3,inl\n4,opl\n5,onl+is\n9,unlabelled")
    (tmp_path / "classes.csv").write_text((tmp_path / "classes.csv").read_text().replace("layers", "layers,lesion"))
    (tmp_path / "classes.csv").write_text((tmp_path / "classes.csv").read_text().replace("9,unlabelled", "9,,irf"))
    (scan,) = read_labelled(tmp_path)
    lines = dict(zip(scan.anatomy.surface_names, scan.rows[:, 3].tolist(), strict=True))
    assert [lines[name] for name in ("ilm", "rnfl", "ipl", "inl", "opl", "ez")] == [3.5, 6.5, 12.5, 17.5, 21.5, 33.5]
    np.testing.assert_array_equal(scan.lesions["irf"], mask == 9)
