"""An eye's page: a summary of its visits that prints on one sheet, then each change, then each deviation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import Anatomy
from oct_pipeline.reports import drawing, map_pictures, signed_maps, trend_chart
from oct_pipeline.reports.feature_tables import unit_of
from oct_pipeline.reports.scan_page import label_places_mm
from oct_pipeline.reports.signed_maps import SignedMap
from oct_pipeline.reports.trend_chart import Point, TrendChart

Row = Mapping[str, Any]

Z_LIMIT, Z_REACH = 1.96, 5.0
_REACHES_UM = (25, 50, 100, 200, 400)
_SIZES = ("6mm", "3mm", "1mm")
# What a page leads with. Of each line, the first column that has values is shown.
_THICKNESSES = (
    ("retina_thickness_central_mean", "retina_center_point"),
    ("retina_volume_6mm", "retina_volume_3mm"),
    ("gcipl_thickness_inner_nasal_mean",),
    ("choroid_subfoveal",),
)


@dataclass(frozen=True, eq=False)
class MatchedBscans:
    place: str
    pictures: Sequence[Mapping[str, Any]]
    """The baseline's and the later visit's, from `bscan_picture`, with `number`, `column` and `date`."""
    lines_mm: Sequence[np.ndarray]
    """The two ends of each, from the grid's centre."""
    apart_um: float
    """How far apart they run at `column`."""


@dataclass(frozen=True, eq=False)
class VisitSection:
    row: Row
    """Of `changes.csv`."""
    maps: Sequence[SignedMap] = ()
    bscans: Sequence[MatchedBscans] = ()
    localizers: Sequence[Any] = ()
    """Both visits' pictures from `fundus_picture`, where their vessels differ."""


@dataclass(frozen=True, eq=False)
class SeriesSection:
    baseline: Row
    """Its row of the feature table."""
    values: Mapping[str, float]
    """The baseline's features on the grid of the series."""
    visits: Sequence[VisitSection]


@dataclass(frozen=True, eq=False)
class DeviationSection:
    row: Row
    """Of `deviations.csv`."""
    maps: Sequence[SignedMap]


def eye_page(
    scans: Sequence[Row], series: Sequence[SeriesSection], deviations: Sequence[DeviationSection], *, anatomy: Anatomy
) -> str:
    """Self-contained HTML. `scans` are the eye's rows of the feature table, in the order of time."""
    eye = scans[0]["eye"]
    return drawing.template("eye.html").render(
        scans=scans,
        changes={visit.row["scan_id"]: visit.row for one in series for visit in one.visits},
        baselines={one.baseline["scan_id"] for one in series},
        series=[_series_view(one, anatomy) for one in series if one.visits],
        deviations=deviations,
        anatomy=anatomy,
        unit_of=unit_of,
        grey_picture=lambda fundus: drawing.jpeg_uri((255 * fundus).astype(np.uint8)),
        label_places=label_places_mm(eye),
        edges={"OD": ("T", "N"), "OS": ("N", "T")}.get(eye, ("", "")),
        half_width=map_pictures.HALF_WIDTH_MM,
        colors=signed_maps.SIGNED_COLORS,
        chart_size=(trend_chart.WIDTH, trend_chart.HEIGHT),
        z_limit=Z_LIMIT,
        z_reach=Z_REACH,
    )


def _series_view(series: SeriesSection, anatomy: Anatomy) -> dict[str, Any]:
    features = _leading_features(series, anatomy)
    return {
        "baseline": series.baseline,
        "baseline_values": series.values,
        "visits": series.visits,
        "features": features,
        "trends": [_trend(series, name, anatomy) for name in features],
        "reaches": _reaches(series),
    }


def _points(series: SeriesSection, name: str) -> list[Point]:
    """The baseline's value, and that plus each change. A step between them is never due to what was scanned."""
    first = Point(series.baseline["date"], series.values.get(name, np.nan), series.baseline["qc"] != "pass")
    later = [
        Point(visit.row["date"], first.value + visit.row.get(f"{name}_change", np.nan), visit.row["qc"] != "pass")
        for visit in series.visits
    ]
    return [point for point in (first, *later) if np.isfinite(point.value)]


def _leading_features(series: SeriesSection, anatomy: Anatomy) -> list[str]:
    """The main thicknesses, and each lesion that the eye ever had, in the widest circle that most visits cover."""
    volumes = [f"{name}_nl" for name in (*anatomy.lesion_names, "drusen_ped")]
    lesions = [[f"{stem}_{size}" for size in _SIZES] for stem in (*volumes, "ez_loss_mm2", "atrophy_mm2")]
    features = []
    for choices in (*_THICKNESSES, *lesions):
        name = max(choices, key=lambda name: len(_points(series, name)))
        points = _points(series, name)
        if len(points) > 1 and any(abs(point.value) > 1e-6 for point in points):
            features.append(name)
    return features


def _trend(series: SeriesSection, name: str, anatomy: Anatomy) -> TrendChart:
    return trend_chart.trend_chart(clinic_words.column_words(name, anatomy), unit_of(name).words, _points(series, name))


def _reaches(series: SeriesSection) -> dict[str, float]:
    """The end of each map's colour scale. All visits of an eye share it, so that their colours can be compared."""
    largest: dict[str, float] = {}
    for visit in series.visits:
        for signed in visit.maps:
            size = float(np.quantile(np.abs(np.nan_to_num(signed.values)), 0.995))
            largest[signed.name] = max(largest.get(signed.name, 0), size)
    return {
        name: 1 if name.endswith("_extent") else next((um for um in _REACHES_UM if um >= size), _REACHES_UM[-1])
        for name, size in largest.items()
    }
