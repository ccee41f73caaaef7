"""Handing a run's series to the workers some way ahead, and taking the results in the inputs' order."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Literal

from oct_pipeline.batch.one_scan import Job, Processed, SeriesToRead, process
from oct_pipeline.batch.resume import Finished, FinishedScans
from oct_pipeline.results.failures import Failure
from oct_pipeline.workers import Pool, WorkerDied

_AHEAD_PER_WORKER = 3


@dataclass(frozen=True)
class SeriesOutcome:
    series: SeriesToRead
    result: Finished | Failure
    work: Literal["segmented", "measured", "resumed", "failed"]
    is_last_of_source: bool


@dataclass
class _Queued:
    series: SeriesToRead
    finished: Finished | None
    series_count: int = 1
    future: Future[tuple[Processed | Failure, int]] | None = None


def work_through(
    job: Job, first_series: Sequence[SeriesToRead], finished: FinishedScans, open_pool: Callable[[int], Pool]
) -> Iterator[SeriesOutcome]:
    """Every series of each source, in order, so that ids and rows do not depend on which worker is quicker.

    Args:
        first_series: each source's first series. Only reading that tells how many more there are.
        open_pool: is given the number of sources with work left. It is called once, and only if there is any.
    """
    queue = deque(_Queued(series, finished.find(series)) for series in first_series)
    unstarted = deque(item for item in queue if not item.finished)
    sources_left = len(unstarted)
    pool = None
    under_way = 0
    while queue:
        item = queue.popleft()
        while unstarted:
            pool = pool or open_pool(sources_left)
            if unstarted[0] is not item and under_way >= _AHEAD_PER_WORKER * pool.size() + 2:
                break
            starting = unstarted.popleft()
            starting.future = pool.submit(partial(process, job, starting.series))
            under_way += 1

        outcome, series_count = _outcome(item, finished)
        if item.future:
            under_way -= 1
        if item.series.index == 0:
            others = [dataclasses.replace(item.series, index=index) for index in range(1, series_count)]
            later = [_Queued(series, finished.find(series), series_count) for series in others]
            queue.extendleft(reversed(later))
            unstarted.extendleft(one for one in reversed(later) if not one.finished)
        yield outcome


def _outcome(item: _Queued, finished: FinishedScans) -> tuple[SeriesOutcome, int]:
    """Wait for a series and store it. The number is that of its source's series."""
    series = item.series
    result: Finished | Processed | Failure
    if item.finished:
        result, series_count = item.finished, item.finished.series_count
    else:
        assert item.future
        try:
            result, series_count = item.future.result()
        except WorkerDied as error:
            result = Failure.of(series.source.name, error, where=f"series {series.index + 1}: ")
            series_count = item.series_count
    is_last = series.index >= series_count - 1
    if isinstance(result, Finished):
        return SeriesOutcome(series, result, "resumed", is_last), series_count
    if isinstance(result, Failure):
        return SeriesOutcome(series, result, "failed", is_last), series_count
    stored = finished.add(series, result, series_count=series_count)
    return SeriesOutcome(series, stored, "segmented" if result.segmented else "measured", is_last), series_count
