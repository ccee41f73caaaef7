"""Train the shipped `compact` model: python train/build_compact.py WORK_DIR

Round 1 learns from people's labels and from simulation. Each later round starts from the one before, and adds the real
scans that it labels steadily. Finished rounds are kept, so a stopped build resumes.
"""

import argparse
import dataclasses
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import sources
import synthetic
from self_labels import self_label, with_readings

from oct_pipeline import TrainingConfig, train
from oct_pipeline.scan import BM, CSI
from oct_pipeline.segmentation.model_file import MODEL_FILE, load_model
from oct_pipeline.training.labels import INDEX_FILE, LabelledScan, write_labelled

ROUNDS = {
    1: {"epochs": 6, "crop_columns": 256, "batch_size": 6, "learning_rate": 6e-3},
    2: {"epochs": 10, "crop_columns": 384, "batch_size": 4, "learning_rate": 4e-3},
    3: {"epochs": 22, "crop_columns": 384, "batch_size": 4, "learning_rate": 3e-3},
}
CROPS_PER_EPOCH = 2400
# Seeds under a million are left to the tests and the demo.
SEEDS_PER_ROUND = 1_000_000


def weighted(scans: Sequence[LabelledScan], percent: float) -> list[LabelledScan]:
    """The scans that have labels, weighted so that together they count `percent` in the drawing of crops."""
    scans = [scan for scan in scans if not np.isnan(scan.rows).all()]
    print(f"{percent:5}% of the crops from {len(scans)} scans like {scans[0].name}", flush=True)
    return [dataclasses.replace(scan, weight=percent / len(scans)) for scan in scans]


def round_data(number: int, teacher: Path | None) -> list[LabelledScan]:
    tian = [with_readings(scan) for scan in sources.tian()]
    healthy = [scan for scan in tian if scan.split == "train"]
    scans = [scan for scan in tian if scan.split == "validation"] + weighted(healthy, 14 if teacher else 20)
    eyeseg = sources.eyeseg_bm()
    kermany = sources.kermany(set_aside=False)
    if teacher:
        network = load_model(teacher).network
        labelled = [self_label(network, scan, mature=number > 2) for scan in kermany]
        kermany = [scan for scan, _ in labelled]
        healthy += [filled(*pair) for pair in labelled if is_clean_normal(pair[0])]
        outlined = sources.kermany(set_aside=False, folder="lesions")
        scans += weighted([self_label(network, scan, mature=number > 2)[0] for scan in outlined], 10)
        read = [scan for scan in kermany if not np.isnan(sources.choroid_readings(scan)).all()]
        scans += weighted(read, 11) + weighted([scan for scan in kermany if scan not in read], 15)
    else:
        for scan in kermany:
            if scan.name in eyeseg:
                scan.rows[BM] = np.where(np.abs(eyeseg[scan.name] - 250) < 230, eyeseg[scan.name], np.nan)
        scans += weighted(kermany, 7)

    rng = np.random.default_rng(number)
    seeds = iter(range(number * SEEDS_PER_ROUND, (number + 1) * SEEDS_PER_ROUND))
    with ProcessPoolExecutor() as pool:

        def made(make: Callable[..., LabelledScan], count: int) -> list[LabelledScan]:
            hosts = (
                [] if make is synthetic.simulated else [[healthy[i] for i in rng.integers(len(healthy), size=count)]]
            )
            return list(pool.map(make, [next(seeds) for _ in range(count)], *hosts, chunksize=20))

        scans += weighted(made(synthetic.simulated, 1100), 18 if teacher else 36)
        scans += weighted(made(synthetic.painted, 1800 if teacher else 1000), 29 if teacher else 34)
        scans += weighted(made(synthetic.unreadable, 150), 1.5) + weighted(made(synthetic.faded, 150), 1.5)
        return scans + (weighted(made(synthetic.cut_short, 300), 4) if number > 2 else [])


def is_clean_normal(scan: LabelledScan) -> bool:
    return "NORMAL" in scan.name and np.isfinite(scan.rows[: BM + 1]).all(axis=0).mean() > 0.9


def filled(scan: LabelledScan, median: np.ndarray) -> LabelledScan:
    """The scan without its padded columns, and with every retinal surface labelled, as painting needs."""
    columns = scan.grey.any(axis=0)
    rows = np.vstack([median[:CSI], scan.rows[CSI]]).astype(np.float32)
    return dataclasses.replace(scan, grey=scan.grey[:, columns], rows=rows[:, columns])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rounds", type=int, choices=ROUNDS, default=len(ROUNDS), help="stop after this round")
    arguments = parser.parse_args()
    teacher = None
    for number in range(1, arguments.rounds + 1):
        data, out = arguments.work / f"data-{number}", arguments.work / f"round-{number}"
        if not (out / "finished").exists():
            if not (data / INDEX_FILE).exists():
                write_labelled(data, round_data(number, teacher))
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
            shutil.rmtree(out, ignore_errors=True)
            train(config, data=data, out=out)
            (out / "finished").touch()
        teacher = out / MODEL_FILE
    print(f"The model is {teacher}. Check it with train/check_compact.py before it replaces the one in models/.")


if __name__ == "__main__":
    main()
