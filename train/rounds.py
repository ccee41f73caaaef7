"""What one round of the recipe trains on."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np
import sources
import synthetic
from landmark_labels import landmark_labels
from model_readings import choroid_readings, marked_span, marks, surface_readings
from registration import register
from self_labels import Copies, copies, self_label, with_readings
from sources import ANATOMY, RNFL

from oct_pipeline.anatomy import BM, CSI
from oct_pipeline.segmentation.model_file import load_model
from oct_pipeline.segmentation.network import Network, fold_normalisation
from oct_pipeline.training.labels import NO_LESION, LabelledScan

# Seeds under ten million are left to the tests, the demo and the rounds that made the starting model.
FIRST_SEED, SEEDS_PER_ROUND = 10_000_000, 1_000_000

Maker = Callable[[int, LabelledScan], LabelledScan]


def round_scans(number: int, *, teacher: Path, anchor: Path, work: Path, made: int, workers: int) -> list[LabelledScan]:
    """The round's weighted scans, of which about `made` are painted, reshaped or simulated."""
    parallel = joblib.Parallel(workers, batch_size=16)
    tian = _tian(_network(anchor))
    healthy = [scan for scan in tian if scan.split == "train"]
    labelled = parallel(joblib.delayed(_self_labelled)(scan, teacher, anchor, work) for scan in real_scans())
    real = [scan for scan, _ in labelled]
    rng = np.random.default_rng(number)
    seeds = iter(range(FIRST_SEED + number * SEEDS_PER_ROUND, FIRST_SEED + (number + 1) * SEEDS_PER_ROUND))

    def made_from(make: Maker, hosts: Sequence[LabelledScan], percent: float) -> list[LabelledScan]:
        picks = rng.choice(len(hosts), round(made * percent / 50), p=_patient_shares(hosts))
        return _weighted(parallel(joblib.delayed(_make)(make, next(seeds), hosts[i]) for i in picks), percent)

    def those(holds: Callable[[LabelledScan], object]) -> list[LabelledScan]:
        return [scan for scan in real if holds(scan)]

    outlined_cysts = those(lambda scan: 0 in sources.outlines(scan))
    scans = [scan for scan in tian if scan.split == "validation"] + _weighted(healthy, 10)
    for group, percent in (
        (those(lambda scan: scan.name.startswith("kermany/")), 12),
        (those(lambda scan: scan.name.startswith("lesions/")), 2),
        (those(lambda scan: scan.name.startswith("octdl/")), 6),
        (those(lambda scan: marks(scan).get("fovea") and (marked_span(scan, "irf") == 1).any()), 5),
        (outlined_cysts, 5),
        (those(lambda scan: (scan.lesions["srf"] == 1).any()), 3),
        (those(lambda scan: marks(scan).get("hole")), 2),
        (those(lambda scan: not np.isnan(choroid_readings(scan)).all()), 3),
        (those(lambda scan: np.isfinite(surface_readings(scan)[0]).any()), 3),
    ):
        scans += _weighted(group, percent, by_patient=True)

    whole = those(lambda scan: np.isfinite(scan.rows[:CSI]).mean(axis=1).min() > 0.5)
    spectralis = [scan for scan in whole if not scan.name.startswith("octdl/")]
    wet = [scan for scan in spectralis if sources.diagnosis(scan) in ("CNV", "DME")]
    scans += made_from(synthetic.reshaped, 2 * wet + [scan for scan in spectralis if "DRUSEN" in scan.name], 9)
    scans += made_from(synthetic.reshaped, [scan for scan in outlined_cysts if scan in whole], 2)
    hosts = [_filled(scan, rows) for scan, rows in labelled if _can_host(scan)]
    foveal = [scan for scan in healthy + hosts if scan.landmarks["fovea"].max() > 0.8]
    scans += made_from(synthetic.painted, healthy, 10)
    scans += made_from(synthetic.painted, hosts, 11)
    scans += made_from(partial(synthetic.holed, bridged=number == 1), foveal, 3.5)
    scans += made_from(synthetic.puckered, healthy + hosts, 2)
    scans += made_from(_simulated, healthy, 7)
    scans += made_from(synthetic.unreadable, healthy + hosts, 1.2)
    scans += made_from(synthetic.faded, healthy + hosts, 1.3)
    scans += made_from(synthetic.cut_short, healthy + hosts, 2)
    weights: Counter[str] = Counter()
    for scan in scans:
        weights[scan.name] += scan.weight
    return list({scan.name: dataclasses.replace(scan, weight=weights[scan.name]) for scan in scans}.values())


@cache
def _network(path: Path) -> Network:
    network = load_model(path).network
    fold_normalisation(network)
    return network


def _tian(anchor: Network) -> list[LabelledScan]:
    scans = sources.tian()
    register([scan for scan in scans if scan.split == "train"], anchor)
    no_lesions = dict.fromkeys(ANATOMY.lesion_names, NO_LESION)
    return [
        dataclasses.replace(with_readings(scan), lesions=no_lesions, landmarks=landmark_labels(scan, scan.rows))
        for scan in scans
    ]


def real_scans() -> list[LabelledScan]:
    """Every scan that has a reading, and the healthy and drusen ones, which need none."""
    scans = [scan for folder in ("kermany", "lesions", "octdl") for scan in sources.unlabelled(folder, set_aside=False)]
    return [scan for scan in scans if marks(scan) or sources.diagnosis(scan) in ("NORMAL", "DRUSEN")]


def _self_labelled(scan: LabelledScan, teacher: Path, anchor: Path, work: Path) -> tuple[LabelledScan, np.ndarray]:
    stored = (work / "anchor" / scan.name).with_suffix(".npy")
    if not stored.exists():
        stored.parent.mkdir(parents=True, exist_ok=True)
        np.save(stored, copies(_network(anchor), scan)[:3])
    by_anchor = Copies(*np.load(stored), lesions={})
    return self_label(scan, by_anchor if teacher == anchor else copies(_network(teacher), scan), by_anchor)


def _make(make: Maker, seed: int, host: LabelledScan) -> LabelledScan:
    scan = make(seed, host)
    return synthetic.veiled(seed, scan) if seed % 5 == 0 else scan


def _simulated(seed: int, _: LabelledScan) -> LabelledScan:
    return synthetic.simulated(seed)


def _can_host(scan: LabelledScan) -> bool:
    """Painting needs a scan without fluid, a hole or a disc, whose surfaces are known nearly everywhere."""
    is_dry = not any(mask.any() for mask in scan.lesions.values())
    is_steady = np.isfinite(scan.rows[: BM + 1]).all(axis=0).mean() > 0.9
    has_fovea_label = np.isfinite(scan.landmarks["fovea"]).all()
    return is_dry and is_steady and has_fovea_label and not marks(scan).get("hole") and not marks(scan).get("disc")


def _filled(scan: LabelledScan, everywhere: np.ndarray) -> LabelledScan:
    """The scan without its padded columns, and with every retinal surface labelled, as painting needs."""
    columns = scan.grey.any(axis=0)
    rows = everywhere.astype(np.float32)
    rows[CSI] = scan.rows[CSI]
    if np.isfinite(scan.rows[RNFL:]).mean() < 0.8:
        rows[RNFL:] = np.nan
    landmarks = {name: values[columns] for name, values in scan.landmarks.items()}
    return dataclasses.replace(scan, grey=scan.grey[:, columns], rows=rows[:, columns], landmarks=landmarks)


def _weighted(scans: Sequence[LabelledScan], percent: float, *, by_patient: bool = False) -> list[LabelledScan]:
    """The scans, weighted so that together they count `percent` in the drawing of crops."""
    print(f"{percent:5}% of the crops from {len(scans)} scans like {scans[0].name}", flush=True)
    shares = _patient_shares(scans) if by_patient else np.full(len(scans), 1 / len(scans))
    return [dataclasses.replace(s, weight=percent * float(share)) for s, share in zip(scans, shares, strict=True)]


def _patient_shares(scans: Sequence[LabelledScan]) -> np.ndarray:
    """Shares that add up to 1, by which a patient counts as the square root of their number of scans."""
    counts = Counter(scan.patient for scan in scans)
    shares = np.array([counts[scan.patient] ** -0.5 for scan in scans])
    return shares / shares.sum()
