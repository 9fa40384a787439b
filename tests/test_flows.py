"""The flows, against a real Prefect server, process worker and Dask cluster."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import polars as pl
import pytest
from detection_support import random_scene, write_coco
from support import answers, assert_same_results, click_log, free_port, running, stored, wait_until

import evalcore
from evalcore.flows.scheduling import serve_specs
from evalcore.paths import RemotePath
from evalcore.pipeline import run_evaluation
from evalcore.results.store.stores import open_store
from evalcore.sizes import Sizes
from evalcore.spec import load_spec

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


def run_counts(url, spec, name):
    """How often each task of this name was tried, once the server has heard of it."""
    found = wait_until(lambda: [task for task in task_runs(url, spec) if task["name"].rpartition("-")[0] == name])
    return [task["run_count"] for task in found]


def stored_logs(url, spec):
    logs = wait_until(lambda: ask(url, "logs", logs={"flow_run_id": {"any_": [flow_run(url, spec)["id"]]}}))
    return "\n".join(log["message"] for log in logs)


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
    for stage in ("plan", "aggregate", "merge", "compute", "judge", "publish"):
        assert run_counts(prefect_server, spec, stage) == [1]
    [artifact] = ask(prefect_server, "artifacts", flow_runs={"name": {"any_": [spec.stem]}})
    assert "8289" in artifact["data"] and artifact["key"] == f"evalcore-{spec.stem}"


def test_bad_input_is_not_retried(prefect_server, cli, tmp_path):
    add_file(tmp_path, 0)
    (tmp_path / "log" / "1.parquet").write_text("damaged")
    spec = write_spec(tmp_path)
    done = cli("run", spec)
    assert done.returncode == 2 and "1.parquet" in done.stderr and "Traceback" not in done.stderr
    assert flow_run(prefect_server, spec)["state_type"] == "FAILED"
    assert run_counts(prefect_server, spec, "aggregate-chunk") == [1]
    assert not list(tmp_path.glob("out/*/runs/*"))


def run_patched(patch, spec):
    script = f"{patch}\nfrom evalcore.cli import main\nmain()"
    return subprocess.run([sys.executable, "-c", script, "run", spec], capture_output=True, text=True, timeout=120)


ONE_BAD_CHUNK_AND_SLOW_ONES = """
import time
from evalcore.aggregate import collector, jobs
from evalcore.errors import EvalcoreError
collector.pack_chunks = lambda partitions, *_: [[partition] for partition in partitions]
aggregate = jobs.aggregate_chunk
def slow(job):
    time.sleep(0.3)
    if "/0.parquet" in str(job.partitions[0].file):
        raise EvalcoreError("bad input") from OSError("https://store.invalid/a?sig=hunter2")
    time.sleep(0.5)
    return aggregate(job)
jobs.aggregate_chunk = slow
"""


def test_no_task_outlasts_a_failed_run(prefect_server, tmp_path):
    for number in range(4):
        add_file(tmp_path, number)
    spec = write_spec(tmp_path, 'threads = 2\nwhere = "random() < 2"')  # not cached, so tasks write to scratch
    done = run_patched(ONE_BAD_CHUNK_AND_SLOW_ONES, spec)
    assert done.returncode == 2 and not re.search("Retry|Crash|Traceback", done.stderr)
    assert "hunter2" not in stored_logs(prefect_server, spec)


FLAKY = """
from evalcore.sources import Reading
read, failures = Reading.batches, [ConnectionError("lost https://store.invalid/a?sig=hunter2")]
def flaky(*arguments):
    if failures:
        raise failures.pop()
    return read(*arguments)
Reading.batches = flaky
"""


def test_a_passing_fault_is_retried_and_a_failed_gate_fails_the_flow(prefect_server, tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path, 'gates = [{ metric = "roc_auc", min = 0.99 }]')
    done = run_patched(FLAKY, spec)
    assert done.returncode == 1 and "FAILED roc_auc >= 0.99" in done.stdout
    assert flow_run(prefect_server, spec)["state_type"] == "FAILED"
    assert run_counts(prefect_server, spec, "aggregate-chunk") == [2]
    assert evalcore.connect(tmp_path / "out").sql("select passed from runs").fetchall() == [(False,)]
    logs = done.stderr + stored_logs(prefect_server, spec)
    assert "https://store.invalid/a" in logs and "hunter2" not in logs


def test_a_run_says_that_it_waits_for_another(prefect_server, tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path)
    with ExitStack() as stack:
        with open_store(tmp_path / "out" / spec.stem):
            run = stack.enter_context(running("evalcore", "run", spec))
            wait_until(lambda: ask(prefect_server, "flow_runs", flow_runs={"name": {"any_": [spec.stem]}}))
            wait_until(lambda: "Waiting for the run" in stored_logs(prefect_server, spec))
        assert run.wait(60) == 0


@pytest.mark.parametrize("command", [["run"], ["serve"], ["deploy", "--work-pool", "pool"]])
def test_a_server_that_does_not_answer_is_named(cli, tmp_path, command):
    address = f"127.0.0.1:{free_port()}/api"
    spec = write_spec(tmp_path, 'schedule = "0 3 * * *"')
    done = cli(*command, spec, env=os.environ | {"PREFECT_API_URL": f"http://me:hunter2@{address}"})
    assert done.returncode == 2 and done.stderr.startswith(f"Error: No Prefect server answers at http://{address}")


def published_runs(folder):
    return sorted(folder.glob("out/*/runs/*"))


@pytest.mark.long
def test_serve_starts_a_server_fires_twice_and_stops_it_when_the_terminal_closes(tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path, 'schedule = "0 3 1 1 *"\ngates = [{ metric = "roc_auc", min = 0.99 }]')
    env = {name: setting for name, setting in os.environ.items() if name != "PREFECT_API_URL"}
    env |= FAST_POLLING | {"PREFECT_HOME": str(tmp_path / "prefect")}
    with (
        (tmp_path / "stderr").open("w") as stderr,
        running("evalcore", "serve", spec, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True) as server,
    ):
        address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        [deployment] = wait_until(lambda: ask(f"{address}/api", "deployments"))
        assert [own["schedule"]["cron"] for own in deployment["schedules"]] == ["0 3 1 1 *"]
        sooner = [{"schedule": {"interval": 6}, "active": True}]  # a cron line fires once a minute at most
        httpx.post(f"{address}/api/deployments/{deployment['id']}/schedules", json=sooner, trust_env=False)
        wait_until(lambda: published_runs(tmp_path))
        with open_store(tmp_path / "out" / spec.stem):  # as a long run would hold it
            earlier = len(published_runs(tmp_path))
            add_file(tmp_path, 1)
            wait_until(lambda: ask(f"{address}/api", "flow_runs", flow_runs={"state": {"name": {"any_": ["Skipped"]}}}))
        wait_until(lambda: len(published_runs(tmp_path)) > earlier)
        logs = (tmp_path / "stderr").read_text()
        server.send_signal(signal.SIGHUP)
        server.wait(60)
    assert "A gate failed" in logs and "Traceback" not in logs
    assert not answers(f"{address}/api/health")
    runs = (
        evalcore.connect(tmp_path / "out")
        .sql("select files_read, files_reused from runs_history order by run_id")
        .fetchall()
    )
    assert (runs[0], runs[earlier]) == ((1, 0), (1, 1))


@pytest.mark.long
def test_after_a_downtime_serve_makes_one_run(prefect_server, tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path, 'schedule = "0 3 1 1 *"')

    def post(path, **body):
        return httpx.post(f"{prefect_server}/{path}", json=body, trust_env=False).raise_for_status().json()["id"]

    deployment = post("deployments/", name=spec.stem, flow_id=post("flows/", name="evalcore"))
    for day in (1, 2, 3):
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": f"2026-01-0{day}T03:00:00Z"}}
        parameters = {"spec_file": str(spec)}
        post(f"deployments/{deployment}/create_flow_run", state=state, tags=["auto-scheduled"], parameters=parameters)
    with running("evalcore", "serve", spec, env=os.environ | FAST_POLLING):
        wait_until(lambda: published_runs(tmp_path))
    runs = ask(prefect_server, "flow_runs", deployments={"id": {"any_": [deployment]}})
    assert [run["expected_start_time"][:10] for run in runs if run["expected_start_time"] < "2026-02"] == ["2026-01-03"]


def test_a_cron_line_of_six_fields_is_refused(tmp_path):
    with pytest.raises(evalcore.EvalcoreError, match="more than five fields"):
        serve_specs([write_spec(tmp_path, 'schedule = "0 0 3 * * *"')])


@pytest.mark.long
def test_a_process_worker_runs_a_deployment(prefect_server, cli, tmp_path):
    add_file(tmp_path, 0)
    spec = write_spec(tmp_path)
    assert "no work pool 'pool'" in cli("deploy", spec, "--work-pool", "pool").stderr
    prefect = [sys.executable, "-m", "prefect"]
    subprocess.run([*prefect, "work-pool", "create", "pool", "--type", "process"], check=True)
    assert cli("deploy", spec, "--work-pool", "pool", cwd=tmp_path).stdout == f"Deployed evalcore/{spec.stem}\n"
    subprocess.run([*prefect, "deployment", "run", f"evalcore/{spec.stem}", "-p", "as_of=2026-03-01"], check=True)
    with running("prefect", "worker", "start", "--pool", "pool", env=os.environ | FAST_POLLING, cwd=tmp_path.parent):
        wait_until(lambda: published_runs(tmp_path))
    assert evalcore.connect(tmp_path / "out").sql("select as_of::date::text from runs").fetchall() == [("2026-03-01",)]


NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_scheduler():
    address = f"tcp://127.0.0.1:{free_port()}"
    with running("distributed.cli.dask_scheduler", "--host", address, *NO_DASHBOARD) as process:
        yield address, process


def dask_worker(address, cwd="/", **settings):
    """It is not told where the Prefect server is: each task brings the address along."""
    env = {name: setting for name, setting in os.environ.items() if name != "PREFECT_API_URL"}
    options = ["--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *NO_DASHBOARD]
    return running("distributed.cli.dask_worker", address, *options, cwd=cwd, env=env | settings)


def cluster_spec(folder, address, spec=SPEC):
    add_file(folder, 0)
    return write_spec(folder, f'cluster = "{address}"', spec)


def assert_refused(done, status, words):
    assert done.returncode == status and "Traceback" not in done.stderr
    assert any(line.startswith("Error: ") and words in line for line in done.stderr.splitlines())


def test_a_dask_cluster_gives_the_local_results_although_a_worker_dies(prefect_server, tmp_path):
    for number in range(Sizes.states_per_merge):  # each large enough for a state of its own
        add_file(tmp_path, number, rows=Sizes.rows_per_state // 9)
    keys = {"label": "y", "models": {"m": "s", "other": "t"}, "by": ["g"], "baseline": "other"}
    with ExitStack() as stack:
        address, _ = stack.enter_context(dask_scheduler())
        spec = write_spec(
            tmp_path,
            f'by = ["g"]\nbaseline = "other"\nthreads = 6\ncluster = "{address}"',
            SPEC.replace('"s"', '"s", other = "t"'),
        )
        workers = [stack.enter_context(dask_worker(address)) for _ in range(2)]
        run = stack.enter_context(running("evalcore", "run", spec.name, cwd=tmp_path))
        wait_until(lambda: list(tmp_path.glob("out/*/.cache/*/*.chunk")) or run.poll() is not None)
        assert not published_runs(tmp_path) and run.poll() is None
        workers[0].send_signal(signal.SIGKILL)
        assert run.wait(180) == 0
    assert run_counts(prefect_server, spec, "merge-chunks") and run_counts(prefect_server, spec, "score-some-series")
    tables = ["metrics", "confusion", "comparisons"]
    assert_same_results(stored(tmp_path / "out", tables), evalcore.evaluate(tmp_path / "log", **keys), tables)


@pytest.mark.long
def test_exact_results_are_sorted_on_workers_that_share_only_a_bucket(prefect_server, s3, cli, tmp_path):
    add_file(tmp_path, 1, rows=2_200_000)
    with dask_scheduler() as (address, _), dask_worker(address):
        spec = cluster_spec(tmp_path, address, SPEC.replace('"out"', '"s3://lake/exact"') + "tolerance = 0\n")
        assert cli("run", spec).returncode == 0
    assert run_counts(prefect_server, spec, "sort-runs") and run_counts(prefect_server, spec, "rank-ranges")
    local = evalcore.evaluate(tmp_path / "log", label="y", models={"m": "s"}, tolerance=0)
    assert_same_results(stored("s3://lake/exact", ["metrics"]), local, ["metrics"])
    assert not RemotePath("s3://lake/exact").glob("*/.cache/**")


@pytest.mark.long
def test_shadow_models_late_labels_and_drift_are_evaluated_on_the_workers(prefect_server, s3, cli, tmp_path):
    log = click_log().with_columns(pl.when(pl.col("id") > 900).then("b"), n=pl.col("id") % 3)
    log.drop("y", "w").write_delta(tmp_path / "days", delta_write_options={"partition_by": ["day"]})
    log.filter("y").select("id", "y", "w").write_parquet(tmp_path / "labels.parquet")
    keys = """
        source = "days"
        output = "s3://lake/shadow"
        label = "y"
        models = { a = "a", b = { score = "b", optional = true } }
        baseline = "a"
        time = "day"
        count = "n"
        weight = "cost"
        derive.cost = "coalesce(w, 1)"
        labels = { source = "labels.parquet", on = "id", missing = false, maturity = "0d", keep = "any" }
    """
    with dask_scheduler() as (address, _), dask_worker(address):
        spec = cluster_spec(tmp_path, address, keys)
        assert cli("run", spec, "--as-of", "2026-01-04").returncode == 0
    local = run_evaluation(load_spec(spec, "2026-01-04").model_copy(update={"output": None}))
    tables = ["metrics", "comparisons", "left_out"]
    assert_same_results(stored("s3://lake/shadow", tables), local, tables)


@pytest.mark.long
def test_groups_are_ranked_on_the_workers(prefect_server, s3, cli, tmp_path):
    add_file(tmp_path, 1, rows=50_000)
    keys = 'group = "request"\nk = 3\nderive.request = "(t * 5000)::int"\n'
    with dask_scheduler() as (address, _), dask_worker(address):
        spec = cluster_spec(tmp_path, address, SPEC.replace('"out"', '"s3://lake/groups"') + keys)
        assert cli("run", spec).returncode == 0
    assert run_counts(prefect_server, spec, "rank-groups")
    local = run_evaluation(load_spec(spec).model_copy(update={"output": None}))
    assert_same_results(stored("s3://lake/groups", ["metrics"]), local, ["metrics"])


@pytest.mark.long
def test_a_detector_is_evaluated_on_the_workers(prefect_server, cli, tmp_path):
    files = write_coco(tmp_path, *random_scene(6, images=200))
    keys = 'task = "detection"\nsource = "results.json"\ntruth = "truth.json"\nby = ["camera"]\noutput = "out"'
    with dask_scheduler() as (address, _), dask_worker(address):
        (spec := tmp_path / "boxes.toml").write_text(f'{keys}\ncluster = "{address}"')
        assert cli("run", spec).returncode == 0
    tables = ["metrics", "confusion"]
    assert_same_results(stored(tmp_path / "out", tables), evalcore.evaluate_detection(**files, by="camera"), tables)


@pytest.mark.parametrize("address", ["http://127.0.0.1:1", "tcp://127.0.0.1", "tcp://me:hunter2@127.0.0.1:1"])
def test_a_bad_scheduler_address_is_refused_and_not_repeated(tmp_path, address):
    from evalcore.flows.runner import check_cluster_key

    with pytest.raises(evalcore.EvalcoreError, match="host and port") as refusal:
        check_cluster_key(load_spec(cluster_spec(tmp_path, address)))
    assert address not in str(refusal.value)


def test_a_scheduler_that_does_not_answer_is_named(prefect_server, cli, tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    env = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "200ms"}
    assert_refused(cli("run", cluster_spec(tmp_path, address), env=env), 3, f"Start a scheduler at {address}")


IMPATIENT = """
from evalcore.flows import cluster
cluster.SECONDS_BETWEEN_CHECKS = cluster.SECONDS_WITHOUT_WORKERS = 0.1
"""


@pytest.mark.long
def test_a_run_gives_up_on_a_cluster_without_workers_or_scheduler(prefect_server, tmp_path):
    with dask_scheduler() as (address, scheduler):
        spec = cluster_spec(tmp_path, address)
        assert_refused(run_patched(IMPATIENT, spec), 3, f"dask worker {address}")
        env = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        with running("evalcore", "run", spec, env=env, stderr=subprocess.PIPE, text=True) as run:
            assert any("no workers" in line for line in run.stderr)
            scheduler.kill()
            assert run.wait(60) == 3 and "went away" in run.stderr.read().splitlines()[-1]


ANOTHER_VERSION = """
from evalcore.flows import cluster
cluster.OUR_VERSION = "0.0.0"
"""
A_DEADLY_TASK = """
import os
from evalcore.aggregate import jobs
jobs.aggregate_chunk = lambda job: os._exit(1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
@pytest.mark.long
def test_a_worker_that_cannot_do_the_work_is_named(prefect_server, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    (tmp_path / "elsewhere").mkdir()
    with dask_scheduler() as (address, _), dask_worker(address, cwd=tmp_path / "elsewhere"):
        for folder, status, words in [("out", 3, "cannot see"), ("log", 2, "every worker needs the source")]:
            spec = cluster_spec(tmp_path, address, SPEC.replace(f'"{folder}"', f'"/proc/self/cwd/{folder}"'))
            assert_refused(cli("run", spec, cwd=tmp_path), status, words)
        spec = cluster_spec(tmp_path, address)
        assert_refused(run_patched(ANOTHER_VERSION, spec), 3, "Install evalcore 0.0.0 for these workers")
        assert_refused(run_patched(A_DEADLY_TASK, spec), 3, "died")


@pytest.mark.long
def test_a_worker_that_cannot_reach_prefect_is_explained(prefect_server, cli, tmp_path):
    dead_end = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    with dask_scheduler() as (address, _), dask_worker(address, **dead_end):
        assert_refused(cli("run", cluster_spec(tmp_path, address)), 3, "cannot reach the Prefect server")


def test_a_temporary_server_that_is_too_slow_gets_a_message(cli, tmp_path):
    (tmp_path / "ci.toml").write_text(SPEC)
    settings = {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "1"}
    done = cli("run", tmp_path / "ci.toml", env=os.environ | settings | {"PREFECT_API_URL": ""})
    assert done.returncode == 3 and "evalcore run --local" in done.stderr and "Traceback" not in done.stderr
