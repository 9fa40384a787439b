"""A rerun reads only what it must, and equals a run from scratch."""

import os
import tempfile
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BINNED, assert_same_results, evaluate, stored

import evalcore
from evalcore.results.store.pruning import prune
from evalcore.sizes import Sizes
from evalcore.tasks.classification.aggregating.aggregation import ClassifierAggregation

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")
KEYS = {"label": "y", "models": {"m": "s"}}
NIGHTLY = {
    "models": {"m": "s", "old": "t"},
    "baseline": "old",
    "by": "g",
    "time": "day",
    "windows": 3,
    "operating_points": {"fpr": 0.1, "thresholds": 0.4},
}


def write_day(folder, day, seed=0, rows=400, shape=lambda z: 1 / (1 + np.exp(-z))):
    random = np.random.default_rng([day, seed])
    y = random.random(rows) < 0.3
    frame = pl.DataFrame(
        {
            "y": y,
            "s": shape(random.standard_normal(rows) + y),
            "t": random.random(rows),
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
    result = evaluate(log, output=log.parent / "out", **KEYS | keys)
    assert_same_results(
        result, evaluate(log, **KEYS | keys), ["metrics", "confusion", "comparisons", "operating_points"]
    )
    return result.run["files_read"], result.run["files_reused"]


SPECS = [
    {},
    {"by": "g"},
    {"weight": "w"},
    {"threshold": 0.3},
    {"where": "g = 1"},
    {"time": "day"},
    NIGHTLY,
    NIGHTLY | {"weight": "w"},
    {"tolerance": 1e-5},
    {"positive": False},
]
STEPS = st.tuples(st.sampled_from(["write", "write", "narrow", "delete"]), st.integers(0, 4), st.sampled_from(SPECS))


@settings(max_examples=6)
@given(st.lists(STEPS, min_size=3, max_size=5), st.sampled_from([0, 1_000, 10**6]), st.sampled_from([2, 16]))
@pytest.mark.long
def test_incremental_equals_from_scratch(steps, exact_scores, states_per_merge):
    sizes = Sizes(exact_scores, short_series_rows=exact_scores // 4, states_per_merge=states_per_merge)
    sizes = replace(sizes, cells_per_merge=5) if states_per_merge == 2 else sizes
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        write_day(log, 9)
        for seed, (action, day, keys) in enumerate(steps):
            rerun(log, sizes=sizes, **keys)
            if action == "delete":
                (log / f"{day}.parquet").unlink(missing_ok=True)
            else:
                write_day(log, day, seed, **({"shape": lambda z: 0.3 + z * 1e-7} if action == "narrow" else {}))
            assert rerun(log, sizes=sizes, **keys)[0] <= (6 if exact_scores < 10**6 else action != "delete")


def stored_periods(out):
    """For each run that computed any, the days that it stored."""
    files = sorted(out.glob("*/periods/*/metrics.parquet"))
    return [sorted(set(pl.read_parquet(file)["period"].dt.day())) for file in files]


def test_a_night_reads_and_computes_only_what_has_changed(tmp_path):
    log, out = tmp_path / "log", tmp_path / "out"
    keys = NIGHTLY | {"sizes": replace(BINNED, states_per_merge=2), "tolerance": 1e-3}
    for day in range(6):
        write_day(log, day, rows=4_000)
    assert rerun(log, **keys) == (6, 0)
    write_day(log, 6, rows=4_000)
    assert rerun(log, **keys) == (1, 6)
    write_day(log, 1, seed=1, rows=4_000)
    assert [rerun(log, **keys), rerun(log, **keys)] == [(1, 6), (0, 7)]
    (log / "0.parquet").unlink()
    assert rerun(log, **keys) == (0, 6)
    assert stored_periods(out) == [[1, 2, 3, 4, 5, 6], [7], [2, 3, 4], [2, 3]]

    connection, expected = evalcore.connect(out), evaluate(log, **KEYS | keys)
    tables = ["metrics", "confusion", "comparisons", "calibration", "operating_points", "tallies"]
    assert_same_results(stored(out, tables), expected, tables)
    assert connection.table("curves").pl().height == expected.curves.height
    history = "select count(distinct period) from metrics_history group by run_id order by run_id"
    assert connection.sql(history).fetchall() == [(6,), (7,), (7,), (7,), (6,)]
    prune(out, keep=1)
    assert len(stored_periods(out)) == 4 and rerun(log, **keys) == (0, 6)


@pytest.mark.parametrize(
    "change", [{"windows": 2}, {"level": 0.9}, {"positive": False}, {"models": {"n": "s", "old": "t"}}]
)
@pytest.mark.long
def test_periods_are_computed_anew_when_the_spec_changes(log, change):
    rerun(log, **NIGHTLY)
    assert rerun(log, **NIGHTLY | change) == (0, 3)
    prune(log.parent / "out", keep=1)
    assert stored_periods(log.parent / "out") == [[1, 2, 3]]


@pytest.mark.parametrize(
    "change",
    [
        {"where": "w > 0.5"},
        {"weight": "w"},
        {"derive": {"y": "not y"}},
        {"label": "g"},
        {"threshold": 0.7},
        {"models": {"m": "t"}},
        {"models": {"m": {"score": "s", "scale": "logits"}}},
    ],
)
def test_periods_are_computed_anew_when_the_same_files_are_read_in_another_way(log, change):
    rerun(log, time="day")
    assert rerun(log, time="day", **change) == (3, 0)


def test_a_log_that_shrinks_below_the_limit_gets_exact_results(tmp_path):
    sizes = Sizes(exact_scores=1_400, short_series_rows=50, states_per_merge=2, files_per_task=1)
    for day in range(8):
        write_day(tmp_path / "log", day, rows=1_000)
    rerun(tmp_path / "log", where="w < 0.2", sizes=sizes)
    for day in (0, 2):
        (tmp_path / "log" / f"{day}.parquet").unlink()
    rerun(tmp_path / "log", where="w < 0.2", sizes=sizes)
    assert stored(tmp_path / "out", ["metrics"]).metrics["error_bound"].max() == 0


def test_periods_are_computed_anew_when_a_night_shows_that_scores_are_no_probabilities(log):
    rerun(log, time="day")
    write_day(log, 3, shape=lambda z: z)
    assert rerun(log, time="day") == (1, 3)


def test_a_period_whose_files_are_gone_is_computed_again(log):
    rerun(log, time="day")
    next(log.parent.glob("out/*/periods/*/confusion.parquet")).unlink()
    assert rerun(log, time="day") == (0, 3)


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
def test_old_files_are_not_read_again_for_finer_bins(tmp_path, shape):
    for day in range(4):
        write_day(tmp_path / "log", day, rows=30_000, shape=shape)
        assert rerun(tmp_path / "log", sizes=BINNED) == (1, day)


@pytest.mark.parametrize(
    "where",
    ["random() < 2", "day < current_date", "day < now()", "day < today()", "age(day::timestamp) > interval 1 day"],
)
def test_clock_and_chance_are_never_cached(log, where):
    assert [rerun(log, where=where), rerun(log, where=where)] == [(3, 0), (3, 0)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b[:100] + bytes([b[100] ^ 1]) + b[101:],
        lambda b: b"",
    ],
)
@pytest.mark.parametrize("suffix", ["state", "chunk"])
def test_a_damaged_entry_is_rebuilt(log, damage, suffix):
    rerun(log)
    [entry] = log.parent.glob(f"out/*/.cache/*/*.{suffix}")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [rerun(log), rerun(log)] == [(3, 0), (0, 3)]


def test_a_crashed_run_resumes(log):
    (log / "3.parquet").write_text("still being written")
    with pytest.raises(evalcore.EvalcoreError):
        rerun(log, sizes=Sizes(files_per_task=1))
    write_day(log, 3)
    assert rerun(log) == (1, 3)


def test_a_file_that_changes_while_it_is_read_is_not_cached(log, monkeypatch):
    read = ClassifierAggregation.aggregate

    def read_then_touch(*arguments):
        yield from read(*arguments)
        write_day(log, 1, seed=1)

    with monkeypatch.context() as patch:
        patch.setattr(ClassifierAggregation, "aggregate", read_then_touch)
        evalcore.evaluate(log, output=log.parent / "out", **KEYS)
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

    assert (count("*/runs/*"), count("*/.cache/*/*.state"), count("*/bulk/*/tallies.parquet")) == (5, 5, 2)
    assert [len(found) for found in prune(out, keep=2, dry_run=True)] == [3, 2]
    assert [len(found) for found in prune(out, days=1)] == [0, 2]
    latest = max(out.glob("*/runs/*"))
    prune(out, days=0)
    assert list(out.glob("*/runs/*")) == [latest]
    assert evalcore.connect(out).sql(
        "select sum(positives + negatives) from tallies where period is null"
    ).fetchall() == [(2800,)]
    assert rerun(log, time="day") == (0, 7)


def test_a_growing_log_is_served_from_its_totals(log):
    keys = {"by": "g", "where": "w > 0.2", "sizes": replace(BINNED, states_per_merge=2), "tolerance": 0.01}
    rerun(log, **keys)
    first_states = list(log.parent.glob("out/*/.cache/*/*.state"))
    write_day(log, 3)
    assert rerun(log, **keys) == (1, 3)
    for state in first_states:
        state.unlink()
    write_day(log, 4)
    assert rerun(log, **keys) == (1, 4)
    (log / "0.parquet").unlink()
    assert rerun(log, **keys) == (2, 2)


def test_a_cached_file_keeps_the_type_of_its_scores(tmp_path):
    rows = pl.DataFrame({"y": [1, 1, 0, 0], "s": [0.7, 0.9, 0.7, 0.1]})
    rows.cast({"s": pl.Float32}).write_parquet(tmp_path / "log" / "narrow.parquet", mkdir=True)
    rows.write_parquet(tmp_path / "log" / "wide.parquet")
    keys = KEYS | {"operating_points": {"thresholds": [0.7]}, "threads": 1, "output": tmp_path / "out"}
    evalcore.evaluate(tmp_path / "log", **keys)
    (tmp_path / "log" / "wide.parquet").unlink()
    again = evalcore.evaluate(tmp_path / "log", **keys)
    assert (again.run["files_read"], again.operating_points.select("tp", "fp").rows()) == (0, [(2, 1)])
