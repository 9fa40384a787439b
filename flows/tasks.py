"""The one Prefect task, which does any step's work on a chunk."""

from collections.abc import Callable
from functools import partial
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectWrappedFuture
from prefect.task_runners import TaskRunner

from evalcore.errors import EvalcoreError, OutsideFault
from evalcore.flows.logs import errors_fit_for_logs
from evalcore.runner import Job, Outcome

RETRY_DELAYS = [1.0, 5.0, 20.0]


def _is_worth_retrying(_task: Any, _run: Any, state: State[Any]) -> bool:
    """Bad input stays bad."""
    return isinstance(state.data, OutsideFault) or not isinstance(state.data, EvalcoreError)


# Prefect's own cache goes by a file's path, and would serve a changed file stale.
@task(
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=RETRY_DELAYS,
    retry_condition_fn=_is_worth_retrying,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def work_on_chunk(work: Callable[[], Any]) -> Any:
    with errors_fit_for_logs():
        return work()


def submitter(
    tasks: TaskRunner[Any], step: Callable[[Job], Outcome]
) -> Callable[[Job], PrefectWrappedFuture[Outcome, Any]]:
    named = work_on_chunk.with_options(name=step.__name__.strip("_").replace("_", "-"))
    # Inside a partial, the job is not searched through for futures.
    return lambda job: tasks.submit(named, {"work": partial(step, job)})
