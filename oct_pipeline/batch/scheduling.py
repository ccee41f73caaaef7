"""Working through a run's series in order, some way ahead, and skipping what is done."""

import dataclasses
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from oct_pipeline.batch.one_scan import Processed, Task, process
from oct_pipeline.batch.resume import Entry, Ledger
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.identity import copy_id
from oct_pipeline.workers import Pool


@dataclass(frozen=True)
class Step:
    """One series dealt with. `work` is what that took: `segmented`, `measured`, `resumed` or `failed`."""

    task: Task
    result: Entry | Failure
    work: str
    ends_source: bool


@dataclass
class _Waiting:
    task: Task
    entry: Entry | None
    count: int
    wait: Callable[[], tuple[Processed | Failure, int]] | None = None


def work_through(tasks: Sequence[Task], ledger: Ledger, executor: Callable[[int], Pool]) -> Iterator[Step]:
    """Every series of the sources whose first series are `tasks`, in that order whichever worker finishes first.

    The order gives copies of a scan the same ids in every run. `executor` is called, with the number of sources that
    have work left, only if there is any.
    """
    waiting = deque(_Waiting(task, ledger.find(task), 1) for task in tasks)
    copies: Counter[str] = Counter()
    to_start = deque(item for item in waiting if item.entry is None)
    sources, under_way = len(to_start), 0
    while waiting:
        item = waiting.popleft()
        if item.entry:
            content = item.entry.scan_id.partition("-")[0]
            # An earlier copy may have come or gone, which changes this one's id.
            if item.entry.scan_id != copy_id(content, copies[content] + 1):
                item.entry = None
                to_start.appendleft(item)
        while to_start and (to_start[0] is item or under_way < 3 * executor(sources).size() + 2):
            starting = to_start.popleft()
            starting.wait, under_way = (
                executor(sources).submit(partial(process, ledger.job, starting.task)).result,
                under_way + 1,
            )

        result: Entry | Failure
        if item.entry:
            result, count, work = item.entry, item.entry.count, "resumed"
            copies[content] += 1
        else:
            assert item.wait
            (outcome, count), under_way = item.wait(), under_way - 1
            if isinstance(outcome, Failure):
                result, work = outcome, "failed"
            else:
                copies[content := outcome.row["scan_id"]] += 1
                result = ledger.add(item.task, outcome, scan_id=copy_id(content, copies[content]), count=count)
                work = "segmented" if outcome.segmented else "measured"
        if item.task.series == 0:
            item.count = count
            later = [dataclasses.replace(item.task, series=series) for series in range(1, count)]
            more = [_Waiting(task, ledger.find(task), count) for task in reversed(later)]
            waiting.extendleft(more)
            to_start.extendleft(one for one in more if one.entry is None)
        yield Step(item.task, result, work, item.task.series == item.count - 1)
