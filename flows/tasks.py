"""The two Prefect tasks: a stage of the pipeline, and one of the jobs that a stage hands out."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectWrappedFuture
from prefect.task_runners import TaskRunner

from evalcore.errors import EvalcoreError, OutsideFault
from evalcore.flows.logs import errors_fit_for_logs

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
def _job(work: Callable[[], Any]) -> Any:
    with errors_fit_for_logs():
        return work()


_STAGE: ContextVar[Callable[[], Any]] = ContextVar("stage")


def _current_stage() -> Any:
    """It is not retried, since its jobs are. It has no parameters, since Prefect would send them to every worker."""
    with errors_fit_for_logs():
        return _STAGE.get()()


def run_stage[Outcome](stage: Callable[[], Outcome]) -> Outcome:
    token = _STAGE.set(stage)
    try:
        return cast("Outcome", task(name=stage.__name__, cache_policy=NO_CACHE, persist_result=False)(_current_stage)())
    finally:
        _STAGE.reset(token)


def submitter[Job, Outcome](
    tasks: TaskRunner[Any], step: Callable[[Job], Outcome]
) -> Callable[[Job], PrefectWrappedFuture[Outcome, Any]]:
    named = _job.with_options(name=step.__name__.strip("_").replace("_", "-"))
    # Inside a partial, the job is not searched through for futures.
    return lambda job: tasks.submit(named, {"work": partial(step, job)})
