"""Running a study's tasks here, in worker processes or on a Dask cluster, and keeping what is done."""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import joblib
import loky
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from threadpoolctl import threadpool_limits

from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.workers import ClusterPool, LocalPool, Pool

Arrays = dict[str, np.ndarray]
Task = partial[Arrays]


@cache
def code_sha256() -> str:
    """A hash of the studies' code. A task's stored result from other code is computed again."""
    texts = (path.read_text("utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"), key=Path.as_posix))
    return hashlib.sha256("".join(texts).encode()).hexdigest()


class TaskRunner:
    """Runs a study's tasks on the pool of workers.

    A task is a function of its arguments alone and runs on one thread, so where it runs changes nothing.

    With a `folder`, each result is kept there under the hash of its task, and a repeated study finds it.
    """

    def __init__(
        self,
        folder: Path | None = None,
        *,
        workers: int | None = 1,
        scheduler: str | None = None,
        progress: bool = False,
    ) -> None:
        self._folder = folder
        self._progress = progress
        # This process is one of the workers.
        processes = (workers or loky.cpu_count()) - 1
        self._pool: Pool = ClusterPool(scheduler) if scheduler else LocalPool([""] * processes)

    def close(self) -> None:
        self._pool.close()

    def run(self, title: str, tasks: Sequence[Task]) -> list[Arrays]:
        """The tasks' results, in their order."""
        paths = [self._folder / f"{joblib.hash((code_sha256(), task))}.npz" if self._folder else None for task in tasks]
        results = {place: stored for place, path in enumerate(paths) if path and (stored := _stored_result(path))}
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), disable=not self._progress) as bar:
            line = bar.add_task(title, total=len(tasks), completed=len(results))
            left = [place for place in range(len(tasks)) if place not in results]
            calls = [partial(_perform, tasks[place], code_sha256()) for place in left]
            for index, result in self._pool.each_result(calls):
                if path := paths[left[index]]:
                    np.savez(content := io.BytesIO(), allow_pickle=False, **result)
                    write_file(path, content.getvalue())
                results[left[index]] = result
                bar.advance(line)
        return [results[place] for place in range(len(tasks))]


def _perform(task: Task, code: str) -> Arrays:
    if code != code_sha256():
        raise InputError("a worker has another version of oct-pipeline; install the same everywhere")
    with threadpool_limits(1):
        return task()


def _stored_result(path: Path) -> Arrays | None:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None
