"""Whatever interrupts a run, and wherever its scans are processed, the table is that of an undisturbed one."""

import dataclasses
import os
import random
import shutil
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from containers import e2e_records, write_e2e
from distributed import LocalCluster
from phantoms import ramp_phantom, raster, write_vol

from oct_pipeline import InputError, Segmenter, read_result, run
from oct_pipeline.segmentation.model_file import load_model, model_bytes

SCANS = 14


def phantom(number):
    return ramp_phantom(
        raster(3, ascans=64, lateral_um=11.5, height_mm=0.5, shift_mm=(number / 5, 0)), patient=f"p{number}"
    )


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Single files, a container of three series, a copy and a bad file; and the result of an undisturbed run."""
    folder = tmp_path_factory.mktemp("archive")
    for number in range(SCANS - 4):
        write_vol(folder / f"in/{number}.vol", phantom(number))
    write_e2e(folder / "in/4.e2e", *(e2e_records(phantom(20 + number), (number + 1, 1, 1)) for number in range(3)))
    shutil.copy(folder / "in/1.vol", folder / "in/copy.vol")
    (folder / "in/5-bad.vol").touch()
    return folder / "in", run(folder / "in", out=folder / "out", workers=1)


def assert_undisturbed(result, archive):
    pd.testing.assert_frame_equal(result.features, archive[1].features, rtol=1e-4, atol=1e-3)
    pd.testing.assert_frame_equal(result.failures, archive[1].failures)
    for scan_id in result.features["scan_id"]:
        assert read_result(result.out / f"scans/{scan_id}.h5").provenance["scan_id"] == scan_id
        assert f"scan {scan_id}\n" in (result.out / f"pages/{scan_id}.html").read_text("utf-8")
    assert not list(result.out.rglob("*.partial"))


def start(archive, out, *options, before=""):
    code = f"from oct_pipeline.cli import app; {before}app()"
    return subprocess.Popen([sys.executable, "-c", code, "run", archive[0], "--out", out, *options])


def wait_for(out, process, results):
    while process.poll() is None and len(list(out.glob("scans/*.h5"))) < results:
        time.sleep(0.002)


def test_a_second_run_does_only_what_is_new(archive, tmp_path, monkeypatch):
    inputs, out = shutil.copytree(archive[0], tmp_path / "in"), tmp_path / "out"

    def work(**options):
        return {name: count for name, count in run(inputs, out=out, **options).work.items() if name != "failed"}

    first = run(inputs, out=out)
    table = (out / "features.csv").read_bytes()
    assert work() == {"resumed": SCANS}
    assert (out / "features.csv").read_bytes() == table

    # Other pixels under the old size and date, a touched file, a new file and a lost result.
    old = (inputs / "2.vol").stat()
    os.utime(write_vol(inputs / "2.vol", phantom(-2)), ns=(old.st_atime_ns, old.st_mtime_ns))
    (inputs / "3.vol").touch()
    write_vol(inputs / "new.vol", phantom(-3))
    (out / f"scans/{first.features['scan_id'][0]}.h5").unlink()
    assert work() == {"segmented": 3, "measured": 1, "resumed": SCANS - 3}

    with monkeypatch.context() as patched:
        patched.delattr(Segmenter, "__call__")
        assert work(center="scan", subrpe_depth_um=100) == {"measured": SCANS + 1}
    (tmp_path / "other").write_bytes(model_bytes(load_model("compact").network, training={}))
    assert work(model=tmp_path / "other")["segmented"] >= SCANS


def test_a_changed_manifest_and_a_vanished_original_reach_the_table(tmp_path):
    for name in "ab":
        write_vol(tmp_path / f"in/{name}.vol", dataclasses.replace(phantom(0), patient=name))
    original = run(tmp_path / "in", out=tmp_path / "out").features["scan_id"][0]
    (tmp_path / "in/a.vol").unlink()
    assert run(tmp_path / "in", out=tmp_path / "out").features["scan_id"].tolist() == [f"{original}-2"]
    assert read_result(tmp_path / f"out/scans/{original}-2.h5").provenance["patient"] == "b"
    (tmp_path / "m.csv").write_text("source,patient\nin/b.vol,c")
    assert run(tmp_path / "in", out=tmp_path / "out", manifest=tmp_path / "m.csv").features["patient"].item() == "c"


def test_a_run_killed_at_random_points_resumes_and_holds_its_folder_until_then(archive, tmp_path):
    rng = random.Random(0)
    for results in sorted(rng.sample(range(1, SCANS - 3), 3)):
        with start(archive, tmp_path) as process:
            wait_for(tmp_path, process, max(results, len(list(tmp_path.glob("scans/*.h5"))) + 1))
            time.sleep(rng.uniform(0, 0.01))
            psutil.Process(process.pid).suspend()
            with pytest.raises(InputError, match="another run is writing"):
                run(archive[0], out=tmp_path)
            process.kill()
    result = run(archive[0], out=tmp_path)
    assert 0 < result.work["resumed"] < SCANS
    assert_undisturbed(result, archive)


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "LokyProcess" in " ".join(child.cmdline())]


def test_a_killed_worker_is_replaced(archive, tmp_path):
    with start(archive, tmp_path, "--workers=2") as process:
        wait_for(tmp_path, process, 1)
        workers = workers_of(process)
        assert len(workers) == 2
        workers[0].kill()
    assert process.returncode == 1
    result = run(archive[0], out=tmp_path)
    assert result.work["resumed"] == SCANS
    assert_undisturbed(result, archive)


def test_workers_do_not_outlive_a_killed_run(archive, tmp_path):
    with start(archive, tmp_path, "--workers=2") as process:
        wait_for(tmp_path, process, 1)
        workers = workers_of(process)
        process.kill()
    _, alive = psutil.wait_procs(workers, 10)
    assert (len(workers), [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE]) == (2, [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_run_that_cannot_write_stops_and_resumes(archive, tmp_path):
    run(archive[0] / "0.vol", out=tmp_path)
    table = (tmp_path / "features.csv").read_bytes()
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); "
    assert start(archive, tmp_path, before=no_room).wait() == 2
    assert (tmp_path / "features.csv").read_bytes() == table
    assert_undisturbed(run(archive[0], out=tmp_path), archive)


def test_a_dask_cluster_gives_the_same_table_though_a_worker_dies(archive, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options) as cluster,
        start(archive, tmp_path, "--scheduler", cluster.scheduler_address) as process,
    ):
        wait_for(tmp_path, process, 1)
        psutil.Process(cluster.workers[0].pid).kill()
        assert process.wait() == 1
    result = run(archive[0], out=tmp_path)
    assert result.work["resumed"] == SCANS
    assert_undisturbed(result, archive)
