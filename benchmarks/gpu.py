"""The GPU's figures, as a table: python benchmarks/gpu.py

It needs no data and no downloads, and takes a few minutes. `--rehearse` runs the same code on a CPU at a toy size, to
show that it works; those figures mean nothing.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import loky
import numpy as np
import pandas as pd
import torch
import torchvision
from inputs import archive, simulated
from torch.nn import functional

import oct_pipeline
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM
from oct_pipeline.training.label_folder import write_labelled
from oct_pipeline.training.labels import LabelledScan

Row = tuple[str, float, str]


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The best time after a warm-up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def file_to_row(work: Path, device: str, *, volumes: int, bscans: int) -> list[Row]:
    manifest = archive(work / "in", volumes=volumes, bscans=bscans)
    start = time.perf_counter()
    table = oct_pipeline.run(work / "in", out=work / "out", manifest=manifest, device=device).features
    rate = len(table) / (time.perf_counter() - start)
    on_cpu = oct_pipeline.run(work / "in/00000", out=work / "cpu", device="cpu").features
    names = [name for name in table if "_thickness_" in name or name == "retina_center_point"]
    gpu_um, cpu_um = table[names].iloc[0].astype(float), on_cpu[names].iloc[0].astype(float)
    # A value that only one device gives is a disagreement, not something to skip.
    difference_um = (gpu_um - cpu_um).abs().max() if gpu_um.isna().equals(cpu_um.isna()) else np.inf
    return [
        (f"compact, file to row: volumes a second over {volumes}", rate, "20 or more"),
        ("compact, largest difference from the CPU's thicknesses (um)", difference_um, "0.5 or less"),
    ]


def deeplab(work: Path, device: str, *, bscans: int, steps: int, crop: tuple[int, int], batch: int) -> list[Row]:
    """Against torchvision's network in eager float32, as PyTorch comes, on images that are already on the device."""
    geometry = oct_pipeline.Geometry.raster(
        bscans=2, ascans=512, axial_um=SPECTRALIS_AXIAL_UM, lateral_um=11.5, bscan_um=500
    )
    eyes = [oct_pipeline.SimulatedEye(seed=seed, lesions=("drusen",)).scan(geometry) for seed in range(5)]
    write_labelled(
        work / "labelled",
        [
            LabelledScan(f"{n}.png", f"{n}", scan.grey[0], rows[:, 0], SPECTRALIS_AXIAL_UM, 11.5)
            for n, (scan, rows) in enumerate(eyes)
        ],
    )
    config = oct_pipeline.TrainingConfig(
        epochs=2,
        crops_per_epoch=steps * batch,
        batch_size=batch,
        crop_rows=crop[0],
        crop_columns=crop[1],
        loader_workers=min(loky.cpu_count() // 2, 8),
    )
    model = oct_pipeline.train(config, data=work / "labelled", out=work / "model", device=device)
    our_step = np.diff(pd.read_csv(work / "model/history.csv")["seconds"])[0] / steps

    plain = torchvision.models.segmentation.deeplabv3_resnet50(weights=None, weights_backbone=None, num_classes=8)
    optimizer = torch.optim.Adam(plain.to(device).parameters())
    images, classes = torch.rand(batch, 3, *crop, device=device), torch.randint(8, (batch, *crop), device=device)

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(plain(images)["out"], classes).backward()
        optimizer.step()

    plain_step = seconds(step, min(steps, 10))
    scan, segmenter = simulated(bscans, 512), oct_pipeline.Segmenter(model, device=device)
    volume, forward = torch.rand(bscans, 3, 496, 512, device=device), torch.inference_mode()(plain.eval())
    repeats = min(steps, 5)
    plain_volume = seconds(lambda: [forward(part)["out"].argmax(dim=1) for part in volume.split(8)], repeats)
    return [
        (
            "DeepLabv3 inference, times plain float32",
            plain_volume / seconds(lambda: segmenter(scan), repeats),
            "3 or more",
        ),
        ("DeepLabv3 training, times plain float32", plain_step / our_step, "2 or more"),
    ]


def report(rows: list[Row]) -> None:
    """Print at once, so that a later failure loses nothing."""
    for figure, measured, target in rows:
        print(f"{figure}: {measured:.2f} (target: {target})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse = parser.parse_args().rehearse
    if not rehearse and not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no CUDA device")
    card = "a rehearsal on the CPU" if rehearse else torch.cuda.get_device_name()
    print(f"{card}, {loky.cpu_count()} cores, torch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if rehearse:
            report(file_to_row(Path(scratch), "cpu", volumes=2, bscans=13))
            report(deeplab(Path(scratch), "cpu", bscans=1, steps=1, crop=(64, 32), batch=2))
        else:
            report(file_to_row(Path(scratch), "cuda", volumes=300, bscans=49))
            report(deeplab(Path(scratch), "cuda", bscans=49, steps=100, crop=(320, 512), batch=8))
