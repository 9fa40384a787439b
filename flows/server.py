"""The Prefect server: the configured one, or one of our own."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import prefect
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS,
    get_current_settings,
    temporary_settings,
)

from evalcore.errors import EvalcoreError, OutsideFault, first_line

USUAL_PORT = 4200
SECONDS_TO_START = 120


def check_configured_server() -> None:
    if not (address := get_current_settings().api.url):
        return
    try:
        _greet()
    except httpx.HTTPError as error:
        reason = error.response.reason_phrase if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        raise EvalcoreError(
            f"No Prefect server answers at {address} ({reason}). Start it, or correct or unset PREFECT_API_URL, "
            "which looks like http://127.0.0.1:4200/api."
        ) from None


def start_temporary_server() -> None:
    """Unless one is configured. Prefect starts it for the first client, and by default waits too briefly."""
    if get_current_settings().api.url:
        return
    try:
        with temporary_settings(set_defaults={PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: SECONDS_TO_START}):
            _greet()
    except (RuntimeError, ValueError, OSError, httpx.HTTPError) as error:
        raise OutsideFault(
            f"Prefect's temporary server did not start: {first_line(error)}. Run `prefect server start` to see why, "
            "or do without Prefect: evalcore run --local SPEC.toml"
        ) from None


def _greet() -> None:
    with prefect.get_client(sync_client=True) as client:
        client.hello()


@contextmanager
def own_server() -> Iterator[None]:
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
    raise OutsideFault("The Prefect server did not start. Run `prefect server start` to see why.")
