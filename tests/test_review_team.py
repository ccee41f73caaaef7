"""Two readers at one folder: nothing that the server has acknowledged is lost, or credited to the other."""

import random
from collections import Counter

import numpy as np
from phantoms import ramp_phantom, ramp_rows, raster, write_vol
from reviewing import csv_rows, patch, reading, run_with_lesions, stretch

from oct_pipeline.review.live_table import LiveTable

GEOMETRY = raster(5, ascans=32, lateral_um=190)
BM_ROWS = ramp_rows(GEOMETRY)[5]
ACTIONS = {"draw": 8, "unmeasurable": 2, "brush": 5, "erase": 2, "note": 2, "accept": 2, "reject": 1, "reopen": 1}
ACTIONS |= {"undo": 5, "redo": 4}


class Expected:
    """What a scan must look like, worked out from the acknowledged requests alone."""

    def __init__(self):
        self.requests, self.undone, self.redoable = [], set(), {"Ann": [], "Ben": []}
        self.edits_when_accepted = {}

    def in_force(self, *actions):
        return [n for n, one in enumerate(self.requests) if one["action"] in actions and n not in self.undone]

    def edits(self):
        return self.in_force("draw", "unmeasurable", "brush", "erase")

    def add(self, request):
        who, action = request["who"], request["action"]
        if action == "undo":
            undoable = self.in_force(*ACTIONS.keys() - {"note", "undo", "redo"})
            self.redoable[who].append([n for n in undoable if self.requests[n]["who"] == who][-1])
            self.undone.add(self.redoable[who][-1])
        elif action == "redo":
            self.undone.remove(self.redoable[who].pop())
        elif action != "note":
            self.redoable[who].clear()
        self.edits_when_accepted[len(self.requests)] = self.edits()
        self.requests.append(request)

    def decision(self):
        for number in self.in_force("accept", "reject", "reopen")[-1:]:
            request = self.requests[number]
            if request["action"] == "reject":
                return "rejected", request["who"]
            if request["action"] == "accept" and self.edits_when_accepted[number] == self.edits():
                return "accepted", request["who"]
        return "", self.requests[self.edits()[-1]]["who"] if self.edits() else ""

    def arrays(self):
        bm, brushed = BM_ROWS.copy(), np.zeros((5, 240, 32), bool)
        for request in (self.requests[number] for number in self.edits()):
            for part in request.get("stretches", ()):
                bm[part["bscan"], part["start"] : part["stop"]] = part["rows"] or np.nan
            for part in request.get("patches", ()):
                for ascan, top, stop in part["runs"]:
                    brushed[part["bscan"], top:stop, ascan] = request["action"] == "brush"
        return bm, brushed


def random_request(rng, turn):
    (action,) = rng.choices(list(ACTIONS), list(ACTIONS.values()))
    bscan, start, top = rng.randrange(5), rng.randrange(24), rng.randrange(40, 50)
    request = {"action": action, "who": rng.choice(["Ann", "Ben"]), "why": f"turn {turn}"}
    if action in ("draw", "unmeasurable"):
        rows = BM_ROWS[bscan, start : start + 8] + rng.uniform(-3, 9) if action == "draw" else ()
        request["stretches"] = [stretch("bm", bscan, start, start + 8, rows)]
    if action in ("brush", "erase"):
        request["patches"] = [patch("irf" if action == "brush" else "", bscan, (top, top + 9), (start, start + 8))]
    return request


def check(reader, out, scan_id, expected):
    history = reader.get(f"scans/{scan_id}")["history"]
    assert [(step["who"], step["why"], step["undone"]) for step in history] == [
        (request["who"], request["why"], number in expected.undone) for number, request in enumerate(expected.requests)
    ]
    bm, brushed = expected.arrays()
    np.testing.assert_allclose([reader.lines(scan_id, bscan)[0, 5] for bscan in range(5)], bm, atol=1e-3)
    np.testing.assert_array_equal([reader.lesions(scan_id, bscan) == 1 for bscan in range(5)], brushed)
    row = csv_rows(out).loc[scan_id, ["review", "reviewer", "corrected_by"]].fillna("")
    correctors = dict.fromkeys(expected.requests[number]["who"] for number in expected.edits())
    assert row.tolist() == [*expected.decision(), "; ".join(correctors)]


def test_hundreds_of_random_steps_and_restarts_lose_nothing_and_credit_the_right_reader(tmp_path, monkeypatch):
    for eye in ("a", "b"):
        scan = ramp_phantom(GEOMETRY, patient=eye)
        scan.grey[0, 0, 0] = ord(eye)
        write_vol(tmp_path / f"in/{eye}.vol", scan)
    out, rng = tmp_path / "out", random.Random(0)
    ids = run_with_lesions(tmp_path / "in", out, cyst=np.s_[:0]).features["scan_id"].tolist()
    expected, seen, outcomes = {scan_id: Expected() for scan_id in ids}, {}, Counter()
    for turns in np.split(np.arange(320), [10, 90, 170, 180, 250]):
        with reading(out) as reader, monkeypatch.context() as patched:
            for scan_id in ids:
                check(reader, out, scan_id, expected[scan_id])
            # The longer sessions end as after a kill: the journals are written, and the table is not.
            if len(turns) > 10:
                patched.setattr(LiveTable, "save", lambda _: None)
            for turn in turns:
                scan_id, request = rng.choice(ids), random_request(rng, turn)
                tab = (request["who"], scan_id)
                # Mostly a reader has not seen what the other did last.
                if tab not in seen or rng.random() < 0.3:
                    seen[tab] = reader.get(f"scans/{scan_id}")["revision"]
                answer = reader.attempt(scan_id, **request, revision=seen[tab])
                outcomes[answer.status_code] += 1
                if answer.status_code == 200:
                    expected[scan_id].add(request)
                    seen[tab] = answer.json()["revision"]
                else:
                    del seen[tab]
    with reading(out) as reader:
        for scan_id in ids:
            check(reader, out, scan_id, expected[scan_id])
    assert outcomes.keys() == {200, 409, 422}
    assert outcomes[200] > 220
