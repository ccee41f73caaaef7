"""Measure the endpoints on data that set none of their thresholds: python train/check_endpoints.py [MODEL [CHECK ...]]

Prints the figures of docs/endpoints.md. Scans go through `run` with its default settings.

readings/atrophy.csv is model-labelled: a vision-language model looked at the bare images, and gave the spans of EZ
loss and of atrophy in percent of their width. The 40 scans of set-aside patients were read before any code measured
them; thresholds were chosen on the others. The set-aside scans' totals were seen once before the rule for an EZ that
merges with a lesion was added.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import sources
from checks.running import run_images, run_scans
from checks.surfaces import bonn_volume
from eyepy.quant.drusen import drusen
from PIL import Image

from oct_pipeline import SUBFIELDS, run
from oct_pipeline.endpoint_columns import FLAT_LESIONS, INNER_LAYERS, SOLID_LESIONS
from oct_pipeline.intensity import to_grey, to_linear
from oct_pipeline.training.labels import LabelledScan

LESION_WIDTHS = [f"line_{name}_width_um" for name in (*SOLID_LESIONS, *FLAT_LESIONS)]


def set_aside(folder: str, diagnosis: str = "") -> list[LabelledScan]:
    scans = sources.unlabelled(folder, set_aside=True, as_exported=True)
    return [scan for scan in scans if diagnosis in scan.name]


def table_of(model: str, greys: list[np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame([result.row for result in run_images(model, greys)])


def volumes(model: str) -> None:
    print("The three XML volumes, of which one has drusen")
    with tempfile.TemporaryDirectory() as scratch:
        table = run(sources.data_folder() / "exports/xml", out=Path(scratch, "out"), model=model, workers=1).features
    for layer in INNER_LAYERS:
        for ring, subfields in (("inner", SUBFIELDS[1:5]), ("outer", SUBFIELDS[5:])):
            table[f"{layer}, {ring} ring"] = table[[f"{layer}_thickness_{name}_mean" for name in subfields]].mean(
                axis=1
            )
    names = [*(f"{name}_nl_6mm" for name in SOLID_LESIONS), *(f"{name}_mm2_6mm" for name in FLAT_LESIONS)]
    names += ["cvi_central", *(f"{layer}_thickness_central_mean" for layer in INNER_LAYERS)]
    names += [name for name in table if name.endswith(" ring")]
    print(table[names].T.round(3).to_string())


def normal_scans(model: str) -> None:
    for folder in ("kermany", "octdl"):
        table = table_of(model, [scan.grey for scan in set_aside(folder, "NORMAL")])
        found = table[LESION_WIDTHS] > 0
        print(f"Set-aside normal scans of {folder}: {found.any(axis=1).sum()} of {len(found)} have a lesion endpoint")
        print(f"  {found.sum()[found.any()].to_dict()}; not measured: {table[LESION_WIDTHS].isna().any(axis=1).sum()}")


def bonn(model: str) -> None:
    print("Drusen in Bonn's volume, against eyepy on the expert's lines")
    scan, rpe, bm = bonn_volume()
    geometry = scan.geometry
    stored = run_scans(model, [dataclasses.replace(scan, eye="OD")])[0].stored
    height_um = stored.endpoint_maps["drusen_ped_height"]
    reference_um = drusen(rpe, bm, scan.grey.shape).sum(axis=1) * geometry.axial_um
    ours, theirs = (np.nansum(um, axis=1) * geometry.lateral_um / 1e6 for um in (height_um, reference_um))
    ours_nl, theirs_nl = (areas_mm2.sum() * geometry.bscan_um for areas_mm2 in (ours, theirs))
    print(f"  area by B-scan: r = {np.corrcoef(ours, theirs)[0, 1]:.3f}")
    print(f"  volume: {ours_nl:.1f} nL against {theirs_nl:.1f} ({ours_nl / theirs_nl - 1:+.1%})")


def atrophy(model: str) -> None:
    readings = pd.read_csv(Path(__file__).parent / "readings/atrophy.csv", index_col="image", dtype=str).fillna("")
    scans = [scan for folder in ("kermany", "octdl") for scan in set_aside(folder) if scan.name in readings.index]
    print(f"Widths on {len(scans)} set-aside scans, against a model-labelled reading")
    table = table_of(model, [scan.grey for scan in scans])
    for name in ("ez_loss", "atrophy"):
        read = np.array([width_um(readings.loc[scan.name, name], scan) for scan in scans])
        found = table[f"line_{name}_width_um"].to_numpy()
        empty = np.isnan(found)
        read, found = read[~empty], found[~empty]
        means = f"mean {found.mean():.0f} um for {read.mean():.0f}"
        print(f"  {name}: ICC {icc(read, found):.3f}; {means}; {empty.sum()} empty")
        hits, false_alarms = (found[read > 0] > 0), (found[read == 0] > 0)
        print(
            f"    found in {hits.sum()} of {len(hits)} with it, and {false_alarms.sum()} of {len(false_alarms)} without"
        )


def width_um(spans: str, scan: LabelledScan) -> float:
    """Of spans such as "8-20 45-60", in percent of the scan's width."""
    percent = sum(np.ptp([float(end) for end in span.split("-")]) for span in spans.split())
    return percent / 100 * scan.grey.shape[1] * scan.lateral_um


def icc(first: np.ndarray, second: np.ndarray) -> float:
    """Shrout and Fleiss's ICC(2,1): absolute agreement of single readings."""
    count = len(first)
    between_scans = np.var(first + second, ddof=1) / 2
    between_readers = count * np.mean(first - second) ** 2 / 2
    residual = np.var(first - second, ddof=1) / 2
    return (between_scans - residual) / (between_scans + residual + 2 * (between_readers - residual) / count)


def vascularity(model: str) -> None:
    print("The subfoveal vascularity index of set-aside normal scans, each copy segmented afresh")
    greys = [scan.grey for scan in set_aside("kermany", "NORMAL")]
    table = table_of(model, greys)
    index = table["cvi_subfoveal"]
    print(f"  mean {index.mean():.3f}, deviation {index.std():.3f}, in {index.count()} of {len(index)} scans")
    print(f"  given without a choroid: {(index.notna() & table['choroid_subfoveal'].isna()).sum()}")
    measured = [grey for grey, value in zip(greys, index, strict=True) if np.isfinite(value)]
    changes = {
        "gain of 0.6": lambda grey: np.where(grey > 0, to_grey(to_linear(grey.astype(float)) * 0.6), 0).astype(
            np.uint8
        ),
        "mirrored": lambda grey: grey[:, ::-1].copy(),
        "other pixel width": with_other_pixel_width,
    }
    for name, change in changes.items():
        moves = (
            table_of(model, [change(grey) for grey in measured])["cvi_subfoveal"] - index.dropna().to_numpy()
        ).abs()
        large = f"{(moves > 0.02).sum()} of {moves.count()} over 0.02"
        print(f"  {name}: moves by {moves.mean():.3f}, at most {moves.max():.3f}; {large}")


def with_other_pixel_width(grey: np.ndarray) -> np.ndarray:
    """Half or twice as many columns, so that `sources.lateral_um` gives the same length."""
    height, width = grey.shape
    columns = width // 2 if width > 1000 else 2 * width
    return np.array(Image.fromarray(grey).resize((columns, height), Image.Resampling.BILINEAR))


if __name__ == "__main__":
    model, *names = sys.argv[1:] or ["compact"]
    for check in (atrophy, normal_scans, bonn, volumes, vascularity):
        if check.__name__ in names or not names:
            check(model)
            sys.stdout.flush()
