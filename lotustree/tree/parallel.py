"""Run folds and resamples on joblib's backend, with a progress bar."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from joblib import Parallel, delayed
from joblib.parallel import ThreadingBackend, get_active_backend
from tqdm import tqdm

from lotustree.tree.aggregation import AggregatedData

_PROGRESS_DELAY_SECONDS = 2.0


def is_small(data: AggregatedData, rows: int = 500) -> bool:
    """Return whether trees grow so fast that threads would mostly wait for the GIL.

    `rows` is the row count from which threads are faster, for up to 20 columns.
    """
    return len(data.rows) * max(len(data.columns), 20) < 20 * rows


@dataclass(frozen=True)
class ParallelConfig:
    """The user's `n_jobs` and `progress`."""

    n_jobs: int | None = -1
    progress: bool | None = None

    def map_tasks[T](
        self,
        task: Callable[..., T],
        jobs: Sequence[Any],
        *shared: Any,
        label: str,
        small: bool,
    ) -> list[T]:
        """Return ``task(job, *shared)`` for each job, in order.

        `task` must pickle, so that it can run on a cluster, which is sent each
        of `shared` once. `small` jobs get no threads.
        """
        # joblib resolves None from parallel_config, but not under prefer="threads".
        n_jobs = Parallel().n_jobs if self.n_jobs is None else self.n_jobs
        backend = get_active_backend(prefer="threads")[0]
        with self._open_progress_bar(label, len(jobs)) as advance:
            if n_jobs == 1 or type(backend) is ThreadingBackend:
                alone = n_jobs == 1 or small
                threads = 1 if alone else backend.effective_n_jobs(n_jobs)
                return _map_on_threads(
                    lambda job: task(job, *shared), jobs, threads, advance
                )
            manner = "generator" if backend.supports_return_generator else "list"
            run, results = Parallel(n_jobs, return_as=manner), []
            for result in run(delayed(task)(job, *shared) for job in jobs):
                results.append(result)
                advance()
            return results

    @contextmanager
    def _open_progress_bar(self, label: str, total: int) -> Iterator[Callable[[], Any]]:
        """Yield a callback to call after each job."""
        if self.progress or (self.progress is None and _is_interactive()):
            delay = 0 if self.progress else _PROGRESS_DELAY_SECONDS
            with tqdm(desc=label, total=total, leave=False, delay=delay) as bar:
                yield bar.update
        else:
            yield lambda: None


class _WorkerThread(threading.Thread):
    """A thread that shares its caller's list of failures, for cancellation."""

    def __init__(self, work: Callable[[], None], failures: list[BaseException]) -> None:
        super().__init__(target=work, name="lotustree", daemon=True)
        self.failures = failures


def raise_if_cancelled() -> None:
    """Raise `CancelledError` in a worker thread after a failure or Ctrl-C."""
    thread = threading.current_thread()
    if isinstance(thread, _WorkerThread) and thread.failures:
        raise CancelledError


def _map_on_threads[T](
    task: Callable[[Any], T],
    jobs: Sequence[Any],
    thread_count: int,
    advance: Callable[[], Any],
) -> list[T]:
    """Run `jobs` on the calling thread and ``thread_count - 1`` worker threads.

    joblib polls its own threads every 10 ms, which is as long as a small fit.
    """
    results: list[Any] = [None] * len(jobs)
    failures: list[BaseException] = []
    pending, lock = list(range(len(jobs)))[::-1], threading.Lock()

    def pop_job_index() -> int | None:
        with lock:
            return pending.pop() if pending and not failures else None

    def run_jobs() -> None:
        try:
            for job_index in iter(pop_job_index, None):
                results[job_index] = task(jobs[job_index])
                with lock:
                    advance()
        except BaseException as failure:
            failures.append(failure)

    workers = [
        _WorkerThread(run_jobs, failures)
        for _ in range(min(thread_count, len(jobs)) - 1)
    ]
    try:
        for worker in workers:
            worker.start()
        run_jobs()
        for worker in workers:
            # On Windows, a join without a timeout cannot be interrupted by Ctrl-C.
            while worker.is_alive() and not failures:
                worker.join(0.1)
    except BaseException as failure:
        failures.insert(0, failure)
    if failures:
        raise failures[0]
    return results


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (
        sys.stderr is not None and sys.stderr.isatty()
    )
