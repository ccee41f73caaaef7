"""Where a run's scans are processed: in this process, in worker processes, or on a Dask cluster."""

import contextlib
import itertools
import os
import queue
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import loky
import psutil
import torch

from oct_pipeline.batch.one_scan import Job, Processed, Task, process
from oct_pipeline.cluster import connect, end_with
from oct_pipeline.errors import InputError
from oct_pipeline.results.failures import Failure
from oct_pipeline.tensors import choose_device

Outcome = tuple[Processed | Failure, int]

# A worker takes seconds to start and up to this much memory, so by default there is one only for so many sources.
_SOURCES_PER_WORKER, _BYTES_PER_WORKER, _MOST_ON_ONE_GPU = 8, 2e9, 12
_ATTEMPTS = 3


@dataclass(frozen=True)
class Executor:
    submit: Callable[[Task], Callable[[], Outcome]]
    """Starts a task, and gives a function that waits for it."""
    ahead: Callable[[], int]
    """How many tasks to keep under way."""


def default_workers(job: Job, sources: int) -> int:
    gpus = _gpus(job)
    if len(gpus) > 1:
        return max(min(len(gpus), sources), 1)
    room = int(psutil.virtual_memory().available / _BYTES_PER_WORKER)
    return max(min(loky.cpu_count(), room, sources // _SOURCES_PER_WORKER, _MOST_ON_ONE_GPU if gpus else sources), 1)


def _gpus(job: Job) -> list[str]:
    count = torch.cuda.device_count() if choose_device(job.device).type == "cuda" else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


@contextlib.contextmanager
def on_this_machine(job: Job, workers: int) -> Iterator[Executor]:
    """One worker means this process. Others are started when first needed, and take the GPUs in turn."""
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    threads = max(loky.cpu_count() // workers, 1)
    crew = [_Worker(gpu, threads) for gpu in itertools.islice(itertools.cycle(_gpus(job) or [""]), workers)]
    for worker in crew:
        idle.put(worker)

    def delegate(task: Task) -> Outcome:
        worker = idle.get()
        try:
            return worker.process(job, task)
        finally:
            idle.put(worker)

    work = delegate if workers > 1 else partial(process, job)
    pool = ThreadPoolExecutor(max(workers, 2))
    try:
        yield Executor(lambda task: pool.submit(work, task).result, lambda: 4 * workers)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in crew:
            worker.stop()
        pool.shutdown()


class _Worker:
    """A process of its own, so that its death costs one task's time and tells which task it was."""

    def __init__(self, gpu: str, threads: int) -> None:
        names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        self._environment = dict.fromkeys(names, str(threads)) | {"CUDA_VISIBLE_DEVICES": gpu}
        self._pool: loky.ProcessPoolExecutor | None = None
        self._stopped, self._changing = False, threading.Lock()

    def process(self, job: Job, task: Task) -> Outcome:
        for _ in range(_ATTEMPTS):
            try:
                return self._submit(job, task).result()
            except BrokenExecutor:
                self._pool = None
        return _died(task)

    def _submit(self, job: Job, task: Task) -> Future[Outcome]:
        with self._changing:
            if self._stopped:
                raise InputError("the run was stopped")
            self._pool = self._pool or loky.ProcessPoolExecutor(
                1, initializer=end_with, initargs=(os.getpid(),), env=self._environment
            )
            return self._pool.submit(process, job, task)

    def stop(self) -> None:
        with self._changing:
            self._stopped = True
            if self._pool:
                self._pool.shutdown(kill_workers=True)


def _died(task: Task) -> Outcome:
    reason = f"its worker died at series {task.series + 1} each time, which usually means too little memory"
    return Failure(task.source.name, reason), 1


@contextlib.contextmanager
def on_cluster(job: Job, scheduler: str) -> Iterator[Executor]:
    """`scheduler` is a Dask scheduler's address. Its workers must see the inputs and the model under the same paths."""
    client = connect(scheduler)
    from distributed import KilledWorker

    def submit(task: Task) -> Callable[[], Outcome]:
        future = client.submit(partial(process, job, task), pure=False, key=f"scan-{uuid.uuid4().hex}")

        def wait() -> Outcome:
            try:
                return future.result()
            except KilledWorker:
                return _died(task)
            except CancelledError as error:
                raise InputError(f"lost the scheduler at {scheduler}; repeat the command to go on") from error

        return wait

    with client:
        yield Executor(submit, lambda: 3 * sum(client.nthreads().values()) + 4)
