"""`output = "s3://..."`, against a moto server on loopback. test_store.py kills its writers."""

import threading
import time
from datetime import date
from pathlib import Path

import pytest
from support import AWS_SECRET, assert_same_results, click_log, evaluate, stored
from test_remote_sources import put

import evalcore
from evalcore.errors import AlreadyRunning, OutsideFault
from evalcore.paths import RemotePath, files_below
from evalcore.results.store import lease
from evalcore.results.store.pruning import prune
from evalcore.results.store.stores import open_store

pytestmark = [pytest.mark.xdist_group("buckets"), pytest.mark.usefixtures("no_resampling")]
LOG = click_log(rows=800)
KEYS = {"label": "y", "models": {"a": "a", "b": "b"}, "baseline": "b", "by": "country", "time": "day"}
TABLES = ("metrics", "confusion", "curves", "comparisons", "tallies")
PLAIN = {"label": "y", "models": {"a": "a"}}


def test_a_night_reads_one_file_with_nothing_on_its_disk(s3, tmp_path, monkeypatch, cli, no_pictures):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    output = "s3://lake/nightly/log/it's [results]"  # within the source
    keys = KEYS | {"output": output, "labels": {"source": "s3://lake/nightly/labels", "on": "id"}}
    keys["gates"] = {"metric": "roc_auc", "against": "last_passed", "min": -0.2, "periods": "all", "model": "a"}
    results = []
    for number, day in enumerate(LOG.partition_by("day")):
        put(s3, f"nightly/log/{number}.parquet", day.drop("y"))
        put(s3, f"nightly/labels/{number}.parquet", day.select("id", "y"))
        results += [evaluate("s3://lake/nightly/log", **keys)] if number else []
        assert not list(tmp_path.iterdir())
    *_, before, result = results
    assert (result.run["files_read"], result.run["files_reused"]) == (1, 3)
    assert result.gates["reference"].item() == before.gates["measured"].item()
    expected = evaluate(LOG, **KEYS)
    assert_same_results(result, expected, TABLES)
    assert_same_results(stored(output, TABLES), expected, TABLES)
    assert str(result.path) == f"{output}/evaluation/runs/{result.run['run_id']}" and str(result.path) in repr(result)

    assert "Removed 2 runs" in cli("prune", output, "--keep", 1).stdout
    assert cli("query", output, "select rows_used from runs_history", "--format", "csv").stdout == "rows_used\n800\n"
    assert_same_results(stored(output, TABLES), expected, TABLES)
    assert evaluate("s3://lake/nightly/log", **keys).run["files_read"] == 0
    assert not any(AWS_SECRET.encode() in file.read_bytes() for file in files_below(RemotePath(output)))


def test_plots_are_published_and_a_backfill_is_not_the_latest(s3):
    latest = evaluate(LOG, output="s3://lake/plots/", time="day", **PLAIN)
    assert (latest.path / "plots/roc.png").read_bytes().startswith(b"\x89PNG") and (
        latest.path / "report.html"
    ).exists()
    connection = evalcore.connect("s3://lake/plots")
    evaluate(LOG, output="s3://lake/plots", time="day", as_of=date(2026, 1, 2), **PLAIN)
    counts = "select (select count(*) from runs_history), rows_used from runs"
    assert connection.sql(counts).fetchall() == [(1, 800)]
    assert evalcore.connect("s3://lake/plots").sql(counts).fetchall() == [(2, 800)]


@pytest.fixture
def short_lease(monkeypatch, no_pictures):
    monkeypatch.setattr(lease, "SECONDS_TO_LAPSE", 2)


def test_a_writer_keeps_its_turn_for_as_long_as_it_lives(s3, short_lease):
    root, results = RemotePath("s3://lake/turns/evaluation"), []
    waiting = threading.Thread(target=lambda: results.append(evaluate(LOG, output=root.parent, **PLAIN)))
    with open_store(root):
        waiting.start()
        with pytest.raises(AlreadyRunning), open_store(root, wait=False):
            pass
        time.sleep(1.5 * lease.SECONDS_TO_LAPSE)
        assert not results
    waiting.join()
    assert results[0].run["rows_used"] == 800


def test_a_writer_that_was_cut_off_publishes_nothing(s3, short_lease, monkeypatch):
    output, later = "s3://lake/cut-off", []

    def meanwhile(result, folder):
        if not later:
            later.append(None)
            later.append(evaluate(LOG[:400], output=output, **PLAIN))

    monkeypatch.setattr(lease, "RENEWALS_PER_LAPSE", 0.5)  # too seldom
    monkeypatch.setattr("evalcore.pipeline.add_pictures", meanwhile)
    with pytest.raises(OutsideFault, match="another took its place"):
        evaluate(LOG, output=output, **PLAIN)
    assert evalcore.connect(output).sql("select rows_used from runs_history").fetchall() == [(400,)]


def test_a_failed_upload_shows_no_run_and_prune_clears_it(s3, monkeypatch, no_pictures):
    output, upload = RemotePath("s3://lake/failing"), RemotePath.upload
    evaluate(LOG[:400], output=output, **KEYS)
    before = set(output.glob("*/[bdpr]*/**"))

    def all_but_one(path, file):
        if path.name == "gates.parquet":
            raise OutsideFault("The bucket failed.")
        upload(path, file)

    monkeypatch.setattr(RemotePath, "upload", all_but_one)
    with pytest.raises(OutsideFault):
        evaluate(LOG, output=output, **KEYS)
    assert set(output.glob("*/[bdpr]*/**")) > before
    assert evalcore.connect(output).sql("select count(distinct run_id) from metrics_history").fetchall() == [(1,)]
    prune(output)
    assert set(output.glob("*/[bdpr]*/**")) > before  # its writer may only have stalled
    monkeypatch.setattr("evalcore.results.store.pruning.DAYS_TO_FINISH", 0)
    prune(output)
    assert set(output.glob("*/[bdpr]*/**")) == before


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("s3://absent/results", "s3://absent.*bucket does not exist"),
        (f"s3://key:{AWS_SECRET}@lake/results", "without credentials"),
        (f"s3://key:a/{AWS_SECRET}@lake/results", "without credentials"),
        (f"s3://lake/results?signature={AWS_SECRET}", "without credentials"),
        (Path("s3://lake/results"), "as text"),
        ("https://127.0.0.1/results", "Give a folder, or a URL of s3://"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused(s3, output, message):
    with pytest.raises(evalcore.EvalcoreError, match=message) as caught:
        evaluate(LOG, output=output, **PLAIN)
    assert AWS_SECRET not in str(caught.value)
