"""Published runs, and the SQL over them."""

import ctypes
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from datetime import date

import duckdb
import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score
from support import ROOT, click_log, wait_until, write_days

import evalcore
from evalcore.paths import RemotePath
from evalcore.tables import FORMAT_VERSION, SCHEMAS

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")
SMALL = pl.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.8, 0.5, 0.3]})


def publish(output, frame=SMALL, **keys):
    return evalcore.evaluate(frame, **{"label": "y", "models": {"m": "s"}, "output": output} | keys)


def test_without_output_nothing_is_left_on_disk(tmp_path):
    script = "import evalcore, polars; frame = polars.DataFrame({'y': [0, 1], 's': [0, 1]})"
    script += "; kept = evalcore.evaluate(frame, label='y', models={'m': 's'})"
    script += "; import os, sys; assert not os.listdir() and 'prefect' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)


def test_views_show_the_latest_run_of_each_evaluation_and_survive_a_move(tmp_path):
    first = tmp_path / "first"
    publish(first, name="a")
    latest = [publish(first, SMALL[:2], name="a"), publish(first, name="../b 'c'")]
    moved = first.rename(tmp_path / "model=x it's [here]")
    connection = evalcore.connect(moved)
    assert sorted(
        connection.sql("select evaluation, model, value from metrics where metric = 'roc_auc'").fetchall()
    ) == [("../b 'c'", "m", 0.75), ("a", "m", 1)]
    assert connection.sql("select count(distinct run_id) from metrics_history").fetchall() == [(3,)]
    for table in SCHEMAS:
        stored = connection.sql(f"from {table}").pl()
        assert stored.schema == SCHEMAS[table] and stored.height == sum(
            result.scan(table).collect().height for result in latest
        )
    with chdir(moved), duckdb.connect() as stock:
        stock.execute((moved / "evalcore.sql").read_text())
        query = "with a as (from tallies where evaluation = 'a') select roc_auc from tally_auc('a')"
        assert stock.sql(query).fetchall() == [(1,)]


def test_views_saved_in_a_database_file_show_each_later_run(tmp_path):
    output, keys = tmp_path / "it's [out]", {"time": "day", "by": "country", "models": {"m": "a"}}
    publish(output, SMALL, name="plain")
    with chdir(output), duckdb.connect(tmp_path / "dashboard.duckdb") as stock:
        stock.execute((output / "evalcore.sql").read_text())
    log = click_log(rows=400)
    for days in (3, 4):
        write_days(log[: 100 * days], tmp_path / "log")
        publish(output, tmp_path / "log", **keys)
    shutil.copytree(run := publish(output, tmp_path / "log", as_of="2026-01-02", **keys).path, f"{run} copy")
    session = evalcore.connect(output)
    with duckdb.connect(tmp_path / "dashboard.duckdb", read_only=True) as saved:
        saved.execute("set TimeZone = 'UTC'")
        assert sorted(saved.sql("select rows_used from runs").fetchall()) == [(4,), (400,)]
        for (view,) in session.sql("select view_name from duckdb_views() where not internal").fetchall():
            query = f"from {view} order by all"
            assert saved.sql(query).pl().equals(session.sql(query).pl()), view
        question = "tally_auc('picked')", "slice = 'JP' and period is not null"
        assert ask(saved, *question).equals(ask(session, *question))


@pytest.mark.long
def test_saved_views_show_only_whole_runs_while_more_are_published(tmp_path):
    SMALL.write_parquet(tmp_path / "log.parquet")
    size = publish(tmp_path / "out").metrics.height
    with chdir(tmp_path / "out"), duckdb.connect(tmp_path / "dashboard.duckdb") as stock:
        stock.execute((tmp_path / "out" / "evalcore.sql").read_text())
    seen = set()
    command = [sys.executable, "-c", WRITER, tmp_path / "log.parquet", tmp_path / "out", "evaluation"]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as writer,
        duckdb.connect(tmp_path / "dashboard.duckdb") as saved,
    ):
        try:
            while len(seen) < 20 and writer.poll() is None:
                seen |= set(saved.sql("select max(run_id), count(*) from metrics").fetchall())
        finally:
            writer.kill()
    assert len(seen) == 20 and {count for _, count in seen} == {size}


def test_views_give_rows_as_they_were_written_with_all_time_first(tmp_path):
    result = publish(tmp_path, click_log(rows=400), models={"b": "b", "a": "a"}, time="day", by="country")
    for table in ("metrics", "confusion", "curves"):
        written = getattr(result, table).sort("period", maintain_order=True).drop("slice_values")
        assert evalcore.connect(tmp_path).sql(f"select * exclude (slice_values) from {table}").pl().equals(written)


def test_a_copy_of_an_evaluations_folder_adds_no_rows(tmp_path):
    keys = {"frame": SMALL.with_columns(day=date(2026, 1, 1)), "time": "day"}
    publish(tmp_path, **keys)
    shutil.copytree(tmp_path / "evaluation", tmp_path / "backup")
    size, connection = publish(tmp_path, **keys).metrics.height, evalcore.connect(tmp_path)
    counts = [len(connection.table(view)) for view in ("metrics", "metrics_history", "runs", "runs_history")]
    assert counts == [size, 2 * size, 1, 2]


def test_views_of_the_gaps_and_the_spread_between_slices(tmp_path):
    log = click_log().with_columns(fold=pl.col("id") % 5, flagged=pl.col("a") >= 0.5)
    publish(tmp_path, log, models={"m": "a"}, by="fold")
    connection, flagged = evalcore.connect(tmp_path), pl.col("flagged")
    rates = log.group_by("fold").agg(
        recall=flagged.filter("y").mean(),
        false_positive_rate=flagged.filter(~pl.col("y")).mean(),
        flag_rate=flagged.mean(),
    )
    gaps = connection.sql("select rate, gap, lowest_slice from slice_gaps").fetchall()
    assert len(gaps) == 3
    for rate, gap, lowest in gaps:
        assert (gap, int(lowest)) == (approx(np.ptp(rates[rate].to_numpy())), rates.sort(rate, "fold")["fold"][0])
    aucs = [roc_auc_score(fold["y"], fold["a"]) for fold in log.partition_by("fold")]
    [found] = connection.sql("select mean, standard_deviation from slice_spreads where metric = 'roc_auc'").fetchall()
    assert found == approx((np.mean(aucs), np.std(aucs, ddof=1)))


def test_tables_can_be_written_as_csv(tmp_path):
    result = publish(tmp_path, SMALL.with_columns(g=pl.lit("=1+1")), by="g")
    for table in SCHEMAS.keys() - {"tallies", "matches"}:
        assert pl.read_csv(getattr(result, table).write_csv().encode()).shape == getattr(result, table).shape
    result.metrics.filter(metric="roc_auc").sort("slice_by").write_csv(tmp_path / "auc.csv")
    written = pl.read_csv(tmp_path / "auc.csv").select("slice", "slice_values", "value")
    assert written.rows() == [(None, "{}", 0.75), ("'=1+1", '{"g": "=1+1"}', 0.75)]


def test_a_connection_keeps_its_snapshot_and_blocks_no_run(tmp_path):
    publish(tmp_path)
    connection = evalcore.connect(tmp_path)
    publish(tmp_path, SMALL[:2])
    assert connection.sql("select sum(positives + negatives), max(rows_used) from tallies, runs").fetchall() == [(4, 4)]


def test_a_connection_outlives_later_runs(tmp_path):
    keys = {"frame": SMALL.with_columns(day=date(2026, 1, 1), g=1), "time": "day", "by": "g"}
    publish(tmp_path, **keys)
    connection = evalcore.connect(tmp_path)
    queries = ["from worst_slices", "from curves where period is null", "from curves", "from metrics"]
    before = [len(connection.sql(query).fetchall()) for query in queries]
    for _ in range(3):
        publish(tmp_path, **keys)
    assert [len(connection.sql(query).fetchall()) for query in queries] == before == [0, 10, 20, 98]


def test_no_results_or_a_later_format_is_explained(tmp_path):
    with pytest.raises(evalcore.EvalcoreError, match="no results in"):
        evalcore.connect(tmp_path)
    result = publish(tmp_path)
    result.runs.with_columns(format_version=99).write_parquet(result.path / "runs.parquet")
    with pytest.raises(evalcore.EvalcoreError, match="format 99, from a later evalcore"):
        evalcore.connect(tmp_path)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_opens(tmp_path, version):
    folder = shutil.copytree(ROOT / "tests" / "stored" / f"version_{version}", tmp_path / "results")
    connection = evalcore.connect(folder)

    def one(query):
        return connection.sql(query).fetchall()[0][0]

    assert one(
        "select value from metrics where model = 'a' and metric = 'roc_auc' and slice_by = 'all' and period is null"
    ) == approx(8 / 9)
    assert one(
        "select p_value from comparisons where metric = 'roc_auc' and slice_by = 'all' and period is null"
    ) == approx(0.2207, abs=1e-4)
    assert one(
        "with a as (from tallies where model = 'a' and slice_by = 'g' and periods = 1) "
        "select roc_auc from tally_auc('a')"
    ) == approx(8 / 9)
    assert all(one(f"select count(*) from {table}") for table in SCHEMAS.keys() - {"deciles", "error_causes"})
    stored = {table: one(f"select count(*) from {table}") for table in SCHEMAS}

    publish(folder, SMALL.with_columns(day=date(2026, 1, 1)), name="newer", time="day")
    connection = evalcore.connect(folder)
    assert {table: one(f"select count(*) from {table} where evaluation != 'newer'") for table in SCHEMAS} == stored
    assert one("select count(*) from tallies where evaluation = 'newer' and period is not null") == 4

    gate = {"metric": "roc_auc", "against": "last_passed", "min": -1}
    assert publish(folder, name="paired", models={"a": "s"}, gates=gate).gates["reference"].item() == approx(8 / 9)


@pytest.fixture(scope="module")
def sliced(tmp_path_factory):
    generator, size = np.random.default_rng(0), 1_200_000
    y = generator.random(size) < 0.2
    frame = pl.DataFrame(
        {"y": y, "s": 1 / (1 + np.exp(1 - generator.standard_normal(size) - y)), "day": generator.integers(0, 3, size)}
    )
    frame = frame.with_columns(
        day=date(2026, 1, 1) + pl.duration(days="day"), country=generator.choice(["JP", "KR", "US"], size)
    )
    output = tmp_path_factory.mktemp("sliced")
    publish(output, frame, models={"m": "s", "other": "s"}, by="country", time="day")
    return frame.filter(pl.col("country") != "US", pl.col("day") > date(2026, 1, 1)), evalcore.connect(output)


def ask(connection, question, where="model = 'm' and slice in ('JP', 'KR') and period >= '2026-01-02'"):
    return connection.sql(f"with picked as (from tallies where {where}) from {question}").pl()


def test_macros_answer_for_a_union_of_slices_and_periods(sliced):
    rows, connection = sliced
    found = ask(connection, "tally_auc('picked')").row(0, named=True)
    assert abs(found["roc_auc"] - roc_auc_score(rows["y"], rows["s"])) <= found["error_bound"] <= 2e-4
    curve = ask(connection, "tally_roc('picked')")
    assert np.trapezoid(curve["tpr"], curve["fpr"]) == approx(found["roc_auc"])
    for requested, is_honoured in ((0.5, True), (0.3, False)):
        counts = ask(connection, f"tally_confusion('picked', {requested})").row(0, named=True)
        above = rows.filter(pl.col("s") >= counts["threshold"])["y"]
        assert (counts["tp"], counts["fp"], counts["is_as_requested"]) == (above.sum(), (~above).sum(), is_honoured)
        assert counts["threshold"] == approx(requested, abs=3e-4)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("slice = 'JP' and period is null", "mixes models"),
        ("model = 'm' and period is null", "twice, under different slicings"),
        ("model = 'm' and slice = 'JP'", "twice, by period and for all time"),
    ],
)
@pytest.mark.parametrize("question", ["tally_auc('picked')", "tally_roc('picked')", "tally_confusion('picked', 0.5)"])
def test_macros_refuse_an_unsound_selection(sliced, question, where, message):
    with pytest.raises(duckdb.Error, match=message):
        ask(sliced[1], question, where)


WRITER = """
import sys, evalcore, evalcore.pipeline, evalcore.results.store.lease
evalcore.pipeline.add_pictures = lambda result, folder: (folder / "last").touch()
evalcore.results.store.lease.SECONDS_TO_LAPSE = 3
while True:
    result = evalcore.evaluate(sys.argv[1], label="y", models={"m": "s"}, output=sys.argv[2], name=sys.argv[3])
    print(result.run["run_id"], flush=True)
"""


def assert_only_whole_runs(output):
    connection = evalcore.connect(output)
    counts = connection.sql(
        "select run_id, count(metric) from runs_history left join metrics_history using (run_id) group by all"
    ).fetchall()
    assert {count for _, count in counts} == {24}
    assert connection.sql("select distinct sum(count) from confusion_history group by run_id").fetchall() == [(4,)]
    return {run_id for run_id, _ in counts}


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_killed_writers_leave_no_partial_run_and_lose_no_finished_one(tmp_path, request, place):
    output = tmp_path / "out" if place == "folder" else request.getfixturevalue("s3") and RemotePath("s3://lake/killed")
    finished, chance = set(), random.Random(0)
    SMALL.write_parquet(tmp_path / "log.parquet")

    def runs(name="runs.parquet"):
        return {file.parent for file in output.glob(f"*/runs/*/{name}")}

    def is_being_written():
        return any(output.glob("*/.staging/runs/*")) or runs("metrics.parquet") - runs() - abandoned

    for number in range(int(os.environ.get("EVALCORE_KILL_ROUNDS", 2))):
        names = ["shared", "shared" if number % 2 else "other"]
        commands = [[sys.executable, "-c", WRITER, tmp_path / "log.parquet", str(output), name] for name in names]
        before, abandoned = len(runs()), runs("metrics.parquet") - runs()
        writers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
        try:
            wait_until(lambda: len(runs()) > before + 1)  # noqa: B023
            for writer in writers:
                moment = time.monotonic() + chance.uniform(0, 0.4)
                assert_only_whole_runs(output)
                # Every other kill waits for the short stretch in which a run is being written.
                time.sleep(max(0, moment - time.monotonic()))
                while number % 2 and not is_being_written() and time.monotonic() < moment + 3:
                    pass
                assert writer.poll() is None
                writer.kill()
        finally:
            for writer in writers:
                writer.kill()
                finished |= set(writer.communicate()[0].split())
        assert finished <= assert_only_whole_runs(output)
        assert runs() <= runs("last")
        assert evalcore.connect(output).sql(
            "select distinct sum(positives) from tallies group by run_id"
        ).fetchall() == [(2,)]


@pytest.mark.parametrize("room", [0, 1_000, 9_000, 30_000])
def test_a_full_disk_leaves_earlier_runs_whole(tmp_path, cli, room):
    """A limit on file size makes the system refuse writes, as a full disk does, at an earlier or later file."""
    SMALL.write_parquet(tmp_path / "log.parquet")
    earlier = publish(tmp_path / "out")
    arguments = ["evaluate", tmp_path / "log.parquet", "--label", "y", "--score", "s", "--output", tmp_path / "out"]
    done = cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert done.returncode == 3 and "The disk is full" in done.stderr and "Traceback" not in done.stderr
    assert assert_only_whole_runs(tmp_path / "out") == {earlier.run["run_id"]}


@pytest.mark.parametrize("name", ["release", "{} copy", "{}.bak", "0"])
def test_a_copy_of_a_run_is_neither_read_nor_removed(tmp_path, cli, name):
    first = publish(tmp_path).path
    copy = shutil.copytree(first, first.with_name(name.format(first.name)))
    latest = publish(tmp_path, SMALL[:2]).run["run_id"]
    connection = evalcore.connect(tmp_path)
    assert connection.sql("select distinct run_id from tallies").fetchall() == [(latest,)]
    assert connection.sql("select count(*) from runs_history").fetchall() == [(2,)]
    assert cli("prune", tmp_path, "--keep", 1).returncode == 0
    assert {folder.name for folder in first.parent.iterdir()} == {copy.name, latest}


@pytest.mark.skipif(os.name != "posix", reason="elsewhere a backslash separates folders")
def test_a_backslash_in_the_output_is_refused(tmp_path):
    odd = tmp_path / "results\\ctr"
    with pytest.raises(evalcore.EvalcoreError, match=r"backslash.*Separate folders with /"):
        publish(odd)
    assert not odd.exists()
    publish(tmp_path / "results/ctr")
    (tmp_path / "results/ctr").rename(odd)
    with pytest.raises(evalcore.EvalcoreError, match=r"backslash.*another name"):
        evalcore.connect(odd)
    assert evalcore.connect(odd.rename(tmp_path / "ctr")).sql("select rows_used from runs").fetchall() == [(4,)]


def heed_permissions():
    """Root may write anywhere, until it gives up that capability."""
    drop_capability, override_permissions = 24, 1
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="capabilities are Linux's")
@pytest.mark.parametrize("read_only", ["**/*", "*"], ids=["files too", "the evaluation's folder"])
def test_a_read_only_folder_can_be_listed_but_not_changed(tmp_path, cli, read_only):
    output = tmp_path / "out"
    SMALL.write_parquet(tmp_path / "log.parquet")
    old, _ = publish(output), publish(output)
    paths = list(output.glob(read_only))
    for path in paths:
        path.chmod(0o555)
    listed = cli("prune", output, "--keep", 1, "--dry-run", preexec_fn=heed_permissions)
    assert listed.returncode == 0 and str(old.path) in listed.stdout
    pruned = cli("prune", output, "--keep", 1, preexec_fn=heed_permissions)
    assert pruned.returncode == 2 and "Make it writable" in pruned.stderr and old.path.exists()
    arguments = ["evaluate", tmp_path / "log.parquet", "--label", "y", "--score", "s", "--output", output]
    run = cli(*arguments, preexec_fn=heed_permissions)
    assert run.returncode == 2 and "Cannot write to" in run.stderr
    for path in paths:
        path.chmod(0o755)
    assert cli("prune", output, "--keep", 1, preexec_fn=heed_permissions).returncode == 0 and not old.path.exists()
