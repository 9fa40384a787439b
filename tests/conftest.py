import os
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from hypothesis import HealthCheck, Phase, settings
from support import AWS_SECRET, SHARED_DATA, free_port, running, wait_for_http

settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],
    deadline=None,
    database=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ |= {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ.pop("PREFECT_API_URL", None)


@pytest.fixture(scope="session", autouse=True)
def prefect_home(tmp_path_factory):
    """Keeps the tests away from the user's own Prefect profile and database."""
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def prefect_server(prefect_home):
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    with running("prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"):
        wait_for_http(f"{url}/health")
        os.environ["PREFECT_API_URL"] = url
        yield url
        del os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, **options):
        command = [sys.executable, "-m", "evalcore", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def shared_data() -> Path:
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data is not beside the checkout")
    return SHARED_DATA


@pytest.fixture
def no_pictures(monkeypatch):
    """Plots and the report take most of a small run's time."""
    monkeypatch.setattr("evalcore.pipeline.add_pictures", lambda result, folder: None)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A moto server on loopback, with the bucket lake."""
    port = free_port()
    absent = str(tmp_path_factory.mktemp("aws") / "absent")
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_CONFIG_FILE": absent,
        "AWS_SHARED_CREDENTIALS_FILE": absent,
    }
    with pytest.MonkeyPatch.context() as patch, running("moto.server", "-H", "127.0.0.1", "-p", port):
        for name, setting in settings.items():
            patch.setenv(name, setting)
        patch.delenv("AWS_PROFILE", raising=False)
        wait_for_http(settings["AWS_ENDPOINT_URL"])
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="lake")
        yield client


@pytest.fixture
def no_resampling(monkeypatch):
    """It doubles a small run's time. test_intervals.py has it with the cache, merges, slices and periods."""
    monkeypatch.setattr("evalcore.tasks.intervals.MIN_FILLED_BUCKETS", 1_000)
