"""`lookback`, `as_of` and `where` on folders: which files are read, what is cached, and what a backfill leaves."""

import shutil
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from pytest import approx
from support import assert_same_results, click_log, evaluate, stored, value, write_days

import evalcore
from evalcore import EvalcoreError
from evalcore.results.store.pruning import prune
from evalcore.sizes import Sizes

pytestmark = pytest.mark.usefixtures("no_pictures", "no_resampling")

KEYS = {"label": "y", "models": {"a": "a"}, "time": "day"}
LOG = click_log(days=8, rows=1600)


def day(number):
    return date(2026, 1, number)


def days(first, last):
    return LOG.filter(pl.col("day").is_between(day(first), day(last)))


def files(result):
    return tuple(result.run[f"files_{name}"] for name in ("read", "reused", "pruned"))


def spoil(folder, *numbers):
    """A file that is opened would now be refused."""
    for number in numbers:
        for file in folder.glob(f"**/day=*{number}/*.parquet"):
            file.write_bytes(b"PAR1" * 10_000)


@pytest.fixture
def log(tmp_path):
    write_days(LOG, tmp_path / "log")
    return tmp_path / "log"


def test_files_outside_the_lookback_are_never_opened(log):
    spoil(log, 1, 2, 3, 7, 8)
    result = evaluate(log, lookback=3, as_of="2026-01-06", windows=2, **KEYS)
    assert_same_results(result, evaluate(days(4, 6), windows=2, **KEYS))
    assert (files(result), result.run["rows_read"]) == ((3, 0, 5), 600)


def test_a_time_derived_from_folders_prunes_too(tmp_path):
    for (when,), rows in LOG.group_by("day"):
        rows.drop("day").write_parquet(tmp_path / f"year=2026/month=01/day={when.day:02}/0.parquet", mkdir=True)
    spoil(tmp_path, 1, 2, 3, 4)
    keys = KEYS | {"time": "t", "derive": {"t": "make_date(year::int, month::int, day::int)"}, "period": "week"}
    result = evaluate(tmp_path, lookback=1, as_of=day(6), **keys)
    assert_same_results(result, evaluate(days(5, 8), period="week", **KEYS))


def test_files_without_folders_are_pruned_by_their_statistics_and_periods_follow_the_zone(tmp_path):
    rows = LOG.with_columns(t=pl.col("day").cast(pl.Datetime("ns", "UTC")) + pl.duration(hours=pl.col("id") % 24))
    for (when,), part in rows.group_by("day"):
        part.write_parquet(tmp_path / f"{when}.parquet")
    keys = KEYS | {"time": "t", "timezone": "Asia/Tokyo"}
    result = evaluate(tmp_path, lookback=2, as_of=datetime(2026, 1, 4, 20, tzinfo=UTC), **keys)
    local = (pl.col("t") + timedelta(hours=9)).dt.date()
    assert_same_results(result, evaluate(rows.filter(local.is_between(day(4), day(5))), **keys))
    assert files(result) == (3, 0, 5)


@pytest.mark.parametrize("sizes", [None, Sizes(exact_scores=0, short_series_rows=0, states_per_merge=2)])
def test_a_sliding_lookback_over_files_of_many_periods_equals_the_rows_in_it(tmp_path, sizes):
    rows = LOG.with_columns(pl.when(pl.col("id") == 5).then(7.0).otherwise("a").alias("a"))  # an outlier, on day 1
    for number in range(4):
        rows.filter(pl.col("id") % 4 == number).write_csv(tmp_path / f"{number}.csv")
    keys = KEYS | {"by": "country", "windows": 2, "sizes": sizes, "tolerance": 0.01}
    for last in (3, 4, 7):
        result = evaluate(tmp_path / "*.csv", lookback=3, as_of=day(last), output=tmp_path / "out", **keys)
        assert_same_results(result, evaluate(rows.filter(pl.col("day").is_between(day(last - 2), day(last))), **keys))
    assert files(result) == (0, 4, 0)


def test_a_night_of_a_lookback_computes_only_its_new_period_but_for_psi(log, tmp_path):
    for last in (5, 6):
        result = evaluate(
            log, lookback=4, as_of=day(last), output=tmp_path / "out", sizes=Sizes(exact_scores=0), **KEYS
        )
    assert files(result) == (1, 3, 4)
    written = pl.read_parquet(result.path.parents[1] / "periods" / result.path.name / "metrics.parquet")
    assert written["period"].unique().to_list() == [datetime(2026, 1, 6)]
    assert_same_results(stored(tmp_path / "out", ["metrics"]), evaluate(days(3, 6), **KEYS), ["metrics"])


def test_conditions_on_folders_prune_and_keep_the_cache(log, tmp_path):
    spoil(log, 1)
    keys = KEYS | {"output": tmp_path / "out"}
    assert files(evaluate(log, where="day > '2026-01-04' and a > 1e-1", **keys)) == (4, 0, 4)
    result = evaluate(log, where="a > 1e-1 and day between current_date - 4 and today()", as_of=day(7), **keys)
    assert files(result) == (2, 3, 3)
    assert_same_results(result, evaluate(days(3, 7).filter(pl.col("a") > 0.1), **KEYS))
    assert files(evaluate(log, where="a > 1e-1 and day < current_date and day(day) > 2", **keys)) == (0, 6, 2)
    shutil.rmtree(log / "day=2026-01-01")
    with pytest.raises(EvalcoreError, match="folders of 7 files did not pass `where`"):
        evaluate(log, where="day is null", **keys)


def test_arithmetic_and_parts_of_dates_are_cached(log, tmp_path):
    keys = KEYS | {"derive": {"a": "1 - b + 0", "weekday": "isodow(day)"}, "by": "weekday", "output": tmp_path / "out"}
    assert [evaluate(log, **keys).run["files_read"] for _ in range(2)] == [8, 0]


def test_a_stored_column_that_contradicts_its_folder_is_not_pruned_by_it(tmp_path):
    LOG.write_parquet(tmp_path / "country=JP" / "0.parquet", mkdir=True)
    for country in ("JP", "US"):
        result = evaluate(tmp_path, where=f"country = '{country}'", **KEYS)
        assert result.run["rows_used"] == LOG.filter(country=country).height


def test_a_stored_column_that_agrees_with_its_folder_is(tmp_path):
    LOG.write_parquet(tmp_path, partition_by="day")
    spoil(tmp_path, 1)
    assert files(evaluate(tmp_path, lookback=2, as_of=day(8), **KEYS)) == (2, 0, 6)


def test_a_backfill_is_neither_the_latest_result_nor_a_reference(tmp_path):
    log, output = tmp_path / "log", tmp_path / "out"
    write_days(LOG.with_columns(a=pl.when(pl.col("day").is_in([day(3), day(7)])).then("w").otherwise("a")), log)
    keys = KEYS | {"output": output, "gates": {"metric": "roc_auc", "against": "last_passed", "min": -0.15}}
    first, second = (evaluate(log, as_of=day(number), **keys) for number in (2, 7))
    lax = evaluate(log, as_of=day(4), **keys | {"gates": keys["gates"] | {"min": -1}})
    assert [result.run["is_backfill"] for result in (first, second, lax)] == [False, False, True]
    assert lax.passed and lax.gates["reference"][0] == first.gates["measured"][0]
    assert lax.run["files_read"] == 0 and "backfill as of 2026-01-04" in repr(lax)
    assert_same_results(stored(output, ["metrics", "tallies"]), second, ["metrics", "tallies"])
    history = evalcore.connect(output).sql(f"select max(period) from metrics_history where run_id = '{lax.path.name}'")
    assert history.fetchall() == [(datetime(2026, 1, 4),)]

    prune(output, keep=1)
    assert evalcore.connect(output).sql("select run_id from runs").fetchall() == [(second.path.name,)]
    today = evaluate(log, as_of=day(8), **keys)
    assert not today.passed and today.gates["reference"][0] == approx(second.gates["measured"][0])
    assert today.run["files_read"] == 1
    assert not evaluate(log, **keys).run["is_backfill"]


def test_as_of_and_the_other_keys_on_the_command_line(log, cli):
    arguments = ["--label", "y", "--score", "a", "--score", "b", "--optional", "b", "--time", "day", "--lookback", 2]
    printed = cli("evaluate", log, *arguments, "--as-of", day(3), "--psi-reference", "2026-01-01,2026-01-02").stdout
    assert f"{value(evaluate(days(2, 3), **KEYS), 'roc_auc'):.4f}" in printed and "400 rows" in printed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"as_of": "03/01/2026"}, "as_of: .* no ISO date"),
        ({"lookback": 3, "time": None}, "`lookback` needs `time`"),
        ({"lookback": 3, "as_of": day(30)}, "only the periods from 2026-01-28"),
    ],
)
def test_refusals(log, keys, message):
    with pytest.raises(EvalcoreError, match=message):
        evaluate(log, **KEYS | keys)
