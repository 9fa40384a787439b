"""The flow that runs a spec file."""

import logging
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Failed

from evalcore.errors import EvalcoreError, GateFailed, first_line
from evalcore.flows.runner import open_runner
from evalcore.pipeline import run_evaluation
from evalcore.spec import load_spec
from evalcore.store.writing import AlreadyRunning
from evalcore.summary import summary_markdown


def _run_name() -> str:
    return Path(flow_run.parameters["spec_file"]).stem


@flow(name="evalcore", flow_run_name=_run_name, persist_result=False)
def evaluate_spec(spec_file: str, skip_if_running: bool = False) -> State[Any]:
    """Run a spec file. The flow fails if a gate does, once the results are published."""
    try:
        spec = load_spec(Path(spec_file))
        if spec.cluster and not get_current_settings().api.url:
            raise EvalcoreError("`cluster` needs a Prefect server that the workers can reach. Set PREFECT_API_URL.")
        with open_runner(spec) as runner:
            result = run_evaluation(spec, runner, wait=not skip_if_running)
    except AlreadyRunning:
        return Cancelled(name="Skipped", message="The previous run of this evaluation is still under way.")
    except EvalcoreError as error:
        return Failed(message=str(error), data=error)
    create_markdown_artifact(summary_markdown(result, result.path), key="evalcore-summary", description="Summary")
    if not result.passed:
        return Failed(message="A gate failed. The results were published.", data=GateFailed(repr(result)))
    return Completed(data=repr(result))


def run_spec_file(spec_file: Path) -> str:
    """Run the flow in this process, and return its summary or raise its error."""
    for handler in logging.getLogger().handlers + logging.getLogger("prefect").handlers:
        handler.addFilter(_hides_bad_input)
    try:
        state: Any = evaluate_spec(str(spec_file.absolute()), return_state=True)
    except RuntimeError as error:
        if "Failed to reach API" not in str(error):
            raise
        raise EvalcoreError(
            f"Prefect: {first_line(error)}. Start that server, or unset PREFECT_API_URL to use a temporary one."
        ) from None
    return str(state.result())


def _hides_bad_input(record: logging.LogRecord) -> bool:
    """The command prints such a message once, with no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], EvalcoreError))
