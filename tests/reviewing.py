"""A reader at a review server, without a browser, and a folder with lesions to review."""

import contextlib
import dataclasses
import subprocess
import sys
from unittest import mock

import httpx
import numpy as np
import pandas as pd
import torch

import oct_pipeline
from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.batch import one_scan
from oct_pipeline.review.server import serving

# With a surface and a lesion class that only a user has.
ANATOMY = (
    KNOWN_ANATOMY.select(["rnfl", "irf"])
    .with_surface("hfl", under="opl", words="Henle's fibre layer", color="#123456")
    .with_lesion("exudate", words="Hard exudate", color="#ffff00")
)
CYST = np.s_[5:8, 40:50, 60:68]


class Reader:
    def __init__(self, address):
        self.address, self._widths = address, {}
        base, _, self.token = address.partition("/?token=")
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60)

    def get(self, path, **query):
        return self.http.get(f"/api/{path}", params=query).raise_for_status().json()

    def _bscan(self, scan_id, bscan, part, dtype):
        answer = self.http.get(f"/api/scans/{scan_id}/bscans/{bscan}/{part}").raise_for_status()
        if scan_id not in self._widths:
            self._widths[scan_id] = self.get(f"scans/{scan_id}")["shape"][2]
        return np.frombuffer(answer.content, dtype).reshape(-1, self._widths[scan_id])

    def lines(self, scan_id, bscan):
        """The rows, confidence, origin, model's rows and device's rows, each (surface, ascan)."""
        return np.array(np.split(self._bscan(scan_id, bscan, "lines", "<f4"), 5))

    def lesions(self, scan_id, bscan):
        return self._bscan(scan_id, bscan, "lesions", "u1")

    def attempt(self, scan_id, action, **fields):
        if "revision" not in fields:
            fields["revision"] = self.get(f"scans/{scan_id}")["revision"]
        return self.http.post(f"/api/scans/{scan_id}/changes", json={"action": action, "who": "reader-1", **fields})

    def change(self, scan_id, action, **fields):
        answer = self.attempt(scan_id, action, **fields)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def draw(self, scan_id, surface, bscan, rows, start=0, **fields):
        return self.change(scan_id, "draw", stretches=[stretch(surface, bscan, start, rows=rows)], **fields)


def stretch(surface, bscan, start, stop=None, rows=()):
    rows = np.asarray(rows, float).tolist()
    return {"surface": surface, "bscan": bscan, "start": start, "stop": stop or start + len(rows), "rows": rows}


def patch(lesion, bscan, rows, ascans):
    """A rectangle; `rows` and `ascans` are each a start and a stop."""
    return {"lesion": lesion, "bscan": bscan, "runs": [[ascan, *rows] for ascan in range(*ascans)]}


def run_with_lesions(exports, out, *, cyst=CYST, **options):
    """A run as by a model that knows `ANATOMY`. It finds the device's lines, two between them, and one cyst."""
    device_surfaces = one_scan.device_surfaces

    def segment(scan, *arguments):
        seven = device_surfaces(scan, *arguments).rows
        extra = {"rnfl": seven[0].lerp(seven[1], 0.25), "hfl": seven[1].lerp(seven[2], 0.5)}
        lesions = {name: torch.zeros(scan.grey.shape, dtype=torch.bool) for name in ANATOMY.lesion_names}
        lesions["irf"][cyst] = True
        sure = torch.full_like(seven, 0.9)
        surfaces = oct_pipeline.Surfaces(seven, sure, extra, dict.fromkeys(extra, sure[0]), anatomy=ANATOMY)
        return dataclasses.replace(surfaces, lesions=lesions)

    with mock.patch.object(one_scan, "device_surfaces", segment):
        return oct_pipeline.run(exports, out=out, **{"surfaces": "device", "center": "scan", "workers": 1} | options)


@contextlib.contextmanager
def reading(results, **options):
    with serving(results, **options) as address, (reader := Reader(address)).http:
        yield reader


@contextlib.contextmanager
def command(results, *options):
    """The address that the command prints first, and its process, which is killed outright at the end."""
    arguments = [sys.executable, "-m", "oct_pipeline", "review", results, "--no-browser", *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.kill()


def csv_rows(results):
    return pd.read_csv(results / "features.csv", index_col="scan_id", dtype={"patient": str, "review": str})
