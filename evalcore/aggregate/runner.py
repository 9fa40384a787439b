"""Where the jobs of an evaluation are worked on. The flows supply a runner of their own."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from operator import length_hint
from typing import Protocol

import polars as pl
lazy from tqdm import tqdm

from evalcore.engine import shared_engine
from evalcore.spec import Spec

BASE_BYTES = 600_000_000
WORKER_BYTES = 400_000_000


class Runner(Protocol):
    shares_memory: bool
    """Whether a step may touch the caller's objects. If not, it shares files with the caller."""

    def map[Job, Outcome](self, step: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
        """Yield `step(job)` for each job, in order."""


def worker_count(spec: Spec) -> int:
    return min(spec.threads or pl.thread_pool_size(), workers_that_fit(spec))


def workers_that_fit(spec: Spec) -> int:
    return max(1, ((spec.memory_limit or _machine_memory()) - BASE_BYTES) // WORKER_BYTES)


@cache
def _machine_memory() -> int:
    # DuckDB's default is a share of the machine's memory, or of its container's.
    with shared_engine() as engine:
        query = "select parse_formatted_bytes(current_setting('memory_limit'))"
        return int(engine.connection.sql(query).fetchall()[0][0])


def in_order[Job, Outcome](
    start: Callable[[Job], Callable[[], Outcome]], jobs: Iterable[Job], ahead: int
) -> Iterator[Outcome]:
    """Start jobs a few ahead of the consumer, so that waiting outcomes do not fill memory.

    `start` returns the function that waits for a job's outcome.
    """
    starting = map(start, jobs)
    started = deque(islice(starting, ahead))

    def outcomes() -> Iterator[Outcome]:
        while started:
            outcome = started.popleft()()
            started.extend(islice(starting, 1))
            yield outcome

    # The bar shows only on a terminal, and only when the work turns out long.
    if sys.stderr and sys.stderr.isatty():
        yield from tqdm(outcomes(), total=length_hint(jobs) or None, unit="job", delay=1, leave=False)
    else:
        yield from outcomes()


class ThreadRunner:
    shares_memory = True

    def __init__(self, workers: int) -> None:
        self.workers = workers

    def map[Job, Outcome](self, step: Callable[[Job], Outcome], jobs: Iterable[Job]) -> Iterator[Outcome]:
        if length_hint(jobs) == 1:
            yield from map(step, jobs)
            return
        pool = ThreadPoolExecutor(self.workers)
        try:
            yield from in_order(lambda job: pool.submit(step, job).result, jobs, 2 * self.workers)
        finally:
            pool.shutdown(cancel_futures=True)
