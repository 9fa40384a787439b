"""Running specs on their schedules: in this process, or through a work pool."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import httpx
import prefect
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from evalcore.errors import EvalcoreError
from evalcore.flows.evaluation import evaluate_spec
from evalcore.layout import file_name
from evalcore.spec import load_spec

USUAL_PORT = 4200
SECONDS_TO_START = 120


def serve_specs(spec_files: Sequence[Path]) -> None:
    deployments = _deployments(spec_files, needs_schedule=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that our server is stopped too
    # The temporary server has no scheduler, so a schedule would never fire on it.
    with nullcontext() if get_current_settings().api.url else _own_server():
        print(f"Serving {len(deployments)} evaluations. Prefect's UI: {get_current_settings().ui_url}", flush=True)
        # Never limited, so that a run that finds the last one still going is skipped at once rather than queued.
        prefect.serve(*deployments, print_starting_message=False, limit=None)


def deploy_specs(spec_files: Sequence[Path], work_pool: str) -> Iterator[str]:
    deployments = _deployments(spec_files, needs_schedule=False, work_pool_name=work_pool)
    if not get_current_settings().api.url:
        raise EvalcoreError("Deploying needs the Prefect server that has the work pool. Set PREFECT_API_URL.")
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
        if not spec.output or (needs_schedule and not spec.schedule):
            raise EvalcoreError(f'{file} needs an `output`, and a `schedule` such as "0 3 * * *" for 03:00 each day.')
        if spec.name in deployments:
            raise EvalcoreError(f"Two specs are named {spec.name!r}. Give {file} another `name`.")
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


@contextmanager
def _own_server() -> Iterator[None]:
    port = _free_port()
    address = f"http://127.0.0.1:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    os.environ["PREFECT_API_URL"] = address
    # In a session of its own, it outlives Ctrl-C for long enough to hear that the schedules are paused.
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        _wait_for(server, address)
        with temporary_settings({PREFECT_API_URL: address}):
            yield
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _free_port() -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", USUAL_PORT))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_for(server: subprocess.Popen[bytes], address: str) -> None:
    deadline = time.monotonic() + SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        try:
            httpx.get(f"{address}/health", trust_env=False).raise_for_status()
        except httpx.HTTPError:
            time.sleep(0.25)
        else:
            return
    raise RuntimeError("The Prefect server did not start. Run `prefect server start` to see why.")
