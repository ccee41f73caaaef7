"""How many workers a run gets, and on which GPUs."""

import logging
import os

import loky
import torch

from oct_pipeline.tensors import DeviceName, choose_device
from oct_pipeline.workers import MOST_WORKERS_PER_GPU, ClusterPool, LocalPool, Pool, spread_over_gpus, workers_that_fit

# A worker takes seconds to start, so by default there is one only for so many sources.
_SOURCES_PER_WORKER = 8


def open_pool(device: DeviceName, *, sources: int, workers: int | None, scheduler: str | None) -> Pool:
    """The pool for a run that has `sources` left to do. A single worker is this process."""
    if scheduler:
        return ClusterPool(scheduler)
    free_bytes = _free_gpu_memory() if choose_device(device).type == "cuda" else {}
    gpus = worker_gpus(sources=sources, workers=workers, free_bytes=free_bytes)
    if workers and len(gpus) < workers:
        logging.getLogger("oct_pipeline").warning("The GPUs have memory for %d of the %d workers", len(gpus), workers)
    if gpus == [next(iter(free_bytes), "")]:
        # One thread reads while the other computes.
        return LocalPool([], threads_here=2)
    return LocalPool(gpus, threads_each=max(loky.cpu_count() // len(gpus), 1))


def worker_gpus(*, sources: int, workers: int | None, free_bytes: dict[str, int]) -> list[str]:
    """The GPU of each worker, or "" for each if there is none. `free_bytes` is each GPU's free memory."""
    if workers is None:
        workers = max(min(workers_that_fit(), sources // _SOURCES_PER_WORKER), 1)
        if free_bytes:
            workers = min(workers, MOST_WORKERS_PER_GPU * len(free_bytes))
    return spread_over_gpus(workers, free_bytes) if free_bytes else [""] * workers


def _free_gpu_memory() -> dict[str, int]:
    """By each GPU's name in `CUDA_VISIBLE_DEVICES`."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(count)]
    free_bytes = dict.fromkeys(names[:count], 0)
    for index, name in enumerate(free_bytes):
        try:
            free_bytes[name] = torch.cuda.mem_get_info(index)[0]
        except RuntimeError:
            # A GPU that another job has filled cannot even answer.
            continue
    return free_bytes
