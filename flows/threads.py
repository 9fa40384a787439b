"""Running an evaluation's jobs as Prefect tasks in this process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from evalcore.aggregate.runner import in_order
from evalcore.flows.tasks import submitter


class TaskThreads:
    shares_memory = True

    def __init__(self, tasks: TaskRunner[Any], workers: int) -> None:
        self._tasks, self._workers = tasks, workers

    def map[Job, Outcome](self, step: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
        submit = submitter(self._tasks, step)
        unfinished: set[Future[Any]] = set()

        def start(job: Job) -> Callable[[], Outcome]:
            future = submit(job)
            unfinished.add(future.wrapped_future)
            future.wrapped_future.add_done_callback(unfinished.discard)
            return future.result

        try:
            yield from in_order(start, jobs, 2 * self._workers)
        finally:
            # A failed run removes its scratch folder and gives up its lock, so no task may outlast it.
            wait([future for future in unfinished.copy() if not future.cancel()])


@contextmanager
def open_threads(workers: int) -> Iterator[TaskThreads]:
    with ThreadPoolTaskRunner[Any](max_workers=workers) as tasks:
        yield TaskThreads(tasks, workers)
