import contextlib
import operator
import os
from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oct_pipeline.batch import choose_workers
from oct_pipeline.workers import GPU_MEMORY_PER_WORKER, LocalPool, WorkerDied, spread_over_gpus


@given(st.integers(1, 40), st.lists(st.integers(0, 12), min_size=1, max_size=8))
def test_workers_fill_the_gpus_evenly_and_never_overfill_one(workers, rooms):
    free_bytes = {str(gpu): (room + 0.5) * GPU_MEMORY_PER_WORKER for gpu, room in enumerate(rooms)}
    counts = Counter(spread_over_gpus(workers, free_bytes))
    assert counts.total() == max(min(workers, sum(rooms)), 1)
    if sum(rooms):
        for gpu, room in enumerate(rooms):
            assert min(room, max(counts.values()) - 1) <= counts[str(gpu)] <= room


@pytest.mark.parametrize(
    ("sources", "free_gb", "expected"),
    [
        (1000, {"0": 80, "1": 80}, {"0": 8, "1": 8}),
        (1000, {"0": 80}, {"0": 12}),
        (1000, {"0": 1, "1": 8}, {"1": 2}),
        (3, {"0": 10, "1": 80}, {"1": 1}),
        (1000, {}, {"": 16}),
    ],
)
def test_by_default_sixteen_cores_share_the_gpus_that_have_room(monkeypatch, sources, free_gb, expected):
    monkeypatch.setattr(choose_workers, "workers_that_fit", lambda: 16)
    free_bytes = {gpu: gb * 10**9 for gpu, gb in free_gb.items()}
    assert Counter(choose_workers.worker_gpus(sources=sources, workers=None, free_bytes=free_bytes)) == expected


def test_a_process_sees_its_own_gpu_and_outlasts_a_call_that_kills_it():
    with contextlib.closing(LocalPool(["GPU-7"])) as pool:
        with pytest.raises(WorkerDied):
            pool.submit(partial(os._exit, 1)).result()
        with pytest.raises(ZeroDivisionError):
            pool.submit(partial(operator.truediv, 1, 0)).result()
        assert pool.submit(partial(os.getenv, "CUDA_VISIBLE_DEVICES")).result() == "GPU-7"


def test_each_result_needs_no_process_and_raises_in_the_caller():
    with contextlib.closing(LocalPool([])) as pool:
        assert dict(pool.each_result([partial(pow, 2, power) for power in range(3)])) == {0: 1, 1: 2, 2: 4}
        with pytest.raises(ZeroDivisionError):
            list(pool.each_result([partial(operator.truediv, 1, 0), partial(pow, 2, 2)]))
        assert list(pool.each_result([partial(pow, 3, 2)])) == [(0, 9)]
