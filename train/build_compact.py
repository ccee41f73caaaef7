"""Train the shipped `compact` model: python train/build_compact.py WORK_DIR

It starts from the weights of release 0.3.0. Each round is taught by people's labels, by simulation, and by what the
round before says steadily of real scans. A stopped build resumes.
"""

import argparse
import subprocess
from pathlib import Path

import joblib
from rounds import round_scans

from oct_pipeline import TrainingConfig
from oct_pipeline.segmentation.model_file import MODEL_FILE
from oct_pipeline.training.model_folder import read_settings
from oct_pipeline.training.train import train_on

STARTING_WEIGHTS = "de84228:models/compact.safetensors"
# `made` is the number of synthetic scans; the rest are settings of `train`.
ROUNDS = {
    1: {"made": 2000, "epochs": 6, "batch_size": 6, "learning_rate": 2.5e-3},
    2: {"made": 2600, "epochs": 11, "batch_size": 6, "learning_rate": 1.8e-3},
}


def starting_model(work: Path) -> Path:
    path = work / "start.safetensors"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        path.write_bytes(subprocess.check_output(["git", "show", STARTING_WEIGHTS], cwd=Path(__file__).parent))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rounds", type=int, choices=ROUNDS, default=len(ROUNDS), help="stop after this round")
    parser.add_argument("--workers", type=int, default=joblib.cpu_count(), help="processes that prepare the scans")
    arguments = parser.parse_args()
    work = arguments.work
    teacher = anchor = starting_model(work)
    for number in range(1, arguments.rounds + 1):
        out = work / f"round-{number}"
        if not read_settings(out).get("finished"):
            settings = dict(ROUNDS[number])
            made = settings.pop("made")
            scans = round_scans(number, teacher=teacher, anchor=anchor, work=work, made=made, workers=arguments.workers)
            config = TrainingConfig(
                network="compact",
                initial_model=str(teacher),
                crops_per_epoch=2400,
                crop_rows=256,
                crop_columns=384,
                optimizer="muon",
                schedule="linear",
                validation_share=0,
                keep="last",
                seed=number,
                **settings,
            )
            train_on(scans, config, out=out)
        teacher = out / MODEL_FILE
    print(f"The model is {teacher}. Check it with train/check_compact.py before it replaces the one in models/.")


if __name__ == "__main__":
    main()
