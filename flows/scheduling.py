"""Running specs on their schedules: in this process, or through a work pool."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import prefect
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from evalcore.errors import EvalcoreError, without_credentials
from evalcore.flows.evaluation import evaluate_spec
from evalcore.flows.runner import check_cluster_key
from evalcore.flows.server import check_configured_server, own_server
from evalcore.layout import file_name
from evalcore.spec import load_spec

CRON_FIELDS = 5


def serve_specs(spec_files: Sequence[Path]) -> None:
    deployments = _deployments(spec_files, needs_schedule=True)
    check_configured_server()
    _unwind_on_signals()
    # The temporary server has no scheduler, so a schedule would never fire on it.
    with nullcontext() if get_current_settings().api.url else own_server():
        names = ", ".join(deployment.name for deployment in deployments)
        print(without_credentials(f"Serving {names}. Prefect's UI: {get_current_settings().ui_url}"), flush=True)
        _drop_missed_runs(deployments)
        # Never limited, so that a run that finds the last one still going is skipped at once rather than queued.
        prefect.serve(*deployments, print_starting_message=False, limit=None)


def _drop_missed_runs(deployments: Sequence[RunnerDeployment]) -> None:
    """After a downtime, all but the last of each schedule's. One run takes in all that the others would have."""
    is_missed = FlowRunFilter.model_validate(
        {
            "state": {"type": {"any_": ["SCHEDULED"]}},
            "expected_start_time": {"before_": datetime.now(UTC)},
            "tags": {"all_": ["auto-scheduled"]},
        }
    )
    with prefect.get_client(sync_client=True) as client:
        for deployment in deployments:
            while missed := client.read_flow_runs(
                flow_filter=FlowFilter.model_validate({"name": {"any_": [evaluate_spec.name]}}),
                deployment_filter=DeploymentFilter.model_validate({"name": {"any_": [deployment.name]}}),
                flow_run_filter=is_missed,
                sort=FlowRunSort.EXPECTED_START_TIME_DESC,
                offset=1,
            ):
                for run in missed:
                    client.delete_flow_run(run.id)


def _unwind_on_signals() -> None:
    """So that the schedules are paused and our server is stopped, also when the terminal closes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def deploy_specs(spec_files: Sequence[Path], work_pool: str) -> Iterator[str]:
    deployments = _deployments(spec_files, needs_schedule=False, work_pool_name=work_pool)
    if not get_current_settings().api.url:
        raise EvalcoreError("Deploying needs the Prefect server that has the work pool. Set PREFECT_API_URL.")
    check_configured_server()
    try:
        with prefect.get_client(sync_client=True) as client:
            client.read_work_pool(work_pool)
    except ObjectNotFound:
        raise EvalcoreError(
            f"There is no work pool {work_pool!r}. Make it with: prefect work-pool create NAME --type process"
        ) from None
    for deployment in deployments:
        deployment.apply()
        yield f"{deployment.flow_name}/{deployment.name}"


def _deployments(spec_files: Sequence[Path], *, needs_schedule: bool, **settings: Any) -> list[RunnerDeployment]:
    deployments: dict[str, RunnerDeployment] = {}
    for file in spec_files:
        spec = load_spec(file)
        if not spec.output:
            raise EvalcoreError(f'{file} needs an `output`, such as "results", or its runs would leave nothing.')
        if needs_schedule and not spec.schedule:
            raise EvalcoreError(f'{file} needs a `schedule`, such as "0 3 * * *" for 03:00 each day.')
        check_cluster_key(spec)
        if spec.name in deployments:
            raise EvalcoreError(f"Two specs are named {spec.name!r}. Give {file} another `name`.")
        if spec.schedule and len(spec.schedule.split()) > CRON_FIELDS:
            raise EvalcoreError(
                f"The schedule {spec.schedule!r} of {file} has more than five fields, and programs disagree on "
                'the sixth. Give minute, hour, day, month and weekday, as in "0 3 * * *" for 03:00 each day.'
            )
        try:
            schedule = Cron(spec.schedule, timezone=spec.timezone) if spec.schedule else None
        except ValueError:
            raise EvalcoreError(
                f'The schedule {spec.schedule!r} of {file} is not a cron line, such as "0 3 * * *" for 03:00 each day.'
            ) from None
        deployments[spec.name] = RunnerDeployment.from_flow(
            evaluate_spec,
            name=file_name(spec.name),
            schedule=schedule,
            # Our file lock keeps runs apart. Prefect's own limit would stay taken for minutes after a kill.
            parameters={"spec_file": str(file.absolute()), "skip_if_running": True},
            entrypoint_type=EntrypointType.MODULE_PATH,
            **settings,
        )
    return list(deployments.values())
