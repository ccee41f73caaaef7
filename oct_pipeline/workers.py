"""The pool of workers that serves `run` and `study`: processes on this machine, or a Dask cluster."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, as_completed
from functools import partial
from typing import Any, Protocol, TypeVar

import loky
import psutil

from oct_pipeline.errors import InputError, MissingExtraError

T = TypeVar("T")

# What to allow for one worker that segments scans, and the number beyond which they only wait for their GPU.
MEMORY_PER_WORKER, GPU_MEMORY_PER_WORKER, MOST_WORKERS_PER_GPU = 2e9, 3e9, 12
_ATTEMPTS, _CONNECT_SECONDS = 3, 20
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class WorkerDied(InputError):
    """A call ended every worker that tried it."""

    def __init__(self) -> None:
        super().__init__("its worker died each time, which usually means too little memory")


class Pool(Protocol):
    """Makes calls, each a `functools.partial` of a function that can be imported."""

    def submit(self, call: partial[T]) -> Future[T]:
        """Start a call. Its future raises whatever the call raised, or `WorkerDied`."""

    def each_result(self, calls: Sequence[partial[T]]) -> Iterator[tuple[int, T]]:
        """Each call's index and result, as they finish."""

    def size(self) -> int:
        """How many calls can be under way at once."""

    def close(self) -> None:
        """Give up the calls that are left, and end any process that the pool started."""


def check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and (workers < 1 or scheduler):
        raise InputError("workers must be at least 1, and does not go with a scheduler, whose cluster has its own")


def workers_that_fit() -> int:
    """One for each core, as far as the free memory allows."""
    return max(min(loky.cpu_count(), int(psutil.virtual_memory().available / MEMORY_PER_WORKER)), 1)


def spread_over_gpus(workers: int, free_bytes: Mapping[str, float]) -> list[str]:
    """A GPU's name for each worker, shared out evenly. There are fewer workers if the GPUs lack memory for all.

    >>> spread_over_gpus(5, {"0": 4e9, "1": 80e9, "2": 80e9})
    ['1', '2', '0', '1', '2']
    """
    roomiest_first = sorted(free_bytes, key=lambda gpu: -free_bytes[gpu])
    placed: list[str] = []
    counts: Counter[str] = Counter()
    for _ in range(workers):
        with_room = [gpu for gpu in roomiest_first if (counts[gpu] + 1) * GPU_MEMORY_PER_WORKER <= free_bytes[gpu]]
        if not with_room:
            break
        placed.append(min(with_room, key=counts.__getitem__))
        counts[placed[-1]] += 1
    # Small scans need less than is allowed for, so one worker always tries.
    return placed or roomiest_first[:1]


class LocalPool:
    """Worker processes on this machine. Each is started when there is work, and replaced if it dies.

    Args:
        gpus: for each process, the one GPU that it sees; "" for none.
        threads_each: the threads that a process may compute on.
        threads_here: how many threads of this process take calls too.
    """

    def __init__(self, gpus: Sequence[str], *, threads_each: int = 1, threads_here: int = 0) -> None:
        threads = dict.fromkeys(_THREAD_SETTINGS, str(threads_each))
        self._processes = [_Process(threads | {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus]
        self._unstarted: list[_Process | None] = [*self._processes, *[None] * threads_here]
        self._size = len(self._unstarted)
        self._threads: list[threading.Thread] = []
        self._waiting: queue.SimpleQueue[tuple[Future[Any], partial[Any]] | None] = queue.SimpleQueue()

    def size(self) -> int:
        return self._size

    def submit(self, call: partial[T]) -> Future[T]:
        self._start_a_worker(call)
        return self._enqueue(call)

    def each_result(self, calls: Sequence[partial[T]]) -> Iterator[tuple[int, T]]:
        """The calling thread starts at once and each process joins in when it is up, so short work waits for none."""
        finished: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
        indices = {self._enqueue(call): index for index, call in enumerate(calls)}
        for future in indices:
            future.add_done_callback(finished.put)
        for call in calls[1:]:
            self._start_a_worker(call)
        try:
            for _ in calls:
                while finished.empty() and (item := self._next_waiting()):
                    future, call = item
                    if future.set_running_or_notify_cancel():
                        future.set_result(call())
                future = finished.get()
                index = indices[future]
                # Made again in this process, a failed call either works or raises where the caller sees it.
                yield index, calls[index]() if future.exception() else future.result()
        finally:
            for future in indices:
                future.cancel()

    def close(self) -> None:
        while item := self._next_waiting():
            item[0].cancel()
        for _ in self._threads:
            self._waiting.put(None)
        for process in self._processes:
            process.stop()
        for thread in self._threads:
            thread.join()

    def _enqueue(self, call: partial[T]) -> Future[T]:
        future: Future[T] = Future()
        self._waiting.put((future, call))
        return future

    def _next_waiting(self) -> tuple[Future[Any], partial[Any]] | None:
        try:
            return self._waiting.get_nowait()
        except queue.Empty:
            return None

    def _start_a_worker(self, call: partial[Any]) -> None:
        if self._unstarted:
            thread = threading.Thread(target=self._serve, args=(self._unstarted.pop(0), call), daemon=True)
            self._threads.append(thread)
            thread.start()

    def _serve(self, process: _Process | None, first_call: partial[Any]) -> None:
        if process:
            # Importing takes seconds, during which other workers should be free to take the calls.
            with contextlib.suppress(Exception):
                process.make(partial(_import_modules_of, first_call))
        while item := self._waiting.get():
            future, call = item
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(process.make(call) if process else call())
                except BaseException as error:
                    future.set_exception(error)


class _Process:
    """One worker in an executor of its own, so that its death costs one call's time and tells which call it was."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._executor: loky.ProcessPoolExecutor | None = None
        self._stopped = False
        self._changing = threading.Lock()

    def make(self, call: partial[T]) -> T:
        for _ in range(_ATTEMPTS):
            try:
                return self._submit(call).result()
            except BrokenExecutor:
                self._executor = None
        raise WorkerDied

    def _submit(self, call: partial[T]) -> Future[T]:
        with self._changing:
            if self._stopped:
                raise CancelledError
            if self._executor is None:
                self._executor = loky.ProcessPoolExecutor(
                    1, initializer=_end_with, initargs=(os.getpid(),), env=self._environment
                )
            return self._executor.submit(call)

    def stop(self) -> None:
        with self._changing:
            self._stopped = True
            if self._executor:
                self._executor.shutdown(kill_workers=True)


class ClusterPool:
    """The workers of the Dask scheduler at the address `scheduler`."""

    def __init__(self, scheduler: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise MissingExtraError("--scheduler", "cluster") from error
        try:
            self._client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}") from error
        self._scheduler = scheduler
        # Dask drops a call once nothing refers to its future.
        self._under_way: dict[Any, Future[Any]] = {}

    def size(self) -> int:
        return sum(self._client.nthreads().values())

    def submit(self, call: partial[T]) -> Future[T]:
        future: Future[T] = Future()
        remote = self._client.submit(call, pure=False, key=f"{call.func.__name__}-{uuid.uuid4().hex}")
        self._under_way[remote] = future
        remote.add_done_callback(self._fetch)
        return future

    def each_result(self, calls: Sequence[partial[T]]) -> Iterator[tuple[int, T]]:
        indices = {self.submit(call): index for index, call in enumerate(calls)}
        for future in as_completed(indices):
            yield indices[future], future.result()

    def close(self) -> None:
        self._client.close()

    def _fetch(self, remote: Any) -> None:
        from distributed import KilledWorker

        future = self._under_way.pop(remote)
        try:
            future.set_result(remote.result())
        except KilledWorker:
            future.set_exception(WorkerDied())
        except CancelledError:
            lost = f"lost the scheduler at {self._scheduler}; repeat the command to go on"
            future.set_exception(InputError(lost))
        except BaseException as error:
            future.set_exception(error)


def _import_modules_of(call: partial[Any]) -> None:
    """Does nothing: receiving the call has imported all that it needs."""


def _end_with(parent: int) -> None:
    """End this process when the process `parent` does, even if that is killed."""

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
