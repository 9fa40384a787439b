"""A rerun reads only what it must, and equals a run from scratch."""

import os
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from evalcore.tasks.classification.cache import Share, open_entry
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_results

import evalcore
from evalcore.results.store.pruning import prune
from evalcore.tasks.classification import gathering, jobs, refinement

pytestmark = pytest.mark.usefixtures("no_pictures")
KEYS = {"label": "y", "models": {"m": "s"}}


def write_day(folder, day, seed=0, rows=400, shape=lambda z: 1 / (1 + np.exp(-z))):
    random = np.random.default_rng([day, seed])
    y = random.random(rows) < 0.3
    frame = pl.DataFrame(
        {
            "y": y,
            "s": shape(random.standard_normal(rows) + y),
            "g": random.integers(0, 2, rows),
            "w": random.random(rows),
        }
    )
    frame.with_columns(day=date(2026, 1, 1) + timedelta(day)).write_parquet(
        folder / f"{day}.parquet", compression="uncompressed", mkdir=True
    )


@pytest.fixture
def log(tmp_path):
    for day in range(3):
        write_day(tmp_path / "log", day)
    return tmp_path / "log"


def rerun(log, **keys):
    result = evalcore.evaluate(log, output=log.parent / "out", **KEYS | keys)
    assert_same_results(result, evalcore.evaluate(log, **KEYS | keys))
    return result.run["files_read"], result.run["files_reused"]


SPECS = [
    {},
    {"by": "g"},
    {"weight": "w"},
    {"threshold": 0.3},
    {"where": "g = 1"},
    {"time": "day"},
    {"tolerance": 1e-5},
    {"positive": False},
]
STEPS = st.tuples(st.sampled_from(["write", "write", "narrow", "delete"]), st.integers(0, 4), st.sampled_from(SPECS))


@settings(max_examples=8)
@given(st.lists(STEPS, min_size=3, max_size=5), st.sampled_from([0, 1_000, 10**6]), st.sampled_from([1, 8]))
def test_incremental_equals_from_scratch(steps, exact_up_to, fan_in):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(refinement, "EXACT_UP_TO", exact_up_to)
        patch.setattr(gathering, "FAN_IN", fan_in)
        log = Path(folder) / "log"
        write_day(log, 9)
        for seed, (action, day, keys) in enumerate(steps):
            rerun(log, **keys)
            if action == "delete":
                (log / f"{day}.parquet").unlink(missing_ok=True)
            else:
                write_day(log, day, seed, **({"shape": lambda z: 0.3 + z * 1e-7} if action == "narrow" else {}))
            assert rerun(log, **keys)[0] <= (5 if exact_up_to < 10**6 else action != "delete")


def test_only_new_and_changed_files_are_read(log):
    assert [rerun(log), rerun(log)] == [(3, 0), (0, 3)]
    write_day(log, 3)
    assert rerun(log) == (1, 3)
    (log / "0.parquet").unlink()
    assert rerun(log) == (0, 3)
    assert rerun(log, models={"renamed": "s"}, positive=False, level=0.9) == (0, 3)
    assert rerun(log, by="g") == (3, 0)


def test_a_rewrite_with_the_same_size_and_date_is_noticed(log):
    rerun(log)
    before = (log / "1.parquet").stat()
    pl.read_parquet(log / "1.parquet").with_columns(pl.col("s").reverse()).write_parquet(
        log / "1.parquet", compression="uncompressed"
    )
    os.utime(log / "1.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (log / "1.parquet").stat().st_size == before.st_size
    assert rerun(log) == (1, 2)


@pytest.mark.parametrize(
    "shape",
    [lambda z: 1 / (1 + np.exp(-z)), lambda z: z.round(), lambda z: 1000 + z / 300],
    ids=["ordinary", "tied", "narrow"],
)
def test_old_files_are_not_read_again_for_finer_bins(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(refinement, "EXACT_UP_TO", 0)
    for day in range(4):
        write_day(tmp_path / "log", day, rows=30_000, shape=shape)
        assert rerun(tmp_path / "log") == (1, day)


@pytest.mark.parametrize(
    "where",
    ["random() < 2", "day < current_date", "day < now()", "day < today()", "age(day::timestamp) > interval 1 day"],
)
def test_clock_and_chance_are_never_cached(log, where):
    assert [rerun(log, where=where), rerun(log, where=where)] == [(3, 0), (3, 0)]


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:5000] + bytes([b[5000] ^ 1]) + b[5001:], lambda b: b""]
)
def test_a_damaged_entry_is_rebuilt(log, damage):
    rerun(log)
    [entry] = log.parent.glob("out/*/.cache/*/*.zip")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [rerun(log), rerun(log)] == [(3, 0), (0, 3)]


def test_a_crashed_run_resumes(log, monkeypatch):
    monkeypatch.setattr("evalcore.sources.source.FILES_PER_CHUNK", 1)
    (log / "3.parquet").write_text("still being written")
    with pytest.raises(evalcore.EvalcoreError):
        rerun(log)
    write_day(log, 3)
    assert rerun(log) == (1, 3)


def test_a_file_that_changes_while_it_is_read_is_not_cached(log, monkeypatch):
    read = jobs.TallyJob.tallies

    def read_then_touch(job):
        yield from read(job)
        write_day(log, 1, seed=1)

    with monkeypatch.context() as patch:
        patch.setattr(jobs.TallyJob, "tallies", read_then_touch)
        evalcore.evaluate(log, output=log.parent / "out", **KEYS)
    [entry] = log.parent.glob("out/*/.cache/*/*.zip")
    assert [key is None for key in open_entry(entry).fingerprints] == [False, True, False]
    assert rerun(log) == (1, 2)


def test_tallies_are_stored_once_and_pruned_only_when_asked(log):
    out = log.parent / "out"
    for day in range(3, 7):
        write_day(log, day)
        rerun(log, time="day")
    write_day(log, 6, seed=1)
    rerun(log, time="day")

    def count(pattern):
        return len(list(out.glob(pattern)))

    assert (count("*/runs/*"), count("*/.cache/*/*.zip"), count("**/tallies.parquet")) == (5, 5, 2)
    assert [len(found) for found in prune(out, keep=2, dry_run=True)] == [3, 1]
    assert [len(found) for found in prune(out, days=1)] == [0, 1]
    latest = max(out.glob("*/runs/*"))
    prune(out, days=0)
    assert list(out.glob("*/runs/*")) == [latest]
    assert evalcore.connect(out).sql(
        "select sum(positives + negatives) from tallies where period is null"
    ).fetchall() == [(2800,)]
    assert rerun(log, time="day") == (0, 7)


def test_a_growing_log_is_served_from_its_kept_sum(log, monkeypatch):
    monkeypatch.setattr(gathering, "FAN_IN", 1)
    monkeypatch.setattr(refinement, "EXACT_UP_TO", 0)
    for day in (3, 4):
        write_day(log, day)
        rerun(log, by="g", where="w > 0.2")
    opened, add_to = [], Share.add_to
    monkeypatch.setattr(
        Share, "add_to", lambda share, merged: (opened.append(share.path.suffix), add_to(share, merged))
    )
    write_day(log, 5)
    assert (rerun(log, by="g", where="w > 0.2"), opened) == ((1, 5), [".sum", ".zip"])
    prune(log.parent / "out")
    (log / "0.parquet").unlink()
    assert rerun(log, by="g", where="w > 0.2") == (0, 5)


def test_a_cached_file_keeps_the_type_of_its_scores(tmp_path):
    rows = pl.DataFrame({"y": [1, 1, 0, 0], "s": [0.7, 0.9, 0.7, 0.1]})
    rows.cast({"s": pl.Float32}).write_parquet(tmp_path / "log" / "narrow.parquet", mkdir=True)
    rows.write_parquet(tmp_path / "log" / "wide.parquet")
    keys = KEYS | {"operating_points": {"thresholds": [0.7]}, "threads": 1, "output": tmp_path / "out"}
    evalcore.evaluate(tmp_path / "log", **keys)
    (tmp_path / "log" / "wide.parquet").unlink()
    again = evalcore.evaluate(tmp_path / "log", **keys)
    assert (again.run["files_read"], again.operating_points.select("tp", "fp").rows()) == (0, [(2, 1)])
