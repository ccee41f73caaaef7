"""Large batches: python benchmarks/archive.py [growth] [workers] [--bscans N]

`growth` runs 100 and 1,000 volumes and resumes them; `workers` sets two workers against one core. Every figure is of
the whole command, start-up included. Needs Linux, and for `workers` two idle cores.
"""

import argparse
import tempfile
from pathlib import Path

from inputs import archive
from timing import Cost, command


def run(manifest: Path, out: Path, *, workers: int) -> Cost:
    """A run on as many cores as workers."""
    options = ["--manifest", manifest, "--out", out, "--workers", workers, "--device", "cpu"]
    return command("run", manifest.parent, *options, cores=workers)


def growth(work: Path, bscans: int) -> None:
    for volumes in (100, 1000):
        manifest, out = archive(work / f"in-{volumes}", volumes=volumes, bscans=bscans), work / f"out-{volumes}"
        wall, cpu, peak = run(manifest, out, workers=1)
        print(
            f"{volumes} volumes on one core: {wall / volumes:.3f} s each ({cpu / volumes:.3f} CPU s), "
            f"peak {peak:.2f} GB, report.html {(out / 'report.html').stat().st_size / 1e6:.2f} MB; "
            f"resumed in {run(manifest, out, workers=1).wall_s:.1f} s",
            flush=True,
        )


def workers(work: Path, bscans: int, volumes: int = 60) -> None:
    manifest = archive(work / "in", volumes=volumes, bscans=bscans)
    one, two = (run(manifest, work / f"workers-{count}", workers=count).wall_s for count in (1, 2))
    print(f"{volumes} volumes: one core {one:.1f} s, two workers {two:.1f} s, ratio {one / two:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["growth", "workers"])
    parser.add_argument("--bscans", type=int, default=49)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            {"growth": growth, "workers": workers}[part](Path(scratch), options.bscans)
