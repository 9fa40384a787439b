"""Running an evaluation's chunks as Prefect tasks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from evalcore.errors import EvalcoreError, import_extra
from evalcore.runner import Job, Outcome, in_order, worker_count
from evalcore.spec import Spec

RETRY_DELAYS = [1.0, 5.0, 20.0]
TASKS_AHEAD_ON_A_CLUSTER = 256


def _is_worth_retrying(_task: Any, _run: Any, state: State[Any]) -> bool:
    """Bad input stays bad."""
    return not isinstance(state.data, EvalcoreError)


# Prefect's own cache goes by a file's path, and would serve a changed file stale.
@task(
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=RETRY_DELAYS,
    retry_condition_fn=_is_worth_retrying,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def work_on_chunk(work: Callable[[], Any]) -> Any:
    return work()


class FlowRunner:
    shares_memory = False

    def __init__(self, tasks: TaskRunner[Any], ahead: int) -> None:
        self._tasks, self._ahead = tasks, ahead

    def map(self, step: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
        named = work_on_chunk.with_options(name=step.__name__.strip("_").replace("_", "-"))
        # Inside a partial, the job is not searched through for futures.
        return in_order(lambda job: self._tasks.submit(named, {"work": partial(step, job)}).result, jobs, self._ahead)


@contextmanager
def open_runner(spec: Spec) -> Iterator[FlowRunner]:
    if spec.cluster:
        dask = import_extra("prefect_dask", extra="dask", purpose="`cluster`")
        tasks, ahead = dask.DaskTaskRunner(address=spec.cluster), TASKS_AHEAD_ON_A_CLUSTER
    else:
        tasks, ahead = ThreadPoolTaskRunner(max_workers=worker_count(spec)), 2 * worker_count(spec)
    with tasks:
        yield FlowRunner(tasks, ahead)
