"""Running an evaluation's jobs as Prefect tasks on a Dask cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from distributed import KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm.core import CommClosedError
from prefect.futures import PrefectWrappedFuture
from prefect.logging import get_run_logger
from prefect.settings import get_current_settings
from prefect_dask.task_runners import DaskTaskRunner

from evalcore.aggregate.runner import in_order
from evalcore.errors import EvalcoreError, OutsideFault, first_line, listing
from evalcore.flows.tasks import submitter
from evalcore.paths import AnyPath

OUR_VERSION = version("evalcore")
MIN_TASKS_AHEAD = 256
SECONDS_BETWEEN_CHECKS = 2.0
SECONDS_WITHOUT_WORKERS = 600.0
"""Long enough for a cluster that starts its workers on demand."""


class Cluster:
    """Connects at the first job."""

    shares_memory = False

    def __init__(self, tasks: DaskTaskRunner, shared_folder: AnyPath) -> None:
        self._tasks, self._shared_folder = tasks, shared_folder
        self._client: Any = None
        self._checked_workers: set[str] = set()

    def map[Job, Outcome](self, step: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
        if not jobs:
            return
        self._client = self._client or self._connect()
        submit = submitter(self._tasks, step)
        with self._explaining_losses():
            self._check_new_workers()
            ahead = max(MIN_TASKS_AHEAD, 2 * sum(self._client.nthreads().values()))
            yield from in_order(lambda job: partial(self._outcome, submit(job)), jobs, ahead)

    def _connect(self) -> Any:
        try:
            return self._tasks.client
        except OSError as error:
            raise OutsideFault(
                f"Dask: {first_line(error)}. Start a scheduler at {self._tasks.address}, or correct `cluster`."
            ) from None

    def _outcome[Outcome](self, future: PrefectWrappedFuture[Outcome, Any]) -> Outcome:
        self._wait_while_there_are_workers(future)
        try:
            return future.result()
        except Exception as error:
            self._check_new_workers()
            if "Failed to reach API" in str(error):
                raise OutsideFault(
                    f"A worker cannot reach the Prefect server at {get_current_settings().api.url}. "
                    "Set PREFECT_API_URL here to an address that the workers can reach too."
                ) from None
            if isinstance(error, EvalcoreError) and "No such file" in str(error):
                raise EvalcoreError(f"{error} With `cluster`, every worker needs the source at that path.") from None
            raise

    def _wait_while_there_are_workers(self, future: PrefectWrappedFuture[Any, Any]) -> None:
        """Dask itself would wait for ever, while the run's lock had every later run skipped."""
        deadline = None
        while True:
            future.wait(SECONDS_BETWEEN_CHECKS)
            if future.wrapped_future.done():
                return
            self._check_new_workers()
            if self._client.nthreads():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + SECONDS_WITHOUT_WORKERS
                get_run_logger().warning("The cluster has no workers. Waiting %d s for one.", SECONDS_WITHOUT_WORKERS)
            elif time.monotonic() > deadline:
                address = self._tasks.address
                raise OutsideFault(f"The cluster has no workers. Start some with: dask worker {address}")

    def _check_new_workers(self) -> None:
        if not (workers := sorted(self._client.nthreads().keys() - self._checked_workers)):
            return
        self._checked_workers.update(workers)
        # Only the standard library's functions are sent, since a worker may lack ours.
        ask = partial(self._client.run, workers=workers, on_error="return")
        if unfit := _answering_otherwise(ask(version, "evalcore"), OUR_VERSION):
            raise OutsideFault(f"Install evalcore {OUR_VERSION} for these workers, and restart them: {listing(unfit)}.")
        if unfit := _answering_otherwise(ask(self._shared_folder.is_dir), True):
            raise OutsideFault(
                f"These workers cannot see {self._shared_folder}: {listing(unfit)}. "
                "Put `output` in a bucket that each has credentials for, or on a file system that all mount alike."
            )

    @contextmanager
    def _explaining_losses(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise OutsideFault(
                f"Each worker that took one of the tasks died, the last being {error.last_worker.address}. "
                "See its log, and allow 400 MB a thread."
            ) from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, FutureCancelledError | CommClosedError):
                raise
            raise OutsideFault(
                f"The Dask scheduler at {self._tasks.address} went away. Run again once it is back."
            ) from None


def _answering_otherwise(answers: dict[str, object], expected: object) -> list[str]:
    """A worker that has just died is not to blame: its tasks go elsewhere."""
    return [worker for worker, answer in answers.items() if answer != expected and not isinstance(answer, OSError)]


@contextmanager
def open_cluster(address: str, shared_folder: AnyPath) -> Iterator[Cluster]:
    with DaskTaskRunner(address=address) as tasks:
        yield Cluster(tasks, shared_folder)
