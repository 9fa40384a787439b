"""The flows, against a real Prefect server, process worker and Dask cluster."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import httpx
import numpy as np
import polars as pl
import pytest
from support import answers, assert_same_results, free_port, running, wait_until

import evalcore
from evalcore.result import Result
from evalcore.store.writing import locked

pytestmark = pytest.mark.xdist_group("prefect")
SPEC = 'source = "log"\noutput = "out"\nlabel = "y"\nmodels = { m = "s" }\n'
FAST_POLLING = {
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_WORKER_QUERY_SECONDS": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
}


def add_file(folder, number, rows=100):
    random = np.random.default_rng(number)
    y = random.random(rows) < 0.4
    frame = pl.DataFrame(
        {"y": y, "s": random.random(rows) + y / 3, "t": random.random(rows), "g": random.integers(0, 3, rows)}
    )
    frame.write_parquet(folder / "log" / f".{number}", mkdir=True)
    (folder / "log" / f".{number}").rename(folder / "log" / f"{number}.parquet")


def write_spec(folder, extra="", spec=SPEC):
    path = folder / f"{re.sub('[^a-z0-9]', '', folder.name)}.toml"
    path.write_text(spec + extra)
    return path


def ask(url, what, **filters):
    return httpx.post(f"{url}/{what}/filter", json=filters, trust_env=False).raise_for_status().json()


def flow_run(url, spec):
    [run] = ask(url, "flow_runs", flow_runs={"name": {"any_": [spec.stem]}})
    return run


def task_runs(url, spec):
    return ask(
        url,
        "task_runs",
        flow_runs={"name": {"any_": [spec.stem]}},
        task_runs={"state": {"type": {"any_": ["COMPLETED", "FAILED"]}}},
    )


def test_run_publishes_the_published_values(prefect_server, cli, shared_data, tmp_path):
    pl.read_csv(shared_data / "hpc_cv" / "data.csv").write_parquet(tmp_path / "hpc.parquet")
    spec = write_spec(
        tmp_path,
        spec='source = "hpc.parquet"\noutput = "out"\nlabel = "obs"\nby = ["Resample"]\n'
        'models.lda.scores = ["VF", "F", "M", "L"]',
    )
    done = cli("run", spec)
    assert done.returncode == 0 and "0.8289" in done.stdout and "Flow run" in done.stderr
    query = (
        "select coalesce(slice, 'all') as fold, value from metrics where metric = 'roc_auc_ovo' and average = 'macro'"
    )
    found = {
        row["fold"]: row["value"]
        for row in json.loads(cli("query", tmp_path / "out", query, "--format", "json").stdout)
    }
    published = json.loads((shared_data / "hpc_cv" / "expected.json").read_text())["published"]
    assert len(found) == 11
    for fold, value in found.items():
        figure = published[f"auc_ovo_hand_till.{fold}".removesuffix(".all")]
        assert value == pytest.approx(figure["value"], abs=figure["abs_tol"])
    assert {"confusion_matrix.png", "roc.png"} <= {path.name for path in tmp_path.glob("out/*/runs/*/plots/lda/*")}
    [artifact] = ask(prefect_server, "artifacts", flow_runs={"name": {"any_": [spec.stem]}})
    assert "8289" in artifact["data"]


def test_bad_input_is_not_retried(prefect_server, cli, tmp_path):
    add_file(tmp_path, 0)
    (tmp_path / "log" / "1.parquet").write_text("damaged")
    spec = write_spec(tmp_path)
    done = cli("run", spec)
    assert done.returncode == 2 and "1.parquet" in done.stderr and "Traceback" not in done.stderr
    assert flow_run(prefect_server, spec)["state_type"] == "FAILED"
    assert [task["run_count"] for task in wait_until(lambda: task_runs(prefect_server, spec))] == [1]
    assert not list(tmp_path.glob("out/*/runs/*"))


FLAKY = """
from evalcore.classification.tally import TallyJob
from evalcore.cli import main
read, failures = TallyJob.tallies, [ConnectionError("the network blinked")]
def flaky(job):
    if failures:
        raise failures.pop()
    return read(job)
TallyJob.tallies = flaky
main()
"""


def test_a_passing_fault_is_retried_and_a_failed_gate_fails_the_flow(prefect_server, tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path, 'gates = [{ metric = "roc_auc", min = 0.99 }]')
    done = subprocess.run([sys.executable, "-c", FLAKY, "run", spec], capture_output=True, text=True)
    assert done.returncode == 1 and "FAILED roc_auc >= 0.99" in done.stdout
    assert flow_run(prefect_server, spec)["state_type"] == "FAILED"
    assert [task["run_count"] for task in wait_until(lambda: task_runs(prefect_server, spec))] == [2]
    assert evalcore.connect(tmp_path / "out").sql("select passed from runs").fetchall() == [(False,)]


def published_runs(folder):
    return sorted(folder.glob("out/*/runs/*"))


def test_serve_starts_a_server_fires_twice_and_stops_it(tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path, 'schedule = "* * * * * */10"')
    env = {name: setting for name, setting in os.environ.items() if name != "PREFECT_API_URL"}
    env |= FAST_POLLING | {"PREFECT_HOME": str(tmp_path / "prefect")}
    with running("evalcore", "serve", spec, env=env, stdout=subprocess.PIPE, text=True) as server:
        address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        wait_until(lambda: published_runs(tmp_path))
        with locked(tmp_path / "out", spec.stem):  # as a long run would hold it
            earlier = len(published_runs(tmp_path))
            add_file(tmp_path, 1)
            wait_until(lambda: ask(f"{address}/api", "flow_runs", flow_runs={"state": {"name": {"any_": ["Skipped"]}}}))
        wait_until(lambda: len(published_runs(tmp_path)) > earlier)
    assert not answers(f"{address}/api/health")
    runs = (
        evalcore.connect(tmp_path / "out")
        .sql("select files_read, files_reused from runs_history order by run_id")
        .fetchall()
    )
    assert (runs[0], runs[earlier]) == ((1, 0), (1, 1))


def test_a_process_worker_runs_a_deployment(prefect_server, cli, tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path)
    assert "no work pool 'pool'" in cli("deploy", spec, "--work-pool", "pool").stderr
    prefect = [sys.executable, "-m", "prefect"]
    subprocess.run([*prefect, "work-pool", "create", "pool", "--type", "process"], check=True)
    assert cli("deploy", spec, "--work-pool", "pool", cwd=tmp_path).stdout == f"Deployed evalcore/{spec.stem}\n"
    subprocess.run([*prefect, "deployment", "run", f"evalcore/{spec.stem}"], check=True)
    with running("prefect", "worker", "start", "--pool", "pool", env=os.environ | FAST_POLLING, cwd=tmp_path.parent):
        wait_until(lambda: published_runs(tmp_path))


def test_a_dask_cluster_gives_the_local_results_although_a_worker_dies(prefect_server, tmp_path):
    for number in range(12):
        add_file(tmp_path, number, rows=100_000)
    address = f"tcp://127.0.0.1:{free_port()}"
    keys = {"label": "y", "models": {"m": "s", "other": "t"}, "by": ["g"], "baseline": "other"}
    spec = write_spec(
        tmp_path,
        f'by = ["g"]\nbaseline = "other"\nthreads = 6\ncluster = "{address}"',
        SPEC.replace('"s"', '"s", other = "t"'),
    )
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(running("distributed.cli.dask_scheduler", "--host", address, *quiet))
        options = ["--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *quiet]
        workers = [
            stack.enter_context(running("distributed.cli.dask_worker", address, *options, cwd="/")) for _ in range(2)
        ]
        run = stack.enter_context(running("evalcore", "run", spec.name, cwd=tmp_path))
        wait_until(lambda: list(tmp_path.glob("out/*/.cache/*/*.zip")) or run.poll() is not None)
        assert not published_runs(tmp_path) and run.poll() is None
        workers[0].send_signal(signal.SIGKILL)
        assert run.wait(180) == 0
    assert any(task["name"].startswith("merge-tallies") for task in task_runs(prefect_server, spec))
    connection = evalcore.connect(tmp_path / "out")
    tables = ["metrics", "confusion", "comparisons"]
    stored = Result({table: [connection.sql(f"from {table}").pl().lazy()] for table in tables})
    assert_same_results(stored, evalcore.evaluate(tmp_path / "log", **keys), tables)
