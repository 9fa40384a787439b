"""The flow that runs a spec file."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.artifacts import create_markdown_artifact
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from evalcore.aggregate.runner import Runner
from evalcore.errors import AlreadyRunning, EvalcoreError, GateFailed
from evalcore.flows.logs import errors_fit_for_logs
from evalcore.flows.runner import open_runner
from evalcore.flows.server import check_configured_server, start_temporary_server
from evalcore.flows.tasks import run_stage
from evalcore.layout import file_name
from evalcore.pipeline import Run, start_run
from evalcore.results.result import Result
from evalcore.results.summary import summary_markdown
from evalcore.spec import Spec, load_spec


def _run_name() -> str:
    name, as_of = Path(flow_run.parameters["spec_file"]).stem, flow_run.parameters.get("as_of")
    return f"{name} as of {as_of}" if as_of else name


@flow(name="evalcore", flow_run_name=_run_name, persist_result=False)
def evaluate_spec(
    spec_file: str, skip_if_running: bool = False, as_of: str | datetime | date | None = None
) -> State[Any]:
    """Run a spec file. The flow fails if a gate does, once the results are published.

    Args:
        spec_file: The path of the spec.
        skip_if_running: End at once if another run of this evaluation is under way. With `as_of`, it waits.
        as_of: Take this date or time as now, such as 2026-03-01. An earlier one than the latest run's makes a backfill.
    """
    try:
        with errors_fit_for_logs():
            spec = load_spec(Path(spec_file), as_of)
            with open_runner(spec) as runner, _turn_to_run(spec, runner, skip_if_running and not as_of) as run:
                run_stage(run.plan)
                run_stage(run.aggregate)  # with a task for each chunk of new files
                run_stage(run.merge)  # with one for each branch of the tree
                run_stage(run.compute)  # with one for each share of the series
                run_stage(run.judge)
                return _final_state(spec, run_stage(run.publish))
    except AlreadyRunning:
        return Cancelled(name="Skipped", message="The previous run of this evaluation is still under way.")
    except EvalcoreError as error:
        return Failed(message=str(error), data=error)


def _final_state(spec: Spec, result: Result) -> State[Any]:
    create_markdown_artifact(summary_markdown(result, result.path), key=_artifact_key(spec), description="Summary")
    if not result.passed:
        return Failed(message="A gate failed. The results were published.", data=GateFailed(repr(result)))
    return Completed(data=repr(result))


@contextmanager
def _turn_to_run(spec: Spec, runner: Runner, skip_if_running: bool) -> Iterator[Run]:
    with ExitStack() as stack:
        try:
            run = stack.enter_context(start_run(spec, runner, wait=False))
        except AlreadyRunning:
            if skip_if_running:
                raise
            get_run_logger().info("Waiting for the run of this evaluation that is under way.")
            run = stack.enter_context(start_run(spec, runner))
        yield run


def _artifact_key(spec: Spec) -> str:
    """Prefect shows the artifacts of one key as versions of each other, and allows few characters in it."""
    return "evalcore-" + re.sub("[^a-z0-9]+", "-", file_name(spec.name).lower())


def run_spec_file(spec_file: Path, as_of: str | None = None) -> str:
    """Run the flow in this process, and return its summary or raise its error."""
    check_configured_server()
    start_temporary_server()
    state: Any = evaluate_spec(str(spec_file.absolute()), as_of=as_of, return_state=True)
    return str(state.result())
