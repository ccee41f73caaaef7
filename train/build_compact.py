"""Train the shipped `compact` model: python train/build_compact.py WORK_DIR

Round 1 learns from people's labels and from simulation. Each later round starts from the one before, and adds the real
scans that it labels steadily. A stopped build resumes.
"""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import sources
import synthetic
from readings import choroid_readings, surface_readings
from registration import register
from self_labels import bm_edge_px, self_label, with_readings

from oct_pipeline import TrainingConfig, train
from oct_pipeline.anatomy import BM, CSI
from oct_pipeline.segmentation.model_file import MODEL_FILE, load_model
from oct_pipeline.segmentation.networks import Network
from oct_pipeline.training.label_folder import INDEX_FILE, write_labelled
from oct_pipeline.training.labels import LabelledScan

ROUNDS = {
    1: {"epochs": 6, "crop_columns": 256, "batch_size": 6, "learning_rate": 6e-3},
    2: {"epochs": 10, "crop_columns": 384, "batch_size": 4, "learning_rate": 4e-3},
    3: {"epochs": 22, "crop_columns": 384, "batch_size": 4, "learning_rate": 3e-3},
    4: {"epochs": 13, "crop_columns": 320, "batch_size": 6, "learning_rate": 4e-3},
    5: {"epochs": 17, "crop_columns": 320, "batch_size": 6, "learning_rate": 2.5e-3},
    6: {"epochs": 48, "crop_columns": 320, "batch_size": 12, "learning_rate": 3e-3},
    7: {"epochs": 18, "crop_columns": 384, "batch_size": 6, "learning_rate": 1.5e-3},
}
CROPS_PER_EPOCH = 2400
# Seeds under a million are left to the tests and the demo.
SEEDS_PER_ROUND = 1_000_000

Labelled = tuple[LabelledScan, np.ndarray]


def weighted(scans: Sequence[LabelledScan], percent: float, *, by_patient: bool = False) -> list[LabelledScan]:
    """The scans that have labels, weighted so that together they count `percent` in the drawing of crops."""
    scans = [scan for scan in scans if not np.isnan(scan.rows).all()]
    print(f"{percent:5}% of the crops from {len(scans)} scans like {[scan.name for scan in scans[:1]]}", flush=True)
    shares = patient_shares(scans) if by_patient else np.full(len(scans), 1 / len(scans))
    return [dataclasses.replace(s, weight=percent * float(share)) for s, share in zip(scans, shares, strict=True)]


def patient_shares(scans: Sequence[LabelledScan]) -> np.ndarray:
    """Shares that add up to 1, by which a patient counts as the square root of their number of scans."""
    counts = Counter(scan.patient for scan in scans)
    shares = np.array([counts[scan.patient] ** -0.5 for scan in scans])
    return shares / shares.sum()


def tian_scans(first: Network | None) -> list[LabelledScan]:
    scans = sources.tian()
    if first:
        register([scan for scan in scans if scan.split == "train"], first)
    return [with_readings(scan) for scan in scans]


def kermany_scans(folder: str, teacher: Network, first: Network, *, edge_px: float, mature: bool) -> list[Labelled]:
    """Self-labelled scans, with BM moved class by class until it lies beside its edge as people draw it."""
    eyeseg = sources.eyeseg_bm(folder)
    labelled = [self_label(teacher, first, s, mature=mature) for s in sources.kermany(set_aside=False, folder=folder)]
    for scan, _ in labelled:
        other = eyeseg.get(scan.name, np.nan)
        scan.rows[BM] += np.where(np.abs(other - scan.rows[BM]) < 3, (other - scan.rows[BM]) / 2, 0)
    for kind in {sources.diagnosis(scan) for scan, _ in labelled}:
        group = [pair for pair in labelled if sources.diagnosis(pair[0]) == kind]
        shift = bm_edge_px([scan for scan, _ in group]) - edge_px
        print(f"BM of {folder}/{kind} moves down by {shift:.2f} rows", flush=True)
        for scan, median in group:
            median[BM] += shift
            scan.rows[BM] += shift
            scan.rows[:CSI] = np.where(np.isnan(scan.rows[:CSI]), np.nan, np.fmax.accumulate(scan.rows[:CSI]))
            scan.rows[np.isfinite(scan.rows) & ((scan.rows < 0) | (scan.rows > len(scan.grey) - 1))] = np.nan
            scan.rows[CSI, scan.rows[CSI] < np.fmax.reduce(scan.rows[:CSI])] = np.nan
    return labelled


def round_data(number: int, work: Path) -> list[LabelledScan]:
    first, teacher = (load_model(work / f"round-{n}").network if number > 1 else None for n in (1, number - 1))
    tian = tian_scans(first)
    hosts = [scan for scan in tian if scan.split == "train"]
    scans = [scan for scan in tian if scan.split == "validation"] + weighted(hosts, 11 if teacher else 20)
    rng = np.random.default_rng(number)
    seeds = iter(range(number * SEEDS_PER_ROUND, (number + 1) * SEEDS_PER_ROUND))

    def made(make: Callable[..., LabelledScan], count: int, hosts: Sequence[LabelledScan]) -> list[LabelledScan]:
        scans = (make(next(seeds), hosts[i]) for i in rng.choice(len(hosts), count, p=patient_shares(hosts)))
        return [synthetic.veiled(next(seeds), scan) if rng.random() < 0.2 else scan for scan in scans]

    if teacher and first:
        settings = {"edge_px": bm_edge_px(hosts), "mature": number > 2}
        labelled = kermany_scans("kermany", teacher, first, **settings)
        kermany = [scan for scan, _ in labelled]
        outlined = [scan for scan, _ in kermany_scans("lesions", teacher, first, **settings)]
        choroids = [scan for scan in kermany if not np.isnan(choroid_readings(scan)).all()]
        mended = [scan for scan in kermany + outlined if np.isfinite(surface_readings(scan)[0]).any()]
        diseased = [scan for scan in kermany + outlined + 2 * mended if sources.diagnosis(scan) != "NORMAL"]
        wet = [scan for scan in diseased if sources.diagnosis(scan) == "CNV"]
        whole = [scan for scan in diseased + wet if np.isfinite(scan.rows[:CSI]).mean(axis=1).min() > 0.6]
        for group, percent in ((kermany, 14), (outlined, 7), (choroids, 7), (mended, 7)):
            scans += weighted(group, percent, by_patient=True)
        scans += weighted(made(synthetic.reshaped, 2000, whole), 16)
        scans += weighted(made(synthetic.painted, 500, hosts), 6)
        hosts = hosts + [filled(*pair) for pair in labelled if is_steady(pair[0])]
    else:
        eyeseg, kermany = sources.eyeseg_bm(), sources.kermany(set_aside=False)
        for scan in kermany:
            if scan.name in eyeseg:
                scan.rows[BM] = np.where(np.abs(eyeseg[scan.name] - 250) < 230, eyeseg[scan.name], np.nan)
        scans += weighted(kermany, 7)

    scans += weighted([synthetic.simulated(next(seeds)) for _ in range(800)], 8 if teacher else 36)
    scans += weighted(made(synthetic.painted, 2400 if teacher else 1000, hosts), 22 if teacher else 34)
    scans += weighted(made(synthetic.unreadable, 200, hosts), 1.5)
    scans += weighted(made(synthetic.faded, 300, hosts), 2)
    scans += weighted(made(synthetic.cut_short, 500, hosts), 3.5)
    weights = Counter()
    for scan in scans:
        weights[scan.name] += scan.weight
    return list({scan.name: dataclasses.replace(scan, weight=weights[scan.name]) for scan in scans}.values())


def is_steady(scan: LabelledScan) -> bool:
    return np.isfinite(scan.rows[: BM + 1]).all(axis=0).mean() > 0.9


def filled(scan: LabelledScan, median: np.ndarray) -> LabelledScan:
    """The scan without its padded columns, and with every retinal surface labelled, as painting needs."""
    columns = scan.grey.any(axis=0)
    rows = np.vstack([median[:CSI], scan.rows[CSI]]).astype(np.float32)
    return dataclasses.replace(scan, grey=scan.grey[:, columns], rows=rows[:, columns])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rounds", type=int, choices=ROUNDS, default=len(ROUNDS), help="stop after this round")
    parser.add_argument("--devices", type=int, default=1, help="GPUs, or processes on a CPU")
    arguments = parser.parse_args()
    teacher = None
    for number in range(1, arguments.rounds + 1):
        data, out = arguments.work / f"data-{number}", arguments.work / f"round-{number}"
        if not (out / "finished").exists():
            if not (data / INDEX_FILE).exists():
                write_labelled(data, round_data(number, arguments.work))
            config = TrainingConfig(
                network="compact",
                initial_model=teacher and str(teacher),
                crops_per_epoch=CROPS_PER_EPOCH,
                crop_rows=256,
                optimizer="muon",
                schedule="linear",
                validation_share=0,
                keep="last",
                seed=number,
                **ROUNDS[number],
            )
            train(config, data=data, out=out, devices=arguments.devices)
            (out / "finished").touch()
        teacher = out / MODEL_FILE
    print(f"The model is {teacher}. Check it with train/check_compact.py before it replaces the one in models/.")


if __name__ == "__main__":
    main()
