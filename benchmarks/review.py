"""The review app: python benchmarks/review.py [speed] [carrying] [learning] [--scans N] [--bscans N]

`speed` times the command and headless Chromium, which must be on the PATH, on a folder of 5,000 simulated volumes.
`carrying` carries true lines to neighbouring B-scans. `learning` corrects a fault in some eyes, fine-tunes on them,
and measures the same fault in others; it needs the `train` extra.
"""

import argparse
import contextlib
import dataclasses
import datetime
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from inputs import archive
from playwright.sync_api import Page, sync_playwright

import oct_pipeline
from oct_pipeline.anatomy import BM, ILM, RPE, SURFACES
from oct_pipeline.columns import FEATURES
from oct_pipeline.corrections.steps import Stretch
from oct_pipeline.results.feature_table import write_features
from oct_pipeline.results.identity import content_ids
from oct_pipeline.results.inputs import write_inputs
from oct_pipeline.review.track_line import track_line
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Geometry, Scan
from oct_pipeline.simulation.exports import vol_file
from oct_pipeline.training.config import load_config

# Milliseconds from a key press until `selector` has changed as awaited, and the next frame has been drawn.
_TIMED_KEY = """([key, selector]) => new Promise((resolve) => {
    const start = performance.now();
    const drawn = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
    new MutationObserver((_, observer) => document.querySelector(selector) && (observer.disconnect(), drawn()))
        .observe(document.body, { attributes: true, childList: true, subtree: true });
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


@contextlib.contextmanager
def served(results: Path) -> Iterator[str]:
    arguments = [sys.executable, "-m", "oct_pipeline", "review", str(results), "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def large_folder(work: Path, scans: int, bscans: int) -> Path:
    """One volume is run. The other rows are its features with noise, and lead to links to its export and result."""
    exports, out = archive(work / "exports", volumes=scans, bscans=bscans).parent, work / "results"
    first = oct_pipeline.run(exports / "00000", out=out, workers=1).features
    (scan,), rng = oct_pipeline.read_scans(exports / "00000"), np.random.default_rng(0)
    dates = [datetime.date(2000, 1, 1) + datetime.timedelta(number) for number in range(scans)]
    table = pd.concat([first] * scans, ignore_index=True).copy()
    noisy = [*FEATURES, "segmentation_confidence"]
    table[noisy] *= rng.uniform(0.9, 1, (scans, len(noisy)))
    table["scan_id"], table["date"] = list(content_ids(scan, [(scan.eye, date) for date in dates])), dates
    table["source"] = [f"exports/{number:05}/export.xml" for number in range(scans)]
    table["patient"] = [f"p{number // 10}" for number in range(scans)]
    for scan_id in table["scan_id"]:
        (out / f"scans/{scan_id}.h5").hardlink_to(out / f"scans/{first['scan_id'][0]}.h5")
    write_features(out, table)
    write_inputs(out, [exports])
    return out


def report(what: str, times_ms: list[float]) -> None:
    median, high, worst = np.percentile(times_ms, [50, 95, 100])
    print(f"{what}: median {median:.0f} ms, 95th percentile {high:.0f} ms, worst {worst:.0f} ms of {len(times_ms)}")


def speed(work: Path, options: argparse.Namespace) -> None:
    out, start = large_folder(work, options.scans, options.bscans), time.perf_counter()
    with served(out) as address, sync_playwright() as playwright:
        print(f"The command prints its address after {time.perf_counter() - start:.1f} s")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        start = time.perf_counter()
        page.goto(address)
        for what, selector in (("The queue", "#queue li"), ("Its first scan", "body[data-loading=false]")):
            page.wait_for_selector(selector)
            print(f"{what} is on screen after {time.perf_counter() - start:.2f} s ({options.scans} scans)")
        # Lets the server read the next scan ahead, as it does while a reader looks at the first B-scan.
        page.wait_for_timeout(2500)
        report("The next B-scan, on its first showing", paging(page, options.bscans))
        report("An edit, until it is on screen and in both tables", editing(page, out))
        report("A brush stroke, likewise", brushing(page, out))
        report("Accepting, until the next scan is on screen", accepting(page))


def paging(page: Page, bscans: int) -> list[float]:
    """Up to the last B-scan and down from the first shown, at the 30 a second of a held key."""
    first, times = int(page.get_attribute("#bscan", "data-bscan")), []
    for key, way in (("ArrowUp", range(first + 1, bscans)), ("ArrowDown", range(bscans - 2, -1, -1))):
        for bscan in way:
            time_ms = page.evaluate(_TIMED_KEY, [key, f'#bscan[data-bscan="{bscan}"]'])
            times += [time_ms] if key == "ArrowUp" or bscan < first else []
            page.wait_for_timeout(max(33 - time_ms, 0))
    return times


def editing(page: Page, out: Path) -> list[float]:
    times, cell = [], '[data-feature="retina_thickness_central_mean"]'
    for key in ("Home", "d", "6"):
        page.keyboard.press(key)
    for turn in range(12):
        before = page.get_attribute(cell, "title"), (out / "features.csv").read_bytes()
        for key in (*["Shift+ArrowDown"] * 3, "Space", *["ArrowLeft" if turn % 2 else "ArrowRight"] * 12, "Space"):
            page.keyboard.press(key)
        times.append(page.evaluate(_TIMED_KEY, ["Enter", "body[data-saving=false]"]))
        if page.get_attribute(cell, "title") == before[0] or (out / "features.csv").read_bytes() == before[1]:
            raise SystemExit("the edit did not reach the features")
        # Some edits meet the server while it is rewriting the pages.
        page.wait_for_timeout(200 * turn)
    return times


def brushing(page: Page, out: Path) -> list[float]:
    times = []
    page.keyboard.press("Shift+D")
    for turn in range(12):
        before = (out / "features.csv").read_bytes()
        for _ in range(3):
            page.keyboard.press("ArrowRight")
        times.append(page.evaluate(_TIMED_KEY, [" ", "body[data-saving=false]"]))
        if (out / "features.csv").read_bytes() == before:
            raise SystemExit("the stroke did not reach the features")
        page.wait_for_timeout(200 * turn)
    return times


def accepting(page: Page) -> list[float]:
    times = []
    for _ in range(5):
        following = page.get_attribute("#queue [aria-current=true] + li", "data-scan")
        shown = f'body[data-loading=false] [data-scan="{following}"][aria-current=true]'
        times.append(page.evaluate(_TIMED_KEY, ["a", shown]))
        page.wait_for_timeout(4000)
    return times


def raster(bscans: int, bscan_um: float, ascans: int = 384) -> Geometry:
    return Geometry.raster(
        bscans=bscans, ascans=ascans, axial_um=SPECTRALIS_AXIAL_UM, lateral_um=11.5, bscan_um=bscan_um
    )


def carrying(*_: object) -> None:
    """The middle half of a true line, through lesions, in eyes that move between B-scans 120 um apart."""
    geometry, middle, errors = raster(4, 120), slice(96, 288), []
    for seed in range(12):
        scan, rows = oct_pipeline.SimulatedEye(seed=seed, lesions=("ped", "drusen", "srf")).scan(geometry)
        for bscan, shift in enumerate(np.random.default_rng(seed).integers(-4, 5, 4)):
            scan.grey[bscan], rows[:, bscan] = np.roll(scan.grey[bscan], shift, axis=0), rows[:, bscan] + shift
        known = rows.copy()
        known[:, :, middle] = np.nan
        for surface in (ILM, RPE, BM):
            true = rows[surface, :, middle]
            stretch = Stretch(
                surface=SURFACES[surface], bscan=0, start=middle.start, stop=middle.stop, rows=true[0].tolist()
            )
            for bscan, line in enumerate(track_line(stretch, scan, known, range(1, 4)), 1):
                misses = np.abs([true[0], line] - true[bscan]).mean(axis=1) * SPECTRALIS_AXIAL_UM
                errors.append((stretch.surface, bscan, *misses))
    table = pd.DataFrame(errors, columns=["surface", "bscans_away", "copied_um", "carried_um"])
    print(table.groupby(["surface", "bscans_away"], sort=False).mean().round(1))


def with_membrane(seed: int) -> tuple[Scan, np.ndarray, np.ndarray]:
    """An eye with a thick, bright membrane above part of the ILM; its true rows; and the A-scans under the membrane."""
    scan, rows = oct_pipeline.SimulatedEye(seed=seed, lesions=("drusen",) * (seed % 2)).scan(raster(5, 240))
    rng, (_, height, width) = np.random.default_rng(seed), scan.grey.shape
    bump = np.cos(np.clip((np.arange(width) - rng.uniform(130, 250)) / rng.uniform(90, 130), -1, 1) * np.pi / 2) ** 0.5
    above = rows[ILM, :, None] - np.arange(height)[:, None] - rng.uniform(4, 8) * bump
    inside = (above > 0) & (above < rng.uniform(10, 16) * bump)
    tissue = rng.normal(rng.uniform(150, 185), 14, inside.shape).clip(0, 255)
    grey = np.where(inside, tissue, scan.grey).astype(np.uint8)
    return dataclasses.replace(scan, grey=grey, patient=f"p{seed}"), rows, bump > 0.3


def learning(work: Path, _: object) -> None:
    corrected, others = [with_membrane(seed) for seed in range(100, 105)], map(with_membrane, range(200, 210))
    (work / "faulty").mkdir()
    for number, (scan, *_) in enumerate(corrected):
        (work / f"faulty/{number}.vol").write_bytes(vol_file(scan))
    ids = oct_pipeline.run(work / "faulty", out=work / "reviewed", workers=1).features["scan_id"]
    with served(work / "reviewed") as address, httpx.Client(trust_env=False, timeout=60) as client:
        for scan_id, (_, rows, under) in zip(ids, corrected, strict=True):
            start, stop = (np.flatnonzero(under)[[0, -1]] + (0, 1)).tolist()
            stretches = [
                {"surface": "ilm", "bscan": bscan, "start": start, "stop": stop, "rows": line[start:stop].tolist()}
                for bscan, line in enumerate(rows[ILM])
            ]
            url, revision = address.replace("/?", f"/api/scans/{scan_id}/changes?"), ""
            for change in ({"action": "draw", "stretches": stretches}, {"action": "accept"}):
                answer = client.post(url, json=change | {"revision": revision, "who": "benchmark", "why": "membrane"})
                revision = answer.raise_for_status().json()["revision"]
    config = load_config("compact-finetune").model_copy(update={"epochs": 2, "crops_per_epoch": 180})
    start = time.process_time()
    model = oct_pipeline.train(config, data=work / "reviewed", out=work / "model", device="cpu")
    print(f"Fine-tuned on {len(corrected)} corrected eyes in {time.process_time() - start:.0f} CPU s")
    segmenters = {"before": oct_pipeline.Segmenter(device="cpu"), "after": oct_pipeline.Segmenter(model, device="cpu")}
    errors = []
    for scan, rows, under in others:
        for name, segmenter in segmenters.items():
            miss = np.abs(segmenter(scan).rows.numpy() - rows) * SPECTRALIS_AXIAL_UM
            parts = miss[ILM][:, under], miss[ILM][:, ~under], miss[ILM + 1 : BM + 1]
            errors.append((name, *map(np.nanmean, parts), np.isnan(miss[: BM + 1]).mean()))
    table = pd.DataFrame(errors, columns=["model", "ilm_at_fault_um", "ilm_elsewhere_um", "opl_to_bm_um", "unmeasured"])
    print(table.groupby("model", sort=False).mean().round(2))
    before, after = table["ilm_at_fault_um"].to_numpy().reshape(-1, 2).T
    print(f"The fault is smaller in {(after < before).sum()} of {len(before)} other eyes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "carrying", "learning"])
    parser.add_argument("--scans", type=int, default=5000)
    parser.add_argument("--bscans", type=int, default=49)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.parts:
            {"speed": speed, "carrying": carrying, "learning": learning}[part](Path(scratch), arguments)
